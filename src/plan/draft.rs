//! Which tables the entries select, and each one's columns and key, by name.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Attribute, Catalog, Relation, RelationId};
use super::layers::Layers;
use super::{Outbox, Plan, TableEntry, assemble};
use crate::config::{Config, KeySpec, StreamConfig, TableConfig, TableName, ident};
use crate::error::{Error, Kind, Result};

pub(super) struct Draft<'a> {
    pub(super) name: TableName,
    pub(super) entry: &'a TableEntry,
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
    /// All that select it, added up.
    pub(super) entry: TableEntry,
    /// The first of them, as it was written.
    written: &'a TableConfig,
    /// `None` for a query, and for a table that does not exist.
    pub(super) relation: Option<&'a Relation>,
}

/// The selected tables, by name. An exact entry comes before the patterns, and an earlier pattern before a later one.
pub(super) fn choose<'a>(entries: &'a [TableEntry], catalog: &'a Catalog, plan: &mut Plan) -> Vec<Chosen<'a>> {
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
            continue;
        }
        for error in unknown_columns(&entry.settings, matched.iter().flat_map(|(_, relation)| &relation.attributes)) {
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
    let layers = Layers::new(entries);
    let added_up = |(name, first): (TableName, &'a TableEntry)| {
        let relation = relations.get(&name).copied().filter(|_| first.settings.query.is_none());
        let descends_from = |parent: &Relation| {
            relation.is_some_and(|it| it.id != parent.id && parent.members.iter().any(|member| member.id == it.id))
        };
        let ancestors = partitioned.iter().filter(|(_, parent)| descends_from(parent)).map(|(name, _)| *name);
        let lineage: Vec<_> = [&name].into_iter().chain(ancestors).collect();
        let attributes = attributes_of(catalog, &name, relation).unwrap_or_default();
        let entry = layers.whole_entry(first, &lineage, relation.is_some_and(Relation::is_table), attributes);
        Chosen { name, entry, written: &first.settings, relation }
    };
    chosen.into_iter().map(added_up).collect()
}

fn attributes_of<'a>(
    catalog: &'a Catalog,
    name: &TableName,
    relation: Option<&'a Relation>,
) -> Option<&'a [Attribute]> {
    relation.map(|relation| &relation.attributes).or(catalog.queries.get(name)).map(Vec::as_slice)
}

/// Those of the tables that neither lag nor are refused.
pub(super) fn drafts<'a>(
    config: &'a Config,
    chosen: &'a [Chosen<'a>],
    catalog: &'a Catalog,
    plan: &mut Plan,
) -> Vec<Draft<'a>> {
    let mut drafts = Vec::new();
    for table in chosen.iter().filter(|table| !plan.lagging.contains_key(&table.name.to_string())).collect::<Vec<_>>() {
        let Chosen { name, entry, relation, .. } = table;
        let Some(attributes) = attributes_of(catalog, name, *relation) else {
            plan.refuse(entry, name, no_such_table(name));
            continue;
        };
        let mut causes = Vec::new();
        let draft = Draft::new(config, table, attributes, &mut causes);
        if causes.is_empty() {
            plan.warnings.extend(table.keys_without_effect());
            drafts.push(draft);
            continue;
        }
        causes.extend(assemble::obstacles(config, catalog, &draft));
        causes.into_iter().for_each(|cause| plan.refuse(entry, name, cause));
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
fn unknown_columns<'a>(settings: &TableConfig, attributes: impl Iterator<Item = &'a Attribute> + Clone) -> Vec<Error> {
    let TableConfig { exclude, ignore, hash, as_text, layer, .. } = settings;
    let lists =
        [("exclude", exclude), ("ignore", ignore), ("hash", hash), ("reveal", &layer.reveal), ("as_text", as_text)];
    let named = lists.into_iter().flat_map(|(setting, columns)| columns.iter().map(move |column| (setting, column)));
    named.filter_map(|(setting, column)| find(attributes.clone(), column, setting).err()).collect()
}

