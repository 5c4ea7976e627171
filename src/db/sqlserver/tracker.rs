//! The tracker: one trigger on each tracked table, and a table of keys in each of their schemas.
//!
//! Invariant: a trigger's name is a hash of all that its body depends on, so a renamed table or a
//! changed key reads as a missing trigger. The application notices nothing: its row counts and
//! `@@IDENTITY` stay, and since table and tracker have one owner it needs no permission. A trigger
//! outlives the renaming of a key's column, and then records entries without a key, which cost a
//! sweep. Names, columns and the spelling of keys are a format, of version 1.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::catalog::Native;
use super::objects::{self, ObjectId};
use super::quote::{collate, identifier, literal, qualified};
use super::session::Session;
use super::values::types::{Family, MsType};
use crate::config::TableName;
use crate::db::catalogs::{members, tracked, tracker_function, tracker_of, tracker_prefix};
pub(super) use crate::db::rowwise::tracker::table;
use crate::db::rowwise::tracker::{KEY_PARTS, check_key};
use crate::db::rowwise::{SqlType, joined, list};
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::plan::catalog::Catalog;
use crate::plan::dialect::Tracker;

pub(super) const OUTPUT_WARNING: &str = "SQL Server refuses OUTPUT without INTO on a table that \
                                         has a trigger. Entity Framework Core uses it unless it \
                                         is told of the trigger";

/// A row in a trigger, with a NULL for each key column. It answers to names that the table lost.
const STAND_IN: &str = "strandline_stand_in";

/// One of the connector's triggers.
#[derive(Deserialize)]
pub(super) struct Trigger {
    pub(super) name: String,
    pub(super) id: ObjectId,
    pub(super) table: ObjectId,
    pub(super) is_disabled: bool,
    pub(super) modified: Option<String>,
    /// The trigger's body has no [`STAND_IN`].
    pub(super) is_brittle: bool,
}

pub(super) fn state(connector: &str, tracked: &Table, catalog: &Catalog) -> Tracker {
    let key: String = kept_key(tracked).map(|part| format!("\0{part}")).collect();
    let function = tracker_function(connector, &(tracked.label.clone() + &key));
    let table = table(connector, &tracked.name.schema);
    Tracker {
        usable: Native::of(catalog).trackers.contains(&table)
            && tracked.key_fields().len() <= KEY_PARTS,
        triggered: members(tracked).any(|member| member.trackers.contains(&function)),
        // Bulk loads, truncation and switched partitions fire no trigger.
        can_be_bypassed: true,
        table,
        function,
    }
}

fn kept_key(tracked: &Table) -> impl Iterator<Item = String> {
    tracked
        .key_columns()
        .map(|column| kept(&identifier(&column.name), &MsType::of(&column.data_type)))
}

/// The tracker's columns for a table's key.
fn places(tracked: &Table) -> impl Iterator<Item = String> {
    tracked.key_columns().zip(1..).map(|(column, place)| {
        match MsType::of(&column.data_type).family {
            Family::Binary | Family::Version => format!("b{place}"),
            _ => format!("k{place}"),
        }
    })
}

/// A key's part as bytes or as exact text, in a form that the application's settings do not change.
fn kept(column: &str, ms_type: &MsType) -> String {
    match ms_type.family {
        Family::Real | Family::Float => {
            format!("CONVERT(nvarchar(max), CAST({column} AS float), 3)")
        }
        Family::Decimal if ms_type.name.ends_with("money") => {
            format!("CAST(CAST({column} AS decimal(19,4)) AS nvarchar(max))")
        }
        Family::DateTime => format!(
            "CAST(CAST({column} AS datetime2({})) AS nvarchar(max))",
            ms_type.scale
        ),
        Family::Binary | Family::Version => format!("CAST({column} AS varbinary(max))"),
        _ => format!("CAST({column} AS nvarchar(max))"),
    }
}

