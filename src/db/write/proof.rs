//! Judges a value that reads back differently from how it was written. Pure.
//!
//! Invariant: two-way sync tolerates a difference only in a column that it does not compare. Any
//! other would be published as that side's edit, and echo between the sides for ever.

use super::{TargetColumn, TargetTable, TargetType};
use crate::config::{TableName, ident};
use crate::target::Refusal;

/// What the server can tell about the difference.
pub(crate) enum Culprit {
    /// The column can hold the value and the write took effect, so a trigger has changed the value.
    Trigger,
    /// The column has rounded, padded or cut the value, or a trigger has changed it.
    Unknown,
    /// Something else, which this refusal names.
    Other(Refusal),
}

pub(crate) enum Tolerated {
    /// The column is one that the target may stamp.
    Silently,
    WithWarning,
}

pub(crate) fn judge<T: TargetType>(
    table: &TargetTable<T>,
    column: &TargetColumn<T>,
    cause: Culprit,
) -> Result<Tolerated, Refusal> {
    // A conflict record shows only the cause, so that has the advice.
    let is_two_way = table.mapping.is_read_back;
    match cause {
        Culprit::Other(refusal) => Err(refusal),
        _ if table.mapping.restamped.contains(&column.field) => Ok(Tolerated::Silently),
        Culprit::Trigger if is_two_way => Err(Refusal::because(format!(
            "a trigger of {} changes column {}, so the sides would never agree; \
             add the column to `ignore`",
            table.name,
            ident(&column.name)
        ))),
        Culprit::Trigger => Ok(Tolerated::WithWarning),
        Culprit::Unknown if is_two_way => Err(Refusal::because(format!(
            "{}; if a trigger sets it, add the column to `ignore`",
            not_stored(&table.name, column).cause
        ))),
        Culprit::Unknown => Err(not_stored(&table.name, column)),
    }
}

pub(crate) fn not_stored(table: &TableName, column: &TargetColumn<impl TargetType>) -> Refusal {
    Refusal::because(format!(
        "column {} of {table}, of type {}, does not store the value as it came",
        ident(&column.name),
        column.sql_type.declared()
    ))
}

pub(crate) fn malformed() -> Refusal {
    Refusal::because("a value is not of the type that its schema declares")
}
