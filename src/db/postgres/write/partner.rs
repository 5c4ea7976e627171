//! PostgreSQL as one side of a two-way connector.

use std::rc::Rc;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::types::Type;

use super::PostgresWriter;
use super::incoming::Parameters;
use super::relation::Action;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::{image, list};
use crate::db::postgres::values::row::RowDecoder;
use crate::db::write::partner::{Lookup, TwoWayServer};
use crate::db::write::server::OwnTable;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::source::{self, Read, Rows};
use crate::target::{Batch, Review, Row, TableMapping};

const MAY_WRITE: &str = "
    has_table_privilege($1, 'INSERT') AND has_table_privilege($1, 'UPDATE')
        AND has_table_privilege($1, 'DELETE')";
const GRANT_FOR_OWN_TABLES: &str = "
    SELECT to_json(CASE
        WHEN to_regnamespace('strandline') IS NULL THEN
            CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
            THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user) END
        WHEN NOT (has_schema_privilege('strandline', 'USAGE')
                  AND has_schema_privilege('strandline', 'CREATE'))
            THEN format('GRANT USAGE, CREATE ON SCHEMA strandline TO %I', current_user) END)::text";
const COUNTER: &str = "
    SELECT json_build_object('value', coalesce(last_value, start_value), 'step', increment_by,
                             'least', min_value, 'most', max_value)::text
    FROM pg_sequences
    WHERE format('%I.%I', schemaname, sequencename) = pg_get_serial_sequence($1, $2)";

/// For a `FROM` clause: the stored rows `t` that have these rows' keys. The keys are the
/// parameters.
fn stored_rows(
    table: &PgTable,
    mapping: &TableMapping,
    rows: &[Row],
) -> Result<(String, Parameters)> {
    let mut parameters = Parameters::default();
    let wanted = parameters.add(mapping, table, table.key(), rows);
    let wanted = wanted.map_err(|refusal| refusal.into_error(&mapping.table))?;
    let is_equal = |column: &PgColumn| column.equals("t", &column.incoming());
    let has_key = Vec::from_iter(table.key().map(is_equal)).join(" AND ");
    Ok((
        format!("{} t JOIN {wanted} i ON {has_key}", table.sql),
        parameters,
    ))
}

impl TwoWayServer for PostgresWriter {
    const JOURNAL: OwnTable = OwnTable {
        name: "strandline.journal",
        columns: "connector text, place bigint, chunk bytea NOT NULL,
                  PRIMARY KEY (connector, place)",
    };

    /// Only `COPY` gives values in a read's form, and it takes no parameters. So the rows' places
    /// are found first.
    fn current(
        &mut self,
        stored: &PgTable,
        Lookup {
            table,
            mapping,
            images,
            locks,
        }: Lookup,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let row = |&image| Row {
            key: &[],
            image,
            replaces: None,
        };
        let rows: Vec<_> = images.iter().map(row).collect();
        let (found, parameters) = stored_rows(stored, mapping, &rows)?;
        let locking = if locks {
            "FOR UPDATE OF t SKIP LOCKED"
        } else {
            ""
        };
        let query = format!(
            "SELECT json_build_array(ARRAY(SELECT t.ctid FROM {found} {locking}),
                                     (SELECT count(*) FROM {found}))::text"
        );
        let (places, count): (Vec<String>, usize) =
            self.session.json(&query, &parameters.typed())?;
        if places.len() != count || places.is_empty() {
            return Ok(places.len() == count);
        }
        let places = list(places.iter().map(|place| literal(place)));
        let is_found = format!("ctid = ANY (ARRAY[{places}]::tid[])");
        let query = format!(
            "SELECT {} FROM {} WHERE {is_found}",
            image(table),
            stored.sql
        );
        let mut decoder = RowDecoder::new(
            table,
            Read::Images {
                rows: &Rows::All,
                expected: None,
            },
        );
        let altered =
            || Kind::Conflict.error(format!("{} changed while it was being written", table.name));
        self.session.copy(&query, &mut |row| {
            visit(decoder.decode(row).ok_or_else(altered)?)
        })?;
        Ok(true)
    }

    fn would_cascade(&mut self, table: &Rc<PgTable>, deletes: &Batch) -> Result<bool> {
        let (found, parameters) = stored_rows(table, deletes.mapping, &deletes.rows)?;
        let actions = table.relation.actions.iter();
        for key in actions.filter(|key| key.on_delete != Action::None) {
            let link = self.session.link(key)?;
            let has_details = format!("EXISTS (SELECT FROM {found} {})", link.join("d", "t"));
            if self.session.holds(&has_details, &parameters.typed())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn review(&self, tables: &[Table]) -> Result<Review> {
        let session = &self.session;
        let role: String = session.json("SELECT to_json(current_user)::text", &[])?;
        let role = identifier(&role);
        let mut review = Review::default();
        review
            .grants
            .extend(session.json::<Option<String>>(GRANT_FOR_OWN_TABLES, &[])?);
        for table in tables {
            let name = table.name.sql();
            if !session.holds(MAY_WRITE, &[(&name, Type::TEXT)])? {
                review
                    .grants
                    .push(format!("GRANT INSERT, UPDATE, DELETE ON {name} TO {role}"));
            }
            let counter = match Vec::from_iter(table.key_columns())[..] {
                [key] => session.json(COUNTER, &[(&name, Type::TEXT), (&key.name, Type::TEXT)])?,
                _ => None,
            };
            review.counters.push(counter);
        }
        Ok(review)
    }

    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()> {
        self.session
            .query(&statement("$1"), &[(&bytes, Type::BYTEA)])
            .map(drop)
    }

    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // The one value follows its length.
        self.session
            .copy(query, &mut |row| visit(row.get(4..).unwrap_or_default()))
    }
}
