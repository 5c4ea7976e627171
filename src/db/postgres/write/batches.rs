//! Writes batches of events, each write with its proof, and all of it or nothing.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::cascade::{Cascade, cascades};
use super::changed::ChangedColumns;
use super::fit::{Fit, in_doubt};
use super::incoming::{TextArrays, put_line};
use super::proof::{Proof, no_effect};
use super::references::without_triggers;
use super::relation::TargetAttribute;
use super::session::WriteSession;
use super::side_effects::{Additions, SideEffects};
use super::statements::WriteStatements;
use super::table::{PgColumn, PgTable};
use crate::config::ident;
use crate::db::postgres::session::Parameter;
use crate::db::write::{Filling, Write};
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Batch, Refusal, RefusalKind, WriteResult, verdict};

const PIECE_BYTES: usize = 64 << 10;
/// Parameters cost memory for each value, so the proof of a `COPY` takes its rows in parts.
const VALUES_A_QUERY: usize = 200_000;

/// The batches of one transaction.
#[derive(Default)]
pub(super) struct Batches {
    pub(super) side_effects: SideEffects,
    /// No side effect may wait for a later write to put it right.
    pub(super) checks_each_write: bool,
    /// When the source was read, for the events so far.
    snapshots: BTreeSet<Stamp>,
}

impl Batches {
    /// `rows` is the relation that holds the batch's rows.
    fn statements(&mut self, table: &Rc<PgTable>, batch: &Batch, rows: String) -> WriteStatements {
        self.snapshots.insert(batch.at);
        WriteStatements {
            table: table.clone(),
            op: batch.op,
            at: batch.at,
            rows,
            changes_keys: batch.rows.iter().any(|row| row.replaces.is_some()),
            is_one_snapshot: self.snapshots.len() == 1,
        }
    }

    /// `false` if `COPY` could not be proven, or would not convert a value.
    pub(super) fn copy(
        &mut self,
        session: &WriteSession,
        (table, batch): &Write<TargetAttribute>,
        are_new: bool,
    ) -> WriteResult<bool> {
        let mut statements = self.statements(table, batch, String::new());
        let may_double = !are_new && !table.is_keyless && !table.has_unique_key();
        let is_converted = |column: &PgColumn| column.sql_type.fit == Fit::SameAmount;
        if !table.relation.takes_copy() || may_double || table.columns.iter().any(is_converted) {
            return Ok(false);
        }
        let is_plain = table.is_plain();
        let doubtful = in_doubt(table, &batch.rows);
        let needs_proof =
            |column: &PgColumn| !is_plain || doubtful.iter().any(|it| it.field == column.field);
        let proven = table.columns.iter().filter(|it| needs_proof(it)).count();
        session.all_or_nothing(|| {
            let copied = copy_rows(session, &statements, batch)?;
            if copied < batch.rows.len() as u64 && table.is_keyless {
                return Err(no_effect(table).into());
            }
            let Some(rows_a_query) = VALUES_A_QUERY.checked_div(proven) else {
                return Ok(true);
            };
            for rows in batch.rows.chunks(rows_a_query) {
                let mut parameters = TextArrays::default();
                statements.rows = parameters.add(table, needs_proof, rows)?;
                let parameters = parameters.typed();
                let mut proof = Proof::new(session, &statements, &parameters);
                proof.check_fit(&doubtful)?;
                if !is_plain {
                    proof.check_written(&[])?;
                }
            }
            Ok(true)
        })
    }

    pub(super) fn write(
        &mut self,
        session: &WriteSession,
        batches: &[Write<TargetAttribute>],
    ) -> WriteResult {
        let mut parameters = TextArrays::default();
        let mut writes = Vec::new();
        for (table, batch) in batches {
            let rows = parameters.add(table, |_| true, &batch.rows)?;
            writes.push(self.statements(table, batch, rows));
        }
        let mut joint = JointWrite {
            session,
            writes: &writes,
            sizes: batches.iter().map(|(_, it)| it.rows.len() as i64).collect(),
            cascades: Vec::new(),
            parameters: parameters.typed(),
        };
        for (write, (table, batch)) in writes.iter().zip(batches) {
            let doubtful = in_doubt(table, &batch.rows);
            Proof::new(session, write, &joint.parameters).check_fit(&doubtful)?;
            let found = cascades(write, &writes, &|key| session.link(key))?;
            joint.cascades.extend(found);
        }
        let side_effects = &mut self.side_effects;
        session.all_or_nothing(|| {
            let pending = side_effects.predict(&joint)?;
            verdict(joint.run())?.map_err(|refusal| put_down_to_cascade(refusal, &pending))?;
            side_effects.record(&pending)?;
            if self.checks_each_write {
                std::mem::take(side_effects).check(session)?;
            }
            Ok(())
        })
    }
}

fn copy_rows(
    session: &WriteSession,
    statements: &WriteStatements,
    batch: &Batch,
) -> WriteResult<u64> {
    let columns: Vec<_> = statements.table.written().collect();
    let line_end = statements.line_end();
    let mut rows = batch.rows.iter();
    let mut refusal = None;
    let pieces = std::iter::from_fn(|| {
        let mut piece = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
        while piece.len() < PIECE_BYTES
            && let Some(row) = rows.next()
        {
            if let Err(cause) = put_line(&mut piece, &statements.table, &columns, row.image) {
                refusal = Some(cause);
            }
            piece.extend_from_slice(line_end.as_bytes());
        }
        (!piece.is_empty()).then_some(piece)
    });
    let copied = session.copy_in(&statements.copy(), pieces)?;
    refusal.map_or(Ok(copied), |refusal| Err(refusal.into()))
}

