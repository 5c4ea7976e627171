//! A key and a method for one table, with the reasons. Pure.
//!
//! Invariant: only `snapshot` and `timestamp` are chosen, since they need nothing but `SELECT` and never write.
//! The other methods are mentioned where they would fit.

use serde::Serialize;
use serde_json::{Value, json};

use super::sensitive::is_sensitive;
use crate::config::ident;
use crate::plan::Outbox;
use crate::plan::catalog::{Attribute, Catalog, Relation, RelationKind};
use crate::plan::column::StampKind;

/// From about this many rows, a scan in every cycle is worth avoiding.
const LARGE: u64 = 1_000_000;
/// Below this many, a scan costs too little to give up seeing deletes at once.
const SMALL: u64 = 100_000;
/// What the name of a column that records a row's last change holds.
const STAMP_WORDS: [&str; 3] = ["update", "modif", "change"];

#[derive(Debug, Serialize)]
pub(crate) struct Suggestion {
    pub(crate) table: String,
    pub(crate) method: &'static str,
    /// Empty for whole rows.
    pub(crate) key: Vec<String>,
    pub(crate) modified: Option<String>,
    pub(crate) exclude: Vec<String>,
    /// Published columns whose names suggest a secret or personal data.
    pub(crate) sensitive: Vec<String>,
    pub(crate) reasons: Vec<String>,
    /// Its engine, if that has no snapshots. It is then published only with `unsafe_reads`.
    pub(crate) engine_without_snapshots: Option<String>,
    /// The planner would choose the same key.
    #[serde(skip)]
    has_default_key: bool,
    /// It is better served by a method that `init` does not choose.
    #[serde(skip)]
    has_advice: bool,
}

/// Why a relation is left for the user to add.
pub(super) fn objection(relation: &Relation) -> Option<String> {
    let cause = match relation.kind {
        RelationKind::Table | RelationKind::Partitioned => return None,
        RelationKind::View => "a view has no key, and repeats its tables' rows",
        RelationKind::MaterializedView => "a materialized view repeats its tables' rows",
        RelationKind::Foreign => "a foreign table is read in full from its server in every cycle",
    };
    Some(format!("{cause}; to publish it, add a [[table]] with its `name` and `key`"))
}

impl Suggestion {
    pub(super) fn new(catalog: &Catalog, relation: &Relation, rows: Option<u64>) -> Self {
        let (readable, hidden): (Vec<_>, Vec<_>) =
            relation.attributes.iter().partition(|attribute| attribute.selectable);
        let is_fit = |column: &String| readable.iter().any(|attribute| attribute.name == *column && attribute.not_null);
        let key = relation.unique.iter().find(|index| index.iter().all(is_fit) && !relation.has_children());
        let mut suggestion = Self {
            table: relation.name().to_string(),
            method: "snapshot",
            key: key.cloned().unwrap_or_default(),
            modified: None,
            // With no column readable, the planner names the GRANT.
            exclude: hidden.iter().filter(|_| !readable.is_empty()).map(|attribute| attribute.name.clone()).collect(),
            sensitive: readable
                .iter()
                .map(|attribute| attribute.name.clone())
                .filter(|name| is_sensitive(name))
                .collect(),
            reasons: Vec::new(),
            engine_without_snapshots: match relation.storage.is_distributed {
                true => Some("Citus".to_owned()),
                false => relation.storage.engine_without_snapshots.clone(),
            },
            has_default_key: key.is_some() && hidden.is_empty(),
            has_advice: rows >= Some(LARGE),
        };
        if key.is_some() {
            suggestion.choose_method(catalog, &readable, rows);
        } else {
            let cause = match relation.has_children() {
                true => "Its rows include its children's, which no index keeps unique",
                false => "It has no primary key or unique index on NOT NULL columns that the role may read",
            };
            suggestion.reasons.push(format!("{cause}, so whole rows are compared."));
            suggestion.reasons.push("An update is then a delete and a create; name a `key` if it has one.".to_owned());
        }
        if suggestion.method == "snapshot" && rows >= Some(LARGE) {
            let advice =
                "With skip_quiet = true it is scanned only after writes to it, which may then come some seconds late.";
            suggestion.reasons.push(advice.to_owned());
        }
        if !suggestion.exclude.is_empty() {
            suggestion.reasons.push("The role may not read the columns under `exclude`.".to_owned());
        }
        if Outbox::COLUMNS.iter().all(|column| readable.iter().any(|attribute| attribute.name == *column)) {
            let advice = "It looks like an outbox: method = \"outbox\" with `order_by` would pass its events on, and delete them.";
            suggestion.reasons.push(advice.to_owned());
            suggestion.has_advice = true;
        }
        suggestion
    }

    fn choose_method(&mut self, catalog: &Catalog, readable: &[&Attribute], rows: Option<u64>) {
        let stamps = readable.iter().filter(|attribute| {
            catalog.data_type(attribute).stamp == Some(StampKind::Time)
                && STAMP_WORDS.iter().any(|word| attribute.name.to_lowercase().contains(word))
        });
        self.reasons.push(match (stamps.min_by_key(|stamp| !stamp.indexed), rows) {
            (_, Some(rows @ ..SMALL)) => format!("It has about {rows} rows, so comparing them costs little."),
            (Some(stamp), _) if stamp.indexed => {
                self.method = "timestamp";
                self.modified = Some(stamp.name.clone());
                format!(
                    "{} looks like a stamp and has an index, so only recent rows are read. A sweep finds deletes.",
                    ident(&stamp.name)
                )
            }
            (Some(stamp), _) => format!(
                "{} looks like a stamp, but has no index. With one, method = \"timestamp\" would avoid a scan.",
                ident(&stamp.name)
            ),
            (None, Some(rows @ LARGE..)) => {
                format!(
                    "It has no stamp, and about {rows} rows. With triggers, method = \"tracker\" would avoid a scan."
                )
            }
            (None, _) => "It has no stamp column, so rows are compared.".to_owned(),
        });
    }

    pub(super) fn needs_entry(&self) -> bool {
        self.has_advice || self.settings() != json!({})
    }

    /// The entry's keys besides `name`, where they differ from the defaults.
    pub(super) fn settings(&self) -> Value {
        let names = |columns: &[String]| columns.iter().map(|column| ident(column)).collect::<Value>();
        let mut settings = json!({});
        if !self.has_default_key {
            settings["key"] = if self.key.is_empty() { json!("all") } else { names(&self.key) };
        }
        if let Some(modified) = &self.modified {
            settings["method"] = json!(self.method);
            settings["modified"] = json!(ident(modified));
        }
        if !self.exclude.is_empty() {
            settings["exclude"] = names(&self.exclude);
        }
        settings
    }
}
