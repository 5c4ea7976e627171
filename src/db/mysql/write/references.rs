//! Checks foreign keys for the statements that ran with the server's checks off.
//!
//! Invariant: each value that such a statement took from a header, or gave to a detail, is a suspect. Before the commit,
//! no detail with a suspect value is without its header.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mysql_async::{Row, Value};

use super::{Change, Table};
use crate::config::{TableName, ident};
use crate::db::mysql::foreign_keys::{self, Actions, ForeignKey};
use crate::db::mysql::quote::{bytes_literal, identifier, joined, list, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::original::{is_faithful, stored_bytes};
use crate::db::mysql::values::spelling;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::write::refusal::Outcome;
use crate::db::rowwise::write::statements::{Step, finding};
use crate::error::Result;
use crate::target::{Refusal, RefusalKind};

/// Beyond this many values for one foreign key, all its details are checked.
const MOST_SUSPECTS: usize = 50_000;
const VALUES_A_STATEMENT: usize = 1000;

#[derive(Default)]
pub(super) struct References {
    /// All that we can see, once they are needed.
    keys: Option<Vec<Rc<ForeignKey>>>,
    definitions: BTreeMap<TableName, String>,
    pub(super) deferred: Suspects,
}

/// Tuples of SQL values. `None` stands for all.
type Tuples = Option<BTreeSet<String>>;

/// By detail and constraint.
#[derive(Default)]
pub(super) struct Suspects(BTreeMap<(TableName, String), (Rc<ForeignKey>, Tuples)>);

impl References {
    fn keys(&mut self, session: &Session, is_wanted: impl Fn(&ForeignKey) -> bool) -> Result<Vec<Rc<ForeignKey>>> {
        if self.keys.is_none() {
            self.keys = Some(foreign_keys::read(session, None)?.into_iter().map(Rc::new).collect());
        }
        Ok(self.keys.iter().flatten().filter(|key| is_wanted(key)).cloned().collect())
    }

    fn actions(&mut self, session: &Session, key: &ForeignKey) -> Result<Actions> {
        if !self.definitions.contains_key(&key.detail) {
            self.definitions.insert(key.detail.clone(), foreign_keys::definition(session, &key.detail)?);
        }
        Ok(key.actions(&self.definitions[&key.detail]))
    }

    /// Whether the server would change a detail for one of these steps.
    pub(super) fn would_act(&mut self, session: &Session, changes: &[Change]) -> Outcome<bool> {
        for Change { table, steps, .. } in
            changes.iter().filter(|change| change.steps.iter().any(|step| step.old().is_some()))
        {
            for key in self.keys(session, |key| key.header == table.name)? {
                let Actions { on_update, on_delete, .. } = self.actions(session, &key)?;
                let acts = |step: &&Step| if step.written().is_some() { on_update } else { on_delete };
                if !leaving(session, table, &key, steps.iter().filter(acts))?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Before the change.
    pub(super) fn note_leaving(&mut self, session: &Session, change: &Change, suspects: &mut Suspects) -> Outcome {
        for key in self.keys(session, |key| key.header == change.table.name)? {
            suspects.add(&key, Some(leaving(session, &change.table, &key, change.steps.iter())?));
        }
        Ok(())
    }

    /// After it.
    pub(super) fn note_written(&mut self, session: &Session, change: &Change, suspects: &mut Suspects) -> Outcome {
        for key in self.keys(session, |key| key.detail == change.table.name)? {
            for rows in finding(&change.table, change.steps.iter().filter_map(Step::written))? {
                suspects.add(&key, Some(tuples(session, &orphans(&key, &rows))?));
            }
        }
        Ok(())
    }

    /// For a table that is written as a whole.
    pub(super) fn suspect_all(&mut self, session: &Session, table: &TableName) -> Result<()> {
        let keys = self.keys(session, |key| key.header == *table || key.detail == *table)?;
        keys.iter().for_each(|key| self.deferred.add(key, None));
        Ok(())
    }
}

impl Suspects {
    fn add(&mut self, key: &Rc<ForeignKey>, tuples: Tuples) {
        let entry = self.0.entry((key.detail.clone(), key.name.clone()));
        let (_, known) = entry.or_insert_with(|| (key.clone(), Some(BTreeSet::new())));
        *known = known.take().zip(tuples).map(|(mut known, more)| {
            known.extend(more);
            known
        });
        known.take_if(|known| known.len() > MOST_SUSPECTS);
    }

    pub(super) fn extend(&mut self, others: Self) {
        others.0.into_values().for_each(|(key, tuples)| self.add(&key, tuples));
    }

    pub(super) fn check(&self, session: &Session) -> Outcome {
        for (key, suspects) in self.0.values() {
            let among = |tuples: &[&String]| {
                format!("({}) IN ({})", columns("d", &key.from), list(tuples.iter().map(|it| (*it).clone())))
            };
            let conditions = match suspects {
                Some(suspects) => Vec::from_iter(suspects).chunks(VALUES_A_STATEMENT).map(among).collect(),
                None => vec!["true".to_owned()],
            };
            for condition in conditions {
                if let Some(orphan) = tuples(session, &format!("{} LIMIT 1", orphans(key, &condition)))?.first() {
                    let ForeignKey { name, detail, header, .. } = &**key;
                    let cause = format!(
                        "by the foreign key {}, a row of {detail} refers to {orphan}, which {header} lacks",
                        ident(name)
                    );
                    let remedy = Some("publish both tables, or use --as-replica".to_owned());
                    return Err(Refusal { kind: RefusalKind::Reference, remedy, ..Refusal::because(cause) }.into());
                }
            }
        }
        Ok(())
    }
}

fn columns(alias: &str, names: &[String]) -> String {
    list(names.iter().map(|name| format!("{alias}.{}", identifier(name))))
}

/// What [`tuples`] needs of each column: its value, its character set and its bytes.
fn tuple(alias: &str, names: &[String]) -> String {
    list(names.iter().map(|name| {
        let column = format!("{alias}.{}", identifier(name));
        format!("{column}, CHARSET({column}), {}", stored_bytes(&column))
    }))
}

/// A condition: the detail `d` refers to the header `h`.
fn refers(key: &ForeignKey) -> String {
    format!("({}) = ({})", columns("d", &key.from), columns("h", &key.to))
}

/// A query for the references of those details that lack their header. One with a NULL refers to nothing.
fn orphans(key: &ForeignKey, details: &str) -> String {
    let is_whole = joined(key.from.iter().map(|name| format!("d.{} IS NOT NULL", identifier(name))), " AND ");
    format!(
        "SELECT {} FROM {} d WHERE {details} AND {is_whole} AND NOT EXISTS (SELECT 1 FROM {} h WHERE {})",
        tuple("d", &key.from),
        qualified(&key.detail),
        qualified(&key.header),
        refers(key)
    )
}

/// The values that these steps take from headers, and that details refer to.
fn leaving<'a>(
    session: &Session,
    table: &Table,
    key: &ForeignKey,
    steps: impl Iterator<Item = &'a Step>,
) -> Outcome<BTreeSet<String>> {
    let mut values = BTreeSet::new();
    for rows in finding(table, steps.filter(|step| step.takes_away(table, &key.to)).filter_map(Step::old))? {
        let has_details = format!("EXISTS (SELECT 1 FROM {} d WHERE {})", qualified(&key.detail), refers(key));
        values.extend(tuples(
            session,
            &format!("SELECT {} FROM {} h WHERE {rows} AND {has_details}", tuple("h", &key.to), table.sql),
        )?);
    }
    Ok(values)
}

fn tuples(session: &Session, query: &str) -> Outcome<BTreeSet<String>> {
    let mut tuples = BTreeSet::new();
    session.each(query, &mut |row: Row| {
        let types: Vec<_> = row.columns_ref().iter().map(MyType::describe).collect();
        let values: Option<Vec<_>> = types.iter().step_by(3).zip(row.unwrap().chunks(3)).map(in_sql).collect();
        tuples.insert(format!("({})", list(values.ok_or_else(|| session.unexpected())?)));
        Ok(())
    })?;
    Ok(tuples)
}

/// Text that UTF-8 could change is given by its bytes.
fn in_sql((my_type, parts): (&MyType, &[Value])) -> Option<String> {
    let [value, Value::Bytes(character_set), Value::Bytes(bytes)] = parts else { return None };
    let character_set = str::from_utf8(character_set).ok()?;
    if is_faithful(character_set) {
        spelling::sql(my_type, &spelling::text(my_type, value).ok()?)
    } else {
        Some(format!("_{character_set} {}", bytes_literal(bytes)))
    }
}
