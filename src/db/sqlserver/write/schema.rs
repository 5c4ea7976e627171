//! SQL Server's catalog, types and DDL for a target. DDL runs within the cycle's transaction.

use std::collections::BTreeMap;

use super::SqlServerWriter;
use crate::config::{TableName, ident};
use crate::db::rowwise::{Connection, is_same_name};
use crate::db::sqlserver::objects::{self, Column};
use crate::db::sqlserver::quote::{collate, identifier, literal, qualified};
use crate::db::sqlserver::values::types::{EXACT, Family, MsType};
use crate::db::sqlserver::{DEFAULT_SCHEMA, concealment};
use crate::db::text::{FineKind, TextFormat};
use crate::db::write::{
    Alteration, Filling, StoredColumn, StoredTable, TableNames, TargetSchema, TargetTable,
    TargetType, TypeName, WantedColumn, WantedTable, key_part_bytes,
};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::TableMapping;

/// What the server allows a clustered key, less room for its parts that are not text.
const KEY_BYTES: usize = 800;
/// The extended property that holds a column's comment.
const COMMENT: &str = "N'strandline'";

impl TargetSchema for &SqlServerWriter {
    type Type = MsType;
    const INSTANT: &'static str = "datetime2(6)";
    const BOOLEAN: &'static str = "bit";

    /// No schema here can be called `public`, and names that differ only in case are mostly one.
    fn place(&self, mapping: &TableMapping, published: &TableNames) -> Result<String> {
        let placed = |name: &TableName| name.clone().in_default_schema(Some(DEFAULT_SCHEMA));
        let TableName { schema, table } = placed(&mapping.table);
        let is_namesake = |other: &&TableName| {
            let other_place = placed(other);
            ![&mapping.table, &mapping.source].contains(other)
                && is_same_name(&other_place.schema, &schema)
                && is_same_name(&other_place.table, &table)
        };
        if let Some(other) = published.iter().find(is_namesake) {
            return Err(Kind::Config.error(format!(
                "{} and {other} could be one table here; give --schema or --table",
                mapping.table
            )));
        }
        Ok(schema)
    }

    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<MsType>>> {
        let mut found = self.session.rows(&format!(
            "SELECT object_id, SCHEMA_NAME(schema_id), name FROM sys.tables
             WHERE object_id = OBJECT_ID({})",
            literal(&qualified(name))
        ))?;
        let Some((id, schema, table)) = found.pop() else {
            return Ok(None);
        };
        let comments = self.session.rows::<(i32, String)>(&format!(
            "SELECT minor_id, CAST(value AS nvarchar(200)) FROM sys.extended_properties
             WHERE class = 1 AND major_id = {id} AND name = {COMMENT}"
        ))?;
        let mut comments = BTreeMap::from_iter(comments);
        let stored = |column: Column| StoredColumn {
            filling: Filling::of(column.is_generated, column.is_identity),
            name: column.name,
            sql_type: column.ms_type,
            is_required: column.is_required,
            comment: comments.remove(&column.id),
        };
        let columns = objects::columns(&self.session, &[id])?.remove(&id);
        let columns = columns.into_iter().flatten().map(stored).collect();
        Ok(Some(StoredTable {
            name: TableName { schema, table },
            columns,
            relation: id,
        }))
    }

    /// Every write is read back, so no column that events fill may be hidden from us.
    fn complete(&self, table: &mut TargetTable<MsType>, _: &TableNames) -> Result<()> {
        for covered in concealment::covered_columns(&self.session, table.relation)? {
            if table.written().any(|column| column.name == covered.name) {
                let user: String = self.session.value("SELECT USER_NAME()")?;
                let cause = covered.refusal("make it a plain column", &user);
                return Err(Kind::Fatal.error(cause).about(&table.name));
            }
        }
        // Text that goes to a number has several spellings for one value, as `01` and `1`.
        for column in &mut table.columns {
            let source_type = TypeName::of(&table.mapping.row.fields[column.field]);
            let is_converted = source_type == TypeName::Text && column.sql_type.is_number();
            column.is_loose_key = column.is_key && is_converted;
        }
        Ok(())
    }

