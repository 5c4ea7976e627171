//! A database together with its plan, which is kept in step with each snapshot's catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::description::{Description, is_ready};
use crate::capture::quiet::watched;
use crate::checkpoint::SnapshotPosition;
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::observe::lag::Lags;
use crate::opaque::Carried;
use crate::plan::Plan;
use crate::plan::agreement::Agreement;
use crate::source::{Since, Snapshot, SnapshotInfo, Source};

pub(crate) struct PlannedSource {
    pub(crate) database: Box<dyn Source>,
    pub(crate) config: Arc<Config>,
    pub(crate) planner: Planner,
}

#[derive(Default)]
pub(crate) struct Planner {
    last: Option<Planned>,
    /// `source.ready` was not true in the last snapshot.
    pub(crate) is_turned_away: bool,
    /// A log has woken this cycle, so new tables can wait for the next.
    pub(crate) is_woken: bool,
    time: Duration,
}

/// A snapshot, and the plan of the tables as that snapshot has them.
pub(crate) type PlannedSnapshot<'a> = (Box<dyn Snapshot + 'a>, Arc<Plan>);

struct Planned {
    description: Description,
    lags: Lags,
    agreement: Arc<Agreement>,
    plan: Arc<Plan>,
    position: SnapshotPosition,
    incarnation: String,
    catalog_version: Option<String>,
}

impl Planned {
    fn has_same_lags(&self, lags: &Lags) -> bool {
        let mut pairs = self.lags.values().zip(lags.values());
        self.lags.keys().eq(lags.keys()) && pairs.all(|(ours, lag)| ours.has_same_cause(lag))
    }

    /// The catalog is transactional too: where nothing has committed, it has not changed.
    fn is_current(&self, snapshot: &SnapshotInfo) -> bool {
        snapshot.timeline.since(&self.position) == Since::Nothing
            && snapshot.incarnation == self.incarnation
    }

    /// Whether the plan's own tables are as they were.
    fn still_fits(&self, snapshot: &mut dyn Snapshot) -> Result<bool> {
        Ok(self.catalog_version.is_some()
            && snapshot.info().incarnation == self.incarnation
            && snapshot.catalog_version(&self.plan)? == self.catalog_version)
    }
}

impl PlannedSource {
    pub(crate) fn new(database: Box<dyn Source>, config: Arc<Config>) -> Self {
        Self {
            database,
            config,
            planner: Planner::default(),
        }
    }

    /// Plans without the tables in `lags`. `None` if `source.ready` says no.
    pub(crate) fn begin(&mut self, lags: Lags) -> Result<Option<PlannedSnapshot<'_>>> {
        let mut snapshot = self.database.begin()?;
        let is_ready = is_ready(snapshot.as_mut(), &self.config)?;
        let was_turned_away = std::mem::replace(&mut self.planner.is_turned_away, !is_ready);
        if !is_ready {
            if !was_turned_away {
                tracing::info!("source.ready is not true, so cycles are skipped until it is");
            }
            snapshot.validate()?;
            return Ok(None);
        }
        let plan = self.planner.plan(snapshot.as_mut(), &self.config, lags)?;
        Ok(Some((snapshot, plan)))
    }

    /// The next plan is made under this agreement.
    pub(crate) fn adopt(&mut self, agreement: &Arc<Agreement>) {
        if Agreement::of(&self.config) != *agreement {
            Arc::make_mut(&mut self.config).agreement = Some(Carried(agreement.clone()));
        }
    }

    /// A read may fail only because a table was altered meanwhile. That is no reason to stop.
    pub(crate) fn explain(&mut self, error: Error) -> Error {
        let (Some(last), Kind::Config | Kind::Fatal) = (&self.planner.last, error.kind) else {
            return error;
        };
        match Description::read_now(self.database.as_mut(), &self.config, &last.lags) {
            Ok(now) if last.description == now => error,
            Ok(_) => Kind::Conflict
                .error(error)
                .about("the catalog changed during a read"),
            Err(later) => later,
        }
    }
}

impl Planner {
    /// How long the catalog has been read since the last call.
    pub(crate) fn take_time(&mut self) -> Duration {
        std::mem::take(&mut self.time)
    }

    /// Whether the last plan has found a table that its agreement does not know.
    pub(crate) fn is_beyond_agreement(&self) -> bool {
        self.last.iter().any(|last| last.plan.is_beyond_agreement)
    }

    /// Plans anew only if the catalog, the lags or the agreement have changed.
    pub(crate) fn plan(
        &mut self,
        snapshot: &mut dyn Snapshot,
        config: &Config,
        lags: Lags,
    ) -> Result<Arc<Plan>> {
        let reusable = self.last.as_ref().filter(|last| last.has_same_lags(&lags));
        let reusable = reusable.filter(|last| Arc::ptr_eq(&last.agreement, &Agreement::of(config)));
        if let Some(last) = reusable
            && config.source.config_table.is_none()
            && (last.is_current(snapshot.info()) || (self.is_woken && last.still_fits(snapshot)?))
        {
            return Ok(last.plan.clone());
        }
        failpoint::pass("before-catalog");
        let started = Instant::now();
        let description = Description::read(snapshot, config, &lags)?;
        if !snapshot.has_reused_catalog() {
            self.time += started.elapsed();
        }
        let plan = match reusable {
            Some(last) if last.description == description => last.plan.clone(),
            _ => {
                let mut plan = description.plan(config, lags.clone())?;
                plan.warnings.extend(snapshot.omissions());
                let last = self.last.as_ref();
                for warning in &plan.warnings {
                    if last.is_none_or(|last| !last.plan.warnings.contains(warning)) {
                        tracing::warn!("{warning}");
                    }
                }
                if let Some(extras) = snapshot.extras() {
                    extras.watch(plan.tables.iter().flat_map(watched).collect());
                }
                Arc::new(plan)
            }
        };
        self.last = Some(Planned {
            description,
            lags,
            agreement: Agreement::of(config),
            catalog_version: snapshot.catalog_version(&plan)?,
            plan: plan.clone(),
            position: snapshot.info().timeline.position(),
            incarnation: snapshot.info().incarnation.clone(),
        });
        Ok(plan)
    }
}
