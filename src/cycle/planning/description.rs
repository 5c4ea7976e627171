//! Reads what a plan is made from, and plans for the commands that run no cycle.

use super::entries::entries;
use super::holds::{self, Holds};
use super::vanished;
use crate::capture;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::Result;
use crate::observe::lag::Lags;
use crate::plan::agreement::Agreement;
use crate::plan::catalog::Catalog;
use crate::plan::{Plan, TableEntry};
use crate::source::{Snapshot, Source};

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
        described.retain(|entry| {
            entry.settings.query.is_none() || !lags.contains_key(&entry.settings.name.to_string())
        });
        snapshot.spare(lags.keys().cloned().collect());
        let mut catalog = snapshot.catalog(&config.name, &described)?;
        vanished::add_stand_ins(snapshot, config, &mut catalog, lags)?;
        Ok(Self { entries, catalog })
    }

    /// Reads the description in a snapshot of its own.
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
    Holds::default().retry(config, |holds| {
        Description::read_now(source, config, &holds.tables())?.plan(config, holds.tables())
    })
}

/// Today's agreement of the source and the peer, for a command that runs no cycle. A table that has
/// a problem is left to the command's own plan.
pub(crate) fn agreement_now(sides: [(&mut dyn Source, &Config); 2]) -> Result<Agreement> {
    let [source, peer] = sides.map(|(database, config)| {
        let description = Description::read_now(database, config, &Lags::new());
        description.map(|it| Plan::new(config, &it.entries, &it.catalog))
    });
    Ok(Agreement::between([&source?, &peer?]))
}

/// Finds, without reading a row, a server that is behind the checkpoint or hides one of its tables.
pub(crate) fn check_source(
    source: &mut dyn Source,
    config: &Config,
    checkpoint: &Checkpoint,
) -> Result<()> {
    let mut snapshot = source.begin()?;
    let lags = holds::paused(checkpoint, config);
    let plan = Description::read(snapshot.as_mut(), config, &lags)?.plan(config, lags)?;
    capture::continuity::check(config, checkpoint, snapshot.info())?;
    vanished::check_tables(snapshot.as_mut(), config, checkpoint, &plan)?;
    snapshot.validate()
}

/// True if there is no `ready`.
pub(crate) fn is_ready(snapshot: &mut dyn Snapshot, config: &Config) -> Result<bool> {
    let Some(query) = &config.source.ready else {
        return Ok(true);
    };
    snapshot
        .is_ready(query)
        .map_err(|error| error.about("source.ready, which must give one boolean"))
}
