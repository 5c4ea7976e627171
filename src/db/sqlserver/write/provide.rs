//! Finds a target table, creates it, or gives it its missing columns.
//!
//! Invariant: it happens within the cycle's transaction. No column is dropped, only those with our note change their type,
//! and no text of a schema's reaches SQL as a type.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{SqlServerTarget, Table};
use crate::config::{TableName, ident};
use crate::db::rowwise::write::table::{Filling, StoredColumn, check_mark};
use crate::db::rowwise::{is_same_name, list};
use crate::db::sqlserver::objects::{self, Column, ObjectId};
use crate::db::sqlserver::quote::{collate, identifier, literal, qualified};
use crate::db::sqlserver::values::types::{EXACT, Family, MsType};
use crate::db::sqlserver::{DEFAULT_SCHEMA, concealment};
use crate::db::text::{FineKind, TextFormat};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::{OUR_COLUMN, TableMapping, column_name};

/// What the server allows a clustered key, less room for its parts that are not text.
const KEY_BYTES: usize = 800;
/// The extended property that holds [`OUR_COLUMN`].
const NOTE: &str = "N'strandline'";

/// A table as the server has it, which may be in another letter case.
struct Found {
    id: ObjectId,
    name: TableName,
    columns: Vec<Column>,
}

impl SqlServerTarget {
    pub(super) fn find_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table>>> {
        if let Some(table) = self.transaction.tables.get(&mapping.ids) {
            return Ok(Some(table.clone()));
        }
        self.describe(&self.name_for(mapping)?)?.map(|found| self.remember(mapping, found)).transpose()
    }

    fn remember(&mut self, mapping: &TableMapping, Found { id, name, columns }: Found) -> Result<Rc<Table>> {
        let stored = |column: Column| StoredColumn {
            filling: match column {
                Column { is_generated: true, .. } => Filling::Generated,
                Column { is_identity: true, .. } => Filling::Identity,
                _ => Filling::Written,
            },
            name: column.name,
            sql_type: column.ms_type,
        };
        let columns: Vec<_> = columns.into_iter().map(stored).collect();
        let table =
            Table::new(name, &columns, mapping, self.settings.history).map_err(|error| error.about(&mapping.table))?;
        self.check_read_back(id, &table)?;
        Ok(self.transaction.tables.entry(mapping.ids).insert_entry(Rc::new(table)).get().clone())
    }

    /// Every write is read back, so no column that events fill may be hidden from us.
    fn check_read_back(&self, id: ObjectId, table: &Table) -> Result<()> {
        let covered = concealment::covered_columns(&self.session, id)?;
        let is_filled = |name: &str| table.columns.iter().any(|column| column.name == name && !column.is_generated());
        let Some(column) = covered.iter().find(|column| is_filled(&column.name)) else { return Ok(()) };
        let user: String = self.session.value("SELECT USER_NAME()")?;
        Err(Kind::Fatal.error(column.refusal("make it a plain column", &user)).about(&table.name))
    }

    /// No schema here can be called `public`, and names that differ only in case are mostly one.
    fn name_for(&self, mapping: &TableMapping) -> Result<TableName> {
        let placed = |name: &TableName| name.clone().in_default_schema(Some(DEFAULT_SCHEMA));
        let TableName { schema, table } = placed(&mapping.table);
        let is_namesake = |other: &&TableName| {
            let other_place = placed(other);
            ![&mapping.table, &mapping.source].contains(other)
                && is_same_name(&other_place.schema, &schema)
                && is_same_name(&other_place.table, &table)
        };
        if let Some(other) = self.transaction.published.iter().find(is_namesake) {
            let name = &mapping.table;
            return Err(
                Kind::Config.error(format!("{name} and {other} could be one table here; give --schema or --table"))
            );
        }
        let suffix = if self.settings.history { "_history" } else { "" };
        Ok(TableName { schema, table: format!("{table}{suffix}") })
    }

    fn describe(&self, name: &TableName) -> Result<Option<Found>> {
        let query = format!(
            "SELECT object_id, SCHEMA_NAME(schema_id), name FROM sys.tables WHERE object_id = OBJECT_ID({})",
            literal(&qualified(name))
        );
        let Some((id, schema, table)) = self.session.rows(&query)?.pop() else { return Ok(None) };
        let columns = objects::columns(&self.session, &[id])?.remove(&id).unwrap_or_default();
        Ok(Some(Found { id, name: TableName { schema, table }, columns }))
    }

