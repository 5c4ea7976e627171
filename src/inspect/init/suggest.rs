//! A key and a method for one table, with the reasons. Pure.
//!
//! Invariant: only methods are chosen that the role may use as it is, and that write to no table:
//! `snapshot`, `timestamp` and `log`. The other methods are mentioned where they would fit.

use serde::Serialize;
use serde_json::{Value, json};

use super::sensitive::is_sensitive;
use crate::config::ident;
use crate::plan::Outbox;
use crate::plan::catalog::{Attribute, Catalog, Relation, RelationKind};
use crate::plan::column::StampKind;
use crate::source::advice::LogAccess;

/// From about this many rows, a scan in every cycle is worth avoiding.
const LARGE: u64 = 1_000_000;
/// Below this many, a scan costs too little to give up seeing deletes at once.
const SMALL: u64 = 100_000;
/// What the name of a column that records a row's last change holds.
const STAMP_WORDS: [&str; 3] = ["update", "modif", "change"];
const SKIP_QUIET: &str = "With skip_quiet = true it is scanned only after writes to it, which may \
                          then come some seconds late.";

#[derive(Debug, Default, Serialize)]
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
    /// The table's engine, if that has no snapshots and so needs `unsafe_reads`.
    pub(crate) engine_without_snapshots: Option<String>,
    /// The planner would choose the same key.
    #[serde(skip)]
    has_default_key: bool,
    /// The table is better served by a method that `init` does not choose.
    #[serde(skip)]
    has_advice: bool,
}

/// Why a relation is left for the user to add, or goes with one of the `parents`.
pub(super) fn objection(relation: &Relation, parents: &[&Relation]) -> Option<String> {
    if let Some(parent) = parents.iter().find(|it| it.has_partition(relation.id)) {
        let parent = parent.name();
        return Some(format!(
            "it is a partition, and its rows are published with {parent}"
        ));
    }
    let cause = match relation.kind {
        RelationKind::Table | RelationKind::Partitioned => return None,
        RelationKind::View => "a view has no key, and repeats its tables' rows",
        RelationKind::MaterializedView => "a materialized view repeats its tables' rows",
        RelationKind::Foreign => "a foreign table is read in full from its server in every cycle",
    };
    Some(format!(
        "{cause}; to publish it, add a [[table]] with its `name` and `key`"
    ))
}

fn looks_like_stamp(catalog: &Catalog, attribute: &Attribute) -> bool {
    let name = attribute.name.to_lowercase();
    catalog.data_type(attribute).stamp == Some(StampKind::Time)
        && STAMP_WORDS.iter().any(|word| name.contains(word))
}

impl Suggestion {
    pub(super) fn new(catalog: &Catalog, relation: &Relation, rows: Option<u64>) -> Self {
        let (readable, hidden): (Vec<_>, Vec<_>) =
            relation.attributes.iter().partition(|it| it.selectable);
        let is_fit = |column: &String| readable.iter().any(|it| it.name == *column && it.not_null);
        let mut indexes = relation.unique.iter();
        let key = indexes.find(|index| index.iter().all(is_fit) && !relation.has_children());
        let names = readable.iter().map(|it| it.name.clone());
        let mut suggestion = Self {
            table: relation.name().to_string(),
            method: "snapshot",
            key: key.cloned().unwrap_or_default(),
            sensitive: names.filter(|name| is_sensitive(name)).collect(),
            engine_without_snapshots: relation.storage.engine_without_snapshots.clone(),
            has_default_key: key.is_some() && hidden.is_empty(),
            has_advice: rows >= Some(LARGE),
            ..Self::default()
        };
        if relation.storage.is_distributed {
            suggestion.engine_without_snapshots = Some("Citus".to_owned());
        }
        if key.is_some() {
            let reason = suggestion.choose_method(catalog, &readable, rows);
            suggestion.reasons.push(reason);
        } else {
            let cause = if relation.has_children() {
                "Its rows include its children's, which no index keeps unique"
            } else {
                "It has no primary key or unique index on NOT NULL columns that the role may read"
            };
            suggestion.explain(&format!("{cause}, so whole rows are compared."));
            suggestion
                .explain("An update is then a delete and a create; name a `key` if it has one.");
        }
        if suggestion.method == "snapshot" && rows >= Some(LARGE) {
            suggestion.explain(SKIP_QUIET);
        }
        // With no column readable, the planner names the GRANT.
        if !hidden.is_empty() && !readable.is_empty() {
            suggestion.exclude = hidden.iter().map(|it| it.name.clone()).collect();
            suggestion.explain("The role may not read the columns under `exclude`.");
        }
        let is_readable = |column| readable.iter().any(|it| it.name == column);
        if Outbox::COLUMNS.into_iter().all(is_readable) {
            suggestion.explain(
                "It looks like an outbox: method = \"outbox\" with `order_by` would pass its \
                     events on, and delete them.",
            );
            suggestion.has_advice = true;
        }
        suggestion
    }

