//! The tracker: tables of keys and of lapses, three triggers a table, and a function to list those.
//!
//! Invariant: a write is recorded, or its table reads as untracked. A trigger's name is a hash of
//! all that its body depends on, so a renamed table or a changed key reads as a missing trigger. A
//! trigger that fails lets the write pass and records a lapse, which stands until a snapshot that
//! saw it has been published. Names and columns are a format, of version 2. Version 1 has the same
//! entries, no lapses, and triggers that can fail.

mod keys;
pub(super) mod script;

use std::collections::BTreeSet;

use super::catalog::Native;
use super::quote::{identifier, joined, list, literal, qualified};
use super::session::Session;
use super::values::types::MyType;
use crate::config::TableName;
use crate::db::catalogs::{members, tracker_function, tracker_of, tracker_prefix};
use crate::db::rowwise::SqlType;
use crate::db::rowwise::tracker::{KEY_PARTS, is_tracker, table};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::Catalog;
use crate::plan::dialect::Tracker;

/// What follows the function in the names of its triggers.
const ENDINGS: [&str; 3] = ["_on_insert", "_on_update", "_on_delete"];
const ENDINGS_OF_VERSION_1: [&str; 3] = ["_insert", "_update", "_delete"];
/// A function's lapses are listed as a trigger with this ending.
const LAPSED: &str = "_lapsed";
/// No row with a longer value in its key is published, even as a hash.
const LONGEST_KEY_PART: usize = 48 << 20;

/// One of the connector's triggers.
pub(super) struct Trigger {
    pub(super) name: String,
    pub(super) table: TableName,
    pub(super) created: String,
}

/// Only those who may create triggers see them, so this function looks with its definer's rights.
fn lister(connector: &str, default_schema: &str) -> String {
    let function = format!("{}_triggers", tracker_prefix(connector));
    identifier(default_schema) + "." + &identifier(&function)
}

/// Lapses have a table of their own, since the tracker's may be what has failed.
fn lapses(tracker: &TableName) -> String {
    identifier(&tracker.schema) + "." + &identifier(&tracker.table.replace("_tracker", "_lapses"))
}

pub(super) fn is_ours(table: &str) -> bool {
    let of_lapses = table.strip_suffix("_lapses");
    is_tracker(table) || of_lapses.is_some_and(|prefix| is_tracker(&format!("{prefix}_tracker")))
}

fn function_of(trigger: &str) -> &str {
    let mut endings = ENDINGS.iter().chain(&ENDINGS_OF_VERSION_1).chain(&[LAPSED]);
    endings
        .find_map(|ending| trigger.strip_suffix(ending))
        .unwrap_or(trigger)
}

/// The names of the connector's triggers on the table.
fn installed(tracked: &Table) -> impl Iterator<Item = &String> {
    members(tracked).flat_map(|member| &member.trackers)
}

fn has_all(tracked: &Table, function: &str, endings: &[&str]) -> bool {
    endings
        .iter()
        .all(|ending| installed(tracked).any(|name| name.strip_prefix(function) == Some(ending)))
}

pub(super) fn state(connector: &str, tracked: &Table, catalog: &Catalog) -> Tracker {
    let kept = tracked
        .key_columns()
        .map(|column| keys::kept(&column.name, &MyType::of(&column.data_type), ""));
    let definition = joined(std::iter::once(tracked.label.clone()).chain(kept), "\0");
    let function = tracker_function(connector, &definition);
    let has = |endings: &[&str]| has_all(tracked, &function, endings);
    Tracker {
        table: table(connector, &Native::of(catalog).default_schema),
        usable: catalog.tracker_usable && tracked.key_fields().len() <= KEY_PARTS,
        triggered: (has(&ENDINGS) || has(&ENDINGS_OF_VERSION_1)) && !has(&[LAPSED]),
        can_be_bypassed: true,
        function,
    }
}

pub(super) fn is_of_version_1(tracked: &Table) -> bool {
    tracker_of(tracked)
        .is_some_and(|tracker| has_all(tracked, &tracker.function, &ENDINGS_OF_VERSION_1))
}

/// All that the table's triggers have recorded, those that are out of date too, for a `FROM`
/// clause. A lapse has its `id` negated.
pub(super) fn entries(tracked: &Table) -> String {
    let Some(tracker) = &tracked.source.tracker else {
        return String::new();
    };
    let mut functions: BTreeSet<_> = installed(tracked).map(|name| function_of(name)).collect();
    functions.insert(&tracker.function);
    let functions = list(functions.into_iter().map(literal));
    let recorded = format!("WHERE source IN ({functions})");
    let keys = format!("{} {recorded}", qualified(&tracker.table));
    if installed(tracked).any(|name| name.ends_with(LAPSED)) {
        let lapses = lapses(&tracker.table);
        format!("(SELECT id FROM {keys} UNION ALL SELECT -id FROM {lapses} {recorded}) e")
    } else {
        keys
    }
}

