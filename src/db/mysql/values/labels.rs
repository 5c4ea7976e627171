//! The labels of an `enum` or a `set`, and the numbers that their text does not name. Pure.

use std::collections::HashSet;

use super::types::MyType;
use crate::db::rowwise::list;

pub(crate) fn labels(column: &MyType) -> Vec<String> {
    let inside = column
        .declared
        .split_once("('")
        .and_then(|(_, rest)| rest.strip_suffix("')"))
        .unwrap_or_default();
    let mut labels = vec![String::new()];
    let mut rest = inside;
    while let Some(first) = rest.chars().next() {
        let escapes = [
            ("''", "'"),
            ("\\\\", "\\"),
            ("\\n", "\n"),
            ("\\r", "\r"),
            ("\\0", "\0"),
        ];
        let plain = &rest[..first.len_utf8()];
        let (written, meant) = escapes
            .into_iter()
            .find(|(it, _)| rest.starts_with(it))
            .unwrap_or((plain, plain));
        if let Some(next) = rest.strip_prefix("','") {
            labels.push(String::new());
            rest = next;
        } else {
            labels
                .last_mut()
                .into_iter()
                .for_each(|label| label.push_str(meant));
            rest = &rest[written.len()..];
        }
    }
    labels
}

/// The places, from 1, of the labels that are empty or repeat another.
fn unclear_labels(column: &MyType) -> Vec<u64> {
    let ignores_case = column
        .collation
        .as_ref()
        .is_some_and(|name| name.ends_with("_ci"));
    let mut seen = HashSet::new();
    let is_unclear = |(label, _): &(String, u64)| {
        let is_repeated = !seen.insert(if ignores_case {
            label.to_lowercase()
        } else {
            label.clone()
        });
        // The catalog shows a question mark for a character of four bytes.
        label.is_empty() || (is_repeated && !label.contains('?'))
    };
    labels(column)
        .into_iter()
        .zip(1..)
        .filter(is_unclear)
        .map(|(_, place)| place)
        .collect()
}

/// Whether two of the column's numbers have one text.
pub(crate) fn has_unclear_labels(column: &MyType) -> bool {
    column.is_numbered() && !unclear_labels(column).is_empty()
}

/// An `enum`'s numbers that need an original: its error value does, and its empty label does not.
pub(super) fn odd_numbers(column: &MyType) -> Vec<u64> {
    let first_empty = labels(column)
        .iter()
        .position(String::is_empty)
        .map(|place| place as u64 + 1);
    let repeated = unclear_labels(column)
        .into_iter()
        .filter(|place| Some(*place) != first_empty);
    std::iter::once(0).chain(repeated).collect()
}

/// A `set`'s members that need an original.
pub(super) fn odd_bits(column: &MyType) -> u64 {
    unclear_labels(column)
        .iter()
        .filter_map(|place| 1u64.checked_shl(*place as u32 - 1))
        .sum()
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
