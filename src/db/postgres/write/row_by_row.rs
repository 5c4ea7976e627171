//! Loads tables row by row, where no statement on whole tables goes through, as when rows hand a
//! unique value on.
//!
//! Invariant: a write only ever brings a row nearer to the staged one. The caller writes or reports
//! the rows that are left.

use tokio_postgres::types::Type;

use super::load::Staged;
use super::session::WriteSession;
use super::statements::Statements;
use crate::error::Result;
use crate::target::queue::{Answer, Item, Queue, Reason, Sent, Waiting, Writer};
use crate::target::{Refusal, WriteResult, verdict};

/// For each table in each round.
const MAX_ROWS: usize = 100_000;
/// Actions can undo each other's work for ever, and each refusal costs a few statements.
const MAX_ROUNDS: usize = 200;
const MAX_REFUSALS: usize = 20_000;

/// A row that the last round could not write.
pub(super) struct Stuck<'a> {
    pub(super) table: &'a Staged<'a>,
    /// The row's number among the staged rows; `None` for a row that is to go.
    pub(super) row: Option<i64>,
    pub(super) refusal: Refusal,
}

/// Goes round until nothing more can be written. A row is deleted and inserted only when no update
/// helps.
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
        let deletes = pruned
            .iter()
            .rev()
            .map(|&it| (it, Work::deletes(session, &it.statements)));
        let writes = headers_first
            .iter()
            .map(|&it| (it, Work::writes(session, &it.statements, reinserts)));
        for (table, mut work) in deletes.chain(writes) {
            let mut rows = work.rows()?;
            // Rows can hand a value on from one to the next, in either direction.
            if round % 2 == 1 {
                rows.reverse();
            }
            let mut queue = Queue::new(refusals_left, ());
            let sent = queue.send(&mut work, rows)?;
            refusals_left = refusals_left.saturating_sub(queue.waiting().len());
            for Waiting { item, reason } in queue.into_waiting() {
                if let Reason::Refused(refusal) = reason {
                    let row = item.0.parse().ok();
                    stuck.push(Stuck {
                        table,
                        row,
                        refusal,
                    });
                }
            }
            if let Sent::Full(_) = sent {
                return Ok(stuck);
            }
            is_stalled &= !work.has_written;
        }
        if is_stalled && (reinserts || stuck.is_empty()) {
            break;
        }
        reinserts = is_stalled;
    }
    Ok(stuck)
}

/// A text by which the statements of a [`Work`] find one row.
#[derive(serde::Deserialize)]
struct RowName(String);

impl Item for RowName {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }
}

/// One kind of write to one table.
struct Work<'a> {
    session: &'a WriteSession,
    /// A query for the names of the rows that need the write. A table without a key has one name
    /// for all its rows.
    names: String,
    /// The steps of each statement. They take some of those names as `$1`.
    statements: Vec<Vec<String>>,
    has_written: bool,
}

impl<'a> Work<'a> {
    fn new(session: &'a WriteSession, names: String, statements: Vec<Vec<String>>) -> Self {
        Self {
            session,
            names,
            statements,
            has_written: false,
        }
    }

    fn deletes(session: &'a WriteSession, all: &Statements) -> Self {
        if all.table.is_keyless {
            return Self::new(session, "SELECT ''".to_owned(), vec![vec![all.prune()]]);
        }
        let place = "concat(t.ctid, ' ', t.tableoid)";
        let names = format!(
            "SELECT {place} FROM {} t WHERE {}",
            all.table.sql,
            all.is_stale()
        );
        let tids = "ARRAY(SELECT split_part(unnest($1), ' ', 1)::tid)";
        let is_named = format!("t.ctid = ANY ({tids}) AND {place} = ANY ($1)");
        let delete = all.remove("(SELECT) nothing", &is_named);
        Self::new(session, names, vec![vec![delete]])
    }

    fn writes(session: &'a WriteSession, all: &Statements, reinserts: bool) -> Self {
        if all.table.is_keyless {
            return Self::new(session, "SELECT ''".to_owned(), vec![all.steps()]);
        }
        let rows = format!("(SELECT * FROM {} WHERE n = ANY ($1::int8[]))", all.rows);
        let named = Statements {
            table: all.table.clone(),
            rows,
            ..*all
        };
        let statements = match named.delete_and_insert() {
            Some([delete, insert]) if reinserts => vec![vec![delete], vec![insert]],
            _ => vec![named.steps()],
        };
        let names = format!("SELECT n::text FROM {}", all.unwritten());
        Self::new(session, names, statements)
    }

    fn rows(&self) -> Result<Vec<RowName>> {
        let query = format!(
            "SELECT to_json(ARRAY({} LIMIT {MAX_ROWS}))::text",
            self.names
        );
        self.session.json(&query, &[])
    }
}

impl Writer<RowName> for Work<'_> {
    fn write(&mut self, rows: &[&RowName]) -> Result<Answer> {
        let names: Vec<_> = rows.iter().map(|name| &name.0).collect();
        let run =
            |steps: &Vec<String>| self.session.run_steps(steps, &[(&names, Type::TEXT_ARRAY)]);
        let run_all = || {
            self.statements
                .iter()
                .map(run)
                .collect::<WriteResult<Vec<_>>>()
        };
        let counts = verdict(self.session.undone_if_refused(run_all))?;
        self.has_written |= counts.iter().flatten().flatten().any(|count| *count > 0);
        Ok(counts.map(drop).into())
    }
}
