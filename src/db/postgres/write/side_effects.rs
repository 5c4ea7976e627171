//! The details that a foreign key's action has changed in this transaction, until their own events
//! come.
//!
//! Invariant: before the commit, each of them has been written since, or is again as it was.
//! One header can have millions of details, so they are kept on disk where they outgrow memory.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier as identifier;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_128;

use super::cascade::{Cascade, Link};
use super::session::WriteSession;
use super::statements::Statements;
use crate::db::postgres::session::Parameter;
use crate::delta::sort::Sorter;
use crate::delta::spool::Spool;
use crate::error::{Error, Result};
use crate::target::WriteResult;

/// A detail, as it was before the action.
#[derive(Serialize, Deserialize)]
struct Detail {
    /// The place of its link among [`SideEffects::links`].
    link: usize,
    key: String,
    identity: Vec<Option<String>>,
    reference: String,
}

const ENTRY_KEY_BYTES: usize = 16;

pub(super) struct SideEffects {
    links: Vec<Link>,
    /// By link and detail, in the order of the writes: a [`Detail`], or nothing where an event has
    /// written it.
    entries: Sorter,
}

/// What one write will add, if it goes through. Each record is an entry's key and then its value.
pub(super) struct Pending {
    entries: Spool,
    /// The first detail that the write changes by an action: the link, and the key as JSON.
    pub(super) first: Option<(Link, String)>,
}

impl Default for SideEffects {
    fn default() -> Self {
        Self {
            links: Vec::new(),
            entries: Sorter::new(&std::env::temp_dir()),
        }
    }
}

impl SideEffects {
    /// Asks, before the write, which changed details the write puts right, and which others its
    /// actions change.
    pub(super) fn predict(
        &mut self,
        session: &WriteSession,
        writes: &[Statements],
        cascades: &[Cascade],
        parameters: &[Parameter],
    ) -> WriteResult<Pending> {
        let mut pending = Pending {
            entries: Spool::new(&std::env::temp_dir()),
            first: None,
        };
        for write in writes.iter().filter(|write| write.finds_rows()) {
            for (number, link) in self
                .links
                .iter()
                .enumerate()
                .filter(|(_, link)| puts_right(write, link))
            {
                let query = format!("SELECT {} FROM {}", link.identity_class("t"), write.found());
                session.each_row(&query, parameters, |row| {
                    pending
                        .entries
                        .push(&[&entry_key(number, &row.get::<_, Vec<_>>(0))])
                })?;
            }
        }
        for Cascade {
            link,
            is_tolerable,
            query,
        } in cascades
        {
            let limit = if *is_tolerable { "" } else { " LIMIT 1" };
            let mut first_key = None;
            session.each_row(&format!("{query}{limit}"), parameters, |row| {
                if !is_tolerable {
                    first_key = Some(row.get(0));
                    return Ok(());
                }
                let detail = Detail {
                    link: self.number(link),
                    key: row.get(0),
                    identity: row.get(1),
                    reference: row.get(2),
                };
                let stored = serde_json::to_vec(&detail).map_err(Error::storage)?;
                first_key.get_or_insert(detail.key);
                pending
                    .entries
                    .push(&[&entry_key(detail.link, &row.get::<_, Vec<_>>(3)), &stored])
            })?;
            match first_key {
                Some(key) if !is_tolerable => return Err(link.refusal(&key).into()),
                Some(key) => _ = pending.first.get_or_insert((link.clone(), key)),
                None => {}
            }
        }
        Ok(pending)
    }

    fn number(&mut self, link: &Link) -> usize {
        let is_same = |known: &Link| known.key.id() == link.key.id();
        self.links.iter().position(is_same).unwrap_or_else(|| {
            self.links.push(link.clone());
            self.links.len() - 1
        })
    }

    pub(super) fn record(&mut self, pending: &Pending) -> Result<()> {
        pending.entries.each(0..pending.entries.end(), |_, record| {
            let (key, value) = record.split_at(ENTRY_KEY_BYTES);
            self.entries.push(key, [value, &[]])
        })
    }

    /// Refuses the transaction if an action has changed a detail for good.
    pub(super) fn check(&mut self, session: &WriteSession) -> WriteResult {
        let mut entries = self.entries.sorted()?;
        let mut queries = BTreeMap::new();
        while let Some((key, _)) = entries.current() {
            let key = key.to_vec();
            // The first action since the detail's last event knows what the row should hold.
            let mut changed: Option<Detail> = None;
            while let Some((_, value)) = entries.current().filter(|(next, _)| **next == key) {
                changed = match value {
                    [] => None,
                    stored => changed.or(Some(
                        serde_json::from_slice(stored).map_err(Error::storage)?,
                    )),
                };
                entries.advance()?;
            }
            let Some(detail) = changed else { continue };
            let link = &self.links[detail.link];
            let query = queries
                .entry(detail.link)
                .or_insert_with(|| is_as_it_was(link));
            let identity = (&detail.identity as _, Type::TEXT_ARRAY);
            let reference = (&detail.reference as _, Type::TEXT);
            if session.query(query, &[identity, reference])?.is_empty() {
                return Err(link.refusal(&detail.key).into());
            }
        }
        Ok(())
    }
}

/// An event cannot put right a column that is not published.
fn puts_right(write: &Statements, link: &Link) -> bool {
    let table = &write.table;
    table.relation.family.contains(&link.key.detail)
        && link.columns().all(|column| table.column(column).is_some())
}

fn entry_key(link: usize, identity_class: &[Option<String>]) -> [u8; ENTRY_KEY_BYTES] {
    xxh3_128(
        serde_json::json!([link, identity_class])
            .to_string()
            .as_bytes(),
    )
    .to_be_bytes()
}

/// Takes the detail's identity as `$1`, and its reference as `$2`.
fn is_as_it_was(link: &Link) -> String {
    let equalities = link
        .detail
        .identity()
        .into_iter()
        .zip(1..)
        .map(|(attribute, place)| {
            format!(
                " AND d.{} {} $1[{place}]::{}",
                identifier(&attribute.name),
                attribute.equals,
                attribute.bare_type
            )
        });
    let has_identity: String = equalities.collect();
    format!(
        "SELECT FROM {} d WHERE {} = $2{has_identity}",
        link.detail.own_rows(),
        link.reference("d")
    )
}
