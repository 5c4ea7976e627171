//! A batch's manifest, and the directory's position. Pure. Both are formats.
//!
//! Invariant: a manifest has all the fields of a position, so it can stand in for a lost one.

use serde::{Deserialize, Serialize};

use crate::apply::batches::batch::{Bookmark, ChangeCounts, FORMAT};
use crate::apply::batches::sequence::Sequence;
use crate::config::TableName;

#[derive(Serialize, Deserialize)]
pub(super) struct DirectoryPosition {
    format: i32,
    pub(super) connector: String,
    #[serde(flatten)]
    pub(super) bookmark: Bookmark,
}

impl DirectoryPosition {
    pub(super) fn new(connector: &str, bookmark: Bookmark) -> Self {
        Self {
            format: FORMAT,
            connector: connector.to_owned(),
            bookmark,
        }
    }

    /// `None` if it is damaged, or of another format.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let stored: Self = serde_json::from_slice(text).ok()?;
        (stored.format == FORMAT).then_some(stored)
    }
}

#[derive(Serialize)]
pub(super) struct Manifest<'a> {
    pub(super) kind: &'static str,
    pub(super) after_seq: Sequence,
    pub(super) first_cycle: Option<&'a str>,
    pub(super) last_cycle: Option<&'a str>,
    pub(super) read_at: String,
    pub(super) written_at: String,
    pub(super) tables: Vec<ListedTable>,
    #[serde(flatten)]
    pub(super) position: &'a DirectoryPosition,
}

#[derive(Serialize)]
pub(super) struct ListedTable {
    pub(super) table: TableName,
    pub(super) source_table: TableName,
    #[serde(flatten)]
    pub(super) counts: ChangeCounts,
    pub(super) files: Vec<ListedFile>,
}

#[derive(Serialize)]
pub(super) struct ListedFile {
    pub(super) name: String,
    /// The fields that tell the table's rows apart, as the file names them.
    pub(super) key: Vec<String>,
    pub(super) rows: i64,
    pub(super) bytes: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' directories hold positions like this one. They must be read by every later release.
    #[test]
    fn format_1_reads_and_writes_back() {
        let text = include_str!("../../../../tests/released/files-1.json");
        let position = DirectoryPosition::parse(text.as_bytes()).unwrap();
        let expected: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::json!(position), expected);
        let later = text.replace(r#""format": 1"#, r#""format": 2"#);
        assert!(DirectoryPosition::parse(later.as_bytes()).is_none());
    }
}
