//! One value, from PostgreSQL's binary form to Avro's.
//!
//! Invariant: a value is written exactly, or has an [original](super::original), or is refused.

use std::ops::Range;

use super::debezium::value::DebeziumForm;
use super::numeric::Numeric;
use crate::config::TimePrecision;
use crate::db::calendar::{EPOCH_DAYS, MICROS_A_DAY, in_units};
use crate::event::avro::{self, NULL, PRESENT};
use crate::event::mask::Mask;
use crate::event::unfit::Unfit;

/// 0001-01-01 and 9999-12-31: common readers throw beyond them.
const FIRST_DAY: i64 = -719_162;
const LAST_DAY: i64 = 2_932_896;

#[derive(Debug, Clone)]
pub(crate) enum Codec {
    Boolean,
    Int16,
    Int32,
    Int64,
    Oid,
    Float,
    Double,
    /// The same, but every NaN gets the same bits.
    FloatOfOneNan,
    DoubleOfOneNan,
    /// `bytea` and text: the bytes as they come.
    Verbatim,
    Decimal {
        scale: i32,
    },
    Date,
    Time(TimePrecision),
    Timestamp(TimePrecision),
    Uuid,
    Array(Box<Codec>),
    Hashed(Mask),
    Debezium(DebeziumForm),
}

impl From<DebeziumForm> for Codec {
    fn from(form: DebeziumForm) -> Self {
        Self::Debezium(form)
    }
}

