//! A target table: found in the catalog, created or given its missing columns, and matched with the events' fields.
//!
//! Invariant: nothing that exists is altered or dropped. A type's name from the registry reaches SQL only as a
//! parameter; what goes into a statement is the server's own spelling of it.

use postgres_protocol::escape::escape_identifier as identifier;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::shape::Shape;
use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::event::text::Spelling;
use crate::postgres::session::Session;
use crate::postgres::sql::list;

const VERSION_COLUMNS: [&str; 3] = ["valid_from", "valid_to", "is_current"];
const MAX_NAME_BYTES: usize = 63;

const COLUMNS: &str = "
    SELECT coalesce(json_agg(json_build_object(
        'name', attname, 'bare_type', format_type(atttypid, -1), 'full_type', format_type(atttypid, atttypmod),
        'is_assignable', attidentity <> 'a', 'is_generated', attgenerated <> '')), '[]')::text
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) history: bool,
    pub(super) keyless: bool,
    /// Those that we write, in the order of their fields.
    pub(super) columns: Vec<Column>,
    /// Why values would be rounded or cut in silence, if they would.
    pub(super) misfit: Option<String>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    /// Without its modifier, and with it.
    pub(super) bare_type: String,
    pub(super) full_type: String,
    pub(super) is_assignable: bool,
    is_generated: bool,
    /// Its place in the row.
    #[serde(skip)]
    pub(super) field: usize,
    #[serde(skip)]
    pub(super) is_key: bool,
}

impl Table {
    pub(super) fn provide(session: &Session, shape: &Shape, history: bool) -> Result<Self> {
        let name = if history { history_of(&shape.table)? } else { shape.table.clone() };
        // A history's own columns keep their names.
        let column_name = |field: &Field| match history && VERSION_COLUMNS.contains(&field.column.as_str()) {
            true => format!("source_{}", field.column),
            false => field.column.clone(),
        };
        let read_columns = || session.json::<Vec<Column>>(COLUMNS, &[(&name.sql(), Type::TEXT)]);
        let mut present = read_columns()?;
        let is_missing = |field: &&Field| present.iter().all(|column| column.name != column_name(field));
        let missing = shape.row.fields.iter().filter(is_missing);
        let missing =
            missing.map(|field| Ok(format!("{} {}", identifier(&column_name(field)), type_for(session, field)?)));
        let missing = missing.collect::<Result<Vec<_>>>()?;
        if !missing.is_empty() {
            if present.is_empty() {
                let key = shape.key.fields.iter().filter(|_| !shape.is_keyless());
                create(session, &name, &missing, &list(key.map(|field| identifier(&column_name(field)))), history)?;
            } else {
                let additions = list(missing.iter().map(|column| format!("ADD COLUMN {column}")));
                session.script(&format!("ALTER TABLE {} {additions}", name.sql()))?;
            }
            present = read_columns()?;
        }

        let (mut columns, mut misfit) = (Vec::new(), None);
        for (place, field) in shape.row.fields.iter().enumerate() {
            let is_written = |column: &&Column| column.name == column_name(field) && !column.is_generated;
            let Some(column) = present.iter().find(is_written) else { continue };
            if loses_precision(field, &shape.spellings[place], &column.full_type) {
                let (column, found, needed) = (ident(&column.name), &column.full_type, type_for(session, field)?);
                misfit =
                    Some(format!("column {column} of {name} is of type {found}, which cannot hold every {needed}"));
            }
            columns.push(Column { field: place, is_key: !field.nullable, ..column.clone() });
        }
        let keyless = shape.is_keyless();
        if !keyless && columns.iter().filter(|column| column.is_key).count() < shape.key.fields.len() {
            misfit = Some(format!("a column of the key is generated in {name}, so rows cannot be found by it"));
        }
        Ok(Self { name, history, keyless, columns, misfit })
    }
}

