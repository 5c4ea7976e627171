//! PostgreSQL's catalog, types and DDL for a target.
//!
//! Invariant: a type's name from the registry reaches SQL only as a parameter, and statements have
//! the server's own text for it. A retyped column loses no value that no event replaces.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::types::Type;

use super::fit::{Fit, always_loses_precision};
use super::keys;
use super::relation::TargetAttribute;
use super::session::WriteSession;
use super::table::PgTable;
use crate::config::{TableName, ident};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::db::write::{
    Alteration, Filling, OUR_TABLE, StoredColumn, StoredTable, TableNames, TargetSchema,
    WantedColumn, WantedTable, key_columns,
};
use crate::error::Result;
use crate::event::layout::{Field, Wire};
use crate::source::Stamp;
use crate::target::{Refusal, TableMapping, WriteError};

/// The tables and views whose names are `$1`.`$2` in any letter case, and that lack the comment `$3`.
const NAMESAKES: &str = "
    SELECT coalesce(json_agg(json_build_array(nspname, relname) ORDER BY nspname, relname), '[]')::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE lower(nspname::text COLLATE \"default\") = lower($1)
      AND lower(relname::text COLLATE \"default\") = lower($2)
      AND relkind IN ('r', 'p', 'v', 'f') AND obj_description(c.oid, 'pg_class') IS DISTINCT FROM $3";

impl TargetSchema for &WriteSession {
    type Type = TargetAttribute;
    const INSTANT: &'static str = "timestamptz";
    const BOOLEAN: &'static str = "boolean";
    const DROPS_COLUMNS: bool = true;

    fn place(&self, mapping: &TableMapping, _: &TableNames) -> Result<String> {
        Ok(mapping.table.schema.clone())
    }

    /// Takes the lock that the first write would take.
    fn hold(&self, name: &TableName) -> Result<()> {
        let table = name.sql();
        let is_table =
            "EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p'))";
        if self.holds(is_table, &[(&table, Type::TEXT)])? {
            self.script(&format!("LOCK TABLE {table} IN ROW EXCLUSIVE MODE"))?;
        }
        Ok(())
    }

    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<TargetAttribute>>> {
        let stored = |attribute: &TargetAttribute| StoredColumn {
            name: attribute.name.clone(),
            sql_type: attribute.clone(),
            filling: Filling::of(attribute.is_generated, attribute.is_always_identity),
            is_required: attribute.not_null,
            comment: attribute.comment.clone(),
        };
        let mut catalog = self.catalog.borrow_mut();
        let relation = catalog.describe(self, Some(&name.sql()), None)?;
        Ok(relation.map(|relation| StoredTable {
            name: relation.name(),
            columns: relation.attributes.iter().map(stored).collect(),
            relation,
        }))
    }

    fn namesakes(&self, TableName { schema, table }: &TableName) -> Result<Vec<TableName>> {
        let text = Type::TEXT;
        let found: Vec<(String, String)> = self.json(
            NAMESAKES,
            &[
                (schema, text.clone()),
                (table, text.clone()),
                (&OUR_TABLE, text),
            ],
        )?;
        Ok(Vec::from_iter(
            found
                .into_iter()
                .map(|(schema, table)| TableName { schema, table }),
        ))
    }

    fn complete(&self, table: &mut PgTable, published: &TableNames) -> Result<()> {
        let (name, mapping) = (&table.name, &table.mapping);
        for column in &mut table.columns {
            let field = &mapping.row.fields[column.field];
            let (full_type, bare_type) = (&column.sql_type.full_type, &column.sql_type.bare_type);
            let source_type = match &field.sql_type {
                Some(same) if same == full_type || same == bare_type => same.clone(),
                _ => self.declared_type(field, mapping)?,
            };
            // Rows that differ only in a generated column are two rows for `verify`.
            column.identifies |= table.is_keyless;
            column.format = column.format.with_delimiter(column.sql_type.delimiter);
            // In two-way sync only the row whose value does not fit waits.
            let must_hold_all = !column.is_generated() && !mapping.is_read_back;
            if must_hold_all && always_loses_precision(field, &column.format, full_type) {
                table.unfit = Some(Refusal::because(format!(
                    "column {} of {name} is of type {full_type}, \
                     which cannot hold every {source_type}",
                    ident(&column.name)
                )));
            }
            column.sql_type.fit = Fit::of(&source_type, &column.format, &column.sql_type);
            column.is_loose_key = column.is_key && column.sql_type.may_merge(&source_type);
        }
        // The rows of a child that has a topic of its own are not this table's.
        let mut children = table.relation.children.iter().cloned();
        if children.any(|(schema, table)| published.contains(&TableName { schema, table })) {
            table.sql = table.relation.own_rows();
        }
        if table.relation.row_security && !table.is_keyless && !table.has_unique_key() {
            table.unfit = Some(Refusal::because(format!(
                "row-level security may hide rows of {name}, \
                 and no unique index on the key would keep them from being doubled"
            )));
        }
        Ok(())
    }

    /// The type as the events name it, so that an unchanged column costs no question.
    fn fitted_type(field: &Field, _: &TableMapping) -> String {
        field.sql_type.as_deref().unwrap_or("text").to_owned()
    }

    /// The source's type; or text, where the target does not have that.
    fn declared_type(&self, field: &Field, mapping: &TableMapping) -> Result<String> {
        let declared = Self::fitted_type(field, mapping);
        let is_plain = |letter: char| letter.is_ascii_digit() || ",-()[]".contains(letter);
        let limits = declared.strip_prefix("numeric(");
        if limits.is_some_and(|limits| limits.chars().all(is_plain)) {
            return Ok(numeric_type(field) + if declared.ends_with("[]") { "[]" } else { "" });
        }
        let query = "SELECT to_json(format_type(to_regtype($1), -1))::text";
        match self.json(query, &[(&declared, Type::TEXT)])? {
            // The server would take an array of a domain over an array for the inner array.
            Some(known) if !declared.ends_with("[][]") => Ok(known),
            _ if matches!(field.wire, Wire::Array(_)) => Ok("text[]".to_owned()),
            _ => Ok("text".to_owned()),
        }
    }

    fn column_sql(&self, column: &WantedColumn) -> String {
        format!("{} {}", identifier(&column.name), column.declared)
    }

    fn create(&self, wanted: &WantedTable, body: &str, columns: &[WantedColumn]) -> Result<()> {
        let (name, mapping) = (&wanted.name, wanted.mapping);
        self.provide_schema(&name.schema)?;
        let table = name.sql();
        let mut script =
            format!("CREATE TABLE {table} ({body}); COMMENT ON TABLE {table} IS '{OUR_TABLE}';");
        script.extend(columns.iter().filter_map(|column| comment(name, column)));
        if self.history && !mapping.is_keyless() {
            let key = key_columns::<TargetAttribute>(mapping, true);
            script += &keys::one_current_version(name, &key);
        }
        self.script(&script).map(drop)
    }

    fn alter(&self, table: &WantedTable, alteration: &Alteration<TargetAttribute>) -> Result<()> {
        let name = &table.name;
        let Alteration { added, retyped } = alteration;
        let mut script = String::new();
        for (column, wanted) in retyped {
            self.retype(table, &column.sql_type, &wanted.declared)?;
            script.extend(comment(name, wanted));
        }
        if !added.is_empty() {
            let add = |column| format!("ADD COLUMN {}", self.column_sql(column));
            let additions = list(added.iter().map(add));
            script += &format!("ALTER TABLE {} {additions};", name.sql());
            script.extend(added.iter().filter_map(|column| comment(name, column)));
        }
        self.script(&script).map(drop)
    }

    fn drop_columns(&self, table: &TableName, columns: &[&str]) -> Result<()> {
        let drop = |name: &&str| format!("DROP COLUMN {}", identifier(name));
        let drops = list(columns.iter().map(drop));
        self.script(&format!("ALTER TABLE {} {drops}", table.sql()))?;
        Ok(())
    }

    fn follow_key(&self, table: &PgTable, at: Stamp) -> Result<bool> {
        let Some(script) = keys::change(table, at)? else {
            return Ok(false);
        };
        let name = &table.name;
        let changed = self.script(&script);
        changed.map_err(|error| error.about(format!("{name}: its key has changed")))?;
        tracing::info!("{name} has a new key");
        Ok(true)
    }
}

impl WriteSession {
    /// Old values that do not fit the new type make the column text, which holds both.
    fn retype(&self, table: &WantedTable, column: &TargetAttribute, wanted: &str) -> Result<()> {
        let (keeps_past, table) = (table.keeps_past(), &table.name);
        let present = &column.full_type;
        if present == wanted {
            return Ok(());
        }
        let (sql, name) = (table.sql(), identifier(&column.name));
        let alter =
            |to: &str| format!("ALTER TABLE {sql} ALTER {name} TYPE {to} USING {name}::{to}");
        // A replica's rows that the cast changes have events. A history's old versions have none.
        let is_changed = format!("{name}::{wanted}::{present}::text <> {name}::text");
        let changed = format!("SELECT FROM {sql} WHERE {keeps_past} AND {is_changed} LIMIT 1");
        self.script("SAVEPOINT retype")?;
        let has_no_rows = |sql: &str| self.rows(sql, &[]).map(|rows| rows.is_empty());
        let convert = || Ok(has_no_rows(&changed)? && has_no_rows(&alter(wanted))?);
        let shown = ident(&column.name);
        let to = match convert() {
            Ok(true) => wanted,
            Err(WriteError::Failed(error)) if error.kind.is_transient() => return Err(error),
            Ok(false) | Err(_) => {
                let altered = self.script(&format!("ROLLBACK TO retype; {}", alter("text")));
                altered.map_err(|it| it.about(format!("column {shown} must become {wanted}")))?;
                "text"
            }
        };
        self.script("RELEASE retype")?;
        tracing::info!("column {shown} of {table} is now of type {to}");
        Ok(())
    }
}

fn comment(table: &TableName, column: &WantedColumn) -> Option<String> {
    let comment = literal(column.comment.as_ref()?);
    let name = format!("{}.{}", table.sql(), identifier(&column.name));
    Some(format!("COMMENT ON COLUMN {name} IS {comment};"))
}

/// Takes the Avro type's limits: before version 15, a scale must lie between 0 and the precision.
fn numeric_type(field: &Field) -> String {
    let decimal = field.avro.get("items").map_or(&field.avro, |it| &it[1]);
    match decimal["precision"].as_u64().zip(decimal["scale"].as_u64()) {
        Some((digits @ ..=1000, scale)) => format!("numeric({digits},{scale})"),
        _ => "numeric".to_owned(),
    }
}
