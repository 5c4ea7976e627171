//! PostgreSQL as one side of a two-way connector.

use std::rc::Rc;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::types::Type;

use super::incoming::TextArrays;
use super::references::References;
use super::relation::{Action, TargetAttribute, refers};
use super::statements::WriteStatements;
use super::table::{PgColumn, PgTable};
use super::{PostgresWriter, key_generators, triggers};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::image;
use crate::db::postgres::values::row::RowDecoder;
use crate::db::write::{OwnTable, TwoWayServer, WHOLE_ROWS, Write};
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::source;
use crate::target::partner::{KeyGenerator, Link, Recount, UnguardedTrigger};
use crate::target::{EventRow, WriteResult};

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

/// A condition on the row `t`. The other side's integers may be wider, and then match no row.
fn has_value(column: &PgColumn, incoming: &str) -> String {
    let own = &column.sql_type;
    if own.is_array || !["int2", "int4", "int8"].contains(&own.item_type.as_str()) {
        return column.equals("t", incoming);
    }
    let fits = format!("{incoming}::numeric BETWEEN {} AND {}", i64::MIN, i64::MAX);
    let value = format!("CASE WHEN {fits} THEN {incoming}::int8 END");
    format!("t.{} = {value}", column.quoted())
}

/// A `FROM` clause for the stored rows `t` that have these rows' keys, and its parameters.
fn stored_rows(table: &PgTable, rows: &[EventRow]) -> Result<(String, TextArrays)> {
    let mut parameters = TextArrays::default();
    let wanted = parameters.add(table, |column| column.is_key, rows);
    let wanted = wanted.map_err(|refusal| refusal.into_error(&table.name))?;
    let has_key = Vec::from_iter(table.key().map(|it| has_value(it, &it.incoming()))).join(" AND ");
    let from = format!("{} t JOIN {wanted} i ON {has_key}", table.sql);
    Ok((from, parameters))
}

impl TwoWayServer for PostgresWriter {
    const JOURNAL: OwnTable = OwnTable {
        name: "strandline.journal",
        columns: "connector text, place bigint, chunk bytea NOT NULL,
                  PRIMARY KEY (connector, place)",
    };

    fn current(
        &mut self,
        table: &Table,
        stored: &Rc<PgTable>,
        images: &[&[u8]],
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let row = |&image| EventRow {
            key: &[],
            image,
            replaces: None,
        };
        let rows: Vec<_> = images.iter().map(row).collect();
        let (found, parameters) = stored_rows(stored, &rows)?;
        self.visit_found(table, stored, (&found, &parameters), locks, visit)
    }

    fn linked(
        &mut self,
        table: &Table,
        [from, to]: [&Rc<PgTable>; 2],
        link: &Link,
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let row = EventRow {
            key: &[],
            image: link.image,
            replaces: None,
        };
        let mut parameters = TextArrays::default();
        let wanted = parameters.add(from, |column| link.from.contains(&column.field), &[row]);
        let wanted = wanted.map_err(|refusal| refusal.into_error(&from.name))?;
        let pairs = from
            .columns_of(link.from)?
            .into_iter()
            .zip(to.columns_of(link.to)?);
        let matches = Vec::from_iter(pairs.map(|(from, to)| has_value(to, &from.incoming())));
        let found = format!("{} t JOIN {wanted} i ON {}", to.sql, matches.join(" AND "));
        self.visit_found(table, to, (&found, &parameters), locks, visit)
    }

    fn has_acting_triggers(&self, table: &Table) -> Result<bool> {
        triggers::may_act(&self.session, table)
    }

    fn write_with_triggers(&mut self, (table, batch): &Write<TargetAttribute>) -> WriteResult {
        let mut parameters = TextArrays::default();
        let statements = WriteStatements {
            table: table.clone(),
            op: batch.op,
            at: batch.at,
            rows: parameters.add(table, |_| true, &batch.rows)?,
            changes_keys: false,
            is_one_snapshot: true,
        };
        let (session, variable) = (&self.session, triggers::VARIABLE);
        session.script(&format!("SET LOCAL {variable} = ''"))?;
        // After a refusal, the rollback sets it again.
        session.run_steps(&statements.steps(), &parameters.typed())?;
        session.script(&format!("SET LOCAL {variable} = 'on'"))?;
        Ok(())
    }

    fn set_synced(&mut self, tables: &[Table]) {
        let relations = tables.iter().flat_map(|table| &table.source.relation);
        let members = relations.flat_map(|it| it.members.iter().map(|it| it.id).chain([it.id]));
        self.session.synced = Some(members.collect());
    }

