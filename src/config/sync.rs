//! The settings of a two-way connector: `[peer]`, and what each table adds.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{Problem, refuse_if};
use super::values::{NonEmpty, Parsed};
use super::{Config, PasswordSource, PeerNames, Secret, TableConfig, TableName, file, ident};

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
        match self {
            Self::Source => Self::Peer,
            Self::Peer => Self::Source,
        }
    }
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Peer => "peer",
        })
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
        match side {
            Side::Source => self != Self::FromPeer,
            Side::Peer => self != Self::ToPeer,
        }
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
    /// `None` leaves it to `[peer]`.
    pub(crate) conflict: Option<ConflictRule>,
    pub(crate) names: PeerNames,
    /// The stamp of a table whose method is not `timestamp`.
    pub(super) modified: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Peer")]
pub(super) struct PeerSection {
    /// The second database, of the source's kind.
    url: Parsed<NonEmpty>,
    /// A file that holds its password. It is read again at every connect.
    password_file: Option<String>,
    /// A shell command that prints its password. It is run at every connect.
    password_command: Option<String>,
    /// Which value stays where both sides have changed a column.
    conflict: ConflictRule,
}

impl PeerSection {
    pub(super) fn into_config(self, directory: &Path) -> Result<PeerConfig, Problem> {
        let Parsed(NonEmpty(url)) = self.url;
        let password = file::password_source(self.password_file, self.password_command, directory)?;
        Ok(PeerConfig {
            url: url.into(),
            password,
            conflict: self.conflict,
        })
    }
}

impl Config {
    /// The configuration for reading the peer, whose default schema is `default_schema`.
    pub(crate) fn for_peer(&self, default_schema: Option<String>) -> Option<Self> {
        let peer = self.peer.clone()?;
        let mut config = self.clone();
        config.source.url = peer.url;
        config.source.password = peer.password;
        config.source.ready = None;
        config.side = Side::Peer;
        config.source_default_schema = self.default_schema.clone();
        config.rename_schema(
            self.default_schema.as_deref().unwrap_or_default(),
            default_schema,
        );
        config.take_peers_names();
        Some(config)
    }

    /// The source's name for a table of this side. Labels, topics and schemas go by that name.
    pub(crate) fn published_name(&self, name: &TableName) -> TableName {
        let own = self.default_schema.as_deref().unwrap_or_default();
        let name = self.configured_name(name);
        name.moved(own, self.source_default_schema.as_deref())
    }

    /// The inverse of [`Self::published_name`].
    pub(crate) fn own_name(&self, published: &TableName) -> TableName {
        let sources = self.source_default_schema.as_deref().unwrap_or_default();
        let configured = published.moved(sources, self.default_schema.as_deref());
        self.table_configured_as(&configured).clone()
    }

    /// Refuses the keys of an entry that have nothing to act on.
    pub(super) fn check_sync(&self, table: &TableConfig) -> Result<(), Problem> {
        self.check_peer_names(table)?;
        let has_rule = table.sync.conflict.is_some();
        let cause = "needs a [peer]; add one, or remove it";
        refuse_if(has_rule && self.peer.is_none(), "conflict", cause)?;
        refuse_if(
            has_rule && table.sync.direction != Direction::Both,
            "conflict",
            "needs direction = \"both\"; remove one of them",
        )
    }

    /// A pattern may give an entry its stamp, so the planner asks again about the sum of both.
    pub(crate) fn check_stamp(&self, table: &TableConfig) -> Result<(), Problem> {
        let rule = self.peer.as_ref().map(|peer| peer.conflict);
        let takes_latest = table.sync.conflict.or(rule) == Some(ConflictRule::Latest);
        refuse_if(
            takes_latest && table.sync.direction == Direction::Both && table.modified().is_none(),
            "modified",
            "is required by conflict = \"latest\"; add it, as in modified = \"updated_at\"",
        )
    }

    pub(super) fn check_peer_names(&self, table: &TableConfig) -> Result<(), Problem> {
        let names = &table.sync.names;
        let Some(key) = names.key() else {
            return Ok(());
        };
        let name = &table.name;
        let cause = "needs a [peer]; add one, or remove it";
        refuse_if(self.peer.is_none(), key, cause)?;
        let cause =
            format!("is for one table, but {name} is a pattern; give that table its own entry");
        refuse_if(name.exact().is_none(), key, &cause)?;

        let mut others = self.tables.iter().filter(|other| other.name != *name);
        if let Some(other) = others.find(|other| other.name_on_peer() == table.name_on_peer()) {
            let other = &other.name;
            let cause = format!("{name} and {other} would be one table on the peer; correct one");
            return Err(Problem::at("peer_name", cause));
        }
        let mut taken = BTreeMap::new();
        for (column, peers) in &names.columns {
            if let Some(other) = taken.insert(peers, column) {
                let [column, other, peers] = [column, other, peers].map(|it| ident(it));
                let cause = format!("gives {peers} to both {other} and {column}; correct one");
                return Err(Problem::at("peer_columns", cause));
            }
        }
        Ok(())
    }

    pub(super) fn take_peers_names(&mut self) {
        let mut renamed = BTreeMap::new();
        for table in &mut self.tables {
            let (Some(sources), Some(own)) = (table.name.exact(), table.name_on_peer()) else {
                continue;
            };
            if table.sync.names.key().is_none() {
                continue;
            }
            let (sources, own) = (sources.clone(), own.clone());
            table.name = (&own).into();
            table.sync.names.sources_table = Some(sources.clone());
            let names = table.sync.names.clone();
            table.rename_columns(&names);
            renamed.insert(sources, (own, names));
        }
        for reference in self.tables.iter_mut().flat_map(|it| &mut it.references) {
            if let Some((own, names)) = renamed.get(&reference.table) {
                reference.table = own.clone();
                names.rename(reference.to.iter_mut().flatten());
            }
        }
    }

    /// Each of this side's tables that has an entry with other names, and the source's name for it.
    fn renamed_tables(&self) -> impl Iterator<Item = (&TableName, &TableName)> {
        let entries = match self.side {
            Side::Source => &[],
            Side::Peer => self.tables.as_slice(),
        };
        let names = entries.iter().map(|it| (it.name.exact(), &it.sync.names));
        names.filter_map(|(own, names)| own.zip(names.sources_table()))
    }

    /// The name that patterns and streams know a table of this side by.
    pub(crate) fn configured_name<'a>(&'a self, own: &'a TableName) -> &'a TableName {
        let renamed = self.renamed_tables().find(|(it, _)| *it == own);
        renamed.map_or(own, |(_, configured)| configured)
    }

    /// The inverse of [`Self::configured_name`].
    pub(crate) fn table_configured_as<'a>(&'a self, configured: &'a TableName) -> &'a TableName {
        let renamed = self.renamed_tables().find(|(_, it)| *it == configured);
        renamed.map_or(configured, |(own, _)| own)
    }

    /// Whether the table only has the name that another of this side's tables is published under.
    pub(crate) fn is_displaced(&self, own: &TableName) -> bool {
        self.table_configured_as(self.configured_name(own)) != own
    }
}
