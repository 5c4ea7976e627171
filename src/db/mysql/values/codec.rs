//! One value, from the driver's form to Avro's.
//!
//! Invariant: a value is written exactly or refused, and never nulled, rounded or wrapped.

use jiff::civil;
use mysql_async::Value;
use num_bigint::BigInt;

use super::original::{MARK, WireValue};
use super::spelling;
use super::types::MyType;
use crate::config::TimePrecision;
use crate::db::calendar::{MICROS_A_DAY, in_units};
use crate::event::avro::{self, NULL, PRESENT, put_unscaled};
use crate::event::json::micros;
use crate::event::mask::Mask;
use crate::event::unfit::Unfit;

#[derive(Debug, Clone)]
pub(crate) enum Codec {
    Integer,
    Decimal {
        scale: u8,
    },
    Float,
    Double,
    Bit,
    /// Least significant first.
    Bits {
        bytes: usize,
    },
    Date,
    /// In microseconds.
    Duration,
    MillisOfDay,
    Instant(TimePrecision),
    IsoInstant,
    Text,
    /// MariaDB's `json`, which takes some texts that are no JSON.
    JsonText,
    Bytes,
    Geometry {
        is_point: bool,
    },
    /// As text, or as a hash of that.
    Spelled(MyType, Option<Mask>),
}

impl Codec {
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, value: &Value) -> Result<(), Unfit> {
        match (self, value) {
            (Self::Integer, Value::Int(number)) => avro::put_long(out, *number),
            (Self::Integer, Value::UInt(number)) => {
                avro::put_long(out, (*number).try_into().map_err(|_| Unfit::BeyondLong)?)
            }
            (Self::Decimal { scale }, Value::Bytes(digits)) => put_decimal(out, digits, *scale)?,
            (Self::Decimal { scale: 0 }, Value::Int(number)) => put_unscaled(out, (*number).into()),
            (Self::Decimal { scale: 0 }, Value::UInt(number)) => {
                put_unscaled(out, (*number).into())
            }
            (Self::Float, Value::Float(number)) => out.extend(number.to_le_bytes()),
            // The tracker keeps a float as the double that it equals.
            (Self::Float, Value::Double(number)) => out.extend((*number as f32).to_le_bytes()),
            (Self::Double, Value::Double(number)) => out.extend(number.to_le_bytes()),
            (Self::Bit, _) => out.push(u8::from(bits(value)? != 0)),
            (Self::Bits { bytes }, _) => {
                avro::put_bytes(out, &bits(value)?.to_le_bytes()[..*bytes])
            }
            (Self::Date, _) => avro::put_long(out, instant(value)?.div_euclid(MICROS_A_DAY)),
            (Self::Duration, _) => avro::put_long(out, duration(value)?),
            (Self::MillisOfDay, _) => match duration(value)? {
                micros @ 0..MICROS_A_DAY => avro::put_long(out, micros / 1000),
                _ => return Err(Unfit::BeyondDay),
            },
            (Self::Instant(precision), _) => {
                avro::put_long(out, in_units(instant(value)?, *precision))
            }
            (Self::IsoInstant, _) => {
                avro::put_bytes(out, format!("{}Z", micros(instant(value)?)).as_bytes())
            }
            // A document whose numbers do not parse back is marked too, and needs no original.
            (Self::Text, Value::Bytes(sent)) if sent.first() == Some(&MARK) => {
                avro::put_bytes(out, WireValue::parse(sent)?.text.as_bytes());
            }
            (Self::Text | Self::JsonText, Value::Bytes(text)) => {
                avro::put_bytes(out, utf8(text)?.as_bytes())
            }
            (Self::Bytes, Value::Bytes(bytes)) => avro::put_bytes(out, bytes),
            (Self::Geometry { is_point }, Value::Bytes(bytes)) => {
                put_geometry(out, bytes, *is_point).ok_or(Unfit::Malformed)?
            }
            (Self::Spelled(column, None), _) => {
                avro::put_bytes(out, spelling::text(column, value)?.as_bytes())
            }
            (Self::Spelled(column, Some(mask)), _) => {
                let hash = mask.hex(spelling::text(column, value)?.as_bytes());
                avro::put_bytes(out, hash.as_bytes());
            }
            _ => return Err(Unfit::Malformed),
        }
        Ok(())
    }
}

/// The server lets a column hold half of a surrogate pair.
#[inline]
pub(super) fn utf8(bytes: &[u8]) -> Result<&str, Unfit> {
    str::from_utf8(bytes).map_err(|_| match bytes {
        [MARK] => Unfit::TooLarge,
        _ => Unfit::NotUtf8,
    })
}

pub(super) fn bits(value: &Value) -> Result<u64, Unfit> {
    match value {
        Value::Bytes(bytes) if bytes.len() <= 8 => Ok(bytes
            .iter()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))),
        Value::Int(bits) => Ok(bits.cast_unsigned()),
        Value::UInt(bits) => Ok(*bits),
        _ => Err(Unfit::Malformed),
    }
}

