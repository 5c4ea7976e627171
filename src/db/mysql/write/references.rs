//! Checks foreign keys for the statements that ran with the server's checks off.
//!
//! Invariant: each value that such a statement took from a header, or gave to a detail, is a
//! suspect. Before the commit, no detail with a suspect value is without its header.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mysql_async::{Row, Value};

use crate::config::{TableName, ident};
use crate::db::mysql::foreign_keys::{self, Actions, ForeignKey};
use crate::db::mysql::quote::{bytes_literal, identifier, joined, list, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::original::{is_faithful, stored_bytes};
use crate::db::mysql::values::spelling;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::Connection;
use crate::db::rowwise::write::{
    Referrer, TableSteps, finding, keys_a_list, referred_rows, refers,
};
use crate::error::Result;
use crate::target::{Refusal, RefusalKind, WriteResult};

/// Beyond this many values for one foreign key, all its details are checked.
const MOST_SUSPECTS: usize = 50_000;

#[derive(Default)]
pub(super) struct References {
    /// All the foreign keys that we can see, once they are needed.
    keys: Option<Vec<SharedKey>>,
    /// The definitions of the details' tables, which name the actions.
    definitions: BTreeMap<TableName, String>,
    pub(super) deferred: PossibleOrphans,
    /// In two-way sync, the tables that take changes of their own. For a subscriber, any may.
    pub(super) synced: Option<BTreeSet<TableName>>,
}

type SharedKey = Rc<ForeignKey>;
/// Tuples of SQL values. `None` stands for all.
type Tuples = Option<BTreeSet<String>>;

/// By detail and constraint.
#[derive(Default)]
pub(super) struct PossibleOrphans(BTreeMap<(TableName, String), (SharedKey, Tuples)>);

impl References {
    pub(super) fn keys(&mut self, session: &Session) -> Result<&[SharedKey]> {
        if self.keys.is_none() {
            let keys = foreign_keys::read(session, None)?;
            self.keys = Some(keys.into_iter().map(Rc::new).collect());
        }
        Ok(self.keys.get_or_insert_default())
    }

    pub(super) fn is_synced(&self, table: &TableName) -> bool {
        self.synced.as_ref().is_none_or(|it| it.contains(table))
    }

    /// Leaves to the commit the details that a later change may yet put right, and checks the rest.
    pub(super) fn defer(&mut self, session: &Session, suspects: PossibleOrphans) -> WriteResult {
        let (later, now) = suspects
            .0
            .into_iter()
            .partition(|((detail, _), _)| self.is_synced(detail));
        PossibleOrphans(now).check(session)?;
        self.deferred.extend(PossibleOrphans(later));
        Ok(())
    }

    pub(super) fn keys_to(&mut self, session: &Session, to: &TableName) -> Result<Vec<SharedKey>> {
        let keys = self.keys(session)?.iter().filter(|key| key.header == *to);
        Ok(keys.cloned().collect())
    }

    pub(super) fn actions(&mut self, session: &Session, key: &ForeignKey) -> Result<Actions> {
        let definition = match self.definitions.entry(key.detail.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(foreign_keys::definition(session, &key.detail)?),
        };
        Ok(key.actions(definition))
    }

    /// The foreign keys of synced tables.
    pub(super) fn referrers(&mut self, session: &Session, to: &TableName) -> Result<Vec<Referrer>> {
        let mut referrers = Vec::new();
        for key in self.keys_to(session, to)? {
            if self.is_synced(&key.detail) {
                referrers.push(referrer(&key, self.actions(session, &key)?));
            }
        }
        Ok(referrers)
    }

    /// Has the commit check every foreign key from and to these tables.
    pub(super) fn suspect_all(&mut self, session: &Session, tables: &[&TableName]) -> Result<()> {
        for key in self.keys(session)?.to_vec() {
            if tables.contains(&&key.header) || tables.contains(&&key.detail) {
                self.deferred.add(&key, None);
            }
        }
        Ok(())
    }
}

impl PossibleOrphans {
    /// Adds the values that a change is about to take from headers, and that details refer to.
    pub(super) fn note_leaving(
        &mut self,
        session: &Session,
        keys: &[SharedKey],
        change: &TableSteps<MyType>,
    ) -> WriteResult {
        for key in keys.iter().filter(|key| key.header == change.table.name) {
            let referrer = referrer(key, Actions::default());
            for rows in referred_rows(&change.table, &referrer, change.steps.iter())? {
                let query = format!("SELECT {} FROM {rows}", tuple("h", &key.to));
                self.add(key, Some(tuples(session, &query)?));
            }
        }
        Ok(())
    }

    /// Adds the values that a change has given to details, and that no header has.
    pub(super) fn note_written(
        &mut self,
        session: &Session,
        keys: &[SharedKey],
        change: &TableSteps<MyType>,
    ) -> WriteResult {
        for key in keys.iter().filter(|key| key.detail == change.table.name) {
            for rows in finding(&change.table, change.written())? {
                self.add(key, Some(tuples(session, &orphans(key, &rows))?));
            }
        }
        Ok(())
    }

    fn add(&mut self, key: &SharedKey, tuples: Tuples) {
        let entry = self.0.entry((key.detail.clone(), key.name.clone()));
        let (_, known) = entry.or_insert_with(|| (key.clone(), Some(BTreeSet::new())));
        match (known.as_mut(), tuples) {
            (Some(known), Some(more)) => known.extend(more),
            _ => *known = None,
        }
        known.take_if(|known| known.len() > MOST_SUSPECTS);
    }

    pub(super) fn is_empty(&self) -> bool {
        let mut all = self.0.values();
        all.all(|(_, tuples)| tuples.as_ref().is_some_and(BTreeSet::is_empty))
    }

    fn extend(&mut self, others: Self) {
        for (key, tuples) in others.0.into_values() {
            self.add(&key, tuples);
        }
    }

    pub(super) fn check(&self, session: &Session) -> WriteResult {
        for (key, suspects) in self.0.values() {
            let Some(suspects) = suspects else {
                check_details(session, key, "true")?;
                continue;
            };
            let columns = list(key.from.iter().map(|it| format!("d.{}", identifier(it))));
            let suspects = Vec::from_iter(suspects.iter().map(String::as_str));
            let length = keys_a_list(key.from.len(), suspects.iter().map(|it| it.len()));
            for tuples in suspects.chunks(length) {
                let is_suspect = format!("({columns}) IN ({})", tuples.join(", "));
                check_details(session, key, &is_suspect)?;
            }
        }
        Ok(())
    }
}

pub(super) fn referrer(key: &ForeignKey, actions: Actions) -> Referrer {
    Referrer {
        detail: qualified(&key.detail),
        from: key.from.clone(),
        to: key.to.clone(),
        acts_on_update: actions.on_update,
        acts_on_delete: actions.on_delete,
    }
}

/// Refuses the write if one of the details that meet the condition lacks its header.
fn check_details(session: &Session, key: &ForeignKey, condition: &str) -> WriteResult {
    let orphans = tuples(session, &format!("{} LIMIT 1", orphans(key, condition)))?;
    let Some(orphan) = orphans.first() else {
        return Ok(());
    };
    let ForeignKey { detail, header, .. } = key;
    let refusal = Refusal::because(format!(
        "by the foreign key {}, a row of {detail} refers to {orphan}, which {header} lacks",
        ident(&key.name)
    ));
    let refusal = refusal.with_remedy("publish both tables, or use --as-replica");
    Err(refusal.of_kind(RefusalKind::Reference).into())
}

/// What [`tuples`] needs of each column: its value, its character set and its bytes.
fn tuple(alias: &str, names: &[String]) -> String {
    list(names.iter().map(|name| {
        let column = format!("{alias}.{}", identifier(name));
        format!("{column}, CHARSET({column}), {}", stored_bytes(&column))
    }))
}

/// A query for the references of details that lack their header. One with a NULL refers to nothing.
fn orphans(key: &ForeignKey, details: &str) -> String {
    let is_set = |name: &String| format!("d.{} IS NOT NULL", identifier(name));
    let is_whole = joined(key.from.iter().map(is_set), " AND ");
    format!(
        "SELECT {} FROM {} d WHERE {details} AND {is_whole}
         AND NOT EXISTS (SELECT 1 FROM {} h WHERE {})",
        tuple("d", &key.from),
        qualified(&key.detail),
        qualified(&key.header),
        refers::<MyType>(&key.from, &key.to)
    )
}

fn tuples(session: &Session, query: &str) -> WriteResult<BTreeSet<String>> {
    let mut tuples = BTreeSet::new();
    session.each(query, &mut |row: Row| {
        let types: Vec<_> = row.columns_ref().iter().map(MyType::describe).collect();
        let row = row.unwrap();
        let values = types.iter().step_by(3).zip(row.chunks(3)).map(in_sql);
        let values: Vec<_> = Option::from_iter(values).ok_or_else(|| session.unexpected())?;
        tuples.insert(format!("({})", list(values)));
        Ok(())
    })?;
    Ok(tuples)
}

/// Text that UTF-8 could change is given by its bytes.
fn in_sql((my_type, parts): (&MyType, &[Value])) -> Option<String> {
    let [value, Value::Bytes(character_set), Value::Bytes(bytes)] = parts else {
        return None;
    };
    let character_set = str::from_utf8(character_set).ok()?;
    if is_faithful(character_set) {
        spelling::sql(my_type, &spelling::text(my_type, value).ok()?)
    } else {
        Some(format!("_{character_set} {}", bytes_literal(bytes)))
    }
}
