//! A value as text, and that text as SQL. Pure.
//!
//! Invariant: a text names its value exactly, even a float, and reaches SQL quoted or checked.

use std::borrow::Cow;
use std::collections::BTreeMap;

use mysql_async::Value;

use super::codec::{bits, utf8};
use super::original::{self, MARK, WireValue, stored_bytes};
use super::types::{Family, MyType};
use super::{document, labels};
use crate::db::mysql::quote::{bytes_literal, hex_after, identifier, joined, list, literal};
use crate::db::text::put_number;
use crate::event::unfit::Unfit;

const TIMESTAMP_BYTES: usize = 26;

/// As the server writes it, but a float has all its digits, and bits and bytes are legible.
pub(crate) fn text<'a>(column: &MyType, value: &'a Value) -> Result<Cow<'a, str>, Unfit> {
    Ok(Cow::Owned(match (column.family, value) {
        (Family::Bit, _) => format!("{:01$b}", bits(value)?, column.length as usize),
        (Family::Binary | Family::Geometry, Value::Bytes(bytes)) => hex_after("0x", bytes),
        (Family::Text | Family::Json, Value::Bytes(bytes)) if bytes.first() == Some(&MARK) => {
            let sent = WireValue::parse(bytes)?;
            match sent.original(column) {
                Some(original) => original::spell(column, &original, sent.text),
                None => return Ok(Cow::Borrowed(sent.text)),
            }
        }
        (_, Value::Bytes(bytes)) => return utf8(bytes).map(Cow::Borrowed),
        (_, Value::Int(number)) => number.to_string(),
        (_, Value::UInt(number)) => number.to_string(),
        (Family::Float, Value::Double(number)) => (*number as f32).to_string(),
        (_, Value::Float(number)) => number.to_string(),
        (_, Value::Double(number)) => number.to_string(),
        (family, &Value::Date(year, month, day, hour, minute, second, micros)) => {
            let mut text = Vec::with_capacity(TIMESTAMP_BYTES);
            put_number(&mut text, year, 4);
            put_pairs(&mut text, b'-', [month, day]);
            if family != Family::Date {
                text.push(b' ');
                put_clock(&mut text, column, hour.into(), [minute, second], micros);
            }
            String::from_utf8(text).map_err(|_| Unfit::Malformed)?
        }
        (_, &Value::Time(is_negative, days, hours, minute, second, micros)) => {
            let mut text = Vec::from_iter(is_negative.then_some(b'-'));
            let hours = 24 * u64::from(days) + u64::from(hours);
            put_clock(&mut text, column, hours, [minute, second], micros);
            String::from_utf8(text).map_err(|_| Unfit::Malformed)?
        }
        (_, Value::NULL) => return Err(Unfit::Malformed),
    }))
}

fn put_pairs(out: &mut Vec<u8>, separator: u8, numbers: [u8; 2]) {
    for number in numbers {
        out.push(separator);
        put_number(out, number, 2);
    }
}

/// With as many decimal places as the column has.
fn put_clock(out: &mut Vec<u8>, column: &MyType, hours: u64, rest: [u8; 2], micros: u32) {
    put_number(out, hours, 2);
    put_pairs(out, b':', rest);
    if column.scale > 0 {
        out.push(b'.');
        let end = out.len() + usize::from(column.scale.min(6));
        put_number(out, micros, 6);
        out.truncate(end);
    }
}

/// The inverse of [`text`], but not for a text that spells an original.
pub(crate) fn value(column: &MyType, text: &str) -> Option<Value> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let micros = || format!("{fraction:0<6}").parse().ok();
    let mut fields = clock.trim_start_matches('-').split(['-', ' ', ':']);
    let mut field = || fields.next().unwrap_or("0").parse::<u16>().ok();
    Some(match column.family {
        Family::Integer { .. } | Family::Year => match text.parse() {
            Ok(number) => Value::Int(number),
            Err(_) => Value::UInt(text.parse().ok()?),
        },
        Family::Float => Value::Float(text.parse().ok()?),
        Family::Double => Value::Double(text.parse().ok()?),
        Family::Bit => Value::UInt(u64::from_str_radix(text, 2).ok()?),
        Family::Date | Family::DateTime | Family::Timestamp => {
            let year = field()?;
            let [month, day, hour, minute, second] = [(); 5].map(|()| field()?.try_into().ok());
            Value::Date(year, month?, day?, hour?, minute?, second?, micros()?)
        }
        Family::Time => {
            let hours = field()?;
            let [minute, second] = [(); 2].map(|()| field()?.try_into().ok());
            let (days, hour) = (u32::from(hours / 24), (hours % 24) as u8);
            Value::Time(
                text.starts_with('-'),
                days,
                hour,
                minute?,
                second?,
                micros()?,
            )
        }
        Family::Binary | Family::Geometry => hex::decode(text.strip_prefix("0x")?).ok()?.into(),
        Family::Decimal | Family::Text | Family::Json | Family::Other => text.into(),
    })
}

