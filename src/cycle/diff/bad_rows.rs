//! Rows that cannot be published: they stop the cycle, or are reported on the dead-letter topic.
//!
//! Invariant: a dead-lettered row is never taken for deleted, and is reported once for each of its
//! versions. A message names the row's key and column, and never quotes its other values.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::TableState;
use crate::config::{Config, OnBadRow, ident};
use crate::delta::diff::Oversized;
use crate::error::{Kind, Result};
use crate::event::envelope;
use crate::event::key::MAX_BYTES;
use crate::event::row::{Fault, Identity};
use crate::event::unfit::Unfit;
use crate::observe;
use crate::plan::{Outbox, Table};
use crate::source::BadRow;

/// The checkpoint lists a table's dead rows, so their number is bounded.
const MAX_DEAD_ROWS: usize = 10_000;

const RAISE_LIMIT: &str =
    "raise message.max.bytes in kafka.properties and max.message.bytes on the topic";

/// `schemas/dead-letter-value.avsc`.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct DeadLetter {
    table: String,
    key: Option<String>,
    column: Option<String>,
    cause: String,
    ts_ms: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Configured(OnBadRow),
    /// An outbox's events are in order, so none may be passed over.
    Outbox,
}

pub(crate) struct BadRows<'a> {
    table: &'a Table,
    policy: Policy,
    /// The checkpoint's dead rows, and ours: a hash of the key, and one of the row.
    reported: Option<&'a BTreeMap<u64, u64>>,
    dead: BTreeMap<u64, u64>,
    /// The dead rows that this read has found to be still there.
    met: BTreeSet<u64>,
    dead_letters: BTreeMap<u64, DeadLetter>,
}

impl<'a> BadRows<'a> {
    pub(crate) fn new(config: &Config, table: &'a Table, state: Option<&'a TableState>) -> Self {
        let reported = state.map(|state| &state.dead);
        Self {
            table,
            policy: Policy::Configured(config.on_bad_row),
            reported,
            dead: reported.cloned().unwrap_or_default(),
            met: BTreeSet::new(),
            dead_letters: BTreeMap::new(),
        }
    }

    pub(crate) fn of_outbox(config: &Config, outbox: &'a Outbox) -> Self {
        Self {
            policy: Policy::Outbox,
            ..Self::new(config, &outbox.table, None)
        }
    }

    pub(crate) fn any(&self) -> bool {
        !self.dead.is_empty() || self.reported.is_some_and(|reported| !reported.is_empty())
    }

    /// Whether the table has other dead rows than were reported, or other versions of them.
    pub(crate) fn have_changed(&self) -> bool {
        self.reported
            .map_or(!self.dead.is_empty(), |it| *it != self.dead)
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.dead.contains_key(&xxh3_64(key))
    }

    /// A full read meets every bad row that still exists.
    pub(crate) fn forget_all(&mut self) {
        self.dead.clear();
    }

