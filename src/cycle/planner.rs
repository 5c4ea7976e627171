//! Keeps the plan in step with each snapshot's catalog.

pub(super) mod vanished;

use std::sync::Arc;

use super::hold::{self, Holds};
use crate::capture;
use crate::checkpoint::{Checkpoint, SnapshotPosition};
use crate::config::{Config, TableConfig, Taken};
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::observe::lag::{Lag, Lags};
use crate::plan::catalog::{Catalog, RelationId};
use crate::plan::{Plan, TableEntry};
use crate::source::{ConfigRow, Since, Snapshot, SnapshotInfo, Source};

/// All that a plan is made from, besides the configuration file.
#[derive(PartialEq)]
pub(crate) struct Description {
    entries: Vec<TableEntry>,
    catalog: Catalog,
}

impl Description {
    /// The query of a table in `lags` is not described, since that may be what fails.
    pub(crate) fn read(snapshot: &mut dyn Snapshot, config: &Config, lags: &Lags) -> Result<Self> {
        let entries = entries(snapshot, config)?;
        let mut described = entries.clone();
        described
            .retain(|entry| entry.settings.query.is_none() || !lags.contains_key(&entry.settings.name.to_string()));
        snapshot.spare(lags.keys().cloned().collect());
        let mut catalog = snapshot.catalog(&config.name, &described)?;
        vanished::add_stand_ins(snapshot, &mut catalog, lags)?;
        Ok(Self { entries, catalog })
    }

    /// In a snapshot of its own.
    pub(crate) fn read_now(source: &mut dyn Source, config: &Config, lags: &Lags) -> Result<Self> {
        let mut snapshot = source.begin()?;
        let description = Self::read(snapshot.as_mut(), config, lags)?;
        snapshot.validate()?;
        Ok(description)
    }

    pub(crate) fn plan(&self, config: &Config, lags: Lags) -> Result<Plan> {
        Plan::around(config, &self.entries, &self.catalog, lags)
    }
}

/// Today's plan, for a command that runs no cycle.
pub(crate) fn plan_now(source: &mut dyn Source, config: &Config) -> Result<Plan> {
    let mut holds = Holds::default();
    loop {
        match Description::read_now(source, config, &holds.tables()) {
            Err(error) if hold::is_holdable(config, &error) && holds.add(&error) => {}
            description => return description?.plan(config, holds.tables()),
        }
    }
}

/// Finds, without reading a row, a server that is behind the checkpoint or hides one of its tables.
pub(crate) fn check_source(source: &mut dyn Source, config: &Config, checkpoint: &Checkpoint) -> Result<()> {
    let mut snapshot = source.begin()?;
    let lags = hold::paused(checkpoint, config);
    let plan = Description::read(snapshot.as_mut(), config, &lags)?.plan(config, lags)?;
    capture::continuity::check(config, checkpoint, snapshot.info())?;
    vanished::check_tables(snapshot.as_mut(), config, checkpoint, &plan)?;
    snapshot.validate()
}

pub(crate) fn file_entries(config: &Config) -> Vec<TableEntry> {
    config.tables.iter().map(|settings| capture::entry(settings.clone(), None)).collect()
}

/// Those of the file, and then those of `config_table`.
pub(crate) fn entries(snapshot: &mut dyn Snapshot, config: &Config) -> Result<Vec<TableEntry>> {
    let mut entries = file_entries(config);
    let Some(table) = &config.source.config_table else { return Ok(entries) };
    let rows = snapshot
        .config_rows(table)
        .map_err(|error| error.about(format!("config_table {table} (name text, enabled boolean, settings jsonb)")))?;
    let mut taken = Taken::default();
    config.tables.iter().for_each(|checked| _ = config.check_table(checked, &mut taken));
    for ConfigRow { name, settings } in rows {
        let refuse = |cause: String| Kind::Held.error(format!("the row {name} of {table}: {cause}"));
        let settings = TableConfig::from_row(&name, &settings)
            .map_err(refuse)?
            .in_default_schema(config.default_schema.as_deref());
        config.check_table(&settings, &mut taken).map_err(|problem| refuse(problem.to_string()))?;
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
    lags: Lags,
    plan: Arc<Plan>,
    position: SnapshotPosition,
    incarnation: String,
}

impl Planned {
    fn is_around(&self, lags: &Lags) -> bool {
        let is_same = |(label, lag): (&String, &Lag)| self.lags.get(label).is_some_and(|ours| ours.has_same_cause(lag));
        self.lags.len() == lags.len() && lags.iter().all(is_same)
    }

    /// The catalog is transactional too: where nothing has committed, it has not changed.
    fn is_current(&self, snapshot: &SnapshotInfo) -> bool {
        snapshot.timeline.since(&self.position) == Since::Nothing && snapshot.incarnation == self.incarnation
    }
}

impl Planner {
    pub(super) fn is_turned_away(&self) -> bool {
        self.was_unready
    }

    /// The relations whose writes the server is asked to count.
    pub(super) fn watched(&self) -> Vec<RelationId> {
        self.last.iter().flat_map(|last| &last.plan.tables).flat_map(capture::quiet::watched).collect()
    }

    /// `None` if `ready` says no.
    pub(super) fn plan(
        &mut self,
        snapshot: &mut dyn Snapshot,
        config: &Config,
        lags: Lags,
    ) -> Result<Option<Arc<Plan>>> {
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
            && last.is_around(&lags)
            && config.source.config_table.is_none()
        {
            return Ok(Some(last.plan.clone()));
        }
        failpoint::pass("before-catalog");
        let description = Description::read(snapshot, config, &lags)?;
        let plan = match &self.last {
            Some(last) if last.description == description && last.is_around(&lags) => last.plan.clone(),
            last => {
                let mut plan = description.plan(config, lags.clone())?;
                plan.warnings.extend(snapshot.omissions());
                let known = last.as_ref().map_or(&[][..], |last| &last.plan.warnings);
                let news = plan.warnings.iter().filter(|warning| !known.contains(warning));
                news.for_each(|warning| tracing::warn!("{warning}"));
                Arc::new(plan)
            }
        };
        let position = snapshot.info().timeline.position();
        let incarnation = snapshot.info().incarnation.clone();
        self.last = Some(Planned { description, lags, plan: plan.clone(), position, incarnation });
        Ok(Some(plan))
    }

    /// A read can fail only because a table was altered after the snapshot began. That is no reason to stop.
    pub(super) fn explain(&self, error: Error, source: &mut dyn Source, config: &Config) -> Error {
        let Some(last) = self.last.as_ref().filter(|_| matches!(error.kind, Kind::Config | Kind::Fatal)) else {
            return error;
        };
        match Description::read_now(source, config, &last.lags) {
            Ok(now) if last.description == now => error,
            Ok(_) => Kind::Conflict.error(error).about("the catalog changed during a read"),
            Err(later) => later,
        }
    }
}
