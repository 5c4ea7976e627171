//! A table's fingerprint. Checkpoints hold it, so the JSON that is hashed here is a format.
//!
//! Invariant: the fingerprint differs whenever published rows may have changed without being
//! written. Any change to the format costs every user one full read of every table, and no event.

use std::sync::Arc;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::TableEntry;
use super::catalog::{Attribute, Member, RelationId};
use super::column::DataType;
use crate::config::{Deletes, KeySpec};

/// A table is read in full once more transactions than this have given it partitions.
const MAX_ADDITIONS: u32 = 64;
/// Rises with each release that makes another image of some row, so that such rows are found.
const IMAGES_VERSION: u32 = 2;

pub(super) struct HashedFacts<'a> {
    pub(super) entry: &'a TableEntry,
    /// The texts of the key's schema and of the value's.
    pub(super) schemas: [&'a str; 2],
    pub(super) members: &'a [Member],
    /// Every column, published or not.
    pub(super) attributes: Vec<(&'a Attribute, Arc<DataType>)>,
    /// What the mask makes of a fixed text, if a column is hashed.
    pub(super) mask: Option<String>,
}

/// The hash of a table as it is, or as it was before it gained some partitions.
#[derive(Debug)]
pub(crate) struct Fingerprint {
    pub(crate) hash: u64,
    pub(crate) without: Vec<RelationId>,
}

impl HashedFacts<'_> {
    /// Today's fingerprint comes first.
    pub(super) fn fingerprints(&self) -> Vec<Fingerprint> {
        let seniorities = self.members.iter().map(|it| it.seniority);
        let oldest = seniorities.max().unwrap_or(1);
        let before = |additions: u32| {
            let is_added = |it: &&Member| additions > 0 && it.seniority <= additions;
            let (added, kept): (Vec<_>, Vec<_>) = self.members.iter().partition(is_added);
            let without = added.iter().map(|member| member.id).collect();
            Fingerprint {
                hash: xxh3_64(self.text_with(&kept).as_bytes()),
                without,
            }
        };
        (0..oldest.clamp(1, MAX_ADDITIONS + 1))
            .map(before)
            .collect()
    }

    fn text_with(&self, members: &[&Member]) -> String {
        let member = |it: &&Member| json!([it.id, it.quoted_name, it.version, it.trackers]);
        let attribute = |(attribute, data_type): &(&Attribute, Arc<DataType>)| {
            json!([attribute.version, data_type.signature])
        };
        let facts = json!({
            "settings": settings(self.entry),
            "schemas": self.schemas,
            "members": members.iter().map(member).collect::<Value>(),
            "attributes": self.attributes.iter().map(attribute).collect::<Value>(),
            "mask": self.mask,
            "images": IMAGES_VERSION,
        });
        facts.to_string()
    }
}

/// The settings that can change a row: not those that select tables, or time or hold a read.
fn settings(entry: &TableEntry) -> Value {
    let table = &entry.settings;
    let key = table.key.as_ref().map(|key| match key {
        KeySpec::Columns(columns) => json!(columns),
        KeySpec::All => json!("all"),
    });
    let references = table.references.iter();
    let references = references.map(|it| json!([it.columns, it.table, it.to]));
    let mut method = vec![json!(table.method.name())];
    method.extend_from_slice(&entry.needs.settings);
    let settings = json!([
        method,
        key,
        table.query,
        table.columns,
        table.exclude,
        table.ignore,
        table.hash,
        table.as_text,
        table.filter,
        table.topic,
        references.collect::<Value>(),
    ]);
    match table.deletes {
        Deletes::Publish => settings,
        Deletes::Skip => json!([settings, "skip"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::TableConfig;
    use crate::plan::needs::Needs;

    #[test]
    fn the_hashed_text_is_frozen() {
        let entry = json!({
            "method": "timestamp", "modified": "at", "modified_unit": "s", "skew_margin": "2s",
            "sweep": "1h", "key": ["id"], "exclude": ["secret"], "where": "id > 0", "every": "1m",
            "max_deletes": 5, "references": [{"columns": ["shelf"], "table": "shelf"}],
        });
        let method_settings = vec![json!("at"), json!("s"), json!("2000000"), Value::Null];
        let entry = TableEntry {
            settings: TableConfig::from_row("parcel", &entry).unwrap(),
            needs: Needs {
                settings: method_settings,
                ..Needs::default()
            },
            row_of: None,
        };
        let sizes = DataType {
            signature: r#"8 null(7 ["s","x\"l"]())"#.into(),
            ..DataType::default()
        };
        let attribute = Attribute {
            version: "3".into(),
            ..Attribute::default()
        };
        let facts = HashedFacts {
            entry: &entry,
            schemas: ["key", "value"],
            members: &[Member {
                id: 1,
                quoted_name: "public.parcel".into(),
                version: "2".into(),
                ..Member::default()
            }],
            attributes: vec![(&attribute, sizes.into())],
            mask: None,
        };
        let frozen = concat!(
            r#"{"settings":[["timestamp","at","s","2000000",null],["id"],null,null,"#,
            r#"["secret"],[],[],[],"id > 0",null,[[["shelf"],"public.shelf",null]]],"#,
            r#""schemas":["key","value"],"members":[[1,"public.parcel","2",[]]],"#,
            r#""attributes":[["3","8 null(7 [\"s\",\"x\\\"l\"]())"]],"mask":null,"images":2}"#,
        );
        assert_eq!(facts.text_with(&[&facts.members[0]]), frozen);
        assert_eq!(facts.fingerprints()[0].hash, xxh3_64(frozen.as_bytes()));
    }
}
