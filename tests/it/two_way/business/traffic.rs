//! The users of both applications, who remember what they have done.
//!
//! Every row and every edit has a number that is used once, so the oracle can follow it whatever
//! becomes of the keys.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::super::Pair;
use super::diary;
use super::schema::{Design, LISTS, TAGGED};
use crate::rig::Session;

pub const RATES: usize = 12;

pub struct Created {
    pub side: usize,
    pub table: &'static str,
    /// The tag of the row that its author gave it to.
    pub header: Option<i64>,
}

#[derive(Default)]
pub struct History {
    /// By tag.
    pub created: BTreeMap<i64, Created>,
    /// The rows that a user deleted, alone or with their header.
    pub deleted: BTreeSet<i64>,
    /// Those of them that need not come back with their header: deleted by name, or before the
    /// other side had them.
    pub given_up: BTreeSet<i64>,
    pub notes: BTreeSet<i64>,
    /// The notes that a user has seen, and then overwritten or deleted.
    pub superseded: BTreeSet<i64>,
}

pub struct Users {
    pub history: History,
    sessions: [Session; 2],
    design: Design,
    rng: Rng,
    last_number: i64,
}

pub fn numbers(session: &mut Session, query: &str) -> Vec<Vec<i64>> {
    let number = |value: Option<String>| value.unwrap().parse().unwrap();
    let rows = session.rows(query).into_iter();
    rows.map(|row| row.into_iter().map(number).collect())
        .collect()
}

/// The values of `tag` or `note` in all tables that have the column.
pub fn all(session: &mut Session, column: &str) -> BTreeSet<i64> {
    let lists = LISTS.into_iter().filter(|_| column == "note");
    let tables = TAGGED.map(|(table, _)| table).into_iter().chain(lists);
    let select = |table| format!("SELECT {column} FROM {table} WHERE {column} IS NOT NULL");
    let query = Vec::from_iter(tables.map(select)).join(" UNION ALL ");
    numbers(session, &query).concat().into_iter().collect()
}

impl Users {
    /// The source begins with some business, and the peer with none.
    pub fn new(pair: &Pair, design: Design, rng: Rng) -> Self {
        let mut users = Self {
            history: History::default(),
            sessions: [pair.source.connect(), pair.peer.connect()],
            design,
            rng,
            last_number: 0,
        };
        let rates = Vec::from_iter((0..RATES).map(|code| format!("('r{code}')"))).join(", ");
        pair.source.execute(&format!(
            "INSERT INTO product (code) VALUES ('p0'); INSERT INTO rate (code) VALUES {rates}"
        ));
        for (table, count) in [(0, 8), (1, 24), (2, 12), (3, 20)] {
            (0..count).for_each(|_| users.create(0, table));
        }
        users
    }

    pub fn act_on_both(&mut self, most: usize) {
        for _ in 0..self.rng.usize(most / 2..=most) {
            let side = self.rng.usize(..2);
            self.act(side);
        }
    }

    pub fn act(&mut self, side: usize) {
        let table = self.rng.usize(..TAGGED.len());
        match self.rng.u8(..19) {
            0..6 => self.create(side, table),
            6..10 => {
                if let Some([id, _]) = self.pick(side, TAGGED[table].0) {
                    self.edit(side, TAGGED[table].0, &format!("id = {id}"));
                }
            }
            10 => self.list_product(side),
            11 => {
                let code = self.rng.usize(..RATES);
                self.edit_rate(side, code);
            }
            12..16 => self.change_line(side),
            16 => self.delete(side, "customer"),
            _ => self.delete(side, "sale"),
        }
    }

    pub fn edit_rate(&mut self, side: usize, code: usize) {
        self.edit(side, "rate", &format!("code = 'r{code}'"));
    }

    fn number(&mut self, side: usize) -> i64 {
        self.last_number += 1;
        2 * self.last_number + side as i64
    }

    /// The id and the tag of one of the first few rows or of any, so that the sides often meet.
    fn pick(&mut self, side: usize, table: &str) -> Option<[i64; 2]> {
        let query = format!("SELECT id, tag FROM {table} ORDER BY tag");
        let mut rows = numbers(&mut self.sessions[side], &query);
        if self.rng.bool() {
            rows.truncate(3);
        }
        self.rng.choice(rows).map(|row| [row[0], row[1]])
    }

