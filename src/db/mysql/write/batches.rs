//! Writes batches: finds their rows, takes the steps that differ, and reads the rows back.
//!
//! Invariant: no foreign key's action ever fires. Where one would, and where rows refer to each other, the statements run
//! with the server's checks off, and [`super::references`] checks the rows that they touched.

use std::collections::HashMap;
use std::rc::Rc;

use mysql_async::Value;

use super::MySqlTarget;
use super::references::Suspects;
use super::refusal::{Outcome, Setback};
use super::statements::{self, STATEMENT_BYTES, Step};
use super::table::Table;
use super::values::{Values, misfit};
use crate::db::mysql::quote::{identifier, list};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Obstacle, Refusal};

/// What a table has under one key.
struct Stored {
    values: Values,
    /// Those that are not marked as deleted.
    copies: i64,
}

/// One batch's work.
pub(super) struct Change {
    pub(super) table: Rc<Table>,
    pub(super) steps: Vec<Step>,
    pub(super) at: Stamp,
    /// How many live rows each key of the steps must have afterwards.
    copies: HashMap<u128, i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Checks {
    ByTheServer,
    AfterTheLast,
    /// The details' own events are still to come.
    AtCommit,
}

impl Change {
    /// For rows that are stale. Of a table without a key, other copies may stay.
    pub(super) fn ending(table: Rc<Table>, steps: Vec<Step>, at: Stamp) -> Self {
        let gone = steps.iter().filter_map(Step::old).filter(|_| !table.is_keyless).map(|old| (old.identity, 0));
        Self { copies: gone.collect(), ..Self::new(table, steps, at) }
    }

    fn new(table: Rc<Table>, steps: Vec<Step>, at: Stamp) -> Self {
        Self { table, steps, at, copies: HashMap::new() }
    }

    /// Takes out the rows that are to be updated, and leaves them to be inserted. Their unique values are then free.
    pub(super) fn lift(&mut self) -> Self {
        let may_lift = !self.table.has_columns_of_its_own && !self.table.history;
        let mut lifted = Vec::new();
        for step in self.steps.iter_mut().filter(|_| may_lift) {
            if let Step::Update { old, new } = step {
                lifted.push(Step::Lift(old.clone()));
                *step = Step::Insert(new.clone());
            }
        }
        Self::new(self.table.clone(), lifted, self.at)
    }
}

impl MySqlTarget {
    pub(super) fn write_batches(&mut self, batches: &[Batch], are_new: bool) -> Outcome {
        let mut changes = batches.iter().map(|batch| self.plan(batch, are_new)).collect::<Outcome<Vec<_>>>()?;
        let is_acted_on =
            !self.settings.as_replica && self.transaction.references.would_act(&self.session, &changes)?;
        let mut checks = if is_acted_on { Checks::AtCommit } else { Checks::ByTheServer };
        let mut may_lift =
            changes.iter().flat_map(|change| &change.steps).filter(|it| matches!(it, Step::Update { .. })).count() > 1;
        let mut first_refusal = None;
        loop {
            let refusal = match self.attempt(&changes, checks) {
                Err(Setback::Refused(refusal)) => refusal,
                outcome => return outcome,
            };
            match refusal.obstacle {
                Obstacle::Reference if checks == Checks::ByTheServer => {}
                Obstacle::Collision if std::mem::take(&mut may_lift) => {
                    let lifted: Vec<_> = changes.iter_mut().map(Change::lift).collect();
                    changes.splice(..0, lifted);
                }
                Obstacle::Permanent => return Err(refusal.into()),
                _ => return Err(first_refusal.unwrap_or(refusal).into()),
            }
            first_refusal.get_or_insert(refusal);
            if checks == Checks::ByTheServer {
                checks = Checks::AfterTheLast;
            }
        }
    }

    /// Leaves nothing behind if it is refused.
    fn attempt(&mut self, changes: &[Change], checks: Checks) -> Outcome {
        let is_ours = checks != Checks::ByTheServer && !self.settings.as_replica;
        let [off, on] =
            if is_ours { ["; SET foreign_key_checks = 0", "; SET foreign_key_checks = 1"] } else { [""; 2] };
        self.session.run(&format!("SAVEPOINT attempt{off}"))?;
        let mut work = || {
            let mut suspects = Suspects::default();
            for change in changes {
                if is_ours {
                    self.transaction.references.note_leaving(&self.session, change, &mut suspects)?;
                }
                self.carry_out(change)?;
                if is_ours {
                    self.transaction.references.note_written(&self.session, change, &mut suspects)?;
                }
            }
            if checks == Checks::AtCommit {
                self.transaction.references.deferred.extend(suspects);
                return Ok(());
            }
            suspects.check(&self.session)
        };
        let outcome = work();
        match &outcome {
            Ok(()) => self.session.run(&format!("RELEASE SAVEPOINT attempt{on}"))?,
            Err(Setback::Refused(_)) => self.session.run(&format!("ROLLBACK TO attempt{on}"))?,
            Err(Setback::Failed(_)) => {}
        }
        outcome
    }

