//! Which columns hold a value once, and in which of them unequal bytes can be one value.

use std::collections::{BTreeMap, BTreeSet};

use super::Table;
use super::column::Forms;
use crate::delta::reference::{Equality, Reference, Unique};
use crate::event::layout::Wire;

/// Whether values of the column that the database holds equal are published as equal bytes.
fn is_exact(table: &Table, field: usize) -> bool {
    let column = &table.row.columns[field];
    let published = &table.output.value.layout.fields[field];
    let mut attributes = table.source.relation.iter().flat_map(|it| &it.attributes);
    let has_several_forms = match column.data_type.forms {
        Forms::Several => true,
        Forms::SeveralAsText => published.wire == Wire::String,
        Forms::One => attributes.any(|it| it.name == column.name && it.nondeterministic),
    };
    // Of a hashed value, the bytes are all that we have.
    published.hashed || !has_several_forms
}

/// Whether equal values of a detail's column and of its header's are published as equal bytes.
pub(super) fn is_exact_between(detail: &Table, from: usize, header: &Table, to: usize) -> bool {
    let ours = &detail.output.value.layout.fields[from];
    let theirs = &header.output.value.layout.fields[to];
    if ours.hashed || theirs.hashed {
        return true;
    }
    let is_padded_differently =
        detail.row.columns[from].data_type.padded_to != header.row.columns[to].data_type.padded_to;
    let is_integer = |wire: &Wire| matches!(wire, Wire::Int | Wire::Long);
    let are_integers = is_integer(&ours.wire) && is_integer(&theirs.wire);
    (are_integers || ours.wire == theirs.wire)
        && ours.unit() == theirs.unit()
        && !is_padded_differently
        && is_exact(header, to)
}

/// The unique indexes and referenced columns whose values can pass from one key to another.
pub(super) fn unique_fields(tables: &[Table], references: &[Reference]) -> Vec<Unique> {
    let mut is_referenced = BTreeMap::new();
    for (index, table) in tables.iter().enumerate() {
        let indexes = table.source.relation.iter().flat_map(|it| &it.unique);
        for positions in indexes.filter_map(|columns| table.positions(columns)) {
            is_referenced.insert((index, BTreeSet::from_iter(positions)), false);
        }
    }
    for Reference { header, .. } in references {
        let positions = header.positions.iter().copied().collect();
        is_referenced.insert((header.table, positions), true);
    }

    let mut unique = Vec::new();
    for ((index, positions), is_referenced) in is_referenced {
        let table = &tables[index];
        let key = table.key_fields();
        // A value that includes the whole key cannot pass to another key.
        let is_included = |field: &usize| positions.contains(field) && is_exact(table, *field);
        if !key.is_empty() && key.iter().all(is_included) {
            continue;
        }
        let equality_of = |&field: &usize| {
            if is_exact(table, field) {
                Equality::Bytes
            } else {
                Equality::Like {
                    table: index,
                    field,
                }
            }
        };
        let equality = positions.iter().map(equality_of).collect();
        let fields = table.fields(index, Vec::from_iter(positions));
        unique.push(Unique {
            fields,
            equality,
            is_referenced,
        });
    }
    unique.sort_by_key(|unique| !unique.is_referenced);
    unique
}
