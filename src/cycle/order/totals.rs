//! Finds the totals to which a table's rows may add. Pure.

use std::collections::BTreeSet;

use crate::delta::merge::totals::Totals;
use crate::plan::Plan;

/// `None` for a table without `additive` columns.
pub(crate) fn totals_of(plan: &Plan, index: usize) -> Option<Totals<'_>> {
    let table = &plan.tables[index];
    let additive = table.settings().sync.additive.iter();
    let fields = Vec::from_iter(additive.filter_map(|it| table.field(it)));
    (!fields.is_empty()).then_some(Totals {
        table: index,
        layout: &table.output.value.layout,
        fields,
    })
}

/// Those of these tables, and of all the headers above them.
pub(crate) fn totals_from(plan: &Plan, mut tables: BTreeSet<usize>) -> Vec<Totals<'_>> {
    let mut untried = Vec::from_iter(tables.iter().copied());
    while let Some(table) = untried.pop() {
        let references = plan.references.iter().filter(|it| it.detail.table == table);
        let headers = references.map(|it| it.header.table);
        untried.extend(headers.filter(|&header| tables.insert(header)));
    }
    let totals = tables.into_iter().filter_map(|it| totals_of(plan, it));
    totals.collect()
}
