//! A database as one side of two-way sync: its lock, its ledger and its journal.
//!
//! Invariant: a connector takes only a lock of its own, and waits for no lock for long. It holds
//! one side's lock while it asks for the other's, so with a shared lock two connectors of opposite
//! roles would wait for each other.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::{Executor, Matched, OwnTable, Purpose, SqlTarget, TableNames, TargetType, Write};
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::plan::Table;
use crate::source::{self, Read, Rows};
use crate::target::partner::{Counter, Ending, KeyGenerator, Link, Recount, UnguardedTrigger};
use crate::target::{
    Batch, Partner, Refusal, RefusalKind, StoredPosition, TableMapping, Target, Verdict,
    WriteResult, verdict,
};

/// The form in which [`Partner::current`] gives its rows.
pub(crate) const WHOLE_ROWS: Read = Read::Images {
    rows: &Rows::All,
    expected: None,
};

/// What is known for as long as one transaction lasts.
#[derive(Default)]
pub(crate) struct ExchangeState {
    generated_keys: HashMap<TableName, bool>,
    acting_triggers: HashMap<TableName, bool>,
    /// The server has been told which tables are synced.
    knows_synced: bool,
    /// The tables whose triggers have been looked at, and the refusal for each that has a wrong one.
    inspected: HashSet<TableName>,
    unwritable: HashMap<TableName, Refusal>,
}

/// What a database supplies for two-way sync. [`Partner`] describes the methods that it has too.
pub(crate) trait TwoWayServer: Executor {
    /// Has the columns `connector`, `place` and `chunk`, in that order.
    const JOURNAL: OwnTable;