/// The way back, to a value that the column's index can look up.
fn restored(part: &str, ms_type: &MsType) -> String {
    let cast = |value: &str| format!("CAST({value} AS {})", ms_type.declared);
    match (ms_type.family, ms_type.collation.as_deref().map(collate)) {
        (Family::DateTime, _) => cast(&format!("CAST({part} AS datetime2({}))", ms_type.scale)),
        (Family::Binary | Family::Version, _) => part.to_owned(),
        (_, Some(collation)) if ms_type.is_double_byte() => {
            format!("CAST({part} AS nvarchar(4000)) {collation}")
        }
        (_, Some(collation)) => cast(&format!("{part} {collation}")),
        _ => cast(part),
    }
}

fn is_its_entry(tracked: &Table) -> String {
    let function = tracker_of(tracked).map_or("", |tracker| &tracker.function);
    format!("source = {}", literal(function))
}

/// The tracker's rows for one table, for a `FROM` clause.
pub(super) fn entries(tracked: &Table) -> String {
    let tracker = tracker_of(tracked).map(|tracker| qualified(&tracker.table));
    tracker.unwrap_or_default() + " WHERE " + &is_its_entry(tracked)
}

/// A condition: some write was recorded while a column of the key had another name.
pub(super) fn has_lost_a_key(tracked: &Table) -> String {
    let nulls = places(tracked).map(|place| format!("{place} IS NULL"));
    let is_lost = joined(nulls, " OR ");
    let entries = entries(tracked);
    format!("EXISTS (SELECT 1 FROM {entries} AND ({is_lost}))")
}

/// A query for the tracked keys, under the names of their columns.
pub(super) fn keys(tracked: &Table) -> String {
    let columns = tracked.key_columns().zip(places(tracked));
    let parts = columns.map(|(column, place)| {
        // The server may convert before it applies `WHERE`, and other tables' types differ.
        let own = format!("(CASE WHEN {} THEN {place} END)", is_its_entry(tracked));
        let value = restored(&own, &MsType::of(&column.data_type));
        format!("{value} AS {}", identifier(&column.name))
    });
    format!("SELECT {} FROM {}", list(parts), entries(tracked))
}

pub(super) fn triggers(
    session: &Session,
    connector: &str,
    tables: &[ObjectId],
) -> Result<Vec<Trigger>> {
    let mut all: Vec<Trigger> = session.rows(&format!(
        "SELECT name, object_id, parent_id, is_disabled, modify_date,
                CAST(CASE CHARINDEX('{STAND_IN}', OBJECT_DEFINITION(object_id)) WHEN 0 THEN 1 \
                ELSE 0 END AS bit)
         FROM sys.triggers WHERE {} ORDER BY name",
        objects::is_among("parent_id", tables)
    ))?;
    all.retain(|trigger| trigger.name.starts_with(&tracker_prefix(connector)));
    Ok(all)
}

/// Drops all the connector's triggers, and its tables but those that are kept.
pub(super) fn removal(
    session: &Session,
    connector: &str,
    kept: &BTreeSet<&TableName>,
) -> Result<String> {
    let visible = objects::all(session)?;
    let schemas = BTreeMap::from_iter(visible.iter().map(|(name, it)| (it.id, &name.schema)));
    let triggers = triggers(session, connector, &Vec::from_iter(schemas.keys().copied()))?
        .into_iter()
        .filter_map(|trigger| {
            let name = TableName {
                schema: (*schemas.get(&trigger.table)?).clone(),
                table: trigger.name,
            };
            Some(format!("DROP TRIGGER IF EXISTS {};\n", qualified(&name)))
        });
    let tables = visible
        .keys()
        .filter(|name| **name == table(connector, &name.schema) && !kept.contains(name));
    Ok(triggers
        .chain(tables.map(|name| format!("DROP TABLE IF EXISTS {};\n", qualified(name))))
        .collect())
}

