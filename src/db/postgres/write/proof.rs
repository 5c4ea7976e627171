//! Proves that rows fit their columns, before they are written, and that the table has them, afterwards.
//!
//! A plain table with the source's types needs neither, so the usual replica pays nothing.

use super::PostgresTarget;
use super::cascade::Link;
use super::refusal::{Attempt, Failure};
use super::statements::{Statements, new_text};
use super::table::Column;
use crate::config::ident;
use crate::db::postgres::session::Parameter;
use crate::db::postgres::sql::list;
use crate::event::envelope::Op;
use crate::target::{Refusal, RefusalKind};

/// A refusal, with the number of the incoming row that it is about, where that is known.
pub(super) struct Disproof {
    pub(super) refusal: Refusal,
    pub(super) row: Option<i64>,
}

impl PostgresTarget {
    /// Finds a value that its column would refuse, round or cut.
    pub(super) fn find_misfit(&self, statements: &Statements, parameters: &[Parameter]) -> Attempt<Option<Disproof>> {
        let condition = |column: &Column| column.holds(&new_text(column));
        let first_failing = |condition: &str| {
            let query = format!("SELECT n FROM {} i WHERE NOT ({condition}) LIMIT 1", statements.rows);
            let rows = self.undone_if_refused(|| self.query(&query, parameters))?;
            Attempt::Ok(rows.first().map(|row| row.get(0)))
        };
        let conditions: Vec<_> = statements.table.columns.iter().filter_map(condition).collect();
        if conditions.is_empty() || matches!(first_failing(&conditions.join(" AND ")), Ok(None)) {
            return Ok(None);
        }
        for column in &statements.table.columns {
            let (row, cause) = match condition(column).map(|condition| first_failing(&condition)) {
                None | Some(Ok(None)) => continue,
                Some(Ok(row)) => (row, "it would be rounded, cut or changed".to_owned()),
                Some(Err(Failure::Refused(refusal))) => (None, refusal.cause),
                Some(Err(failure)) => return Err(failure),
            };
            let name = ident(&column.attribute.name);
            let found = &column.attribute.full_type;
            let table = statements.table.relation.name();
            let cause = format!("column {name} of {table} is of type {found}, which cannot hold the value: {cause}");
            return Ok(Some(Disproof { refusal: Refusal::because(cause), row }));
        }
        Ok(None)
    }

    /// Reads the rows back. `acted_on` names the columns that a foreign key's action may have changed since.
    pub(super) fn find_lost_write(
        &self,
        statements: &Statements,
        parameters: &[Parameter],
        acted_on: &[&Link],
    ) -> Attempt<Option<Disproof>> {
        let table = &statements.table;
        let name = table.relation.name();
        let about_row = |refusal, row| Ok(Some(Disproof { refusal, row: Some(row) }));
        if statements.op == Op::Delete {
            let query = format!(
                "SELECT n FROM {} JOIN {} t ON {} LIMIT 1",
                statements.incoming(),
                table.rows,
                statements.finds("t")
            );
            let survivors = if table.keyless { Vec::new() } else { self.query(&query, parameters)? };
            return survivors.first().map_or(Ok(None), |row| about_row(no_effect(statements), row.get(0)));
        }

        for finding in self.query(&read_back(statements), parameters)? {
            let (row, stored, is_ours): (i64, i64, bool) = (finding.get(0), finding.get(1), finding.get(2));
            let field = finding.get::<_, Option<i32>>(3).map(|field| field as usize);
            let column = table.columns.iter().find(|column| Some(column.field) == field).filter(|_| stored == 1);
            let Some(attribute) = column.map(|column| &column.attribute) else {
                match stored {
                    0 if table.keyless && table.relation.has_triggers => self.warn_of_trigger(statements, "a value"),
                    0 => return about_row(missing(statements, acted_on), row),
                    _ => return about_row(Refusal::because(format!("{name} has {stored} rows with that key")), row),
                }
                continue;
            };
            let column = ident(&attribute.name);
            if attribute.is_always_identity {
                return about_row(always_identity(statements, &attribute.name), row);
            } else if let Some(link) = acted_on.iter().find(|link| link.columns().any(|set| *set == attribute.name)) {
                let cause = format!("a foreign key's action changes column {column} of {name} after it is written");
                return about_row(Refusal { cause, ..link.refusal("") }, row);
            } else if !(is_ours && table.relation.has_triggers) {
                let refusal = no_effect(statements);
                return about_row(Refusal { cause: format!("column {column}: {}", refusal.cause), ..refusal }, row);
            }
            self.warn_of_trigger(statements, &format!("column {column}"));
        }
        Ok(None)
    }

