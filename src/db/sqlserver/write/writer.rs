//! SQL Server's part in writing rows: its savepoints and its identity columns.
//!
//! Invariant: some errors end the whole transaction. Such a one is never a refusal, after which writes would go on.

use std::rc::Rc;

use super::{Change, SqlServerTarget, Table, references};
use crate::config::TableName;
use crate::db::rowwise::Visit;
use crate::db::rowwise::write::Writer;
use crate::db::rowwise::write::batches::{Checks, carry_out};
use crate::db::rowwise::write::refusal::{Outcome, Setback};
use crate::db::rowwise::write::table::Filling;
use crate::db::sqlserver::failure::Failure;
use crate::db::sqlserver::session::Session;
use crate::db::sqlserver::values::types::MsType;
use crate::error::Result;
use crate::target::TableMapping;

impl Writer for SqlServerTarget {
    type Type = MsType;

    fn table(&mut self, mapping: &TableMapping) -> Result<Rc<Table>> {
        self.transaction.tables.get(&mapping.ids).cloned().map_or_else(|| self.provide_table(mapping, true), Ok)
    }

    fn existing_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table>>> {
        self.find_table(mapping)
    }

    fn select(&self, query: &str, visit: Visit<MsType>) -> Outcome {
        self.session.each(query, visit).map_err(|failure| Setback::Failed(failure.error))
    }

    /// Only one table at a time may take its identity from us.
    fn run(&mut self, table: &Table, script: &str) -> Outcome {
        let has_identity = table.columns.iter().any(|column| column.filling == Filling::Identity);
        let switch = |state: &str| {
            if has_identity { self.session.run(&format!("SET IDENTITY_INSERT {} {state}", table.sql)) } else { Ok(()) }
        };
        switch("ON")?;
        let outcome = self.session.run(script).map_err(|failure| setback(&self.session, failure, &table.name));
        if !matches!(outcome, Err(Setback::Failed(_))) {
            switch("OFF")?;
        }
        outcome
    }

    fn all_or_nothing(&mut self, savepoint: &str, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let suspended = self.transaction.suspended.len();
        self.session.run(&format!("SAVE TRANSACTION {savepoint}")).map_err(|failure| failure.error)?;
        let outcome = work(self);
        if let Err(Setback::Refused(_)) = outcome {
            self.session.run(&format!("ROLLBACK TRANSACTION {savepoint}")).map_err(|failure| failure.error)?;
            self.transaction.suspended.truncate(suspended);
        }
        outcome
    }

    fn would_act(&mut self, changes: &[Change]) -> Outcome<bool> {
        let takes_rows = |change: &Change| change.steps.iter().any(|step| step.old().is_some());
        if !changes.iter().any(takes_rows) {
            return Ok(false);
        }
        let keys = self.keys_in_force()?;
        references::would_act(&self.session, &keys, changes)
    }

    fn carry_out_unchecked(&mut self, changes: &[Change], checks: Checks) -> Outcome {
        let tables: Vec<_> = changes.iter().map(|change| change.table.name.clone()).collect();
        // The server checks at the end of a statement, so one step gains nothing by waiting for the last.
        let is_one_step = changes.iter().map(|change| change.steps.len()).sum::<usize>() == 1;
        let known = self.transaction.suspended.len();
        if checks == Checks::AtCommit || !is_one_step {
            self.suspend_keys(&tables)?;
        }
        changes.iter().try_for_each(|change| carry_out(self, change))?;
        if checks == Checks::AtCommit {
            return Ok(());
        }
        let keys = self.transaction.suspended.split_off(known);
        references::restore(&self.session, &keys)
    }

    fn load_unchecked(&mut self, tables: &[TableName], work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.suspend_keys(tables)?;
        work(self)
    }
}

pub(super) fn setback(session: &Session, failure: Failure, table: &TableName) -> Setback {
    let goes_on = failure.is_the_servers() && session.holds("@@TRANCOUNT > 0 AND XACT_STATE() = 1").unwrap_or(false);
    if goes_on { failure.into() } else { Setback::Failed(failure.error.about(table)) }
}