    fn would_cascade(&mut self, (table, deletes): &Write<TargetAttribute>) -> Result<bool> {
        let (found, parameters) = stored_rows(table, &deletes.rows)?;
        let actions = table.relation.actions.iter();
        for key in actions.filter(|key| key.on_delete != Action::None) {
            let link = self.session.link(key)?;
            let has_details = format!("EXISTS (SELECT FROM {found} {})", link.join("d", "t"));
            if link.is_synced && self.session.holds(&has_details, &parameters.typed())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn have_synced_details(&mut self, (table, deletes): &Write<TargetAttribute>) -> Result<bool> {
        let session = &self.session;
        let (found, parameters) = stored_rows(table, &deletes.rows)?;
        for key in References::read(session, &table.name)?.keys {
            let (details, refers) = (&key.detail_rows, refers(&key.pairs, "d", "t"));
            let has_details = format!("EXISTS (SELECT FROM {found} JOIN {details} d ON {refers})");
            if key.is_incoming
                && session.is_synced(&key.detail_family)
                && (!key.is_visible || session.holds(&has_details, &parameters.typed())?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn unguarded_triggers(&mut self, table: &Table) -> Result<Vec<UnguardedTrigger>> {
        let precautions = triggers::precautions(&self.session, table)?;
        if let Some(references) = precautions.references {
            let silenced = &mut self.session.silenced;
            silenced.insert(table.name.clone(), references.into());
        } else if precautions.needs_ordinary_role {
            self.session.never_silenced.insert(table.name.clone());
        }
        Ok(precautions.unguarded)
    }

    fn has_generated_key(&self, table: &Table) -> Result<bool> {
        let sequences = key_generators::sequences(&self.session, table)?;
        Ok(sequences.iter().any(Option::is_some))
    }

    fn key_generators(&self, table: &Table) -> Result<Vec<Option<KeyGenerator>>> {
        key_generators::read(&self.session, table)
    }

    fn recounting(&self, _: &Table, recount: &Recount) -> Result<Vec<String>> {
        Ok(key_generators::recounting(recount))
    }

    fn missing_grants(&self, tables: &[Table]) -> Result<Vec<String>> {
        let session = &self.session;
        let role: String = session.json("SELECT to_json(current_user)::text", &[])?;
        let role = identifier(&role);
        let mut grants = Vec::from_iter(session.json::<Option<String>>(GRANT_FOR_OWN_TABLES, &[])?);
        for table in tables {
            let name = table.name.sql();
            if !session.holds(MAY_WRITE, &[(&name, Type::TEXT)])? {
                grants.push(format!("GRANT INSERT, UPDATE, DELETE ON {name} TO {role}"));
            }
        }
        Ok(grants)
    }

    fn number(&self, aggregate: &str, from: &str) -> Result<Option<i128>> {
        let query = format!("SELECT {aggregate}::numeric(38)::text FROM {from}");
        self.session.json(&query, &[])
    }

    fn run_with_bytes(&self, bytes: &[u8], statement: impl FnOnce(&str) -> String) -> Result<()> {
        let sql = statement("$1");
        self.session.query(&sql, &[(&bytes, Type::BYTEA)]).map(drop)
    }

    fn each_bytes(&self, query: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // The one value follows its length.
        self.session
            .copy(query, &mut |row| visit(row.get(4..).unwrap_or_default()))
    }
}

impl PostgresWriter {
    /// Finds the rows' places first, since `COPY` takes no parameters and alone gives a read's
    /// form. `found` is a `FROM` clause for the rows `t`.
    fn visit_found(
        &self,
        table: &Table,
        stored: &PgTable,
        (found, parameters): (&str, &TextArrays),
        locks: bool,
        visit: &mut dyn FnMut(source::Row) -> Result<()>,
    ) -> Result<bool> {
        let places = format!("SELECT t.ctid FROM {found}");
        let answers = if locks {
            format!("ARRAY({places} FOR UPDATE OF t SKIP LOCKED), (SELECT count(*) FROM {found})")
        } else {
            format!("ARRAY({places}), NULL")
        };
        let query = format!("SELECT json_build_array({answers})::text");
        let (places, count): (Vec<String>, Option<usize>) =
            self.session.json(&query, &parameters.typed())?;
        let count = count.unwrap_or(places.len());
        if places.len() != count || places.is_empty() {
            return Ok(places.len() == count);
        }
        // One literal costs the parser far less than one for each row.
        let places = literal(&format!("{{\"{}\"}}", places.join("\",\"")));
        let is_found = format!("ctid = ANY ({places}::tid[])");
        let image = image(table);
        let query = format!("SELECT {image} FROM {} WHERE {is_found}", stored.sql);
        let mut decoder = RowDecoder::new(table, WHOLE_ROWS);
        let name = &table.name;
        let altered = || Kind::Conflict.error(format!("{name} changed while it was being written"));
        let mut visit = |row: &[u8]| visit(decoder.decode(row).ok_or_else(altered)?);
        self.session.copy(&query, &mut visit).map(|()| true)
    }
}
