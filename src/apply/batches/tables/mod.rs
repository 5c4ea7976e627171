//! Change tables in a database, and the table of their batches.
//!
//! Invariant: a batch is one cycle or one load, and its rows, its entries in the table of batches
//! and the bookmark commit together. Batches commit one after the other, so no row ever appears
//! below a sequence number that a reader has seen.

mod log;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use super::batch::{Bookmark, ChangeCounts, FORMAT, OpenBatch};
use super::columns::{HEADER_COUNT, Medium, RowSchema};
use super::expiry::Expiry;
use super::rows::{RowChange, RowMaker};
use crate::apply::database::{TABLES_A_TRANSACTION, VALUES_A_STATEMENT};
use crate::apply::feed::EndedCycle;
use crate::apply::mutation::Mutation;
use crate::apply::position::Position;
use crate::apply::sink::{LoadVerdict, Sink, Standing};
use crate::config::TableName;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::observe;
use crate::source::Stamp;
use crate::target::queue::Answer;
use crate::target::{
    Batch, Contents, EventRow, Refusal, StoredPosition, TableMapping, Target, Verdict,
};
use log::BatchPart;

pub(crate) struct ChangeTableSink {
    target: Box<dyn Target>,
    connector: String,
    /// The table of batches.
    log: TableMapping,
    tables: HashMap<(SchemaId, SchemaId), Rc<ChangeTable>>,
    /// By the source's tables, the database's names for those that are known to be ours alone.
    names: BTreeMap<TableName, TableName>,
    batch: OpenBatch,
    expiry: Expiry,
}

struct ChangeTable {
    maker: RowMaker,
    mapping: TableMapping,
}

impl ChangeTableSink {
    /// The target must have been opened with [`crate::target::Settings::for_changes`].
    pub(crate) fn new(
        target: Box<dyn Target>,
        connector: &str,
        keep: Option<Duration>,
    ) -> Result<Self> {
        Ok(Self {
            log: log::mapping(target.batches_table())?,
            target,
            connector: connector.to_owned(),
            tables: HashMap::new(),
            names: BTreeMap::new(),
            batch: OpenBatch::default(),
            expiry: Expiry::new(keep),
        })
    }

    fn table(&mut self, source: &TableMapping) -> Result<Rc<ChangeTable>> {
        if let Some(known) = self.tables.get(&source.ids) {
            return Ok(known.clone());
        }
        let maker = RowMaker::new(source, Medium::Table)?;
        let name = change_table_name(&source.table);
        let mapping = append_only(source.ids, source.source.clone(), name, &maker.schema);
        let table = Rc::new(ChangeTable { maker, mapping });
        self.tables.insert(source.ids, table.clone());
        Ok(table)
    }

    /// Makes the table ready to be written, and says where its columns stand.
    fn place(&mut self, table: &ChangeTable) -> Result<Vec<usize>> {
        let placement = self.target.placement(&table.mapping)?;
        let source = &table.mapping.source;
        if self.names.get(source) != Some(&placement.table) {
            let name = placement.table;
            let log = self.target.batch_log(&self.log, &self.connector)?;
            if let Some(other) = log.other_writer(&name)? {
                return Err(Kind::Config.error(format!(
                    "{name} has the changes of the connector {other}, whose sequence numbers are \
                     its own; give this one another place with --schema or --rename"
                )));
            }
            let is_listed = log.lists(&name)?;
            drop(log);
            if !is_listed && !self.target.is_empty(&table.mapping)? {
                return Err(Kind::Config.error(format!(
                    "{name} has rows that {} does not list, so another program wrote them; \
                     move them away, or give ours another place with --schema or --rename",
                    self.log.table
                )));
            }
            self.names.insert(source.clone(), name);
        }
        Ok(placement.columns)
    }