impl Codec {
    pub(super) fn with_one_nan(self) -> Self {
        match self {
            Self::Float => Self::FloatOfOneNan,
            Self::Double => Self::DoubleOfOneNan,
            Self::Array(item) => Self::Array(Box::new(item.with_one_nan())),
            other => other,
        }
    }

    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, raw: &[u8]) -> Result<(), Unfit> {
        match self {
            Self::Boolean => out.extend(exactly::<1>(raw)?),
            Self::Int16 => avro::put_long(out, i16::from_be_bytes(exactly(raw)?).into()),
            Self::Int32 => avro::put_long(out, i32::from_be_bytes(exactly(raw)?).into()),
            Self::Int64 => avro::put_long(out, i64::from_be_bytes(exactly(raw)?)),
            Self::Oid => avro::put_long(out, u32::from_be_bytes(exactly(raw)?).into()),
            Self::Float => out.extend(u32::from_be_bytes(exactly(raw)?).to_le_bytes()),
            Self::Double => out.extend(u64::from_be_bytes(exactly(raw)?).to_le_bytes()),
            Self::FloatOfOneNan => {
                let number = f32::from_be_bytes(exactly(raw)?);
                out.extend(if number.is_nan() { f32::NAN } else { number }.to_le_bytes());
            }
            Self::DoubleOfOneNan => {
                let number = f64::from_be_bytes(exactly(raw)?);
                out.extend(if number.is_nan() { f64::NAN } else { number }.to_le_bytes());
            }
            Self::Verbatim => avro::put_bytes(out, raw),
            Self::Decimal { scale } => Numeric::parse(raw)?.put_unscaled(out, *scale)?,
            Self::Date => avro::put_long(out, date(i32::from_be_bytes(exactly(raw)?))?),
            Self::Time(precision) => match i64::from_be_bytes(exactly(raw)?) {
                MICROS_A_DAY.. => return Err(Unfit::EndOfDay),
                micros => avro::put_long(out, in_units(micros, *precision)),
            },
            Self::Timestamp(precision) => {
                let micros = timestamp(i64::from_be_bytes(exactly(raw)?))?;
                avro::put_long(out, in_units(micros, *precision));
            }
            Self::Uuid => {
                let uuid = uuid::Uuid::from_bytes(exactly(raw)?);
                avro::put_bytes(out, uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            Self::Array(item) => put_array(out, raw, |out, value| item.put_nullable(out, value))?,
            Self::Hashed(mask) => avro::put_bytes(out, mask.hex(raw).as_bytes()),
            Self::Debezium(form) => form.put(out, raw)?,
        }
        Ok(())
    }

    fn put_nullable(&self, out: &mut Vec<u8>, raw: Option<&[u8]>) -> Result<(), Unfit> {
        out.push(if raw.is_some() { PRESENT } else { NULL });
        raw.map_or(Ok(()), |raw| self.put(out, raw))
    }
}

#[inline]
pub(super) fn exactly<const N: usize>(raw: &[u8]) -> Result<[u8; N], Unfit> {
    raw.try_into().map_err(|_| Unfit::Malformed)
}

#[inline]
pub(super) fn take_i32(input: &mut &[u8]) -> Result<i32, Unfit> {
    Ok(i32::from_be_bytes(exactly(
        input.split_off(..4).ok_or(Unfit::Malformed)?,
    )?))
}

/// A value behind its length, as in a `COPY` row or an array; `None` is NULL.
#[inline]
pub(crate) fn take_value<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Unfit> {
    let Ok(length) = usize::try_from(take_i32(input)?) else {
        return Ok(None);
    };
    input.split_off(..length).map(Some).ok_or(Unfit::Malformed)
}

/// The subscripts of an array, and its items as [`take_value`] reads them.
#[inline]
pub(super) fn array_bounds(mut raw: &[u8]) -> Result<(Range<i64>, &[u8]), Unfit> {
    let dimensions = take_i32(&mut raw)?;
    let _has_nulls = take_i32(&mut raw)?;
    let _item_type = take_i32(&mut raw)?;
    match dimensions {
        ..1 => Ok((1..1, &[])),
        1 => {
            let count = i64::from(take_i32(&mut raw)?);
            let first = i64::from(take_i32(&mut raw)?);
            let first = if count > 0 { first } else { 1 };
            Ok((first..first + count.max(0), raw))
        }
        _ => Err(Unfit::Dimensions),
    }
}

/// The items of a one-dimensional array that are not NULL.
pub(crate) fn array_items(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut items = array_bounds(array)
        .map(|(_, items)| items)
        .unwrap_or_default();
    std::iter::from_fn(move || take_value(&mut items).ok()).flatten()
}

fn date(days: i32) -> Result<i64, Unfit> {
    match days {
        i32::MIN => Ok(FIRST_DAY),
        i32::MAX => Ok(LAST_DAY),
        _ => Some(i64::from(days) + EPOCH_DAYS)
            .filter(|day| (FIRST_DAY..=LAST_DAY).contains(day))
            .ok_or(Unfit::FarYear),
    }
}

fn timestamp(micros: i64) -> Result<i64, Unfit> {
    let readable = FIRST_DAY * MICROS_A_DAY..=(LAST_DAY + 1) * MICROS_A_DAY - 1;
    match micros {
        i64::MIN => Ok(*readable.start()),
        i64::MAX => Ok(*readable.end()),
        _ => micros
            .checked_add(EPOCH_DAYS * MICROS_A_DAY)
            .filter(|at| readable.contains(at))
            .ok_or(Unfit::FarYear),
    }
}

pub(super) fn put_array(
    out: &mut Vec<u8>,
    raw: &[u8],
    put_item: impl Fn(&mut Vec<u8>, Option<&[u8]>) -> Result<(), Unfit>,
) -> Result<(), Unfit> {
    let (bounds, mut items) = array_bounds(raw)?;
    if !bounds.is_empty() {
        avro::put_long(out, bounds.end - bounds.start);
    }
    for _ in bounds {
        put_item(out, take_value(&mut items)?)?;
    }
    avro::put_long(out, 0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infinities_are_the_ends_of_the_readable_years() {
        assert_eq!(timestamp(i64::MIN), Ok(-62_135_596_800_000_000));
        assert_eq!(timestamp(i64::MAX), Ok(253_402_300_799_999_999));
        assert_eq!(timestamp(i64::MAX - 1), Err(Unfit::FarYear));
        assert_eq!(date(3_000_000), Err(Unfit::FarYear));
    }

    #[test]
    fn no_bytes_make_a_codec_panic() {
        let scalars = [
            Codec::Int32,
            Codec::Decimal { scale: 2 },
            Codec::Date,
            Codec::Uuid,
            Codec::Timestamp(TimePrecision::Millis),
            DebeziumForm::Bits.into(),
            DebeziumForm::VariableScale.into(),
            DebeziumForm::ZonedTime.into(),
            DebeziumForm::ZonedTimestamp { places: 3 }.into(),
            DebeziumForm::Duration.into(),
        ];
        let mut random = fastrand::Rng::with_seed(4);
        let mut refused = 0;
        for codec in scalars
            .iter()
            .flat_map(|codec| [codec.clone(), Codec::Array(Box::new(codec.clone()))])
        {
            for _ in 0..500 {
                let raw: Vec<u8> = (0..random.usize(0..32))
                    .map(|_| [0, 0, 1, random.u8(..)][random.usize(0..4)])
                    .collect();
                refused += usize::from(codec.put(&mut Vec::new(), &raw).is_err());
            }
        }
        assert!(
            (1..scalars.len() * 1000).contains(&refused),
            "the samples reach both outcomes"
        );
    }
}
