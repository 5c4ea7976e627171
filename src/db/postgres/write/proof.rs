//! Proves that rows fit their columns before a write, and that the table has them after it.
//!
//! A plain table with the source's types needs neither proof, so the usual replica pays nothing.

use super::cascade::DetailKey;
use super::session::WriteSession;
use super::statements::WriteStatements;
use super::table::{PgColumn, PgTable};
use crate::config::ident;
use crate::db::postgres::session::Parameter;
use crate::db::write::{Culprit, Filling, Tolerated, judge};
use crate::event::envelope::Op;
use crate::target::{Refusal, RefusalKind, WriteError, WriteResult, verdict};

/// The proofs about one write.
pub(super) struct Proof<'a> {
    session: &'a WriteSession,
    statements: &'a WriteStatements,
    parameters: &'a [Parameter<'a>],
    /// After a refusal: the number of the incoming row that it is about, where that is known.
    pub(super) refused_row: Option<i64>,
}

impl<'a> Proof<'a> {
    pub(super) fn new(
        session: &'a WriteSession,
        statements: &'a WriteStatements,
        parameters: &'a [Parameter<'a>],
    ) -> Self {
        Self {
            session,
            statements,
            parameters,
            refused_row: None,
        }
    }

    /// Refuses a value that one of these columns would refuse, round or cut.
    pub(super) fn check_fit(&mut self, columns: &[&PgColumn]) -> WriteResult {
        let WriteStatements { table, rows, .. } = self.statements;
        let first_failing = |condition: &str| {
            let query = format!("SELECT n FROM {rows} i WHERE NOT ({condition}) LIMIT 1");
            let select = || self.session.rows(&query, self.parameters);
            let failing = self.session.all_or_nothing(select);
            verdict(failing.map(|failing| failing.first().map(|row| row.get(0))))
        };
        let conditions = Vec::from_iter(columns.iter().filter_map(|it| it.holds_incoming()));
        if conditions.is_empty() || matches!(first_failing(&conditions.join(" AND "))?, Ok(None)) {
            return Ok(());
        }
        for column in columns {
            let Some(condition) = column.holds_incoming() else {
                continue;
            };
            let (row, cause) = match first_failing(&condition)? {
                Ok(None) => continue,
                Ok(row) => (row, "it would be rounded, cut or changed".to_owned()),
                Err(refusal) => (None, refusal.cause),
            };
            self.refused_row = row;
            return Err(WriteError::Refused(Refusal::because(format!(
                "column {} of {} is of type {}, which cannot hold the value: {cause}",
                ident(&column.name),
                table.name,
                column.sql_type.full_type
            ))));
        }
        Ok(())
    }

    /// Reads the rows back. The actions of the links `acted_on` may have changed them meanwhile.
    pub(super) fn check_written(&mut self, acted_on: &[&DetailKey]) -> WriteResult {
        let table = &self.statements.table;
        let rows = |query: String| self.session.rows(&query, self.parameters);
        if self.statements.op == Op::Delete {
            // A row without a key cannot be looked up, so its delete is proven by its count.
            let survivor = format!("SELECT FROM {} LIMIT 1", self.statements.found());
            if table.is_keyless || rows(survivor)?.is_empty() {
                return Ok(());
            }
            return Err(no_effect(table).into());
        }
        for finding in rows(read_back(self.statements))? {
            self.refused_row = finding.get(0);
            let stored: i64 = finding.get(1);
            let field = finding.get::<_, Option<i32>>(3).map(|field| field as usize);
            let column = table.columns.iter().find(|it| Some(it.field) == field);
            match (stored, column) {
                (1, Some(column)) => {
                    let cause = cause(table, column, finding.get(2), acted_on);
                    if let Tolerated::WithWarning = judge(table, column, cause)? {
                        self.warn_of_trigger(&format!("column {}", ident(&column.name)));
                    }
                }
                (0, _) if table.is_keyless && table.relation.has_triggers => {
                    self.warn_of_trigger("a value")
                }
                (0, _) => return Err(self.missing(acted_on).into()),
                _ => {
                    let cause = format!("{} has {stored} rows with that key", table.name);
                    return Err(Refusal::because(cause).into());
                }
            }
        }
        Ok(())
    }

    /// Explains a row that the table lacks after the write.
    fn missing(&self, acted_on: &[&DetailKey]) -> Refusal {
        let table = &self.statements.table;
        match table.key().find(|it| it.filling == Filling::Identity) {
            Some(column) if self.statements.changes_keys => always_identity(table, column),
            _ if acted_on.is_empty() => no_effect(table),
            _ => no_effect(table).of_kind(RefusalKind::Reference),
        }
    }

    fn warn_of_trigger(&self, changed: &str) {
        let table = &self.statements.table.name;
        let warning = format!(
            "a trigger of {table} changes {changed}, so the target differs from the source there; \
             --as-replica writes with the target's triggers off"
        );
        self.session.warn_once(table.to_string(), &warning);
    }
}

