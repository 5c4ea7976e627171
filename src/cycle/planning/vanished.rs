//! Holds a published table when it, or one of its columns, has left the catalog and may only be
//! hidden from our role.
//!
//! Invariant: nothing counts as dropped while the database cannot rule out a revoked privilege. An
//! operator ends such a hold by a grant, or by taking the table or the column out of the
//! configuration.

use std::collections::BTreeSet;

use super::entries::entries;
use crate::checkpoint::Checkpoint;
use crate::config::{Config, DOCUMENT_SCHEMA, TableName, ident};
use crate::cycle::schemas::rekey::earlier_layout;
use crate::delta::reference::Fields;
use crate::error::{Kind, Result};
use crate::mirror::Mirror;
use crate::observe::lag::Lags;
use crate::plan::catalog::{Catalog, Relation, RelationId};
use crate::plan::layers::Layers;
use crate::plan::{Plan, Table};
use crate::source::Snapshot;

pub(crate) fn check_tables(
    snapshot: &mut dyn Snapshot,
    config: &Config,
    checkpoint: &Checkpoint,
    plan: &Plan,
) -> Result<()> {
    let labels = plan.tables.iter().map(|table| &table.label);
    let planned: BTreeSet<_> = labels.chain(plan.lagging.keys()).collect();
    for (label, state) in checkpoint.tables() {
        if planned.contains(label) || state.has_left() || checkpoint.wants_retired(label) {
            continue;
        }
        let Ok(name) = label.parse().map(|name| config.own_name(&name)) else {
            continue;
        };
        if name.schema == DOCUMENT_SCHEMA && state.relation.is_none() {
            continue;
        }
        if snapshot.may_hide(&name, None)? && is_selected(snapshot, config, &name)? {
            let cause = "the role no longer sees it: either its SELECT privilege was revoked, or it was \
                 dropped or renamed and its grant went with it. Its topic stays as it is; GRANT \
                 SELECT on it again, or if it is gone, list it in `except`";
            return Err(Kind::Held.error(cause).about(&name).caused_by([label]));
        }
    }
    Ok(())
}

fn is_selected(snapshot: &mut dyn Snapshot, config: &Config, name: &TableName) -> Result<bool> {
    let entries = entries(snapshot, config)?;
    Ok(Layers::new(&entries).entry(name, true, &|_| true).is_some())
}

pub(crate) fn check_columns(
    snapshot: &mut dyn Snapshot,
    checkpoint: &Checkpoint,
    mirror: &Mirror,
    table: &Table,
) -> Result<()> {
    let settings = table.settings();
    let Some(relation) = &table.source.relation else {
        return Ok(());
    };
    let published = earlier_layout(checkpoint, table, &mut |id| mirror.schema(id))?;
    if let Some(published) = &published {
        table.check_exchanged_columns(published)?;
    }
    // The plan itself misses a column that `columns` lists, and the others are not wanted.
    if settings.columns.is_some() {
        return Ok(());
    }
    for field in published.iter().flat_map(|layout| &layout.fields) {
        let column = &settings.sync.names.own_column(&field.column).to_owned();
        let is_listed = relation.attributes.iter().any(|it| it.name == *column);
        if !is_listed
            && !settings.exclude.contains(column)
            && snapshot.may_hide(&table.name, Some(column))?
        {
            return Err(table.at_fault(Kind::Held.error(format!(
                "the role no longer sees its column {}: either SELECT on it was revoked, or it \
                 was dropped or renamed and its grant went with it; GRANT SELECT on it again, or \
                 to go on without it, list the other columns in `columns`",
                ident(column)
            ))));
        }
    }
    Ok(())
}

/// Gives each hidden table that lags a place in the catalog. It then goes on lagging, and its
/// details wait with it.
pub(super) fn add_stand_ins(
    snapshot: &mut dyn Snapshot,
    config: &Config,
    catalog: &mut Catalog,
    lags: &Lags,
) -> Result<()> {
    for name in lags.keys().flat_map(|label| label.parse::<TableName>()) {
        let is_listed = catalog.relations.iter().any(|it| it.name() == name);
        let is_document = config.documents.iter().any(|it| it.name == name);
        if is_listed || is_document || !snapshot.may_hide(&name, None)? {
            continue;
        }
        let is_free = |id: &RelationId| catalog.relations.iter().all(|relation| relation.id != *id);
        let id = (1..).find(is_free).unwrap_or_default();
        for key in &mut catalog.foreign_keys {
            if key.header_name == name.to_string() {
                key.header = id;
            }
        }
        catalog.relations.push(Relation {
            id,
            schema: name.schema,
            table: name.table,
            ..Relation::default()
        });
    }
    Ok(())
}

/// The keys that the published rows of hidden tables may point at. The catalog no longer has their
/// foreign keys.
pub(crate) fn guards(checkpoint: &Checkpoint, plan: &Plan) -> Vec<Fields> {
    let mut guards = Vec::new();
    for (label, state) in checkpoint.tables() {
        let is_guarded = || plan.guards.iter().any(|guard| guard.detail == *label);
        if !plan.lagging.contains_key(label) || state.digest.rows == 0 || is_guarded() {
            continue;
        }
        for (table, header) in plan.tables.iter().enumerate() {
            if state.headers.contains(&header.label) {
                guards.push(Fields {
                    table,
                    layout: header.output.value.layout.clone(),
                    positions: header.key_fields().to_vec(),
                });
            }
        }
    }
    guards
}
