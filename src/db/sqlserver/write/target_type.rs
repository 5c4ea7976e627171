//! A SQL Server type as a [`TargetType`]. Pure.

use std::borrow::Cow;

use jiff::fmt::temporal::Pieces;

use crate::db::rowwise::write::WrittenType;
use crate::db::sqlserver::objects::ObjectId;
use crate::db::sqlserver::quote::identifier;
use crate::db::sqlserver::values::original;
use crate::db::sqlserver::values::types::{Family, MsType};
use crate::db::text::{TextFormat, decimal_places, without_trailing_zeros};
use crate::db::write::{Marking, TargetType};
use crate::event::original::{Original, Spelling};

impl TargetType for MsType {
    type Relation = ObjectId;
    const FOLDS_CASE: bool = true;

    fn quote(name: &str) -> String {
        identifier(name)
    }

    fn declared(&self) -> &str {
        &self.declared
    }

    fn is_number(&self) -> bool {
        use Family::{Decimal, Float, Integer, Real};
        matches!(self.family, Integer { .. } | Decimal | Real | Float)
    }

    fn marking(&self) -> Option<Marking> {
        match self.family {
            Family::Bit | Family::Integer { .. } => Some(Marking::AsTrue),
            Family::DateTime | Family::DateTimeOffset => Some(Marking::WithTheTime),
            _ => None,
        }
    }
}

impl WrittenType for MsType {
    /// The server takes 1,000, and its time to plan them grows faster than their number.
    const ROWS_AN_INSERT: usize = 200;
    /// Naming a column that others refer to could fire their action.
    const SETS_EVERY_COLUMN: bool = false;

    fn respell(&self, format: &TextFormat, text: String) -> String {
        match (format, self.family) {
            (TextFormat::Boolean, family) if self.is_number() || family == Family::Bit => {
                u8::from(text == "true").to_string()
            }
            (TextFormat::Bytea | TextFormat::Geometry { .. }, Family::Binary | Family::Version) => {
                text.replacen('\\', "0", 1)
            }
            (_, Family::Binary) => format!("0x{}", hex::encode(text)),
            (_, Family::Date | Family::DateTime) => format.in_utc(text),
            _ => original::unmistakable(text.into()).into_owned(),
        }
    }

    fn holds(&self, Original { spelling, text }: Original) -> bool {
        match (spelling, self.family) {
            (Spelling::SqlServer, _) => original::fits(self, text),
            (Spelling::Finer, Family::Time | Family::DateTime | Family::DateTimeOffset) => {
                decimal_places(text) <= self.scale.into()
            }
            _ => false,
        }
    }

    fn respell_original(&self, format: &TextFormat, original: Original, _: String) -> String {
        match original.spelling {
            Spelling::SqlServer => original::marked(original.text),
            _ => self.respell(format, original.text.to_owned()),
        }
    }

    fn normalized<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.family {
            _ if self.is_number() => without_trailing_zeros(text).trim_start_matches('0').into(),
            Family::Date | Family::Time | Family::DateTime => without_trailing_zeros(text)
                .trim_end_matches(" 00:00:00")
                .into(),
            Family::DateTimeOffset => with_offset(text).map_or(text.into(), Cow::Owned),
            Family::Uuid => text.to_lowercase().into(),
            // The column pads the text, and the server's comparisons ignore the padding.
            Family::Text if self.is_padded() => text.trim_end_matches(' ').into(),
            _ => text.into(),
        }
    }

    fn instant(text: &str) -> String {
        format!("CAST('{}' AS datetime2(6))", text.replace(' ', "T"))
    }

    fn on_one_row(verb: &str, rest: &str) -> String {
        format!("{verb} TOP (1) {rest}")
    }
}

/// A time without an offset gets that of UTC from the server.
fn with_offset(text: &str) -> Option<String> {
    let text = text.replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&text).ok()?;
    let seconds = pieces.to_numeric_offset().map_or(0, |it| it.seconds());
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(format!("{local} {seconds}"))
}