/// `None` if the text is no value of the type. The server would take it for zero.
pub(crate) fn sql(column: &MyType, text: &str) -> Option<String> {
    let has_digits_up_to = |text: &str, highest: u8| {
        !text.is_empty() && text.bytes().all(|digit| (b'0'..=highest).contains(&digit))
    };
    let double = |number: f64| number.is_finite().then(|| format!("{number:e}"));
    match column.family {
        Family::Float => double(text.parse::<f32>().ok()?.into()),
        Family::Double => double(text.parse().ok()?),
        Family::Integer { .. } | Family::Decimal | Family::Year => {
            let mut parts = text.strip_prefix('-').unwrap_or(text).splitn(2, '.');
            parts
                .all(|part| has_digits_up_to(part, b'9'))
                .then(|| text.to_owned())
        }
        Family::Bit => has_digits_up_to(text, b'1').then(|| format!("b'{text}'")),
        Family::Binary | Family::Geometry => {
            Some(bytes_literal(&hex::decode(text.strip_prefix("0x")?).ok()?))
        }
        Family::Text => Some(original::spelt_in_sql(column, text).unwrap_or_else(|| literal(text))),
        Family::Json => {
            let (original, text) = original::of_document(text);
            Some(document::in_sql(original, text))
        }
        _ => Some(literal(text)),
    }
}

/// A condition: the columns hold just these values, which are given as SQL. No collation widens it.
pub(crate) fn is_exactly(columns: &[(&str, &MyType)], values: &[String]) -> String {
    let equal = |((name, column), value): (&(&str, &MyType), &String)| {
        let name = identifier(name);
        match column.family {
            Family::Text if value.parse::<u64>().is_ok() => {
                format!("CAST({name} + 0 AS UNSIGNED) <=> {value}")
            }
            Family::Text => {
                let is_ordinary = labels::is_odd(column, &name)
                    .map(|is_odd| format!(" AND ({is_odd}) IS NOT TRUE"));
                let [stored, wanted] = [&name, value].map(|text| as_bytes(column, text));
                let is_ordinary = is_ordinary.unwrap_or_default();
                format!("{name} <=> {value} AND {stored} <=> {wanted}{is_ordinary}")
            }
            // Text that is compared with a document is taken for a string in it.
            Family::Json => format!("{name} <=> CAST({value} AS JSON)"),
            _ => format!("{name} <=> {value}"),
        }
    };
    joined(columns.iter().zip(values).map(equal), " AND ")
}

/// The same for any of several keys, of which none has a NULL.
pub(crate) fn is_one_of(columns: &[(&str, &MyType)], keys: &[Vec<String>]) -> String {
    let values = || keys.iter().flatten().cloned();
    match columns {
        _ if keys.is_empty() => "false".to_owned(),
        [(name, column)] if column.family == Family::Text && !column.is_numbered() => {
            let name = identifier(name);
            let as_written = list(values().map(|value| as_bytes(column, &value)));
            let stored = as_bytes(column, &name);
            let values = list(values());
            format!("{name} IN ({values}) AND {stored} IN ({as_written})")
        }
        [(name, column)] if column.family != Family::Text => {
            format!("{} IN ({})", identifier(name), list(values()))
        }
        _ => format!(
            "({})",
            joined(keys.iter().map(|key| is_exactly(columns, key)), " OR ")
        ),
    }
}

/// In a list of rows, MariaDB uses no index for labels, and misses a value of 64 bits. So the sets
/// are grouped by such columns, and only the others are listed.
pub(crate) fn equals_one_of(columns: &[(&str, &MyType)], sets: &[Vec<String>]) -> String {
    let is_grouped = |column: &MyType| {
        columns.len() > 1 && (column.is_numbered() || column.family == Family::Bit)
    };
    let mut groups = BTreeMap::<String, Vec<String>>::new();
    for set in sets {
        let (mut shared, mut listed) = (String::new(), Vec::new());
        for ((name, column), value) in columns.iter().zip(set) {
            if is_grouped(column) {
                shared += &format!("{} = {value} AND ", identifier(name));
            } else {
                listed.push(in_own_collation(column, value));
            }
        }
        let rows = groups.entry(shared).or_default();
        rows.push(format!("({})", list(listed)));
    }
    let listed = columns.iter().filter(|(_, column)| !is_grouped(column));
    let names = list(listed.map(|(name, _)| identifier(name)));
    let condition = |(shared, rows): (String, Vec<String>)| match names.is_empty() {
        true => format!("{shared}true"),
        false => format!("{shared}({names}) IN ({})", list(rows)),
    };
    format!("({})", joined(groups.into_iter().map(condition), " OR "))
}

/// MariaDB compares the texts of rows in a list without converting them, and so finds too few.
fn in_own_collation(column: &MyType, value: &str) -> String {
    match column.character_set().zip(column.collation.as_deref()) {
        Some((name, collation)) if name != "utf8mb4" && value.starts_with('\'') => {
            let [name, collation] = [name, collation].map(identifier);
            format!("CONVERT({value} USING {name}) COLLATE {collation}")
        }
        _ => value.to_owned(),
    }
}

/// In a character set in which no two of the column's values are one.
fn as_bytes(column: &MyType, text: &str) -> String {
    let character_set = column.lossy_character_set().map(identifier);
    let character_set = character_set.as_deref().unwrap_or("utf8mb4");
    stored_bytes(&format!("CONVERT({text} USING {character_set})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_of_the_type_becomes_sql() {
        let written = |declared, text| sql(&MyType::parse(declared, None), text);
        assert_eq!(written("decimal(5,2)", "-1.50").as_deref(), Some("-1.50"));
        assert_eq!(
            written("varchar(9)", r"it's \").as_deref(),
            Some(r"'it\'s \\'")
        );
        for (declared, text) in [
            ("int", "1 OR 1"),
            ("int", "--1"),
            ("int", ""),
            ("double", "NaN"),
            ("bit(2)", "1'"),
            ("blob", "0xz"),
        ] {
            assert_eq!(written(declared, text), None, "{text}");
        }
    }
}
