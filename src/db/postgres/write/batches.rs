//! Writes batches of events, each write with its proof, and all of it or nothing.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;

use super::PostgresTarget;
use super::cascade::{Cascade, cascades};
use super::displaced::Pending;
use super::fit::Fit;
use super::incoming::{Parameters, put_line};
use super::proof::{Disproof, no_effect};
use super::refusal::{Attempt, Failure};
use super::statements::{Statements, combine};
use super::table::Column;
use crate::db::postgres::session::Parameter;
use crate::event::envelope::Op;
use crate::target::{Batch, Refusal, RefusalKind};

const PIECE_BYTES: usize = 64 << 10;
/// Rows that go as parameters cost memory for each value, so the proof of a `COPY` takes them in parts.
const VALUES_A_QUERY: usize = 200_000;

fn refuse(disproof: Option<Disproof>) -> Attempt {
    disproof.map_or(Ok(()), |disproof| Err(disproof.refusal.into()))
}

impl PostgresTarget {
    fn statements(&mut self, batch: &Batch, rows: String) -> Attempt<Statements> {
        let table = self.table(batch.mapping)?;
        if let Some(misfit) = &table.misfit {
            return Err(Refusal::because(misfit).into());
        }
        let changes_keys = batch.rows.iter().any(|row| row.replaces.is_some());
        self.transaction.snapshots.insert(batch.at);
        let is_one_snapshot = self.transaction.snapshots.len() == 1;
        Ok(Statements { table, op: batch.op, at: batch.at, rows, changes_keys, is_one_snapshot })
    }

    /// `false` if `COPY` could not be proven, or would not convert a value.
    pub(super) fn copy_batch(&mut self, batch: &Batch, are_new: bool) -> Attempt<bool> {
        let statements = self.statements(batch, String::new())?;
        let table = statements.table.clone();
        let is_copyable = table.relation.is_table && !table.relation.row_security && !table.relation.has_rules;
        let cannot_double = are_new || table.keyless || table.has_unique_key();
        if !is_copyable || !cannot_double || table.columns.iter().any(|column| column.fit == Fit::SameAmount) {
            return Ok(false);
        }
        self.undone_if_refused(|| {
            if self.copy_rows(&statements, batch)? < batch.rows.len() as u64 && table.keyless {
                return Err(no_effect(&statements).into());
            }
            let proven = || table.columns.iter().filter(|column| column.fit != Fit::Always || !table.is_plain());
            let Some(chunk_rows) = VALUES_A_QUERY.checked_div(proven().count()) else { return Ok(true) };
            for rows in batch.rows.chunks(chunk_rows) {
                let mut parameters = Parameters::default();
                let rows = parameters.add(batch.mapping, &table, proven(), rows)?;
                let statements = Statements { table: table.clone(), rows, ..statements };
                refuse(self.find_misfit(&statements, &parameters.typed())?)?;
                if !table.is_plain() {
                    refuse(self.find_lost_write(&statements, &parameters.typed(), &[])?)?;
                }
            }
            Ok(true)
        })
    }

    fn copy_rows(&self, statements: &Statements, batch: &Batch) -> Attempt<u64> {
        let columns: Vec<_> = statements.table.written().collect();
        let line_end = statements.line_end();
        let mut rows = batch.rows.iter();
        let mut refusal = None;
        let pieces = std::iter::from_fn(|| {
            let mut piece = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
            while piece.len() < PIECE_BYTES
                && let Some(row) = rows.next()
            {
                if let Err(cause) = put_line(&mut piece, batch.mapping, &columns, row.image) {
                    refusal = Some(cause);
                }
                piece.extend_from_slice(line_end.as_bytes());
            }
            Some(piece).filter(|piece| !piece.is_empty())
        });
        let copied = self.copy(&statements.copy(), pieces)?;
        refusal.map_or(Ok(copied), |refusal| Err(refusal.into()))
    }

    /// Sends each piece as it is made, so that the server works beside us. Gives the number of rows.
    pub(super) fn copy(&self, statement: &str, pieces: impl Iterator<Item = Vec<u8>>) -> Attempt<u64> {
        self.session.attempt(async {
            let mut sink = pin!(self.session.client.copy_in::<_, Bytes>(statement).await?);
            for piece in pieces {
                sink.send(piece.into()).await?;
                self.session.heard.set(true);
            }
            sink.finish().await
        })
    }

