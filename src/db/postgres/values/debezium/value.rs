//! The values that Debezium writes differently from `types = "avro"`.

use super::temporal;
use crate::config::TimePrecision;
use crate::db::calendar::in_units;
use crate::db::postgres::values::codec::{exactly, put_array, take_i32};
use crate::db::postgres::values::numeric::Numeric;
use crate::event::avro;
use crate::event::unfit::Unfit;

#[derive(Debug, Clone, Copy)]
pub(crate) enum DebeziumForm {
    /// A string of one bit, as a boolean.
    Bit,
    /// A string of bits, as a little-endian number.
    Bits,
    VariableScale,
    Date,
    Time(TimePrecision),
    Timestamp(TimePrecision),
    ZonedTime,
    ZonedTimestamp {
        places: u8,
    },
    Duration,
    /// From the text form, as a JSON object.
    Hstore,
    /// An array of an enum.
    Labels,
}

impl DebeziumForm {
    /// Not inlined, so that it does not weigh on the default mapping's loop.
    #[inline(never)]
    pub(crate) fn put(self, out: &mut Vec<u8>, raw: &[u8]) -> Result<(), Unfit> {
        let long = || exactly(raw).map(i64::from_be_bytes);
        match self {
            Self::Bit => match raw {
                [0, 0, 0, 1, bit] => out.push(bit >> 7),
                _ => return Err(Unfit::NoBit),
            },
            Self::Bits => avro::put_bytes(out, &little_endian(raw)?),
            Self::VariableScale => {
                let number = Numeric::parse(raw)?;
                let scale = number.least_scale();
                avro::put_long(out, scale.into());
                number.put_unscaled(out, scale)?;
            }
            Self::Date => avro::put_long(out, temporal::date(i32::from_be_bytes(exactly(raw)?))),
            Self::Time(unit) => avro::put_long(out, in_units(long()?, unit)),
            Self::Timestamp(unit) => avro::put_long(out, temporal::timestamp(long()?, unit)?),
            Self::ZonedTime => avro::put_bytes(out, temporal::zoned_time(raw)?.as_bytes()),
            Self::ZonedTimestamp { places } => {
                avro::put_bytes(out, temporal::zoned_timestamp(long()?, places).as_bytes());
            }
            Self::Duration => avro::put_long(out, temporal::duration(raw)?),
            Self::Hstore => {
                avro::put_bytes(out, hstore_as_json(raw).ok_or(Unfit::Malformed)?.as_bytes())
            }
            Self::Labels => {
                put_array(out, raw, |out, label| {
                    label
                        .map(|label| avro::put_bytes(out, label))
                        .ok_or(Unfit::NullLabel)
                })?;
            }
        }
        Ok(())
    }
}

/// PostgreSQL fills bytes from the left. Debezium counts from the right, and drops high zero bytes.
fn little_endian(mut raw: &[u8]) -> Result<Vec<u8>, Unfit> {
    let padding = take_i32(&mut raw)?.wrapping_neg() & 7;
    let byte = |at: usize| {
        let before = at.checked_sub(1).map_or(0, |before| raw[before]);
        (u16::from_be_bytes([before, raw[at]]) >> padding) as u8
    };
    let mut bytes: Vec<u8> = (0..raw.len()).rev().map(byte).collect();
    while bytes.pop_if(|high| *high == 0).is_some() {}
    Ok(bytes)
}

/// `"a"=>"1", "b"=>NULL` becomes `{"a":"1","b":null}`.
fn hstore_as_json(raw: &[u8]) -> Option<String> {
    let mut rest = str::from_utf8(raw).ok()?;
    let mut object = serde_json::Map::new();
    while !rest.is_empty() {
        let (key, after_key) = unquote(rest)?;
        let (value, after_value) = match after_key.strip_prefix("=>NULL") {
            Some(after) => (None, after),
            None => {
                unquote(after_key.strip_prefix("=>")?).map(|(value, after)| (Some(value), after))?
            }
        };
        object.insert(key, value.into());
        rest = after_value.trim_start_matches(", ");
    }
    Some(serde_json::Value::Object(object).to_string())
}

/// The quoted text at the front of `input`, and what follows it.
fn unquote(input: &str) -> Option<(String, &str)> {
    let mut characters = input.strip_prefix('"')?.chars();
    let mut text = String::new();
    loop {
        match characters.next()? {
            '"' => return Some((text, characters.as_str())),
            '\\' => text.push(characters.next()?),
            plain => text.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_the_number_that_they_spell() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let length = random.u32(1..=64);
            let number = random.u64(..) >> (64 - length) >> random.u32(0..length);
            let left_aligned = (number << (64 - length)).to_be_bytes();
            let raw = [
                &length.to_be_bytes(),
                &left_aligned[..length.div_ceil(8) as usize],
            ]
            .concat();
            let significant = 8 - number.leading_zeros() as usize / 8;
            assert_eq!(
                little_endian(&raw).unwrap(),
                number.to_le_bytes()[..significant],
                "{number:b} in {length}"
            );
        }
    }

    #[test]
    fn another_type_named_hstore_is_refused() {
        for text in ["(1,2)", r#""a""#, r#""a"=>"#, r#""a"=>"b\"#] {
            assert_eq!(hstore_as_json(text.as_bytes()), None, "{text}");
        }
    }
}
