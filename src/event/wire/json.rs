//! Avro values as JSON, and back.
//!
//! Invariant: `take` gives back exactly the bytes that `put` was given.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use jiff::civil;
use num_bigint::BigInt;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::json_text::{put_base64, put_date, put_decimal, put_text, put_time, quoted, wall_clock};
use super::json_type::JsonType;
use crate::event::avro::{
    NULL, PRESENT, put_bytes, put_long, take_bytes, take_long, take_presence,
};
use crate::event::json::micros;

const MICROS_A_DAY: i64 = 86_400_000_000;

impl JsonType {
    /// Cuts one Avro value off the front of `avro`, and appends its JSON. `None` if malformed.
    pub(crate) fn put(&self, out: &mut Vec<u8>, avro: &mut &[u8]) -> Option<()> {
        match self {
            Self::Boolean => put_json(out, &(*avro.split_off_first()? != 0)),
            Self::Integer => put_json(out, &take_long(avro)?),
            Self::Float => put_float(out, f32::from_le_bytes(take_array(avro)?)),
            Self::Double => put_float(out, f64::from_le_bytes(take_array(avro)?)),
            Self::Text => put_text(out, take_bytes(avro)?),
            Self::Base64 => put_base64(out, take_bytes(avro)?),
            Self::Hex => put_json(out, &hex::encode(take_bytes(avro)?)),
            Self::Nested => out.write_all(take_bytes(avro)?).ok(),
            Self::Decimal { scale } => {
                take_bytes(avro).map(|it| quoted(out, |out| put_decimal(out, it, *scale)))
            }
            Self::Date => {
                instant(avro, MICROS_A_DAY).map(|it| quoted(out, |out| put_date(out, it.date())))
            }
            Self::Time { unit } => {
                instant(avro, *unit).map(|it| quoted(out, |out| put_time(out, it.time())))
            }
            Self::Timestamp { unit, is_utc } => {
                let instant = instant(avro, *unit)?;
                quoted(out, |out| {
                    put_date(out, instant.date());
                    out.push(b'T');
                    put_time(out, instant.time());
                    out.extend(is_utc.then_some(b'Z'));
                });
                Some(())
            }
            Self::Optional(inner) if take_presence(avro)? => inner.put(out, avro),
            Self::NullLast(inner) if !take_presence(avro)? => inner.put(out, avro),
            Self::Optional(_) | Self::NullLast(_) => out.write_all(b"null").ok(),
            Self::Array(item) => {
                out.push(b'[');
                while let count @ 1.. = take_long(avro)? {
                    (0..count).try_for_each(|_| item.put(out, avro).map(|()| out.push(b',')))?;
                }
                close(out, b']')
            }
            Self::Object(members) => {
                out.push(b'{');
                for member in members {
                    if member.is_absent_if_null() && eat(avro, &[NULL]) {
                        continue;
                    }
                    out.extend_from_slice(&member.label);
                    member.value.put(out, avro)?;
                    out.push(b',');
                }
                close(out, b'}')
            }
        }
    }

