//! PostgreSQL as one side of a two-way connector.

use std::collections::BTreeSet;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::types::Type;

use super::PostgresTarget;
use super::incoming::Parameters;
use super::relation::Action;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::{image, list};
use crate::db::postgres::values::row::RowDecoder;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::source::{self, Read, Rows};
use crate::target::{Batch, Partner, Review, Row, StoredPosition, TableMapping, Target};

/// The journal's columns are a format. The wait is below `deadlock_timeout`, so the application is never the victim.
const PREPARE: &str = "
    DO $$ BEGIN
        IF to_regclass('strandline.journal') IS NULL THEN
            CREATE TABLE strandline.journal (connector text, place bigint, chunk bytea NOT NULL, PRIMARY KEY (connector, place));
        END IF;
    END $$;
    SET CONSTRAINTS ALL IMMEDIATE;
    SET LOCAL row_security = off;
    SELECT set_config('lock_timeout',
        least(500, greatest(1, extract(epoch FROM current_setting('deadlock_timeout')::interval) * 500))::int::text, true)";

const MAY_WRITE: &str = "
    SELECT to_json(bool_and(has_table_privilege($1, privilege)))::text FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) privilege";
const GRANT_FOR_BOOKS: &str = "
    SELECT coalesce(to_json(CASE
        WHEN to_regnamespace('strandline') IS NULL THEN CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
            THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user) END
        WHEN NOT (has_schema_privilege('strandline', 'USAGE') AND has_schema_privilege('strandline', 'CREATE'))
            THEN format('GRANT USAGE, CREATE ON SCHEMA strandline TO %I', current_user) END)::text, 'null')";
const COUNTER: &str = "
    SELECT json_build_object('value', coalesce(last_value, start_value), 'step', increment_by, 'least', min_value, 'most', max_value)::text
    FROM pg_sequences WHERE format('%I.%I', schemaname, sequencename) = pg_get_serial_sequence($1, $2)";

impl PostgresTarget {
    /// For a `FROM` clause: the stored rows `t` that have these rows' keys. Their values become parameters.
    fn stored_rows(&mut self, mapping: &TableMapping, rows: &[Row], parameters: &mut Parameters) -> Result<String> {
        let table = self.table(mapping)?;
        let wanted =
            parameters.add(mapping, &table, table.key(), rows).map_err(|refusal| refusal.into_error(&mapping.table))?;
        let is_equal = table.key().map(|column| {
            format!("t.{} {} {}", column.name(), column.attribute.equals, column.value(&format!("w.c{}", column.field)))
        });
        Ok(format!("{} t JOIN {wanted} w ON {}", table.rows, Vec::from_iter(is_equal).join(" AND ")))
    }
}

impl Partner for PostgresTarget {
    fn begin_exchange(&mut self) -> Result<Option<StoredPosition>> {
        let ledger = self.begin(&BTreeSet::new())?;
        self.transaction.watched = Some(self.session.watch_with(&self.watch, self.session.backend.get()));
        self.session.script(PREPARE).map_err(|error| error.about("strandline.journal"))?;
        Ok(ledger)
    }

    /// Only `COPY` gives values in a read's form, and it takes no parameters. So the rows' places are found first.
    fn current(
        &mut self,
        table: &Table,
        mapping: &TableMapping,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let mut parameters = Parameters::default();
        let rows: Vec<_> = images.iter().map(|image| Row { key: &[], image, replaces: None }).collect();
        let stored = self.stored_rows(mapping, &rows, &mut parameters)?;
        let locking = if locks { "FOR UPDATE OF t SKIP LOCKED" } else { "" };
        let (places, count): (Vec<String>, usize) = self.session.json(
            &format!("SELECT json_build_array(ARRAY(SELECT t.ctid FROM {stored} {locking}), (SELECT count(*) FROM {stored}))::text"),
            &parameters.typed(),
        )?;
        if places.len() != count || places.is_empty() {
            return Ok(places.len() == count);
        }
        let places = list(places.iter().map(|place| literal(place)));
        let query = format!(
            "SELECT {} FROM {} WHERE ctid = ANY (ARRAY[{places}]::tid[])",
            image(table),
            self.table(mapping)?.rows
        );
        let mut decoder = RowDecoder::new(table, Read::Images { rows: &Rows::All, expected: None });
        let altered = || Kind::Conflict.error(format!("{} changed while it was being written", table.name));
        self.session.copy(&query, &mut |row| visit(decoder.decode(row).ok_or_else(altered)?))?;
        Ok(true)
    }

    fn would_cascade(&mut self, deletes: &Batch) -> Result<bool> {
        let mut parameters = Parameters::default();
        let stored = self.stored_rows(deletes.mapping, &deletes.rows, &mut parameters)?;
        for key in self.table(deletes.mapping)?.relation.actions.iter().filter(|key| key.on_delete != Action::None) {
            let details = self.transaction.catalog.by_oid(&self.session, key.detail)?.own_rows();
            let refers = key.pairs.iter().map(|pair| {
                let collation = pair.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
                format!("t.{} {} d.{}{collation}", identifier(&pair.to), pair.equals, identifier(&pair.from))
            });
            let refers = Vec::from_iter(refers).join(" AND ");
            let query = format!("SELECT to_json(EXISTS (SELECT FROM {stored} JOIN {details} d ON {refers}))::text");
            if self.session.json(&query, &parameters.typed())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn append_to_journal(&mut self, place: u32, chunk: &[u8]) -> Result<()> {
        let place = i64::from(place);
        let parameters = [self.identity()[0].clone(), (&place, Type::INT8), (&chunk, Type::BYTEA)];
        self.session.query("INSERT INTO strandline.journal VALUES ($1, $2, $3)", &parameters).map(drop)
    }

    fn read_journal(&mut self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let connector = literal(&self.settings.connector);
        // The one value follows its length.
        self.session.copy(
            &format!("SELECT chunk FROM strandline.journal WHERE connector = {connector} ORDER BY place"),
            &mut |row| visit(row.get(4..).unwrap_or_default()),
        )
    }

    fn clear_journal(&mut self) -> Result<()> {
        self.session.query("DELETE FROM strandline.journal WHERE connector = $1", &self.identity()[..1]).map(drop)
    }

    fn review(&mut self, tables: &[Table]) -> Result<Review> {
        let role: String = self.session.json("SELECT to_json(current_user)::text", &[])?;
        let mut review = Review::default();
        review.grants.extend(self.session.json::<Option<String>>(GRANT_FOR_BOOKS, &[])?);
        for table in tables {
            let name = table.name.sql();
            if !self.session.json(MAY_WRITE, &[(&name, Type::TEXT)])? {
                review.grants.push(format!("GRANT INSERT, UPDATE, DELETE ON {name} TO {}", identifier(&role)));
            }
            review.counters.push(match Vec::from_iter(table.key_columns())[..] {
                [column] => self.session.json(COUNTER, &[(&name, Type::TEXT), (&column.name, Type::TEXT)])?,
                _ => None,
            });
        }
        Ok(review)
    }
}