    fn warn_of_trigger(&self, statements: &Statements, changed: &str) {
        let table = statements.table.relation.name();
        if self.warned_of_triggers.borrow_mut().insert(table.clone()) {
            tracing::warn!(
                "a trigger of {table} changes {changed}, so the target differs from the source there; \
                 --as-replica writes with the target's triggers off"
            );
        }
    }
}

/// For each way in which a row can differ, the first such row: its number, how many rows have its key, whether this
/// transaction wrote it, and a field that differs.
fn read_back(statements: &Statements) -> String {
    let table = &statements.table;
    let differing = table.written().map(|column| {
        let stored = column.stored_text("t");
        let new = column.text(&new_text(column));
        format!("CASE WHEN {stored} IS DISTINCT FROM {new} THEN {} END", column.field)
    });
    let is_ours = if table.relation.is_table { "age(t.xmin) <= 0" } else { "true" };
    let found = format!(
        "SELECT i.n, {is_ours} AS is_ours, array_remove(ARRAY[{}], NULL) AS fields FROM {} i JOIN {} t ON {}",
        list(differing),
        statements.rows,
        table.rows,
        statements.has_key("t", "c"),
    );
    let stored = if table.keyless { "least(count(found.n), 1)" } else { "count(found.n)" };
    format!(
        "SELECT min(n), stored, is_ours, field
         FROM (SELECT i.n, {stored} AS stored, bool_and(is_ours) IS TRUE AS is_ours, min(fields) AS fields
               FROM {} i LEFT JOIN ({found}) found USING (n) GROUP BY i.n) each
         LEFT JOIN unnest(fields) AS field ON true
         WHERE stored <> 1 OR field IS NOT NULL
         GROUP BY stored, is_ours, field ORDER BY is_ours, 1",
        statements.rows,
    )
}

fn missing(statements: &Statements, acted_on: &[&Link]) -> Refusal {
    let identity = statements.table.key().find(|column| column.attribute.is_always_identity);
    match identity.filter(|_| statements.changes_keys) {
        Some(column) => always_identity(statements, &column.attribute.name),
        None if acted_on.is_empty() => no_effect(statements),
        None => Refusal { kind: RefusalKind::Reference, ..no_effect(statements) },
    }
}

/// No `UPDATE` can set such a column, but a delete and an insert may yet.
fn always_identity(statements: &Statements, column: &str) -> Refusal {
    let table = statements.table.relation.name();
    let column = ident(column);
    Refusal {
        nulled: None,
        cause: format!("column {column} of {table} is GENERATED ALWAYS AS IDENTITY, so it cannot take a new value"),
        remedy: Some(format!("ALTER TABLE {table} ALTER {column} SET GENERATED BY DEFAULT")),
        kind: RefusalKind::Reference,
    }
}

pub(super) fn no_effect(statements: &Statements) -> Refusal {
    let relation = &statements.table.relation;
    let (culprit, remedy) = if relation.row_security {
        ("row-level security may hide the row", "give the role BYPASSRLS, or a policy that shows it every row")
    } else {
        ("a trigger, a rule or a foreign key's action undoes it", "--as-replica writes with those off")
    };
    let cause = format!("the write does not take effect in {}: {culprit}", relation.name());
    Refusal { remedy: Some(remedy.to_owned()), ..Refusal::because(cause) }
}
