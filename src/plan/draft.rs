//! Which tables the entries select, and each one's columns and key, by name.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Attribute, Catalog, Relation, RelationId};
use super::{Entry, Plan};
use crate::config::{Config, KeySpec, StreamConfig, TableConfig, TableName, ident};
use crate::error::{Error, Kind, Result};

/// Debezium's outbox columns. The first three may not be NULL.
pub(crate) const OUTBOX_COLUMNS: [&str; 4] = ["id", "aggregatetype", "aggregateid", "payload"];

pub(super) struct Draft<'a> {
    pub(super) name: TableName,
    pub(super) entry: &'a Entry,
    /// `None` for a query.
    pub(super) relation: Option<&'a Relation>,
    /// Its descendants by inheritance whose rows go with another published table.
    pub(super) published_apart: BTreeSet<RelationId>,
    pub(super) attributes: &'a [Attribute],
    pub(super) published: Vec<&'a Attribute>,
    /// `None` for whole rows.
    pub(super) key: Option<Vec<String>>,
    pub(super) stream: Option<&'a StreamConfig>,
    /// In a stream of several partitions: the header table, and the columns that hold its key.
    pub(super) route: Option<(TableName, Vec<String>)>,
    /// The route added columns to the key, so a row can change its key and keep its identity.
    pub(super) movable: bool,
}

/// A table that an entry selects, whether or not it can be published.
pub(super) struct Chosen<'a> {
    pub(super) name: TableName,
    pub(super) entry: &'a Entry,
    /// `None` for a query, and for a table that does not exist.
    pub(super) relation: Option<&'a Relation>,
}

/// The selected tables, by name. An exact entry wins over a pattern, and an earlier pattern over a later one.
pub(super) fn choose<'a>(entries: &'a [Entry], catalog: &'a Catalog, plan: &mut Plan) -> Vec<Chosen<'a>> {
    let relations: BTreeMap<_, _> = catalog.relations.iter().map(|relation| (relation.name(), relation)).collect();
    let partitioned: Vec<_> = relations.iter().filter(|(_, relation)| relation.members.len() > 1).collect();
    let mut chosen = BTreeMap::new();
    for entry in entries {
        chosen.extend(entry.settings.name.exact().map(|name| (name.clone(), entry)));
    }
    for entry in entries.iter().filter(|entry| entry.settings.name.exact().is_none()) {
        let TableConfig { name: pattern, except, .. } = &entry.settings;
        let is_named = |name: &TableName| entries.iter().any(|entry| entry.settings.name.matches(name));
        let matched: Vec<_> = (relations.iter())
            .filter(|(name, relation)| {
                relation.is_table() && pattern.matches(name) && !catalog.dialect.is_internal(name)
            })
            .filter(|(name, _)| !except.iter().any(|except| except.matches(name)))
            .filter(|(_, relation)| {
                !partitioned.iter().any(|(name, parent)| parent.has_partition(relation.id) && is_named(name))
            })
            .collect();
        if matched.is_empty() {
            plan.warnings.push(format!("{pattern} matches no table"));
        } else if let Err(error) = check_shaping(entry, matched.iter().flat_map(|(_, relation)| &relation.attributes)) {
            plan.problems.push(entry.in_entry(error.about(pattern)).caused_by(matched.iter().map(|(name, _)| name)));
        }
        for (name, relation) in matched {
            if relation.storage.is_absent {
                plan.warnings
                    .push(format!("{name} is left out: it is unlogged, so this standby does not have its rows"));
                continue;
            }
            chosen.entry(name.clone()).or_insert(entry);
        }
    }
    let with_relation = |(name, entry): (TableName, &'a Entry)| {
        let relation = relations.get(&name).copied().filter(|_| entry.settings.query.is_none());
        Chosen { name, entry, relation }
    };
    chosen.into_iter().map(with_relation).collect()
}

/// Those of the tables that neither lag nor are refused.
pub(super) fn drafts<'a>(
    config: &'a Config,
    chosen: &[Chosen<'a>],
    catalog: &'a Catalog,
    plan: &mut Plan,
) -> Vec<Draft<'a>> {
    let mut drafts = Vec::new();
    for Chosen { name, entry, relation } in chosen {
        if plan.lagging.contains_key(&name.to_string()) {
            continue;
        }
        match Draft::new(config, catalog, name, entry, *relation) {
            Ok(draft) => drafts.push(draft),
            Err(cause) => plan.refuse(entry, name, cause),
        }
    }
    set_children_apart(&mut drafts, chosen);
    drafts
}

/// A row is published once: with its own table, or else with the nearest ancestor that is published.
fn set_children_apart(drafts: &mut [Draft], chosen: &[Chosen]) {
    let published: BTreeMap<_, _> =
        chosen.iter().filter_map(|table| table.relation).map(|relation| (relation.id, relation)).collect();
    for draft in drafts {
        let Some(parent) = draft.relation.filter(|relation| relation.has_children()) else { continue };
        let descendants = parent.members.iter().filter(|member| member.id != parent.id);
        let apart = descendants.filter_map(|member| published.get(&member.id));
        draft.published_apart = apart.flat_map(|child| &child.members).map(|member| member.id).collect();
    }
}

