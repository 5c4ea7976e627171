//! Begins a snapshot and keeps the plan in step with its catalog.

use std::sync::Arc;

use crate::config::Config;
use crate::error::{Kind, Result};
use crate::plan::catalog::Catalog;
use crate::plan::{Entry, Plan};
use crate::source::{SnapshotInfo, Source};

#[derive(Default)]
pub(crate) struct Planner {
    last: Option<Planned>,
    was_unready: bool,
}

struct Planned {
    described: (Vec<Entry>, Catalog),
    plan: Arc<Plan>,
    moment: SnapshotInfo,
}

impl Planner {
    /// Leaves the source's transaction open, unless `ready` says no.
    pub(crate) fn begin(
        &mut self,
        source: &mut dyn Source,
        config: &Config,
    ) -> Result<Option<(SnapshotInfo, Arc<Plan>)>> {
        let moment = source.begin()?;
        let unready = !config.source.ready.as_ref().map_or(Ok(true), |query| source.is_ready(query))?;
        if std::mem::replace(&mut self.was_unready, unready) != unready && unready {
            tracing::info!("source.ready is not true, so cycles are skipped until it is");
        }
        if unready {
            return source.validate_and_end().map(|()| None);
        }
        // The catalog is transactional too: where nothing has committed, it has not changed.
        let is_idle = |last: &&Planned| {
            moment.snapshot.is_same_as(&last.moment.snapshot) && moment.incarnation == last.moment.incarnation
        };
        if let Some(last) = self.last.as_ref().filter(is_idle).filter(|_| config.source.config_table.is_none()) {
            return Ok(Some((moment, last.plan.clone())));
        }
        let described = source.describe(config)?;
        let plan = match &self.last {
            Some(last) if last.described == described => last.plan.clone(),
            last => {
                let plan = Plan::new(config, &described.0, &described.1).sound()?;
                let is_new = |warning: &&String| last.as_ref().is_none_or(|last| !last.plan.warnings.contains(warning));
                plan.warnings.iter().filter(is_new).for_each(|warning| tracing::warn!("{warning}"));
                for gone in
                    last.iter().flat_map(|last| &last.plan.tables).filter(|table| plan.position(&table.name).is_none())
                {
                    tracing::info!("{} is no longer among the tables; its topic stays as it is", gone.name);
                }
                Arc::new(plan)
            }
        };
        self.last = Some(Planned { described, plan: plan.clone(), moment: moment.clone() });
        Ok(Some((moment, plan)))
    }

    /// A read can fail only because a table was altered after the snapshot began. That is no reason to stop.
    pub(crate) fn unless_outdated<T>(&self, read: Result<T>, source: &mut dyn Source, config: &Config) -> Result<T> {
        let Some(error) = read.as_ref().err().filter(|error| matches!(error.kind, Kind::Config | Kind::Fatal)) else {
            return read;
        };
        source.abandon();
        source.begin()?;
        let described = source.describe(config)?;
        source.validate_and_end()?;
        if self.last.as_ref().is_some_and(|last| last.described == described) {
            read
        } else {
            Err(Kind::Conflict.error(error).about("the catalog changed during a read"))
        }
    }
}
