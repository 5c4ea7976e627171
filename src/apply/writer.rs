//! Writes a cycle's events in batches, in their order.
//!
//! A batch is a run of events of one table and one kind, with distinct keys. New rows go by `COPY`, and all else by one
//! statement. A batch that the target refuses is halved until the order within it no longer matters, or the one
//! event that is to blame is found.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::backlog::Event;
use super::position::Partition;
use super::shape::{Shape, Shapes};
use super::sql::{self, Statements};
use super::table::Table;
use super::target::{Refusal, Target, Verdict};
use crate::error::{Error, Result};
use crate::event::envelope::Op;
use crate::postgres::session::Parameter;
use crate::postgres::source::Stamp;

const BATCH_BYTES: usize = 8 << 20;
/// Rows that go as parameters cost memory for each value, so a statement takes fewer.
const VALUES_A_STATEMENT: usize = 200_000;
const PIECE_BYTES: usize = 64 << 10;

/// What the events of a batch share.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    shape: usize,
    /// Creates and updates of a table come mixed, so a batch of both counts as updates.
    op: Op,
    at: Stamp,
}

struct Row {
    partition: usize,
    offset: i64,
    key: Range<usize>,
    image: Range<usize>,
}

pub(super) struct Writer<'a> {
    target: &'a mut Target,
    shapes: &'a Shapes,
    kind: Option<Kind>,
    rows: Vec<Row>,
    bytes: Vec<u8>,
    keys: HashSet<u64>,
    partitions: Vec<Partition>,
    /// The `r` events of this kind go into a table that had no rows, so all of them are new.
    filling: Option<Kind>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(target: &'a mut Target, shapes: &'a Shapes) -> Self {
        let (rows, bytes, keys, partitions) = Default::default();
        Self { target, shapes, kind: None, rows, bytes, keys, partitions, filling: None }
    }

    #[inline]
    pub(super) fn push(&mut self, event: &Event, at: Stamp) -> Result<()> {
        let mut kind = Kind { shape: event.shape, op: event.op, at };
        let is_write = |kind: &Kind| matches!(kind.op, Op::Create | Op::Update);
        let joins =
            |open: &Kind| *open == kind || (is_write(open) && is_write(&kind) && *open == Kind { op: open.op, ..kind });
        let key = xxh3_64(event.key);
        match self.kind.filter(joins) {
            Some(open) if self.bytes.len() < BATCH_BYTES && self.keys.insert(key) => {
                kind.op = if open.op == kind.op { kind.op } else { Op::Update };
            }
            _ => {
                self.flush()?;
                self.keys.insert(key);
            }
        }
        let partition = self.partitions.iter().rposition(|known| known == event.partition).unwrap_or_else(|| {
            self.partitions.push(event.partition.clone());
            self.partitions.len() - 1
        });
        let [key, image] = [event.key, event.row].map(|part| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        });
        self.rows.push(Row { partition, offset: event.offset, key, image });
        self.kind = Some(kind);
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let Some(kind) = self.kind.take() else { return Ok(()) };
        let shape = &self.shapes[kind.shape];
        let table = self.target.provide(shape)?;
        let statements = Statements { table: &table, rows: &sql::parameters(&table), at: kind.at };
        if kind.op == Op::Read && self.filling != Some(kind) && self.target.session.json(&statements.is_empty(), &[])? {
            self.filling = Some(kind);
        }
        let batch = Batch { writer: self, shape, table: &table, statements, op: kind.op };
        batch.write(kind.op == Op::Create || self.filling == Some(kind))?;
        self.rows.clear();
        self.bytes.clear();
        self.keys.clear();
        self.partitions.clear();
        Ok(())
    }
}

struct Batch<'a> {
    writer: &'a Writer<'a>,
    shape: &'a Shape,
    table: &'a Rc<Table>,
    statements: Statements<'a>,
    op: Op,
}

