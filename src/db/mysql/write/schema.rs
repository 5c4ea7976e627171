//! MySQL's catalog, types and DDL for a target.
//!
//! Invariant: DDL commits, so none runs in a transaction that has written.

use super::MySqlWriter;
use super::target_type::MyRelation;
use crate::config::{TableName, ident};
use crate::db::mysql::columns::{self, Column, scope};
use crate::db::mysql::quote::{identifier, list, literal, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::types::{Family, MARIADB_EXACT, MYSQL_EXACT, MyType};
use crate::db::rowwise::Connection;
use crate::db::text::TextFormat;
use crate::db::write::{
    Alteration, Filling, OUR_TABLE, ROW_NUMBER, StoredColumn, StoredTable, TableNames,
    TargetSchema, TargetTable, TypeName, WantedColumn, WantedTable, is_alike, key_part_bytes,
};
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::TableMapping;

/// What InnoDB allows a key, less room for its parts that are not text.
const KEY_BYTES: usize = 2800;
/// The errors of `sql_require_primary_key`, and of MariaDB's `innodb_force_primary_key`.
const NEEDS_PRIMARY_KEY: [u32; 2] = [3750, 1173];
const ROW_NUMBER_TYPE: &str = "BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY";

pub(super) struct MySqlSchema<'a> {
    pub(super) writer: &'a MySqlWriter,
}

impl TargetSchema for MySqlSchema<'_> {
    type Type = MyType;
    const INSTANT: &'static str = "datetime(6)";
    const BOOLEAN: &'static str = "boolean";
    const DROPS_COLUMNS: bool = true;

    /// Tables go to the database that the URL names, unless `--schema` names another.
    fn place(&self, mapping: &TableMapping, published: &TableNames) -> Result<String> {
        let TableName { schema, table } = &mapping.table;
        let default_schema = &self.writer.session.address.login.database;
        if *schema != mapping.source.schema || schema == default_schema {
            return Ok(schema.clone());
        }
        let is_namesake = |other: &&TableName| other.table == *table && other.schema != *schema;
        if let Some(other) = published.iter().find(is_namesake) {
            return Err(Kind::Config.error(format!(
                "{} and {other} could both go to the database {}; give --schema {}=DATABASE",
                mapping.table,
                ident(default_schema),
                ident(schema)
            )));
        }
        Ok(default_schema.clone())
    }

    fn describe(&self, name: &TableName) -> Result<Option<StoredTable<MyType>>> {
        let session = &self.writer.session;
        let Some((name, engine)) = engine(session, &name.schema, &name.table)? else {
            return Ok(None);
        };
        if engine != "InnoDB" {
            return Err(Kind::Fatal.error(format!(
                "{name} is of the kind {engine}, and a cycle must be undone as a whole; \
                 make it a table with ENGINE = InnoDB"
            )));
        }
        let stored = |column: Column| StoredColumn {
            name: column.name,
            sql_type: column.my_type,
            filling: Filling::of(column.expression.is_some(), false),
            is_required: column.is_required,
            comment: Some(column.comment),
        };
        let mut tables = columns::columns(session, &name.schema, Some(&name.table))?;
        let columns = tables.remove(&name.table).unwrap_or_default();
        let indexes = columns::indexes(session, &name.schema, Some(&name.table))?;
        let primary = indexes.into_values().flatten().find(|it| it.is_primary);
        let leading_key_column = primary.and_then(|it| it.columns.into_iter().next()?);
        Ok(Some(StoredTable {
            name,
            columns: columns.into_iter().map(stored).collect(),
            relation: MyRelation { leading_key_column },
        }))
    }

    fn namesakes(&self, name: &TableName) -> Result<Vec<TableName>> {
        let found = self.writer.session.rows(&format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
             WHERE {} AND LOWER(TABLE_NAME) = LOWER({}) AND TABLE_COMMENT <> '{OUR_TABLE}'",
            scope(&name.schema, None),
            literal(&name.table)
        ))?;
        let named = found
            .into_iter()
            .map(|(schema, table)| TableName { schema, table });
        Ok(named
            .filter(|it| is_alike(&it.table, &name.table))
            .collect())
    }

    /// Text that goes to a number or a time has several spellings for one value, as `01` and `1`.
    fn complete(&self, table: &mut TargetTable<MyType>, _: &TableNames) -> Result<()> {
        for column in &mut table.columns {
            let source_type = TypeName::of(&table.mapping.row.fields[column.field]);
            column.is_loose_key = column.is_key && source_type == TypeName::Text;
        }
        Ok(())
    }

    fn fitted_type(field: &Field, mapping: &TableMapping) -> String {
        let source_type = TypeName::of(field);
        let name = match TextFormat::of(field) {
            TextFormat::Boolean | TextFormat::Bit => "boolean",
            TextFormat::Integer if source_type == TypeName::SmallInt => "smallint",
            TextFormat::Integer if field.wire == Wire::Int => "int",
            TextFormat::Integer => "bigint",
            TextFormat::Float => "float",
            TextFormat::Double => "double",
            TextFormat::Decimal { scale } => match field.avro["precision"].as_u64() {
                Some(digits @ ..=65) if scale <= 30 => &format!("decimal({digits},{scale})"),
                _ => &text_type(!field.nullable, mapping),
            },
            TextFormat::Date => "date",
            // An interval can be longer than 838 hours.
            TextFormat::Clock { .. } if source_type != TypeName::Interval => "time(6)",
            // `timestamp` ends in 2038.
            TextFormat::Timestamp { .. } | TextFormat::IsoTimestamp => "datetime(6)",
            TextFormat::Bytea | TextFormat::Geometry { .. } if field.nullable => "longblob",
            TextFormat::Bytea | TextFormat::Geometry { .. } => {
                &format!("varbinary({})", key_part_bytes(mapping, KEY_BYTES))
            }
            _ if source_type == TypeName::Uuid => "varchar(36)",
            _ => &text_type(!field.nullable, mapping),
        };
        name.to_owned()
    }

    fn column_sql(&self, column: &WantedColumn) -> String {
        self.column_as(column, &column.declared)
    }

    /// On another connection, so that the cycle goes on.
    fn create(
        &self,
        WantedTable { name, .. }: &WantedTable,
        body: &str,
        _: &[WantedColumn],
    ) -> Result<()> {
        let session = self.writer.session.open_another()?;
        let exists = "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = ";
        let exists = exists.to_owned() + &literal(&name.schema);
        if session.rows::<u8>(&exists)?.is_empty() {
            session.run(&format!("CREATE DATABASE {}", identifier(&name.schema)))?;
        }
        let name = qualified(name);
        let options = format!("ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT '{OUR_TABLE}'");
        let create = |body: &str| session.run(&format!("CREATE TABLE {name} ({body}) {options}"));
        match create(body) {
            Err(failure) if NEEDS_PRIMARY_KEY.contains(&failure.number()) => {
                Ok(create(&format!("{body}, {ROW_NUMBER} {ROW_NUMBER_TYPE}"))?)
            }
            created => Ok(created?),
        }
    }

    fn alter(&self, wanted: &WantedTable, alteration: &Alteration<MyType>) -> Result<()> {
        let name = &wanted.name;
        let session = self.leave_transaction()?;
        let table = qualified(name);
        let alter = |change: String| session.run(&format!("ALTER TABLE {table} {change}"));
        if !alteration.added.is_empty() {
            let add = |column| format!("ADD COLUMN {}", self.column_sql(column));
            alter(list(alteration.added.iter().map(add)))?;
        }
        for (column, new) in &alteration.retyped {
            let modify = |to: &str| alter(format!("MODIFY {}", self.column_as(new, to)));
            // A replica's rounded rows have events of their own. A history's old versions do not.
            let new_type = MyType::parse(&new.declared, None);
            let may_convert = !wanted.keeps_past() || widens(&column.sql_type, &new_type);
            match may_convert.then(|| modify(&new.declared)) {
                Some(Ok(())) => {}
                Some(Err(it)) if it.error.kind.is_transient() => return Err(it.error),
                // Text holds both the old values and the new.
                _ => modify(&text_type(new.is_required, wanted.mapping))?,
            }
            tracing::info!("column {} of {name} has a new type", ident(&column.name));
        }
        self.resume_transaction()
    }

    fn drop_columns(&self, table: &TableName, columns: &[&str]) -> Result<()> {
        let drop = |name: &&str| format!("DROP COLUMN {}", identifier(name));
        let drops = list(columns.iter().map(drop));
        let session = self.leave_transaction()?;
        session.run(&format!("ALTER TABLE {} {drops}", qualified(table)))?;
        self.resume_transaction()?;
        Ok(())
    }
}

