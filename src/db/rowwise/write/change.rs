//! One batch's work on its table: finds the rows, takes the steps that differ, and reads them back.

use std::iter::once;
use std::rc::Rc;

use super::proof::Proof;
use super::stored::look_up;
use super::{RowServer, RowStep, STATEMENT_BYTES, Values, WrittenType, joint, statements};
use crate::db::write::{Filling, TargetColumn, TargetTable};
use crate::event::envelope::Op;
use crate::prehashed::PrehashedMap;
use crate::source::Stamp;
use crate::target::{EventRow, Refusal, RefusalKind, WriteResult, verdict};

pub(crate) struct TableSteps<T: WrittenType> {
    pub(crate) table: Rc<TargetTable<T>>,
    pub(crate) steps: Vec<RowStep>,
    at: Stamp,
    /// How many live rows each key of the steps must have afterwards.
    copies: PrehashedMap<u128, i64>,
}

impl<T: WrittenType> TableSteps<T> {
    pub(crate) fn new(table: &Rc<TargetTable<T>>, at: Stamp) -> Self {
        Self {
            table: table.clone(),
            steps: Vec::new(),
            at,
            copies: PrehashedMap::default(),
        }
    }

    /// Ends a stale row. In a table without a key, other copies of it stay unless it `is_last`.
    pub(super) fn end(&mut self, stale: Values, is_last: bool) {
        if !self.table.is_keyless || is_last {
            self.copies.insert(stale.identity, 0);
        }
        self.steps.push(RowStep::End(stale));
    }

    /// `are_new` if the table is known not to have the batch's keys.
    pub(crate) fn plan(
        mut self,
        server: &impl RowServer<Type = T>,
        op: Op,
        events: &[EventRow],
        are_new: bool,
    ) -> WriteResult<Self> {
        let table = &self.table.clone();
        let values = |image| Values::of_event(table, image);
        let mut rows = Vec::new();
        for row in events {
            let new = values(row.image)?;
            rows.push((row.key, new, row.replaces.map(values).transpose()?));
        }
        let mut stored = PrehashedMap::default();
        if !are_new || table.is_keyless {
            let named = rows.iter().flat_map(|(_, new, old)| once(new).chain(old));
            stored = look_up(server, table, named.collect())?;
        }
        let copies = |row: &Values| stored.get(&row.identity).map_or(0, |stored| stored.copies);
        let stored_values = |row: &Values| stored[&row.identity].values.clone();

        for (key, new, replaced) in rows {
            let replaced = replaced.filter(|old| old.identity != new.identity && copies(old) > 0);
            let replaced = replaced.as_ref().map(stored_values);
            let present = if table.is_keyless {
                None
            } else {
                stored.get(&new.identity)
            };
            let has_copy = copies(&new) >= table.mapping.copy(key);
            match (op, present, replaced) {
                (Op::Delete, ..) if has_copy => self.steps.push(RowStep::End(stored_values(&new))),
                (Op::Delete, ..) => {}
                (Op::Create, Some(_), _) => {
                    let refusal = Refusal::because("the key is there already");
                    return Err(refusal.of_kind(RefusalKind::Collision).into());
                }
                (_, None, Some(old)) if !table.is_keyless => self.update(old, new),
                (_, present, replaced) => {
                    self.steps.extend(replaced.map(RowStep::End));
                    // In a history, every event but a resync's begins a version.
                    let may_stay = has_copy && (op == Op::Read || !table.history);
                    match present {
                        Some(present) if may_stay && present.values.hashes == new.hashes => {}
                        Some(present) => self.update(present.values.clone(), new),
                        None if has_copy => {}
                        None => self.steps.push(RowStep::Insert(new)),
                    }
                }
            }
        }
        for step in &self.steps {
            for (row, added) in [(step.old(), -1), (step.written(), 1)] {
                let Some(row) = row else { continue };
                let count = self.copies.entry(row.identity).or_insert(copies(row));
                *count = if table.is_keyless {
                    *count + added
                } else {
                    added.max(0)
                };
            }
        }
        Ok(self)
    }

    /// An identity column takes a new value only in a new row.
    fn update(&mut self, old: Values, new: Values) {
        let is_identity = |column: &TargetColumn<T>| column.filling == Filling::Identity;
        let is_renumbered = old.differing(&new.hashes, &self.table).any(is_identity);
        if is_renumbered && self.table.may_reinsert() {
            self.steps
                .extend([RowStep::Delete(old), RowStep::Insert(new)]);
        } else {
            self.steps.push(RowStep::Update { old, new });
        }
    }

    /// Turns the updates into inserts, and gives the deletes that first free their unique values.
    pub(super) fn split_off_deletes(&mut self) -> Self {
        let mut deletes = Self::new(&self.table, self.at);
        for step in &mut self.steps {
            if let RowStep::Update { old, new } = step
                && self.table.may_reinsert()
            {
                deletes.steps.push(RowStep::Delete(old.clone()));
                *step = RowStep::Insert(new.clone());
            }
        }
        deletes
    }

    /// What the server refuses of many rows at once, it may take row by row, in their order.
    pub(crate) fn carry_out<S: RowServer<Type = T>>(&self, server: &mut S) -> WriteResult {
        let is_gone = |row: &Values| self.copies.get(&row.identity) == Some(&0);
        if let Some(statements) =
            joint::of_steps(server, &self.table, &self.steps, self.at, is_gone)?
        {
            let attempt = server.all_or_nothing("joint", &mut |server| {
                self.run(server, &statements)?;
                self.prove(server)
            });
            if verdict(attempt)?.is_ok() {
                return Ok(());
            }
        }
        self.write(server)?;
        self.prove(server)
    }

    /// Reads nothing back.
    pub(crate) fn write(&self, server: &mut impl RowServer<Type = T>) -> WriteResult {
        self.run(
            server,
            &statements::of_steps(&self.table, &self.steps, self.at)?,
        )
    }

    fn run(&self, server: &mut impl RowServer<Type = T>, statements: &[String]) -> WriteResult {
        if self.written().any(|row| row.needs_leniency(&self.table)) {
            server.leniently(&mut |server| self.send(server, statements))
        } else {
            self.send(server, statements)
        }
    }

    pub(crate) fn written(&self) -> impl Iterator<Item = &Values> {
        self.steps.iter().filter_map(RowStep::written)
    }

    fn send(&self, server: &mut impl RowServer<Type = T>, statements: &[String]) -> WriteResult {
        let mut script = String::new();
        for statement in statements {
            if script.len() + statement.len() > STATEMENT_BYTES && !script.is_empty() {
                server.run_on(&self.table, &std::mem::take(&mut script))?;
            }
            script.extend([if script.is_empty() { "" } else { ";" }, statement]);
        }
        if script.is_empty() {
            return Ok(());
        }
        server.run_on(&self.table, &script)
    }

    fn prove(&self, server: &impl RowServer<Type = T>) -> WriteResult {
        let proof = Proof {
            written: self.written().collect(),
            old: self.steps.iter().filter_map(RowStep::old).collect(),
            copies: self.copies.clone(),
        };
        proof.check(server, &self.table)
    }
}
