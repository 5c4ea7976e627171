//! A MySQL type as a [`TargetType`]. Pure.

use std::borrow::Cow;

use crate::db::mysql::quote::{identifier, literal};
use crate::db::mysql::sets;
use crate::db::mysql::values::types::{Family, MyType};
use crate::db::mysql::values::{document, inexact, original};
use crate::db::rowwise::write::WrittenType;
use crate::db::text::{TextFormat, decimal_places, without_trailing_zeros};
use crate::db::write::{Marking, TargetType};
use crate::event::original::{Original, Spelling};

pub(crate) struct MyRelation {
    /// The first column of the primary key.
    pub(super) leading_key_column: Option<String>,
}

impl TargetType for MyType {
    type Relation = MyRelation;
    const FOLDS_CASE: bool = true;
    const SYSTEM_COLUMNS: &'static [&'static str] = &["DB_ROW_ID", "DB_TRX_ID", "DB_ROLL_PTR"];

    fn allows_name(name: &str) -> bool {
        let is_basic = name.chars().all(|letter| letter.len_utf16() == 1);
        is_basic && name.chars().count() <= 64 && name.trim_ascii_end() == name
    }

    fn quote(name: &str) -> String {
        identifier(name)
    }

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
}

impl WrittenType for MyType {
    const ROWS_AN_INSERT: usize = usize::MAX;
    /// An `ON UPDATE CURRENT_TIMESTAMP` column would otherwise move.
    const SETS_EVERY_COLUMN: bool = true;

    fn respell(&self, format: &TextFormat, text: String) -> String {
        use TextFormat::{Boolean, Bytea, Geometry, Integer};
        let is_bytes = matches!(format, Bytea | Geometry { .. });
        match (format, self.family) {
            (Boolean, family) if self.is_number() || family == Family::Bit => {
                u8::from(text == "true").to_string()
            }
            (Integer, Family::Bit) => text.parse::<u64>().map_or(text, |bits| format!("{bits:b}")),
            (_, Family::Binary | Family::Geometry) if is_bytes => text.replacen('\\', "0", 1),
            (_, Family::Binary) => format!("0x{}", hex::encode(text)),
            _ if self.has_date() => format.in_utc(text),
            _ => text,
        }
    }

    fn holds(&self, Original { spelling, text }: Original) -> bool {
        match (spelling, self.family) {
            // Text holds PostgreSQL's spelling. Another type refuses what it does not read back.
            (Spelling::Finer, Family::Text) | (Spelling::Postgres, _) => true,
            (Spelling::Finer, Family::Time | Family::DateTime | Family::Timestamp) => {
                decimal_places(text) <= self.scale.into()
            }
            (Spelling::MySql, Family::Text) => {
                inexact::json_text(text).is_some() || original::in_sql(self, text).is_some()
            }
            (Spelling::MySql, Family::Json) => document::is_original(text),
            (Spelling::MySql, _) => {
                self.has_date() && text.starts_with(|first: char| first.is_ascii_digit())
            }
            _ => false,
        }
    }

    fn respell_original(&self, format: &TextFormat, original: Original, text: String) -> String {
        match (original.spelling, self.family) {
            (Spelling::MySql, Family::Text) => match inexact::json_text(original.text) {
                Some(json) => json.to_owned(),
                None => original::spell(self, original.text, &text),
            },
            (Spelling::MySql, Family::Json) => match document::writable(original.text, &text) {
                Some(writable) => original::spell(self, &writable, &text),
                None => text,
            },
            (Spelling::MySql, _) => original.text.to_owned(),
            _ => self.respell(format, original.text.to_owned()),
        }
    }

    fn detour(&self, name: &str, old: &str, new: &str) -> Option<String> {
        let [(_, old), (_, new)] = [old, new].map(original::of_document);
        (self.family == Family::Json && document::may_be_equal(old, new))
            .then(|| format!("JSON_ARRAY({name})"))
    }

    fn needs_leniency(&self, text: &str) -> bool {
        self.name == "enum" && original::is_error_value(text)
    }

    fn normalized<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let has_signed_zero =
            matches!(self.family, Family::Float | Family::Double) && !self.drops_sign_of_zero;
        if has_signed_zero && text == "-0" {
            Cow::Borrowed(text)
        } else {
            normalized(self.family, text)
        }
    }

    fn instant(text: &str) -> String {
        literal(text)
    }

    fn on_one_row(verb: &str, rest: &str) -> String {
        format!("{verb} {rest} LIMIT 1")
    }

    fn is_listed(columns: &[(&str, &Self)], keys: &[Vec<String>]) -> Option<String> {
        sets::is_listed(columns, keys)
    }
}

fn normalized(family: Family, text: &str) -> Cow<'_, str> {
    Cow::Borrowed(match family {
        Family::Integer { .. }
        | Family::Decimal
        | Family::Float
        | Family::Double
        | Family::Year
        | Family::Bit => without_trailing_zeros(text).trim_start_matches('0'),
        Family::Date | Family::Time | Family::DateTime | Family::Timestamp => {
            let text = without_trailing_zeros(text);
            text.strip_suffix(" 00:00:00").unwrap_or(text)
        }
        Family::Json => {
            let (original, document) = original::of_document(text);
            let Some(document) = document::normalized(document) else {
                return Cow::Borrowed(text);
            };
            return Cow::Owned(document + original.unwrap_or_default());
        }
        Family::Text | Family::Binary | Family::Geometry | Family::Other => text,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_spelling_of_a_value_may_differ() {
        let is_same = |family, [a, b]: [&str; 2]| normalized(family, a) == normalized(family, b);
        assert!(is_same(Family::Decimal, ["1.5", "001.50"]));
        assert!(!is_same(Family::Decimal, ["1.005", "1.01"]));
        assert!(!is_same(Family::Integer { bytes: 4 }, ["10", "1"]));
        let midnight = ["2024-01-10", "2024-01-10 00:00:00.000"];
        assert!(is_same(Family::DateTime, midnight));
        let half_a_second = ["2024-01-10 00:00:00.5", "2024-01-10 00:00:00"];
        assert!(!is_same(Family::DateTime, half_a_second));
        assert!(!is_same(Family::Text, ["a", "a "]));
        let respelled = [r#"{"b":1e2,"a":["\u00e9"]}"#, r#"{"a": ["é"], "b": 100.0}"#];
        assert!(is_same(Family::Json, respelled));
        let rounded = ["[0.12345678901234567891]", "[0.12345678901234568]"];
        assert!(!is_same(Family::Json, rounded));
        assert!(!is_same(Family::Json, ["[1.50]", "[1.5]"]));
    }
}