    /// Cuts one value, as [`Self::put`] writes it, off the front of `json`, and appends its Avro.
    pub(crate) fn take(&self, out: &mut Vec<u8>, json: &mut &[u8]) -> Option<()> {
        match self {
            Self::Boolean => out.push(take_json::<bool>(json)?.into()),
            Self::Integer => put_long(out, take_json(json)?),
            Self::Float => out.extend(take_digits(json)?.parse::<f32>().ok()?.to_le_bytes()),
            Self::Double => out.extend(take_digits(json)?.parse::<f64>().ok()?.to_le_bytes()),
            Self::Text => put_bytes(out, take_json::<String>(json)?.as_bytes()),
            Self::Base64 => put_bytes(out, &BASE64.decode(take_json::<&str>(json)?).ok()?),
            // Only shown, never published.
            Self::Hex | Self::NullLast(_) => return None,
            Self::Nested => {
                let start = *json;
                take_json::<IgnoredAny>(json)?;
                *json = json.trim_ascii_start();
                put_bytes(out, &start[..start.len() - json.len()]);
            }
            Self::Decimal { scale } => {
                let text: &str = take_json(json)?;
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                if fraction.len() != *scale {
                    return None;
                }
                let unscaled: BigInt = [whole, fraction].concat().parse().ok()?;
                put_bytes(out, &unscaled.to_signed_bytes_be());
            }
            Self::Date => put_instant(out, take_json::<civil::Date>(json)?.into(), MICROS_A_DAY)?,
            Self::Time { unit } => {
                put_instant(out, micros(0).date().to_datetime(take_json(json)?), *unit)?
            }
            Self::Timestamp { unit, is_utc } => {
                let text = take_json::<&str>(json)?.strip_suffix(if *is_utc { "Z" } else { "" })?;
                put_instant(out, text.parse().ok()?, *unit)?;
            }
            Self::Optional(inner) if **inner != Self::Nested && eat(json, b"null") => {
                out.push(NULL)
            }
            Self::Optional(inner) => {
                out.push(PRESENT);
                inner.take(out, json)?;
            }
            Self::Array(item) => {
                expect(json, b"[")?;
                let mut items = Vec::new();
                let mut count = 0;
                while !eat(json, b"]") {
                    if count > 0 {
                        expect(json, b",")?;
                    }
                    item.take(&mut items, json)?;
                    count += 1;
                }
                if count > 0 {
                    put_long(out, count);
                    out.append(&mut items);
                }
                put_long(out, 0);
            }
            Self::Object(members) => {
                expect(json, b"{")?;
                let mut separator = &b""[..];
                for member in members {
                    let mut rest = *json;
                    if eat(&mut rest, separator) && eat(&mut rest, &member.label) {
                        *json = rest;
                        separator = b",";
                        member.value.take(out, json)?;
                    } else if member.is_absent_if_null() {
                        out.push(NULL);
                    } else {
                        return None;
                    }
                }
                expect(json, b"}")?;
            }
        }
        Some(())
    }
}

#[inline]
fn put_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Option<()> {
    serde_json::to_writer(out, value).ok()
}

#[inline]
fn take_json<'a, T: Deserialize<'a>>(json: &mut &'a [u8]) -> Option<T> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next()?.ok()?;
    *json = &json[values.byte_offset()..];
    Some(value)
}

/// The standard library parses a float exactly, and knows the words of [`put_float`].
fn take_digits<'a>(json: &mut &'a [u8]) -> Option<&'a str> {
    Some(take_json::<&RawValue>(json)?.get().trim_matches('"'))
}

/// What is not finite is spelt as in Java.
fn put_float(out: &mut Vec<u8>, number: impl Serialize + Into<f64> + Copy) -> Option<()> {
    match number.into() {
        f64::INFINITY => put_json(out, "Infinity"),
        f64::NEG_INFINITY => put_json(out, "-Infinity"),
        wide if wide.is_nan() => put_json(out, "NaN"),
        _ => put_json(out, &number),
    }
}

fn take_array<const N: usize>(avro: &mut &[u8]) -> Option<[u8; N]> {
    avro.split_off(..N)?.try_into().ok()
}

/// Cuts `expected` off the front of `input`, if it is there.
#[inline]
fn eat(input: &mut &[u8], expected: &[u8]) -> bool {
    expect(input, expected).is_some()
}

#[inline]
fn expect(input: &mut &[u8], expected: &[u8]) -> Option<()> {
    *input = input.strip_prefix(expected)?;
    Some(())
}

/// Ends a list whose items are each followed by a comma.
fn close(out: &mut Vec<u8>, bracket: u8) -> Option<()> {
    out.pop_if(|last| *last == b',');
    out.write_all(&[bracket]).ok()
}

fn instant(avro: &mut &[u8], unit: i64) -> Option<civil::DateTime> {
    Some(wall_clock(take_long(avro)?.checked_mul(unit)?))
}