/// Microseconds since 1970.
#[inline]
pub(super) fn instant(value: &Value) -> Result<i64, Unfit> {
    let Value::Date(year, month, day, hour, minute, second, micros) = *value else {
        return Err(Unfit::Malformed);
    };
    let date = civil::Date::new(year.cast_signed(), month.cast_signed(), day.cast_signed())
        .map_err(|_| Unfit::NoDate)?;
    if year == 0 {
        return Err(Unfit::FarYear);
    }
    let midnight = date.duration_since(civil::date(1970, 1, 1)).as_secs();
    Ok((midnight + seconds(hour.into(), minute, second)) * 1_000_000 + i64::from(micros))
}

pub(super) fn duration(value: &Value) -> Result<i64, Unfit> {
    let Value::Time(is_negative, days, hours, minute, second, micros) = *value else {
        return Err(Unfit::Malformed);
    };
    let seconds = seconds(24 * i64::from(days) + i64::from(hours), minute, second);
    let whole = seconds.checked_mul(1_000_000).ok_or(Unfit::Overflow)?;
    let length = whole.checked_add(micros.into()).ok_or(Unfit::Overflow)?;
    Ok(if is_negative { -length } else { length })
}

fn seconds(hours: i64, minute: u8, second: u8) -> i64 {
    hours * 3600 + i64::from(minute) * 60 + i64::from(second)
}

/// The exact unscaled integer, never through a float.
#[inline]
fn put_decimal(out: &mut Vec<u8>, text: &[u8], scale: u8) -> Result<(), Unfit> {
    let scale = usize::from(scale);
    let magnitude = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = magnitude.splitn(2, |byte| *byte == b'.');
    let [whole, fraction] = [parts.next(), parts.next()].map(Option::unwrap_or_default);
    if whole.is_empty() || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return Err(Unfit::Malformed);
    }
    if fraction.iter().skip(scale).any(|digit| *digit != b'0') {
        return Err(Unfit::BeyondScale);
    }
    let places = fraction.iter().chain(std::iter::repeat(&b'0')).take(scale);
    let digits = whole.iter().chain(places).map(|digit| digit - b'0');
    let sign: i8 = if magnitude.len() < text.len() { -1 } else { 1 };
    // Nearly every amount fits 128 bits, and needs no allocation.
    if whole.len() + scale <= i128::MAX.ilog10() as usize {
        let magnitude = digits.fold(0, |number, digit| number * 10 + i128::from(digit));
        put_unscaled(out, magnitude * i128::from(sign));
    } else {
        let unscaled: BigInt =
            digits.fold(BigInt::ZERO, |number, digit| number * 10 + digit) * sign;
        avro::put_bytes(out, &unscaled.to_signed_bytes_be());
    }
    Ok(())
}

/// The server stores the reference system's number, and then little-endian well-known binary.
fn put_geometry(out: &mut Vec<u8>, stored: &[u8], is_point: bool) -> Option<()> {
    let (system, wkb) = stored.split_first_chunk()?;
    if is_point {
        out.extend_from_slice(wkb.get(5..21)?);
        out.push(PRESENT);
    }
    avro::put_bytes(out, wkb);
    match i32::from_le_bytes(*system) {
        0 => out.push(NULL),
        system => avro::put_some_long(out, system.into()),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::json::decimal_text;

    #[test]
    fn every_size_of_decimal_is_exact_and_minimal() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..random.usize(1..27))
                .map(|_| [0, 0x80, 0xff, random.u8(..)][random.usize(0..4)])
                .collect();
            let unscaled = BigInt::from_signed_bytes_be(&bytes);
            let scale = random.u8(0..39);
            let [mut ours, mut expected] = [Vec::new(), Vec::new()];
            let text = decimal_text(&unscaled, scale.into());
            put_decimal(&mut ours, text.as_bytes(), scale).unwrap();
            avro::put_bytes(&mut expected, &unscaled.to_signed_bytes_be());
            assert_eq!(ours, expected, "{unscaled} at scale {scale}");
        }
        assert_eq!(
            put_decimal(&mut Vec::new(), b"1.234", 2),
            Err(Unfit::BeyondScale)
        );
    }

    #[test]
    fn a_date_that_no_calendar_has_is_refused() {
        let date = |year, month, day| instant(&Value::Date(year, month, day, 0, 0, 0, 0));
        assert_eq!(
            [date(0, 0, 0), date(2025, 0, 15), date(2025, 2, 29)],
            [Err(Unfit::NoDate); 3]
        );
        assert_eq!(
            [date(0, 1, 1), date(1969, 12, 31)],
            [Err(Unfit::FarYear), Ok(-MICROS_A_DAY)]
        );
    }
}
