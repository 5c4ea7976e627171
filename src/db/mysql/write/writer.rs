//! MySQL's part in writing rows: its savepoints, and the switch for its foreign keys.

use std::rc::Rc;

use super::references::Suspects;
use super::{Change, MySqlTarget, Table};
use crate::config::TableName;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::Visit;
use crate::db::rowwise::write::Writer;
use crate::db::rowwise::write::batches::{Checks, carry_out};
use crate::db::rowwise::write::refusal::{Outcome, Setback};
use crate::error::Result;
use crate::target::TableMapping;

impl Writer for MySqlTarget {
    type Type = MyType;

    fn table(&mut self, mapping: &TableMapping) -> Result<Rc<Table>> {
        self.transaction.tables.get(&mapping.ids).cloned().map_or_else(|| self.provide_table(mapping, true), Ok)
    }

    fn existing_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table>>> {
        self.find_table(mapping)
    }

    fn select(&self, query: &str, visit: Visit<MyType>) -> Outcome {
        Ok(self.session.each_values(query, visit)?)
    }

    fn run(&mut self, _: &Table, script: &str) -> Outcome {
        self.transaction.has_written = true;
        Ok(self.session.run(script)?)
    }

    /// What else the server then lets pass shows when the rows are read back.
    fn leniently(&mut self, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.session.run("SET @strict_mode = @@sql_mode, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'")?;
        let outcome = work(self);
        if !matches!(outcome, Err(Setback::Failed(_))) {
            self.session.run("SET sql_mode = @strict_mode")?;
        }
        outcome
    }

    fn all_or_nothing(&mut self, savepoint: &str, work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.session.run(&format!("SAVEPOINT {savepoint}"))?;
        let outcome = work(self);
        if let Err(Setback::Refused(_)) = outcome {
            self.session.run(&format!("ROLLBACK TO {savepoint}"))?;
        }
        outcome
    }

    fn would_act(&mut self, changes: &[Change]) -> Outcome<bool> {
        Ok(!self.settings.as_replica && self.transaction.references.would_act(&self.session, changes)?)
    }

    fn carry_out_unchecked(&mut self, changes: &[Change], checks: Checks) -> Outcome {
        if self.settings.as_replica {
            return changes.iter().try_for_each(|change| carry_out(self, change));
        }
        self.session.run("SET foreign_key_checks = 0")?;
        let suspects = self.gather_suspects(changes);
        if !matches!(suspects, Err(Setback::Failed(_))) {
            self.session.run("SET foreign_key_checks = 1")?;
        }
        if checks == Checks::AtCommit {
            return suspects.map(|suspects| self.transaction.references.deferred.extend(suspects));
        }
        suspects?.check(&self.session)
    }

    fn load_unchecked(&mut self, tables: &[TableName], work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.settings.as_replica {
            return work(self);
        }
        tables.iter().try_for_each(|table| self.transaction.references.suspect_all(&self.session, table))?;
        self.session.run("SET foreign_key_checks = 0")?;
        work(self)?;
        Ok(self.session.run("SET foreign_key_checks = 1")?)
    }
}

impl MySqlTarget {
    fn gather_suspects(&mut self, changes: &[Change]) -> Outcome<Suspects> {
        let mut suspects = Suspects::default();
        for change in changes {
            self.transaction.references.note_leaving(&self.session, change, &mut suspects)?;
            carry_out(self, change)?;
            self.transaction.references.note_written(&self.session, change, &mut suspects)?;
        }
        Ok(suspects)
    }
}
