//! What the plan alone says about the tables. Pure.

use std::collections::BTreeMap;

use super::{Cost, PlannedTable, Report};
use crate::config::ident;
use crate::plan::column::{Column, Conversion};
use crate::plan::dialect::{Dialect, Remedy};
use crate::plan::{Outbox, Plan, Table};

pub(super) fn check(plan: &Plan, dialect: &dyn Dialect, report: &mut Report) {
    report.add_problems(plan.problems.errors.clone());
    report.warnings.extend_from_slice(&plan.warnings);
    for reference in &plan.unordered {
        let warning = format!("{reference}, so a detail may arrive without its header");
        report.warnings.push(warning);
    }
    for table in plan.tables.iter().filter(|it| it.document.is_none()) {
        report.warnings.extend(unenforced_key(dialect, table));
        report.notes.extend(columns_as_text(dialect, table));
    }
}

pub(super) fn in_publishing_order(
    plan: &Plan,
    costs: &BTreeMap<String, Cost>,
) -> Vec<PlannedTable> {
    let mut planned = Vec::new();
    let mut order = plan.publishing_order();
    order.sort_by_key(|&index| plan.tables[index].document.is_some());
    for index in order {
        let table = &plan.tables[index];
        let references = plan.references.iter().filter(|it| it.detail.table == index);
        let headers = references.map(|it| it.header.table);
        let headers = headers
            .chain(plan.members_of(table))
            .map(|it| &plan.tables[it]);
        let mut after: Vec<_> = headers.map(|header| header.label.clone()).collect();
        after.dedup();
        planned.push(PlannedTable {
            table: table.label.clone(),
            method: table.settings().method.name(),
            key: table.key_columns().map(|it| it.name.clone()).collect(),
            topic: table.output.topic.clone(),
            after,
            cost: costs.get(&table.label).cloned(),
        });
    }
    let routed = format!("{}<aggregatetype>", Outbox::TOPIC_PREFIX);
    for outbox in &plan.outboxes {
        planned.push(PlannedTable {
            table: outbox.table.label.clone(),
            method: outbox.table.settings().method.name(),
            key: vec!["aggregateid".to_owned()],
            topic: outbox.fixed_topic().unwrap_or(&routed).to_owned(),
            after: Vec::new(),
            cost: costs.get(&outbox.table.label).cloned(),
        });
    }
    planned
}

fn unenforced_key(dialect: &dyn Dialect, table: &Table) -> Option<String> {
    let relation = table.source.relation.as_ref()?;
    if !relation.is_table() || table.source.unique || table.key_fields().is_empty() {
        return None;
    }
    let remedy = if relation.has_children() {
        "its children by inheritance share no index with it".to_owned()
    } else {
        format!(
            "run {}",
            dialect.statement(Remedy::AddUniqueIndex { table })
        )
    };
    let cause = "no unique index covers its key, and a duplicate would stop the connector";
    Some(format!("{}: {cause}; {remedy}", table.name))
}

/// The columns that are published as strings only because Avro has nothing closer.
fn columns_as_text(dialect: &dyn Dialect, table: &Table) -> Option<String> {
    let mut columns = Vec::new();
    for Column {
        name,
        data_type,
        conversion,
        published,
    } in &table.row.columns
    {
        let is_string = published.schema == "string" || published.schema["items"][1] == "string";
        if is_string && !data_type.is_textual && matches!(conversion, Conversion::Typed { .. }) {
            columns.push(format!("{} ({})", ident(name), data_type.declared));
        }
    }
    let heading = format!(
        "{}: published in {}'s text form: ",
        table.name,
        dialect.product()
    );
    (!columns.is_empty()).then(|| heading + &columns.join(", "))
}
