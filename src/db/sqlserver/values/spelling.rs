//! A value as text, and that text as SQL. Pure.
//!
//! Invariant: a value's text names it exactly, unless it has an [`original`]. Text reaches SQL
//! quoted or checked, since a failed conversion would end the transaction. None of the driver's own
//! conversions is used: they replace or panic where they should refuse.

use std::borrow::Cow;

use jiff::civil;
use jiff::fmt::temporal::Pieces;
use mssql_tds::datatypes::column_values::SqlMoney;

use super::moment::Moment;
use super::types::{EXACT, Family, MsType};
use super::{Value, original};
use crate::db::rowwise::{joined, list};
use crate::db::sqlserver::quote::{collate, identifier};
use crate::db::text::without_trailing_zeros;
use crate::event::json::decimal_text;
use crate::event::unfit::Unfit;

const MOST_DIGITS: usize = 38;
/// A list's bare numbers get one type, with ten digits for a whole one. More places are rounded.
const SCALE_OF_ANY_LIST: u8 = 28;

#[inline]
pub(crate) fn integer(value: &Value) -> Option<i64> {
    match *value {
        Value::TinyInt(number) => Some(number.into()),
        Value::SmallInt(number) => Some(number.into()),
        Value::Int(number) => Some(number.into()),
        Value::BigInt(number) => Some(number),
        Value::Bit(truth) => Some(truth.into()),
        _ => None,
    }
}

/// The unscaled number, and its scale.
#[inline]
pub(super) fn decimal(value: &Value) -> Option<(i128, u8)> {
    match value {
        Value::Decimal(parts) | Value::Numeric(parts) => {
            let magnitude = i128::try_from(parts.magnitude()).ok()?;
            let sign = if parts.is_positive { 1 } else { -1 };
            Some((sign * magnitude, parts.scale))
        }
        Value::Money(SqlMoney { msb_part, lsb_part }) => Some((
            i128::from(*msb_part) << 32 | i128::from(lsb_part.cast_unsigned()),
            4,
        )),
        Value::SmallMoney(amount) => Some((amount.int_val.into(), 4)),
        _ => None,
    }
}

#[inline]
pub(crate) fn text(value: &Value) -> Result<Cow<'_, str>, Unfit> {
    Ok(Cow::Owned(match value {
        Value::String(string) => {
            let encoding = string.encoding_type().resolved_encoding();
            let encoding = encoding.ok_or(Unfit::Malformed)?;
            let (text, has_errors) = encoding.decode_without_bom_handling(&string.bytes);
            return if has_errors {
                Err(Unfit::NotUtf8)
            } else {
                Ok(text)
            };
        }
        Value::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
        Value::Real(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Uuid(id) => format!("{id:X}"),
        _ => (integer(value).map(|number| number.to_string()))
            .or_else(|| {
                decimal(value).map(|(unscaled, scale)| decimal_text(&unscaled.into(), scale.into()))
            })
            .or_else(|| Moment::of(value).map(Moment::text))
            .ok_or(Unfit::Malformed)?,
    }))
}

/// With U+FFFD for what is no character.
#[inline]
pub(super) fn nearest_text(value: &Value) -> Result<Cow<'_, str>, Unfit> {
    let Value::String(string) = value else {
        return text(value);
    };
    let encoding = string.encoding_type().resolved_encoding();
    let encoding = encoding.ok_or(Unfit::Malformed)?;
    Ok(encoding.decode_without_bom_handling(&string.bytes).0)
}

/// `None` if the text is no value of the type.
pub(crate) fn sql(column: &MsType, text: &str) -> Option<String> {
    let cast = |value: String| format!("CAST({value} AS {})", column.declared);
    let float = |number: f64| number.is_finite().then(|| cast(format!("{number:e}")));
    match column.family {
        Family::Bit => ["0", "1"].contains(&text).then(|| text.to_owned()),
        Family::Decimal if column.scale > SCALE_OF_ANY_LIST => number(column, text).map(cast),
        Family::Integer { .. } | Family::Decimal => number(column, text),
        Family::Real => float(text.parse::<f32>().ok()?.into()),
        Family::Float => float(text.parse().ok()?),
        Family::Date | Family::Time | Family::DateTime | Family::DateTimeOffset => {
            Some(cast(moment(column, text)?))
        }
        Family::Uuid => Some(cast(format!("'{}'", uuid::Uuid::try_parse(text).ok()?))),
        Family::Binary | Family::Version => bytes(text),
        Family::Text | Family::Printable | Family::Variant => original::sql(column, text),
    }
}

pub(super) fn bytes(text: &str) -> Option<String> {
    let bytes = hex::decode(text.strip_prefix("0x")?).ok()?;
    Some(format!("0x{}", hex::encode(bytes)))
}

fn number(column: &MsType, text: &str) -> Option<String> {
    let text = without_trailing_zeros(text);
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    let is_number = !whole.is_empty() && digits.all(|digit| digit.is_ascii_digit());
    let fits = fraction.len() <= column.scale.into()
        && whole.trim_start_matches('0').len() + fraction.len() <= MOST_DIGITS;
    (is_number && fits).then(|| text.to_owned())
}

