//! The triggers that must not run on a two-way connector's writes, and their guards.
//!
//! Invariant: each such trigger is turned off for our statement, or is reported with its guard. None
//! is turned off with a trigger that fills a column which the other side does not supply.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::references::References;
use super::session::WriteSession;
use crate::db::postgres::names::Quoted;
use crate::db::trigger_body::{assigned_columns, field, is_compared, mentions};
use crate::error::Result;
use crate::plan::Table;
use crate::target::partner::UnguardedTrigger;

/// Is `on` in a two-way connector's transactions. Users' triggers name it, so it is a format.
pub(super) const VARIABLE: &str = "strandline.two_way";

#[derive(Deserialize)]
struct Trigger {
    /// Both names are as SQL writes them.
    name: String,
    table: String,
    definition: String,
    enabled: Enabled,
    body: Option<String>,
    /// The symbol of a compiled function.
    built_in: Option<String>,
    first_argument: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Enabled {
    #[serde(rename = "O")]
    Ordinarily,
    #[serde(rename = "A")]
    Always,
    #[serde(rename = "R")]
    OnReplicas,
}

/// What stands between a table's triggers and our writes.
pub(super) struct Precautions {
    /// The keys to enforce, if the triggers are to be turned off.
    pub(super) references: Option<References>,
    /// The replica role would turn off a trigger that must run, or turn on one that must not.
    pub(super) needs_ordinary_role: bool,
    pub(super) unguarded: Vec<UnguardedTrigger>,
}

fn read(session: &WriteSession, table: &Table) -> Result<Vec<Trigger>> {
    let name = table.name.sql();
    session.json(include_str!("triggers.sql"), &[(&name, Type::TEXT)])
}

/// Whether a trigger may do more than set columns of its own row, when the application writes.
pub(super) fn may_act(session: &WriteSession, table: &Table) -> Result<bool> {
    let acts = |it: &Trigger| it.enabled != Enabled::OnReplicas && it.assigned_columns().is_none();
    Ok(read(session, table)?.iter().any(acts))
}

pub(super) fn precautions(session: &WriteSession, table: &Table) -> Result<Precautions> {
    let mut triggers = read(session, table)?;
    let must_stay_on = triggers.iter().any(|it| it.fills_own_column(table));
    triggers.retain(|trigger| !trigger.is_harmless(table));
    let mut references = None;
    let would_help = triggers.iter().any(|it| it.enabled == Enabled::Ordinarily);
    if would_help && !must_stay_on && may_turn_off(session)? {
        references = Some(References::read(session, &table.name)?).filter(|it| it.are_enforceable);
    }
    let silent = match references {
        Some(_) => Enabled::Ordinarily,
        None => Enabled::OnReplicas,
    };
    let firing = triggers.iter().filter(|it| it.enabled != silent);
    let would_wake = triggers.iter().any(|it| it.enabled == Enabled::OnReplicas);
    Ok(Precautions {
        references,
        needs_ordinary_role: must_stay_on || would_wake,
        unguarded: firing.map(Trigger::with_guard).collect(),
    })
}

fn may_turn_off(session: &WriteSession) -> Result<bool> {
    let has_grants = session.holds("current_setting('server_version_num')::int >= 150000", &[])?;
    let condition = if has_grants {
        "has_parameter_privilege('session_replication_role', 'SET')"
    } else {
        "current_setting('is_superuser')::bool"
    };
    session.holds(condition, &[])
}

impl Trigger {
    /// The columns of the row that it sets. `None` if it may do more.
    fn assigned_columns(&self) -> Option<Vec<String>> {
        if let Some(body) = &self.body {
            return assigned_columns(body);
        }
        match self.built_in.as_deref()? {
            "suppress_redundant_updates_trigger" | "ts_hypertable_insert_blocker" => {
                Some(Vec::new())
            }
            "moddatetime" | "tsvector_update_trigger_byid" => {
                Some(vec![self.first_argument.clone()])
            }
            _ => None,
        }
    }

    fn is_harmless(&self, table: &Table) -> bool {
        let only_stamps = self
            .assigned_columns()
            .is_some_and(|columns| !columns.iter().any(|it| is_compared(it, table)));
        let mut sources = self.body.iter().chain([&self.definition]);
        only_stamps || sources.any(|source| mentions(source, VARIABLE))
    }

    fn fills_own_column(&self, table: &Table) -> bool {
        let columns = self.assigned_columns().unwrap_or_default();
        self.enabled == Enabled::Ordinarily
            && self.is_harmless(table)
            && columns.iter().any(|it| field(it, table).is_none())
    }

    /// The guard goes into `WHEN`, so that the function stays as it is.
    fn with_guard(&self) -> UnguardedTrigger {
        let Self { name, table, .. } = self;
        let guard = format!("current_setting('{VARIABLE}', true) IS DISTINCT FROM 'on'");
        let parts = self.definition.rsplit_once(" EXECUTE FUNCTION ");
        let (head, call) = parts.unwrap_or((&self.definition, ""));
        let head = match head.split_once(" WHEN (") {
            Some((head, condition)) => format!("{head} WHEN ({guard} AND ({condition})"),
            None => format!("{head} WHEN ({guard})"),
        };
        let enable = match self.enabled {
            Enabled::Ordinarily => String::new(),
            Enabled::Always => format!(" ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name};"),
            Enabled::OnReplicas => format!(" ALTER TABLE {table} ENABLE REPLICA TRIGGER {name};"),
        };
        UnguardedTrigger {
            name: name.clone(),
            guard: vec![format!(
                "BEGIN; DROP TRIGGER {name} ON {table}; {head} EXECUTE FUNCTION {call};{enable} \
                 COMMIT;"
            )],
        }
    }
}
