//! The application's writes, with the foreign keys' actions that they set off.
//!
//! Invariant: a write leaves every constraint satisfied, or it is undone. Constraints are checked
//! only at its end, as deferred ones are, so it can swap values and close rings.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::database::{Database, Row, Transaction};
use super::schema::{Action, Cells, Reference, Schema, VALUE, Value, exact, folded};

/// Actions that go on for longer are taken to go round in a ring.
const MOST_STEPS: usize = 60;

struct Refused;

/// One row written, and how to undo that.
struct Step {
    table: usize,
    key: u64,
    old: Option<Row>,
    new: Option<Row>,
}

pub(super) struct Write<'a> {
    schema: &'a Schema,
    database: &'a mut Database,
    transaction: Transaction,
    random: &'a mut Rng,
    steps: Vec<Step>,
}

impl<'a> Write<'a> {
    pub(super) fn attempt(
        schema: &'a Schema,
        database: &'a mut Database,
        transaction: Transaction,
        random: &'a mut Rng,
    ) {
        let mut write = Self {
            schema,
            database,
            transaction,
            random,
            steps: Vec::new(),
        };
        if write.choose().is_ok() && write.is_valid() {
            write.track()
        } else {
            write.undo()
        }
    }

    fn choose(&mut self) -> Result<(), Refused> {
        let table = self.random.usize(..self.schema.tables.len());
        let definition = &self.schema.tables[table];
        let new = self.new_row(table);
        let (Some(old), Some(other)) = (self.some_row(table), self.some_row(table)) else {
            return self.change(table, None, Some(new));
        };
        let unique = self.random.choice(&definition.uniques).unwrap();
        match self.random.u8(..20) {
            0..6 => self.change(table, None, Some(new)),
            6..8 => self.change(table, Some(old), None),
            8..10 => self.change(table, Some(old), Some(with(old, &[VALUE], &new))),
            10..13 => self.change(
                table,
                Some(old),
                Some(with(new, &definition.uniques.concat(), &old)),
            ),
            13..16 => self.change(table, Some(old), Some(with(old, unique, &new))),
            16 => {
                let respelled = self.respell(table, old);
                self.change(table, Some(old), Some(with(old, unique, &respelled)))
            }
            // A new row takes over a value.
            17 => {
                self.change(table, Some(old), None)?;
                self.change(table, None, Some(with(new, unique, &old)))
            }
            // Another row takes over a value, and may give its own in return.
            _ => {
                let given = if self.random.u8(..3) == 0 { other } else { new };
                self.change(table, Some(old), Some(with(old, unique, &given)))?;
                let other = self.current(table, &other).ok_or(Refused)?;
                self.change(table, Some(other), Some(with(other, unique, &old)))
            }
        }
    }

    fn some_row(&mut self, table: usize) -> Option<Cells> {
        self.random
            .choice(self.database.tables[table].rows.values())
            .map(|row| row.cells)
    }

    fn current(&self, table: usize, cells: &Cells) -> Option<Cells> {
        self.database.tables[table]
            .rows
            .get(&exact(cells, self.schema.tables[table].key())?)
            .map(|row| row.cells)
    }

    fn new_row(&mut self, table: usize) -> Cells {
        let mut cells = Cells::default();
        for (cell, column) in cells.iter_mut().zip(&self.schema.tables[table].columns) {
            *cell = (column.not_null || self.random.u8(..6) > 0)
                .then(|| column.of_type.some_value(self.random));
        }
        cells[VALUE] = Some(Value::plain(self.random.u8(..3)));
        for reference in self
            .schema
            .references
            .iter()
            .filter(|reference| reference.detail == table)
        {
            let header = self
                .some_row(reference.header)
                .filter(|_| self.random.u8(..6) > 0);
            cells = pointing(cells, reference, header);
        }
        self.respell(table, cells)
    }

    fn respell(&mut self, table: usize, mut cells: Cells) -> Cells {
        for (cell, column) in cells.iter_mut().zip(&self.schema.tables[table].columns) {
            *cell = cell.map(|value| column.of_type.respell(value, self.random));
        }
        cells
    }

    fn change(
        &mut self,
        table: usize,
        old: Option<Cells>,
        new: Option<Cells>,
    ) -> Result<(), Refused> {
        if let Some(old) = &old {
            self.store(table, old, None)?;
        }
        if let Some(new) = &new {
            self.store(table, new, Some(*new))?;
        }
        let Some(old) = old else { return Ok(()) };
        let is_changed = |to: &[usize]| new.is_none_or(|new| exact(&new, to) != exact(&old, to));
        let mut references = self
            .schema
            .references
            .iter()
            .filter(|reference| reference.header == table);
        references.try_for_each(|reference| {
            if is_changed(&reference.to) {
                self.act(reference, &old, new)
            } else {
                Ok(())
            }
        })
    }