    fn fitted_type(field: &Field, mapping: &TableMapping) -> String {
        let source_type = TypeName::of(field);
        let is_interval = matches!(source_type, TypeName::Interval | TypeName::LimitedInterval);
        let sized = |name: &str, unit: usize| {
            let length = key_part_bytes(mapping, KEY_BYTES) / unit;
            if field.nullable {
                format!("{name}(max)")
            } else {
                format!("{name}({length})")
            }
        };
        let name = match TextFormat::of(field) {
            TextFormat::Boolean | TextFormat::Bit => "bit",
            TextFormat::Integer if source_type == TypeName::SmallInt => "smallint",
            TextFormat::Integer if field.wire == Wire::Int => "int",
            TextFormat::Integer => "bigint",
            TextFormat::Float => "real",
            TextFormat::Double => "float",
            TextFormat::Decimal { scale } => match field.avro["precision"].as_u64() {
                Some(digits @ ..=38) => &format!("decimal({digits},{scale})"),
                _ => &sized("nvarchar", 2),
            },
            TextFormat::Date => "date",
            // An interval can be longer than a day.
            TextFormat::Clock { .. } if !is_interval => "time(6)",
            TextFormat::Timestamp { zoned: false, .. } => "datetime2(6)",
            TextFormat::Timestamp { .. } | TextFormat::IsoTimestamp => "datetimeoffset(6)",
            TextFormat::Fine { kind, .. } => match kind {
                FineKind::Time => "time(7)",
                FineKind::Timestamp => "datetime2(7)",
                FineKind::Zoned => "datetimeoffset(7)",
            },
            TextFormat::Bytea | TextFormat::Geometry { .. } => &sized("varbinary", 1),
            _ if source_type == TypeName::Uuid => "uniqueidentifier",
            _ => &sized("nvarchar", 2),
        };
        name.to_owned()
    }

    fn column_sql(&self, WantedColumn { name, declared, .. }: &WantedColumn) -> String {
        let mut sql = format!("{} {declared} ", identifier(name));
        if declared.starts_with("nvarchar") {
            sql += &collate(EXACT);
        }
        sql
    }

    fn create(&self, wanted: &WantedTable, body: &str, columns: &[WantedColumn]) -> Result<()> {
        let (session, name) = (&self.session, &wanted.name);
        let schema = literal(&name.schema);
        let create = literal(&format!("CREATE SCHEMA {}", identifier(&name.schema)));
        session.run(&format!("IF SCHEMA_ID({schema}) IS NULL EXEC ({create})"))?;
        session.run(&format!("CREATE TABLE {} ({body})", qualified(name)))?;
        let comment = |column| self.comment("add", name, column);
        columns.iter().try_for_each(comment)
    }

    fn alter(
        &self,
        WantedTable { name, .. }: &WantedTable,
        alteration: &Alteration<MsType>,
    ) -> Result<()> {
        let alter = |verb: &str, column| {
            let (table, column) = (qualified(name), self.column_sql(column));
            let statement = format!("ALTER TABLE {table} {verb} {column}");
            self.session.run(&statement)
        };
        for column in &alteration.added {
            alter("ADD", column)?;
            self.comment("add", name, column)?;
        }
        for (column, wanted) in &alteration.retyped {
            if column.sql_type.declared != wanted.declared {
                check_retyping(column, &wanted.declared)?;
                alter("ALTER COLUMN", wanted)?;
            }
            self.comment("update", name, wanted)?;
        }
        tracing::info!("{name} has the columns of its events");
        Ok(())
    }
}

impl SqlServerWriter {
    /// `verb` is `add` or `update`.
    fn comment(&self, verb: &str, table: &TableName, column: &WantedColumn) -> Result<()> {
        let Some(comment) = &column.comment else {
            return Ok(());
        };
        let [value, schema, table, column] =
            [comment, &table.schema, &table.table, &column.name].map(|it| literal(it));
        Ok(self.session.run(&format!(
            "EXEC sp_{verb}extendedproperty {COMMENT}, {value},
                 'SCHEMA', {schema}, 'TABLE', {table}, 'COLUMN', {column}"
        ))?)
    }
}

fn check_retyping(column: &StoredColumn<MsType>, wanted: &str) -> Result<()> {
    if !column.is_required && widens(&column.sql_type, wanted) {
        return Ok(());
    }
    Err(Kind::Fatal.error(format!(
        "column {} is of type {}, and its events now need {wanted}; it is in the key, or might \
         not keep its values, so give it that type yourself, or drop the table and give --reload",
        ident(&column.name),
        column.sql_type.declared
    )))
}

/// Whether the server converts every value to the one that an event would have.
fn widens(old: &MsType, new: &str) -> bool {
    let mut words = new.split(['(', ',', ')']);
    let name = words.next().unwrap_or_default();
    let mut limits = words.filter_map(|limit| limit.parse::<u8>().ok());
    let [first, second] = [limits.next(), limits.next()].map(Option::unwrap_or_default);
    let has_room = |digits: u8| old.scale <= second && digits <= first.saturating_sub(second);
    match (old.family, name) {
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
