//! The settings of a two-way connector: `[peer]`, and what each table adds.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{Problem, refuse_if};
use super::values::{NonEmpty, Parsed};
use super::{
    Config, Deletes, KeySpec, Method, OnTableError, PasswordSource, Secret, SourceConfig, TableConfig, TableName,
    TimePrecision, Types, file,
};

/// One of the two databases. Checkpoints and conflict records hold its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Side {
    #[default]
    Source,
    Peer,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Source, Self::Peer];

    pub(crate) fn other(self) -> Self {
        if self == Self::Source { Self::Peer } else { Self::Source }
    }
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Source { "source" } else { "peer" })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ConflictRule {
    /// The row whose `modified` column is later wins. A tie goes to the source.
    Latest,
    /// The source wins.
    Source,
    /// The peer wins.
    Peer,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Direction {
    /// Each side gets the other's changes.
    #[default]
    Both,
    /// Only the source's changes are read.
    ToPeer,
    /// Only the peer's changes are read.
    FromPeer,
}

impl Direction {
    pub(crate) fn reads(self, side: Side) -> bool {
        self != if side == Side::Source { Self::FromPeer } else { Self::ToPeer }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PeerConfig {
    pub(crate) url: Secret,
    pub(crate) password: Option<PasswordSource>,
    pub(crate) conflict: ConflictRule,
}

/// A table's own settings.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TableSync {
    pub(crate) direction: Direction,
    pub(crate) additive: Vec<String>,
    /// Of a method other than `timestamp`.
    pub(super) modified: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Peer {
    /// The second database, of the source's kind.
    url: Parsed<NonEmpty>,
    /// A file that holds its password. It is read again at every connect.
    password_file: Option<String>,
    /// A shell command that prints its password. It is run at every connect.
    password_command: Option<String>,
    /// Which value stays where both sides have changed a column.
    conflict: ConflictRule,
}

impl Peer {
    pub(super) fn into_config(self, directory: &Path) -> Result<PeerConfig, Problem> {
        let Parsed(NonEmpty(url)) = self.url;
        let password = file::password_source(self.password_file, self.password_command, directory)?;
        Ok(PeerConfig { url: url.into(), password, conflict: self.conflict })
    }
}

impl TableConfig {
    /// The column that says when a row was changed.
    pub(crate) fn modified(&self) -> Option<&String> {
        match &self.method {
            Method::Timestamp { modified, .. } => Some(modified),
            _ => self.sync.modified.as_ref(),
        }
    }
}

impl Config {
    /// The same for reading the peer, whose default schema is `default_schema`.
    pub(crate) fn for_peer(&self, default_schema: Option<String>) -> Option<Self> {
        let PeerConfig { url, password, .. } = self.peer.clone()?;
        let source = SourceConfig { url, password, ready: None, ..self.source.clone() };
        let moved = self.clone().moved(self.default_schema.as_deref().unwrap_or_default(), default_schema);
        Some(Self { source, side: Side::Peer, source_default_schema: self.default_schema.clone(), ..moved })
    }

    /// The source's name for a table of the database that is read. Labels, topics and schemas go by it.
    pub(crate) fn published_name(&self, name: &TableName) -> TableName {
        name.clone().moved(self.default_schema.as_deref().unwrap_or_default(), self.source_default_schema.as_deref())
    }

    /// The way back.
    pub(crate) fn own_name(&self, published: &TableName) -> TableName {
        published
            .clone()
            .moved(self.source_default_schema.as_deref().unwrap_or_default(), self.default_schema.as_deref())
    }

    pub(super) fn check_two_way(&self) -> Result<(), Problem> {
        let refused = [
            ("types", self.types == Types::Debezium, "some of Debezium's types lose a part of a value"),
            ("time_precision", self.time_precision == TimePrecision::Millis, "it cuts times short"),
            ("on_table_error", self.on_table_error == OnTableError::Hold, "both sides must have the same tables"),
            ("source", self.source.config_table.is_some(), "both sides must have the same tables, so no config_table"),
        ];
        refuse_any(refused.into_iter().filter(|_| self.peer.is_some()))
    }

    pub(super) fn check_table_sync(&self, table: &TableConfig) -> Result<(), Problem> {
        let TableSync { direction, additive, modified } = &table.sync;
        if self.peer.is_none() {
            let (name, method) = (&table.name, table.method.name());
            let message =
                format!("does not apply to {name}, whose method is {method}; remove it, or set `method` to timestamp");
            refuse_if(modified.is_some(), "modified", &message)?;
            refuse_if(*direction != Direction::Both, "direction", "needs a [peer]; add one, or remove it")?;
            return refuse_if(!additive.is_empty(), "additive", "needs a [peer]; add one, or remove it");
        }
        // Without these two keys the other side would get what they hide.
        let hashed = "cannot work both ways, since a hash cannot be written back; move its columns to `exclude`";
        refuse_if(!table.hash.is_empty(), "hash", hashed)?;
        let filtered = "cannot work both ways, since a row that leaves it would be deleted on the other side; \
                        leave the table out, unless the other side may have all its rows";
        refuse_if(table.filter.is_some(), "where", filtered)?;
        refuse_any([
            ("query", table.query.is_some(), "a query cannot be written to"),
            ("key", table.key == Some(KeySpec::All), "without a key no edit can be matched with its row"),
            ("method", matches!(table.method, Method::Outbox { .. }), "an outbox has no rows to agree on"),
            ("deletes", table.deletes == Deletes::Skip, "the sides would never agree"),
        ])?;
        let is_two_way = *direction == Direction::Both;
        refuse_if(!is_two_way && !additive.is_empty(), "additive", "needs direction = \"both\"; remove one of them")?;
        let may_add_to = |other: &TableConfig| other.name.exact().is_none() && other.name != table.name;
        if self.tables.iter().any(may_add_to) { Ok(()) } else { self.check_stamp(table) }
    }

    /// A pattern may give an entry its stamp, so this is asked again when they have been added up.
    pub(crate) fn check_stamp(&self, table: &TableConfig) -> Result<(), Problem> {
        let takes_latest = self.peer.as_ref().is_some_and(|peer| peer.conflict == ConflictRule::Latest);
        refuse_if(
            takes_latest && table.sync.direction == Direction::Both && table.modified().is_none(),
            "modified",
            "is required by conflict = \"latest\"; add it, as in modified = \"updated_at\"",
        )
    }
}

fn refuse_any<'a>(settings: impl IntoIterator<Item = (&'a str, bool, &'a str)>) -> Result<(), Problem> {
    settings.into_iter().try_for_each(|(key, is_set, cause)| {
        refuse_if(is_set, key, &format!("cannot work both ways, since {cause}; remove that setting, or [peer]"))
    })
}
