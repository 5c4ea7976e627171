//! Finds a target table, creates it, or gives it its missing columns.
//!
//! Invariant: a statement that defines a table commits, so none runs in a transaction that has written. Nothing is
//! dropped, only columns with our comment change their type, and no text of a schema's reaches SQL as a type.

use std::rc::Rc;

use super::{MySqlTarget, Table};
use crate::config::{TableName, ident};
use crate::db::mysql::columns::{self, Column, scope};
use crate::db::mysql::quote::{identifier, list, literal, qualified};
use crate::db::mysql::values::types::{Family, MARIADB_EXACT, MYSQL_EXACT, MyType};
use crate::db::rowwise::is_same_name;
use crate::db::rowwise::write::table::{Filling, StoredColumn, check_mark};
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::{OUR_COLUMN, OUR_TABLE, TableMapping, column_name};

/// What InnoDB allows a key, less room for its parts that are not text.
const KEY_BYTES: usize = 2800;
/// The errors of `sql_require_primary_key`, and of MariaDB's `innodb_force_primary_key`.
const NEEDS_PRIMARY_KEY: [u16; 2] = [3750, 1173];
/// For a table without a key, on such a server.
const ROW_NUMBER: &str = "strandline_row BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY";

impl MySqlTarget {
    pub(super) fn find_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table>>> {
        if let Some(table) = self.transaction.tables.get(&mapping.ids) {
            return Ok(Some(table.clone()));
        }
        let Some((name, columns)) = self.describe(&self.name_for(mapping)?)? else { return Ok(None) };
        let stored = |column: Column| StoredColumn {
            filling: if column.expression.is_some() { Filling::Generated } else { Filling::Written },
            name: column.name,
            sql_type: column.my_type,
        };
        let columns: Vec<_> = columns.into_iter().map(stored).collect();
        let table = Rc::new(
            Table::new(name, &columns, mapping, self.settings.history).map_err(|error| error.about(&mapping.table))?,
        );
        self.transaction.tables.insert(mapping.ids, table.clone());
        Ok(Some(table))
    }

    /// Tables go to the database that the URL names, unless `--schema` names another.
    fn name_for(&self, mapping: &TableMapping) -> Result<TableName> {
        let TableName { schema, table } = &mapping.table;
        let default_schema = &self.session.address.login.database;
        let is_placed = *schema != mapping.source.schema || schema == default_schema;
        let namesake = self.transaction.published.iter().find(|other| other.table == *table && other.schema != *schema);
        if let Some(other) = namesake.filter(|_| !is_placed) {
            return Err(Kind::Config.error(format!(
                "{} and {other} could both go to the database {}; give --schema {}=DATABASE",
                mapping.table,
                ident(default_schema),
                ident(schema)
            )));
        }
        let suffix = if self.settings.history { "_history" } else { "" };
        Ok(TableName {
            schema: if is_placed { schema } else { default_schema }.clone(),
            table: format!("{table}{suffix}"),
        })
    }

