//! The values that their text does not name, and their exact spelling. Pure.
//!
//! Invariant: two values that the server stores differently have different texts or different
//! originals. An original is a kind, a space and a text, as in `int 5`, `decimal(9,2) 1.50` or
//! `utf16 0x3dd8`. Events carry it, so it is a format.

use std::borrow::Cow;

use mssql_tds::datatypes::sql_string::{EncodingType, SqlString};

use super::moment::Moment;
use super::types::{Family, MsType};
use super::{Value, spelling};
use crate::db::sqlserver::quote::literal;
use crate::event::unfit::Unfit;

/// Where one text must name a value, this noncharacter stands before an original.
const MARK: char = '\u{ffff}';
/// Wide text that has half of a surrogate pair, as its bytes.
const UTF16: &str = "utf16";
/// Narrow text with a byte that its code page lacks, or with a second code for a character.
const BYTES: &str = "bytes";
/// The type of a `sql_variant` that has no original.
const PLAIN: &str = "nvarchar";
/// The most that a `sql_variant` holds.
const VARIANT_BYTES: i32 = 8000;

/// The original of a text.
#[inline]
pub(super) fn of_string(string: &SqlString) -> Option<String> {
    let is_wide = *string.encoding_type() == EncodingType::Utf16;
    let is_plain = if is_wide {
        !has_surrogates(&string.bytes)
    } else {
        string.bytes.is_ascii()
    };
    if is_plain || comes_back(string) {
        return None;
    }
    let kind = if is_wide { UTF16 } else { BYTES };
    Some(format!("{kind} 0x{}", hex::encode(&string.bytes)))
}

#[inline]
fn has_surrogates(utf16: &[u8]) -> bool {
    utf16
        .chunks_exact(2)
        .fold(false, |found, unit| found | (unit[1] & 0xf8 == 0xd8))
}

/// Whether the string's bytes are the ones that its characters are stored as.
fn comes_back(string: &SqlString) -> bool {
    let Some(encoding) = string.encoding_type().resolved_encoding() else {
        return true;
    };
    let (text, has_errors) = encoding.decode_without_bom_handling(&string.bytes);
    let double_byte = encoding
        .as_encoding_rs()
        .filter(|it| !it.is_single_byte() && !it.name().starts_with("UTF"));
    !has_errors && double_byte.is_none_or(|encoding| *encoding.encode(&text).0 == *string.bytes)
}

/// A `sql_variant`'s original. The driver passes on neither length, collation nor padding.
pub(super) fn of_variant(value: &Value) -> Option<String> {
    let scale = || Moment::of(value).and_then(Moment::scale).unwrap_or(0);
    let with_scale = |name: &str| format!("{name}({})", scale());
    let kind: Cow<str> = match value {
        Value::String(string) if of_string(string).is_some() => return of_string(string),
        Value::String(string) if *string.encoding_type() == EncodingType::Utf16 => return None,
        Value::String(_) => "varchar".into(),
        Value::Bit(_) => "bit".into(),
        Value::TinyInt(_) => "tinyint".into(),
        Value::SmallInt(_) => "smallint".into(),
        Value::Int(_) => "int".into(),
        Value::BigInt(_) => "bigint".into(),
        Value::Real(_) => "real".into(),
        Value::Float(_) => "float".into(),
        Value::Decimal(parts) => format!("decimal({},{})", parts.precision, parts.scale).into(),
        Value::Numeric(parts) => format!("numeric({},{})", parts.precision, parts.scale).into(),
        Value::Money(_) => "money".into(),
        Value::SmallMoney(_) => "smallmoney".into(),
        Value::Date(_) => "date".into(),
        Value::DateTime(_) => "datetime".into(),
        Value::SmallDateTime(_) => "smalldatetime".into(),
        Value::Time(_) => with_scale("time").into(),
        Value::DateTime2(_) => with_scale("datetime2").into(),
        Value::DateTimeOffset(_) => with_scale("datetimeoffset").into(),
        Value::Uuid(_) => "uniqueidentifier".into(),
        Value::Bytes(_) => "varbinary".into(),
        _ => return None,
    };
    Some(format!("{kind} {}", spelling::text(value).ok()?))
}

/// The one text that names a value of this column.
pub(super) fn exact_text<'a>(column: &MsType, value: &'a Value) -> Result<Cow<'a, str>, Unfit> {
    let original = match value {
        _ if column.family == Family::Variant => of_variant(value),
        Value::String(string) => of_string(string),
        _ => None,
    };
    match original {
        Some(original) => Ok(marked(&original).into()),
        None => spelling::text(value).map(unmistakable),
    }
}

/// The value's text, unless that fails to name the value exactly.
pub(super) fn plain_text(value: &Value) -> Result<Cow<'_, str>, Unfit> {
    let text = spelling::text(value)?;
    let has_original = matches!(value, Value::String(string) if of_string(string).is_some());
    if has_original || text.starts_with(MARK) {
        Err(Unfit::NotUtf8)
    } else {
        Ok(text)
    }
}

/// The exact text of a value that has this original.
pub(crate) fn marked(original: &str) -> String {
    format!("{MARK}{original}")
}

/// The exact text of a value that has no original.
pub(crate) fn unmistakable(text: Cow<str>) -> Cow<str> {
    if text.starts_with(MARK) {
        marked(&format!("{PLAIN} {text}")).into()
    } else {
        text
    }
}

