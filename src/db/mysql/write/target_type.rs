//! A MySQL type as a [`TargetType`]. Pure.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::db::mysql::quote::{joined, literal};
use crate::db::mysql::values::types::{Family, MyType};
use crate::db::rowwise::write::{Marking, TargetType};
use crate::db::text::{TextFormat, without_trailing_zeros};

impl TargetType for MyType {
    const ROWS_AN_INSERT: usize = usize::MAX;
    /// An `ON UPDATE CURRENT_TIMESTAMP` column would otherwise move.
    const SETS_EVERY_COLUMN: bool = true;

    fn declared(&self) -> &str {
        &self.declared
    }

    fn is_number(&self) -> bool {
        self.is_number()
    }

    fn marking(&self) -> Option<Marking> {
        match self.family {
            Family::Integer { .. } | Family::Bit => Some(Marking::AsTrue),
            Family::DateTime | Family::Timestamp => Some(Marking::WithTheTime),
            _ => None,
        }
    }

    fn respell(&self, format: &TextFormat, text: String) -> String {
        let family = self.family;
        let holds_instants = matches!(family, Family::Date | Family::DateTime | Family::Timestamp);
        match (format, family) {
            (TextFormat::Boolean, _) if self.is_number() || family == Family::Bit => {
                u8::from(text == "true").to_string()
            }
            (TextFormat::Integer, Family::Bit) => text.parse::<u64>().map_or(text, |bits| format!("{bits:b}")),
            (TextFormat::Bytea | TextFormat::Geometry { .. }, Family::Binary | Family::Geometry) => {
                text.replacen('\\', "0", 1)
            }
            (_, Family::Binary) => format!("0x{}", hex::encode(text)),
            _ if holds_instants => format.in_utc(text),
            _ => text,
        }
    }

    fn normalized<'a>(&self, text: &'a str) -> Cow<'a, str> {
        normalized(self.family, text)
    }

    fn instant(text: &str) -> String {
        literal(text)
    }

    fn on_one_row(verb: &str, rest: &str) -> String {
        format!("{verb} {rest} LIMIT 1")
    }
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
