//! The model database as a [`Source`]: a catalog, snapshots, and rows in `COPY`'s binary form.

use xxhash_rust::xxh3::xxh3_64;

use super::Shared;
use super::database::{Database, Row};
use super::schema::{self, Action, Cells, Definition, folded};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Member, Relation, Type};
use crate::plan::{Entry, Plan, Table};
use crate::source::{ColumnOf, Count, OpenTransaction, Read, Rows, Snapshot, SnapshotInfo, Source, Visit};

const INT4: u32 = 23;
const TEXT: u32 = 25;
const TIMESTAMPTZ: u32 = 1184;
const CITEXT: u32 = 20_000;

pub(super) struct Session {
    world: Shared,
    /// The names of the trigger functions that the plan expects.
    trackers: Vec<String>,
    snapshot: Option<Database>,
}

impl Session {
    pub(super) fn new(world: &Shared, config: &Config) -> Self {
        let plan = Plan::new(config, &Entry::of_file(config), &catalog(&world.borrow().database, &[]));
        let trackers =
            plan.tables.iter().filter_map(|table| Some(table.source.tracker.as_ref()?.function.clone())).collect();
        Self { world: world.clone(), trackers, snapshot: None }
    }

    fn call(&self) -> Result<&Database> {
        self.world.borrow_mut().call(Kind::Database)?;
        Ok(self.snapshot.as_ref().expect("a read is inside a transaction"))
    }
}

fn attribute(name: &str, type_oid: u32) -> Attribute {
    Attribute { name: name.into(), type_oid, selectable: true, updatable: true, ..Attribute::default() }
}

fn attributes(definition: &Definition, added_columns: usize) -> Vec<Attribute> {
    let defined = definition.columns.iter().map(|column| {
        let type_oid = match column.of_type {
            schema::Type::Integer => INT4,
            schema::Type::Citext => CITEXT,
            schema::Type::Collated => TEXT,
        };
        let nondeterministic = column.of_type == schema::Type::Collated;
        Attribute { not_null: column.not_null, nondeterministic, ..attribute(&column.name, type_oid) }
    });
    let added = (0..added_columns).map(|column| attribute(&format!("added{column}"), INT4));
    let flag = (definition.method == "flag").then(|| attribute("flag", TEXT));
    defined.chain(added).chain([attribute("stamp", TIMESTAMPTZ)]).chain(flag).collect()
}

fn catalog(database: &Database, trackers: &[String]) -> Catalog {
    let relation = |oid: u32, table: String, rewrites: u32| Relation {
        oid,
        schema: "public".into(),
        table,
        members: vec![Member { oid, version: rewrites.to_string(), trackers: trackers.to_vec(), ..Member::default() }],
        schema_usable: true,
        selectable: true,
        deletable: true,
        ..Relation::default()
    };
    let outbox = ["id", "aggregatetype", "aggregateid", "payload"]
        .map(|name| Attribute { not_null: name == "id", ..attribute(name, TEXT) });
    let outbox =
        Relation { attributes: outbox.into(), unique: vec![vec!["id".into()]], ..relation(99, "outbox".into(), 0) };
    let mut catalog = Catalog { relations: vec![outbox], tracker_usable: Some(true), ..Catalog::default() };
    for (oid, name) in [(INT4, "int4"), (TEXT, "text"), (TIMESTAMPTZ, "timestamptz"), (CITEXT, "citext")] {
        catalog.types.insert(oid, Type { name: name.into(), built_in: oid != CITEXT, ..Type::default() });
    }
    let definitions = &database.schema.tables;
    for ((table, definition), oid) in database.tables.iter().zip(definitions).zip(0..) {
        catalog.relations.push(Relation {
            attributes: attributes(definition, table.added_columns),
            unique: definition.uniques.iter().map(|unique| definition.names(unique)).collect(),
            ..relation(oid, format!("t{oid}"), table.rewrites)
        });
    }
    catalog.foreign_keys.extend(database.schema.references.iter().map(|reference| ForeignKey {
        detail: reference.detail as u32,
        from: definitions[reference.detail].names(&reference.from),
        header: reference.header as u32,
        header_name: String::new(),
        to: definitions[reference.header].names(&reference.to),
        acts_on_update: reference.on_update != Action::Nothing,
        clears_on_delete: reference.on_delete == Action::SetNull,
    }));
    catalog
}

