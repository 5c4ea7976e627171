//! Whether a target's column stores a value as it came. Pure.
//!
//! PostgreSQL refuses most text that does not fit a type, but some it rounds, pads or cuts in
//! silence. No list of such pairs of types could be complete, so wherever the types differ, each
//! value makes the way there and back.

use super::relation::TargetAttribute;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::sql::from_text;
use crate::db::text::TextFormat;
use crate::db::write::TypeName;
use crate::event::avro::take_bytes;
use crate::event::layout::Field;
use crate::event::original::Cell;
use crate::target::EventRow;

pub(super) const NUMBERS: [&str; 6] = ["int2", "int4", "int8", "numeric", "float4", "float8"];
const TEXTS: [&str; 2] = ["text", "character varying"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Fit {
    /// The column has the source's type.
    #[default]
    Always,
    /// Text goes to a `varchar` that holds this many letters.
    UpTo(usize),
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
        let is_text = *format == TextFormat::Text && TEXTS.contains(&source_type);
        match column.item_type.as_str() {
            _ if column.is_generated => Self::Always,
            "money" if is_number => Self::SameAmount,
            // Text that was written under another `lc_monetary` can read as another amount.
            "money" => Self::SameAs(if column.is_array { "text[]" } else { "text" }.to_owned()),
            _ if source_type == column.full_type => Self::Always,
            _ if is_text && TEXTS.contains(&column.full_type.as_str()) => Self::Always,
            "varchar" if is_text => varchar_letters(&column.full_type)
                .map_or_else(|| Self::SameAs(source_type.to_owned()), Self::UpTo),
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
            Self::UpTo(letters) => format!("char_length({text}) <= {letters}"),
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

fn varchar_letters(full_type: &str) -> Option<usize> {
    let limit = full_type.strip_prefix("character varying(")?;
    limit.strip_suffix(')')?.parse().ok()
}

/// The columns for which only the server can tell whether they hold these rows' values.
pub(super) fn in_doubt<'a>(table: &'a PgTable, rows: &[EventRow]) -> Vec<&'a PgColumn> {
    let has_limit = |column: &PgColumn| matches!(column.sql_type.fit, Fit::UpTo(_));
    // By field. No letter takes less than a byte.
    let mut longest = vec![0; table.mapping.row.fields.len()];
    if table.columns.iter().any(has_limit) {
        for row in rows {
            for (longest, cell) in longest.iter_mut().zip(table.mapping.row.cells(row.image)) {
                *longest = most_bytes(cell).max(*longest);
            }
        }
    }
    let is_in_doubt = |column: &&PgColumn| match column.sql_type.fit {
        Fit::Always => false,
        Fit::UpTo(letters) => longest[column.field] > letters,
        _ => true,
    };
    table.columns.iter().filter(is_in_doubt).collect()
}

/// Of a text's cell. It means nothing for any other.
#[inline]
fn most_bytes(cell: Cell) -> usize {
    match cell.value {
        _ if cell.original.is_some() => usize::MAX,
        Some(mut value) => take_bytes(&mut value).map_or(usize::MAX, <[u8]>::len),
        None => 0,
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