fn put_instant(out: &mut Vec<u8>, instant: civil::DateTime, unit: i64) -> Option<()> {
    let count = i64::try_from(instant.duration_since(micros(0)).as_micros()).ok()?;
    (count % unit == 0).then(|| put_long(out, count / unit))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::event::wire::json_type::JsonMember;

    fn any_type(random: &mut Rng, depth: u8) -> JsonType {
        let unit = [1, 1000][random.usize(..2)];
        match random.u8(..if depth == 0 { 11 } else { 13 }) {
            0 => JsonType::Boolean,
            1 => JsonType::Integer,
            2 => JsonType::Float,
            3 => JsonType::Double,
            4 => JsonType::Text,
            5 => JsonType::Base64,
            6 if depth > 0 => JsonType::Nested,
            6 | 7 => JsonType::Decimal {
                scale: random.usize(..60),
            },
            8 => JsonType::Date,
            9 => JsonType::Time { unit },
            10 => JsonType::Timestamp {
                unit,
                is_utc: random.bool(),
            },
            _ => JsonType::Array(JsonType::Optional(any_type(random, 0).into()).into()),
        }
    }

    fn put_any(random: &mut Rng, kind: &JsonType, out: &mut Vec<u8>) {
        let number = random.i64(..) >> random.u32(..64);
        let any_double = f64::from_bits(random.u64(..));
        let double = [any_double, -0.0, f64::NEG_INFINITY, f64::NAN][random.usize(..4)];
        let double = if double.is_nan() { f64::NAN } else { double };
        let text: String = (0..random.usize(..4))
            .map(|_| ['"', '\\', '\0', ',', 'é', '😀'][random.usize(..6)])
            .collect();
        match kind {
            JsonType::Boolean => out.push(random.u8(..2)),
            JsonType::Integer => put_long(out, number),
            JsonType::Float if double.is_nan() => out.extend(f32::NAN.to_le_bytes()),
            JsonType::Float => out.extend((double as f32).to_le_bytes()),
            JsonType::Double => out.extend(double.to_le_bytes()),
            JsonType::Hex | JsonType::NullLast(_) => unreachable!("never published"),
            JsonType::Text | JsonType::Base64 => put_bytes(out, text.as_bytes()),
            JsonType::Nested => {
                let object = r#"{"a" : [1.10, "}"], "a": null}"#;
                let texts = ["null", " 1e9\n", object, r#""null""#];
                put_bytes(out, texts[random.usize(..4)].as_bytes());
            }
            JsonType::Decimal { .. } => {
                put_bytes(out, &BigInt::from(number).pow(3).to_signed_bytes_be())
            }
            JsonType::Date => put_long(out, number % 719_163),
            JsonType::Time { unit } => put_long(out, number.rem_euclid(MICROS_A_DAY) / unit),
            JsonType::Timestamp { unit, .. } => {
                put_long(out, number % (719_162 * MICROS_A_DAY) / unit)
            }
            JsonType::Optional(_) if random.u8(..4) == 0 => out.push(NULL),
            JsonType::Optional(inner) => {
                out.push(PRESENT);
                put_any(random, inner, out);
            }
            JsonType::Array(item) => {
                let count = random.i64(0..3);
                if count > 0 {
                    put_long(out, count);
                }
                (0..count).for_each(|_| put_any(random, item, out));
                out.push(0);
            }
            JsonType::Object(members) => members
                .iter()
                .for_each(|member| put_any(random, &member.value, out)),
        }
    }

    #[test]
    fn every_row_is_json_of_a_bounded_size_and_reads_back_as_the_same_bytes() {
        let mut random = Rng::with_seed(15);
        for _ in 0..3000 {
            let count = random.usize(1..5);
            let member = |n| {
                let value = JsonType::Optional(any_type(&mut random, 1).into());
                JsonMember::new(&format!("c\"{n}"), value)
            };
            let row = JsonType::Object((0..count).map(member).collect());
            let [mut image, mut json, mut back] = Default::default();
            put_any(&mut random, &row, &mut image);
            row.put(&mut json, &mut &image[..]).unwrap();
            let shown = String::from_utf8(json.clone()).unwrap();
            serde_json::from_str::<serde_json::Value>(&shown).expect(&shown);
            let bound = row.name_bytes() + row.growth() * image.len();
            assert!(json.len() <= bound, "{shown}");
            row.take(&mut back, &mut &json[..]).expect(&shown);
            assert_eq!(back, image, "{shown}");
            let mut cut_short = &json[..random.usize(..json.len())];
            assert_eq!(row.take(&mut back, &mut cut_short), None, "{shown}");
        }
    }
}
