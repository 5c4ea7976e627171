//! What the catalog alone says about the tables. Pure.
//!
//! A table that lacks a privilege is left out of the plan. So the planner is asked again about a catalog in which all
//! have been granted, and the table's topic and schemas are checked too.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Report;
use crate::config::{Config, TableName, ident};
use crate::plan::catalog::{Catalog, Relation};
use crate::plan::dialect::{Dialect, Remedy};
use crate::plan::{Plan, Table, TableEntry};

/// Returns the tables that may be read today, and the plan with every privilege granted.
pub(super) fn plan(
    config: &Config,
    entries: &[TableEntry],
    mut catalog: Catalog,
    report: &mut Report,
) -> (BTreeSet<TableName>, Plan) {
    let dialect = catalog.dialect;
    let today = Plan::new(config, entries, &catalog);
    let permitted = today.all_tables().map(|table| table.name.clone()).collect();
    today.problems.iter().for_each(|problem| report.problem(problem.clone()));
    catalog.relations.iter_mut().for_each(grant_everything);
    let plan = if today.problems.is_empty() { today } else { Plan::new(config, entries, &catalog) };
    plan.problems.iter().for_each(|problem| report.problem(problem.clone()));
    report.warnings.extend(plan.warnings.iter().cloned());
    let unordered =
        plan.unordered.iter().map(|reference| format!("{reference}, so a detail may arrive without its header"));
    report.warnings.extend(unordered);
    report.warnings.extend(plan.tables.iter().filter_map(|table| unenforced_key(dialect, table)));
    report.notes.extend(plan.tables.iter().filter_map(|table| columns_as_text(dialect, table)));
    (permitted, plan)
}

fn grant_everything(relation: &mut Relation) {
    relation.schema_usable = true;
    relation.selectable = true;
    relation.deletable = true;
    relation.row_security = false;
    for attribute in &mut relation.attributes {
        attribute.selectable = true;
        attribute.updatable = true;
    }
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
