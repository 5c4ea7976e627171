//! A model of PostgreSQL and of the application that writes to it: foreign keys, stamps, flags, triggers,
//! an outbox, and transactions that commit long after they began.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64;

use crate::postgres::source::Stamp;

const SECOND: Stamp = 1_000_000;
const IDS: i32 = 12;

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub(super) value: i32,
    /// One for each of the table's references.
    pub(super) parents: Vec<Option<i32>>,
    pub(super) stamp: Stamp,
    pub(super) pending: bool,
    pub(super) xmin: u64,
    /// Its last write bypassed the stamp and the flag, so only a sweep can find it.
    pub(super) silent: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Table {
    pub(super) method: &'static str,
    /// The tables that it refers to, itself perhaps among them.
    pub(super) headers: Vec<usize>,
    pub(super) rows: BTreeMap<i32, Row>,
    /// Columns added since the start, all NULL.
    pub(super) added_columns: usize,
    pub(super) rewrites: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Transaction {
    pub(super) xid: u64,
    began: Stamp,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Database {
    pub(super) tables: Vec<Table>,
    pub(super) clock: Stamp,
    pub(super) next_xid: u64,
    pub(super) open: Vec<Transaction>,
    pub(super) restarts: u32,
    /// By id: the table and the key. Ids follow the order in which transactions began, not that of their commits.
    pub(super) tracker: BTreeMap<u64, (usize, i32)>,
    pub(super) outbox: BTreeSet<u64>,
    pub(super) ever_in_outbox: BTreeSet<u64>,
}

/// A row refers only to rows of lower rank, so there are no rings, and yet key order is no valid order.
fn rank(table: usize, id: i32) -> u64 {
    xxh3_64(&[table as u8, id as u8])
}

impl Database {
    pub(super) fn random(random: &mut Rng) -> Self {
        let count = random.usize(1..5);
        let tables = (0..count).map(|_| Table {
            method: ["snapshot", "timestamp", "tracker", "flag"][random.usize(..4)],
            headers: (0..random.usize(..3)).map(|_| random.usize(..count)).collect(),
            ..Table::default()
        });
        let mut database = Self { tables: tables.collect(), clock: 1000 * SECOND, next_xid: 100, ..Self::default() };
        (0..30).for_each(|_| database.act(random));
        database
    }

    pub(super) fn begin(&mut self) -> Transaction {
        self.next_xid += 1;
        Transaction { xid: self.next_xid - 1, began: self.clock }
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
            15 => (self.restarts, self.open) = (self.restarts + 1, Vec::new()),
            // A rewrite changes rows with no new xmin, and fires no trigger.
            16 => {
                self.begin();
                self.tables[table].rewrites += 1;
                self.tables[table].rows.values_mut().for_each(|row| row.value += 1);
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
            let (table, id) = (random.usize(..self.tables.len()), random.i32(0..IDS));
            if random.u8(..4) == 0 {
                self.delete(transaction, table, id, random);
            } else {
                let headers = self.tables[table].headers.clone();
                let parents = headers.iter().map(|&header| self.some_parent(header, rank(table, id), random)).collect();
                self.write(transaction, table, id, Some((random.i32(0..3), parents)), random.u8(..10) == 0);
            }
        }
        if random.u8(..4) == 0 {
            self.outbox.insert(transaction.xid);
            self.ever_in_outbox.insert(transaction.xid);
        }
    }

    fn some_parent(&self, header: usize, below: u64, random: &mut Rng) -> Option<i32> {
        random
            .choice(self.tables[header].rows.keys().copied().filter(|&id| rank(header, id) < below).collect::<Vec<_>>())
    }

    /// Each detail is deleted with its header, or lets go of it.
    fn delete(&mut self, transaction: Transaction, table: usize, id: i32, random: &mut Rng) {
        self.write(transaction, table, id, None, false);
        for detail in 0..self.tables.len() {
            for reference in (0..self.tables[detail].headers.len())
                .filter(|&reference| self.tables[detail].headers[reference] == table)
                .collect::<Vec<_>>()
            {
                while let Some((&orphan, row)) =
                    self.tables[detail].rows.iter().find(|(_, row)| row.parents[reference] == Some(id))
                {
                    let (value, mut parents) = (row.value, row.parents.clone());
                    parents[reference] = self.some_parent(table, rank(detail, orphan), random);
                    match random.bool() {
                        true => self.delete(transaction, detail, orphan, random),
                        false => self.write(transaction, detail, orphan, Some((value, parents)), random.u8(..10) == 0),
                    }
                }
            }
        }
    }

    fn write(
        &mut self,
        transaction: Transaction,
        table: usize,
        id: i32,
        new: Option<(i32, Vec<Option<i32>>)>,
        silent: bool,
    ) {
        let Table { rows, method, .. } = &mut self.tables[table];
        match new {
            Some((value, parents)) => {
                let (stamp, pending) = if silent { (0, false) } else { (transaction.began, true) };
                rows.insert(id, Row { value, parents, stamp, pending, xmin: transaction.xid, silent })
            }
            None => rows.remove(&id),
        };
        if *method == "tracker" {
            let entry = (transaction.xid * 1000..).find(|entry| !self.tracker.contains_key(entry)).unwrap();
            self.tracker.insert(entry, (table, id));
        }
    }
}