    /// The name as the server has it, which may fold its letters, and the engine.
    pub(super) fn engine(&self, name: &TableName) -> Result<Option<(TableName, String)>> {
        let scope = scope(&name.schema, Some(&name.table));
        let query = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, COALESCE(ENGINE, TABLE_TYPE) FROM information_schema.TABLES WHERE {scope}"
        );
        Ok(self.session.rows(&query)?.pop().map(|(schema, table, engine)| (TableName { schema, table }, engine)))
    }

    fn describe(&self, name: &TableName) -> Result<Option<(TableName, Vec<Column>)>> {
        let Some((name, engine)) = self.engine(name)? else { return Ok(None) };
        if engine != "InnoDB" {
            return Err(Kind::Fatal.error(format!(
                "{name} is of the kind {engine}, and a cycle must be undone as a whole; make it a table with ENGINE = InnoDB"
            )));
        }
        let columns = columns::columns(&self.session, &name.schema, Some(&name.table))?.remove(&name.table);
        Ok(Some((name, columns.unwrap_or_default())))
    }

    /// Only the latest shape may change a column's type.
    pub(super) fn provide_table(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<Rc<Table>> {
        let name = self.name_for(mapping)?;
        let found = self.describe(&name)?;
        let present = found.as_ref().map_or(&[][..], |(_, columns)| columns);
        let mut missing = Vec::new();
        let mut retyped = Vec::new();
        for field in &mapping.row.fields {
            let column = column_name(field, self.settings.history);
            let wanted = type_for(field, mapping);
            match find(present, &column) {
                None => missing.push(self.definition(&column, &wanted, &wanted)),
                Some(ours) if is_latest && ours.comment.strip_prefix(OUR_COLUMN).is_some_and(|it| it != wanted) => {
                    retyped.push((ours, wanted, text_for(field, mapping)));
                }
                Some(_) => {}
            }
        }
        if let Some(column) = &mapping.soft_delete {
            check_mark(mapping, &name)?;
            missing.extend(find(present, column).is_none().then(|| format!("{} datetime(6)", identifier(column))));
        }
        let provided = match &found {
            None => self.create(&name, mapping, missing),
            Some(_) if missing.is_empty() && retyped.is_empty() => Ok(()),
            Some(_) => self.alter(&name, missing, &retyped),
        };
        provided.map_err(|error| error.about(&name))?;
        self.find_table(mapping)?.ok_or_else(|| Kind::Conflict.error(format!("{name} was dropped meanwhile")))
    }

    /// Text gets the collation that holds no two values equal.
    fn definition(&self, column: &str, declared: &str, wanted: &str) -> String {
        let exact = if self.session.is_mariadb { MARIADB_EXACT } else { MYSQL_EXACT };
        let is_text = MyType::parse(declared, None).family == Family::Text;
        let collation = if is_text { format!(" CHARACTER SET utf8mb4 COLLATE {exact}") } else { String::new() };
        format!("{} {declared}{collation} COMMENT {}", identifier(column), literal(&format!("{OUR_COLUMN}{wanted}")))
    }

    /// On a connection of its own, so that the cycle goes on.
    fn create(&self, name: &TableName, mapping: &TableMapping, mut parts: Vec<String>) -> Result<()> {
        let history = self.settings.history;
        let mut key: Vec<_> = mapping.key.fields.iter().map(|field| identifier(&column_name(field, history))).collect();
        if history {
            parts.push("valid_from datetime(6) NOT NULL, valid_to datetime(6), is_current boolean NOT NULL".to_owned());
            key.push("valid_from".to_owned());
        }
        parts.extend((!mapping.is_keyless()).then(|| format!("PRIMARY KEY ({})", list(key))));
        let session = self.session.open_another()?;
        let exists = format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}", literal(&name.schema));
        if session.rows::<u8>(&exists)?.is_empty() {
            session.run(&format!("CREATE DATABASE {}", identifier(&name.schema)))?;
        }
        let create = |parts: &str| {
            let name = qualified(name);
            session.run(&format!(
                "CREATE TABLE {name} ({parts}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT '{OUR_TABLE}'"
            ))
        };
        let parts = list(parts);
        match create(&parts) {
            Err(failure) if NEEDS_PRIMARY_KEY.contains(&failure.code()) => create(&format!("{parts}, {ROW_NUMBER}"))?,
            created => created?,
        }
        tracing::info!("created {name}");
        Ok(())
    }

    /// `retyped` has each column with its new type, and the text that holds both where old values do not fit that.
    fn alter(&mut self, name: &TableName, missing: Vec<String>, retyped: &[(&Column, String, String)]) -> Result<()> {
        // The subscribers' lock outlasts the transaction, so the position stays as it was read.
        self.session.run("ROLLBACK")?;
        let alter = |change: String| self.session.run(&format!("ALTER TABLE {} {change}", qualified(name)));
        if !missing.is_empty() {
            alter(list(missing.iter().map(|column| format!("ADD COLUMN {column}"))))?;
        }
        for (column, wanted, text) in retyped {
            let modify = |to: &str| alter(format!("MODIFY {}", self.definition(&column.name, to, wanted)));
            // A replica's rows that the change rounds have events of their own. A history's old versions have none.
            let may_convert = !self.settings.history || widens(&column.my_type, &MyType::parse(wanted, None));
            match may_convert.then(|| modify(wanted)) {
                Some(Ok(())) => {}
                Some(Err(failure)) if failure.error.kind.is_transient() => return Err(failure.error),
                _ => modify(text)?,
            }
            tracing::info!("column {} of {name} has a new type", ident(&column.name));
        }
        if self.transaction.has_written {
            return Err(
                Kind::Conflict.error("it had to be altered, which ends a transaction; the cycle is written again")
            );
        }
        self.transaction.tables.retain(|_, table| table.name != *name);
        self.start_writing()
    }
}

fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| is_same_name(&column.name, name))
}

fn widens(old: &MyType, new: &MyType) -> bool {
    let whole_digits = |number: &MyType| number.length.saturating_sub(number.scale.into());
    match (old.family, new.family) {
        (Family::Integer { bytes: old }, Family::Integer { bytes: new }) => old <= new,
        (Family::Decimal, Family::Decimal) => old.scale <= new.scale && whole_digits(old) <= whole_digits(new),
        (old, new) => old == Family::Date && new == Family::DateTime,
    }
}

/// A type that holds the field's values.
fn type_for(field: &Field, mapping: &TableMapping) -> String {
    let source_type = field.sql_type.as_deref().unwrap_or_default();
    let name = match TextFormat::of(field) {
        TextFormat::Boolean | TextFormat::Bit => "boolean",
        TextFormat::Integer if source_type == "smallint" => "smallint",
        TextFormat::Integer if field.wire == Wire::Int => "int",
        TextFormat::Integer => "bigint",
        TextFormat::Float => "float",
        TextFormat::Double => "double",
        TextFormat::Decimal { scale: scale @ ..=30 } => match field.avro["precision"].as_u64() {
            Some(digits @ ..=65) => return format!("decimal({digits},{scale})"),
            _ => return text_for(field, mapping),
        },
        TextFormat::Date => "date",
        // An interval can be longer than 838 hours.
        TextFormat::Clock { .. } if source_type != "interval" => "time(6)",
        // `timestamp` ends in 2038.
        TextFormat::Timestamp { .. } | TextFormat::IsoTimestamp => "datetime(6)",
        TextFormat::Bytea | TextFormat::Geometry { .. } if field.nullable => "longblob",
        TextFormat::Bytea | TextFormat::Geometry { .. } => return format!("varbinary({})", key_part_bytes(mapping)),
        _ if source_type == "uuid" => "varchar(36)",
        _ => return text_for(field, mapping),
    };
    name.to_owned()
}

fn text_for(field: &Field, mapping: &TableMapping) -> String {
    if field.nullable { "longtext".to_owned() } else { format!("varchar({})", key_part_bytes(mapping) / 4) }
}

fn key_part_bytes(mapping: &TableMapping) -> usize {
    KEY_BYTES / mapping.key.fields.iter().filter(|field| !matches!(field.wire, Wire::Int | Wire::Long)).count().max(1)
}
