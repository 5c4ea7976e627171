//! An event's row and a stored row, in one form. Pure.
//!
//! Invariant: two rows have equal hashes just if their values are the same, however each side writes them.

use std::borrow::Cow;

use mysql_async::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::table::{Column, Table};
use crate::config::ident;
use crate::db::mysql::quote::{joined, literal};
use crate::db::mysql::values::spelling;
use crate::db::mysql::values::types::Family;
use crate::db::text::{TextFormat, without_trailing_zeros};
use crate::target::{Refusal, Shape};

pub(super) const NULL: u64 = 0;

/// One text for each of a [`Table`]'s columns.
#[derive(Clone)]
pub(super) struct Values {
    pub(super) texts: Vec<Option<String>>,
    pub(super) hashes: Vec<u64>,
    /// Equal for rows with the same key.
    pub(super) identity: u128,
}

impl Values {
    fn new(table: &Table, texts: Vec<Option<String>>) -> Self {
        let mut identity = Vec::new();
        let mut hashes = Vec::with_capacity(texts.len());
        for (column, text) in table.columns.iter().zip(&texts) {
            let text = text.as_deref().map(|text| normalized(column.my_type.family, text));
            if column.identifies {
                identity.extend(text.as_ref().map_or(0, |text| xxh3_128(text.as_bytes())).to_le_bytes());
            }
            hashes.push(text.filter(|_| !column.is_generated).map_or(NULL, |text| xxh3_64(text.as_bytes())));
        }
        Self { texts, hashes, identity: xxh3_128(&identity) }
    }

    pub(super) fn of_event(table: &Table, shape: &Shape, image: &[u8]) -> Result<Self, Refusal> {
        let fields: Vec<_> = shape.row.values(image).collect();
        let text = |column: &Column| match fields.get(column.field)? {
            Some(value) => event_text(column, value).map(Some),
            None => Some(None),
        };
        let texts = table.columns.iter().map(text).collect::<Option<_>>();
        texts.map(|texts| Self::new(table, texts)).ok_or_else(|| Refusal::because("a value is not of its field's type"))
    }

    /// `row` begins with the table's columns.
    pub(super) fn of_stored(table: &Table, row: &[Value]) -> Self {
        let text = |(column, value): (&Column, &Value)| {
            (*value != Value::NULL)
                .then(|| spelling::text(&column.my_type, value).map_or_else(|_| value.as_sql(false), Cow::into_owned))
        };
        Self::new(table, table.columns.iter().zip(row).map(text).collect())
    }

    /// The SQL for those of its values that pass the test.
    pub(super) fn sql(&self, table: &Table, is_wanted: impl Fn(&Column) -> bool) -> Result<Vec<String>, Refusal> {
        let in_sql = |(column, text): (&Column, &Option<String>)| {
            let Some(text) = text else { return Ok("NULL".to_owned()) };
            spelling::sql(&column.my_type, text).ok_or_else(|| misfit(table, column))
        };
        table.columns.iter().zip(&self.texts).filter(|(column, _)| is_wanted(column)).map(in_sql).collect()
    }

    pub(super) fn key(&self, table: &Table) -> Result<Vec<String>, Refusal> {
        self.sql(table, |column| column.identifies)
    }
}

pub(super) fn misfit(table: &Table, column: &Column) -> Refusal {
    let Column { name, my_type, .. } = column;
    Refusal::because(format!(
        "column {} of {}, of type {}, does not store the value as it came",
        ident(name),
        table.name,
        my_type.declared
    ))
}

/// As the column's own values are written.
fn event_text(column: &Column, mut value: &[u8]) -> Option<String> {
    let mut text = Vec::new();
    column.format.put(&mut text, &mut value)?;
    let text = String::from_utf8(text).ok()?;
    let family = column.my_type.family;
    let holds_instants = matches!(family, Family::Date | Family::DateTime | Family::Timestamp);
    Some(match (&column.format, family) {
        (TextFormat::Boolean, _) if column.my_type.is_number() || family == Family::Bit => {
            u8::from(text == "true").to_string()
        }
        (TextFormat::Integer, Family::Bit) => text.parse::<u64>().map_or(text, |bits| format!("{bits:b}")),
        (TextFormat::Bytea | TextFormat::Geometry { .. }, Family::Binary | Family::Geometry) => {
            text.replacen('\\', "0", 1)
        }
        (_, Family::Binary) => format!("0x{}", hex::encode(text)),
        (TextFormat::Timestamp { .. }, _) if holds_instants => text.replace("+00", ""),
        (TextFormat::IsoTimestamp, _) if holds_instants => text.replace('T', " ").replace('Z', ""),
        _ => text,
    })
}

fn normalized(family: Family, text: &str) -> Cow<'_, str> {
    Cow::Borrowed(match family {
        Family::Integer { .. } | Family::Decimal | Family::Float | Family::Double | Family::Year | Family::Bit => {
            without_trailing_zeros(text).trim_start_matches('0')
        }
        Family::Date | Family::Time | Family::DateTime | Family::Timestamp => {
            without_trailing_zeros(text).trim_end_matches(" 00:00:00")
        }
        Family::Json => {
            return serde_json::from_str(text).ok().and_then(document).map_or(Cow::Borrowed(text), Cow::Owned);
        }
        Family::Text | Family::Binary | Family::Geometry | Family::Other => text,
    })
}

/// MySQL may lay a document out anew, but must not round a number. Deeper documents it refuses.
fn document(value: &RawValue) -> Option<String> {
    const MOST_LEVELS: usize = 100;
    fn within(value: &RawValue, levels: usize) -> Option<String> {
        let text = value.get();
        let levels = levels.checked_sub(1)?;
        Some(match text.as_bytes().first()? {
            b'{' => {
                let members: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let member = |(name, value): (&String, &&RawValue)| Some(literal(name) + &within(value, levels)?);
                format!("{{{}}}", joined(members.iter().map(member).collect::<Option<Vec<_>>>()?, ","))
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                format!(
                    "[{}]",
                    joined(items.into_iter().map(|item| within(item, levels)).collect::<Option<Vec<_>>>()?, ",")
                )
            }
            b'"' => literal(&serde_json::from_str::<String>(text).ok()?),
            _ if text.contains(['e', 'E']) => text.parse::<f64>().map_or(text.to_owned(), |number| number.to_string()),
            _ => without_trailing_zeros(text).to_owned(),
        })
    }
    within(value, MOST_LEVELS + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spelling_of_a_value_may_differ() {
        for (family, first, second, is_same) in [
            (Family::Decimal, "1.5", "001.50", true),
            (Family::Decimal, "1.005", "1.01", false),
            (Family::Integer { bytes: 4 }, "10", "1", false),
            (Family::DateTime, "2024-01-10", "2024-01-10 00:00:00.000", true),
            (Family::DateTime, "2024-01-10 00:00:00.5", "2024-01-10 00:00:00", false),
            (Family::Text, "a", "a ", false),
            (Family::Json, r#"{"b":1e2,"a":["\u00e9"]}"#, r#"{"a": ["é"], "b": 100.0}"#, true),
            (Family::Json, "[0.12345678901234567891]", "[0.12345678901234568]", false),
        ] {
            assert_eq!(normalized(family, first) == normalized(family, second), is_same, "{first} and {second}");
        }
    }
}
