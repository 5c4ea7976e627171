//! Checks a suspended foreign key before it is restored.
//!
//! Invariant: after a write, no value has more details without a header than it had before. The
//! server's own check would refuse the old orphans of a key that was added `WITH NOCHECK`, and may
//! end the transaction, after which no row could be parked.

use std::collections::HashMap;

use crate::config::ident;
use crate::db::rowwise::joined;
use crate::db::rowwise::write::refers;
use crate::db::sqlserver::objects::{ForeignKey, column_list};
use crate::db::sqlserver::quote::{identifier, qualified};
use crate::db::sqlserver::session::Session;
use crate::db::sqlserver::values::types::MsType;
use crate::error::Result;
use crate::target::{Refusal, RefusalKind, WriteResult};

/// How many details refer to each value that no header has.
#[derive(Default)]
pub(super) struct Orphans(HashMap<String, u64>);

impl Orphans {
    /// Counts here, since the server may name a group by any of the spellings that it finds equal.
    pub(super) fn read(session: &Session, key: &ForeignKey) -> Result<Self> {
        let is_set = |name: &String| format!("d.{} IS NOT NULL", identifier(name));
        let query = format!(
            "SELECT {} FROM {} d WHERE {} AND NOT EXISTS (SELECT 1 FROM {} h WHERE {})",
            column_list(&key.from),
            qualified(&key.detail),
            joined(key.from.iter().map(is_set), " AND "),
            qualified(&key.header),
            refers::<MsType>(&key.from, &key.to)
        );
        let mut counts = HashMap::new();
        session.each(&query, &mut |values| {
            *counts.entry(format!("{values:?}")).or_default() += 1;
            Ok(())
        })?;
        Ok(Self(counts))
    }

    /// Refuses the write if the key now has an orphan that is not one of these.
    pub(super) fn refuse_new(&self, session: &Session, key: &ForeignKey) -> WriteResult {
        let now = Self::read(session, key).map_err(|error| error.about(&key.detail))?;
        let is_old = |(value, count)| self.0.get(value).is_some_and(|old| old >= count);
        if now.0.iter().all(is_old) {
            return Ok(());
        }
        let ForeignKey { detail, header, .. } = key;
        let refusal = Refusal::because(format!(
            "by the foreign key {}, a row of {detail} would refer to a row that {header} lacks",
            ident(&key.name)
        ));
        let refusal = refusal.with_remedy("publish both tables, or disable the key");
        Err(refusal.of_kind(RefusalKind::Reference).into())
    }
}
