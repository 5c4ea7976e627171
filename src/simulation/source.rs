//! The model database as a [`Source`]. It is a whole back end, and shares no code with a real one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Shared;
use super::catalog::{PRODUCT, catalog};
use super::database::{Database, Row};
use super::schema::{self, Cells, Definition, folded};
use crate::checkpoint::SnapshotPosition;
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::event::avro;
use crate::plan::catalog::Catalog;
use crate::plan::{Table, TableEntry};
use crate::source::{
    self, Acknowledgement, ColumnOf, ConfigRow, Count, EachBytes, EachRow, Extent, OpenTransaction,
    Question, Read, Rows, Since, Snapshot, SnapshotInfo, Source, Stamp, Timeline,
};

const PAGES: u64 = 3;

pub(super) struct ModelSource(pub(super) Shared);

struct ModelSnapshot<'a> {
    world: &'a Shared,
    database: Database,
    info: SnapshotInfo,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Visibility {
    pub(super) oldest_open: u64,
    pub(super) next: u64,
    pub(super) open: usize,
}

impl Timeline for Visibility {
    fn position(&self) -> SnapshotPosition {
        SnapshotPosition::of(self)
    }

    fn since(&self, earlier: &SnapshotPosition) -> Since {
        if self.position() == *earlier {
            Since::Nothing
        } else {
            Since::Traceable
        }
    }

    fn names_writers(&self) -> bool {
        true
    }

    fn traces_writes(&self) -> bool {
        true
    }
}

/// A row that a read selects.
#[derive(Default)]
struct Selected {
    /// In Avro, one for each of the read's fields.
    values: Vec<Option<Vec<u8>>>,
    is_unexpected: bool,
    writer: u64,
}

pub(super) fn index(table: &Table) -> usize {
    table.name.table[1..].parse().unwrap()
}

fn is_among(database: &Database, table: usize, row: &Row, rows: &Rows) -> bool {
    let key = |cells: &Cells| folded(cells, database.schema.tables[table].key());
    match rows {
        Rows::All => true,
        Rows::UnseenAt(position) => row.xmin >= position.read::<Visibility>().unwrap().oldest_open,
        Rows::StampedSince { bound, .. } => row.stamp >= *bound,
        Rows::Flagged { .. } => row.pending,
        Rows::Tracked => tracked(database, table).any(|(_, cells)| key(cells) == key(&row.cells)),
        // A row that is written may move to any page.
        Rows::OnPages(pages) => {
            pages.contains(&(xxh3_64(format!("{:?} {}", row.cells, row.xmin).as_bytes()) % PAGES))
        }
        Rows::AllOf(parts) => parts
            .iter()
            .all(|part| is_among(database, table, row, part)),
        Rows::Except(others) => !is_among(database, table, row, others),
        _ => {
            unreachable!("{rows:?} of a mirrored table")
        }
    }
}

/// A table's entries in the tracker, each with its id.
fn tracked(database: &Database, table: usize) -> impl Iterator<Item = (u64, &Cells)> {
    database
        .tracker
        .iter()
        .filter(move |(_, (of, _))| *of == table)
        .map(|(id, (_, cells))| (*id, cells))
}

fn number(value: i64) -> Option<Vec<u8>> {
    let mut datum = Vec::new();
    avro::put_long(&mut datum, value);
    Some(datum)
}

fn text(value: impl ToString) -> Option<Vec<u8>> {
    let mut datum = Vec::new();
    avro::put_bytes(&mut datum, value.to_string().as_bytes());
    Some(datum)
}

fn cell(definition: &Definition, cells: &Cells, column: usize) -> Option<Vec<u8>> {
    match definition.columns[column].of_type {
        schema::Type::Integer => number(cells[column]?.number.into()),
        _ => text(char::from(cells[column]?.letter())),
    }
}

/// Differs for every write of a row that could have made it pending.
fn version(key: u64, row: &Row) -> String {
    format!("{key} {}", row.xmin)
}

fn ack_tokens(database: &Database, table: usize, rows: &Rows) -> Vec<String> {
    if *rows == Rows::Tracked {
        return tracked(database, table)
            .map(|(id, _)| id.to_string())
            .collect();
    }
    let matches = |row: &Row| {
        is_among(database, table, row, rows) && database.schema.tables[table].publishes(&row.cells)
    };
    let rows = database.tables[table].rows.iter();
    let matching = rows.filter(|(_, row)| matches(row));
    matching.map(|(&key, row)| version(key, row)).collect()
}

