//! A chosen table's columns and key, by name.
//!
//! Invariant: drafting goes on after a problem as well as it can, so that no problem hides another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::agreement::{Offer, Terms};
use super::catalog::{Attribute, Relation, RelationId};
use super::choice::{self, Chosen};
use super::{Outbox, TableEntry};
use crate::config::{Config, KeySpec, Side, StreamConfig, TableConfig, TableName, ident};
use crate::error::{Error, Kind, Result};

pub(super) struct Draft<'a> {
    pub(super) name: &'a TableName,
    pub(super) entry: &'a TableEntry,
    /// `None` for a query.
    pub(super) relation: Option<&'a Relation>,
    /// The descendants by inheritance whose rows go with another published table.
    pub(super) published_apart: BTreeSet<RelationId>,
    pub(super) attributes: &'a [Attribute],
    pub(super) published: Vec<&'a Attribute>,
    /// `None` for whole rows.
    pub(super) key: Option<Vec<String>>,
    pub(super) stream: Option<&'a StreamConfig>,
    /// In a stream of several partitions: the header, and the columns that hold its key.
    pub(super) route: Option<(TableName, Vec<String>)>,
    /// The route added columns to the key, so a row can change its key and keep its identity.
    pub(super) movable: bool,
    /// With a peer: what this side offers, and the terms that the other side's offer gives.
    pub(super) offer: Option<Arc<Offer>>,
    pub(super) terms: Option<Terms>,
    pub(super) problems: Vec<Error>,
}

impl<'a> Draft<'a> {
    /// Of no table in the catalog.
    pub(super) fn bare(name: &'a TableName, entry: &'a TableEntry) -> Self {
        Self {
            name,
            entry,
            relation: None,
            attributes: &[],
            published_apart: BTreeSet::new(),
            published: Vec::new(),
            key: None,
            stream: None,
            route: None,
            movable: false,
            offer: None,
            terms: None,
            problems: Vec::new(),
        }
    }

    /// Fails only if there is no such table.
    pub(super) fn new(config: &'a Config, table: &'a Chosen) -> Result<Self> {
        let mut draft = Self {
            relation: table.relation,
            attributes: table.attributes.ok_or_else(|| no_such_table(&table.name))?,
            ..Self::bare(&table.name, &table.entry)
        };
        if table.written.name.exact().is_some() {
            draft.problems =
                choice::unknown_columns(config, table.written, draft.attributes.iter());
        }
        if let Err(problem) = config.check_stamp(draft.settings()) {
            draft.problems.push(Kind::Config.error(problem));
        }
        if table.entry.needs.is_outbox {
            draft.published = draft.find_all(&Outbox::COLUMNS, "method = \"outbox\"");
            draft.key = Some(Outbox::REQUIRED.map(str::to_owned).to_vec());
        } else {
            draft.choose_key();
            draft.choose_columns(config.side);
            if draft.settings().topic.is_none() && !draft.settings().is_private() {
                let name = config.configured_name(draft.name);
                draft.stream = config.streams.iter().find(|it| it.carries(name));
            }
        }
        Ok(draft)
    }

