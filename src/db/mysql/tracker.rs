//! The tracker: one table of keys, three triggers on each tracked table, and a function that lists those.
//!
//! Invariant: a trigger's name is a hash of all that its body depends on, so a renamed table or a changed key reads as a
//! missing trigger. Keys are kept as bytes, so that no change of a column's type can make the application's writes fail.
//! Names, columns and the spelling of keys are a format, of version 1.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::catalog::Native;
use super::quote::{account, identifier, joined, list, literal, qualified};
use super::session::Session;
use super::values::types::{Family, MyType};
use crate::config::TableName;
use crate::db::rowwise::SqlType;
use crate::db::rowwise::tracker::{KEY_PARTS, check_key, prefix, table};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::Catalog;
use crate::plan::dialect::Tracker;

const OPERATIONS: [(&str, &[&str]); 3] = [("INSERT", &["NEW"]), ("UPDATE", &["OLD", "NEW"]), ("DELETE", &["OLD"])];

/// One of the connector's triggers.
pub(super) struct Trigger {
    pub(super) name: String,
    pub(super) table: TableName,
    pub(super) created: String,
}

/// Only those who may create a table's triggers see them, so this function looks with the installer's rights.
fn lister(connector: &str, home: &str) -> String {
    qualified(&TableName { schema: home.to_owned(), table: format!("{}_triggers", prefix(connector)) })
}

fn trigger_name(function: &str, operation: &str) -> String {
    format!("{function}_{}", operation.to_lowercase())
}

pub(super) fn state(connector: &str, tracked: &Table, catalog: &Catalog) -> Tracker {
    let key =
        tracked.key_columns().map(|column| format!("\0{}", kept(&column.name, &MyType::of(&column.data_type), "")));
    let definition = tracked.label.clone() + &key.collect::<String>();
    let function = format!("{}_v1_{:016x}", prefix(connector), xxh3_64(definition.as_bytes()));
    let members = tracked.source.relation.iter().flat_map(|relation| &relation.members);
    let installed: Vec<_> = members.flat_map(|member| &member.trackers).collect();
    Tracker {
        table: table(connector, &Native::of(catalog).home),
        usable: catalog.tracker_usable && tracked.key_fields().len() <= KEY_PARTS,
        triggered: OPERATIONS.iter().all(|(operation, _)| installed.contains(&&trigger_name(&function, operation))),
        can_be_bypassed: true,
        function,
    }
}

/// A key's part as a trigger keeps it, in a form that the application's settings do not change.
fn kept(column: &str, my_type: &MyType, row: &str) -> String {
    let value = format!("{row}.{}", identifier(column));
    match my_type.family {
        Family::Integer { .. } | Family::Decimal | Family::Year | Family::Bit => format!("CONCAT({value} + 0)"),
        Family::Float | Family::Double => format!("CONCAT(CAST({value} AS DOUBLE))"),
        Family::Timestamp => format!("CONCAT(UNIX_TIMESTAMP({value}))"),
        Family::Binary | Family::Geometry => value,
        _ => format!("CONVERT({value} USING utf8mb4)"),
    }
}

/// The way back, to a value that the column's index can look up.
fn restored(part: &str, my_type: &MyType) -> String {
    let text = format!("CONVERT({part} USING utf8mb4)");
    let cast = |to: &str| format!("CAST({text} AS {to})");
    match (my_type.family, &my_type.collation) {
        (Family::Integer { .. }, _) if !my_type.is_unsigned => cast("SIGNED"),
        (Family::Integer { .. } | Family::Year | Family::Bit, _) => cast("UNSIGNED"),
        (Family::Decimal, _) => cast(&format!("DECIMAL({}, {})", my_type.length, my_type.scale)),
        (Family::Float | Family::Double, _) => cast("DOUBLE"),
        (Family::Date, _) => cast("DATE"),
        (Family::Time, _) => cast("TIME(6)"),
        (Family::DateTime, _) => cast("DATETIME(6)"),
        (Family::Timestamp, _) => format!("FROM_UNIXTIME({})", cast("DECIMAL(20, 6)")),
        (Family::Binary | Family::Geometry, _) => part.to_owned(),
        (_, Some(collation)) => {
            let character_set = identifier(collation.split('_').next().unwrap_or_default());
            format!("CONVERT({text} USING {character_set}) COLLATE {}", identifier(collation))
        }
        (_, None) => text,
    }
}

/// The tracker's rows for one table, for a `FROM` clause.
pub(super) fn entries(tracked: &Table) -> String {
    let entries =
        |tracker: &Tracker| format!("{} WHERE source = {}", qualified(&tracker.table), literal(&tracker.function));
    tracked.source.tracker.as_ref().map(entries).unwrap_or_default()
}

/// A query for the tracked keys, under the names of their columns.
pub(super) fn keys(tracked: &Table) -> String {
    let parts = tracked.key_columns().zip(1..).map(|(column, place)| {
        format!("{} AS {}", restored(&format!("k{place}"), &MyType::of(&column.data_type)), identifier(&column.name))
    });
    format!("SELECT {} FROM {}", list(parts), entries(tracked))
}

