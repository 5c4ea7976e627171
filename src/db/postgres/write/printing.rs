//! How the server prints the text that a column gets, for the types where that is plain. Pure.
//!
//! Invariant: the result equals a stored value's text just if the column holds that very value.

use std::borrow::Cow;

use super::fit::Fit;
use super::table::PgColumn;
use crate::db::text::TextFormat;
use crate::db::write::TypeName;

#[derive(Debug, Clone, Copy)]
pub(super) enum Printing {
    AsItCame,
    InLowerCase,
    /// A fraction of a second loses the zeros at its end.
    Unpadded,
}

impl Printing {
    /// `None` if only the server can tell.
    pub(super) fn of(column: &PgColumn) -> Option<Self> {
        use TextFormat::{Boolean, Date, Decimal, Integer, Text, Timestamp};
        let stored = &column.sql_type;
        let has_scale = |scale: usize| {
            let scale = scale.try_into().ok();
            TypeName::parse(&stored.full_type) == TypeName::Numeric { scale }
        };
        match (&column.format, stored.item_type.as_str()) {
            _ if stored.is_array || stored.is_generated => None,
            (Integer, "int2" | "int4" | "int8")
            | (Text, "text" | "varchar")
            | (Boolean, "bool")
            | (Date, "date") => Some(Self::AsItCame),
            (&Decimal { scale }, "numeric") if has_scale(scale) => Some(Self::AsItCame),
            (Text, "uuid") if stored.fit == Fit::Always => Some(Self::InLowerCase),
            (Timestamp { zoned: false, .. }, "timestamp")
            | (Timestamp { zoned: true, .. }, "timestamptz") => Some(Self::Unpadded),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn apply(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::AsItCame => text.into(),
            Self::InLowerCase => text.to_ascii_lowercase().into(),
            Self::Unpadded => {
                let Some(point) = text.find('.') else {
                    return text.into();
                };
                let suffix = text[point + 1..].trim_start_matches(|it: char| it.is_ascii_digit());
                let time = &text[..text.len() - suffix.len()];
                [time.trim_end_matches('0'), suffix].concat().into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fraction_loses_its_zeros() {
        for (sent, printed) in [
            ("2020-01-10 10:00:00+00", "2020-01-10 10:00:00+00"),
            ("2020-01-10 10:00:00.010000", "2020-01-10 10:00:00.01"),
            (
                "0044-03-15 00:00:00.500000+00 BC",
                "0044-03-15 00:00:00.5+00 BC",
            ),
        ] {
            assert_eq!(Printing::Unpadded.apply(sent), printed);
        }
    }
}
