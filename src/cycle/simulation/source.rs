//! The model database as a [`Source`]: a catalog, snapshots, and rows in `COPY`'s binary form.

use std::collections::BTreeMap;

use super::Shared;
use super::database::{Database, Row};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Member, Relation, Type};
use crate::plan::{Entry, Plan, Table};
use crate::postgres::source::{ColumnOf, Count, Moment, OpenTransaction, Read, Rows, Snapshot, Source, Visit};

const INT4: u32 = 23;
const TEXT: u32 = 25;
const INT8: u32 = 20;

pub(super) struct Session {
    world: Shared,
    /// The names of the trigger functions that the plan expects.
    trackers: Vec<String>,
    snapshot: Option<Database>,
}

impl Session {
    pub(super) fn new(world: &Shared, config: &Config) -> Self {
        let plan = Plan::new(config, &Entry::of_file(config), &catalog(&world.borrow().database, &[]));
        let trackers = plan.tables.iter().filter_map(|table| Some(table.tracker.as_ref()?.function.clone())).collect();
        Self { world: world.clone(), trackers, snapshot: None }
    }

    fn call(&self) -> Result<&Database> {
        self.world.borrow_mut().call(Kind::Database)?;
        Ok(self.snapshot.as_ref().expect("a read is inside a transaction"))
    }
}

fn catalog(database: &Database, trackers: &[String]) -> Catalog {
    let relation = |oid: u32, table: String, columns: Vec<(String, u32)>, rewrites: u32| Relation {
        oid,
        schema: "public".into(),
        table,
        attributes: (columns.into_iter())
            .map(|(name, type_oid)| Attribute {
                not_null: name == "id",
                name,
                type_oid,
                selectable: true,
                updatable: true,
                ..Attribute::default()
            })
            .collect(),
        unique: vec![vec!["id".into()]],
        members: vec![Member { oid, version: rewrites.to_string(), trackers: trackers.to_vec(), ..Member::default() }],
        schema_usable: true,
        selectable: true,
        deletable: true,
        ..Relation::default()
    };
    let outbox = ["id", "aggregatetype", "aggregateid", "payload"].map(|column| (column.to_owned(), TEXT));
    let mut catalog = Catalog {
        relations: vec![relation(99, "outbox".into(), outbox.into(), 0)],
        tracker_usable: Some(true),
        ..Catalog::default()
    };
    for (oid, name) in [(INT4, "int4"), (TEXT, "text"), (INT8, "timestamptz")] {
        catalog.types.insert(oid, Type { name: name.into(), built_in: true, ..Type::default() });
    }
    for (table, oid) in database.tables.iter().zip(0..) {
        let parents = (0..table.headers.len()).map(|reference| format!("parent{reference}"));
        let added = (0..table.added_columns).map(|column| format!("added{column}"));
        let integers =
            ["id".into(), "value".into()].into_iter().chain(parents.clone()).chain(added).map(|column| (column, INT4));
        let own = (table.method == "flag").then(|| ("flag".to_owned(), TEXT));
        catalog.relations.push(relation(
            oid,
            format!("t{oid}"),
            integers.chain([("stamp".into(), INT8)]).chain(own).collect(),
            table.rewrites,
        ));
        catalog.foreign_keys.extend(parents.zip(&table.headers).map(|(column, &header)| ForeignKey {
            detail: oid,
            from: vec![column],
            header: header as u32,
            header_name: String::new(),
            acts_on_update: false,
            clears_on_delete: false,
            to: vec!["id".into()],
        }));
    }
    catalog
}

fn index(table: &Table) -> usize {
    table.name.table[1..].parse().unwrap()
}

fn is_among(database: &Database, table: usize, id: i32, row: &Row, rows: &Rows) -> bool {
    match rows {
        Rows::WrittenSince(xid) => row.xmin >= *xid,
        Rows::StampedSince(bound) => row.stamp >= *bound,
        Rows::Pending => row.pending,
        Rows::Tracked => database.tracker.values().any(|entry| *entry == (table, id)),
        _ => true,
    }
}

fn values(values: impl IntoIterator<Item = Option<Vec<u8>>>) -> Vec<u8> {
    let framed = |value: Option<Vec<u8>>| {
        value.map_or(vec![0xff; 4], |bytes| [&(bytes.len() as i32).to_be_bytes(), &bytes[..]].concat())
    };
    values.into_iter().flat_map(framed).collect()
}

fn integer(value: i32) -> Option<Vec<u8>> {
    Some(value.to_be_bytes().into())
}

fn text(value: impl ToString) -> Option<Vec<u8>> {
    Some(value.to_string().into())
}

/// Differs for every write of a row that could have made it pending.
fn version(id: i32, row: &Row) -> String {
    format!("{id} {}", row.xmin)
}

fn select(database: &Database, table: &Table, read: Read) -> Vec<Vec<u8>> {
    if table.name.table == "outbox" {
        let ids = database.outbox.iter();
        let message = |id: &u64| values([text(id), text("order"), text(id % 3), text(id), integer(*id as i32)]);
        return match read {
            Read::Images { rows: Rows::Listed(listed), .. } => {
                ids.filter(|id| listed.contains(&id.to_string())).map(message).collect()
            }
            _ => ids.map(message).collect(),
        };
    }
    let (table, model) = (index(table), &database.tables[index(table)]);
    let among = |rows: &Rows, wanted: bool| {
        model
            .rows
            .iter()
            .filter(|(id, row)| is_among(database, table, **id, row, rows) == wanted)
            .collect::<Vec<_>>()
            .into_iter()
    };
    let tracked = || database.tracker.iter().filter(|(_, (tracked, _))| *tracked == table);
    match read {
        // Backwards, so that the sort has work to do.
        Read::Images { rows, expected } => (among(rows, true).rev())
            .map(|(&id, row)| {
                let integers = [Some(id), Some(row.value)]
                    .into_iter()
                    .chain(row.parents.clone())
                    .chain(vec![None; model.added_columns]);
                let expected = expected.map(|rows| Some(vec![is_among(database, table, id, row, rows).into()]));
                values(
                    integers.map(|value| integer(value?)).chain([Some(row.stamp.to_be_bytes().into())]).chain(expected),
                )
            })
            .collect(),
        Read::KeysOutside(rows) => among(rows, false).map(|(&id, _)| values([integer(id)])).collect(),
        Read::KeysAtRisk(_) => tracked().map(|(_, &(_, id))| values([integer(id)])).collect(),
        Read::Receipts(Rows::Tracked) => tracked().map(|(entry, _)| values([text(entry)])).collect(),
        Read::Receipts(rows) => among(rows, true).map(|(&id, row)| values([text(version(id, row))])).collect(),
    }
}

impl Source for Session {
    fn begin(&mut self) -> Result<Moment> {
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
        Ok(Moment {
            clock,
            current_to: Some(clock),
            open: open.collect(),
            cluster: "sim".into(),
            incarnation: database.restarts.to_string(),
            snapshot: Snapshot { xmin, xmax: database.next_xid, running: Some(database.open.len() as u64) },
            ..Moment::default()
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

    fn equality_classes(&mut self, _: ColumnOf, _: Option<ColumnOf>, _: &[Vec<u8>]) -> Result<Vec<u64>> {
        unreachable!("the model's references are integers, which their bytes tell apart")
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
                let rows: &mut BTreeMap<_, _> = &mut database.tables[index(table)].rows;
                for (_, row) in rows.iter_mut().filter(|(id, row)| receipts.contains(&version(**id, row))) {
                    (row.pending, row.xmin) = (false, xid);
                }
            }
        }
        Ok(())
    }
}
