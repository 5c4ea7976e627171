//! Keeps the plan in step with each snapshot's catalog.

use std::sync::Arc;

use crate::capture;
use crate::checkpoint::Position;
use crate::config::{Config, TableConfig};
use crate::error::{Error, Kind, Result};
use crate::plan::catalog::Catalog;
use crate::plan::{Entry, Plan};
use crate::source::{ConfigRow, Since, Snapshot, SnapshotInfo, Source};

/// All that a plan is made from, besides the configuration file.
#[derive(PartialEq)]
pub(crate) struct Description {
    entries: Vec<Entry>,
    catalog: Catalog,
}

impl Description {
    pub(crate) fn read(snapshot: &mut dyn Snapshot, config: &Config) -> Result<Self> {
        let entries = entries(snapshot, config)?;
        let catalog = snapshot.catalog(&config.name, &entries)?;
        Ok(Self { entries, catalog })
    }

    /// In a snapshot of its own.
    pub(crate) fn read_now(source: &mut dyn Source, config: &Config) -> Result<Self> {
        let mut snapshot = source.begin()?;
        let description = Self::read(snapshot.as_mut(), config)?;
        snapshot.validate()?;
        Ok(description)
    }

    pub(crate) fn plan(&self, config: &Config) -> Result<Plan> {
        Plan::new(config, &self.entries, &self.catalog).sound()
    }
}

pub(crate) fn file_entries(config: &Config) -> Vec<Entry> {
    config.tables.iter().map(|settings| capture::entry(settings.clone(), None)).collect()
}

/// Those of the file, and then those of `config_table`.
pub(crate) fn entries(snapshot: &mut dyn Snapshot, config: &Config) -> Result<Vec<Entry>> {
    let mut entries = file_entries(config);
    let Some(table) = &config.source.config_table else { return Ok(entries) };
    let rows = snapshot
        .config_rows(table)
        .map_err(|error| error.about(format!("config_table {table} (name text, enabled boolean, settings jsonb)")))?;
    let mut earlier = config.tables.clone();
    for ConfigRow { name, settings } in rows {
        let refuse = |cause: String| Kind::Held.error(format!("the row {name} of {table}: {cause}"));
        let settings = TableConfig::from_row(&name, &settings).map_err(refuse)?;
        config.check_table(&settings, &earlier).map_err(|problem| refuse(problem.to_string()))?;
        earlier.push(settings.clone());
        entries.push(capture::entry(settings, Some(table.clone())));
    }
    Ok(entries)
}

/// True if there is no `ready`.
pub(crate) fn is_ready(snapshot: &mut dyn Snapshot, config: &Config) -> Result<bool> {
    let Some(query) = &config.source.ready else { return Ok(true) };
    snapshot.is_ready(query).map_err(|error| error.about("source.ready, which must give one boolean"))
}

#[derive(Default)]
pub(super) struct Planner {
    last: Option<Planned>,
    was_unready: bool,
}

struct Planned {
    description: Description,
    plan: Arc<Plan>,
    position: Position,
    incarnation: String,
}

impl Planned {
    /// The catalog is transactional too: where nothing has committed, it has not changed.
    fn is_current(&self, snapshot: &SnapshotInfo) -> bool {
        snapshot.timeline.since(&self.position) == Since::Nothing && snapshot.incarnation == self.incarnation
    }
}

impl Planner {
    /// `None` if `ready` says no.
    pub(super) fn plan(&mut self, snapshot: &mut dyn Snapshot, config: &Config) -> Result<Option<Arc<Plan>>> {
        let is_unready = !is_ready(snapshot, config)?;
        if is_unready && !self.was_unready {
            tracing::info!("source.ready is not true, so cycles are skipped until it is");
        }
        self.was_unready = is_unready;
        if is_unready {
            return Ok(None);
        }
        if let Some(last) = &self.last
            && last.is_current(snapshot.info())
            && config.source.config_table.is_none()
        {
            return Ok(Some(last.plan.clone()));
        }
        let description = Description::read(snapshot, config)?;
        let plan = match &self.last {
            Some(last) if last.description == description => last.plan.clone(),
            last => {
                let plan = description.plan(config)?;
                log_changes(last.as_ref().map_or(&Plan::default(), |last| &last.plan), &plan);
                Arc::new(plan)
            }
        };
        let position = snapshot.info().timeline.position();
        let incarnation = snapshot.info().incarnation.clone();
        self.last = Some(Planned { description, plan: plan.clone(), position, incarnation });
        Ok(Some(plan))
    }

    /// A read can fail only because a table was altered after the snapshot began. That is no reason to stop.
    pub(super) fn explain(&self, error: Error, source: &mut dyn Source, config: &Config) -> Error {
        if !matches!(error.kind, Kind::Config | Kind::Fatal) {
            return error;
        }
        match Description::read_now(source, config) {
            Ok(now) if self.last.as_ref().is_some_and(|last| last.description == now) => error,
            Ok(_) => Kind::Conflict.error(error).about("the catalog changed during a read"),
            Err(later) => later,
        }
    }
}

fn log_changes(last: &Plan, plan: &Plan) {
    for warning in plan.warnings.iter().filter(|warning| !last.warnings.contains(warning)) {
        tracing::warn!("{warning}");
    }
    for gone in last.tables.iter().filter(|table| plan.position(&table.name).is_none()) {
        tracing::info!("{} is no longer among the tables; its topic stays as it is", gone.name);
    }
}