    /// For a read that called [`Self::forget_all`], and has not met every row after all.
    pub(crate) fn keep_unmet(&mut self) {
        for (identity, version) in self.reported.into_iter().flatten() {
            self.dead.entry(*identity).or_insert(*version);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self, key: &[u8]) {
        if !self.dead.is_empty() {
            self.dead.remove(&xxh3_64(key));
        }
    }

    /// For a read of keys alone. `None` is a key that cannot be published, which may be any dead
    /// row's.
    #[inline]
    pub(crate) fn meet(&mut self, key: Option<&[u8]>) {
        match key {
            Some(key) if !self.dead.is_empty() && self.contains(key) => {
                self.met.insert(xxh3_64(key));
            }
            Some(_) => {}
            None => self.met.extend(self.dead.keys()),
        }
    }

    /// For a read that has met every key.
    pub(crate) fn forget_unmet(&mut self) {
        self.dead.retain(|identity, _| self.met.contains(identity));
    }

    /// For a key that has gone, unless this read has met its row.
    pub(crate) fn forget_unless_met(&mut self, key: &[u8]) {
        if !self.dead.is_empty() && !self.met.contains(&xxh3_64(key)) {
            self.clear(key);
        }
    }

    /// Returns the row's key, if it has one.
    pub(crate) fn unfit<'k>(
        &mut self,
        BadRow { fault, digest }: BadRow,
        key: &'k [u8],
    ) -> Result<Option<&'k [u8]>> {
        let column = |field: usize| self.table.row.columns[field].name.as_str();
        let (key, column, cause) = match fault {
            Fault::NullKey { field } => {
                return Err(Kind::Fatal.error(format!(
                    "a row has NULL in its key column {}; give it a value, or choose another `key`",
                    ident(column(field))
                )));
            }
            Fault::LongKey => {
                let cause =
                    format!("the key is longer than {MAX_BYTES} bytes; choose another `key`");
                (None, None, cause)
            }
            Fault::Unfit {
                field,
                cause,
                keyed,
            } => {
                let remedy = match cause {
                    Unfit::TooLarge if self.policy == Policy::Outbox => {
                        format!("{RAISE_LIMIT}, or delete the row")
                    }
                    Unfit::TooLarge => self.remedy_for_size(),
                    Unfit::Member => "correct that row, which its own table reports".to_owned(),
                    Unfit::NotUtf8 => "correct the value".to_owned(),
                    _ => format!(
                        "correct the value, or publish the column in its text form with as_text = \
                         [{:?}]",
                        ident(column(field))
                    ),
                };
                let cause = format!("{cause}; {remedy}");
                (keyed.then_some(key), Some(column(field)), cause)
            }
        };
        self.add(key, column, cause, digest).map(|()| key)
    }

    pub(crate) fn oversized(&mut self, row: Oversized, limit: usize) -> Result<()> {
        let Oversized { key, image, .. } = row;
        let bytes = row.bytes + envelope::OVERHEAD;
        let values = self.table.output.value.layout.values(image);
        let columns = values.zip(&self.table.row.columns);
        let largest = columns.max_by_key(|(value, _)| value.map_or(0, <[u8]>::len));
        let largest = largest.map(|(_, column)| column.name.as_str());
        let remedy = self.remedy_for_size();
        let cause =
            format!("its event would take {bytes} bytes, and the limit is {limit}; {remedy}");
        self.add(Some(key), largest, cause, xxh3_64(image))
    }

    fn remedy_for_size(&self) -> String {
        match self.table.document {
            Some(_) => format!("{RAISE_LIMIT}, or include fewer tables or `columns`"),
            None => format!("{RAISE_LIMIT}, or `exclude` the column"),
        }
    }

    fn add(
        &mut self,
        key: Option<&[u8]>,
        column: Option<&str>,
        cause: String,
        version: u64,
    ) -> Result<()> {
        let identity = key.map_or(version, xxh3_64);
        self.dead.insert(identity, version);
        self.met.insert(identity);
        let stop = self.why_it_stops();
        let reported = self.reported.and_then(|reported| reported.get(&identity));
        if stop.is_none() && reported == Some(&version) {
            return Ok(());
        }
        let key = match key {
            Some(key) if self.table.row.identity != Identity::WholeRow => {
                Some(self.table.show_key(key))
            }
            _ => None,
        };
        if let Some(ending) = stop {
            let row = key.map_or("a row".to_owned(), |key| {
                format!("the row with the key {key}")
            });
            let column = column.map_or(String::new(), |it| format!(", column {}", ident(it)));
            return Err(Kind::Fatal.error(format!("cannot publish {row}{column}: {cause}{ending}")));
        }
        let dead_letter = DeadLetter {
            table: self.table.label.clone(),
            key,
            column: column.map(str::to_owned),
            cause,
            ts_ms: observe::now() / 1000,
        };
        self.dead_letters.insert(identity, dead_letter);
        Ok(())
    }

    /// `None` if a bad row is dead-lettered. Otherwise the cycle stops, and this ends its message.
    fn why_it_stops(&self) -> Option<String> {
        match self.policy {
            Policy::Outbox => Some(String::new()),
            _ if self.table.related.referenced => Some(
                " (other tables refer to this one, so its rows cannot be dead-lettered)".to_owned(),
            ),
            Policy::Configured(OnBadRow::Stop) => {
                Some(", or set on_bad_row = \"dead-letter\"".to_owned())
            }
            Policy::Configured(OnBadRow::DeadLetter) => (self.dead.len() > MAX_DEAD_ROWS)
                .then(|| format!(" (a table may have {MAX_DEAD_ROWS} dead-lettered rows at most)")),
        }
    }

    /// The table's dead rows, and the dead letters about those that are new or have changed.
    pub(crate) fn finish(self) -> (BTreeMap<u64, u64>, Vec<DeadLetter>) {
        (self.dead, self.dead_letters.into_values().collect())
    }
}