    /// Takes all of the changes or none.
    fn append<'a>(
        &mut self,
        source: &TableMapping,
        changes: impl Iterator<Item = RowChange<'a>>,
    ) -> Result<Verdict> {
        let table = self.table(source)?;
        let masks = table.maker.masks(self.place(&table)?);
        let mut images = Vec::new();
        let counts = table.maker.make(&mut self.batch, &masks, changes, |it| {
            images.push(it.to_vec());
            Ok(())
        })?;
        let verdict = insert(self.target.as_mut(), &table.mapping, &images)?;
        if verdict.is_ok() {
            self.batch.count(&source.source, counts);
        }
        Ok(verdict)
    }

    /// Halves the rows that are refused, to name the one at fault.
    fn append_loaded(&mut self, table: &dyn Contents, rows: &[EventRow], at: Stamp) -> Result<()> {
        let changes = rows.iter().map(|row| RowChange::loaded(*row, at));
        let Err(refusal) = self.append(table.mapping(), changes)? else {
            return Ok(());
        };
        if let [row] = rows {
            let key = table.mapping().show_key(row.key);
            return Err(refused(refusal, format!("{}, key {key}", table.about())));
        }
        let mut halves = rows.chunks(rows.len().div_ceil(2));
        halves.try_for_each(|half| self.append_loaded(table, half, at))
    }

    /// Opens a transaction.
    fn read_bookmark(&mut self, published: &BTreeSet<TableName>) -> Result<Bookmark> {
        let published = published.iter().map(change_table_name).collect();
        let stored = self.target.begin(&published)?;
        stored.map_or_else(|| self.first_bookmark(), parse_bookmark)
    }

    /// If the position has been deleted, the numbers still go on from the last batch.
    fn first_bookmark(&mut self) -> Result<Bookmark> {
        let log = self.target.batch_log(&self.log, &self.connector)?;
        let Some((batch, last_seq)) = log.last()? else {
            return Ok(Bookmark::default());
        };
        let damaged = |cause| Kind::Fatal.error(format!("{}: {cause}; correct it", self.log.table));
        Ok(Bookmark {
            batch,
            last_seq: last_seq.parse().map_err(damaged)?,
            position: Position::lost(),
        })
    }

    fn commit_unmoved(&mut self) -> Result<()> {
        let verdict = self.target.commit(None)?;
        verdict.map_err(|refusal| refusal.into_error("a change table"))
    }
}

impl Sink for ChangeTableSink {
    fn wants_json_columns(&self) -> bool {
        true
    }

    fn position(&mut self) -> Result<Position> {
        let bookmark = self.read_bookmark(&BTreeSet::new())?;
        self.commit_unmoved()?;
        Ok(bookmark.position)
    }

    fn begin(&mut self, position: &Position, tables: &BTreeSet<TableName>) -> Result<()> {
        self.batch = self.read_bookmark(tables)?.next_batch(position)?;
        Ok(())
    }

    fn wants_old_rows(&self) -> bool {
        true
    }

    /// An update takes two rows.
    fn max_rows(&self, table: &TableMapping) -> usize {
        (VALUES_A_STATEMENT / (2 * (HEADER_COUNT + table.row.fields.len()))).max(1)
    }

    fn begin_cycle(&mut self, cycle: &EndedCycle) -> Result<()> {
        self.batch.begin_cycle(&cycle.id);
        Ok(())
    }

