//! A table's fingerprint. Checkpoints hold it, so what is hashed is a format: JSON, written out here.
//!
//! Invariant: it differs whenever published rows may have changed without being written. Any change to the
//! format costs every user one full read of every table, and no event.

use std::sync::Arc;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::TableEntry;
use super::catalog::{Attribute, Member, RelationId};
use super::column::DataType;
use crate::config::{Deletes, KeySpec, TableConfig};

/// A table that has gained partitions in more transactions than this since its last read is read in full.
const MAX_ADDITIONS: u32 = 64;
/// It rises with each release that makes another image of some row, so that such rows are found at once.
const IMAGES_VERSION: u32 = 2;

pub(super) struct Facts<'a> {
    pub(super) entry: &'a TableEntry,
    /// The texts of the key's schema and of the value's.
    pub(super) schemas: [&'a str; 2],
    pub(super) members: &'a [Member],
    /// Of every column, published or not.
    pub(super) attributes: Vec<(&'a Attribute, Arc<DataType>)>,
    /// What the mask makes of a fixed text, if a column is hashed.
    pub(super) mask: Option<String>,
}

/// Of a table as it is, or as it was before it gained some partitions.
#[derive(Debug)]
pub(crate) struct Fingerprint {
    pub(crate) hash: u64,
    pub(crate) without: Vec<RelationId>,
}

impl Facts<'_> {
    /// Today's first.
    pub(super) fn fingerprints(&self) -> Vec<Fingerprint> {
        let oldest = self.members.iter().map(|member| member.seniority).max().unwrap_or(1);
        let before = |additions: u32| {
            let (added, kept): (Vec<_>, Vec<_>) =
                self.members.iter().partition(|member| additions > 0 && member.seniority <= additions);
            let without = added.iter().map(|member| member.id).collect();
            Fingerprint { hash: xxh3_64(self.text_with(&kept).as_bytes()), without }
        };
        (0..oldest.clamp(1, MAX_ADDITIONS + 1)).map(before).collect()
    }

    fn text_with(&self, members: &[&Member]) -> String {
        let member = |member: &&Member| json!([member.id, member.quoted_name, member.version, member.trackers]);
        let attribute =
            |(attribute, data_type): &(&Attribute, Arc<DataType>)| json!([attribute.version, data_type.signature]);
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

/// Without those that cannot change a row: which tables an entry selects, and when to read or to hold back.
fn settings(entry: &TableEntry) -> Value {
    let TableConfig {
        method,
        key,
        query,
        columns,
        exclude,
        ignore,
        hash,
        as_text,
        filter,
        deletes,
        topic,
        references,
        ..
    } = &entry.settings;
    let key = key.as_ref().map(|key| match key {
        KeySpec::Columns(columns) => json!(columns),
        KeySpec::All => json!("all"),
    });
    let references: Value = references.iter().map(|it| json!([it.columns, it.table, it.to])).collect();
    let method: Value = [json!(method.name())].into_iter().chain(entry.needs.settings.iter().cloned()).collect();
    let settings = json!([method, key, query, columns, exclude, ignore, hash, as_text, filter, topic, references]);
    match deletes {
        Deletes::Publish => settings,
        Deletes::Skip => json!([settings, "skip"]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::needs::Needs;

    #[test]
    fn the_hashed_text_is_frozen() {
        let entry = json!({
            "method": "timestamp", "modified": "at", "modified_unit": "s", "skew_margin": "2s", "sweep": "1h",
            "key": ["id"], "exclude": ["secret"], "where": "id > 0", "every": "1m", "max_deletes": 5,
            "references": [{"columns": ["shelf"], "table": "shelf"}],
        });
        let method_settings = vec![json!("at"), json!("s"), json!("2000000"), Value::Null];
        let entry = TableEntry {
            settings: TableConfig::from_row("parcel", &entry).unwrap(),
            needs: Needs { settings: method_settings, ..Needs::default() },
            row_of: None,
        };
        let sizes = DataType { signature: r#"8 null(7 ["s","x\"l"]())"#.into(), ..DataType::default() };
        let attribute = Attribute { version: "3".into(), ..Attribute::default() };
        let facts = Facts {
            entry: &entry,
            schemas: ["key", "value"],
            members: &[Member { id: 1, quoted_name: "public.parcel".into(), version: "2".into(), ..Member::default() }],
            attributes: vec![(&attribute, sizes.into())],
            mask: None,
        };
        let frozen = concat!(
            r#"{"settings":[["timestamp","at","s","2000000",null],["id"],null,null,["secret"],[],[],[],"id > 0",null,"#,
            r#"[[["shelf"],"public.shelf",null]]],"schemas":["key","value"],"members":[[1,"public.parcel","2",[]]],"#,
            r#""attributes":[["3","8 null(7 [\"s\",\"x\\\"l\"]())"]],"mask":null,"images":2}"#,
        );
        assert_eq!(facts.text_with(&[&facts.members[0]]), frozen);
        assert_eq!(facts.fingerprints()[0].hash, xxh3_64(frozen.as_bytes()));
    }
}