/// Writes that share one statement.
pub(super) struct JointWrite<'a> {
    pub(super) session: &'a WriteSession,
    pub(super) writes: &'a [WriteStatements],
    /// The number of each write's rows.
    sizes: Vec<i64>,
    pub(super) cascades: Vec<Cascade>,
    pub(super) parameters: Vec<Parameter<'a>>,
}

impl JointWrite<'_> {
    fn run(&self) -> WriteResult {
        let least_rows = (0..self.writes.len()).map(|place| self.least_rows(place));
        let least_rows = least_rows.collect::<WriteResult<Vec<_>>>()?;
        let changed = self.writes.iter().map(|it| ChangedColumns::of(self, it));
        let changed = changed.collect::<WriteResult<Vec<_>>>()?;
        let steps = self
            .writes
            .iter()
            .zip(&changed)
            .map(|(write, changed)| match changed {
                Some(changed) => write.narrow_steps(changed),
                None if self.writes.len() == 1 => write.steps_alone(self.sizes[0]),
                None => write.steps(),
            });
        let steps = Vec::from_iter(steps);
        let run_steps = || self.session.run_steps(&steps.concat(), &self.parameters);
        let is_silenced = |it: &WriteStatements| self.session.silenced.contains_key(&it.table.name);
        let counts = verdict(if self.writes.iter().any(is_silenced) {
            without_triggers(self, &changed, run_steps)
        } else {
            run_steps()
        })?;
        let counts = counts.map_err(|refusal| self.put_down_to_hidden_row(refusal));
        let counts = counts.map_err(|refusal| self.put_down_to_loose_key(refusal))?;
        let mut counts = counts.into_iter();
        for (place, write) in self.writes.iter().enumerate() {
            let table = &write.table;
            let counts = counts.by_ref().take(steps[place].len());
            // A history closes a version and opens another, and the last step counts.
            let written = if table.history {
                counts.last().unwrap_or_default()
            } else {
                counts.sum()
            };
            if written < least_rows[place] {
                return Err(no_effect(table).into());
            }
            let links = self.cascades.iter().map(|cascade| &cascade.link);
            let acted_on: Vec<_> = links.filter(|it| it.key.is_of(table)).collect();
            let is_alone = self.writes.len() == 1 && acted_on.is_empty();
            if !is_alone || !is_proven_by_count(write, self.sizes[place], written) {
                Proof::new(self.session, write, &self.parameters).check_written(&acted_on)?;
            }
        }
        Ok(())
    }

    /// How many rows a write must count, where reading back cannot show that it took effect: a row
    /// that is hidden looks deleted, and one without a key cannot be looked up.
    fn least_rows(&self, place: usize) -> WriteResult<i64> {
        let write = &self.writes[place];
        let table = &write.table;
        match write.op {
            _ if table.is_plain() => Ok(0),
            Op::Read if table.is_keyless => {
                let count = format!("SELECT count(*) FROM {}", write.missing_copies());
                Ok(self.session.rows(&count, &self.parameters)?[0].get(0))
            }
            _ if table.is_keyless => Ok(self.sizes[place]),
            Op::Delete if table.relation.row_security => Ok(self.sizes[place]),
            _ => Ok(0),
        }
    }

    fn put_down_to_loose_key(&self, mut refusal: Refusal) -> Refusal {
        let mut keys = self.writes.iter().flat_map(|write| write.table.key());
        if refusal.kind == RefusalKind::Collision
            && let Some(column) = keys.find(|column| column.is_loose_key)
        {
            refusal.cause += &format!(
                "; if column {}, of type {}, holds two of the source's keys equal, \
                 give it the source's type and a deterministic collation",
                ident(&column.name),
                column.sql_type.full_type
            );
        }
        refusal
    }

    /// An update that does not see its row inserts it, and the key is then there twice.
    fn put_down_to_hidden_row(&self, mut refusal: Refusal) -> Refusal {
        let mut tables = self.writes.iter().map(|write| &write.table);
        if refusal.kind == RefusalKind::Collision
            && let Some(table) = tables.find(|table| table.relation.row_security)
        {
            let hidden = no_effect(table);
            refusal.cause += &format!("; {}", hidden.cause);
            refusal.remedy = hidden.remedy;
        }
        refusal
    }
}

/// Whether a write of so many `rows` has surely taken effect, if the server counts `written`.
fn is_proven_by_count(write: &WriteStatements, rows: i64, written: i64) -> bool {
    let table = &write.table;
    let is_unassignable =
        |it: &PgColumn| it.filling == Filling::Identity && (write.changes_keys || !it.is_key);
    match write.op {
        _ if !table.is_plain() => false,
        Op::Delete => written <= rows,
        _ if table.columns.iter().any(is_unassignable) => false,
        // Two events whose keys are equal in unequal bytes find one row, and only one is written.
        Op::Read if written < rows => table.key().all(PgColumn::has_one_form),
        _ => written == rows,
    }
}

/// What an action writes, such as a NULL, can break a constraint that the details' events keep.
fn put_down_to_cascade(refusal: Refusal, pending: &Additions) -> Refusal {
    match &pending.first {
        Some((link, key)) if refusal.kind == RefusalKind::Permanent => {
            let name = &link.key.name;
            let cause = format!("{}, as it fires the foreign key {name}", refusal.cause);
            link.refusal(key).with_cause(cause)
        }
        _ => refusal,
    }
}