    pub(super) fn write_batches(&mut self, batches: &[Batch]) -> Attempt {
        let mut parameters = Parameters::default();
        let mut writes = Vec::new();
        for batch in batches {
            let table = self.table(batch.mapping)?;
            let rows = parameters.add(batch.mapping, &table, table.columns.iter(), &batch.rows)?;
            writes.push(self.statements(batch, rows)?);
        }
        let parameters = parameters.typed();
        let mut all_cascades = Vec::new();
        for write in &writes {
            refuse(self.find_misfit(write, &parameters)?)?;
            all_cascades
                .extend(cascades(write, &writes, &mut |oid| self.transaction.catalog.by_oid(&self.session, oid))?);
        }

        let mut displaced = std::mem::take(&mut self.transaction.displaced);
        let outcome = self.undone_if_refused(|| {
            let pending = displaced.look_ahead(&self.session, &writes, &all_cascades, &parameters)?;
            let written = self.write_and_prove(&writes, batches, &all_cascades, &parameters);
            written.map_err(|failure| put_down_to_cascade(failure, &pending))?;
            Ok(displaced.record(&pending)?)
        });
        self.transaction.displaced = displaced;
        outcome
    }

    fn write_and_prove(
        &self,
        writes: &[Statements],
        batches: &[Batch],
        cascades: &[Cascade],
        parameters: &[Parameter],
    ) -> Attempt {
        let least_rows = writes.iter().zip(batches).map(|(write, batch)| self.least_rows(write, batch, parameters));
        let least_rows = least_rows.collect::<Attempt<Vec<_>>>()?;
        let steps: Vec<_> = writes.iter().map(Statements::steps).collect();
        let counts = self.run_steps(&steps.concat(), parameters);
        let mut counts = counts.map_err(|failure| put_down_to_hidden_row(failure, writes))?.into_iter();
        for (place, write) in writes.iter().enumerate() {
            let counts = counts.by_ref().take(steps[place].len());
            // A history closes a version and opens another, and the last step counts.
            let written = if write.table.history { counts.last().unwrap_or_default() } else { counts.sum() };
            if written < least_rows[place] {
                return Err(no_effect(write).into());
            }
            let on_table =
                cascades.iter().filter(|cascade| write.table.relation.family.contains(&cascade.link.key.detail));
            let on_table: Vec<_> = on_table.map(|cascade| &cascade.link).collect();
            let cannot_assign = write.table.columns.iter().any(|column| {
                column.attribute.is_always_identity && write.op != Op::Delete && (write.changes_keys || !column.is_key)
            });
            // Two events whose keys are equal in unequal bytes find one row, and only one of them is written.
            let rows = batches[place].rows.len() as i64;
            let is_accounted_for = match write.op {
                Op::Update | Op::Create => written == rows,
                Op::Read => written == rows || (written < rows && write.table.key().all(Column::has_one_form)),
                Op::Delete => written <= rows,
            };
            if !write.table.is_plain() || writes.len() > 1 || !on_table.is_empty() || cannot_assign || !is_accounted_for
            {
                refuse(self.find_lost_write(write, parameters, &on_table)?)?;
            }
        }
        Ok(())
    }

    /// How many rows a write must count, where reading back cannot show that it took effect: a row that is hidden
    /// looks deleted, and one without a key cannot be looked up.
    fn least_rows(&self, write: &Statements, batch: &Batch, parameters: &[Parameter]) -> Attempt<i64> {
        let table = &write.table;
        match write.op {
            _ if table.is_plain() => Ok(0),
            Op::Read if table.keyless => {
                Ok(self.query(&format!("SELECT count(*) FROM {}", write.missing_copies()), parameters)?[0].get(0))
            }
            _ if table.keyless => Ok(batch.rows.len() as i64),
            Op::Delete if table.relation.row_security => Ok(batch.rows.len() as i64),
            _ => Ok(0),
        }
    }

    /// Gives the number of rows that each step has written.
    pub(super) fn run_steps(&self, steps: &[String], parameters: &[Parameter]) -> Attempt<Vec<i64>> {
        // A history has no foreign keys, and its steps must see each other's work.
        let together = if self.settings.history { 1 } else { steps.len().max(1) };
        let mut counts = Vec::new();
        for steps in steps.chunks(together) {
            counts.extend(self.query(&combine(steps), parameters)?[0].get::<_, Vec<i64>>(0));
        }
        Ok(counts)
    }
}

/// What an action would write, such as a NULL, can break a constraint that the details' own events keep.
fn put_down_to_cascade(failure: Failure, pending: &Pending) -> Failure {
    match (failure, &pending.first) {
        (Failure::Refused(refusal), Some((link, key))) if refusal.kind == RefusalKind::Permanent => {
            let cascade = link.refusal(key);
            Refusal { cause: format!("{}, as it fires the foreign key {}", refusal.cause, link.key.name), ..cascade }
                .into()
        }
        (failure, _) => failure,
    }
}

/// An update that does not see its row inserts it, and the key is then there twice.
fn put_down_to_hidden_row(failure: Failure, writes: &[Statements]) -> Failure {
    match (failure, writes.iter().find(|write| write.table.relation.row_security)) {
        (Failure::Refused(refusal), Some(write)) if refusal.kind == RefusalKind::Collision => {
            let hidden = no_effect(write);
            Refusal { cause: format!("{}; {}", refusal.cause, hidden.cause), remedy: hidden.remedy, ..refusal }.into()
        }
        (failure, _) => failure,
    }
}