/// Whether the column can store the value that has this original.
pub(crate) fn fits(column: &MsType, original: &str) -> bool {
    let (kind, _) = original.split_once(' ').unwrap_or_default();
    let is_wide = column.name.starts_with('n');
    match column.family {
        Family::Variant => true,
        Family::Text => kind == if is_wide { UTF16 } else { BYTES },
        _ => false,
    }
}

/// An exact text as SQL, for a column of text or a `sql_variant`.
pub(super) fn sql(column: &MsType, text: &str) -> Option<String> {
    let (kind, text) = text
        .strip_prefix(MARK)
        .map_or(Some((PLAIN, text)), |original| original.split_once(' '))?;
    let is_variant = column.family == Family::Variant;
    let stored_as = |name: &str| {
        let bytes = if is_variant { VARIANT_BYTES } else { -1 };
        let declared = MsType::new(name, bytes, 0, 0, None).declared;
        Some(format!("CAST({} AS {declared})", spelling::bytes(text)?))
    };
    let value = match kind {
        UTF16 => stored_as("nvarchar")?,
        BYTES => stored_as("varchar")?,
        PLAIN if !is_variant => literal(text),
        _ if !is_variant => return None,
        _ => {
            let base = base_type(kind)?;
            let value = if base.family == Family::Text {
                literal(text)
            } else {
                spelling::sql(&base, text)?
            };
            format!("CAST({value} AS {})", base.declared)
        }
    };
    // In a list of rows, each value would otherwise take the others' type.
    if is_variant {
        return Some(format!("CAST({value} AS sql_variant)"));
    }
    Some(value)
}

/// `None` unless a `sql_variant` holds the type, since `kind` goes from an event into SQL.
fn base_type(kind: &str) -> Option<MsType> {
    let mut parts = kind.split(['(', ',', ')']).filter(|part| !part.is_empty());
    let name = parts.next()?;
    let limits: Vec<u8> = parts
        .map(|limit| limit.parse().ok())
        .collect::<Option<_>>()?;
    let [precision, scale] =
        [limits.first(), limits.last()].map(|limit| limit.copied().unwrap_or(0));
    let base = MsType::new(name, VARIANT_BYTES, precision, scale, None);
    let is_known = match base.family {
        Family::Binary => name == "varbinary",
        Family::Printable | Family::Variant | Family::Version => false,
        _ => !base.is_large,
    };
    is_known.then_some(base)
}

#[cfg(test)]
mod tests {
    use mssql_tds::token::tokens::SqlCollation;

    use super::*;

    fn column(name: &str) -> MsType {
        MsType::new(name, 20, 0, 0, None)
    }

    fn as_sql(name: &str, value: &Value) -> String {
        sql(&column(name), &exact_text(&column(name), value).unwrap()).unwrap()
    }

    #[test]
    fn only_bytes_that_their_characters_do_not_give_back_have_an_original() {
        let japanese = SqlCollation::try_from(&[0x11, 0x04, 0xd0, 0, 0][..]).unwrap();
        let narrow = |bytes: &[u8]| {
            of_string(&SqlString::new(
                bytes.into(),
                EncodingType::LcidBased(japanese),
            ))
        };
        assert_eq!([narrow(b"a"), narrow(b"\x87\x8a")], [None, None]);
        assert_eq!(narrow(b"\xfa\x58").unwrap(), "bytes 0xfa58");
        assert_eq!(narrow(b"a\x87").unwrap(), "bytes 0x6187");
    }

    #[test]
    fn half_of_a_surrogate_pair_is_written_as_its_bytes() {
        let wide = |bytes: &[u8]| Value::String(SqlString::new(bytes.into(), EncodingType::Utf16));
        assert_eq!(
            as_sql("nvarchar", &wide(b"\x3d\xd8\x00\xde")),
            "N'\u{1f600}'"
        );
        assert_eq!(
            as_sql("nvarchar", &wide(b"a\x00\x3d\xd8")),
            "CAST(0x61003dd8 AS nvarchar(max))"
        );
        assert_eq!(
            as_sql("sql_variant", &wide(b"\x3d\xd8")),
            "CAST(CAST(0x3dd8 AS nvarchar(4000)) AS sql_variant)"
        );
        assert_eq!(
            ["nvarchar", "varchar", "int"].map(|name| fits(&column(name), "utf16 0x3dd8")),
            [true, false, false]
        );
    }

    #[test]
    fn text_that_looks_like_an_original_stays_text() {
        let lookalike = Value::String(SqlString::from_utf8_string(marked("utf16 0x3dd8")));
        assert_eq!(as_sql("nvarchar", &lookalike), "N'\u{ffff}utf16 0x3dd8'");
    }

    #[test]
    fn only_a_type_and_a_value_of_it_become_sql() {
        let written = |original: &str| sql(&column("sql_variant"), &marked(original));
        assert_eq!(
            written("decimal(9,2) 1.50").unwrap(),
            "CAST(CAST(1.5 AS decimal(9,2)) AS sql_variant)"
        );
        for original in [
            "int);DROP(1) 5",
            "evil 0x00",
            "int 1;",
            "utf16 0xz",
            "xml <a/>",
            "text a",
            "int",
        ] {
            assert_eq!(written(original), None, "{original}");
        }
    }
}
