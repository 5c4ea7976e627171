//! SQL Server's catalog, types and DDL for a target. DDL runs within the cycle's transaction.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{TableName, ident};
use crate::db::rowwise::is_same_name;
use crate::db::sqlserver::objects::{self, Column};
use crate::db::sqlserver::quote::{collate, identifier, literal, qualified};
use crate::db::sqlserver::session::Session;
use crate::db::sqlserver::values::types::{EXACT, Family, MsType};
use crate::db::sqlserver::{DEFAULT_SCHEMA, concealment};
use crate::db::text::{FineKind, TextFormat};
use crate::db::write::schema::{Alteration, Definition, TargetSchema, key_part_bytes};
use crate::db::write::table::{Filling, StoredColumn, StoredTable, TargetTable};
use crate::db::write::type_name::TypeName;
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::TableMapping;

/// What the server allows a clustered key, less room for its parts that are not text.
const KEY_BYTES: usize = 800;
/// The extended property that holds a column's comment.
const COMMENT: &str = "N'strandline'";

pub(super) struct SqlServerSchema<'a> {
    pub(super) session: &'a Session,
}

impl TargetSchema for SqlServerSchema<'_> {
    type Type = MsType;
    const INSTANT: &'static str = "datetime2(6)";
    const BOOLEAN: &'static str = "bit";

    /// No schema here can be called `public`, and names that differ only in case are mostly one.
    fn place(&self, mapping: &TableMapping, published: &BTreeSet<TableName>) -> Result<String> {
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
        let mut comments: BTreeMap<i32, String> =
            BTreeMap::from_iter(self.session.rows(&format!(
                "SELECT minor_id, CAST(value AS nvarchar(200)) FROM sys.extended_properties
             WHERE class = 1 AND major_id = {id} AND name = {COMMENT}"
            ))?);
        let stored = |column: Column| StoredColumn {
            filling: match column {
                Column {
                    is_generated: true, ..
                } => Filling::Generated,
                Column {
                    is_identity: true, ..
                } => Filling::Identity,
                _ => Filling::Written,
            },
            name: column.name,
            sql_type: column.ms_type,
            is_required: column.is_required,
            comment: comments.remove(&column.id),
        };
        let columns = objects::columns(self.session, &[id])?.remove(&id);
        let columns = columns.into_iter().flatten().map(stored).collect();
        Ok(Some(StoredTable {
            name: TableName { schema, table },
            columns,
            relation: id,
        }))
    }

    /// Every write is read back, so no column that events fill may be hidden from us.
    fn complete(
        &self,
        table: &mut TargetTable<MsType>,
        _: &TableMapping,
        _: &BTreeSet<TableName>,
    ) -> Result<()> {
        for covered in concealment::covered_columns(self.session, table.relation)? {
            if table.written().any(|column| column.name == covered.name) {
                let user: String = self.session.value("SELECT USER_NAME()")?;
                let cause = covered.refusal("make it a plain column", &user);
                return Err(Kind::Fatal.error(cause).about(&table.name));
            }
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

    fn column_sql(&self, Definition { name, declared, .. }: &Definition) -> String {
        let collation = if declared.starts_with("nvarchar") {
            collate(EXACT)
        } else {
            String::new()
        };
        format!("{} {declared} {collation}", identifier(name))
    }

    fn create(
        &self,
        name: &TableName,
        body: &str,
        columns: &[Definition],
        _: &TableMapping,
    ) -> Result<()> {
        let schema = literal(&name.schema);
        let create_schema = literal(&format!("CREATE SCHEMA {}", identifier(&name.schema)));
        self.session.run(&format!(
            "IF SCHEMA_ID({schema}) IS NULL EXEC ({create_schema})"
        ))?;
        self.session
            .run(&format!("CREATE TABLE {} ({body})", qualified(name)))?;
        columns
            .iter()
            .try_for_each(|column| self.comment("add", name, column))
    }

    fn alter(
        &self,
        name: &TableName,
        alteration: &Alteration<MsType>,
        _: &TableMapping,
    ) -> Result<()> {
        let alter = |verb: &str, column| {
            let column = self.column_sql(column);
            self.session
                .run(&format!("ALTER TABLE {} {verb} {column}", qualified(name)))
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

impl SqlServerSchema<'_> {
    /// `verb` is `add` or `update`.
    fn comment(&self, verb: &str, table: &TableName, column: &Definition) -> Result<()> {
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
    let mut limits = new
        .split(['(', ',', ')'])
        .skip(1)
        .filter_map(|limit| limit.parse::<u8>().ok());
    let [first, second] = [limits.next(), limits.next()].map(Option::unwrap_or_default);
    let has_room =
        |whole_digits: u8| old.scale <= second && whole_digits <= first.saturating_sub(second);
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
