//! A key as a trigger keeps it, and the way back to the table's row. Pure.
//!
//! Invariant: a key is kept as bytes that name it exactly, whatever the application's settings and
//! whatever the column's type later becomes. The spelling is a format.

use crate::db::mysql::quote::identifier;
use crate::db::mysql::values::labels::has_unclear_labels;
use crate::db::mysql::values::original::{self, stored_bytes};
use crate::db::mysql::values::types::{Family, MyType};

/// `row` is `OLD` or `NEW`.
pub(super) fn kept(column: &str, my_type: &MyType, row: &str) -> String {
    let value = format!("{row}.{}", identifier(column));
    match my_type.family {
        Family::Integer { .. } | Family::Decimal | Family::Year | Family::Bit => {
            format!("CONCAT({value} + 0)")
        }
        Family::Float | Family::Double => format!("CONCAT(CAST({value} AS DOUBLE))"),
        Family::Timestamp => format!("CONCAT(UNIX_TIMESTAMP({value}))"),
        Family::Binary | Family::Geometry => value,
        // An index finds only one of the numbers that have a text.
        _ if has_unclear_labels(my_type) => {
            let number = stored_bytes(&format!("CAST({value} + 0 AS UNSIGNED)"));
            let text = original::sent(my_type, &value);
            format!("CONCAT({number}, x'20', {text})")
        }
        _ => match my_type.lossy_character_set() {
            // With its character set, so that a change of that outdates the trigger.
            Some(name) => stored_bytes(&format!("CONVERT({value} USING {})", identifier(name))),
            None => format!("CONVERT({value} USING utf8mb4)"),
        },
    }
}

/// A value that the column's index can look up. `part` is the tracker's column.
pub(super) fn restored(part: &str, my_type: &MyType) -> String {
    let text = format!("CONVERT({part} USING utf8mb4)");
    let cast = |to: &str| format!("CAST({text} AS {to})");
    match my_type.family {
        Family::Integer { .. } if !my_type.is_unsigned => cast("SIGNED"),
        Family::Integer { .. } | Family::Year | Family::Bit => cast("UNSIGNED"),
        Family::Decimal => cast(&format!("DECIMAL({}, {})", my_type.length, my_type.scale)),
        Family::Float | Family::Double => cast("DOUBLE"),
        Family::Date => cast("DATE"),
        Family::Time => cast("TIME(6)"),
        Family::DateTime => cast("DATETIME(6)"),
        Family::Timestamp => {
            let seconds = cast("DECIMAL(20, 6)");
            format!(
                "IF({seconds} = 0, CAST('0000-00-00' AS DATETIME(6)), FROM_UNIXTIME({seconds}))"
            )
        }
        Family::Binary | Family::Geometry => part.to_owned(),
        Family::Text if has_unclear_labels(my_type) => {
            format!("CAST(SUBSTRING_INDEX({part}, x'20', 1) AS UNSIGNED)")
        }
        Family::Text | Family::Json | Family::Other => {
            let Some((name, collation)) = my_type.character_set().zip(my_type.collation.as_ref())
            else {
                return text;
            };
            let is_lossy = my_type.lossy_character_set().is_some();
            let text = if is_lossy { part } else { &text };
            let [name, collation] = [name, collation].map(identifier);
            format!("CONVERT({text} USING {name}) COLLATE {collation}")
        }
    }
}

/// The value as the server would send it from the table.
pub(super) fn sent(part: &str, my_type: &MyType) -> String {
    if has_unclear_labels(my_type) {
        format!("SUBSTRING({part}, LOCATE(x'20', {part}) + 1)")
    } else {
        original::sent(my_type, &format!("({})", restored(part, my_type)))
    }
}
