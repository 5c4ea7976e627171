//! A table's fingerprint. Checkpoints hold it, so what is hashed is a format: JSON, written out here.
//!
//! Invariant: it differs whenever published rows may have changed without being written. Any change to the
//! format costs every user one full read of every table, and no event.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Attribute, Catalog, Member};
use crate::config::{KeySpec, Method, StampUnit, TableConfig};

pub(super) struct Facts<'a> {
    pub(super) settings: &'a TableConfig,
    /// The texts of the key's schema and of the value's.
    pub(super) schemas: [&'a str; 2],
    pub(super) members: &'a [Member],
    pub(super) attributes: &'a [Attribute],
    /// What the mask makes of a fixed text, if a column is hashed.
    pub(super) mask: Option<String>,
}

impl Facts<'_> {
    pub(super) fn hash(&self, catalog: &Catalog) -> u64 {
        xxh3_64(self.text(catalog).as_bytes())
    }

    fn text(&self, catalog: &Catalog) -> String {
        let member = |member: &Member| json!([member.oid, member.sql, member.version, member.trackers]);
        let attribute = |attribute: &Attribute| json!([attribute.version, catalog.signature(attribute.type_oid)]);
        let facts = json!({
            "settings": settings(self.settings),
            "schemas": self.schemas,
            "members": self.members.iter().map(member).collect::<Value>(),
            "attributes": self.attributes.iter().map(attribute).collect::<Value>(),
            "mask": self.mask,
        });
        facts.to_string()
    }
}

/// Without those that cannot change a row: which tables an entry selects, and when to read or to hold back.
fn settings(settings: &TableConfig) -> Value {
    let TableConfig {
        name: _,
        except: _,
        max_deletes: _,
        every: _,
        method: how,
        key,
        query,
        columns,
        exclude,
        ignore,
        hash,
        as_text,
        filter,
        topic,
        references,
    } = settings;
    let key = key.as_ref().map(|key| match key {
        KeySpec::Columns(columns) => json!(columns),
        KeySpec::All => json!("all"),
    });
    let references: Value = references.iter().map(|it| json!([it.columns, it.table, it.to])).collect();
    json!([method(how), key, query, columns, exclude, ignore, hash, as_text, filter, topic, references])
}

fn method(method: &Method) -> Value {
    let name = method.name();
    match method {
        Method::Snapshot | Method::Tracker { sweep: _ } => json!([name]),
        Method::Timestamp { modified, unit, skew_margin, timezone, sweep: _ } => {
            let unit = unit.map(|unit| match unit {
                StampUnit::Seconds => "s",
                StampUnit::Millis => "ms",
            });
            json!([name, modified, unit, skew_margin.as_micros().to_string(), timezone])
        }
        Method::Flag { column, pending, done, sweep: _ } => json!([name, column, pending, done]),
        Method::Outbox { order_by } => json!([name, order_by]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::catalog::Type;

    #[test]
    fn the_hashed_text_is_frozen() {
        let entry = json!({
            "method": "timestamp", "modified": "at", "modified_unit": "s", "skew_margin": "2s", "sweep": "1h",
            "key": ["id"], "exclude": ["secret"], "where": "id > 0", "every": "1m", "max_deletes": 5,
            "references": [{"columns": ["shelf"], "table": "shelf"}],
        });
        let size = Type { labels: Some(vec!["s".into(), "x\"l".into()]), ..Type::default() };
        let sizes = Type { item: Some(7), ..Type::default() };
        let catalog = Catalog { types: [(7, size), (8, sizes)].into(), ..Catalog::default() };
        let facts = Facts {
            settings: &TableConfig::from_row("parcel", &entry).unwrap(),
            schemas: ["key", "value"],
            members: &[Member { oid: 1, sql: "public.parcel".into(), version: "2".into(), ..Member::default() }],
            attributes: &[Attribute { type_oid: 8, version: "3".into(), ..Attribute::default() }],
            mask: None,
        };
        let frozen = concat!(
            r#"{"settings":[["timestamp","at","s","2000000",null],["id"],null,null,["secret"],[],[],[],"id > 0",null,"#,
            r#"[[["shelf"],"public.shelf",null]]],"schemas":["key","value"],"members":[[1,"public.parcel","2",[]]],"#,
            r#""attributes":[["3","8 null(7 [\"s\",\"x\\\"l\"]())"]],"mask":null}"#,
        );
        assert_eq!(facts.text(&catalog), frozen);
        assert_eq!(facts.hash(&catalog), xxh3_64(frozen.as_bytes()));
    }
}
