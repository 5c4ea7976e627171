//! Sets foreign keys aside, since none can be deferred.
//!
//! Invariant: a key is suspended and restored within one transaction, so no other session sees it
//! missing. It ends as it was, with its properties and the server's trust in it, and with no new
//! orphan.

use super::attempt;
use super::orphans::Orphans;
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
    /// The keys that are suspended for now, oldest first.
    pub(super) suspended: Vec<Suspended>,
}

impl ForeignKeys {
    fn in_force(&mut self, session: &Session) -> Result<Vec<ForeignKey>> {
        if self.all.is_none() {
            let visible = objects::all(session)?;
            let ids: Vec<_> = visible.values().map(|object| object.id).collect();
            self.all = Some(objects::foreign_keys(session, &visible, &ids)?);
        }
        let is_suspended = |key: &ForeignKey| self.suspended.iter().any(|it| it.key == *key);
        let is_in_force = |key: &&ForeignKey| !key.is_disabled && !is_suspended(key);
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

    /// Suspends the keys from and to these tables.
    pub(super) fn suspend(&mut self, session: &Session, tables: &[&TableName]) -> Result<()> {
        for key in self.in_force(session)? {
            if tables.contains(&&key.detail) || tables.contains(&&key.header) {
                let detail = key.detail.clone();
                let suspended = Suspended::new(session, key);
                self.suspended
                    .push(suspended.map_err(|error| error.about(&detail))?);
            }
        }
        Ok(())
    }

    /// Restores the suspended keys, except for the `kept` oldest.
    pub(super) fn restore(&mut self, session: &Session, kept: usize) -> WriteResult {
        let mut keys = self.suspended.split_off(kept).into_iter();
        keys.try_for_each(|key| key.restore(session))
    }
}

/// A foreign key that neither checks nor acts.
pub(super) struct Suspended {
    key: ForeignKey,
    means: Means,
    /// Only a key that is not trusted can have any.
    old_orphans: Orphans,
}

impl Suspended {
    fn new(session: &Session, key: ForeignKey) -> Result<Self> {
        let means = Means::of(session)?;
        // This locks the details, so no orphan comes or goes after they are read.
        session.run(&means.suspending(&key))?;
        let old_orphans = (!key.is_trusted).then(|| Orphans::read(session, &key));
        Ok(Self {
            old_orphans: old_orphans.transpose()?.unwrap_or_default(),
            key,
            means,
        })
    }

    fn restore(self, session: &Session) -> WriteResult {
        self.old_orphans.refuse_new(session, &self.key)?;
        attempt(session, &self.means.restoring(&self.key), &self.key.detail)
    }
}

#[derive(Clone, Copy)]
enum Means {
    /// The key stays the same object, so it keeps all that is attached to it.
    Disabling,
    /// Babelfish cannot disable a key. Its keys have no properties, and are all trusted.
    Dropping,
}

impl Means {
    fn of(session: &Session) -> Result<Self> {
        if session.holds("@@VERSION LIKE 'Babelfish%'")? {
            Ok(Self::Dropping)
        } else {
            Ok(Self::Disabling)
        }
    }

    fn suspending(self, key: &ForeignKey) -> String {
        let (detail, name) = (qualified(&key.detail), identifier(&key.name));
        match self {
            Self::Disabling => format!("ALTER TABLE {detail} NOCHECK CONSTRAINT {name}"),
            Self::Dropping => format!("ALTER TABLE {detail} DROP CONSTRAINT {name}"),
        }
    }

    fn restoring(self, key: &ForeignKey) -> String {
        let (detail, name) = (qualified(&key.detail), identifier(&key.name));
        match self {
            Self::Disabling if key.is_trusted => {
                format!("ALTER TABLE {detail} WITH CHECK CHECK CONSTRAINT {name}")
            }
            Self::Disabling => format!("ALTER TABLE {detail} WITH NOCHECK CHECK CONSTRAINT {name}"),
            Self::Dropping => format!(
                "ALTER TABLE {detail} ADD CONSTRAINT {name} FOREIGN KEY ({}) REFERENCES {} ({})
                 ON DELETE {} ON UPDATE {}",
                column_list(&key.from),
                qualified(&key.header),
                column_list(&key.to),
                key.on_delete.sql(),
                key.on_update.sql(),
            ),
        }
    }
}