    pub(super) fn plan(&mut self, batch: &Batch, are_new: bool) -> Outcome<Change> {
        let table = self.table(batch.shape)?;
        let values = |image| Values::of_event(&table, batch.shape, image);
        let rows = batch.rows.iter().map(|row| Ok((row, values(row.image)?, row.replaces.map(values).transpose()?)));
        let rows = rows.collect::<Result<Vec<_>, Refusal>>()?;
        let named = rows.iter().flat_map(|(_, new, replaced)| std::iter::once(new).chain(replaced));
        let stored = if are_new && !table.is_keyless { HashMap::new() } else { self.stored(&table, named.collect())? };
        let copies = |row: &Values| stored.get(&row.identity).map_or(0, |stored| stored.copies);
        let mut steps = Vec::new();
        for (row, new, replaced) in rows {
            let replaced = replaced.filter(|old| old.identity != new.identity && copies(old) > 0);
            let replaced = replaced.map(|old| stored[&old.identity].values.clone());
            let present = stored.get(&new.identity).filter(|_| !table.is_keyless);
            let has_copy = copies(&new) >= batch.shape.copy(row.key);
            match (batch.op, present, replaced) {
                (Op::Delete, ..) => steps.extend(has_copy.then(|| Step::End(stored[&new.identity].values.clone()))),
                (Op::Create, Some(_), _) => {
                    return Err(Refusal {
                        obstacle: Obstacle::Collision,
                        ..Refusal::because("the key is there already")
                    }
                    .into());
                }
                (_, None, Some(old)) if !table.is_keyless => steps.push(Step::Update { old, new }),
                (op, present, replaced) => {
                    steps.extend(replaced.map(Step::End));
                    let is_as_it_should_be =
                        |it: &Stored| has_copy && it.values.hashes == new.hashes && (op == Op::Read || !table.history);
                    match present {
                        Some(present) if is_as_it_should_be(present) => {}
                        Some(present) => steps.push(Step::Update { old: present.values.clone(), new }),
                        None => steps.extend((!has_copy).then_some(Step::Insert(new))),
                    }
                }
            }
        }
        let mut expected = HashMap::new();
        for step in &steps {
            for (row, added) in step.old().map(|old| (old, -1)).into_iter().chain(step.written().map(|new| (new, 1))) {
                let count = expected.entry(row.identity).or_insert(copies(row));
                *count = if table.is_keyless { *count + added } else { added.max(0) };
            }
        }
        Ok(Change { copies: expected, ..Change::new(table, steps, batch.at) })
    }

    pub(super) fn carry_out(&mut self, change: &Change) -> Outcome {
        self.transaction.has_written = true;
        let mut script = String::new();
        for statement in statements::of_steps(&change.table, &change.steps, change.at)? {
            if script.len() + statement.len() > STATEMENT_BYTES && !script.is_empty() {
                self.session.run(&std::mem::take(&mut script))?;
            }
            script.extend([if script.is_empty() { "" } else { ";" }, &statement]);
        }
        if !script.is_empty() {
            self.session.run(&script)?;
        }
        if change.copies.is_empty() { Ok(()) } else { self.prove(change) }
    }

    fn prove(&self, Change { table, steps, copies, .. }: &Change) -> Outcome {
        let touched = || steps.iter().flat_map(|step| step.old().into_iter().chain(step.written()));
        let stored = self.stored(table, touched().collect())?;
        for new in steps.iter().filter_map(Step::written) {
            let hashes = stored.get(&new.identity).map_or(&new.hashes, |stored| &stored.values.hashes);
            if let Some(place) = hashes.iter().zip(&new.hashes).position(|(stored, new)| stored != new) {
                return Err(misfit(table, &table.columns[place]).into());
            }
        }
        if copies.iter().any(|(identity, copies)| stored.get(identity).map_or(0, |stored| stored.copies) != *copies) {
            let columns = list(
                table.identifying().iter().map(|(name, my_type)| format!("{} {}", identifier(name), my_type.declared)),
            );
            let cause = format!(
                "{} does not hold the row just once after the write, as when one of ({columns}) rounds or pads a value",
                table.name
            );
            return Err(Refusal::because(cause).into());
        }
        Ok(())
    }

    /// By identity. A table without a key is scanned.
    fn stored(&self, table: &Table, mut rows: Vec<&Values>) -> Outcome<HashMap<u128, Stored>> {
        rows.sort_by_key(|row| row.identity);
        rows.dedup_by_key(|row| row.identity);
        let conditions =
            if table.is_keyless { vec!["true".to_owned()] } else { statements::finding(table, rows.iter().copied())? };
        let mut stored = HashMap::new();
        for condition in conditions {
            self.each_stored(table, &condition, &mut |values, is_live| {
                if rows.binary_search_by_key(&values.identity, |row| row.identity).is_ok() {
                    stored.entry(values.identity).or_insert(Stored { values, copies: 0 }).copies += i64::from(is_live);
                }
                Ok(())
            })?;
        }
        Ok(stored)
    }

    /// Visits the latest versions, and says of each whether it is live.
    pub(super) fn each_stored(
        &self,
        table: &Table,
        condition: &str,
        visit: &mut dyn FnMut(Values, bool) -> Result<()>,
    ) -> Outcome {
        let columns = list(table.columns.iter().map(|column| identifier(&column.name)));
        let query = format!(
            "SELECT {columns}, ({}) IS TRUE FROM {} WHERE {condition} AND {}",
            table.is_live(),
            table.sql,
            table.is_latest()
        );
        Ok(self
            .session
            .each_values(&query, &mut |row| visit(Values::of_stored(table, row), row.last() == Some(&Value::Int(1))))?)
    }
}