impl MySqlSchema<'_> {
    /// The named lock outlasts the transaction, so the position stays as it was read.
    fn leave_transaction(&self) -> Result<&Session> {
        self.writer.session.run("ROLLBACK")?;
        Ok(&self.writer.session)
    }

    fn resume_transaction(&self) -> Result<()> {
        if self.writer.transaction.has_written {
            let cause =
                "it had to be altered, which ends a transaction; the cycle is written again";
            return Err(Kind::Conflict.error(cause));
        }
        self.writer.start_writing()
    }

    /// Text gets the collation that holds no two values equal.
    fn column_as(&self, column: &WantedColumn, declared: &str) -> String {
        let mut sql = format!("{} {declared}", identifier(&column.name));
        if MyType::parse(declared, None).family == Family::Text {
            let exact = if self.writer.session.is_mariadb {
                MARIADB_EXACT
            } else {
                MYSQL_EXACT
            };
            sql += &format!(" CHARACTER SET utf8mb4 COLLATE {exact}");
        }
        if let Some(comment) = &column.comment {
            sql += &format!(" COMMENT {}", literal(comment));
        }
        sql
    }
}

/// A table's name as the server has it, which may fold its letters, and the table's engine.
pub(super) fn engine(
    session: &Session,
    schema: &str,
    table: &str,
) -> Result<Option<(TableName, String)>> {
    let found = session.rows(&format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, COALESCE(ENGINE, TABLE_TYPE)
         FROM information_schema.TABLES WHERE {}",
        scope(schema, Some(table))
    ))?;
    let named = |(schema, table, engine)| (TableName { schema, table }, engine);
    Ok(found.into_iter().next_back().map(named))
}

fn widens(old: &MyType, new: &MyType) -> bool {
    let whole_digits = |number: &MyType| number.length.saturating_sub(number.scale.into());
    match (old.family, new.family) {
        (Family::Integer { bytes: old }, Family::Integer { bytes: new }) => old <= new,
        (Family::Decimal, Family::Decimal) => {
            old.scale <= new.scale && whole_digits(old) <= whole_digits(new)
        }
        (old, new) => old == Family::Date && new == Family::DateTime,
    }
}

fn text_type(is_key: bool, mapping: &TableMapping) -> String {
    if is_key {
        format!("varchar({})", key_part_bytes(mapping, KEY_BYTES) / 4)
    } else {
        "longtext".to_owned()
    }
}