impl Batch<'_> {
    fn write(&self, is_new: bool) -> Result<()> {
        let (target, rows) = (&*self.writer.target, &self.writer.rows);
        if let Some(misfit) = &self.table.misfit {
            return Err(self.blame(&rows[0], Refusal::because(misfit)));
        }
        if is_new && target.attempt(|| self.copy())?.is_ok() {
            return Ok(());
        }
        let mut waiting: Vec<_> = rows.iter().collect();
        // Rows can hand a unique value on from one to the next, in either direction.
        loop {
            let mut collided = Vec::new();
            for rows in waiting.chunks(VALUES_A_STATEMENT / self.table.columns.len().max(1)) {
                self.write_or_halve(rows, &mut collided)?;
            }
            if collided.len() == waiting.len() {
                return collided.into_iter().next().map_or(Ok(()), |(row, refusal)| Err(self.blame(row, refusal)));
            }
            waiting = collided.into_iter().rev().map(|(row, _)| row).collect();
        }
    }

    fn write_or_halve<'r>(&self, rows: &[&'r Row], collided: &mut Vec<(&'r Row, Refusal)>) -> Result<()> {
        match (self.writer.target.attempt(|| self.execute(rows))?, rows) {
            (Ok(()), _) => {}
            (Err(refusal), [row]) if refusal.is_collision => collided.push((row, refusal)),
            (Err(refusal), [row]) => return Err(self.blame(row, refusal)),
            (Err(_), _) => {
                rows.chunks(rows.len().div_ceil(2)).try_for_each(|half| self.write_or_halve(half, collided))?;
            }
        }
        Ok(())
    }

    fn copy(&self) -> Result<Verdict> {
        let (mut rows, line_end, mut is_sound) = (self.writer.rows.iter(), self.statements.line_end(), true);
        let pieces = std::iter::from_fn(|| {
            let mut piece = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
            while piece.len() < PIECE_BYTES
                && let Some(row) = rows.next()
            {
                is_sound &=
                    put_line(&mut piece, self.shape, self.table, &self.writer.bytes[row.image.clone()]).is_some();
                piece.extend_from_slice(line_end.as_bytes());
            }
            Some(piece).filter(|piece| !piece.is_empty())
        });
        let verdict = self.writer.target.copy(&self.statements.copy(), pieces)?;
        Ok(if is_sound { verdict } else { Err(malformed()) })
    }

    fn execute(&self, rows: &[&Row]) -> Result<Verdict> {
        let mut columns = vec![Vec::with_capacity(rows.len()); self.table.columns.len() + 1];
        for row in rows {
            let values: Vec<_> = self.shape.row.values(&self.writer.bytes[row.image.clone()]).collect();
            let texts = self.table.columns.iter().map(|column| {
                let Some(mut value) = *values.get(column.field)? else { return Some(None) };
                let mut text = Vec::new();
                self.shape.spellings[column.field].put(&mut text, &mut value)?;
                String::from_utf8(text).ok().map(Some)
            });
            let copy = self.shape.copy(&self.writer.bytes[row.key.clone()]).to_string();
            for (column, text) in columns.iter_mut().zip(texts.chain([Some(Some(copy))])) {
                let Some(text) = text else { return Ok(Err(malformed())) };
                column.push(text);
            }
        }
        let parameters: Vec<Parameter> = columns.iter().map(|column| (column as _, Type::TEXT_ARRAY)).collect();
        self.writer.target.execute(&sql::combine(self.statements.steps(self.op), self.table.history), &parameters)
    }

    fn blame(&self, row: &Row, refusal: Refusal) -> Error {
        let Partition { topic, number, .. } = &self.writer.partitions[row.partition];
        let key = self.shape.show_key(&self.writer.bytes[row.key.clone()]);
        refusal.into_error(format!(
            "topic {topic}, partition {number}, offset {}, table {}, key {key}",
            row.offset, self.shape.table
        ))
    }
}

pub(super) fn malformed() -> Refusal {
    Refusal::because("a value is not of the type that its schema declares")
}

/// Appends a row in `COPY`'s text format, without the line's end. `None` if it is malformed.
#[inline]
pub(super) fn put_line(out: &mut Vec<u8>, shape: &Shape, table: &Table, mut image: &[u8]) -> Option<()> {
    let mut columns = table.columns.iter().enumerate().peekable();
    for (place, (field, spelling)) in shape.row.fields.iter().zip(&shape.spellings).enumerate() {
        let value = field.take(&mut image)?;
        let Some((written, _)) = columns.next_if(|(_, column)| column.field == place) else { continue };
        out.extend((written > 0).then_some(b'\t'));
        let start = out.len();
        match value {
            None => out.extend_from_slice(b"\\N"),
            Some(mut value) => spelling.put(out, &mut value).map(|()| escape_from(out, start))?,
        }
    }
    Some(())
}

#[inline]
fn escape_from(out: &mut Vec<u8>, start: usize) {
    if !out[start..].iter().fold(false, |found, byte| found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        return;
    }
    for byte in out.split_off(start) {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            _ => out.push(byte),
        }
    }
}
