//! One of the pair as a [`Source`] and as a [`Partner`].

use std::cell::RefMut;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pair::{COLUMNS, HEADER, Key, Row, STAMP, Tables, has_all_headers};
use crate::config::{Side, TableName};
use crate::error::{Kind, Result};
use crate::event::avro;
use crate::event::envelope::Op;
use crate::plan::catalog::{Catalog, ForeignKey, Relation};
use crate::plan::{Table, TableEntry};
use crate::simulation::source::{Visibility, index};
use crate::simulation::{Shared, catalog};
use crate::source::{
    self, Acknowledgement, ColumnOf, ConfigRow, Count, Extent, Question, Read, Rows, Snapshot,
    SnapshotInfo, Source, Stamp,
};
use crate::target::partner::{Counter, Ending, KeyGenerator, Link, Recount, UnguardedTrigger};
use crate::target::{
    self, Batch, Contents, Partner, Refusal, RefusalKind, RowDigest, StoredPosition, TableMapping,
    Target, Verdict,
};

#[derive(Clone)]
pub(super) struct Server(pub(super) Shared, pub(super) Side);

impl Server {
    fn tables(&self) -> RefMut<'_, Tables> {
        RefMut::map(self.0.borrow_mut(), |world| {
            &mut world.pair.as_mut().unwrap().sides[self.1 as usize]
        })
    }

    /// Lets the world move on, and perhaps fail this call.
    fn call(&self) -> Result<RefMut<'_, Tables>> {
        self.0.borrow_mut().call(Kind::Database)?;
        Ok(self.tables())
    }
}

fn send(
    table: &Table,
    read: Read,
    row: &Row,
    visit: &mut dyn FnMut(source::Row) -> Result<()>,
) -> Result<()> {
    let mut builder = table.row_builder();
    builder.start();
    for field in read.fields(table) {
        let put = |image: &mut Vec<u8>| {
            avro::put_long(image, row[field]);
            Ok(())
        };
        builder.put(field, put).unwrap();
    }
    builder.finish().unwrap();
    let is_expected =
        !matches!(read, Read::Images { expected: Some(rows), .. } if !is_among(row, rows));
    visit(source::Row {
        key: &builder.key,
        image: Ok(&builder.image),
        is_expected,
        writer: 0,
        place: 0,
    })
}

fn is_among(row: &Row, rows: &Rows) -> bool {
    match rows {
        Rows::All => true,
        Rows::UnseenAt(position) | Rows::WrittenAfter(position) => {
            row[STAMP] as u64 >= position.read::<Visibility>().unwrap().next
        }
        Rows::StampedSince { bound, .. } => row[STAMP] >= *bound,
        Rows::AllOf(parts) => parts.iter().all(|part| is_among(row, part)),
        Rows::Except(others) => !is_among(row, others),
        _ => unreachable!("{rows:?} of the pair"),
    }
}

fn decode(mapping: &TableMapping, image: &[u8]) -> (Key, Row) {
    let mut values = mapping.row.values(image);
    let row: Row =
        std::array::from_fn(|_| avro::take_long(&mut values.next().flatten().unwrap()).unwrap());
    ((mapping.table.table[1..].parse().unwrap(), row[0]), row)
}

struct Frozen {
    server: Server,
    rows: BTreeMap<Key, Row>,
    info: SnapshotInfo,
}

impl Source for Server {
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        let Tables { rows, clock, .. } = self.call()?.clone();
        let next = clock as u64 + 1;
        let info = SnapshotInfo {
            product: catalog::PRODUCT,
            database_kind: "model",
            database: "sim".into(),
            clock,
            current_to: Some(clock),
            open: Vec::new(),
            cluster: self.1.to_string(),
            incarnation: String::new(),
            standby: false,
            writes: BTreeMap::new(),
            timeline: Arc::new(Visibility {
                oldest_open: next,
                next,
                open: 0,
            }),
        };
        Ok(Box::new(Frozen {
            server: self.clone(),
            rows,
            info,
        }))
    }

    fn acknowledge(&mut self, _: &Table, _: &Acknowledgement, _: &[String]) -> Result<u64> {
        unreachable!("the pair has neither flags nor trackers")
    }
}

impl Frozen {
    fn among<'a>(&'a self, table: &Table, rows: &'a Rows) -> impl Iterator<Item = &'a Row> {
        let table = index(table);
        let all = self.rows.range((table, 0)..(table + 1, 0));
        all.map(|(_, row)| row).filter(|row| is_among(row, rows))
    }
}

