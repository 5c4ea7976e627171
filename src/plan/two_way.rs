//! Whether a table can be kept equal on two sides, and whether both have the same tables. Pure.

use std::collections::BTreeSet;

use super::catalog::Relation;
use super::column::StampKind;
use super::{Column, Plan, Table};
use crate::config::{Config, ident};
use crate::delta::reference::Reference;
use crate::error::{Error, Kind, Result};
use crate::event::layout::Wire;
use crate::event::projection::changed_columns;

/// All that keeps a two-way connector from writing to the table.
pub(super) fn problems(config: &Config, table: &Table) -> Vec<Error> {
    if config.peer.is_none() {
        return Vec::new();
    }
    if !table.source.relation.iter().any(Relation::is_ordinary) {
        let cause = "a two-way connector writes to it, so it must be an ordinary table";
        return vec![Kind::Config.error(cause)];
    }
    let mut problems = Vec::new();
    let mut refuse = |cause: &str| problems.push(Kind::Config.error(cause));
    if !table.source.unique {
        refuse("a two-way connector needs a unique index on its key; add one");
    }
    if table.output.movable {
        refuse(
            "its stream adds columns to its key, which cannot work both ways; give the stream \
             one partition",
        );
    }
    let settings = table.settings();
    if matches!(&config.default_schema, Some(own) if *own != table.name.schema) {
        refuse(
            "a two-way connector keeps only the tables of the URLs' own databases; leave it out",
        );
    }
    if let Some(column) = settings.modified().filter(|it| !is_stamp(table, it)) {
        refuse(&format!(
            "`modified` needs a published timestamp, date or integer, and {} is none",
            ident(column)
        ));
    }
    let additive = settings.sync.additive.iter();
    for column in additive.filter(|it| !can_add_up(table, it)) {
        refuse(&format!(
            "`additive` needs a published integer or numeric(p,s) that is neither in the key nor \
             ignored, and {} is none",
            ident(column)
        ));
    }
    problems
}

fn is_stamp(table: &Table, column: &String) -> bool {
    let field = table.field(column);
    let stamp = field.and_then(|field| table.row.columns[field].data_type.stamp);
    stamp.is_some_and(|it| it != StampKind::Version) && !table.settings().as_text.contains(column)
}

fn can_add_up(table: &Table, column: &str) -> bool {
    let layout = &table.output.value.layout;
    let Some(position) = table.field(column) else {
        return false;
    };
    let field = &layout.fields[position];
    let is_exact = match field.wire {
        Wire::Int | Wire::Long => field.unit().is_none(),
        _ => field.avro["logicalType"] == "decimal",
    };
    is_exact && !table.key_fields().contains(&position) && !table.row.ignored.contains(&position)
}

/// What keeps the sides from exchanging rows, as while only one of them has been migrated.
pub(crate) fn differences(source: &Plan, peer: &Plan) -> Vec<String> {
    let mut found = Vec::new();
    for (side, lacking, having) in [("peer", peer, source), ("source", source, peer)] {
        let labels: BTreeSet<_> = lacking.tables.iter().map(|table| &table.label).collect();
        for Table { label, .. } in &having.tables {
            if !labels.contains(label) {
                found.push(format!("{label}: the {side} has no such table"));
            }
        }
    }
    if !found.is_empty() {
        return found;
    }
    for (index, (ours, theirs)) in source.tables.iter().zip(&peer.tables).enumerate() {
        let difference = if ours.output.key.hash != theirs.output.key.hash {
            let [ours, theirs] = [ours, theirs].map(describe_key);
            format!("the peer's has another key: ({theirs}), and the source's ({ours})")
        } else if ours.output.value.hash != theirs.output.value.hash {
            match changed_columns(&ours.output.value.layout, &theirs.output.value.layout).first() {
                Some((column, how)) => format!("on the peer, column {} {how}", ident(column)),
                None => "the peer has its columns in another order".to_owned(),
            }
        } else if references(source, index) != references(peer, index) {
            "the peer's has other foreign keys".to_owned()
        } else {
            continue;
        };
        found.push(format!("{}: {difference}", ours.label));
    }
    found
}

fn describe_key(table: &Table) -> String {
    let describe = |it: &Column| format!("{} {}", ident(&it.name), it.data_type.declared);
    Vec::from_iter(table.key_columns().map(describe)).join(", ")
}

pub(crate) fn check_agreed(plan: &Plan) -> Result<()> {
    if plan.is_beyond_agreement {
        return Err(Kind::Conflict.error("a table has changed since the sides were compared"));
    }
    Ok(())
}

pub(crate) fn check_alike(source: &Plan, peer: &Plan) -> Result<()> {
    check_agreed(source)?;
    check_agreed(peer)?;
    let differences = differences(source, peer);
    let Some(difference) = differences.first() else {
        return Ok(());
    };
    let labels = source.tables.iter().chain(&peer.tables).map(|it| &it.label);
    let named = labels.filter(|label| difference.starts_with(&format!("{label}: ")));
    Err(must_be_alike(difference).caused_by(named.take(1)))
}

pub(crate) fn must_be_alike(difference: &str) -> Error {
    Kind::Held.error(format!(
        "{difference}; nothing is exchanged until the two sides are alike"
    ))
}

fn references(plan: &Plan, table: usize) -> BTreeSet<(usize, BTreeSet<(&usize, &usize)>)> {
    let mut own = BTreeSet::new();
    for Reference { detail, header, .. } in &plan.references {
        if detail.table == table {
            let pairs = detail.positions.iter().zip(&header.positions);
            own.insert((header.table, pairs.collect()));
        }
    }
    own
}
