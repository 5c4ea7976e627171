//! A key's column in the log, as the value that a `SELECT` would give. Pure.
//!
//! Invariant: a value is given exactly or not at all, since a deleted row is known by nothing else.

use mysql_async::Value;

use super::images::{Bytes, Stored, big_endian, decimal_bytes, little_endian};
use crate::db::mysql::values::labels::{has_unclear_labels, labels};
use crate::db::mysql::values::types::{Family, MyType};

/// MySQL's `latin1` from 0x80 to 0x9f.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct KeyPart {
    /// Among the table's columns.
    pub(super) place: usize,
    pub(super) my_type: MyType,
    labels: Vec<String>,
}

impl KeyPart {
    /// `None` for a type whose values we cannot tell from the log.
    pub(super) fn new(place: usize, my_type: &MyType) -> Option<Self> {
        let labels = if my_type.is_numbered() {
            labels(my_type)
        } else {
            Vec::new()
        };
        let is_known = match my_type.family {
            Family::Json | Family::Geometry => false,
            Family::Other => ["uuid", "inet4"].contains(&my_type.name.as_str()),
            // The catalog shows a question mark for a character of four bytes.
            Family::Text if my_type.is_numbered() => {
                !has_unclear_labels(my_type) && !labels.iter().any(|it| it.contains('?'))
            }
            _ => my_type.name != "vector" && !my_type.declared.contains("COMPRESSED"),
        };
        is_known.then(|| Self {
            place,
            my_type: my_type.clone(),
            labels,
        })
    }

    /// `None` if the value cannot be told, or if the column is not what the catalog said.
    pub(super) fn value(&self, stored: Stored, bytes: &[u8]) -> Option<Value> {
        let column = &self.my_type;
        Some(match (column.family, stored) {
            (Family::Integer { bytes: width }, Stored::Integer(stored))
                if stored == usize::from(width) =>
            {
                integer(bytes, column.is_unsigned)
            }
            (Family::Float, Stored::Float) => f32::from_le_bytes(bytes.try_into().ok()?).into(),
            (Family::Double, Stored::Double) => f64::from_le_bytes(bytes.try_into().ok()?).into(),
            (Family::Decimal, Stored::Decimal { digits, scale }) => {
                let is_filled = column.declared.contains("zerofill");
                decimal(bytes, digits.checked_sub(scale)?, scale, is_filled)?.into()
            }
            (Family::Bit, Stored::Bit(_)) => bytes.into(),
            (Family::Year, Stored::Year) if column.length != 2 => match little_endian(bytes) {
                0 => Value::Int(0),
                since_1900 => Value::Int(1900 + since_1900 as i64),
            },
            (Family::Date, Stored::Date) => {
                let date = little_endian(bytes);
                let [month, day] = [date >> 5 & 15, date & 31].map(|it| it as u8);
                Value::Date((date >> 9) as u16, month, day, 0, 0, 0, 0)
            }
            (Family::Time, Stored::Time(_)) => time(bytes)?,
            (Family::DateTime, Stored::DateTime(_)) => date_time(bytes)?,
            (Family::Timestamp, Stored::Timestamp(_)) => timestamp(bytes)?,
            (Family::Text, Stored::Labels(_)) => self.labelled(little_endian(bytes))?.into(),
            (Family::Text, Stored::String(_)) if !column.is_numbered() => {
                let text = text(column.character_set()?, bytes)?;
                match column.name.as_str() {
                    "char" => text.trim_end_matches(' ').into(),
                    _ => text.into(),
                }
            }
            (Family::Binary, Stored::String(_)) if column.name == "binary" => {
                padded(bytes, column.length as usize)?.into()
            }
            (Family::Binary, Stored::String(_)) => bytes.into(),
            (Family::Other, Stored::String(_)) if column.name == "uuid" => {
                let uuid = uuid::Uuid::from_slice(&padded(bytes, 16)?).ok()?;
                uuid.to_string().into()
            }
            (Family::Other, Stored::String(_)) if column.name == "inet4" => {
                let octets: [u8; 4] = padded(bytes, 4)?.try_into().ok()?;
                std::net::Ipv4Addr::from(octets).to_string().into()
            }
            _ => return None,
        })
    }

    /// An `enum`'s error value has no label.
    fn labelled(&self, number: u64) -> Option<String> {
        if self.my_type.name == "enum" {
            let place = usize::try_from(number).ok()?.checked_sub(1)?;
            return self.labels.get(place).cloned();
        }
        let members = (0..64).filter(|bit| number >> bit & 1 == 1);
        let members = members.map(|bit| self.labels.get(bit).map(String::as_str));
        Some(members.collect::<Option<Vec<_>>>()?.join(","))
    }
}

fn integer(bytes: &[u8], is_unsigned: bool) -> Value {
    let number = little_endian(bytes);
    if is_unsigned {
        return i64::try_from(number).map_or(Value::UInt(number), Value::Int);
    }
    let spare_bits = 64 - 8 * bytes.len();
    Value::Int((number << spare_bits).cast_signed() >> spare_bits)
}

