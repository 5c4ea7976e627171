//! Sets foreign keys aside, since none can be deferred.
//!
//! Invariant: a key is dropped and added again within one transaction, so no other session sees it
//! missing. Adding it has the server check every detail.

use super::attempt;
use crate::config::TableName;
use crate::db::rowwise::Connection;
use crate::db::rowwise::write::Referrer;
use crate::db::sqlserver::objects::{self, ForeignKey, column_list};
use crate::db::sqlserver::quote::{identifier, qualified};
use crate::db::sqlserver::session::Session;
use crate::error::Result;
use crate::target::WriteResult;

/// The foreign keys as one transaction knows them.
#[derive(Default)]
pub(super) struct ForeignKeys {
    /// The keys that were there when they were first needed.
    all: Option<Vec<ForeignKey>>,
    /// The keys that are dropped for now, oldest first.
    pub(super) suspended: Vec<ForeignKey>,
}

impl ForeignKeys {
    fn in_force(&mut self, session: &Session) -> Result<Vec<ForeignKey>> {
        if self.all.is_none() {
            let visible = objects::all(session)?;
            let ids: Vec<_> = visible.values().map(|object| object.id).collect();
            self.all = Some(objects::foreign_keys(session, &visible, &ids)?);
        }
        let is_in_force = |key: &&ForeignKey| !key.is_disabled && !self.suspended.contains(key);
        let all = self.all.iter().flatten();
        Ok(all.filter(is_in_force).cloned().collect())
    }

    pub(super) fn referrers(&mut self, session: &Session, to: &TableName) -> Result<Vec<Referrer>> {
        let referrer = |key: ForeignKey| Referrer {
            detail: qualified(&key.detail),
            from: key.from,
            to: key.to,
            acts_on_update: key.on_update.acts(),
            acts_on_delete: key.on_delete.acts(),
        };
        let keys = self.in_force(session)?.into_iter();
        Ok(keys.filter(|key| key.header == *to).map(referrer).collect())
    }

    /// Drops the keys from and to these tables.
    pub(super) fn suspend(&mut self, session: &Session, tables: &[&TableName]) -> Result<()> {
        for key in self.in_force(session)? {
            if tables.contains(&&key.detail) || tables.contains(&&key.header) {
                let detail = qualified(&key.detail);
                let name = identifier(&key.name);
                let dropped = session.run(&format!("ALTER TABLE {detail} DROP CONSTRAINT {name}"));
                dropped.map_err(|failure| failure.error.about(&key.detail))?;
                self.suspended.push(key);
            }
        }
        Ok(())
    }

    /// Adds the suspended keys again, except for the `kept` oldest.
    pub(super) fn restore(&mut self, session: &Session, kept: usize) -> WriteResult {
        for key in self.suspended.split_off(kept) {
            let mut add = format!(
                "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({})
                 ON DELETE {} ON UPDATE {}",
                qualified(&key.detail),
                identifier(&key.name),
                column_list(&key.from),
                qualified(&key.header),
                column_list(&key.to),
                key.on_delete.sql(),
                key.on_update.sql(),
            );
            if key.is_not_for_replication {
                add += " NOT FOR REPLICATION";
            }
            attempt(session, &add, &key.detail)?;
        }
        Ok(())
    }
}