    fn create(&mut self, side: usize, table: usize) {
        let (table, header_table) = TAGGED[table];
        let tag = self.number(side);
        let mut values = vec![("tag", tag.to_string())];
        let mut header = None;
        if let Some(header_table) = header_table {
            let Some([id, tag]) = self.pick(side, header_table) else {
                return;
            };
            values.push((header_table, id.to_string()));
            header = Some(tag);
        }
        let amount = self.rng.u8(1..100).to_string();
        match table {
            "invoice" => values.push(("amount", amount)),
            "line" => values.extend([("quantity", amount), ("product", "'p0'".into())]),
            _ => {}
        }
        if !self.design.has_serial_keys {
            values.push(("id", tag.to_string()));
        }
        let (columns, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        let (columns, values) = (columns.join(", "), values.join(", "));
        let statement = format!("INSERT INTO {table} ({columns}) VALUES ({values})");
        diary(format!("side {side}: {statement}"));
        self.sessions[side].execute(&statement);
        if table == "customer" && self.design.cascades {
            let memo = format!("INSERT INTO memo SELECT id FROM customer WHERE tag = {tag}");
            self.sessions[side].execute(&memo);
        }
        let created = Created {
            side,
            table,
            header,
        };
        self.history.created.insert(tag, created);
    }

    /// Both sides may list one code at once, and it is then one product.
    fn list_product(&mut self, side: usize) {
        let code = format!("'p{}'", self.rng.u8(..4));
        let row = format!("code = {code}");
        let session = &mut self.sessions[side];
        if session
            .rows(&format!("SELECT 1 FROM product WHERE {row}"))
            .is_empty()
        {
            session.execute(&format!("INSERT INTO product (code) VALUES ({code})"));
        }
        self.edit(side, "product", &row);
    }

    fn edit(&mut self, side: usize, table: &str, row: &str) {
        let note = self.number(side);
        self.history.notes.insert(note);
        self.write(
            side,
            &format!("UPDATE {table} SET note = {note} WHERE {row}"),
        );
    }

    fn change_line(&mut self, side: usize) {
        let Some([id, tag]) = self.pick(side, "line") else {
            return;
        };
        let statement = if self.rng.bool() {
            let more = self.rng.u8(1..3);
            format!("UPDATE line SET quantity = quantity + {more} WHERE id = {id}")
        } else {
            self.history.given_up.insert(tag);
            format!("DELETE FROM line WHERE id = {id}")
        };
        self.write(side, &statement);
    }

    fn delete(&mut self, side: usize, table: &str) {
        let Some([id, tag]) = self.pick(side, table) else {
            return;
        };
        let details = match table {
            _ if self.design.cascades => String::new(),
            "sale" => format!("DELETE FROM line WHERE sale = {id};"),
            _ => {
                let sales = format!("SELECT id FROM sale WHERE customer = {id}");
                let sales = numbers(&mut self.sessions[side], &sales).concat();
                let lines = |sale| format!("DELETE FROM line WHERE sale = {sale};");
                format!(
                    "{} DELETE FROM sale WHERE customer = {id}; DELETE FROM invoice WHERE customer = {id};",
                    String::from_iter(sales.into_iter().map(lines))
                )
            }
        };
        self.history.given_up.insert(tag);
        self.write(
            side,
            &format!("BEGIN; {details} DELETE FROM {table} WHERE id = {id}; COMMIT"),
        );
    }

    /// Notes what the statement takes away.
    fn write(&mut self, side: usize, statement: &str) {
        let theirs = all(&mut self.sessions[1 - side], "tag");
        let session = &mut self.sessions[side];
        let [tags, notes] = ["tag", "note"].map(|column| all(session, column));
        session.execute(statement);
        let gone = &tags - &all(session, "tag");
        diary(format!("side {side}: {statement}; gone: {gone:?}"));
        self.history.given_up.extend(&gone - &theirs);
        self.history.deleted.extend(gone);
        self.history
            .superseded
            .extend(&notes - &all(session, "note"));
    }
}
