//! Sets foreign keys aside, since none can be deferred.
//!
//! Invariant: a key is dropped and added again within one transaction, so no other session sees it missing. Adding it
//! has the server check every detail.

use super::writer::setback;
use super::{Change, SqlServerTarget};
use crate::config::TableName;
use crate::db::rowwise::joined;
use crate::db::rowwise::write::refusal::Outcome;
use crate::db::rowwise::write::statements::{Step, finding};
use crate::db::sqlserver::objects::{self, ForeignKey, column_list};
use crate::db::sqlserver::quote::{identifier, qualified};
use crate::db::sqlserver::session::Session;
use crate::error::Result;

impl SqlServerTarget {
    pub(super) fn keys_in_force(&mut self) -> Result<Vec<ForeignKey>> {
        if self.transaction.foreign_keys.is_none() {
            let visible = objects::all(&self.session)?;
            let all: Vec<_> = visible.values().map(|object| object.id).collect();
            self.transaction.foreign_keys = Some(objects::foreign_keys(&self.session, &visible, &all)?);
        }
        let is_in_force = |key: &&ForeignKey| !key.is_disabled && !self.transaction.suspended.contains(key);
        Ok(self.transaction.foreign_keys.iter().flatten().filter(is_in_force).cloned().collect())
    }

    /// Those from and to these tables.
    pub(super) fn suspend_keys(&mut self, tables: &[TableName]) -> Result<()> {
        for key in self.keys_in_force()? {
            if tables.contains(&key.detail) || tables.contains(&key.header) {
                let drop = format!("ALTER TABLE {} DROP CONSTRAINT {}", qualified(&key.detail), identifier(&key.name));
                self.session.run(&drop).map_err(|failure| failure.error.about(&key.detail))?;
                self.transaction.suspended.push(key);
            }
        }
        Ok(())
    }
}

pub(super) fn restore(session: &Session, keys: &[ForeignKey]) -> Outcome {
    keys.iter().try_for_each(|key| {
        let add = format!(
            "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}) ON DELETE {} ON UPDATE {}{}",
            qualified(&key.detail),
            identifier(&key.name),
            column_list(&key.from),
            qualified(&key.header),
            column_list(&key.to),
            key.on_delete.sql(),
            key.on_update.sql(),
            if key.is_not_for_replication { " NOT FOR REPLICATION" } else { "" }
        );
        session.run(&add).map_err(|failure| setback(session, failure, &key.detail))
    })
}

/// Whether the server would change a detail for one of these steps.
pub(super) fn would_act(session: &Session, keys: &[ForeignKey], changes: &[Change]) -> Outcome<bool> {
    for Change { table, steps, .. } in changes {
        for key in keys.iter().filter(|key| key.header == table.name) {
            let action = |step: &Step| if step.written().is_some() { key.on_update } else { key.on_delete };
            let acting = steps.iter().filter(|step| action(step).acts() && step.takes_away(table, &key.to));
            let pairs = key.from.iter().zip(&key.to);
            let refers =
                joined(pairs.map(|(from, to)| format!("d.{} = h.{}", identifier(from), identifier(to))), " AND ");
            let has_details = format!("EXISTS (SELECT 1 FROM {} d WHERE {refers})", qualified(&key.detail));
            for rows in finding(table, acting.filter_map(Step::old))? {
                let acts =
                    session.holds(&format!("EXISTS (SELECT 1 FROM {} h WHERE {rows} AND {has_details})", table.sql));
                if acts.map_err(|failure| failure.error)? {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}
