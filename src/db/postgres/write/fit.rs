//! Whether a target's column stores a value as it came. Pure.
//!
//! PostgreSQL refuses most text that does not fit a type, but some it rounds, pads or cuts in
//! silence. No list of such pairs of types could be complete, so wherever the types differ, each
//! value makes the way there and back.

use super::relation::TargetAttribute;
use crate::db::postgres::sql::from_text;
use crate::db::text::TextFormat;
use crate::db::write::TypeName;
use crate::event::layout::Field;

const NUMBERS: [&str; 6] = ["int2", "int4", "int8", "numeric", "float4", "float8"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Fit {
    /// The column has the source's type.
    #[default]
    Always,
    /// The number must be the same, however it is written.
    SameNumber,
    /// The same for `money`, whose text depends on `lc_monetary`.
    SameAmount,
    /// `jsonb` may lay a document out anew, but must not drop a repeated name.
    SameMembers,
    /// An array of `char(n)` may pad its items.
    SameUnpadded,
    /// Read back as this type, the source's, the value must be the same.
    SameAs(String),
}

impl Fit {
    pub(super) fn of(source_type: &str, format: &TextFormat, column: &TargetAttribute) -> Self {
        let (item, is_array) = match format {
            TextFormat::Array { item, .. } => (&**item, true),
            scalar => (scalar, false),
        };
        let is_number = matches!(
            item,
            TextFormat::Integer
                | TextFormat::Float
                | TextFormat::Double
                | TextFormat::Decimal { .. }
                | TextFormat::VariableScale
        );
        let source = TypeName::parse(source_type);
        let is_number = is_number || matches!(source.item(), TypeName::Numeric { .. });
        let is_number = is_number && is_array == column.is_array;
        let is_padded_array = source == TypeName::Array(TypeName::PaddedText.into());
        match column.item_type.as_str() {
            _ if column.is_generated => Self::Always,
            "money" if is_number => Self::SameAmount,
            // Text that was written under another `lc_monetary` can read as another amount.
            "money" => Self::SameAs(if column.is_array { "text[]" } else { "text" }.to_owned()),
            _ if source_type == column.full_type => Self::Always,
            target if is_number && NUMBERS.contains(&target) => Self::SameNumber,
            "bpchar" if is_padded_array && column.is_array => Self::SameUnpadded,
            "jsonb" if source == TypeName::Json => Self::SameMembers,
            _ if is_number && source == TypeName::Money => Self::SameAs("numeric".to_owned()),
            _ => Self::SameAs(source_type.to_owned()),
        }
    }

    pub(super) fn cast(&self, text: &str, target_type: &str) -> String {
        match self {
            Self::SameAmount if target_type.ends_with("[]") => {
                format!("{text}::numeric[]::{target_type}")
            }
            Self::SameAmount => format!("{text}::numeric::{target_type}"),
            _ => from_text(text, target_type),
        }
    }

    pub(super) fn condition(&self, text: &str, column: &TargetAttribute) -> Option<String> {
        let stored = self.cast(text, &column.full_type);
        let numeric = format!("numeric{}", if column.is_array { "[]" } else { "" });
        let members = |json: &str| {
            format!("(SELECT count(*) FROM regexp_matches({json}, '\"[[:space:]]*:', 'g'))")
        };
        let condition = match self {
            Self::Always => return None,
            Self::SameNumber => format!("{stored}::text::{numeric} = {text}::{numeric}"),
            Self::SameAmount => format!("{stored}::{numeric} = {text}::{numeric}"),
            Self::SameMembers => members(&format!("{stored}::text")) + " >= " + &members(text),
            Self::SameUnpadded => format!("{stored}::bpchar[] COLLATE \"C\" = {text}::bpchar[]"),
            Self::SameAs(source) => {
                format!("{stored}::text::{source}::text COLLATE \"C\" = {text}::{source}::text")
            }
        };
        Some(format!("({condition}) IS NOT FALSE"))
    }
}

/// Pairs of types that are refused before any value has shown the loss.
pub(super) fn always_loses_precision(field: &Field, format: &TextFormat, target: &str) -> bool {
    use TypeName::{Date, Double, Numeric, Real, Time};
    let source = TypeName::of(field);
    match (format, TypeName::parse(target).item()) {
        (TextFormat::Array { item, .. }, _) => always_loses_precision(field, item, target),
        (TextFormat::Timestamp { .. } | TextFormat::IsoTimestamp, Date | Time)
        | (TextFormat::Double, Real)
        | (TextFormat::Float | TextFormat::Double, Numeric { scale: Some(_) })
        | (TextFormat::Decimal { .. }, Real | Double) => true,
        (TextFormat::Decimal { .. }, Numeric { scale: Some(kept) }) => {
            matches!(source.item(), Numeric { scale: Some(needed) } if kept < needed)
        }
        (TextFormat::Float | TextFormat::Double, _) => false,
        (_, target) => source == Numeric { scale: None } && matches!(target, Real | Double),
    }
}