    fn current(
        &mut self,
        table: &Table,
        stored: &Matched<Self>,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    /// `tables` are the one that the link leads from, and the one that it leads to.
    fn linked(
        &mut self,
        table: &Table,
        tables: [&Matched<Self>; 2],
        link: &Link,
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool>;
    fn has_acting_triggers(&self, table: &Table) -> Result<bool>;
    fn write_with_triggers(&mut self, write: &Write<Self::Type>) -> WriteResult;
    fn set_synced(&mut self, tables: &[Table]);
    fn would_cascade(&mut self, deletes: &Write<Self::Type>) -> Result<bool>;
    /// Whether a row of a synced table refers to one of these, by any foreign key.
    fn have_synced_details(&mut self, deletes: &Write<Self::Type>) -> Result<bool>;
    /// Also has the table's other triggers turned off for this transaction's writes, where it can.
    fn unguarded_triggers(&mut self, table: &Table) -> Result<Vec<UnguardedTrigger>>;
    fn has_generated_key(&self, table: &Table) -> Result<bool>;
    fn key_generators(&self, table: &Table) -> Result<Vec<Option<KeyGenerator>>>;
    fn recounting(&self, table: &Table, recount: &Recount) -> Result<Vec<String>>;
    fn missing_grants(&self, tables: &[Table]) -> Result<Vec<String>>;

    /// The value of an aggregate of whole numbers over a `FROM` clause.
    fn number(&self, aggregate: &str, from: &str) -> Result<Option<i128>>;
    /// Runs the statement that `statement` makes of the SQL for these bytes.
    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()>;
    /// Visits the values of a query that has one column, of bytes.
    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

impl<D: TwoWayServer> SqlTarget<D> {
    fn set_synced(&mut self, tables: &[Table]) {
        if !std::mem::replace(&mut self.exchange.knows_synced, true) {
            self.server.set_synced(tables);
        }
    }

    fn run_on_savepoint(&self, command: &str) -> Result<()> {
        let ran = self.server.run(&format!("{command} strandline_nested"));
        ran.map_err(|error| error.into_error("a savepoint"))
    }

    /// A trigger may have been created since the start.
    fn check_triggers(&mut self, table: &Table) -> Result<Verdict> {
        let name = &table.name;
        if self.exchange.inspected.insert(name.clone())
            && let Some(trigger) = self.server.unguarded_triggers(table)?.first()
        {
            let refusal = Refusal::because(format!(
                "the trigger {} of {name} would run again for this edit",
                trigger.name
            ));
            let refusal = refusal.with_remedy("give it the guard that `strandline check` prints");
            self.exchange.unwritable.insert(name.clone(), refusal);
        }
        Ok(self
            .exchange
            .unwritable
            .get(name)
            .cloned()
            .map_or(Ok(()), Err))
    }

    /// No other change of the cycle can remove a detail that is not synced.
    fn explain(&mut self, mut refusal: Refusal, batches: &[Batch]) -> Result<Refusal> {
        // That is an option of `apply`.
        refusal.remedy.take_if(|it| it.contains("--as-replica"));
        if let [deletes] = batches
            && (deletes.op, refusal.kind) == (Op::Delete, RefusalKind::Reference)
        {
            let table = self.table(deletes.mapping)?;
            if !self.server.have_synced_details(&(table, deletes))? {
                let cause = format!("a table that is not synced refers to it: {}", refusal.cause);
                let remedy = "remove that table's rows, or put the row back where it was deleted";
                return Ok(Refusal::because(cause).with_remedy(remedy));
            }
        }
        Ok(refusal)
    }
}

impl<D: TwoWayServer> Partner for SqlTarget<D> {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        self.start(Purpose::TwoWay, &TableNames::new())?;
        // A hash, since servers limit the length of a lock's name.
        let hash = xxh3_64(self.name.as_bytes());
        let lock = format!("strandline two-way {hash:016x}");
        self.server.lock(&lock)?;
        self.provide_own(&D::POSITIONS)?;
        self.provide_own(&D::JOURNAL)?;
        self.first_position()
    }

    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let stored = self.table(mapping)?;
        self.server.current(table, &stored, images, locks, visit)
    }

    fn linked(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        link: &Link,
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let (from, to) = (self.table(link.mapping)?, self.table(mapping)?);
        self.server.linked(table, [&from, &to], link, locks, visit)
    }

    fn would_cascade(&mut self, synced: &[Table], deletes: &Batch) -> Result<bool> {
        self.set_synced(synced);
        let table = self.table(deletes.mapping)?;
        self.server.would_cascade(&(table, deletes))
    }

    fn write_changes(&mut self, synced: &[Table], batches: &[Batch]) -> Result<Verdict> {
        self.set_synced(synced);
        let is_written = |table: &&Table| batches.iter().any(|it| it.mapping.table == table.name);
        for table in synced.iter().filter(is_written) {
            if let Err(refusal) = self.check_triggers(table)? {
                return Ok(Err(refusal));
            }
        }
        match self.write(batches)? {
            Ok(()) => Ok(Ok(())),
            Err(refusal) => self.explain(refusal, batches).map(Err),
        }
    }

    fn has_acting_triggers(&mut self, table: &Table) -> Result<bool> {
        Ok(
            match self.exchange.acting_triggers.entry(table.name.clone()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => *unknown.insert(self.server.has_acting_triggers(table)?),
            },
        )
    }

    fn write_with_triggers(&mut self, batch: &Batch) -> Result<Verdict> {
        let table = self.table(batch.mapping)?;
        match verdict(self.server.write_with_triggers(&(table, batch))) {
            // A trigger may need a privilege or a setting that only the application has.
            Err(error) if matches!(error.kind, Kind::Fatal | Kind::Config) => {
                Ok(Err(Refusal::because(error.message)))
            }
            outcome => outcome,
        }
    }

    fn begin_nested(&mut self) -> Result<()> {
        self.run_on_savepoint("SAVEPOINT")
    }

    fn end_nested(&mut self, ending: Ending) -> Result<()> {
        if ending == Ending::Undo {
            self.run_on_savepoint("ROLLBACK TO SAVEPOINT")?;
        }
        self.run_on_savepoint("RELEASE SAVEPOINT")
    }

    fn start_over(&mut self) -> Result<()> {
        let began_at = self.began_at.clone();
        // With nothing left to commit, that only lets go of our lock.
        let ended = self.server.run("ROLLBACK");
        let ended = ended.and_then(|()| self.server.commit());
        ended.map_err(|error| error.into_error("a rollback"))?;
        self.begin_exchange()?;
        if self.began_at == began_at {
            Ok(())
        } else {
            Err(super::overtaken())
        }
    }

    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()> {
        let (journal, connector) = (D::JOURNAL.name, &self.connector);
        self.server.run_with_bytes(chunk, |chunk| {
            format!("INSERT INTO {journal} VALUES ({connector}, {place}, {chunk})")
        })
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (journal, ours) = (D::JOURNAL.name, &self.connector);
        let query = format!("SELECT chunk FROM {journal} WHERE connector = {ours} ORDER BY place");
        self.server.each_bytes(&query, visit)
    }

    fn clear_journal(&mut self) -> Result<()> {
        let (journal, ours) = (D::JOURNAL.name, &self.connector);
        let delete = format!("DELETE FROM {journal} WHERE connector = {ours}");
        let cleared = self.server.run(&delete);
        cleared.map_err(|error| error.into_error(journal))
    }

    fn has_generated_key(&mut self, table: &Table) -> Result<bool> {
        if let Some(&known) = self.exchange.generated_keys.get(&table.name) {
            return Ok(known);
        }
        let is_generated = table.has_numbered_key() || self.server.has_generated_key(table)?;
        self.exchange
            .generated_keys
            .insert(table.name.clone(), is_generated);
        Ok(is_generated)
    }

    fn key_generators(&mut self, table: &Table) -> Result<Vec<Option<KeyGenerator>>> {
        self.server.key_generators(table)
    }

    fn furthest_key(&mut self, table: &Table, column: &str, of: Counter) -> Result<Option<i128>> {
        let TableName { schema, table } = &table.name;
        let [schema, table, key] = [schema, table, column].map(D::Type::quote);
        let (Counter { next, step, .. }, [low, high]) = (of, of.to_come());
        let furthest = if step > 0 { "MAX" } else { "MIN" };
        let rows = format!(
            "{schema}.{table} WHERE {key} BETWEEN {low} AND {high}
             AND MOD(CAST({key} AS DECIMAL(38)) - ({next}), {step}) = 0"
        );
        self.server.number(&format!("{furthest}({key})"), &rows)
    }

    fn recounting(&mut self, table: &Table, recount: &Recount) -> Result<Vec<String>> {
        self.server.recounting(table, recount)
    }

    fn unguarded_triggers(&mut self, table: &Table) -> Result<Vec<UnguardedTrigger>> {
        self.server.unguarded_triggers(table)
    }

    fn missing_grants(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        self.server.missing_grants(tables)
    }
}

/// SQL for the counter's first number that is also beyond `used`. The application may take more
/// numbers between our advice and its use.
pub(crate) fn first_number_after(used: &str, Counter { next, step, .. }: Counter) -> String {
    let steps = format!("FLOOR((CAST({used} AS DECIMAL(38)) - {next}) / {step}) + 1");
    format!("{next} + {step} * GREATEST(0, {steps})")
}
