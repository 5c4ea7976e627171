//! One value, from the driver's form to Avro's.
//!
//! Invariant: a value is written exactly or refused. Nothing is nulled, rounded or wrapped in silence.

use super::moment::Moment;
use super::{Value, spelling};
use crate::event::avro;
use crate::event::mask::Mask;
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
    /// As text, or as a hash of that.
    Spelled(Option<Mask>),
}

impl Codec {
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, value: &Value) -> Result<(), Unfit> {
        let moment = || Moment::of(value).ok_or(Unfit::Malformed);
        match (self, value) {
            (Self::Boolean, Value::Bit(truth)) => out.push((*truth).into()),
            (Self::Integer, _) => avro::put_long(out, spelling::integer(value).ok_or(Unfit::Malformed)?),
            (Self::Decimal { scale }, _) => avro::put_unscaled(out, unscaled(value, *scale)?),
            (Self::Float, Value::Real(number)) => out.extend(number.to_le_bytes()),
            (Self::Double, Value::Float(number)) => out.extend(number.to_le_bytes()),
            (Self::Count { unit }, _) => avro::put_long(out, moment()?.ticks.div_euclid(*unit)),
            (Self::Nanos, _) => {
                avro::put_long(out, moment()?.ticks.checked_mul(NANOS_A_TICK).ok_or(Unfit::BeyondNanos)?)
            }
            (Self::Iso, _) => avro::put_bytes(out, moment()?.iso().as_bytes()),
            (Self::Uuid, Value::Uuid(id)) => {
                avro::put_bytes(out, id.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
            }
            (Self::Bytes, Value::Bytes(bytes)) => avro::put_bytes(out, bytes),
            (Self::Spelled(None), _) => avro::put_bytes(out, spelling::text(value)?.as_bytes()),
            (Self::Spelled(Some(mask)), _) => {
                avro::put_bytes(out, mask.hex(spelling::text(value)?.as_bytes()).as_bytes())
            }
            _ => return Err(Unfit::Malformed),
        }
        Ok(())
    }
}

#[inline]
fn unscaled(value: &Value, scale: u8) -> Result<i128, Unfit> {
    let (number, sent) = spelling::decimal(value).ok_or(Unfit::Malformed)?;
    let factor = 10_i128.checked_pow(sent.abs_diff(scale).into()).ok_or(Unfit::Malformed)?;
    match sent <= scale {
        true => number.checked_mul(factor).ok_or(Unfit::Malformed),
        false => (number % factor == 0).then(|| number / factor).ok_or(Unfit::BeyondScale),
    }
}