/// In the one form that no language or `DATEFORMAT` reads otherwise.
fn moment(column: &MsType, text: &str) -> Option<String> {
    let clock = |time: civil::Time| {
        let places = format!("{:09}", time.subsec_nanosecond())
            .trim_end_matches('0')
            .len();
        (places <= column.scale.into()).then(|| time.to_string())
    };
    if column.family == Family::Time {
        return Some(format!("'{}'", clock(text.parse().ok()?)?));
    }
    let text = text.replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&text)
        .ok()
        .filter(|pieces| pieces.date().year() > 0)?;
    let date = pieces.date();
    let time = clock(pieces.time().unwrap_or_default())?;
    Some(match (column.family, pieces.to_numeric_offset()) {
        (Family::DateTimeOffset, Some(offset)) => {
            let offset = super::moment::offset_text((offset.seconds() / 60).try_into().ok()?);
            format!("'{date}T{time}{offset}'")
        }
        (_, Some(_)) => return None,
        (Family::Date, None) => format!("'{date}'"),
        (_, None) => format!("'{date}T{time}'"),
    })
}

fn equals(name: &str, column: &MsType, value: &str) -> String {
    let stored = column.plain(&identifier(name));
    // Even a binary collation ignores spaces at the end. Those of a padded column mean nothing.
    let end = if column.is_padded() { "" } else { " + N'.'" };
    let exactly = |text: &str| format!("(CAST({text} AS nvarchar(max)){end}) {}", collate(EXACT));
    match column.family {
        _ if value == "NULL" => format!("{stored} IS NULL"),
        Family::Text | Family::Printable => {
            let is_exact = format!("{} = {}", exactly(&stored), exactly(value));
            format!("{stored} = {} AND {is_exact}", column.comparable(value))
        }
        _ => format!("{stored} = {value}"),
    }
}

pub(super) fn is_exactly(columns: &[(&str, &MsType)], values: &[String]) -> String {
    let pairs = columns.iter().zip(values);
    let conditions = pairs.map(|((name, column), value)| equals(name, column, value));
    joined(conditions, " AND ")
}

pub(super) fn is_one_of(columns: &[(&str, &MsType)], keys: &[Vec<String>]) -> String {
    match keys {
        [] => "1 = 0".to_owned(),
        [key] => is_exactly(columns, key),
        _ => any_of(keys, |parts| is_exactly(columns, parts)),
    }
}

pub(super) fn equals_one_of(columns: &[(&str, &MsType)], sets: &[Vec<String>]) -> String {
    any_of(sets, |parts| {
        let equal = |((name, column), part): (&(&str, &MsType), &String)| {
            let stored = column.plain(&identifier(name));
            format!("{stored} = {}", column.comparable(part))
        };
        joined(columns.iter().zip(parts).map(equal), " AND ")
    })
}

/// A long chain of `OR` would take the server long to plan, so the sets are a table.
fn any_of(sets: &[Vec<String>], is_equal: impl Fn(&[String]) -> String) -> String {
    // The names are unlike any column's, which they would hide.
    let places = 1..=sets.first().map_or(0, Vec::len);
    let parts = Vec::from_iter(places.map(|place| format!("[strandline key {place}]")));
    let rows = list(sets.iter().map(|set| format!("({})", set.join(", "))));
    let is_equal = is_equal(&parts);
    let parts = list(parts);
    format!("EXISTS (SELECT 1 FROM (VALUES {rows}) k ({parts}) WHERE {is_equal})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_of_the_type_becomes_sql() {
        let written = |name, text| sql(&MsType::new(name, 8, 9, 7, None), text);
        assert_eq!(written("decimal", "-1.50").unwrap(), "-1.5");
        assert_eq!(
            sql(&MsType::new("decimal", 17, 38, 29, None), "7").unwrap(),
            "CAST(7 AS decimal(38,29))"
        );
        assert_eq!(
            written("datetime2", "9999-12-31 23:59:59.9999999").unwrap(),
            "CAST('9999-12-31T23:59:59.9999999' AS datetime2(7))"
        );
        assert_eq!(
            written("datetimeoffset", "2024-01-02 03:04:05.0000000 -03:30").unwrap(),
            "CAST('2024-01-02T03:04:05-03:30' AS datetimeoffset(7))"
        );
        for (name, text) in [
            ("int", "1 OR 1"),
            ("int", "--1"),
            ("int", "1.5"),
            ("float", "NaN"),
            ("bit", "2"),
            ("varbinary", "0xz"),
            ("datetime", "2024-01-02 03:04:05.0001"),
            ("date", "infinity"),
            ("date", "0001-01-01 BC"),
            ("time", "24:00:00"),
            ("uniqueidentifier", "1'"),
        ] {
            assert_eq!(written(name, text), None, "{text}");
        }
    }
}
