//! A job that keeps a copy of the tables from their batches, and checks every promise on the way.

use std::collections::BTreeMap;

use super::outlet::{Batch, ChangeRow, MASK, Outlet};

const SEQ: &str = "header__change_seq";
const OPER: &str = "header__change_oper";

/// A row's own columns, without those that are NULL.
pub type Cells = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Change {
    pub table: String,
    pub operation: String,
    pub cycle: Option<String>,
    pub cells: Cells,
    /// The columns whose bits are set, if there is a mask.
    pub masked: Option<Vec<String>>,
    /// Of the `B` row.
    pub before: Option<Cells>,
    key: String,
}

pub struct Job {
    pub outlet: Outlet,
    pub last_seq: String,
    last_batch: i64,
    /// By table. One that is missing has the key `id`, or none.
    pub keys: BTreeMap<String, Vec<String>>,
    tables: BTreeMap<String, BTreeMap<String, Cells>>,
}

impl Job {
    pub fn new(outlet: Outlet) -> Self {
        Self {
            outlet,
            last_seq: "0".repeat(35),
            last_batch: 0,
            keys: BTreeMap::new(),
            tables: BTreeMap::new(),
        }
    }

    /// Takes in the new batches. Gives each one's kind, and its changes in their order.
    pub fn catch_up(&mut self) -> Vec<(String, Vec<Change>)> {
        let batches = self.outlet.batches(&self.last_seq);
        Vec::from_iter(batches.iter().map(|it| (it.kind.clone(), self.take(it))))
    }

    /// [`Self::catch_up`] as lines: each batch's kind, and then such as `U item 7 name,qty`.
    pub fn lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (kind, changes) in self.catch_up() {
            lines.push(kind);
            lines.extend(changes.iter().map(Change::line));
        }
        lines
    }

    /// The values of these columns in each row of the copy, sorted.
    pub fn rows(&self, table: &str, columns: &[&str]) -> Vec<Vec<Option<String>>> {
        let rows = self
            .tables
            .get(table)
            .into_iter()
            .flat_map(|it| it.values());
        let values = |row: &Cells| columns.iter().map(|it| row.get(*it).cloned()).collect();
        let mut rows = Vec::from_iter(rows.map(values));
        rows.sort();
        rows
    }

    fn take(&mut self, batch: &Batch) -> Vec<Change> {
        assert_eq!(batch.number, self.last_batch + 1);
        assert_eq!(batch.after_seq, self.last_seq);
        assert!(batch.last_seq > batch.after_seq);
        let mut by_seq = BTreeMap::new();
        for (table, (counts, rows)) in &batch.tables {
            let count = |operation| {
                let is_it = |row: &&ChangeRow| cell(row, OPER) == Some(operation);
                rows.iter().filter(is_it).count() as i64
            };
            assert_eq!(["I", "U", "D"].map(count), *counts, "{table}");
            if batch.kind == "replace" {
                self.tables.remove(table);
            }
            for rows in rows.chunk_by(|first, second| cell(first, SEQ) == cell(second, SEQ)) {
                let seq = cell(&rows[0], SEQ).unwrap();
                assert!(seq.len() == 35 && *seq > *batch.after_seq && *seq <= *batch.last_seq);
                let change = self.change(table, rows);
                assert_eq!(change.cycle.is_some(), batch.kind == "changes");
                assert!(by_seq.insert(seq, change).is_none(), "{seq} is there twice");
            }
        }
        for change in by_seq.values() {
            let table = self.tables.entry(change.table.clone()).or_default();
            let old = match change.operation.as_str() {
                "D" => table.remove(&change.key),
                _ => table.insert(change.key.clone(), change.cells.clone()),
            };
            assert!(old.is_some() || change.operation == "I", "{change:?}");
        }
        (self.last_batch, self.last_seq) = (batch.number, batch.last_seq.clone());
        by_seq.into_values().collect()
    }

    /// `rows` share a sequence number.
    fn change(&self, table: &str, rows: &[ChangeRow]) -> Change {
        let (row, before) = match rows {
            [row] => (row, None),
            [before, row] => (row, Some(before)),
            _ => panic!("{rows:?} share a number"),
        };
        if let Some(before) = before {
            assert_eq!([before, row].map(|it| cell(it, OPER).unwrap()), ["B", "U"]);
            assert_eq!(masked(before), Some(Vec::new()));
            let differing = row.iter().zip(before).filter(|(new, old)| new != old);
            let names = differing.map(|((name, _), _)| name.clone());
            let names = names.filter(|name| !name.starts_with("header__"));
            assert_eq!(masked(row), Some(names.collect()));
        }
        let usual = [String::from("id")];
        let columns = self.keys.get(table).map_or(&usual[..], Vec::as_slice);
        let key = || Vec::from_iter(columns.iter().map(|it| cell(row, it).unwrap())).join(",");
        Change {
            table: table.to_owned(),
            operation: cell(row, OPER).unwrap().to_owned(),
            cycle: cell(row, "header__cycle").map(String::from),
            cells: cells(row),
            masked: masked(row),
            before: before.map(cells),
            key: cell(row, "header__row_key").map_or_else(key, String::from),
        }
    }
}

impl Change {
    fn line(&self) -> String {
        let table = self.table.trim_start_matches("public.");
        let key = self.cells.get("id").map_or("-", String::as_str);
        let mask = self.masked.as_ref().map_or("?".into(), |it| it.join(","));
        format!("{} {table} {key} {mask}", self.operation)
    }
}

pub fn cell<'a>(row: &'a ChangeRow, column: &str) -> Option<&'a str> {
    row.iter().find(|(name, _)| name == column)?.1.as_deref()
}

fn cells(row: &ChangeRow) -> Cells {
    let own = row.iter().filter(|(name, _)| !name.starts_with("header__"));
    own.filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
        .collect()
}

fn masked(row: &ChangeRow) -> Option<Vec<String>> {
    let mask = hex::decode(cell(row, MASK)?).unwrap();
    let bits = (0..8 * mask.len()).filter(|bit| mask[bit / 8] >> (bit % 8) & 1 == 1);
    Some(bits.map(|bit| row[bit].0.clone()).collect())
}