fn history_of(table: &TableName) -> Result<TableName> {
    let name = TableName { table: format!("{}_history", table.table), ..table.clone() };
    if name.table.len() > MAX_NAME_BYTES {
        return Err(Kind::Config.error(format!(
            "{name} is longer than PostgreSQL's {MAX_NAME_BYTES} bytes; publish the table under a shorter name, with a `query`"
        )));
    }
    Ok(name)
}

fn create(session: &Session, name: &TableName, columns: &[String], key: &str, history: bool) -> Result<()> {
    let (table, schema, columns) = (name.sql(), identifier(&name.schema), columns.join(", "));
    // CREATE SCHEMA IF NOT EXISTS takes the privilege even where it does exist.
    if session.json("SELECT to_json(to_regnamespace($1) IS NULL)::text", &[(&schema, Type::TEXT)])? {
        session.script(&format!("CREATE SCHEMA {schema}"))?;
    }
    let versions = "valid_from timestamptz NOT NULL, valid_to timestamptz, is_current boolean NOT NULL";
    session.script(&match (history, key) {
        (false, "") => format!("CREATE TABLE {table} ({columns})"),
        (false, _) => format!("CREATE TABLE {table} ({columns}, PRIMARY KEY ({key}))"),
        (true, "") => format!("CREATE TABLE {table} ({columns}, {versions})"),
        (true, _) => format!(
            "CREATE TABLE {table} ({columns}, {versions}, PRIMARY KEY ({key}, valid_from));
             CREATE UNIQUE INDEX ON {table} ({key}) WHERE is_current"
        ),
    })?;
    tracing::info!("created {name}");
    Ok(())
}

/// The source's type; or text, where the target does not have it.
fn type_for(session: &Session, field: &Field) -> Result<String> {
    let declared = field.sql_type.as_deref().unwrap_or("text");
    let is_plain = |letter: char| letter.is_ascii_digit() || ",-()[]".contains(letter);
    if declared.strip_prefix("numeric(").is_some_and(|rest| rest.chars().all(is_plain)) {
        // Before version 15 a scale must lie between 0 and the precision, as it does in the Avro type.
        let decimal = if field.avro["items"].is_null() { &field.avro } else { &field.avro["items"][1] };
        let limits = decimal["precision"].as_u64().zip(decimal["scale"].as_u64()).filter(|(digits, _)| *digits <= 1000);
        let limits = limits.map(|(digits, scale)| format!("({digits},{scale})")).unwrap_or_default();
        return Ok(format!("numeric{limits}{}", if declared.ends_with("[]") { "[]" } else { "" }));
    }
    let known: Option<String> =
        session.json("SELECT to_json(format_type(to_regtype($1), -1))::text", &[(&declared, Type::TEXT)])?;
    Ok(known.unwrap_or_else(|| if matches!(field.wire, Wire::Array(_)) { "text[]" } else { "text" }.to_owned()))
}

/// PostgreSQL refuses most text that does not fit a type. These it would round or cut instead.
fn loses_precision(field: &Field, spelling: &Spelling, target: &str) -> bool {
    let scale = target.strip_prefix("numeric(").and_then(|limits| limits.split([',', ')']).nth(1)?.parse::<i64>().ok());
    let is_float = target.starts_with("real") || target.starts_with("double precision");
    let is_part_of_timestamp = ["date", "time ", "time("].iter().any(|start| target.starts_with(start));
    let source_scale = field.sql_type.as_deref().and_then(|declared| declared.split([',', ')']).nth(1)?.parse().ok());
    match spelling {
        Spelling::Array { item, .. } => loses_precision(field, item, target),
        Spelling::Timestamp { .. } | Spelling::IsoTimestamp => is_part_of_timestamp,
        Spelling::Double => target.starts_with("real") || scale.is_some(),
        Spelling::Decimal { .. } => is_float || scale.zip(source_scale).is_some_and(|(kept, needed)| kept < needed),
        Spelling::Float => scale.is_some(),
        _ => field.sql_type.as_deref() == Some("numeric") && is_float,
    }
}