fn messages(database: &Database, rows: &Rows) -> Vec<Selected> {
    let is_wanted =
        |id: &&u64| !matches!(rows, Rows::Listed(ids) if !ids.contains(&id.to_string()));
    let message = |&id: &u64| Selected {
        values: vec![text(id), text("order"), text(id % 3), text(id)],
        writer: id,
        ..Selected::default()
    };
    let wanted = database.outbox.iter().filter(is_wanted);
    wanted.map(message).collect()
}

fn select(database: &Database, table: &Table, read: Read) -> Vec<Selected> {
    if let Read::Messages(rows) = read {
        return messages(database, rows);
    }
    let key_fields = table.key_fields();
    let table = index(table);
    let model = &database.tables[table];
    let definition = &database.schema.tables[table];
    let matching = |rows: &Rows, is_wanted: bool, is_published: bool| {
        let matches = |row: &&Row| {
            is_among(database, table, row, rows) == is_wanted
                && definition.publishes(&row.cells) == is_published
        };
        Vec::from_iter(model.rows.values().filter(matches)).into_iter()
    };
    let key = |cells: &Cells| Selected {
        values: key_fields
            .iter()
            .map(|&column| cell(definition, cells, column))
            .collect(),
        ..Selected::default()
    };
    match read {
        // Backwards, so that the sort has work to do.
        Read::Images { rows, expected } => (matching(rows, true, true).rev())
            .map(|row| {
                let defined = (0..definition.columns.len())
                    .map(|column| cell(definition, &row.cells, column));
                Selected {
                    values: defined
                        .chain(vec![None; model.added_columns])
                        .chain([number(row.stamp)])
                        .collect(),
                    is_unexpected: expected
                        .is_some_and(|rows| !is_among(database, table, row, rows)),
                    writer: 0,
                }
            })
            .collect(),
        Read::Keys(rows) => matching(rows, true, true)
            .map(|row| key(&row.cells))
            .collect(),
        Read::KeysAtRisk(Rows::Tracked) => tracked(database, table)
            .map(|(_, cells)| key(cells))
            .collect(),
        Read::KeysAtRisk(rows) => matching(rows, true, false)
            .map(|row| key(&row.cells))
            .collect(),
        Read::Messages(_) => unreachable!("answered above"),
    }
}

impl Source for ModelSource {
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        let mut world = self.0.borrow_mut();
        world.call(Kind::Database)?;
        let Database { clock, open, .. } = world.database.clone();
        let open = open.iter().map(|transaction| OpenTransaction {
            id: transaction.xid.to_string(),
            began: None,
            prepared: false,
            may_follow: Vec::new(),
        });
        // Transactions can begin and end between the look at the open ones and the snapshot.
        world.call(Kind::Database)?;
        let database = world.database.clone();
        let open_ids = database.open.iter().map(|transaction| transaction.xid);
        let oldest_open = open_ids.min().unwrap_or(database.next_xid);
        let info = SnapshotInfo {
            product: PRODUCT,
            database_kind: "model",
            database: "sim".into(),
            clock,
            current_to: Some(clock),
            open: open.collect(),
            cluster: "sim".into(),
            incarnation: database.restarts.to_string(),
            standby: false,
            writes: BTreeMap::new(),
            timeline: Arc::new(Visibility {
                oldest_open,
                next: database.next_xid,
                open: database.open.len(),
            }),
        };
        Ok(Box::new(ModelSnapshot {
            world: &self.0,
            database,
            info,
        }))
    }

    fn acknowledge(
        &mut self,
        table: &Table,
        how: &Acknowledgement,
        ack_tokens: &[String],
    ) -> Result<u64> {
        let mut world = self.0.borrow_mut();
        world.call(Kind::Database)?;
        let database = &mut world.database;
        let xid = database.begin().xid;
        let messages = database.outbox.len();
        match how {
            Acknowledgement::DeleteMessages => database
                .outbox
                .retain(|id| !ack_tokens.contains(&format!("{id} 0 {id}"))),
            Acknowledgement::DeleteTracked => database
                .tracker
                .retain(|id, _| !ack_tokens.contains(&id.to_string())),
            Acknowledgement::SetFlag { .. } => {
                let rows = &mut database.tables[index(table)].rows;
                for (_, row) in rows
                    .iter_mut()
                    .filter(|(key, row)| ack_tokens.contains(&version(**key, row)))
                {
                    row.pending = false;
                    row.xmin = xid;
                }
            }
        }
        // Nobody asks about the other kinds.
        Ok((messages - database.outbox.len()) as u64)
    }
}

