//! One value, from the driver's form to Avro's.
//!
//! Invariant: a value is written exactly, or with its original, or refused, and never altered.

use super::moment::{Moment, TICKS_A_MILLI};
use super::{Value, original, spelling};
use crate::db::rowwise::Inexact;
use crate::event::avro;
use crate::event::mask::Mask;
use crate::event::original::Spelling;
use crate::event::unfit::Unfit;

const NANOS_A_TICK: i64 = 100;

#[derive(Debug, Clone)]
pub(crate) enum Codec {
    Boolean,
    Integer,
    Decimal {
        scale: u8,
    },
    Float,
    Double,
    /// A date or a time, in units of this many ticks.
    Count {
        unit: i64,
    },
    Nanos,
    Iso,
    Uuid,
    Bytes,
    Text,
    /// As its text, with its type in an original.
    Variant,
    /// As a text that alone names it. An outbox's row is found again by that.
    Spelled,
    Hashed(Mask),
}

impl Codec {
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, value: &Value) -> Result<(), Unfit> {
        let moment = || Moment::of(value).ok_or(Unfit::Malformed);
        match (self, value) {
            (Self::Boolean, Value::Bit(truth)) => out.push((*truth).into()),
            (Self::Integer, _) => {
                avro::put_long(out, spelling::integer(value).ok_or(Unfit::Malformed)?)
            }
            (Self::Decimal { scale }, _) => avro::put_unscaled(out, unscaled(value, *scale)?),
            (Self::Float, Value::Real(number)) => out.extend(number.to_le_bytes()),
            (Self::Double, Value::Float(number)) => out.extend(number.to_le_bytes()),
            (Self::Count { unit }, _) => avro::put_long(out, moment()?.ticks.div_euclid(*unit)),
            (Self::Nanos, _) => {
                let nanos = moment()?.ticks.checked_mul(NANOS_A_TICK);
                avro::put_long(out, nanos.ok_or(Unfit::BeyondNanos)?);
            }
            (Self::Iso, _) => avro::put_bytes(out, moment()?.iso().as_bytes()),
            (Self::Uuid, Value::Uuid(id)) => {
                avro::put_bytes(out, id.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
            }
            (Self::Bytes, Value::Bytes(bytes)) => avro::put_bytes(out, bytes),
            (Self::Text | Self::Variant, _) => {
                avro::put_bytes(out, spelling::nearest_text(value)?.as_bytes())
            }
            (Self::Spelled, _) => avro::put_bytes(out, original::plain_text(value)?.as_bytes()),
            (Self::Hashed(mask), _) => {
                avro::put_bytes(out, mask.hex(&hashed_bytes(value)?).as_bytes())
            }
            _ => return Err(Unfit::Malformed),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn inexact(&self, value: &Value) -> Option<Inexact<Value>> {
        let (spelling, text) = match (self, value) {
            (Self::Text, Value::String(string)) => {
                (Spelling::SqlServer, original::of_string(string)?)
            }
            (Self::Variant, _) => (Spelling::SqlServer, original::of_variant(value)?),
            (Self::Count { unit }, _) if *unit == TICKS_A_MILLI => {
                let moment =
                    Moment::of(value).filter(|moment| moment.ticks % TICKS_A_MILLI != 0)?;
                (Spelling::Finer, moment.finer())
            }
            _ => return None,
        };
        Some(Inexact::new(spelling, text))
    }
}

/// The value's text. Bytes that are no text are hashed behind 0xff, which UTF-8 never has.
fn hashed_bytes(value: &Value) -> Result<Vec<u8>, Unfit> {
    match (spelling::text(value), value) {
        (Err(Unfit::NotUtf8), Value::String(string)) => {
            Ok([&[0xff], string.bytes.as_slice()].concat())
        }
        (text, _) => Ok(text?.into_owned().into_bytes()),
    }
}

#[inline]
fn unscaled(value: &Value, scale: u8) -> Result<i128, Unfit> {
    let (number, sent) = spelling::decimal(value).ok_or(Unfit::Malformed)?;
    let factor = 10_i128
        .checked_pow(sent.abs_diff(scale).into())
        .ok_or(Unfit::Malformed)?;
    if sent <= scale {
        return number.checked_mul(factor).ok_or(Unfit::Malformed);
    }
    if number % factor == 0 {
        Ok(number / factor)
    } else {
        Err(Unfit::BeyondScale)
    }
}