/// A misspelt `exclude` or `hash` would publish what it was meant to hide, so each must name some column.
fn check_shaping<'a>(entry: &Entry, attributes: impl Iterator<Item = &'a Attribute> + Clone) -> Result<()> {
    let TableConfig { exclude, ignore, hash, as_text, .. } = &entry.settings;
    for (setting, columns) in [("exclude", exclude), ("ignore", ignore), ("hash", hash), ("as_text", as_text)] {
        columns.iter().try_for_each(|column| find(attributes.clone(), column, setting).map(drop))?;
    }
    Ok(())
}

fn find<'a>(
    attributes: impl Iterator<Item = &'a Attribute> + Clone,
    column: &str,
    setting: &str,
) -> Result<&'a Attribute> {
    attributes.clone().find(|attribute| attribute.name == column).ok_or_else(|| {
        let nearest = attributes
            .min_by_key(|attribute| strsim::levenshtein(&attribute.name.to_lowercase(), &column.to_lowercase()));
        let hint = nearest.map(|attribute| format!(" (the nearest is {})", ident(&attribute.name))).unwrap_or_default();
        Kind::Config
            .error(format!("there is no column {}, which `{setting}` needs; correct the name{hint}", ident(column)))
    })
}

impl<'a> Draft<'a> {
    fn new(
        config: &'a Config,
        catalog: &'a Catalog,
        name: &TableName,
        entry: &'a Entry,
        relation: Option<&'a Relation>,
    ) -> Result<Self> {
        let attributes = relation
            .map(|relation| &relation.attributes)
            .or(catalog.queries.get(name))
            .ok_or_else(|| no_such_table(name))?;
        let is_outbox = entry.needs.is_outbox;
        let stream = config.streams.iter().find(|stream| stream.tables.iter().any(|pattern| pattern.matches(name)));
        let stream = stream.filter(|_| !is_outbox && entry.settings.topic.is_none());
        let mut draft = Self {
            name: name.clone(),
            entry,
            relation,
            attributes,
            published_apart: BTreeSet::new(),
            published: Vec::new(),
            key: None,
            stream,
            route: None,
            movable: false,
        };
        if entry.settings.name.exact().is_some() {
            check_shaping(entry, attributes.iter())?;
        }
        if is_outbox {
            draft.published = OUTBOX_COLUMNS
                .iter()
                .map(|column| draft.attribute(column, "method = \"outbox\""))
                .collect::<Result<_>>()?;
            draft.key = Some(OUTBOX_COLUMNS[..3].iter().map(|column| (*column).to_owned()).collect());
        } else {
            draft.key = draft.choose_key()?;
            draft.published = draft.choose_columns()?;
        }
        Ok(draft)
    }

    pub(super) fn settings(&self) -> &'a TableConfig {
        &self.entry.settings
    }

    pub(super) fn attribute(&self, column: &str, setting: &str) -> Result<&'a Attribute> {
        find(self.attributes.iter(), column, setting)
    }

    pub(super) fn position(&self, column: &str) -> Option<usize> {
        self.published.iter().position(|attribute| attribute.name == column)
    }

    fn choose_key(&self) -> Result<Option<Vec<String>>> {
        let is_required = |column: &String| self.attribute(column, "key").is_ok_and(|attribute| attribute.not_null);
        match &self.settings().key {
            Some(KeySpec::All) => Ok(None),
            Some(KeySpec::Columns(columns)) => {
                columns.iter().try_for_each(|column| self.attribute(column, "key").map(drop))?;
                Ok(Some(columns.clone()))
            }
            None => {
                let unique = self
                    .relation
                    .and_then(|relation| relation.unique.iter().find(|index| index.iter().all(is_required)));
                let or_except = if self.settings().name.exact().is_none() {
                    " in an entry of its own, or list it in `except`"
                } else {
                    ""
                };
                unique.cloned().map(Some).ok_or_else(|| {
                    Kind::Config.error(format!(
                        "it has no primary key and no unique index on NOT NULL columns, so its rows cannot be told apart; \
                         set key = [\"column\"], or key = \"all\" to compare whole rows{or_except}"
                    ))
                })
            }
        }
    }

    fn choose_columns(&self) -> Result<Vec<&'a Attribute>> {
        let TableConfig { columns, exclude, .. } = self.settings();
        columns.iter().flatten().try_for_each(|column| self.attribute(column, "columns").map(drop))?;
        let is_withheld = |name: &String| exclude.contains(name) || self.entry.needs.flag() == Some(name);
        let key = self.key.as_deref().unwrap_or_default();
        if let Some(column) = key.iter().find(|column| is_withheld(column)) {
            return Err(Kind::Config.error(format!(
                "{} is in the key, so it cannot be left out; publish it, `hash` it, or choose another `key`",
                ident(column)
            )));
        }
        let is_listed =
            |name: &String| columns.as_ref().is_none_or(|columns| columns.contains(name) || key.contains(name));
        let published: Vec<_> = self
            .attributes
            .iter()
            .filter(|attribute| is_listed(&attribute.name) && !is_withheld(&attribute.name))
            .collect();
        if published.is_empty() {
            return Err(Kind::Config.error("it has no column to publish; add one, or take it out of the configuration"));
        }
        Ok(published)
    }
}

fn no_such_table(name: &TableName) -> Error {
    let folding =
        if name.table.chars().any(char::is_uppercase) { "" } else { " (a name with capitals needs double quotes)" };
    Kind::Config.error(format!(
        "there is no such table or view in the database, and whatever its topic holds stays as it is; \
         create it, correct the name{folding}, or remove its entry"
    ))
}