impl Chosen<'_> {
    /// Of its own entry, about columns that a pattern leaves out.
    fn keys_without_effect(&self) -> impl Iterator<Item = String> {
        let TableConfig { name, as_text, ignore, .. } = self.written;
        let named = as_text.iter().chain(ignore).filter(|_| name.exact().is_some());
        named.filter(|column| self.entry.settings.exclude.contains(column)).map(|column| {
            format!("{}: its entry names {}, which stays out since another entry excludes it", self.name, ident(column))
        })
    }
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
    /// It notes every problem, and goes on as well as it can, so that none hides another.
    fn new(config: &'a Config, table: &'a Chosen, attributes: &'a [Attribute], problems: &mut Vec<Error>) -> Self {
        let Chosen { name, entry, written, relation } = table;
        let is_outbox = entry.needs.is_outbox;
        let stream = config.streams.iter().find(|stream| stream.tables.iter().any(|pattern| pattern.matches(name)));
        let stream = stream.filter(|_| !is_outbox && entry.settings.topic.is_none());
        let mut draft = Self {
            name: name.clone(),
            entry,
            relation: *relation,
            attributes,
            published_apart: BTreeSet::new(),
            published: Vec::new(),
            key: None,
            stream,
            route: None,
            movable: false,
        };
        if written.name.exact().is_some() {
            problems.extend(unknown_columns(written, attributes.iter()));
        }
        problems.extend(config.check_stamp(&entry.settings).err().map(|problem| Kind::Config.error(problem)));
        if is_outbox {
            draft.published = draft.find_all(Outbox::COLUMNS, "method = \"outbox\"", problems);
            draft.key = Some(Outbox::COLUMNS[..3].iter().map(|column| (*column).to_owned()).collect());
        } else {
            draft.key = draft.choose_key(problems);
            draft.published = draft.choose_columns(problems);
        }
        draft
    }

    fn find_all(
        &self,
        columns: impl IntoIterator<Item: AsRef<str>>,
        setting: &str,
        problems: &mut Vec<Error>,
    ) -> Vec<&'a Attribute> {
        let found = columns.into_iter().map(|column| self.attribute(column.as_ref(), setting));
        found.filter_map(|attribute| attribute.map_err(|problem| problems.push(problem)).ok()).collect()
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

    fn choose_key(&self, problems: &mut Vec<Error>) -> Option<Vec<String>> {
        match &self.settings().key {
            Some(KeySpec::All) => None,
            Some(KeySpec::Columns(columns)) => {
                self.find_all(columns, "key", problems);
                Some(columns.clone())
            }
            None => {
                let is_required = |column: &String| self.attribute(column, "key").is_ok_and(|it| it.not_null);
                let mut indexes = self.relation.into_iter().flat_map(|relation| &relation.unique);
                let key = indexes.find(|index| index.iter().all(is_required)).cloned();
                if key.is_none() {
                    problems.push(no_key(self.settings()));
                }
                key
            }
        }
    }

    fn choose_columns(&self, problems: &mut Vec<Error>) -> Vec<&'a Attribute> {
        let TableConfig { columns, exclude, .. } = self.settings();
        self.find_all(columns.iter().flatten(), "columns", problems);
        let is_withheld = |name: &String| exclude.contains(name) || self.entry.needs.flag() == Some(name);
        let key = self.key.as_deref().unwrap_or_default();
        problems.extend(key.iter().filter(|column| is_withheld(column)).map(|column| {
            Kind::Config.error(format!(
                "{} is in the key, so it cannot be left out; choose another `key`, or list it under `hash` instead",
                ident(column)
            ))
        }));
        let is_listed =
            |name: &String| columns.as_ref().is_none_or(|columns| columns.contains(name) || key.contains(name));
        let published: Vec<_> = self
            .attributes
            .iter()
            .filter(|attribute| is_listed(&attribute.name) && !is_withheld(&attribute.name))
            .collect();
        if published.is_empty() {
            problems
                .push(Kind::Config.error("it has no column to publish; add one, or take it out of the configuration"));
        }
        published
    }
}

fn no_key(settings: &TableConfig) -> Error {
    let or_except =
        if settings.name.exact().is_none() { " in an entry of its own, or list it in `except`" } else { "" };
    Kind::Config.error(format!(
        "it has no primary key and no unique index on NOT NULL columns, so its rows cannot be told apart; \
         set key = [\"column\"], or key = \"all\" to compare whole rows{or_except}"
    ))
}

fn no_such_table(name: &TableName) -> Error {
    let folding =
        if name.table.chars().any(char::is_uppercase) { "" } else { " (a name with capitals needs double quotes)" };
    Kind::Config.error(format!(
        "there is no such table or view in the database, or the role may not see it, and whatever its topic holds stays \
         as it is; create it, grant SELECT on it, correct the name{folding}, or remove its entry"
    ))
}
