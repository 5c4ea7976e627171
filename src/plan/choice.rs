//! Which tables the entries select.
//!
//! Invariant: a table is chosen once. An exact entry comes before the patterns, an earlier pattern
//! before a later one, and no pattern selects a partition whose parent is selected.

use std::collections::BTreeMap;

use super::catalog::{Attribute, Catalog, Relation};
use super::layers::Layers;
use super::{Plan, TableEntry};
use crate::config::{Config, Side, TableConfig, TableName, ident};
use crate::error::{Error, Kind, Result};

/// A table that an entry selects, whether or not it can be published.
pub(super) struct Chosen<'a> {
    pub(super) name: TableName,
    /// The sum of the entries that select the table.
    pub(super) entry: TableEntry,
    /// The first of those entries, as it was written.
    pub(super) written: &'a TableConfig,
    /// `None` for a query, and for a table that does not exist.
    pub(super) relation: Option<&'a Relation>,
    /// `None` for a table that does not exist.
    pub(super) attributes: Option<&'a [Attribute]>,
}

/// The selected tables, by the source's name for them.
pub(super) fn choose<'a>(
    config: &Config,
    entries: &'a [TableEntry],
    catalog: &'a Catalog,
    plan: &mut Plan,
) -> Vec<Chosen<'a>> {
    let relations: BTreeMap<_, _> = catalog.relations.iter().map(|it| (it.name(), it)).collect();
    let mut parents = relations.clone();
    parents.retain(|_, relation| relation.members.len() > 1);
    let written = || entries.iter().filter(|it| !it.settings.layer.is_implied);
    let is_named = |name: &TableName| written().any(|it| it.settings.name.matches(name));
    let named_parents: Vec<_> = parents.iter().filter(|(name, _)| is_named(name)).collect();
    let goes_with_parent = |id| named_parents.iter().any(|(_, it)| it.has_partition(id));

    let mut first_entries = BTreeMap::new();
    for entry in entries {
        if let Some(name) = entry.settings.name.exact() {
            first_entries.insert(name, entry);
            continue;
        }
        let mut matched: Vec<_> = relations.iter().collect();
        matched.retain(|(name, relation)| {
            relation.is_table()
                && entry.settings.selects(name)
                && !config.is_displaced(name)
                && !catalog.dialect.is_internal(name)
                && !goes_with_parent(relation.id)
        });
        for name in check_pattern(config, entry, &matched, plan) {
            first_entries.entry(name).or_insert(entry);
        }
    }

    let layers = Layers::new(entries);
    let mut chosen = Vec::new();
    for (name, first) in first_entries {
        let written = &first.settings;
        let relation = match written.query {
            Some(_) => None,
            None => relations.get(name).copied(),
        };
        let attributes = relation.map(|it| &it.attributes);
        let attributes = attributes.or(catalog.queries.get(name)).map(Vec::as_slice);
        let mut lineage = vec![name];
        for (ancestor, parent) in &parents {
            if relation.is_some_and(|it| parent.has_descendant(it.id)) {
                lineage.push(ancestor);
            }
        }
        let is_table = relation.is_some_and(Relation::is_table);
        let entry = layers.whole_entry(first, &lineage, is_table, attributes.unwrap_or_default());
        chosen.push(Chosen {
            name: name.clone(),
            entry,
            written,
            relation,
            attributes,
        });
    }
    chosen.sort_by_cached_key(|table| config.published_name(&table.name));
    chosen
}

/// Returns the matched tables whose rows this server has. Only they can be held for a fault.
fn check_pattern<'a>(
    config: &Config,
    entry: &TableEntry,
    matched: &[(&'a TableName, &&Relation)],
    plan: &mut Plan,
) -> Vec<&'a TableName> {
    let pattern = &entry.settings.name;
    if matched.is_empty() {
        plan.warnings.push(format!("{pattern} matches no table"));
        return Vec::new();
    }
    let mut present = Vec::new();
    for (name, relation) in matched {
        if relation.storage.is_absent {
            let cause = "it is unlogged, so this standby does not have its rows";
            plan.warnings.push(format!("{name} is left out: {cause}"));
        } else {
            present.push(*name);
        }
    }
    let attributes = matched.iter().flat_map(|(_, it)| &it.attributes);
    for error in unknown_columns(config, &entry.settings, attributes) {
        let error = entry.in_entry(error.about(pattern));
        plan.problems.errors.push(error.caused_by(&present));
    }
    present
}

/// A misspelt `exclude` or `hash` would publish what it was meant to hide, so it is refused.
pub(super) fn unknown_columns<'a>(
    config: &Config,
    settings: &TableConfig,
    attributes: impl Iterator<Item = &'a Attribute> + Clone,
) -> Vec<Error> {
    let mut problems = Vec::new();
    for column in settings.sync.names.own_columns() {
        problems.extend(find(attributes.clone(), column, "peer_columns").err());
    }
    // The other settings name the source's columns, which the peer need not have.
    if config.side == Side::Peer {
        return problems;
    }
    for (setting, columns) in [
        ("exclude", &settings.exclude),
        ("ignore", &settings.ignore),
        ("hash", &settings.hash),
        ("reveal", &settings.layer.reveal),
        ("as_text", &settings.as_text),
    ] {
        for column in columns {
            problems.extend(find(attributes.clone(), column, setting).err());
        }
    }
    problems
}

/// The column that `setting` names.
pub(super) fn find<'a>(
    attributes: impl Iterator<Item = &'a Attribute> + Clone,
    column: &str,
    setting: &str,
) -> Result<&'a Attribute> {
    if let Some(found) = attributes.clone().find(|it| it.name == column) {
        return Ok(found);
    }
    let folded = column.to_lowercase();
    let distance = |it: &&Attribute| strsim::levenshtein(&it.name.to_lowercase(), &folded);
    let hint = match attributes.min_by_key(distance) {
        Some(nearest) => format!(" (the nearest is {})", ident(&nearest.name)),
        None => String::new(),
    };
    let column = ident(column);
    Err(Kind::Config.error(format!(
        "there is no column {column}, which `{setting}` needs; correct the name{hint}"
    )))
}
