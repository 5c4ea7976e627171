//! The labels of an `enum` or a `set`, and the numbers that their text does not name. Pure.

use std::collections::HashSet;

use super::types::MyType;
use crate::db::rowwise::list;

pub(crate) fn labels(column: &MyType) -> Vec<String> {
    let (_, inside) = column.declared.split_once("('").unwrap_or_default();
    let mut labels = Vec::new();
    let mut label = String::new();
    let mut rest = inside.strip_suffix("')").unwrap_or_default();
    while let Some(first) = rest.chars().next() {
        let escapes = [
            ("''", "'"),
            ("\\\\", "\\"),
            ("\\n", "\n"),
            ("\\r", "\r"),
            ("\\0", "\0"),
        ];
        let plain = &rest[..first.len_utf8()];
        let escape = escapes.into_iter().find(|(it, _)| rest.starts_with(it));
        let (written, meant) = escape.unwrap_or((plain, plain));
        if let Some(next) = rest.strip_prefix("','") {
            labels.push(std::mem::take(&mut label));
            rest = next;
        } else {
            label.push_str(meant);
            rest = &rest[written.len()..];
        }
    }
    labels.push(label);
    labels
}

/// The places, from 1, of the labels that are empty or repeat another.
fn unclear_labels(column: &MyType) -> Vec<u64> {
    let ignores_case = column.collation.as_deref().unwrap_or("").ends_with("_ci");
    let mut seen = HashSet::new();
    let mut places = Vec::new();
    for (label, place) in labels(column).into_iter().zip(1..) {
        let folded = ignores_case.then(|| label.to_lowercase());
        let is_repeated = !seen.insert(folded.unwrap_or_else(|| label.clone()));
        // The catalog shows a question mark for a character of four bytes.
        if label.is_empty() || (is_repeated && !label.contains('?')) {
            places.push(place);
        }
    }
    places
}

/// Whether two of the column's numbers have one text.
pub(crate) fn has_unclear_labels(column: &MyType) -> bool {
    column.is_numbered() && !unclear_labels(column).is_empty()
}

/// An `enum`'s numbers that need an original: its error value does, and its empty label does not.
pub(super) fn odd_numbers(column: &MyType) -> Vec<u64> {
    let first_empty = labels(column).iter().position(String::is_empty);
    let first_empty = first_empty.map(|place| place as u64 + 1);
    let repeated = unclear_labels(column)
        .into_iter()
        .filter(|place| Some(*place) != first_empty);
    std::iter::once(0).chain(repeated).collect()
}

/// A `set`'s members that need an original.
pub(super) fn odd_bits(column: &MyType) -> u64 {
    let bit = |place: u64| 1u64.checked_shl(place as u32 - 1);
    unclear_labels(column).into_iter().filter_map(bit).sum()
}

/// A condition: this value of an `enum` or a `set` needs an original. `None` if none does.
pub(crate) fn is_odd(column: &MyType, value: &str) -> Option<String> {
    match (column.name.as_str(), has_unclear_labels(column)) {
        ("enum", false) => Some(format!("LENGTH({value}) = 0")),
        ("enum", true) => Some(format!(
            "{value} + 0 IN ({})",
            list(odd_numbers(column).iter().map(u64::to_string))
        )),
        ("set", true) => Some(format!("({value} & {}) <> 0", odd_bits(column))),
        _ => None,
    }
}
