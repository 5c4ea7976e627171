//! Locks the definitions of all that a snapshot will read, before it begins.
//!
//! Invariant: nothing is read that was not locked before the snapshot. A swap or a change of
//! partitions in between would make rows vanish with no error. These locks keep out only statements
//! that change a table, and last until the end.

use std::collections::BTreeMap;

use super::failure::{Answered, Failure};
use super::lookout::Lock;
use super::quote::joined;
use super::session::Session;
use super::syntax::{from, whole};
use crate::config::{TableConfig, TableName};
use crate::db::rowwise::Connection;
use crate::error::{Error, Result};

const TABLES_A_STATEMENT: usize = 200;

pub(super) struct WantedLock<'a> {
    pub(super) name: &'a TableName,
    pub(super) settings: &'a TableConfig,
    /// A view or a query.
    pub(super) is_computed: bool,
}

impl WantedLock<'_> {
    /// Planning its statement can read rows, and so begin the snapshot.
    pub(super) fn may_read(&self) -> bool {
        self.is_computed || self.settings.filter.is_some()
    }

    pub(super) fn lock(&self) -> Lock {
        let filter = self.settings.filter.as_deref();
        let filter = filter.map_or("true".to_owned(), whole);
        let from = from(self.name, self.settings);
        let query = format!("SELECT 1 FROM {from} WHERE {filter}");
        Lock {
            table: Some(self.name.clone()),
            query,
        }
    }

    pub(super) fn statement(&self) -> String {
        format!("({})", self.lock().probe(1))
    }
}

/// Begins the transaction. Returns the tables that could not be locked, each with the reason.
pub(super) fn begin(
    session: &Session,
    wanted: &[WantedLock],
) -> Result<BTreeMap<TableName, Error>> {
    let mut refused = BTreeMap::new();
    // Outside a transaction a statement drops its lock, so a wait for one table blocks no other.
    let stored = Vec::from_iter(wanted.iter().filter(|it| !it.may_read()));
    if !stored.is_empty()
        && let Err(failure) = session.run(&joined(stored.iter().map(|it| it.statement()), ";"))
    {
        refused = each_alone(session, &stored, &failure)?;
    }
    loop {
        session.begin("START TRANSACTION READ ONLY")?;
        let remaining = wanted.iter().filter(|it| !refused.contains_key(it.name));
        let (last, tables): (Vec<_>, Vec<_>) = remaining.partition(|it| it.may_read());
        // One statement has all its locks before it reads anything.
        let mut groups = tables
            .chunks(TABLES_A_STATEMENT)
            .chain(last.chunks(usize::MAX));
        let Some((group, failure)) =
            groups.find_map(|group| Some((group, lock(session, group).err()?)))
        else {
            return Ok(refused);
        };
        if !failure.spares_transaction() {
            return Err(failure.error);
        }
        session.end("ROLLBACK")?;
        let mut more = each_alone(session, group, &failure)?;
        if more.is_empty() {
            return Err(failure.error);
        }
        refused.append(&mut more);
    }
}

fn lock(session: &Session, together: &[&WantedLock]) -> Answered {
    let query = joined(together.iter().map(|it| it.statement()), " UNION ALL ");
    session.rows::<u8>(&query).map(drop)
}

/// Which of a group that has met `failure` cannot be locked. No transaction may be open.
fn each_alone(
    session: &Session,
    group: &[&WantedLock],
    failure: &Failure,
) -> Result<BTreeMap<TableName, Error>> {
    let mut refused = BTreeMap::new();
    for &one in group {
        let is_known = group.len() == 1 || !failure.spares_transaction();
        match if is_known {
            Err(failure.clone())
        } else {
            lock(session, &[one])
        } {
            Ok(()) => {}
            Err(failure) if failure.spares_transaction() => {
                _ = refused.insert(one.name.clone(), failure.error)
            }
            Err(failure) => return Err(failure.error),
        }
    }
    Ok(refused)
}
