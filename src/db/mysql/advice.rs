//! What `init`, `check` and `tracker` ask of MySQL and MariaDB.

use std::collections::BTreeMap;

use super::database::MySql;
use super::quote::{identifier, qualified};
use super::snapshot::MySqlSnapshot;
use super::tracker::script;
use super::{acknowledge, catalog};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::plan::needs::MethodColumn;
use crate::source::advice::{Database, DryRun, Facts, TrackerChange};
use crate::source::{Acknowledgement, Rows};

impl Database for MySql {
    fn facts(&self) -> Facts {
        Facts { product: self.address.dialect.product, address: self.address.to_string(), caveat: None }
    }

    /// Only the server knows the host part of the account.
    fn role(&mut self) -> Result<String> {
        self.with_session(|session| Ok(session.row("SELECT CURRENT_USER()")?))
    }

    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>> {
        Ok(Box::new(MySqlSnapshot::begin(self)?))
    }

    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String> {
        let script = self.with_session(|session| match change {
            TrackerChange::Install { tables, reader, definer } => {
                script::install(session, connector, tables, reader, definer)
            }
            TrackerChange::Remove => script::remove(session, connector),
        })?;
        // Creating a trigger blocks writers while it waits for its own lock, so it does not wait long.
        // A trigger keeps the mode that it was made under, and must not refuse what the application may write.
        Ok(format!("SET NAMES utf8mb4;\nSET SESSION lock_wait_timeout = 2, sql_mode = '';\n{script}"))
    }

    fn run_script(&mut self, script: &str) -> Result<()> {
        let Err(failure) = self.take_session()?.run(&script::without_delimiters(script)) else { return Ok(()) };
        let is_about_the_definer = failure.is_denied_or_missing() && script.contains("CREATE USER");
        let error = failure.error.about("a part of it may have been done, and it is safe to run again");
        if !is_about_the_definer {
            return Err(error);
        }
        Err(error.kind.error(format!(
            "{error}. The triggers get an account of their own, since they fail every write once their account is dropped. \
             If the installer may not make one, and will itself never be dropped, give --as-installer"
        )))
    }
}

impl DryRun for MySqlSnapshot<'_> {
    fn reset(&mut self) -> Result<()> {
        self.roll_back()
    }

    fn prepare_statements(
        &mut self,
        table: &Table,
        rows: &Rows,
        acknowledgement: Option<&Acknowledgement>,
    ) -> Result<()> {
        self.reset()?;
        self.session.describe(&self.statements(table)?.select("1", rows)?)?;
        let name = qualified(&table.name);
        if let Some(Acknowledgement::SetFlag { column, value }) = acknowledgement {
            self.session.describe(&format!(
                "UPDATE {name} SET {}",
                acknowledge::assignments(&self.session, table, column, value)?
            ))?;
            self.session.describe(&format!("SELECT 1 FROM {name} FOR UPDATE SKIP LOCKED"))?;
        }
        Ok(())
    }

    fn missing_index(&mut self, table: &Table, column: &MethodColumn) -> Result<Option<String>> {
        Ok(table
            .lacks_index(&column.name)
            .then(|| format!("ALTER TABLE {} ADD INDEX ({})", qualified(&table.name), identifier(&column.name))))
    }

    fn estimates(&mut self) -> Result<BTreeMap<RelationId, u64>> {
        let extents = self.extents(self.listing.keys().map(|name| name.schema.as_str()).collect())?;
        Ok(catalog::ids(&self.listing)
            .into_iter()
            .filter_map(|(name, id)| Some((id, extents.get(name)?.rows?)))
            .collect())
    }
}