/// A query for one text, with a line for each of the connector's triggers in these databases, or in all.
fn listing(connector: &str, databases: &[Option<&str>]) -> String {
    let in_database = |database: &Option<&str>| {
        format!(
            "SELECT CONCAT_WS(' ', TRIGGER_NAME, HEX(EVENT_OBJECT_SCHEMA), HEX(EVENT_OBJECT_TABLE), UNIX_TIMESTAMP(CREATED)) AS line\n    \
             FROM information_schema.TRIGGERS WHERE {}LEFT(TRIGGER_NAME, 19) = '{}'",
            database.map(|name| format!("EVENT_OBJECT_SCHEMA = {} AND ", literal(name))).unwrap_or_default(),
            prefix(connector)
        )
    };
    format!(
        "SELECT GROUP_CONCAT(line) FROM (\n    {}) t",
        joined(databases.iter().map(in_database), "\n    UNION ALL ")
    )
}

fn parse(listed: Option<String>) -> Vec<Trigger> {
    let trigger = |line: &str| {
        let [name, schema, table, created] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let [schema, table] = [schema, table].map(|name: &str| String::from_utf8(hex::decode(name).ok()?).ok());
        Some(Trigger {
            name: name.to_owned(),
            table: TableName { schema: schema?, table: table? },
            created: created.to_owned(),
        })
    };
    listed.unwrap_or_default().split(',').filter_map(trigger).collect()
}

/// None, if the function is missing.
pub(super) fn triggers(session: &Session, connector: &str) -> Result<Vec<Trigger>> {
    match session.row(&format!("SELECT {}()", lister(connector, &session.address.login.database))) {
        Err(failure) if failure.is_denied_or_missing() || failure.code() == 1449 => Ok(Vec::new()),
        listed => Ok(parse(listed?)),
    }
}

pub(super) fn is_usable(session: &Session, connector: &str) -> Result<bool> {
    session
        .may_run(&format!("DELETE FROM {} WHERE id = 0", qualified(&table(connector, &session.address.login.database))))
}

/// Statements that drop all the connector's triggers but those named.
fn drop_others(session: &Session, connector: &str, wanted: &BTreeSet<(&str, String)>) -> Result<String> {
    let visible = parse(session.row(&listing(connector, &[None]))?);
    let all = visible.into_iter().chain(triggers(session, connector)?);
    let others = all.filter(|it| !wanted.contains(&(it.table.schema.as_str(), it.name.clone())));
    let drop =
        |it: Trigger| format!("DROP TRIGGER IF EXISTS {}.{};\n", identifier(&it.table.schema), identifier(&it.name));
    Ok(others.map(drop).collect::<BTreeSet<_>>().into_iter().collect())
}

/// No trigger is ever without the table that it writes.
pub(super) fn install(session: &Session, connector: &str, tables: &[Table], reader: &str) -> Result<String> {
    let home = &session.address.login.database;
    let (tracker, lister, reader) = (qualified(&table(connector, home)), lister(connector, home), account(reader));
    let parts = list((1..=KEY_PARTS).map(|place| format!("k{place} LONGBLOB")));
    let mut script = format!(
        "CREATE TABLE IF NOT EXISTS {tracker} (\n    \
             id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY, source VARBINARY(64) NOT NULL,\n    {parts},\n    KEY (source)\n\
         ) ENGINE = InnoDB COMMENT = 'Strandline tracker, version 1';\n"
    );
    let mut wanted = BTreeSet::new();
    for (tracked, state) in tables.iter().filter_map(|table| Some((table, table.source.tracker.as_ref()?))) {
        check_key(tracked)?;
        let places = list((1..=tracked.key_fields().len()).map(|place| format!("k{place}")));
        let entry = |row: &&str| {
            let key = tracked.key_columns().map(|column| kept(&column.name, &MyType::of(&column.data_type), row));
            format!("({}, {})", literal(&state.function), list(key))
        };
        for (operation, rows) in OPERATIONS {
            let name = trigger_name(&state.function, operation);
            let trigger = format!("{}.{}", identifier(&tracked.name.schema), identifier(&name));
            // After a swap, a trigger of this name is on the old table.
            script += &format!(
                "DROP TRIGGER IF EXISTS {trigger};\n\
                 CREATE TRIGGER {trigger} AFTER {operation} ON {} FOR EACH ROW\n    \
                     INSERT INTO {tracker} (source, {places}) VALUES {};\n",
                qualified(&tracked.name),
                list(rows.iter().map(entry))
            );
            wanted.insert((tracked.name.schema.as_str(), name));
        }
    }
    let databases: BTreeSet<_> = wanted.iter().map(|(database, _)| Some(*database)).collect();
    Ok(format!(
        "{script}{}DROP FUNCTION IF EXISTS {lister};\n\
         CREATE FUNCTION {lister}() RETURNS LONGTEXT CHARACTER SET ascii READS SQL DATA SQL SECURITY DEFINER\n\
         RETURN ({});\n\
         GRANT SELECT, DELETE ON {tracker} TO {reader};\n\
         GRANT EXECUTE ON FUNCTION {lister} TO {reader};",
        drop_others(session, connector, &wanted)?,
        listing(connector, &Vec::from_iter(databases)),
    ))
}

pub(super) fn remove(session: &Session, connector: &str) -> Result<String> {
    let home = &session.address.login.database;
    Ok(format!(
        "{}DROP FUNCTION IF EXISTS {};\nDROP TABLE IF EXISTS {};",
        drop_others(session, connector, &BTreeSet::new())?,
        lister(connector, home),
        qualified(&table(connector, home))
    ))
}