/// The tables that hold these of the [`entries`], each with their ids there.
pub(super) fn by_table(
    tracker: &Tracker,
    ids: impl Iterator<Item = i64>,
) -> [(String, Vec<i64>); 2] {
    let (of_lapses, of_keys): (Vec<_>, Vec<_>) = ids.partition(|id| *id < 0);
    let of_lapses = of_lapses.into_iter().map(i64::saturating_abs).collect();
    [
        (lapses(&tracker.table), of_lapses),
        (qualified(&tracker.table), of_keys),
    ]
}

/// A query for the tracked keys, to look their rows up.
pub(super) fn keys(tracked: &Table) -> String {
    select_keys(tracked, keys::restored)
}

/// A query for the tracked keys, as a read of keys gives them.
pub(super) fn keys_as_sent(tracked: &Table) -> String {
    select_keys(tracked, |part, my_type| {
        let sent = keys::sent(part, my_type);
        if my_type.can_be_large() {
            format!("IF(LENGTH({part}) > {LONGEST_KEY_PART}, NULL, {sent})")
        } else {
            sent
        }
    })
}

fn select_keys(tracked: &Table, select: impl Fn(&str, &MyType) -> String) -> String {
    let Some(tracker) = tracker_of(tracked) else {
        return String::new();
    };
    let parts = tracked.key_columns().zip(1..).map(|(column, place)| {
        let value = select(&format!("e.k{place}"), &MyType::of(&column.data_type));
        format!("{value} AS {}", identifier(&column.name))
    });
    let parts = list(parts);
    let table = qualified(&tracker.table);
    let function = literal(&tracker.function);
    format!("SELECT {parts} FROM {table} e WHERE e.source = {function}")
}

/// A query for one text, with a line for each of our triggers in these databases, or in all.
fn listing(connector: &str, databases: &[Option<&str>]) -> String {
    let in_database = |database: &Option<&str>| {
        format!(
            "SELECT CONCAT_WS(' ', TRIGGER_NAME, HEX(EVENT_OBJECT_SCHEMA), \
             HEX(EVENT_OBJECT_TABLE), UNIX_TIMESTAMP(CREATED)) AS line\n    \
             FROM information_schema.TRIGGERS WHERE {}LEFT(TRIGGER_NAME, 19) = '{}'",
            database
                .map(|name| format!("EVENT_OBJECT_SCHEMA = {} AND ", literal(name)))
                .unwrap_or_default(),
            tracker_prefix(connector)
        )
    };
    let lines = joined(databases.iter().map(in_database), "\n    UNION ALL ");
    format!("SELECT GROUP_CONCAT(line) FROM (\n    {lines}) t")
}

fn parse(listed: Option<String>) -> Vec<Trigger> {
    let trigger = |line: &str| {
        let [name, schema, table, created] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let decoded = |name: &str| String::from_utf8(hex::decode(name).ok()?).ok();
        let schema = decoded(schema)?;
        let table = decoded(table)?;
        Some(Trigger {
            name: name.to_owned(),
            table: TableName { schema, table },
            created: created.to_owned(),
        })
    };
    let listed = listed.unwrap_or_default();
    listed.split(',').filter_map(trigger).collect()
}

/// The triggers that the lister function names: none, if it or its definer is missing.
fn listed(session: &Session, connector: &str) -> Result<Vec<Trigger>> {
    let lister = lister(connector, &session.address.login.database);
    match session.row(&format!("SELECT {lister}()")) {
        Err(failure) if failure.is_denied_or_missing() || failure.number() == 1449 => {
            Ok(Vec::new())
        }
        listed => Ok(parse(listed?)),
    }
}

/// The triggers and their lapses, as the snapshot has them. Unreadable lapses leave a trigger out.
pub(super) fn triggers(session: &Session, connector: &str) -> Result<Vec<Trigger>> {
    let mut triggers = listed(session, connector)?;
    let can_lapse = |trigger: &Trigger| ENDINGS.iter().any(|ending| trigger.name.ends_with(ending));
    if !triggers.iter().any(can_lapse) {
        return Ok(triggers);
    }
    let lapses = lapses(&table(connector, &session.address.login.database));
    match session.rows::<String>(&format!("SELECT DISTINCT source FROM {lapses}")) {
        Err(failure) if failure.is_denied_or_missing() => {
            triggers.retain(|trigger| !can_lapse(trigger))
        }
        functions => {
            for function in functions? {
                let Some(trigger) = triggers.iter().find(|it| function_of(&it.name) == function)
                else {
                    continue;
                };
                let table = trigger.table.clone();
                triggers.push(Trigger {
                    name: function + LAPSED,
                    table,
                    created: String::new(),
                });
            }
        }
    }
    Ok(triggers)
}

pub(super) fn is_usable(session: &Session, connector: &str) -> Result<bool> {
    let tracker = qualified(&table(connector, &session.address.login.database));
    session.may_run(&format!("DELETE FROM {tracker} WHERE id = 0"))
}
