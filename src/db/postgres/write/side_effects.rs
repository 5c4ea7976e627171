//! The details that foreign keys' actions have changed in this transaction, until their events
//! come.
//!
//! Invariant: before the commit, each of them has been written since, or is again as it was.
//! One header can have millions of details, so they are kept on disk where they outgrow memory.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier as identifier;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_128;

use super::batches::JointWrite;
use super::cascade::DetailKey;
use super::session::WriteSession;
use super::table::PgTable;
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
    links: Vec<DetailKey>,
    /// By link and detail, in order: a [`Detail`], or nothing where an event has written it.
    entries: Sorter,
}

/// What one write will add, if it goes through. Each record is an entry's key and then its value.
pub(super) struct Additions {
    entries: Spool,
    /// The first detail that the write changes by an action: the link, and the key as JSON.
    pub(super) first: Option<(DetailKey, String)>,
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
    /// Asks, before the write, which changed details it puts right, and which its actions change.
    pub(super) fn predict(&mut self, joint: &JointWrite) -> WriteResult<Additions> {
        let (session, parameters) = (joint.session, &joint.parameters);
        let mut entries = Spool::new(&std::env::temp_dir());
        for write in joint.writes.iter().filter(|write| write.finds_rows()) {
            let links = self.links.iter().enumerate();
            for (number, link) in links.filter(|(_, link)| puts_right(&write.table, link)) {
                let query = format!("SELECT {} FROM {}", link.identity_class("t"), write.found());
                let note = |row: &Row| entries.push(&[&entry_key(number, row.get(0))]);
                session.each_row(&query, parameters, note)?;
            }
        }
        let mut first = None;
        for cascade in &joint.cascades {
            let (link, query) = (&cascade.link, &cascade.query);
            if !cascade.is_tolerable {
                match session.rows(&format!("{query} LIMIT 1"), parameters)?.pop() {
                    Some(row) => return Err(link.refusal(row.get(0)).into()),
                    None => continue,
                }
            }
            session.each_row(query, parameters, |row| {
                let detail = Detail {
                    link: self.number(link),
                    key: row.get(0),
                    identity: row.get(1),
                    reference: row.get(2),
                };
                let stored = serde_json::to_vec(&detail).map_err(Error::storage)?;
                first.get_or_insert_with(|| (link.clone(), detail.key));
                entries.push(&[&entry_key(detail.link, row.get(3)), &stored])
            })?;
        }
        Ok(Additions { entries, first })
    }

    fn number(&mut self, link: &DetailKey) -> usize {
        let is_same = |known: &DetailKey| known.key.id() == link.key.id();
        self.links.iter().position(is_same).unwrap_or_else(|| {
            self.links.push(link.clone());
            self.links.len() - 1
        })
    }

    pub(super) fn record(&mut self, pending: &Additions) -> Result<()> {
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
                if value.is_empty() {
                    changed = None;
                } else if changed.is_none() {
                    changed = serde_json::from_slice(value).map_err(Error::storage)?;
                }
                entries.advance()?;
            }
            let Some(detail) = changed else { continue };
            let link = &self.links[detail.link];
            let query = queries.entry(detail.link);
            let query = query.or_insert_with(|| is_as_it_was(link));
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
fn puts_right(table: &PgTable, link: &DetailKey) -> bool {
    link.key.is_of(table) && link.columns().all(|column| table.column(column).is_some())
}

fn entry_key(link: usize, identity_class: Vec<Option<&str>>) -> [u8; ENTRY_KEY_BYTES] {
    let text = serde_json::json!([link, identity_class]).to_string();
    xxh3_128(text.as_bytes()).to_be_bytes()
}

/// Takes the detail's identity as `$1`, and its reference as `$2`.
fn is_as_it_was(link: &DetailKey) -> String {
    let (details, reference) = (link.detail.own_rows(), link.reference("d"));
    let mut query = format!("SELECT FROM {details} d WHERE {reference} = $2");
    for (column, place) in link.detail.identity().into_iter().zip(1..) {
        let (name, equals) = (identifier(&column.name), &column.equals);
        query += &format!(" AND d.{name} {equals} $1[{place}]::{}", column.bare_type);
    }
    query
}
