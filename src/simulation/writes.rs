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
            10..13 => {
                let new = with(new, &definition.uniques.concat(), &old);
                self.change(table, Some(old), Some(new))
            }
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
        let rows = self.database.tables[table].rows.values();
        Some(self.random.choice(rows)?.cells)
    }

    fn current(&self, table: usize, cells: &Cells) -> Option<Cells> {
        let key = exact(cells, self.schema.tables[table].key())?;
        Some(self.database.tables[table].rows.get(&key)?.cells)
    }

    fn new_row(&mut self, table: usize) -> Cells {
        let mut cells = Cells::default();
        for (cell, column) in cells.iter_mut().zip(&self.schema.tables[table].columns) {
            *cell = (column.not_null || self.random.u8(..6) > 0)
                .then(|| column.of_type.some_value(self.random));
        }
        cells[VALUE] = Some(Value::plain(self.random.u8(..3)));
        for reference in &self.schema.references {
            if reference.detail == table {
                let mut header = self.some_row(reference.header);
                if header.is_some() && self.random.u8(..6) == 0 {
                    header = None;
                }
                cells = pointing(cells, reference, header);
            }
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
        for reference in &self.schema.references {
            if reference.header == table && is_changed(&reference.to) {
                self.act(reference, &old, new)?;
            }
        }
        Ok(())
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
        let rows = self.database.tables[reference.detail].rows.values();
        let mut details: Vec<_> = rows.map(|row| row.cells).collect();
        details.retain(|cells| folded(cells, &reference.from) == Some(value));
        let action = new.map_or(reference.on_delete, |_| reference.on_update);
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
            let mut cells = step.new.iter().flat_map(|row| row.cells).zip(columns);
            cells.any(|(cell, column)| column.not_null && cell.is_none())
        };
        let tables = &self.database.tables;
        let rows = |table: usize| tables[table].rows.values().map(|row| &row.cells);
        !self.steps.iter().any(lacks_value) && self.schema.violation(rows, |_| true).is_none()
    }

    fn track(self) {
        for step in self.steps {
            if self.schema.tables[step.table].method == "tracker" {
                let tracker = &mut self.database.tracker;
                let mut entries = self.transaction.xid * 1000..;
                let entry = entries.find(|entry| !tracker.contains_key(entry)).unwrap();
                tracker.insert(entry, (step.table, step.old.or(step.new).unwrap().cells));
            }
        }
    }

    fn undo(self) {
        for step in self.steps.into_iter().rev() {
            let rows = &mut self.database.tables[step.table].rows;
            match step.old {
                Some(old) => rows.insert(step.key, old),
                None => rows.remove(&step.key),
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
        let values = |table, columns| rows(table).filter_map(move |cells| folded(cells, columns));
        for (index, table) in self.tables.iter().enumerate() {
            for unique in &table.uniques {
                let mut seen = BTreeSet::new();
                if !values(index, unique).all(|value| seen.insert(value)) {
                    let names = table.names(unique);
                    return Some(format!("two rows of t{index} share {names:?}"));
                }
            }
        }
        for reference in self.references.iter().filter(|reference| counts(reference)) {
            let Reference { detail, header, .. } = *reference;
            let held: Vec<_> = values(header, &reference.to).collect();
            if values(detail, &reference.from).any(|value| !held.contains(&value)) {
                let names = self.tables[detail].names(&reference.from);
                return Some(format!("{names:?} of t{detail} has no header in t{header}"));
            }
        }
        None
    }
}

fn with(mut cells: Cells, columns: &[usize], from: &Cells) -> Cells {
    for &column in columns {
        cells[column] = from[column];
    }
    cells
}

fn pointing(mut cells: Cells, reference: &Reference, header: Option<Cells>) -> Cells {
    for (&from, &to) in reference.from.iter().zip(&reference.to) {
        cells[from] = header.and_then(|header| header[to]);
    }
    cells
}
