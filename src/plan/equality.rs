//! Which columns hold a value once, and in which of them unequal bytes can be one value.

use std::collections::{BTreeMap, BTreeSet};

use super::Table;
use super::column::Forms;
use crate::delta::reference::{Equality, Fields, Reference, Unique};
use crate::event::layout::Wire;

/// Whether values of the column that the database holds equal are published as equal bytes.
fn is_exact(table: &Table, field: usize) -> bool {
    let column = &table.row.columns[field];
    let published = &table.output.value.layout.fields[field];
    let mut attributes = table.source.relation.iter().flat_map(|relation| &relation.attributes);
    let has_several_forms = match column.data_type.forms {
        Forms::Several => true,
        Forms::SeveralAsText => published.wire == Wire::String,
        Forms::One => attributes.any(|attribute| attribute.name == column.name && attribute.nondeterministic),
    };
    // Of a hashed value, the bytes are all that we have.
    published.hashed || !has_several_forms
}

/// The same for a detail's column and its header's.
pub(super) fn is_exact_between(detail: &Table, from: usize, header: &Table, to: usize) -> bool {
    let ours = &detail.output.value.layout.fields[from];
    let theirs = &header.output.value.layout.fields[to];
    if ours.hashed || theirs.hashed {
        return true;
    }
    let is_padded_differently =
        detail.row.columns[from].data_type.padded_to != header.row.columns[to].data_type.padded_to;
    let are_integers = [ours, theirs].iter().all(|field| matches!(field.wire, Wire::Int | Wire::Long));
    (are_integers || ours.wire == theirs.wire)
        && ours.unit() == theirs.unit()
        && !is_padded_differently
        && is_exact(header, to)
}

/// The published unique indexes and referenced columns whose values can pass from one key to another.
pub(super) fn unique_fields(tables: &[Table], references: &[Reference]) -> Vec<Unique> {
    let mut is_referenced = BTreeMap::new();
    for (index, table) in tables.iter().enumerate() {
        for columns in table.source.relation.iter().flat_map(|relation| &relation.unique) {
            let positions: Option<BTreeSet<_>> =
                columns.iter().map(|name| table.output.value.layout.position(name)).collect();
            is_referenced.extend(positions.map(|positions| ((index, positions), false)));
        }
    }
    for Reference { header, .. } in references {
        is_referenced.insert((header.table, header.positions.iter().copied().collect()), true);
    }

    let mut unique = Vec::new();
    for ((index, positions), is_referenced) in is_referenced {
        let table = &tables[index];
        let key = table.key_fields();
        let is_tied_to_key =
            !key.is_empty() && key.iter().all(|&field| positions.contains(&field) && is_exact(table, field));
        if is_tied_to_key {
            continue;
        }
        let equality_of = |&field: &usize| match is_exact(table, field) {
            true => Equality::Bytes,
            false => Equality::Like { table: index, field },
        };
        let equality = positions.iter().map(equality_of).collect();
        let fields =
            Fields { table: index, layout: table.output.value.layout.clone(), positions: Vec::from_iter(positions) };
        unique.push(Unique { fields, equality, is_referenced });
    }
    unique.sort_by_key(|unique| !unique.is_referenced);
    unique
}
