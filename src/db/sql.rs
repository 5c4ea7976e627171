//! The pieces of SQL that every database spells alike. Pure.

/// The line break ends a trailing comment.
pub(super) fn subquery(query: &str) -> String {
    format!("({query}\n) t")
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    joined(items, ", ")
}

pub(super) fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}
