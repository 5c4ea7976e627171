//! Rows of the target and rows of a topic, in one form. It only reads, and needs no index and no temporary table.
//!
//! The server writes both as text, by the same types, so that equal values give equal text.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::PostgresTarget;
use super::incoming::{Parameters, malformed};
use super::refusal::{Attempt, Failure};
use super::statements::new_text;
use super::table::{Column, Table};
use crate::db::postgres::sql::list;
use crate::error::{Error, Kind, Result};
use crate::target::{Row, RowDigest, TableMapping};

const NULL: u64 = 0;

impl PostgresTarget {
    pub(super) fn digest_table(
        &mut self,
        mapping: &TableMapping,
        visit: &mut dyn FnMut(RowDigest) -> Result<()>,
    ) -> Attempt {
        let Some(table) = self.comparable_table(mapping)? else { return Ok(()) };
        let query = format!(
            "SELECT ARRAY[{}], (SELECT to_json(key.*)::text FROM (SELECT {}) key) FROM {} t WHERE {}",
            list(table.columns.iter().map(|column| column.stored_text("t"))),
            list(identifying(&table).map(|column| format!("t.{}", column.name()))),
            table.rows,
            table.is_current("t"),
        );
        self.session.each_row(&query, &[], |row| visit(digest(&table, vec![NULL; mapping.row.fields.len()], row)))
    }

    pub(super) fn digest_rows(&mut self, mapping: &TableMapping, rows: &[Row]) -> Attempt<Vec<RowDigest>> {
        // A field without a column reads as NULL in the target.
        let in_avro = |row: &Row| mapping.row.cells(row.image).map(|cell| cell.hash()).collect();
        let Some(table) = self.comparable_table(mapping)? else {
            let unmatched = |row: &Row| RowDigest {
                identity: xxh3_128(row.key),
                fields: in_avro(row),
                key: mapping.show_key(row.key),
            };
            return Ok(rows.iter().map(unmatched).collect());
        };
        let text = |column: &Column| {
            let raw = new_text(column);
            let stored = column.text(&new_text(column));
            column
                .holds(&raw)
                .map_or(stored.clone(), |holds| format!("CASE WHEN {holds} THEN {stored} ELSE 'not ' || {raw} END"))
        };
        let mut parameters = Parameters::default();
        let query = format!(
            "SELECT ARRAY[{}], (SELECT to_json(key.*)::text FROM (SELECT {}) key) FROM {} i ORDER BY n",
            list(table.columns.iter().map(text)),
            list(identifying(&table).map(|column| format!("{} AS {}", column.value(&new_text(column)), column.name()))),
            parameters.add(mapping, &table, table.columns.iter(), rows)?,
        );
        let texts = self.query(&query, &parameters.typed())?;
        if texts.len() != rows.len() {
            return Err(malformed().into());
        }
        Ok(rows.iter().zip(&texts).map(|(row, texts)| digest(&table, in_avro(row), texts)).collect())
    }

    /// `None` if the target has no table with the key's columns.
    fn comparable_table(&mut self, mapping: &TableMapping) -> Result<Option<std::rc::Rc<Table>>> {
        let has_key = |table: &std::rc::Rc<Table>| match table.keyless {
            true => !table.columns.is_empty(),
            false => table.key().count() == mapping.key.fields.len(),
        };
        Ok(self.existing_table(mapping)?.filter(has_key))
    }
}

pub(super) fn cannot_compare(failure: Failure, mapping: &TableMapping) -> Error {
    match failure {
        Failure::Failed(error) => error.about(&mapping.table),
        Failure::Refused(refusal) => Kind::Fatal.error(format!(
            "{}: a column of the target cannot hold what was published: {}; give it the source's type",
            mapping.table, refusal.cause
        )),
    }
}

fn identifying(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns.iter().filter(|column| column.is_key || table.keyless)
}

/// `fields` has the hashes of those that the table has no column for.
fn digest(table: &Table, mut fields: Vec<u64>, row: &tokio_postgres::Row) -> RowDigest {
    let texts: Vec<Option<&str>> = row.get(0);
    let mut identity = Vec::new();
    for (column, text) in table.columns.iter().zip(texts) {
        fields[column.field] = text.map_or(NULL, |text| xxh3_64(text.as_bytes()));
        if column.is_key || table.keyless {
            identity.extend(text.map_or(0, |text| xxh3_128(text.as_bytes())).to_le_bytes());
        }
    }
    RowDigest { identity: xxh3_128(&identity), fields, key: row.get(1) }
}
