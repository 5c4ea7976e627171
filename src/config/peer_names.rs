//! The peer's own names for a table and its columns: `peer_name` and `peer_columns`.
//!
//! Invariant: the file, the topics and the checkpoint have the source's names. The configuration
//! for the peer has the peer's in every setting, so its SQL needs no mapping.

use std::collections::BTreeMap;

use super::TableName;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct PeerNames {
    pub(super) table: Option<TableName>,
    /// The peer's names, by the source's.
    pub(super) columns: BTreeMap<String, String>,
    /// The source's name for the table, once the entry has taken the peer's names.
    pub(super) sources_table: Option<TableName>,
}

impl PeerNames {
    /// The first of the two keys that is written.
    pub(super) fn key(&self) -> Option<&'static str> {
        match (&self.table, self.columns.is_empty()) {
            (Some(_), _) => Some("peer_name"),
            (None, false) => Some("peer_columns"),
            (None, true) => None,
        }
    }

    /// The source's name for the table, if this is an entry of the peer that has other names.
    pub(crate) fn sources_table(&self) -> Option<&TableName> {
        self.sources_table.as_ref()
    }

    /// The mapped columns, as the entry's side names them.
    pub(crate) fn own_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(|column| self.own_column(column))
    }

    /// What the entry's side calls one of the source's columns.
    pub(crate) fn own_column<'a>(&'a self, published: &'a str) -> &'a str {
        match self.columns.get(published) {
            Some(own) if self.sources_table.is_some() => own,
            _ => published,
        }
    }

    /// The inverse of [`Self::own_column`].
    pub(crate) fn published_column<'a>(&'a self, own: &'a str) -> &'a str {
        match self.columns.iter().find(|(_, peers)| *peers == own) {
            Some((published, _)) if self.sources_table.is_some() => published,
            _ => own,
        }
    }

    /// Whether the column only has the name that another of the side's columns is published under.
    pub(crate) fn is_displaced(&self, own: &str) -> bool {
        self.own_column(self.published_column(own)) != own
    }

    pub(super) fn rename<'a>(&self, columns: impl IntoIterator<Item = &'a mut String>) {
        for column in columns {
            *column = self.own_column(column).to_owned();
        }
    }
}