fn index(table: &Table) -> usize {
    table.name.table[1..].parse().unwrap()
}

fn is_among(database: &Database, table: usize, row: &Row, rows: &Rows) -> bool {
    let key = |cells: &Cells| folded(cells, database.schema.tables[table].key());
    match rows {
        Rows::WrittenSince(xid) => row.xmin >= *xid,
        Rows::StampedSince(bound) => row.stamp >= *bound,
        Rows::Pending => row.pending,
        Rows::Tracked => {
            database.tracker.values().any(|(tracked, cells)| *tracked == table && key(cells) == key(&row.cells))
        }
        _ => true,
    }
}

fn values(values: impl IntoIterator<Item = Option<Vec<u8>>>) -> Vec<u8> {
    let framed = |value: Option<Vec<u8>>| {
        value.map_or(vec![0xff; 4], |bytes| [&(bytes.len() as i32).to_be_bytes(), &bytes[..]].concat())
    };
    values.into_iter().flat_map(framed).collect()
}

fn cell(definition: &Definition, cells: &Cells, column: usize) -> Option<Vec<u8>> {
    match definition.columns[column].of_type {
        schema::Type::Integer => Some(i32::from(cells[column]?.number).to_be_bytes().into()),
        _ => Some(vec![cells[column]?.letter()]),
    }
}

fn text(value: impl ToString) -> Option<Vec<u8>> {
    Some(value.to_string().into())
}

/// Differs for every write of a row that could have made it pending.
fn version(key: u64, row: &Row) -> String {
    format!("{key} {}", row.xmin)
}

fn select(database: &Database, table: &Table, read: Read) -> Vec<Vec<u8>> {
    if table.name.table == "outbox" {
        let ids = database.outbox.iter();
        let message = |id: &u64| {
            values([text(id), text("order"), text(id % 3), text(id), Some((*id as i32).to_be_bytes().into())])
        };
        return match read {
            Read::Images { rows: Rows::Listed(listed), .. } => {
                ids.filter(|id| listed.contains(&id.to_string())).map(message).collect()
            }
            _ => ids.map(message).collect(),
        };
    }
    let (key_fields, table) = (table.key_fields(), index(table));
    let (model, definition) = (&database.tables[table], &database.schema.tables[table]);
    let matching = |rows: &Rows, is_wanted: bool, is_published: bool| {
        let matches = |row: &Row| {
            is_among(database, table, row, rows) == is_wanted && definition.publishes(&row.cells) == is_published
        };
        model.rows.iter().filter(|(_, row)| matches(row)).collect::<Vec<_>>().into_iter()
    };
    let key = |cells: &Cells| values(key_fields.iter().map(|&column| cell(definition, cells, column)));
    let tracked = || database.tracker.iter().filter(|(_, (tracked, _))| *tracked == table);
    match read {
        // Backwards, so that the sort has work to do.
        Read::Images { rows, expected } => (matching(rows, true, true).rev())
            .map(|(_, row)| {
                let defined = (0..definition.columns.len()).map(|column| cell(definition, &row.cells, column));
                let stamp = Some(row.stamp.to_be_bytes().into());
                let expected = expected.map(|rows| Some(vec![is_among(database, table, row, rows).into()]));
                values(defined.chain(vec![None; model.added_columns]).chain([stamp]).chain(expected))
            })
            .collect(),
        Read::KeysOutside(rows) => matching(rows, false, true).map(|(_, row)| key(&row.cells)).collect(),
        Read::KeysAtRisk(Rows::Tracked) => tracked().map(|(_, (_, cells))| key(cells)).collect(),
        Read::KeysAtRisk(rows) => matching(rows, true, false).map(|(_, row)| key(&row.cells)).collect(),
        Read::Receipts(Rows::Tracked) => tracked().map(|(entry, _)| values([text(entry)])).collect(),
        Read::Receipts(rows) => {
            matching(rows, true, true).map(|(&key, row)| values([text(version(key, row))])).collect()
        }
    }
}