    /// What becomes of the details of a header that was `old`.
    fn act(
        &mut self,
        reference: &Reference,
        old: &Cells,
        new: Option<Cells>,
    ) -> Result<(), Refused> {
        let Some(value) = folded(old, &reference.to) else {
            return Ok(());
        };
        let rows = self.database.tables[reference.detail]
            .rows
            .values()
            .map(|row| row.cells);
        let details: Vec<_> = rows
            .filter(|cells| folded(cells, &reference.from) == Some(value))
            .collect();
        let action = if new.is_some() {
            reference.on_update
        } else {
            reference.on_delete
        };
        // Without an action, the application moves the details, makes them follow, or leaves them
        // to a later row.
        let plan = self.random.u8(..6);
        for detail in details {
            let Some(detail) = self.current(reference.detail, &detail) else {
                continue;
            };
            let changed = match (action, plan) {
                (Action::Cascade, _) | (Action::Nothing, 0) => {
                    new.map(|new| pointing(detail, reference, Some(new)))
                }
                (Action::SetNull, _) => Some(pointing(detail, reference, None)),
                (Action::Nothing, 1) => continue,
                (Action::Nothing, _) => {
                    Some(pointing(detail, reference, self.some_row(reference.header)))
                }
            };
            self.change(reference.detail, Some(detail), changed)?;
        }
        Ok(())
    }

    fn store(&mut self, table: usize, keyed: &Cells, cells: Option<Cells>) -> Result<(), Refused> {
        let key = exact(keyed, self.schema.tables[table].key()).ok_or(Refused)?;
        let rows = &mut self.database.tables[table].rows;
        if self.steps.len() == MOST_STEPS || (cells.is_some() && rows.contains_key(&key)) {
            return Err(Refused);
        }
        let silent = self.random.u8(..10) == 0;
        let Transaction { xid, began } = self.transaction;
        let new = cells.map(|cells| Row {
            cells,
            stamp: if silent { 0 } else { began },
            pending: !silent,
            xmin: xid,
            silent,
        });
        let old = match new {
            Some(new) => rows.insert(key, new),
            None => rows.remove(&key),
        };
        self.steps.push(Step {
            table,
            key,
            old,
            new,
        });
        Ok(())
    }

    fn is_valid(&self) -> bool {
        let lacks_value = |step: &Step| {
            let columns = &self.schema.tables[step.table].columns;
            step.new.is_some_and(|row| {
                columns
                    .iter()
                    .zip(row.cells)
                    .any(|(column, cell)| column.not_null && cell.is_none())
            })
        };
        let rows = |table: usize| {
            self.database.tables[table]
                .rows
                .values()
                .map(|row| &row.cells)
        };
        !self.steps.iter().any(lacks_value) && self.schema.violation(rows, |_| true).is_none()
    }

    fn track(self) {
        for Step {
            table, old, new, ..
        } in self.steps
        {
            if self.schema.tables[table].method == "tracker" {
                let tracker = &mut self.database.tracker;
                let entry = (self.transaction.xid * 1000..)
                    .find(|entry| !tracker.contains_key(entry))
                    .unwrap();
                tracker.insert(entry, (table, old.or(new).unwrap().cells));
            }
        }
    }

    fn undo(self) {
        for Step {
            table, key, old, ..
        } in self.steps.into_iter().rev()
        {
            let rows = &mut self.database.tables[table].rows;
            match old {
                Some(old) => rows.insert(key, old),
                None => rows.remove(&key),
            };
        }
    }
}

impl Schema {
    /// Some unique constraint, or some reference that `counts`, which these rows do not satisfy.
    pub(super) fn violation<'a, Rows: Iterator<Item = &'a Cells>>(
        &self,
        rows: impl Fn(usize) -> Rows,
        counts: impl Fn(&Reference) -> bool,
    ) -> Option<String> {
        for (index, table) in self.tables.iter().enumerate() {
            for unique in &table.uniques {
                let mut seen = BTreeSet::new();
                if !rows(index)
                    .filter_map(|cells| folded(cells, unique))
                    .all(|value| seen.insert(value))
                {
                    return Some(format!(
                        "two rows of t{index} share {:?}",
                        table.names(unique)
                    ));
                }
            }
        }
        self.references
            .iter()
            .filter(|reference| counts(reference))
            .find_map(
                |Reference {
                     detail,
                     from,
                     header,
                     to,
                     ..
                 }| {
                    let held: Vec<_> = rows(*header)
                        .filter_map(|cells| folded(cells, to))
                        .collect();
                    let dangles = rows(*detail)
                        .filter_map(|cells| folded(cells, from))
                        .any(|value| !held.contains(&value));
                    dangles.then(|| {
                        format!(
                            "{:?} of t{detail} has no header in t{header}",
                            self.tables[*detail].names(from)
                        )
                    })
                },
            )
    }
}

fn with(mut cells: Cells, columns: &[usize], from: &Cells) -> Cells {
    columns
        .iter()
        .for_each(|&column| cells[column] = from[column]);
    cells
}

fn pointing(mut cells: Cells, reference: &Reference, header: Option<Cells>) -> Cells {
    for (&from, &to) in reference.from.iter().zip(&reference.to) {
        cells[from] = header.and_then(|header| header[to]);
    }
    cells
}