pub(super) fn installation(
    session: &Session,
    connector: &str,
    tables: &[Table],
    reader: &str,
) -> Result<String> {
    let tracked = tracked(tables);
    let trackers: BTreeSet<_> = tracked.iter().map(|(_, state)| &state.table).collect();
    let mut script = format!("-- {OUTPUT_WARNING}.\n");
    script += &stop_for_entity_framework(session, &tracked)?;
    script += &removal(session, connector, &trackers)?;
    let part = |place| format!("k{place} nvarchar(max) NULL, b{place} varbinary(max) NULL");
    let parts = list((1..=KEY_PARTS).map(part));
    for tracker in trackers.into_iter().map(qualified) {
        script += &format!(
            "IF OBJECT_ID({}) IS NULL CREATE TABLE {tracker} (\n    \
                 source nvarchar(64) NOT NULL, id uniqueidentifier NOT NULL DEFAULT NEWID(),\n    \
                 {parts},\n    \
                 PRIMARY KEY (source, id));\n\
             GRANT SELECT, DELETE ON {tracker} TO {};\n",
            literal(&tracker),
            identifier(reader)
        );
    }
    for (table, state) in tracked {
        check_key(table)?;
        check_owner(session, table)?;
        let name = identifier(&table.name.schema) + "." + &identifier(&state.function);
        let trigger = literal(&trigger(&name, table, state));
        script += &format!("DROP TRIGGER IF EXISTS {name};\nEXEC ({trigger});\n");
    }
    Ok(script)
}

fn trigger(name: &str, tracked: &Table, state: &Tracker) -> String {
    let stand_ins = tracked
        .key_columns()
        .map(|it| format!("CAST(NULL AS nvarchar(1)) AS {}", identifier(&it.name)));
    let parts = kept_key(tracked).zip(places(tracked));
    let parts = list(parts.map(|(part, place)| format!("{part} AS {place}")));
    format!(
        "CREATE TRIGGER {name} ON {} AFTER INSERT, UPDATE, DELETE AS\n    \
             SET NOCOUNT ON;\n    \
             INSERT INTO {} (source, {})\n    \
             SELECT '{}', written.* FROM (SELECT {}) {STAND_IN} CROSS APPLY (\n        \
                 SELECT {parts} FROM inserted UNION ALL\n        \
                 SELECT {parts} FROM deleted) written;",
        qualified(&tracked.name),
        qualified(&state.table),
        list(places(tracked)),
        state.function,
        list(stand_ins)
    )
}

/// A statement that ends the script, if a first trigger is likely to fail the application's writes.
fn stop_for_entity_framework(session: &Session, tracked: &[(&Table, &Tracker)]) -> Result<String> {
    let is_its_history =
        |name: &TableName| name.table.eq_ignore_ascii_case("__EFMigrationsHistory");
    if !objects::all(session)?.keys().any(is_its_history) {
        return Ok(String::new());
    }
    for (table, _) in tracked {
        let has_trigger = format!(
            "EXISTS (SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID({}) \
             AND is_disabled = 0)",
            literal(&qualified(&table.name))
        );
        if !session.holds(&has_trigger)? {
            let refusal = format!(
                "Entity Framework Core uses this database, and its writes to {} would fail once \
                 that has a trigger. Declare HasTrigger for each tracked table, \
                 and then run the script of `tracker install --sql` without its THROW",
                table.name
            );
            return Ok(format!("THROW 50000, {}, 1;\n", literal(&refusal)));
        }
    }
    Ok(String::new())
}

fn check_owner(session: &Session, table: &Table) -> Result<()> {
    let name = qualified(&table.name);
    let has_own = format!(
        "EXISTS (SELECT 1 FROM sys.tables WHERE object_id = OBJECT_ID({}) \
         AND principal_id IS NOT NULL)",
        literal(&name)
    );
    if session.holds(&has_own)? {
        return Err(table.at_fault(Kind::Fatal.error(format!(
            "its owner is not its schema's, so a trigger would fail the application's writes; \
             run ALTER AUTHORIZATION ON {name} TO SCHEMA OWNER, or use another method"
        ))));
    }
    Ok(())
}