/// The log leaves out the zeros at the end of a value of fixed width.
fn padded(bytes: &[u8], width: usize) -> Option<Vec<u8>> {
    let zeros = width.checked_sub(bytes.len())?;
    Some([bytes, &vec![0; zeros]].concat())
}

/// Groups of nine digits, with a shorter one at each end. A negative number is inverted.
fn decimal(bytes: &[u8], whole: usize, scale: usize, is_filled: bool) -> Option<String> {
    let is_negative = bytes.first()? & 0x80 == 0;
    let mask = if is_negative { 0xff } else { 0 };
    let mut plain = Vec::from_iter(bytes.iter().map(|byte| byte ^ mask));
    plain[0] ^= 0x80;
    let mut rest = Bytes(&plain);
    let nines = std::iter::repeat_n(9, whole / 9 + scale / 9);
    let groups = [whole % 9].into_iter().chain(nines).chain([scale % 9]);
    let mut digits = String::new();
    for width in groups.filter(|width| *width > 0) {
        let group = big_endian(rest.take(decimal_bytes(width))?);
        digits += &format!("{group:0width$}");
    }
    let (mut before, after) = digits.split_at_checked(whole)?;
    if !is_filled {
        before = before.trim_start_matches('0');
    }
    let sign = if is_negative { "-" } else { "" };
    let point = if after.is_empty() { "" } else { "." };
    Some(format!("{sign}{before:0>1}{point}{after}"))
}

/// Each byte of a fraction holds two decimal places.
fn micros(fraction: u64, width: usize) -> Option<u32> {
    let factor = [0, 10_000, 100, 1].get(width)?;
    (fraction * factor).try_into().ok()
}

fn time(bytes: &[u8]) -> Option<Value> {
    let fraction_width = bytes.len().checked_sub(3).filter(|width| *width <= 3)?;
    let fraction_bits = 8 * fraction_width;
    let signed = big_endian(bytes).cast_signed() - (0x80_0000 << fraction_bits);
    let size = signed.unsigned_abs();
    let clock = size >> fraction_bits;
    let micros = micros(size - (clock << fraction_bits), fraction_width)?;
    let hours = clock >> 12 & 1023;
    let [hour, minute, second] = [hours % 24, clock >> 6 & 63, clock & 63].map(|it| it as u8);
    let days = (hours / 24) as u32;
    Some(Value::Time(signed < 0, days, hour, minute, second, micros))
}

fn date_time(bytes: &[u8]) -> Option<Value> {
    let (whole, fraction) = bytes.split_at_checked(5)?;
    let packed = big_endian(whole).checked_sub(0x80_0000_0000)?;
    let months = packed >> 22;
    let field = |shift: u32, mask: u64| (packed >> shift & mask) as u8;
    Some(Value::Date(
        (months / 13) as u16,
        (months % 13) as u8,
        field(17, 31),
        field(12, 31),
        field(6, 63),
        field(0, 63),
        micros(big_endian(fraction), fraction.len())?,
    ))
}

fn timestamp(bytes: &[u8]) -> Option<Value> {
    let (whole, fraction) = bytes.split_at_checked(4)?;
    let seconds = big_endian(whole).cast_signed();
    let micros = micros(big_endian(fraction), fraction.len())?;
    if seconds == 0 && micros == 0 {
        return Some(Value::Date(0, 0, 0, 0, 0, 0, 0));
    }
    let at = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(i8::cast_unsigned);
    let year = at.year().cast_unsigned();
    Some(Value::Date(year, month, day, hour, minute, second, micros))
}

fn text(character_set: &str, bytes: &[u8]) -> Option<String> {
    let units = |width, read: fn(&[u8]) -> u64| bytes.chunks(width).map(read);
    let utf_16 = |read| String::from_utf16(&Vec::from_iter(units(2, read).map(|it| it as u16)));
    match character_set {
        "utf8mb4" | "utf8mb3" | "utf8" => String::from_utf8(bytes.into()).ok(),
        "latin1" => {
            let sign = |byte: &u8| match byte {
                0x80..=0x9f => WINDOWS_1252.chars().nth(usize::from(byte - 0x80)),
                _ => Some(char::from(*byte)),
            };
            bytes.iter().map(sign).collect()
        }
        "utf16" => utf_16(big_endian).ok(),
        "utf16le" => utf_16(little_endian).ok(),
        "ucs2" | "utf32" => {
            let width = if character_set == "ucs2" { 2 } else { 4 };
            let signs = units(width, big_endian).map(|unit| char::from_u32(unit as u32));
            signs.collect()
        }
        // All others agree with ASCII on these. Some have a letter of their own for the rest.
        _ => {
            let is_common = |byte: &u8| (b' '..=b'z').contains(byte) && !b"@[\\]^`".contains(byte);
            let is_shared = |byte: &u8| match character_set {
                "ascii" => byte.is_ascii(),
                "swe7" => is_common(byte),
                _ => is_common(byte) || *byte == b'@',
            };
            let sign = |byte: &u8| is_shared(byte).then_some(char::from(*byte));
            bytes.iter().map(sign).collect()
        }
    }
}
