//! What `init`, `check` and `tracker` ask of a database, beyond what a cycle does.

use std::collections::BTreeMap;

use super::{Acknowledgement, Rows, Snapshot, Source};
use crate::config::TableName;
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::plan::needs::MethodColumn;

pub(crate) trait Database: Source {
    /// Needs no connection.
    fn facts(&self) -> Facts;
    /// The role that the database is opened as.
    fn role(&mut self) -> Result<String>;
    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>>;
    /// The script can be run any number of times, and its failure breaks no application's write.
    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String>;
    /// The error says what is left of the script's work.
    fn run_script(&mut self, script: &str) -> Result<()>;
}

pub(crate) struct Facts {
    /// The database's name in messages, such as `PostgreSQL`.
    pub(crate) product: &'static str,
    /// Where the database is, without a secret.
    pub(crate) address: String,
    /// What `check` must say of every database of this kind.
    pub(crate) caveat: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) enum TrackerChange<'a> {
    /// For those of the tables that need a tracker. `reader` is the connector's role.
    Install {
        tables: &'a [Table],
        reader: &'a str,
        definer: Definer,
    },
    Remove,
}

/// Whose rights the triggers run with, on a server that lets an account be dropped from under them.
#[derive(Clone, Copy)]
pub(crate) enum Definer {
    /// An account that outlasts whoever installs them.
    Lasting,
    Installer,
}

/// A snapshot that outlives a failed statement.
pub(crate) trait DryRun: Snapshot {
    /// Makes the snapshot usable after a failure, and lets go of the locks taken so far.
    fn reset(&mut self) -> Result<()>;
    /// Has the server plan a cycle's statements without running them.
    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        acknowledgement: Option<&Acknowledgement>,
    ) -> Result<()>;
    /// The statement that would give a method's column an index, if it has none.
    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>>;
    /// The server's guess at the number of rows, for the relations of which it has one.
    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>>;
    /// Whether this role may read this server's log. `None` if we cannot read such a database's.
    fn log_access(&mut self) -> Result<Option<LogAccess>> {
        Ok(None)
    }
    /// For each table, why the log cannot serve it, where the catalog alone does not show that.
    fn log_obstacles(&mut self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }
    /// After that: the headers whose cascades into the table leave no trace in the log.
    fn unlogged_cascades(&self, _table: &Table) -> Vec<TableName> {
        Vec::new()
    }
}

pub(crate) enum LogAccess {
    Granted,
    /// The cause, and what to grant or to set.
    Denied(String),
}