    /// The log serves a table that is not small better than any other method does.
    pub(super) fn consider_log(
        &mut self,
        relation: &Relation,
        rows: Option<u64>,
        access: &LogAccess,
    ) {
        let has_primary_key = !self.key.is_empty() && relation.unique.first() == Some(&self.key);
        let is_fit =
            has_primary_key && relation.is_stored() && self.engine_without_snapshots.is_none();
        match (access, rows.filter(|_| is_fit)) {
            (LogAccess::Granted, Some(rows @ SMALL..)) => {
                (self.method, self.modified) = ("log", None);
                self.reasons.retain(|reason| reason != SKIP_QUIET);
                self.reasons[0] = format!(
                    "It has about {rows} rows, and the role may read the log, so only changed \
                     rows are read. `strandline check` says if the database needs more for that."
                );
            }
            (LogAccess::Denied(cause), Some(LARGE..)) => self.explain(&format!(
                "With method = \"log\" only changed rows would be read, and at once, but {cause}."
            )),
            _ => {}
        }
    }

    /// A stamp that is named is not compared, so the trigger that sets it needs no guard.
    pub(super) fn fit_for_two_way(
        &mut self,
        catalog: &Catalog,
        relation: &Relation,
        peer_has: impl Fn(&str) -> bool,
    ) {
        if self.modified.take_if(|stamp| !peer_has(stamp)).is_some() {
            self.method = "snapshot";
            self.reasons = vec!["The peer lacks its stamp, so rows are compared.".to_owned()];
        }
        let is_stamp = |it: &&Attribute| {
            it.selectable
                && looks_like_stamp(catalog, it)
                && peer_has(&it.name)
                && !self.key.contains(&it.name)
        };
        if let (None, Some(stamp)) = (&self.modified, relation.attributes.iter().find(is_stamp)) {
            self.modified = Some(stamp.name.clone());
            self.explain(&format!(
                "{} looks like a stamp, so a change to it alone is not copied.",
                ident(&stamp.name)
            ));
        }
    }

    fn explain(&mut self, reason: &str) {
        self.reasons.push(reason.to_owned());
    }

    /// Returns the reason for the choice.
    fn choose_method(
        &mut self,
        catalog: &Catalog,
        readable: &[&Attribute],
        rows: Option<u64>,
    ) -> String {
        let stamps = readable.iter().filter(|it| looks_like_stamp(catalog, it));
        match (stamps.min_by_key(|stamp| !stamp.indexed), rows) {
            (_, Some(rows @ ..SMALL)) => {
                format!("It has about {rows} rows, so comparing them costs little.")
            }
            (Some(stamp), _) if stamp.indexed => {
                self.method = "timestamp";
                self.modified = Some(stamp.name.clone());
                format!(
                    "{} looks like a stamp and has an index, so only recent rows are read. A \
                     sweep finds deletes.",
                    ident(&stamp.name)
                )
            }
            (Some(stamp), _) => format!(
                "{} looks like a stamp, but has no index. With one, method = \"timestamp\" would \
                 avoid a scan.",
                ident(&stamp.name)
            ),
            (None, Some(rows @ LARGE..)) => format!(
                "It has no stamp, and about {rows} rows. With triggers, method = \"tracker\" \
                     would avoid a scan."
            ),
            (None, _) => "It has no stamp column, so rows are compared.".to_owned(),
        }
    }

    pub(super) fn needs_entry(&self) -> bool {
        self.has_advice || self.settings() != json!({})
    }

    /// The entry's keys besides `name`, where they differ from the defaults.
    pub(super) fn settings(&self) -> Value {
        let names = |columns: &[String]| Value::from_iter(columns.iter().map(|it| ident(it)));
        let mut settings = json!({});
        if !self.has_default_key {
            settings["key"] = if self.key.is_empty() {
                json!("all")
            } else {
                names(&self.key)
            };
        }
        if self.modified.is_some() || self.method == "log" {
            settings["method"] = json!(self.method);
        }
        if let Some(modified) = &self.modified {
            settings["modified"] = json!(ident(modified));
        }
        if !self.exclude.is_empty() {
            settings["exclude"] = names(&self.exclude);
        }
        settings
    }
}
