//! Counts rows, in few statements, or in many where further connections share them.

use std::collections::BTreeMap;

use tokio_postgres::error::SqlState;

use super::snapshot::{PostgresSnapshot, malformed_row};
use super::sql::joined;
use super::values::codec::take_value;
use crate::db::catalogs::members;
use crate::error::{Error, Kind, Result};
use crate::failpoint;
use crate::plan::Table;
use crate::plan::catalog::RelationId;
use crate::source::{Count, Question, Rows};

/// A longer `UNION ALL` would near the server's stack limit.
const QUESTIONS_A_STATEMENT: usize = 1000;
const QUESTIONS_A_SHARED_STATEMENT: usize = 50;

impl PostgresSnapshot<'_> {
    pub(super) fn count_all(&mut self, questions: &[Question]) -> Result<Vec<Count>> {
        let is_shared = self.sharing.is_some();
        let most = if is_shared {
            QUESTIONS_A_SHARED_STATEMENT
        } else {
            QUESTIONS_A_STATEMENT
        };
        let is_whole = |question: &Question| question.among == Rows::All;
        let batches =
            questions.chunk_by(|first, second| !is_shared || (is_whole(first) && is_whole(second)));
        let batches: Vec<_> = batches.flat_map(|batch| batch.chunks(most)).collect();
        if let Some(sharing) = &self.sharing {
            sharing.announce(batches.iter().map(|batch| self.counting(batch)).collect());
        }

        failpoint::pass("before-count");
        let mut counts = Vec::new();
        for batch in batches {
            let count = |snapshot: &mut Self, questions: &[Question]| {
                snapshot.ask(&snapshot.counting(questions), questions)
            };
            let answers = self.ask_together(batch, questions, |it| it.table, count)?;
            counts.extend(answers.into_iter().map(|(_, count)| count));
        }
        Ok(counts)
    }

    /// Has `ask` run one statement for all `items`. If the server refuses that, `ask` is called for
    /// each table alone, so that the error names the table at fault. The application may also have
    /// waited for another of `all_items`, which an earlier statement has locked.
    pub(super) fn ask_together<I, T>(
        &mut self,
        items: &[I],
        all_items: &[I],
        table_of: impl Fn(&I) -> &Table,
        ask: impl Fn(&mut Self, &[I]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let by_table: Vec<_> = items
            .chunk_by(|first, second| table_of(first).name == table_of(second).name)
            .collect();
        let blame = |snapshot: &Self, asked: &Table, error| {
            let mut tables = all_items.iter().map(&table_of);
            let waited_for = tables.find(|table| snapshot.was_waited_for(table));
            waited_for.unwrap_or(asked).at_fault(error)
        };
        let showed_writers = self.database.shows_writers;
        if by_table.len() > 1 {
            // Validation goes by the locks of earlier reads, so they must outlast the rollback.
            let (savepoint, saved) = if self.has_read {
                (
                    "together",
                    self.session.script("SAVEPOINT together").map(drop),
                )
            } else {
                ("unlocked", Ok(()))
            };
            let error = match saved.and_then(|()| ask(self, items)) {
                Ok(answers) => return Ok(answers),
                Err(error) => error,
            };
            // Unless some table can be held, a lock that keeps coming back stops them all.
            if error.kind == Kind::GaveWay {
                return Err(blame(self, table_of(&items[0]), error));
            }
            let has_ended = matches!(error.kind, Kind::Database | Kind::Stopped);
            if has_ended || self.database.shows_writers != showed_writers {
                let first = &table_of(&items[0]).label;
                return Err(error.about(format!("{first} and {} other tables", by_table.len() - 1)));
            }
            self.session.script(&format!("ROLLBACK TO {savepoint}"))?;
        }
        let mut answers = Vec::new();
        for items in by_table {
            let table = table_of(&items[0]);
            match ask(self, items) {
                Ok(more) => answers.extend(more),
                Err(error) if self.database.shows_writers != showed_writers => {
                    return Err(error.about(&table.label));
                }
                Err(error) => return Err(blame(self, table, error)),
            }
        }
        Ok(answers)
    }

    fn was_waited_for(&self, table: &Table) -> bool {
        members(table).any(|member| self.session.waited_for.get() == Some(&member.id))
    }

    pub(super) fn count_partitions(
        &mut self,
        question: &Question,
    ) -> Result<BTreeMap<RelationId, Count>> {
        let Question { table, rows, among } = question;
        let counts = self.statements(table).count(rows, among);
        let query = format!("SELECT tableoid::int8, {counts} GROUP BY tableoid");
        let answers = self.ask(&query, std::slice::from_ref(question))?;
        Ok(answers.into_iter().collect())
    }

    fn counting(&self, questions: &[Question]) -> String {
        let select = |(place, Question { table, rows, among }): (usize, &Question)| {
            let counts = self.statements(table).count(rows, among);
            format!("SELECT {place}::int8, {counts}")
        };
        joined(questions.iter().enumerate().map(select), " UNION ALL ") + " ORDER BY 1"
    }

    /// Each of the query's rows is a number and a count.
    fn ask(&mut self, query: &str, questions: &[Question]) -> Result<Vec<(u32, Count)>> {
        self.has_read = true;
        let answer = |numbers: [i64; 3]| {
            let [number, nominated, total] = numbers.map(i64::cast_unsigned);
            (number as u32, Count { nominated, total })
        };
        let mut answers = Vec::new();
        let mut take = |mut row: &[u8]| {
            let mut bytes = || take_value(&mut row).ok()??.try_into().ok();
            let mut next = || bytes().map(i64::from_be_bytes);
            let mut numbers = || Some([next()?, next()?, next()?]);
            answers.push(answer(numbers().ok_or_else(malformed_row)?));
            Ok(())
        };
        if self.replay(query, &mut take)? {
            return Ok(answers);
        }
        let rows = self.session.try_query(query)?;
        let rows = rows.map_err(|refusal| self.explain(&refusal, questions))?;
        let numbers = |row: &tokio_postgres::Row| [0, 1, 2].map(|column| row.get(column));
        Ok(rows.iter().map(numbers).map(answer).collect())
    }

    /// Columnar and compressed storage has no `xmin`.
    fn explain(&mut self, refusal: &tokio_postgres::Error, questions: &[Question]) -> Error {
        let asks_for_writers = questions
            .iter()
            .any(|it| it.rows.has(|rows| matches!(rows, Rows::UnseenAt(_))));
        let lacks_column = [
            SqlState::FEATURE_NOT_SUPPORTED,
            SqlState::INVALID_COLUMN_REFERENCE,
        ];
        let code = refusal.code();
        if !asks_for_writers || !code.is_some_and(|code| lacks_column.contains(code)) {
            return self.session.failure(refusal);
        }
        self.database.shows_writers = false;
        Kind::Conflict.error(
            "PostgreSQL does not tell which transaction wrote a row, so every comparison \
                 now reads in full",
        )
    }
}