    pub(super) fn settings(&self) -> &'a TableConfig {
        &self.entry.settings
    }

    /// The source's name for one of the table's columns.
    pub(super) fn published_name<'n>(&self, column: &'n str) -> &'n str
    where
        'a: 'n,
    {
        self.settings().sync.names.published_column(column)
    }

    /// Keeps the columns that both sides have, in one order. One that the sync cannot do without
    /// stays, so that the sides differ and wait.
    pub(super) fn accept(&mut self, terms: Terms) {
        let settings = self.settings();
        let names = &settings.sync.names;
        let needed = self.key.iter().flatten().chain(settings.modified());
        let needed = Vec::from_iter(needed.chain(&settings.sync.additive));
        self.published.retain(|it| {
            terms.is_shared(names.published_column(&it.name)) || needed.contains(&&it.name)
        });
        self.published
            .sort_by_cached_key(|it| terms.place(names.published_column(&it.name)));
        if let Some(key) = &mut self.key {
            key.sort_by_key(|column| terms.place_in_key(names.published_column(column)));
        }
        self.terms = Some(terms);
    }

    pub(super) fn attribute(&self, column: &str, setting: &str) -> Result<&'a Attribute> {
        choice::find(self.attributes.iter(), column, setting)
    }

    /// The places of the key's published columns; none for whole rows.
    pub(super) fn key_fields(&self) -> Vec<usize> {
        self.positions(self.key.as_deref().unwrap_or_default())
    }

    /// The places of those of the columns that are published.
    pub(super) fn positions(&self, columns: &[String]) -> Vec<usize> {
        let position = |name: &String| self.published.iter().position(|it| it.name == *name);
        columns.iter().filter_map(position).collect()
    }

    fn find_all(&mut self, columns: &[impl AsRef<str>], setting: &str) -> Vec<&'a Attribute> {
        let mut found = Vec::new();
        for column in columns {
            match self.attribute(column.as_ref(), setting) {
                Ok(attribute) => found.push(attribute),
                Err(problem) => self.problems.push(problem),
            }
        }
        found
    }

    fn choose_key(&mut self) {
        match &self.settings().key {
            Some(KeySpec::All) => {}
            Some(KeySpec::Columns(columns)) => {
                self.find_all(columns, "key");
                self.key = Some(columns.clone());
            }
            None => {
                let all = self.attributes;
                let is_required = |name| all.iter().any(|it| &it.name == name && it.not_null);
                let mut indexes = self.relation.iter().flat_map(|it| &it.unique);
                self.key = indexes.find(|index| index.iter().all(is_required)).cloned();
                if self.key.is_none() {
                    self.problems.push(no_key(self.settings()));
                }
            }
        }
    }

    fn choose_columns(&mut self, side: Side) {
        let listed = self.settings().columns.as_deref();
        if side == Side::Source {
            self.find_all(listed.unwrap_or_default(), "columns");
        }
        let exclude = &self.settings().exclude;
        let flag = self.entry.needs.flag();
        let is_withheld = |name: &String| exclude.contains(name) || flag == Some(name);
        let key = self.key.as_deref().unwrap_or_default();
        for column in key.iter().filter(|column| is_withheld(column)) {
            self.problems.push(Kind::Config.error(format!(
                "{} is in the key, so it cannot be left out; choose another `key`, or list it \
                 under `hash` instead",
                ident(column)
            )));
        }
        let is_listed = |name| listed.is_none_or(|it| it.contains(name)) || key.contains(name);
        let names = &self.settings().sync.names;
        self.published = self.attributes.iter().collect();
        self.published.retain(|it| !names.is_displaced(&it.name));
        self.published
            .retain(|it| is_listed(&it.name) && !is_withheld(&it.name));
        if self.published.is_empty() {
            let cause = "it has no column to publish; add one, or take it out of the configuration";
            self.problems.push(Kind::Config.error(cause));
        }
    }
}

/// A row is published once: with its own table, or else with the nearest published ancestor.
pub(super) fn set_children_apart(drafts: &mut [Draft], chosen: &[Chosen]) {
    let relations = chosen.iter().filter_map(|table| table.relation);
    let published: BTreeMap<_, _> = relations.map(|it| (it.id, it)).collect();
    for draft in drafts {
        let Some(parent) = draft.relation.filter(|it| it.has_children()) else {
            continue;
        };
        let descendants = parent.members.iter().filter(|it| it.id != parent.id);
        let apart = descendants.filter_map(|it| published.get(&it.id));
        draft.published_apart = apart.flat_map(|it| &it.members).map(|it| it.id).collect();
    }
}

fn no_key(settings: &TableConfig) -> Error {
    let or_except = match settings.name.exact() {
        Some(_) => "",
        None => " in an entry of its own, or list it in `except`",
    };
    Kind::Config.error(format!(
        "it has no primary key and no unique index on NOT NULL columns, so its rows cannot be \
         told apart; set key = [\"column\"], or key = \"all\" to compare whole rows{or_except}"
    ))
}

fn no_such_table(name: &TableName) -> Error {
    let folding = if name.table.chars().any(char::is_uppercase) {
        ""
    } else {
        " (a name with capitals needs double quotes)"
    };
    Kind::Config.error(format!(
        "there is no such table or view in the database, or the role may not see it, and \
         whatever its topic holds stays as it is; create it, grant SELECT on it, correct the \
         name{folding}, or remove its entry"
    ))
}
