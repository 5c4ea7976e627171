//! Whether a table can be kept equal on two sides, and whether two sides have the same tables. Pure.

use std::collections::BTreeSet;

use super::column::StampKind;
use super::{Plan, Table};
use crate::config::{Config, ident};
use crate::error::{Kind, Result};
use crate::event::layout::Wire;
use crate::event::projection::changed_columns;

pub(super) fn check_table(config: &Config, table: &Table) -> Result<()> {
    let refuse = |cause: String| Err(Kind::Config.error(cause));
    if !table.source.relation.as_ref().is_some_and(|relation| relation.is_table() && relation.is_stored()) {
        return refuse("a two-way connector writes to it, so it must be an ordinary table".into());
    }
    if !table.source.unique {
        return refuse("a two-way connector needs a unique index on its key; add one".into());
    }
    if table.output.movable {
        return refuse(
            "its stream adds columns to its key, which cannot work both ways; give the stream one partition".into(),
        );
    }
    if config.default_schema.as_ref().is_some_and(|default_schema| *default_schema != table.name.schema) {
        return refuse("a two-way connector keeps only the tables of the URLs' own databases; leave it out".into());
    }
    let layout = &table.output.value.layout;
    let settings = table.settings();
    if let Some(column) = settings.modified() {
        let stamp = layout.position(column).and_then(|field| table.row.columns[field].data_type.stamp);
        if !matches!(stamp, Some(StampKind::Time | StampKind::Date | StampKind::Integer))
            || settings.as_text.contains(column)
        {
            return refuse(format!(
                "`modified` needs a published timestamp, date or integer, and {} is none",
                ident(column)
            ));
        }
    }
    for column in &settings.sync.additive {
        let field = layout
            .position(column)
            .filter(|field| !table.key_fields().contains(field) && !table.row.ignored.contains(field));
        let is_exact_number = field.map(|field| &layout.fields[field]).is_some_and(|field| match field.wire {
            Wire::Int | Wire::Long => field.unit().is_none(),
            _ => field.avro["logicalType"] == "decimal",
        });
        if !is_exact_number {
            return refuse(format!(
                "`additive` needs a published integer or numeric(p,s) that is neither in the key nor ignored, and {} is none",
                ident(column)
            ));
        }
    }
    Ok(())
}

/// What keeps the sides from exchanging rows, as while only one of them has been migrated.
pub(crate) fn differences(source: &Plan, peer: &Plan) -> Vec<String> {
    let mut found = Vec::new();
    for (side, lacking, having) in [("peer", peer, source), ("source", source, peer)] {
        let labels: BTreeSet<_> = lacking.tables.iter().map(|table| &table.label).collect();
        let missing = having.tables.iter().filter(|table| !labels.contains(&table.label));
        found.extend(missing.map(|table| format!("{}: the {side} has no such table", table.label)));
    }
    if !found.is_empty() {
        return found;
    }
    for (index, (ours, theirs)) in source.tables.iter().zip(&peer.tables).enumerate() {
        let difference = if ours.output.key.hash != theirs.output.key.hash {
            "the peer's has another key".to_owned()
        } else if ours.output.value.hash != theirs.output.value.hash {
            let changes = changed_columns(&ours.output.value.layout, &theirs.output.value.layout);
            changes.first().map_or("the peer has its columns in another order".to_owned(), |(column, change)| {
                format!("on the peer, column {} is {change}", ident(column))
            })
        } else if references(source, index) != references(peer, index) {
            "the peer's has other foreign keys".to_owned()
        } else {
            continue;
        };
        found.push(format!("{}: {difference}", ours.label));
    }
    found
}

pub(crate) fn check_alike(source: &Plan, peer: &Plan) -> Result<()> {
    differences(source, peer).first().map_or(Ok(()), |difference| Err(must_be_alike(difference)))
}

pub(crate) fn must_be_alike(difference: &str) -> crate::error::Error {
    Kind::Held.error(format!("{difference}; nothing is exchanged until the two sides are alike"))
}

fn references(plan: &Plan, detail: usize) -> BTreeSet<(&[usize], usize, &[usize])> {
    let own = plan.references.iter().filter(|reference| reference.detail.table == detail);
    own.map(|it| (&it.detail.positions[..], it.header.table, &it.header.positions[..])).collect()
}