/// The methods of a trait that the pair is never asked.
macro_rules! unasked {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $parameter),*) -> Result<$result> { unreachable!(stringify!($name)) })*
    };
}

impl Snapshot for Frozen {
    fn info(&self) -> &SnapshotInfo {
        &self.info
    }

    fn clock(&mut self) -> Result<Stamp> {
        Ok(self.server.call()?.clock)
    }

    fn catalog(&mut self, _: &str, _: &[TableEntry]) -> Result<Catalog> {
        let attribute = |name| {
            let is_stamp = name == "stamp";
            let mut it = catalog::attribute(name, if is_stamp { "instant" } else { "integer" });
            it.not_null = true;
            it
        };
        let relation = |id| Relation {
            attributes: COLUMNS.map(attribute).into(),
            unique: vec![vec!["id".into()]],
            ..catalog::relation(id, format!("t{id}"), 0)
        };
        let foreign_key = ForeignKey {
            detail: 1,
            from: vec!["header".into()],
            header: 0,
            header_name: String::new(),
            to: vec!["id".into()],
            acts_on_update: false,
            clears_on_delete: false,
            is_temporal: false,
        };
        self.server
            .call()
            .map(|_| catalog::of(vec![relation(0), relation(1)], vec![foreign_key]))
    }

    fn count(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let count = |Question { table, rows, .. }: &Question| Count {
            nominated: self.among(table, rows).count() as u64,
            total: self.among(table, &Rows::All).count() as u64,
        };
        Ok(questions.iter().map(count).collect())
    }

    fn texts(&self, _: ColumnOf, _: ColumnOf, _: &[Vec<u8>]) -> Result<Vec<String>> {
        unreachable!("two-way sync has no documents")
    }

    fn measure(&mut self, tables: &[&Table]) -> Result<Vec<Extent>> {
        Ok(vec![Extent::default(); tables.len()])
    }

    fn read(
        &mut self,
        table: &Table,
        read: Read,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<()> {
        self.server.call()?;
        let (Read::Images { rows, .. } | Read::Keys(rows)) = read else {
            return Ok(());
        };
        self.among(table, rows)
            .try_for_each(|row| send(table, read, row, visit))
    }

    fn validate(self: Box<Self>) -> Result<()> {
        self.server.call().map(drop)
    }

    unasked! {
        is_ready(&str) -> bool;
        config_rows(&TableName) -> Vec<ConfigRow>;
        ack_tokens(&Table, &Rows, &mut dyn FnMut(&[u8]) -> Result<()>) -> ();
        equality_classes(ColumnOf, Option<ColumnOf>, &[Vec<u8>]) -> Vec<u64>;
    }
}

/// A connection for writing, with what its open transaction has done.
pub(super) struct Writer {
    server: Server,
    written: BTreeMap<Key, Option<Row>>,
    journal: Vec<Vec<u8>>,
}

impl Writer {
    pub(super) fn new(server: Server) -> Self {
        Self {
            server,
            written: BTreeMap::new(),
            journal: Vec::new(),
        }
    }

    fn visible(&self) -> Result<BTreeMap<Key, Row>> {
        let mut rows = self.server.call()?.rows.clone();
        for (key, row) in &self.written {
            rows.remove(key);
            rows.extend(row.map(|row| (*key, row)));
        }
        Ok(rows)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.server.tables().locked.clear();
    }
}

impl Target for Writer {
    fn commit(&mut self, ledger: Option<&StoredPosition>) -> Result<Verdict> {
        let mut tables = self.server.call()?;
        for (key, row) in std::mem::take(&mut self.written) {
            tables.put(key, row);
            tables.connectors_writes += 1;
        }
        assert!(has_all_headers(&tables.rows));
        tables.journal = self.journal.clone();
        tables.ledger = ledger.cloned().or(tables.ledger.take());
        tables.locked.clear();
        drop(tables);
        // The answer can be lost after the commit has happened.
        self.server.call().map(|_| Ok(()))
    }

