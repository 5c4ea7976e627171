//! Locks the definitions of all that a snapshot will read, before it begins.
//!
//! Invariant: nothing is read that was not locked before the snapshot. A swap or a change of partitions in between would
//! make rows vanish with no error. These locks keep out only statements that change a table, and last until the end.

use std::collections::BTreeMap;

use super::quote::joined;
use super::session::Session;
use super::sql::{from, whole};
use crate::config::{TableConfig, TableName};
use crate::error::{Error, Result};

const TABLES_A_STATEMENT: usize = 200;

pub(super) struct Wanted<'a> {
    pub(super) name: &'a TableName,
    pub(super) settings: &'a TableConfig,
    /// A view or a query.
    pub(super) is_computed: bool,
}

impl Wanted<'_> {
    /// Planning its statement can read rows, and so begin the snapshot.
    fn may_read(&self) -> bool {
        self.is_computed || self.settings.filter.is_some()
    }

    fn statement(&self) -> String {
        let filter = self.settings.filter.as_deref().map_or("true".to_owned(), whole);
        format!("(SELECT 1 FROM {} WHERE {filter} LIMIT 0)", from(self.name, self.settings))
    }
}

/// Begins the transaction. Returns those that could not be locked, each with the reason. The others go on.
pub(super) fn begin(session: &Session, wanted: &[Wanted]) -> Result<BTreeMap<TableName, Error>> {
    let lock =
        |together: &[&Wanted]| session.rows::<u8>(&joined(together.iter().map(|it| it.statement()), " UNION ALL "));
    let mut refused = BTreeMap::new();
    loop {
        session.run("START TRANSACTION READ ONLY")?;
        let remaining = wanted.iter().filter(|it| !refused.contains_key(it.name));
        let (last, tables): (Vec<_>, Vec<_>) = remaining.partition(|it| it.may_read());
        // One statement has all its locks before it reads anything.
        let mut groups = tables.chunks(TABLES_A_STATEMENT).chain(last.chunks(usize::MAX));
        let Some((group, failure)) = groups.find_map(|group| Some((group, lock(group).err()?))) else {
            return Ok(refused);
        };
        if !failure.spares_transaction() {
            return Err(failure.error);
        }
        // Each is now tried by itself, so that nothing waits for us while we wait.
        session.run("ROLLBACK")?;
        let known = refused.len();
        for &one in group {
            match if group.len() == 1 { Err(failure.clone()) } else { lock(&[one]) } {
                Ok(_) => {}
                Err(failure) if failure.spares_transaction() => _ = refused.insert(one.name.clone(), failure.error),
                Err(failure) => return Err(failure.error),
            }
        }
        if refused.len() == known {
            return Err(failure.error);
        }
    }
}
