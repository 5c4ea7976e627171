//! What the catalog alone says about the tables. Pure.
//!
//! The planner stops at a table's first problem. So it is asked again about a catalog in which that privilege has
//! been granted, until none is left, and the rules stay in one place.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Report;
use crate::config::{Config, TableName, ident};
use crate::error::Kind;
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::dialect::{Dialect, Remedy};
use crate::plan::{Entry, Plan, Table};

/// Returns the tables that may be read today, and the plan with every privilege granted.
pub(super) fn plan(
    config: &Config,
    entries: &[Entry],
    catalog: Catalog,
    report: &mut Report,
) -> (BTreeSet<TableName>, Plan) {
    let dialect = catalog.dialect;
    let today = Plan::new(config, entries, &catalog);
    let permitted = today.tables.iter().chain(&today.outboxes).map(|table| table.name.clone()).collect();
    let plan = if today.problems.is_empty() { today } else { grant_everything(config, entries, catalog, report) };
    report.warnings.extend(plan.warnings.iter().cloned());
    let unordered =
        plan.unordered.iter().map(|reference| format!("{reference}, so a detail may arrive without its header"));
    report.warnings.extend(unordered);
    report.warnings.extend(plan.tables.iter().filter_map(|table| unenforced_key(dialect, table)));
    report.notes.extend(plan.tables.iter().filter_map(|table| columns_as_text(dialect, table)));
    (permitted, plan)
}

fn grant_everything(config: &Config, entries: &[Entry], mut catalog: Catalog, report: &mut Report) -> Plan {
    loop {
        let plan = Plan::new(config, entries, &catalog);
        plan.problems.iter().for_each(|problem| report.problem(problem.clone()));
        // A table without a key is dropped before its privileges are looked at.
        let mut keyed = catalog.clone();
        keyed.relations.iter_mut().for_each(invent_key);
        let hidden =
            Plan::new(config, entries, &keyed).problems.into_iter().filter(|problem| problem.kind == Kind::Fatal);
        hidden.for_each(|problem| report.problem(problem));
        if catalog.relations.iter_mut().map(grant_next).filter(|&granted| granted).count() == 0 {
            return plan;
        }
    }
}

fn invent_key(relation: &mut Relation) {
    if let Some(first) = relation.attributes.first_mut() {
        first.not_null = true;
        relation.unique.push(vec![first.name.clone()]);
    }
}

/// Grants what the planner asks for first. Returns false if nothing was lacking.
fn grant_next(relation: &mut Relation) -> bool {
    let Relation { attributes, schema_usable, selectable, deletable, row_security, .. } = relation;
    if !*schema_usable {
        *schema_usable = true;
    } else if !*selectable && attributes.iter().all(|attribute| !attribute.selectable) {
        *selectable = true;
        attributes.iter_mut().for_each(|attribute| attribute.selectable = true);
    } else if let Some(attribute) = attributes.iter_mut().find(|attribute| !attribute.selectable) {
        attribute.selectable = true;
    } else if !*selectable {
        *selectable = true;
    } else if !*deletable || attributes.iter().any(|attribute| !attribute.updatable) {
        *deletable = true;
        attributes.iter_mut().for_each(|attribute| attribute.updatable = true);
    } else {
        return std::mem::take(row_security);
    }
    true
}

fn unenforced_key(dialect: &dyn Dialect, table: &Table) -> Option<String> {
    let relation = table.source.relation.as_ref().filter(|relation| relation.is_table())?;
    let remedy = match relation.has_children() {
        true => "its children by inheritance share no index with it".to_owned(),
        false => format!("run {}", dialect.statement(Remedy::AddUniqueIndex { table })),
    };
    (!table.source.unique && !table.key_fields().is_empty()).then(|| {
        format!("{}: no unique index covers its key, and a duplicate would stop the connector; {remedy}", table.name)
    })
}

/// The columns that are published as strings only because Avro has nothing closer.
fn columns_as_text(dialect: &dyn Dialect, table: &Table) -> Option<String> {
    let is_string = |avro: &Value| *avro == "string" || avro["items"][1] == "string";
    let settings = table.settings();
    let columns = table.row.columns.iter().filter(|column| {
        let is_chosen = settings.as_text.contains(&column.name) || settings.hash.contains(&column.name);
        is_string(&column.published.schema) && !column.data_type.is_textual && !is_chosen
    });
    let columns: Vec<_> =
        columns.map(|column| format!("{} ({})", ident(&column.name), column.data_type.declared)).collect();
    (!columns.is_empty())
        .then(|| format!("{}: published in {}'s text form: {}", table.name, dialect.product(), columns.join(", ")))
}
