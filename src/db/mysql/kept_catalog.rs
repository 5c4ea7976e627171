//! The last snapshot's catalog, for the cycles that a log wakes many times a second.
//!
//! Invariant: it is used only if the server has loaded no table's definition since it was read.
//! The server drops a definition that a statement changes, whether or not it logs that, and must
//! load it again before a snapshot can lock the table or anybody can write to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::catalog::Listing;
use crate::config::TableName;
use crate::db::rowwise::CatalogRequest;
use crate::plan::TableEntry;
use crate::plan::catalog::Catalog;
use crate::source::SnapshotInfo;

/// A grant loads no definition, and shows after so long.
const HOLDS_FOR: Duration = Duration::from_secs(3);

pub(super) struct KeptCatalog {
    pub(super) catalog: Catalog,
    pub(super) listing: Listing,
    pub(super) copies: Vec<TableName>,
    /// [`Vitals::definitions`](super::history::Vitals::definitions), both before and after it was read.
    pub(super) definitions: u64,
    pub(super) question: Question,
    pub(super) at: Instant,
}

/// Who was asked for a catalog, and of what.
#[derive(PartialEq)]
pub(super) struct Question {
    server: [String; 2],
    entries: Vec<TableEntry>,
    spared: BTreeSet<String>,
}

impl Question {
    /// `None` unless the answer is worth keeping, and is made of nothing but definitions.
    pub(super) fn of(info: &SnapshotInfo, request: &CatalogRequest) -> Option<Self> {
        let needs = || request.entries.iter().map(|entry| &entry.needs);
        let can_be_kept = needs().any(|it| it.log) && !needs().any(|it| it.tracker);
        can_be_kept.then(|| Self {
            server: [info.cluster.clone(), info.incarnation.clone()],
            entries: request.entries.to_vec(),
            spared: request.spared.clone(),
        })
    }
}

impl KeptCatalog {
    pub(super) fn answers(&self, question: Option<&Question>) -> bool {
        question == Some(&self.question) && self.at.elapsed() < HOLDS_FOR
    }
}
