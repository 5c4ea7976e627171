//! Loads tables row by row, where no statement on whole tables goes through, as when rows hand a unique value on.
//!
//! Invariant: it only ever brings a row nearer to the staged one. Whatever it leaves is for the caller to write or report.

use tokio_postgres::types::Type;

use super::PostgresTarget;
use super::load::Staged;
use super::refusal::{Attempt, Failure};
use super::statements::Statements;
use crate::error::Result;
use crate::target::Refusal;

/// For each table in each round.
const MAX_ROWS: usize = 100_000;
/// Actions can undo each other's work for ever, and each refusal costs a few statements.
const MAX_ROUNDS: usize = 200;
const MAX_REFUSALS: usize = 20_000;

/// A row that the last round could not write.
pub(super) struct Stuck<'a> {
    pub(super) table: &'a Staged<'a>,
    /// Its number among the staged rows; `None` for a row that is to go.
    pub(super) row: Option<i64>,
    pub(super) refusal: Refusal,
}

/// One kind of write to one table.
struct Work<'a> {
    table: &'a Staged<'a>,
    /// Names each row that needs it, by a text. `None` for a table without a key, which is written as a whole.
    rows: Option<String>,
    /// The steps of each statement. They take some of those texts as `$1`.
    statements: Vec<Vec<String>>,
}

#[derive(Default)]
struct Progress<'a> {
    rows_written: i64,
    refusals: usize,
    stuck: Vec<Stuck<'a>>,
}

impl PostgresTarget {
    /// Goes round until nothing more can be written. A row is deleted and inserted only when no update helps.
    pub(super) fn write_piecemeal<'a>(&self, headers_first: &[&'a Staged<'a>], prunes: bool) -> Result<Vec<Stuck<'a>>> {
        let mut progress = Progress::default();
        let mut reinserts = false;
        for round in 0..MAX_ROUNDS {
            progress = Progress { refusals: progress.refusals, ..Progress::default() };
            let deletes = headers_first.iter().rev().filter(|_| prunes).map(|table| deletes(table));
            for work in deletes.chain(headers_first.iter().map(|table| writes(table, reinserts))) {
                let mut rows = self.rows_of(&work)?;
                // Rows can hand a value on from one to the next, in either direction.
                if round % 2 == 1 {
                    rows.reverse();
                }
                self.write_or_halve(&work, &rows, &mut progress)?;
            }
            let is_stalled = progress.rows_written == 0;
            if (is_stalled && (reinserts || progress.stuck.is_empty())) || progress.refusals > MAX_REFUSALS {
                break;
            }
            reinserts = is_stalled;
        }
        Ok(progress.stuck)
    }

    fn rows_of(&self, work: &Work) -> Result<Vec<String>> {
        let Some(rows) = &work.rows else { return Ok(vec![String::new()]) };
        self.session.json(&format!("SELECT to_json(ARRAY({rows} LIMIT {MAX_ROWS}))::text"), &[])
    }

    fn write_or_halve<'a>(&self, work: &Work<'a>, rows: &[String], progress: &mut Progress<'a>) -> Result<()> {
        if rows.is_empty() || progress.refusals > MAX_REFUSALS {
            return Ok(());
        }
        let outcome = self.undone_if_refused(|| {
            let run = |steps: &Vec<String>| self.run_steps(steps, &[(&rows, Type::TEXT_ARRAY)]);
            work.statements.iter().map(run).collect::<Attempt<Vec<_>>>()
        });
        match (outcome, rows) {
            (Ok(counts), _) => progress.rows_written += counts.iter().flatten().sum::<i64>(),
            (Err(Failure::Failed(error)), _) => return Err(error),
            (Err(Failure::Refused(refusal)), [row]) => {
                progress.refusals += 1;
                progress.stuck.push(Stuck { table: work.table, row: row.parse().ok(), refusal });
            }
            (Err(Failure::Refused(_)), _) => {
                for half in rows.chunks(rows.len().div_ceil(2)) {
                    self.write_or_halve(work, half, progress)?;
                }
            }
        }
        Ok(())
    }
}

fn deletes<'a>(table: &'a Staged<'a>) -> Work<'a> {
    let all = &table.statements;
    if all.table.keyless {
        return Work { table, rows: None, statements: vec![vec![all.prune()]] };
    }
    let place = "concat(t.ctid, ' ', t.tableoid)";
    let is_current = all.table.is_current("t");
    let rows = format!("SELECT {place} FROM {} t WHERE {is_current} AND NOT {}", all.table.rows, all.is_incoming("t"));
    let is_named = format!("t.ctid = ANY (ARRAY(SELECT split_part(unnest($1), ' ', 1)::tid)) AND {place} = ANY ($1)");
    let delete = all.remove("(SELECT) nothing", &is_named);
    Work { table, rows: Some(rows), statements: vec![vec![delete]] }
}

fn writes<'a>(table: &'a Staged<'a>, reinserts: bool) -> Work<'a> {
    let all = &table.statements;
    if all.table.keyless {
        return Work { table, rows: None, statements: vec![all.steps()] };
    }
    let rows = format!("(SELECT * FROM {} WHERE n = ANY ($1::int8[]))", all.rows);
    let some = Statements { table: all.table.clone(), rows, ..*all };
    let statements = if reinserts && !all.table.has_columns_of_its_own() {
        some.delete_and_insert().map(|statement| vec![statement]).into()
    } else {
        vec![some.steps()]
    };
    Work { table, rows: Some(format!("SELECT n::text FROM {}", all.unwritten())), statements }
}
