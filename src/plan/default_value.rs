//! What a column holds in the rows that were there before it. Pure.

use num_bigint::BigInt;

use crate::event::avro;
use crate::event::layout::{Field, Wire};
use crate::event::original::Cell;

#[derive(Debug, PartialEq)]
pub(crate) enum DefaultValue {
    Null,
    /// As it is published, in Avro.
    Constant(Vec<u8>),
    /// It may differ by row, or only the database can read it.
    Computed,
}

impl DefaultValue {
    /// Whether the cell has this default, as far as that is known.
    pub(crate) fn is_in(&self, cell: Cell) -> bool {
        match self {
            Self::Null => cell.is_null(),
            Self::Constant(value) => cell.value == Some(value.as_slice()),
            Self::Computed => false,
        }
    }

    /// `sql` is the default as the catalog spells it.
    pub(super) fn of(sql: Option<&str>, field: &Field) -> Self {
        let Some(sql) = sql.filter(|sql| *sql != "NULL") else {
            return Self::Null;
        };
        constant(sql, field).map_or(Self::Computed, Self::Constant)
    }
}

fn constant(sql: &str, field: &Field) -> Option<Vec<u8>> {
    let quoted = unquoted(sql);
    let text = quoted.as_deref().unwrap_or(sql);
    let mut value = Vec::new();
    match field.wire {
        Wire::Boolean => value.push(["f", "t"].iter().position(|it| *it == text)? as u8),
        Wire::Int | Wire::Long if field.unit().is_none() => {
            avro::put_long(&mut value, text.parse().ok()?);
        }
        Wire::Float => value.extend(text.parse::<f32>().ok()?.to_le_bytes()),
        Wire::Double => value.extend(text.parse::<f64>().ok()?.to_le_bytes()),
        Wire::Bytes => {
            let scale = usize::try_from(field.avro["scale"].as_u64()?).ok()?;
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let zeros = "0".repeat(scale.checked_sub(fraction.len())?);
            let unscaled: BigInt = format!("{whole}{fraction}{zeros}").parse().ok()?;
            avro::put_bytes(&mut value, &unscaled.to_signed_bytes_be());
        }
        Wire::String => avro::put_bytes(&mut value, quoted?.as_bytes()),
        _ => return None,
    }
    Some(value)
}

/// The text of one literal that has no escapes but for quotes.
fn unquoted(sql: &str) -> Option<String> {
    let inside = sql.strip_prefix('\'')?.strip_suffix('\'')?;
    let is_plain = !inside.replace("''", "").contains(['\'', '\\']);
    is_plain.then(|| inside.replace("''", "'"))
}
