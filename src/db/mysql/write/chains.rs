//! Chains of foreign keys that lead through tables that are not synced, and back to one that is.
//!
//! Invariant: a row that is not synced is left to the server's actions only if they stop short of
//! every synced row. Otherwise it counts as a detail that is in the way.

use std::collections::BTreeSet;

use super::references::{References, referrer};
use crate::config::TableName;
use crate::db::mysql::foreign_keys::{Actions, ForeignKey};
use crate::db::mysql::quote::{identifier, joined, list, qualified};
use crate::db::mysql::session::Session;
use crate::db::rowwise::write::Referrer;
use crate::error::Result;

/// How far rows are followed, since the tables may form a ring. A row beyond that is taken to lead
/// to a synced one.
const LONGEST_CHAIN: usize = 4;

pub(super) struct Chains<'a> {
    pub(super) references: &'a mut References,
    pub(super) session: &'a Session,
}

impl Chains<'_> {
    /// The keys of unsynced tables, each narrowed to the details that pass its action on.
    pub(super) fn referrers(&mut self, to: &TableName) -> Result<Vec<Referrer>> {
        let mut referrers = Vec::new();
        for key in self.references.keys_to(self.session, to)? {
            if self.references.is_synced(&key.detail) {
                continue;
            }
            for is_delete in [true, false] {
                let Some(condition) = self.reaching(&key, is_delete, 0)? else {
                    continue;
                };
                let columns = list(key.from.iter().map(|it| identifier(it)));
                let table = qualified(&key.detail);
                referrers.push(Referrer {
                    detail: format!("(SELECT {columns} FROM {table} d0 WHERE {condition})"),
                    acts_on_update: !is_delete,
                    acts_on_delete: is_delete,
                    ..referrer(&key, Actions::default())
                });
            }
        }
        Ok(referrers)
    }

    /// A condition on the key's detail `d{depth}`: as its header is deleted, or else updated, the
    /// actions reach a synced row. `None` if they never do.
    fn reaching(
        &mut self,
        key: &ForeignKey,
        is_delete: bool,
        depth: usize,
    ) -> Result<Option<String>> {
        let actions = self.references.actions(self.session, key)?;
        let acts = if is_delete {
            actions.on_delete
        } else {
            actions.on_update
        };
        if !acts || !self.leads_to_synced(&key.detail)? {
            return Ok(None);
        } else if self.references.is_synced(&key.detail) || depth == LONGEST_CHAIN {
            return Ok(Some("true".to_owned()));
        }
        let deletes = is_delete && !actions.clears_on_delete;
        let (header, detail) = (format!("d{depth}"), format!("d{}", depth + 1));
        let mut ways = Vec::new();
        for next in self.references.keys_to(self.session, &key.detail)? {
            if (deletes || next.to.iter().any(|it| key.from.contains(it)))
                && let Some(condition) = self.reaching(&next, deletes, depth + 1)?
            {
                let pairs = next.from.iter().zip(&next.to).map(|(from, to)| {
                    format!(
                        "{detail}.{} = {header}.{}",
                        identifier(from),
                        identifier(to)
                    )
                });
                let (table, refers) = (qualified(&next.detail), joined(pairs, " AND "));
                ways.push(format!(
                    "EXISTS (SELECT 1 FROM {table} {detail} WHERE {refers} AND ({condition}))"
                ));
            }
        }
        Ok((!ways.is_empty()).then(|| ways.join(" OR ")))
    }

    /// Whether the table is synced, or any chain of actions leads from it to one that is.
    fn leads_to_synced(&mut self, table: &TableName) -> Result<bool> {
        let mut visited = BTreeSet::new();
        let mut ahead = vec![table.clone()];
        while let Some(table) = ahead.pop() {
            if self.references.is_synced(&table) {
                return Ok(true);
            } else if visited.insert(table.clone()) {
                for key in self.references.keys_to(self.session, &table)? {
                    let actions = self.references.actions(self.session, &key)?;
                    if actions.on_delete || actions.on_update {
                        ahead.push(key.detail.clone());
                    }
                }
            }
        }
        Ok(false)
    }
}
