//! A database as a sink: a replica of the tables, or their history.
//!
//! Invariant: rows and position commit in one transaction, which no other subscriber's overlaps.

mod expected;

use std::collections::{BTreeSet, HashSet};

use super::mutation::Mutation;
use super::parked::ParkedRow;
use super::position::Position;
use super::sink::{LoadVerdict, Sink, Standing};
use crate::config::TableName;
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::queue::{Answer, MAX_RING};
use crate::target::{Batch, Contents, Settings, StoredPosition, TableMapping, Target, Verdict};
pub(crate) use expected::{Expected, expected};

/// Each table takes a few locks, and a database has only so many.
pub(super) const TABLES_A_TRANSACTION: usize = 20;
/// Each value that goes as a parameter costs memory, so a statement takes only part of a batch.
pub(super) const VALUES_A_STATEMENT: usize = 200_000;
/// Each column of each batch is a parameter, and databases limit those.
const MAX_PARAMETERS: usize = 20_000;

pub(crate) struct DatabaseSink {
    target: Box<dyn Target>,
    settings: Settings,
    moves_sequences: bool,
    /// The `r` events of these schemas and times fill a table that had no rows, so all are new.
    filling: HashSet<((SchemaId, SchemaId), Stamp)>,
}

impl DatabaseSink {
    pub(crate) fn new(target: Box<dyn Target>, settings: Settings, moves_sequences: bool) -> Self {
        Self {
            target,
            settings,
            moves_sequences,
            filling: HashSet::new(),
        }
    }

    /// Does something to each table, in transactions that leave the position as it is.
    fn for_each_table(
        &mut self,
        (position, published): Standing,
        tables: &[&TableMapping],
        mut work: impl FnMut(&mut dyn Target, &TableMapping) -> Result<()>,
    ) -> Result<()> {
        for tables in tables.chunks(TABLES_A_TRANSACTION) {
            self.begin(position, published)?;
            for table in tables {
                work(self.target.as_mut(), table)?;
            }
            self.commit_unmoved()?;
        }
        Ok(())
    }

    fn commit_unmoved(&mut self) -> Result<()> {
        let verdict = self.target.commit(None)?;
        verdict.map_err(|refusal| refusal.into_error("a new table"))
    }
}

impl Sink for DatabaseSink {
    fn wants_json_columns(&self) -> bool {
        true
    }

    fn position(&mut self) -> Result<Position> {
        let stored = self.target.begin(&BTreeSet::new())?;
        let position = read_position(stored, &self.settings.connector)?;
        self.commit_unmoved()?;
        Ok(position)
    }

    fn begin(&mut self, position: &Position, tables: &BTreeSet<TableName>) -> Result<()> {
        if read_position(self.target.begin(tables)?, &self.settings.connector)? != *position {
            return Err(Kind::Fenced.error(
                "another `strandline apply` has written this target; going on from where it is",
            ));
        }
        Ok(())
    }

    fn write(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        Ok(self.target.write(&[batch(mutations)])?.into())
    }

