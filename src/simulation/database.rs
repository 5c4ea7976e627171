//! A model of a database and of the application that writes to it: stamps, flags, triggers,
//! an outbox, and transactions that commit long after they began.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use super::schema::{Cells, Schema, VALUE, Value};
use super::writes::Write;
use crate::source::Stamp;

const SECOND: Stamp = 1_000_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) cells: Cells,
    pub(super) stamp: Stamp,
    pub(super) pending: bool,
    pub(super) xmin: u64,
    /// Its last write bypassed the stamp and the flag, so only a sweep can find it.
    pub(super) silent: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Table {
    /// By the bytes of their keys.
    pub(super) rows: BTreeMap<u64, Row>,
    /// Columns added since the start, all NULL.
    pub(super) added_columns: usize,
    pub(super) rewrites: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Transaction {
    pub(super) xid: u64,
    pub(super) began: Stamp,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Database {
    pub(super) schema: Rc<Schema>,
    pub(super) tables: Vec<Table>,
    pub(super) clock: Stamp,
    pub(super) next_xid: u64,
    pub(super) open: Vec<Transaction>,
    pub(super) restarts: u32,
    /// By id: the table and the row. Ids follow the order in which transactions began, not that of
    /// their commits.
    pub(super) tracker: BTreeMap<u64, (usize, Cells)>,
    pub(super) outbox: BTreeSet<u64>,
    pub(super) ever_in_outbox: BTreeSet<u64>,
}

impl Database {
    pub(super) fn random(random: &mut Rng) -> Self {
        let schema = Rc::new(Schema::random(random));
        let tables = vec![Table::default(); schema.tables.len()];
        let mut database = Self {
            schema,
            tables,
            clock: 1000 * SECOND,
            next_xid: 100,
            ..Self::default()
        };
        (0..30).for_each(|_| database.act(random));
        database
    }

    pub(super) fn begin(&mut self) -> Transaction {
        self.next_xid += 1;
        Transaction {
            xid: self.next_xid - 1,
            began: self.clock,
        }
    }

    pub(super) fn act(&mut self, random: &mut Rng) {
        self.clock += random.i64(..SECOND).max(1);
        let table = random.usize(..self.tables.len());
        match random.u8(..100) {
            0..6 => {
                let transaction = self.begin();
                self.open.push(transaction);
            }
            6..14 if !self.open.is_empty() => {
                let transaction = self.open.swap_remove(random.usize(..self.open.len()));
                self.commit(transaction, random);
            }
            14 => {
                self.begin();
                self.tables[table].added_columns += 1;
            }
            15 => {
                self.restarts += 1;
                self.open.clear();
            }
            // A rewrite changes rows with no new xmin, and fires no trigger.
            16 => {
                self.begin();
                self.tables[table].rewrites += 1;
                for Row { cells, .. } in self.tables[table].rows.values_mut() {
                    cells[VALUE] = cells[VALUE].map(|value| Value::plain((value.number + 1) % 3));
                }
            }
            _ => {
                let transaction = self.begin();
                self.commit(transaction, random);
            }
        }
    }

    /// The transaction's writes all take effect now, with the stamp and id of its beginning.
    fn commit(&mut self, transaction: Transaction, random: &mut Rng) {
        // Ends a transaction above it too, as the snapshot's xmax is the last one ended.
        self.begin();
        for _ in 0..random.usize(1..4) {
            Write::attempt(&self.schema.clone(), self, transaction, random);
        }
        if random.u8(..4) == 0 {
            self.outbox.insert(transaction.xid);
            self.ever_in_outbox.insert(transaction.xid);
        }
    }
}