/// For each way in which a row can differ, the first such row: its number, how many rows have its
/// key, whether this transaction wrote it, and a field that differs.
fn read_back(statements: &WriteStatements) -> String {
    let WriteStatements { table, rows, .. } = statements;
    let differing = statements.differing_fields();
    let has_xmin = table.relation.is_table;
    let is_ours = if has_xmin { "age(t.xmin) <= 0" } else { "true" };
    let found = format!(
        "SELECT i.n, {is_ours} AS is_ours, {differing} AS fields
         FROM {rows} i JOIN {} t ON {}",
        table.sql,
        statements.has_key("t", "c"),
    );
    // A row without a key may have copies.
    let most = if table.is_keyless { "1" } else { "NULL" };
    format!(
        "SELECT min(n), stored, is_ours, field
         FROM (SELECT i.n, least(count(found.n), {most}) AS stored,
                      bool_and(is_ours) IS TRUE AS is_ours, min(fields) AS fields
               FROM {rows} i LEFT JOIN ({found}) found USING (n) GROUP BY i.n) each
         LEFT JOIN unnest(fields) AS field ON true
         WHERE stored <> 1 OR field IS NOT NULL
         GROUP BY stored, is_ours, field ORDER BY is_ours, 1"
    )
}

/// Explains a column that reads back differently. `is_ours` if this transaction wrote the row.
fn cause(table: &PgTable, column: &PgColumn, is_ours: bool, acted_on: &[&DetailKey]) -> Culprit {
    let name = ident(&column.name);
    if column.filling == Filling::Identity {
        return Culprit::Other(always_identity(table, column));
    }
    if let Some(link) = acted_on.iter().find(|link| link.sets(&column.name)) {
        let cause = format!(
            "a foreign key's action changes column {name} of {} after it is written",
            table.name
        );
        return Culprit::Other(link.refusal("").with_cause(cause));
    }
    if is_ours && table.relation.has_triggers {
        return Culprit::Trigger;
    }
    let mut refusal = no_effect(table);
    refusal.cause.insert_str(0, &format!("column {name}: "));
    Culprit::Other(refusal)
}

/// No `UPDATE` can set such a column, but a delete and an insert may yet.
fn always_identity(table: &PgTable, column: &PgColumn) -> Refusal {
    let table = &table.name;
    let column = ident(&column.name);
    let refusal = Refusal::because(format!(
        "column {column} of {table} is GENERATED ALWAYS AS IDENTITY, so it cannot take a new value"
    ));
    let remedy = format!("ALTER TABLE {table} ALTER {column} SET GENERATED BY DEFAULT");
    refusal.with_remedy(remedy).of_kind(RefusalKind::Reference)
}

pub(super) fn no_effect(table: &PgTable) -> Refusal {
    let name = &table.name;
    let refusal =
        |why| Refusal::because(format!("the write does not take effect in {name}: {why}"));
    if table.relation.row_security {
        return refusal("row-level security may hide the row")
            .with_remedy("give the role BYPASSRLS, or a policy that shows it every row");
    }
    refusal("a trigger, a rule or a foreign key's action undoes it")
        .with_remedy("--as-replica writes with those off")
}
