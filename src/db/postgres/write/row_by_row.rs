//! Loads row by row where no statement on a whole table passes, as when rows hand on a unique
//! value.
//!
//! Invariant: a write only brings a row nearer to the staged one. The rest is left to the caller.

use tokio_postgres::types::Type;

use super::load::Staged;
use super::session::WriteSession;
use super::statements::WriteStatements;
use crate::error::Result;
use crate::target::queue::{Answer, Queue, QueueItem, Reason, Taken, Waiting, Writer};
use crate::target::{Refusal, WriteResult, verdict};

/// For each table in each round.
const MAX_ROWS: usize = 100_000;
/// Actions can undo each other's work for ever, and each refusal costs a few statements.
const MAX_ROUNDS: usize = 200;
const MAX_REFUSALS: usize = 20_000;

/// A row that was refused, with its number among the staged rows; `None` for a row that is to go.
pub(super) type Stuck<'a> = (&'a Staged<'a>, Option<i64>, Refusal);

/// Goes round while rows can be written. A row is deleted and inserted only when no update helps.
pub(super) fn write<'a>(
    session: &WriteSession,
    headers_first: &[&'a Staged<'a>],
    prunes: bool,
) -> Result<Vec<Stuck<'a>>> {
    for table in headers_first {
        session.script(&format!("CREATE INDEX ON {} (n)", table.statements.rows))?;
    }
    let pruned = if prunes { headers_first } else { &[] };
    let mut stuck = Vec::new();
    let mut refusals_left = MAX_REFUSALS;
    let mut reinserts = false;
    for round in 0..MAX_ROUNDS {
        stuck.clear();
        let mut is_stalled = true;
        let deletes = pruned.iter().rev().map(|it| (it, deletes(&it.statements)));
        let writes = headers_first
            .iter()
            .map(|it| (it, writes(&it.statements, reinserts)));
        for (&table, (names, statements)) in deletes.chain(writes) {
            let names = format!("SELECT to_json(ARRAY({names} LIMIT {MAX_ROWS}))::text");
            let mut rows: Vec<RowName> = session.json(&names, &[])?;
            // Rows can hand a value on from one to the next, in either direction.
            if round % 2 == 1 {
                rows.reverse();
            }
            let mut writer = RowWriter {
                session,
                statements,
                has_written: false,
            };
            let mut queue = Queue::new(refusals_left, ());
            let sent = queue.send(&mut writer, rows)?;
            for Waiting { item, reason } in queue.into_waiting() {
                if let Reason::Refused(refusal) = reason {
                    stuck.push((table, item.0.parse().ok(), refusal));
                    refusals_left = refusals_left.saturating_sub(1);
                }
            }
            if let Taken::Full(_) = sent {
                return Ok(stuck);
            }
            is_stalled &= !writer.has_written;
        }
        if is_stalled && (reinserts || stuck.is_empty()) {
            break;
        }
        reinserts = is_stalled;
    }
    Ok(stuck)
}

/// Gives a query for the names of the stale rows, and the statements that remove them. A table
/// without a key has one name for all its rows.
fn deletes(all: &WriteStatements) -> (String, Vec<Vec<String>>) {
    if all.table.is_keyless {
        return ("SELECT ''".to_owned(), vec![vec![all.prune()]]);
    }
    let (table, place) = (&all.table.sql, "concat(t.ctid, ' ', t.tableoid)");
    let names = format!("SELECT {place} FROM {table} t WHERE {}", all.is_stale());
    let tids = "ARRAY(SELECT split_part(unnest($1), ' ', 1)::tid)";
    let is_named = format!("t.ctid = ANY ({tids}) AND {place} = ANY ($1)");
    (names, vec![vec![all.remove("(SELECT) nothing", &is_named)]])
}

/// The same for the rows that are missing or differ.
fn writes(all: &WriteStatements, reinserts: bool) -> (String, Vec<Vec<String>>) {
    if all.table.is_keyless {
        return ("SELECT ''".to_owned(), vec![all.steps()]);
    }
    let mut named = all.clone();
    named.rows = format!("(SELECT * FROM {} WHERE n = ANY ($1::int8[]))", all.rows);
    let names = format!("SELECT n::text FROM {}", all.unwritten());
    match named.delete_and_insert() {
        Some([delete, insert]) if reinserts => (names, vec![vec![delete], vec![insert]]),
        _ => (names, vec![named.steps()]),
    }
}

/// A text by which the statements of a [`RowWriter`] find one row.
#[derive(serde::Deserialize)]
struct RowName(String);

impl QueueItem for RowName {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }
}

/// One kind of write to one table.
struct RowWriter<'a> {
    session: &'a WriteSession,
    /// The steps of each statement. They take the names of some rows as `$1`.
    statements: Vec<Vec<String>>,
    has_written: bool,
}

impl Writer<RowName> for RowWriter<'_> {
    fn write(&mut self, rows: &[&RowName]) -> Result<Answer> {
        let session = self.session;
        let names: Vec<_> = rows.iter().map(|name| &name.0).collect();
        let run = |steps: &Vec<String>| session.run_steps(steps, &[(&names, Type::TEXT_ARRAY)]);
        let run_all = || WriteResult::<Vec<_>>::from_iter(self.statements.iter().map(run));
        let counts = verdict(session.all_or_nothing(run_all))?;
        self.has_written |= counts.iter().flatten().flatten().any(|count| *count > 0);
        Ok(counts.map(drop).into())
    }
}