    /// The queue halves what is refused. The one row at fault must not wait there, where a later
    /// change would overtake or replace it.
    fn write(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        let changes = mutations.iter().map(|mutation| RowChange::of(mutation));
        match (self.append(&mutations[0].mapping, changes)?, mutations) {
            (Err(refusal), [only]) => Err(refused(refusal, only)),
            (verdict, _) => Ok(verdict.into()),
        }
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict> {
        self.batch.begin_load(prunes, at);
        // All DDL comes first, since on some servers it ends a transaction that has written.
        for contents in tables {
            let source = contents.mapping();
            let table = self.table(source)?;
            self.place(&table)?;
            self.batch.count(&source.source, ChangeCounts::default());
        }
        for &contents in tables {
            let max_rows = self.max_rows(contents.mapping());
            contents.each_chunk(&mut |rows| {
                let mut parts = rows.chunks(max_rows);
                parts.try_for_each(|part| self.append_loaded(contents, part, at))
            })?;
        }
        Ok(Ok(()))
    }

    fn advance(&mut self, position: &Position, _: &[&TableMapping]) -> Result<Verdict> {
        let now = observe::now();
        let mut images = Vec::new();
        for ((source, &counts), number) in self.batch.counts.iter().zip(1..) {
            let part = BatchPart {
                number,
                source,
                change_table: &self.names[source],
                counts,
            };
            images.push(part.image(&self.connector, &self.batch, now));
        }
        insert(self.target.as_mut(), &self.log, &images)?
            .map_err(|refusal| refusal.into_error(&self.log.table))?;
        self.target.commit(Some(&StoredPosition {
            format: FORMAT,
            position: serde_json::json!(self.batch.bookmark(position)),
        }))
    }

    /// No column is ever dropped, since old rows have their values in it.
    fn announce(
        &mut self,
        (position, published): Standing,
        tables: &[&TableMapping],
        is_latest: bool,
    ) -> Result<BTreeSet<TableName>> {
        for sources in tables.chunks(TABLES_A_TRANSACTION) {
            self.begin(position, published)?;
            for source in sources {
                let table = self.table(source)?;
                self.target.provide(&table.mapping, is_latest)?;
            }
            self.commit_unmoved()?;
        }
        Ok(BTreeSet::new())
    }

    fn tidy(&mut self) -> Result<()> {
        let Some(limit) = self.expiry.due() else {
            return Ok(());
        };
        let limit = jiff::Timestamp::try_from(limit).map_or(0, |it| it.as_microsecond());
        self.target.begin(&BTreeSet::new())?;
        let log = self.target.batch_log(&self.log, &self.connector)?;
        log.remove_written_before(limit)?;
        drop(log);
        self.commit_unmoved()
    }
}

fn change_table_name(table: &TableName) -> TableName {
    TableName::new(&table.schema, &format!("{}__ct", table.table))
}

/// A table to which rows are only added. The required columns of `schema` are its first.
fn append_only(
    ids: (SchemaId, SchemaId),
    source: TableName,
    table: TableName,
    schema: &RowSchema,
) -> TableMapping {
    TableMapping {
        ids,
        source,
        table,
        soft_delete: None,
        restamped: Vec::new(),
        is_read_back: false,
        is_append_only: true,
        key: schema.key.clone(),
        row: schema.layout.clone(),
        key_schema: schema.key_text.clone(),
    }
}

fn insert(target: &mut dyn Target, mapping: &TableMapping, images: &[Vec<u8>]) -> Result<Verdict> {
    let rows = images.iter().map(|image| EventRow {
        key: mapping.key.take(&mut &image[..]).unwrap_or_default(),
        image,
        replaces: None,
    });
    let batch = Batch {
        mapping,
        op: Op::Create,
        at: 0,
        rows: rows.collect(),
    };
    if images.is_empty() || target.bulk_insert(&batch, true)? {
        return Ok(Ok(()));
    }
    target.write(&[batch])
}

fn refused(refusal: Refusal, change: impl std::fmt::Display) -> Error {
    let remedy = "or correct the row in the source and give --reload";
    refusal.with_remedy(remedy).into_error(change)
}

fn parse_bookmark(StoredPosition { format, position }: StoredPosition) -> Result<Bookmark> {
    match serde_json::from_value(position) {
        Ok(bookmark) if format == FORMAT => Ok(bookmark),
        _ => Err(Kind::Fatal.error(format!(
            "the position of --changes in strandline.applied is not of format {FORMAT}; run the \
             release that wrote it, or delete its row and run `strandline apply --changes --reload`"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' databases hold bookmarks like this one. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let position: serde_json::Value =
            serde_json::from_str(include_str!("../../../../tests/released/changes-1.json"))
                .unwrap();
        let stored = |format| StoredPosition {
            format,
            position: position.clone(),
        };
        assert_eq!(
            serde_json::json!(parse_bookmark(stored(1)).unwrap()),
            position
        );
        assert!(parse_bookmark(stored(2)).is_err());
    }
}
