//! The triggers that must not run on a two-way connector's writes, and their guards.
//!
//! Invariant: a table counts as having no such trigger only if the user may see its triggers. The
//! server hides them in silence, and cannot turn them off.

use mysql_async::Row;

use crate::config::TableName;
use crate::db::mysql::quote::{account, identifier, literal, qualified};
use crate::db::mysql::session::Session;
use crate::db::rowwise::Connection;
use crate::db::trigger_body::{assigned_columns, is_compared, mentions};
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::target::partner::UnguardedTrigger;

/// Is 1 in a two-way connector's sessions. Users' triggers name it, so it is a format.
pub(super) const VARIABLE: &str = "strandline_two_way";

/// The name, the moment and the body of each, in the order in which they fire.
fn read(session: &Session, table: &Table) -> Result<Vec<(String, String, String)>> {
    let TableName {
        schema,
        table: name,
    } = &table.name;
    if !may_see_triggers(session, &table.name)? {
        let user = account(&session.row::<String>("SELECT CURRENT_USER()")?);
        return Err(Kind::Fatal.error(format!(
            "permission denied: a two-way connector must see the triggers of {}; \
             run GRANT TRIGGER ON {}.* TO {user}",
            table.name,
            identifier(schema)
        )));
    }
    Ok(session.rows(&format!(
        "SELECT TRIGGER_NAME, CONCAT(ACTION_TIMING, EVENT_MANIPULATION), ACTION_STATEMENT
         FROM information_schema.TRIGGERS
         WHERE EVENT_OBJECT_SCHEMA = {} AND EVENT_OBJECT_TABLE = {} ORDER BY 2, ACTION_ORDER",
        literal(schema),
        literal(name)
    ))?)
}

fn is_a_trackers(name: &str) -> bool {
    name.starts_with("strandline_")
}

/// Whether a trigger may do more than set columns of its own row.
pub(super) fn may_act(session: &Session, table: &Table) -> Result<bool> {
    let mut triggers = read(session, table)?.into_iter();
    Ok(triggers.any(|(name, _, body)| !is_a_trackers(&name) && assigned_columns(&body).is_none()))
}

pub(super) fn unguarded(session: &Session, table: &Table) -> Result<Vec<UnguardedTrigger>> {
    let triggers = read(session, table)?;
    let mut unguarded = Vec::new();
    for (place, (name, moment, body)) in triggers.iter().enumerate() {
        let only_stamps = assigned_columns(body)
            .is_some_and(|columns| !columns.iter().any(|it| is_compared(it, table)));
        if is_a_trackers(name) || only_stamps || mentions(body, VARIABLE) {
            continue;
        }
        let next = triggers.get(place + 1).filter(|next| next.1 == *moment);
        let guard = guard(session, &table.name, name, next.map(|next| &next.0))?;
        let name = identifier(name);
        unguarded.push(UnguardedTrigger { name, guard });
    }
    Ok(unguarded)
}

/// The statements that make the trigger anew, in its place before `next`, while nobody writes.
fn guard(
    session: &Session,
    table: &TableName,
    name: &str,
    next: Option<&String>,
) -> Result<Vec<String>> {
    const BEFORE_BODY: &str = "FOR EACH ROW";
    let trigger = format!("{}.{}", identifier(&table.schema), identifier(name));
    // Only this has the body as it was written.
    let shown: Row = session.row(&format!("SHOW CREATE TRIGGER {trigger}"))?;
    let text = |place| shown.get_opt::<String, _>(place)?.ok();
    let (mode, definition) = text(1).zip(text(2)).ok_or_else(|| session.unexpected())?;
    let Some(start) = definition.to_ascii_uppercase().find(BEFORE_BODY) else {
        let advice = format!("-- Put the body of {trigger} within IF @{VARIABLE} IS NULL THEN.");
        return Ok(vec![advice]);
    };
    let (head, body) = definition.split_at(start + BEFORE_BODY.len());
    let order = next.map(|next| format!(" PRECEDES {}", identifier(next)));
    let (order, body) = (order.unwrap_or_default(), body.trim().trim_end_matches(';'));
    let (table, mode) = (qualified(table), literal(&mode));
    Ok(vec![
        "DELIMITER //".to_owned(),
        format!(
            "SET @mode = @@sql_mode, sql_mode = {mode}; LOCK TABLES {table} WRITE; \
             DROP TRIGGER {trigger}//"
        ),
        format!("{head}{order} IF @{VARIABLE} IS NULL THEN {body}\n; END IF//"),
        "UNLOCK TABLES; SET sql_mode = @mode//".to_owned(),
        "DELIMITER ;".to_owned(),
    ])
}

/// Only `SHOW GRANTS` has the privileges of the user's roles too.
fn may_see_triggers(session: &Session, table: &TableName) -> Result<bool> {
    for grant in session.rows::<String>("SHOW GRANTS")? {
        let parts = grant
            .strip_prefix("GRANT ")
            .and_then(|it| it.split_once(" ON "));
        let Some((privileges, rest)) = parts else {
            continue;
        };
        let mut privileges = privileges.split(',').map(str::trim);
        if !privileges.any(|it| ["TRIGGER", "ALL PRIVILEGES"].contains(&it)) {
            continue;
        }
        if rest.starts_with("*.* ") || rest.starts_with(&format!("{} ", qualified(table))) {
            return Ok(true);
        }
        if let Some((pattern, _)) = rest.split_once(".* TO ") {
            let (database, pattern) = (literal(&identifier(&table.schema)), literal(pattern));
            if session.row(&format!("SELECT {database} LIKE {pattern}"))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