    fn write(&mut self, batches: &[Batch]) -> Result<Verdict> {
        let mut rows = self.visible()?;
        let mut written = self.written.clone();
        let refusal = |kind| Ok(Err(Refusal::because("a constraint").of_kind(kind)));
        for batch in batches {
            for (key, row) in batch.rows.iter().map(|it| decode(batch.mapping, it.image)) {
                let was_there = rows.remove(&key).is_some();
                if batch.op == Op::Create && was_there {
                    return refusal(RefusalKind::Collision);
                }
                assert!(
                    !was_there || self.server.tables().locked.contains(&key),
                    "{key:?} is written without its lock"
                );
                let row = (batch.op != Op::Delete).then_some(row);
                rows.extend(row.map(|row| (key, row)));
                written.insert(key, row);
            }
        }
        if !has_all_headers(&rows) {
            return refusal(RefusalKind::Reference);
        }
        for (key, row) in &written {
            let locked = &mut self.server.tables().locked;
            locked.insert(*key);
            if let ((1, _), Some(detail)) = (key, row) {
                locked.insert((0, detail[HEADER]));
            }
        }
        self.written = written;
        Ok(Ok(()))
    }

    fn batches_table(&self) -> TableName {
        unreachable!("two-way sync writes no batches")
    }

    unasked! {
        placement(&TableMapping) -> target::Placement;
        batch_log(&TableMapping, &str) -> Box<dyn target::BatchLog + '_>;
        begin(&BTreeSet<TableName>) -> Option<StoredPosition>;
        provide(&TableMapping, bool) -> bool;
        drop_surplus(&TableMapping) -> ();
        is_empty(&TableMapping) -> bool;
        bulk_insert(&Batch, bool) -> bool;
        load(&[&dyn Contents], bool, Stamp) -> target::LoadVerdict;
        move_sequences(&TableMapping) -> ();
        begin_reading(&BTreeSet<TableName>) -> Option<StoredPosition>;
        is_being_written() -> bool;
        unfilled_note(&TableMapping) -> Option<String>;
        digest_stored(&TableMapping, &mut dyn FnMut(RowDigest) -> Result<()>) -> ();
        digest_published(&TableMapping, &[target::EventRow]) -> Vec<RowDigest>;
    }
}

impl Partner for Writer {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        let tables = self.server.call()?;
        self.journal = tables.journal.clone();
        Ok(tables.ledger.clone())
    }

    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let rows = self.visible()?;
        let mut world = self.server.0.borrow_mut();
        // An editor has one of them locked.
        if locks && world.pair.as_ref().unwrap().is_editing && world.random.u8(..6) == 0 {
            return Ok(false);
        }
        drop(world);
        let read = Read::Images {
            rows: &Rows::All,
            expected: None,
        };
        let keys = images.iter().map(|image| decode(mapping, image).0);
        for (key, row) in keys.filter_map(|key| rows.get_key_value(&key)) {
            if locks {
                self.server.tables().locked.insert(*key);
            }
            send(table, read, row, visit)?;
        }
        Ok(true)
    }

    fn would_cascade(&mut self, _: &[Table], _: &Batch) -> Result<bool> {
        Ok(false)
    }

    fn write_changes(&mut self, _: &[Table], batches: &[Batch]) -> Result<Verdict> {
        self.write(batches)
    }

    fn unguarded_triggers(&mut self, _: &Table) -> Result<Vec<UnguardedTrigger>> {
        Ok(Vec::new())
    }

    fn start_over(&mut self) -> Result<()> {
        self.written.clear();
        self.server.call()?.locked.clear();
        Ok(())
    }

    fn append_to_journal(&mut self, _: u32, chunk: &[u8]) -> Result<()> {
        self.journal.push(chunk.to_vec());
        self.server.call().map(drop)
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.server.call()?;
        self.journal.iter().try_for_each(|chunk| visit(chunk))
    }

    fn clear_journal(&mut self) -> Result<()> {
        self.journal.clear();
        self.server.call().map(drop)
    }

    fn has_generated_key(&mut self, _: &Table) -> Result<bool> {
        Ok(false)
    }

    fn has_acting_triggers(&mut self, _: &Table) -> Result<bool> {
        Ok(false)
    }

    unasked! {
        linked(&Table, &TableMapping, &Link, bool, &mut dyn FnMut(source::Row) -> Result<()>) -> bool;
        write_with_triggers(&Batch) -> Verdict;
        begin_nested() -> ();
        end_nested(Ending) -> ();
        key_generators(&Table) -> Vec<Option<KeyGenerator>>;
        furthest_key(&Table, &str, Counter) -> Option<i128>;
        recounting(&Table, &Recount) -> Vec<String>;
        missing_grants(&[Table]) -> Vec<String>;
    }
}