impl Source for Session {
    fn begin(&mut self) -> Result<SnapshotInfo> {
        assert!(self.snapshot.is_none(), "the last transaction has ended");
        let mut world = self.world.borrow_mut();
        world.call(Kind::Database)?;
        let Database { clock, open, .. } = world.database.clone();
        let open = open.iter().map(|transaction| OpenTransaction {
            id: transaction.xid.to_string(),
            began: None,
            prepared: false,
        });
        // Transactions can begin and end between the look at the locks and the snapshot.
        world.call(Kind::Database)?;
        let database = self.snapshot.insert(world.database.clone());
        let xmin = database.open.iter().map(|transaction| transaction.xid).min().unwrap_or(database.next_xid);
        Ok(SnapshotInfo {
            clock,
            current_to: Some(clock),
            open: open.collect(),
            cluster: "sim".into(),
            incarnation: database.restarts.to_string(),
            snapshot: Snapshot { xmin, xmax: database.next_xid, running: Some(database.open.len() as u64) },
            ..SnapshotInfo::default()
        })
    }

    fn is_ready(&mut self, _query: &str) -> Result<bool> {
        unreachable!("the simulation sets no `ready`")
    }

    fn describe(&mut self, config: &Config) -> Result<(Vec<Entry>, Catalog)> {
        Ok((Entry::of_file(config), catalog(self.call()?, &self.trackers)))
    }

    fn count(&mut self, questions: &[(&Table, &Rows)]) -> Result<Vec<Count>> {
        let database = self.call()?;
        let count = |&(table, rows): &(&Table, &Rows)| Count {
            nominated: select(database, table, Read::Receipts(rows)).len() as u64,
            total: database.tables[index(table)].rows.len() as u64,
        };
        Ok(questions.iter().map(count).collect())
    }

    fn copy(&mut self, table: &Table, read: Read, visit: Visit) -> Result<()> {
        let rows = select(self.call()?, table, read);
        let (first, rest) = rows.split_at(rows.len() / 2);
        first.iter().try_for_each(|row| visit(row))?;
        self.call()?;
        rest.iter().try_for_each(|row| visit(row))
    }

    fn equality_classes(
        &mut self,
        _: ColumnOf,
        compared_with: Option<ColumnOf>,
        values: &[Vec<u8>],
    ) -> Result<Vec<u64>> {
        let tables = &self.call()?.schema.tables;
        let compared = compared_with.map(|ColumnOf { table, field }| tables[index(table)].columns[field].of_type);
        let class = |value: &Vec<u8>| match compared {
            Some(schema::Type::Citext | schema::Type::Collated) => xxh3_64(&value.to_ascii_lowercase()),
            Some(schema::Type::Integer) | None => xxh3_64(value),
        };
        Ok(values.iter().map(class).collect())
    }

    fn validate_and_end(&mut self) -> Result<()> {
        self.call()?;
        self.world.borrow_mut().broker.last_read = self.snapshot.take();
        Ok(())
    }

    fn abandon(&mut self) {
        self.snapshot = None;
    }

    fn acknowledge(&mut self, table: &Table, receipts: &[String]) -> Result<()> {
        let mut world = self.world.borrow_mut();
        world.call(Kind::Database)?;
        let (xid, database) = (world.database.begin().xid, &mut world.database);
        match table.settings().method.name() {
            "outbox" => database.outbox.retain(|id| !receipts.contains(&format!("{id} {id}"))),
            "tracker" => database.tracker.retain(|entry, _| !receipts.contains(&entry.to_string())),
            _ => {
                let rows = &mut database.tables[index(table)].rows;
                for (_, row) in rows.iter_mut().filter(|(key, row)| receipts.contains(&version(**key, row))) {
                    (row.pending, row.xmin) = (false, xid);
                }
            }
        }
        Ok(())
    }
}