    /// Only the latest shape may change a column's type.
    pub(super) fn provide_table(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<Rc<Table>> {
        let name = self.name_for(mapping)?;
        check_mark(mapping, &name)?;
        let found = self.describe(&name)?;
        let script = match &found {
            None => self.creation(&name, mapping),
            Some(found) => self.alteration(found, mapping, is_latest)?,
        };
        if let Some(found) = found.filter(|_| script.is_empty()) {
            return self.remember(mapping, found);
        }
        script
            .iter()
            .try_for_each(|statement| self.session.run(statement))
            .map_err(|failure| failure.error.about(&name))?;
        tracing::info!("{name} has the columns of its events");
        let found = self.describe(&name)?.ok_or_else(|| self.session.unexpected().about(&name))?;
        self.transaction.tables.retain(|_, table| table.name != found.name);
        self.remember(mapping, found)
    }

    fn creation(&self, name: &TableName, mapping: &TableMapping) -> Vec<String> {
        let history = self.settings.history;
        let wanted: Vec<_> = mapping
            .row
            .fields
            .iter()
            .map(|field| (column_name(field, history), type_for(field, mapping), field))
            .collect();
        let mut parts: Vec<_> =
            wanted.iter().map(|(column, declared, field)| definition(column, declared, !field.nullable)).collect();
        parts.extend(mapping.soft_delete.iter().map(|column| definition(column, "datetime2(6)", false)));
        let mut key: Vec<_> = mapping.key.fields.iter().map(|field| identifier(&column_name(field, history))).collect();
        if history {
            parts.push(
                "valid_from datetime2(6) NOT NULL, valid_to datetime2(6) NULL, is_current bit NOT NULL".to_owned(),
            );
            key.push("valid_from".to_owned());
        }
        parts.extend((!mapping.is_keyless()).then(|| format!("PRIMARY KEY ({})", list(key))));
        let schema = literal(&format!("CREATE SCHEMA {}", identifier(&name.schema)));
        let mut script = vec![
            format!("IF SCHEMA_ID({}) IS NULL EXEC ({schema})", literal(&name.schema)),
            format!("CREATE TABLE {} ({})", qualified(name), list(parts)),
        ];
        script.extend(wanted.iter().map(|(column, declared, _)| note("add", name, column, declared)));
        script
    }

    fn alteration(&self, found: &Found, mapping: &TableMapping, is_latest: bool) -> Result<Vec<String>> {
        let Found { id, name, columns } = found;
        let find = |name: &str| columns.iter().find(|column| is_same_name(&column.name, name));
        let add = |column: &str, declared: &str| {
            format!("ALTER TABLE {} ADD {}", qualified(name), definition(column, declared, false))
        };
        let notes: BTreeMap<i32, String> = BTreeMap::from_iter(self.session.rows(&format!(
            "SELECT minor_id, CAST(value AS nvarchar(200)) FROM sys.extended_properties
             WHERE class = 1 AND major_id = {id} AND name = {NOTE}"
        ))?);
        let mut script = Vec::new();
        for field in &mapping.row.fields {
            let (column, wanted) = (column_name(field, self.settings.history), type_for(field, mapping));
            let fitted_to = |stored: &Column| notes.get(&stored.id)?.strip_prefix(OUR_COLUMN);
            match find(&column) {
                None => script.extend([add(&column, &wanted), note("add", name, &column, &wanted)]),
                Some(ours) if is_latest && fitted_to(ours).is_some_and(|declared| declared != wanted) => {
                    script.extend(retyping(name, ours, &wanted)?);
                    script.push(note("update", name, &column, &wanted));
                }
                Some(_) => {}
            }
        }
        script.extend(
            mapping
                .soft_delete
                .iter()
                .filter(|column| find(column).is_none())
                .map(|column| add(column, "datetime2(6)")),
        );
        Ok(script)
    }
}

fn retyping(table: &TableName, column: &Column, wanted: &str) -> Result<Option<String>> {
    if column.ms_type.declared == wanted {
        return Ok(None);
    }
    if column.is_required || !widens(&column.ms_type, wanted) {
        return Err(Kind::Fatal.error(format!(
            "{table}: column {} is of type {}, and its events now need {wanted}; it is in the key, or might not keep its \
             values, so give it that type yourself, or drop the table and give --reload",
            ident(&column.name),
            column.ms_type.declared
        )));
    }
    Ok(Some(format!("ALTER TABLE {} ALTER COLUMN {}", qualified(table), definition(&column.name, wanted, false))))
}

fn definition(column: &str, declared: &str, is_required: bool) -> String {
    let collation = if declared.starts_with("nvarchar") { collate(EXACT) } else { String::new() };
    format!("{} {declared} {collation} {}", identifier(column), if is_required { "NOT NULL" } else { "" })
}

/// `verb` is `add` or `update`.
fn note(verb: &str, table: &TableName, column: &str, declared: &str) -> String {
    let [value, schema, table, column] =
        [&format!("{OUR_COLUMN}{declared}"), &table.schema, &table.table, column].map(literal);
    format!("EXEC sp_{verb}extendedproperty {NOTE}, {value}, 'SCHEMA', {schema}, 'TABLE', {table}, 'COLUMN', {column}")
}

/// Whether the server converts every value to the one that an event would have.
fn widens(old: &MsType, new: &str) -> bool {
    let mut limits = new.split(['(', ',', ')']).skip(1).filter_map(|limit| limit.parse::<u8>().ok());
    let [first, second] = [limits.next(), limits.next()].map(Option::unwrap_or_default);
    let has_room = |whole_digits: u8| old.scale <= second && whole_digits <= first.saturating_sub(second);
    match (old.family, new.split('(').next().unwrap_or_default()) {
        (Family::Integer { bytes }, "int") => bytes <= 4,
        (Family::Integer { bytes }, "decimal") => has_room(if bytes <= 4 { 10 } else { 19 }),
        (Family::Decimal, "decimal") => has_room(old.precision.saturating_sub(old.scale)),
        (Family::Date | Family::DateTime, "datetime2")
        | (Family::Time, "time")
        | (Family::DateTimeOffset, "datetimeoffset") => old.scale <= first,
        (Family::Integer { .. }, "bigint")
        | (Family::Real, "float")
        | (Family::Integer { .. } | Family::Decimal | Family::Date | Family::Text, "nvarchar")
        | (Family::Binary, "varbinary") => true,
        _ => false,
    }
}

/// A type that holds the field's values.
fn type_for(field: &Field, mapping: &TableMapping) -> String {
    let source_type = field.sql_type.as_deref().unwrap_or_default();
    let is_wide = |field: &&Field| !matches!(field.wire, Wire::Int | Wire::Long);
    let key_part_bytes = KEY_BYTES / mapping.key.fields.iter().filter(is_wide).count().max(1);
    let sized = |name: &str, unit: usize| {
        if field.nullable { format!("{name}(max)") } else { format!("{name}({})", key_part_bytes / unit) }
    };
    let name = match TextFormat::of(field) {
        TextFormat::Boolean | TextFormat::Bit => "bit",
        TextFormat::Integer if source_type == "smallint" => "smallint",
        TextFormat::Integer if field.wire == Wire::Int => "int",
        TextFormat::Integer => "bigint",
        TextFormat::Float => "real",
        TextFormat::Double => "float",
        TextFormat::Decimal { scale } => match field.avro["precision"].as_u64() {
            Some(digits @ ..=38) => return format!("decimal({digits},{scale})"),
            _ => return sized("nvarchar", 2),
        },
        TextFormat::Date => "date",
        // An interval can be longer than a day.
        TextFormat::Clock { .. } if !source_type.starts_with("interval") => "time(6)",
        TextFormat::Timestamp { zoned: false, .. } => "datetime2(6)",
        TextFormat::Timestamp { zoned: true, .. } | TextFormat::IsoTimestamp => "datetimeoffset(6)",
        TextFormat::Fine { kind: FineKind::Time, .. } => "time(7)",
        TextFormat::Fine { kind: FineKind::Timestamp, .. } => "datetime2(7)",
        TextFormat::Fine { kind: FineKind::Zoned, .. } => "datetimeoffset(7)",
        TextFormat::Bytea | TextFormat::Geometry { .. } => return sized("varbinary", 1),
        _ if source_type == "uuid" => "uniqueidentifier",
        _ => return sized("nvarchar", 2),
    };
    name.to_owned()
}
