//! The peer's own names for a table and its columns: `peer_name` and `peer_columns`.
//!
//! Invariant: the file, the topics and the checkpoint have the source's names. The configuration
//! for the peer has the peer's in every setting, so its SQL needs no mapping.

use std::collections::BTreeMap;

use super::error::{Problem, refuse_if};
use super::{Config, KeySpec, Method, Side, TableConfig, TableName, ident};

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

    fn rename<'a>(&self, columns: impl IntoIterator<Item = &'a mut String>) {
        for column in columns {
            *column = self.own_column(column).to_owned();
        }
    }
}

impl TableConfig {
    /// Gives each setting that names one of the table's columns the name that it has under `names`.
    pub(crate) fn rename_columns(&mut self, names: &PeerNames) {
        if let Some(KeySpec::Columns(key)) = &mut self.key {
            names.rename(key);
        }
        if let Method::Timestamp { modified: it, .. } | Method::Flag { column: it, .. } =
            &mut self.method
        {
            names.rename([it]);
        }
        names.rename(self.columns.iter_mut().flatten());
        names.rename(&mut self.exclude);
        names.rename(&mut self.ignore);
        names.rename(&mut self.as_text);
        names.rename(&mut self.layer.reveal);
        names.rename(&mut self.sync.additive);
        names.rename(&mut self.sync.modified);
        names.rename(self.references.iter_mut().flat_map(|it| &mut it.columns));
    }

    /// `None` for a pattern.
    fn name_on_peer(&self) -> Option<&TableName> {
        self.sync.names.table.as_ref().or(self.name.exact())
    }
}

impl Config {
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
