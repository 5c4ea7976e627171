//! What `init`, `check` and `tracker` ask of SQL Server.

use std::collections::{BTreeMap, BTreeSet};

use super::database::SqlServer;
use super::quote::{identifier, qualified};
use super::snapshot::SqlServerSnapshot;
use super::{PRODUCT, acknowledge, tracker};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::plan::needs::MethodColumn;
use crate::source::advice::{Database, DryRun, Facts, TrackerChange};
use crate::source::{Acknowledgement, Rows};

const CAVEAT: &str = "SQL Server is a preview: it has run against Babelfish only, and \
                      docs/databases.md lists what that leaves unproven";

impl Database for SqlServer {
    fn facts(&self) -> Facts {
        Facts { product: PRODUCT, address: self.address.to_string(), caveat: Some(CAVEAT) }
    }

    /// Permissions go to the login's user in the database.
    fn role(&mut self) -> Result<String> {
        self.with_session(|session| Ok(session.value("SELECT USER_NAME()")?))
    }

    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>> {
        Ok(Box::new(SqlServerSnapshot::begin(self)?))
    }

    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String> {
        let script = self.with_session(|session| match change {
            TrackerChange::Install { tables, reader, .. } => {
                tracing::warn!("{}", tracker::OUTPUT_WARNING);
                tracker::installation(session, connector, tables, reader)
            }
            TrackerChange::Remove => tracker::removal(session, connector, &BTreeSet::new()),
        })?;
        // Creating a trigger blocks writers while it waits for its own lock, so it does not wait long.
        Ok(format!(
            "SET XACT_ABORT ON;\nSET QUOTED_IDENTIFIER ON;\nSET LOCK_TIMEOUT 2000;\nBEGIN TRANSACTION;\n{script}COMMIT;"
        ))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        self.take_session()?.run(script).map_err(|failure| failure.error.about("nothing was changed"))
    }
}

impl DryRun for SqlServerSnapshot<'_> {
    fn reset(&mut self) -> Result<()> {
        Ok(self.session.end("ROLLBACK")?)
    }

    /// An acknowledgement is not run even for no rows, since that fires the table's triggers.
    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        acknowledgement: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.reset()?;
        acknowledgement.map(|how| acknowledge::statement(table, how)).transpose()?;
        let statements = self.statements(table);
        let query = statements.select(&format!("{} AS one", statements.one()), rows)?;
        Ok(self.session.run(&format!("SELECT TOP (0) one FROM ({query}) r"))?)
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        let statement = || {
            let index = identifier(&format!("{}_{}", table.name.table, column.name));
            format!("CREATE INDEX {index} ON {} ({})", qualified(&table.name), identifier(&column.name))
        };
        Ok(table.lacks_index(&column.name).then(statement))
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        Ok(self.row_counts())
    }
}