impl ModelSnapshot<'_> {
    /// Lets the world move on, and perhaps fail this call.
    fn call(&self) -> Result<&Database> {
        self.world.borrow_mut().call(Kind::Database)?;
        Ok(&self.database)
    }
}

impl Snapshot for ModelSnapshot<'_> {
    fn info(&self) -> &SnapshotInfo {
        &self.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        Ok(self.world.borrow().database.clock)
    }

    fn is_ready(&mut self, _: &str) -> Result<bool> {
        unreachable!("the simulation sets no `ready`")
    }

    fn config_rows(&mut self, _: &TableName) -> Result<Vec<ConfigRow>> {
        unreachable!("the simulation sets no `config_table`")
    }

    fn catalog(&mut self, _: &str, _: &[TableEntry]) -> Result<Catalog> {
        self.call().map(catalog)
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let database = self.call()?;
        let count = |Question { table, rows, .. }: &Question| Count {
            nominated: ack_tokens(database, index(table), rows).len() as u64,
            total: database.tables[index(table)].rows.len() as u64,
        };
        Ok(questions.iter().map(count).collect())
    }

    /// Every table passes for a large one.
    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        let extent = Extent {
            pages: PAGES,
            bytes: PAGES << 24,
            rows: None,
        };
        Ok(vec![extent; tables.len()])
    }

    fn read(&mut self, table: &Table, read: Read, visit: EachRow) -> Result<()> {
        if self.world.borrow().broken.contains(&table.label) {
            return Err(Kind::Fatal.error("simulated fault of a table"));
        }
        let mut builder = table.row_builder();
        let mut send = |row: &Selected| {
            builder.start();
            for (field, value) in read.fields(table).into_iter().zip(&row.values) {
                let put = match value {
                    Some(datum) => builder.put(field, |image| {
                        image.extend(datum);
                        Ok(())
                    }),
                    None => builder.put_null(field),
                };
                put.unwrap();
            }
            builder.finish().unwrap();
            let image = Ok(builder.image.as_slice());
            visit(source::Row {
                key: &builder.key,
                image,
                is_expected: !row.is_unexpected,
                writer: row.writer,
                place: 0,
            })
        };
        let rows = select(self.call()?, table, read);
        let (first, rest) = rows.split_at(rows.len() / 2);
        first.iter().try_for_each(&mut send)?;
        self.call()?;
        rest.iter().try_for_each(send)
    }

    fn ack_tokens(&mut self, table: &Table, rows: &Rows, visit: EachBytes) -> Result<()> {
        ack_tokens(self.call()?, index(table), rows)
            .iter()
            .try_for_each(|ack_token| visit(ack_token.as_bytes()))?;
        self.call().map(drop)
    }

    fn texts(&self, _: ColumnOf, _: ColumnOf, _: &[Vec<u8>]) -> Result<Vec<String>> {
        unreachable!("the simulation has no documents")
    }

    fn equality_classes(
        &mut self,
        _: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let tables = &self.call()?.schema.tables;
        let compared = compared_with
            .map(|ColumnOf { table, field }| tables[index(table)].columns[field].of_type);
        let class = |value: &Vec<u8>| match compared {
            Some(schema::Type::Citext | schema::Type::Collated) => {
                xxh3_64(&value.to_ascii_lowercase())
            }
            Some(schema::Type::Integer) | None => xxh3_64(value),
        };
        Ok(values.iter().map(class).collect())
    }

    fn unlock(&mut self) -> Result<()> {
        self.call().map(drop)
    }

    fn validate(self: Box<Self>) -> Result<()> {
        self.call()?;
        self.world.borrow_mut().broker.last_read = Some(self.database);
        Ok(())
    }
}