    fn load(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<LoadVerdict> {
        self.target.load(tables, prunes, at)
    }

    fn advance(&mut self, position: &Position, written: &[&TableMapping]) -> Result<Verdict> {
        if self.moves_sequences {
            for table in written {
                self.target.move_sequences(table)?;
            }
        }
        let stored = StoredPosition {
            format: position.format(),
            position: serde_json::json!(position),
        };
        self.target.commit(Some(&stored))
    }

    fn check_each_write(&mut self) -> Result<()> {
        self.target.check_each_write()
    }

    /// In a history, a key change ends one row's versions and begins another's.
    fn splits_key_changes(&self) -> bool {
        self.settings.history
    }

    fn max_rows(&self, table: &TableMapping) -> usize {
        (VALUES_A_STATEMENT / table.row.fields.len()).max(1)
    }

    fn write_in_bulk(&mut self, mutations: &mut [Mutation]) -> Result<bool> {
        let Mutation { mapping, op, .. } = &mutations[0];
        let filling = (mapping.ids, mutations[0].at);
        let are_new = *op == Op::Read
            && (self.filling.contains(&filling) || self.target.is_empty(mapping)?);
        if are_new {
            self.filling.insert(filling);
            mutations.iter_mut().for_each(|it| it.is_new = true);
        } else if mutations.iter().any(|mutation| mutation.op != Op::Create) {
            return Ok(false);
        }
        let mut batch = batch(&Vec::from_iter(&*mutations));
        batch.op = Op::Create;
        self.target.bulk_insert(&batch, are_new)
    }

    /// The target checks references only after the last batch of a write.
    fn write_together(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        // A delete needs nothing before it, and may free a unique value.
        let (deletes, others): (Vec<&Mutation>, Vec<_>) =
            mutations.iter().partition(|it| it.op == Op::Delete);
        // Within a batch the database chooses the order, so a few mutations each get their own.
        let are_many = mutations.len() > MAX_RING;
        let ordered = [&deletes[..], &others[..]].concat();
        let runs = ordered.chunk_by(|first, second| are_many && first.is_like(second));
        let batches: Vec<_> = runs.map(batch).collect();
        let columns = batches.iter().map(|batch| batch.mapping.row.fields.len());
        if 2 * columns.sum::<usize>() > MAX_PARAMETERS {
            return Ok(Answer::Later);
        }
        let Err(refusal) = self.target.write(&batches)? else {
            return Ok(Answer::Done);
        };

        // A key change can also be made as a delete and an insert, with other writes in between.
        let old_keys: Vec<_> = others.iter().filter_map(|it| it.replaces()).collect();
        if are_many || old_keys.is_empty() {
            return Ok(Answer::Refused(refusal));
        }
        let mut apart = Vec::from_iter([deletes, old_keys].concat().chunks(1).map(batch));
        apart.extend(others.into_iter().map(without_old_key));
        Ok(self.target.write(&apart)?.map_err(|_| refusal).into())
    }

    fn end_cycle(&mut self) -> Result<()> {
        self.filling.clear();
        Ok(())
    }

    fn announce(
        &mut self,
        standing: Standing,
        tables: &[&TableMapping],
        is_latest: bool,
    ) -> Result<BTreeSet<TableName>> {
        let mut with_surplus = BTreeSet::new();
        self.for_each_table(standing, tables, |target, table| {
            if target.provide(table, is_latest)? {
                with_surplus.insert(table.source.clone());
            }
            Ok(())
        })?;
        Ok(with_surplus)
    }

    fn drop_surplus(&mut self, standing: Standing, tables: &[&TableMapping]) -> Result<()> {
        self.for_each_table(standing, tables, |target, table| target.drop_surplus(table))
    }

    /// A cycle moves only the sequences of the tables that it writes.
    fn caught_up(&mut self, standing: Standing, tables: &[&TableMapping]) -> Result<()> {
        if self.moves_sequences {
            self.for_each_table(standing, tables, |target, table| {
                target.move_sequences(table)
            })?;
        }
        Ok(())
    }
}

/// The mutations are alike, and at least one. A create replaces the target's row under its key.
fn batch<'a>(mutations: &[&'a Mutation]) -> Batch<'a> {
    let first = mutations[0];
    let op = match first.op {
        Op::Create => Op::Update,
        other => other,
    };
    let rows = mutations.iter().map(|mutation| mutation.row()).collect();
    Batch {
        mapping: &first.mapping,
        op,
        at: first.at,
        rows,
    }
}

/// A key change becomes the insert of its new row. Any other mutation stays as it is.
fn without_old_key(mutation: &Mutation) -> Batch<'_> {
    let mut batch = batch(&[mutation]);
    if mutation.replaces().is_some() {
        batch.op = Op::Create;
        batch.rows[0].replaces = None;
    }
    batch
}

/// The rows that `apply` has parked in a target, in their order.
pub(crate) fn parked_rows(target: &mut dyn Target, connector: &str) -> Result<Vec<ParkedRow>> {
    Ok(read_position(target.begin_reading(&BTreeSet::new())?, connector)?.parked)
}

/// A target that has no position stands at the very start.
fn read_position(stored: Option<StoredPosition>, connector: &str) -> Result<Position> {
    let Some(StoredPosition { format, position }) = stored else {
        return Ok(Position::default());
    };
    match serde_json::from_value::<Position>(position) {
        Ok(position) if format == position.format() => Ok(position),
        _ => Err(Kind::Fatal.error(format!(
            "the row of {connector} in strandline.applied is not of format 1, nor of format 2 \
             with parked rows; run the release that wrote it, \
             or delete the row and run `strandline apply --reload`"
        ))),
    }
}
