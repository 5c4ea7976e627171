//! The true text of the values that a codec can only come near. Pure.
//!
//! Invariant: a value has an original just if a target would read its published form as another.

use super::codec::{Codec, array_bounds, exactly, take_i32, take_value};
use super::debezium::value::DebeziumForm;
use super::numeric::Numeric;
use crate::config::TimePrecision;
use crate::db::calendar::{EPOCH_DAYS, MICROS_A_DAY};
use crate::db::text::{TextFormat, finer_clock, finer_timestamp, put_quoted};
use crate::event::original::Spelling;

pub(super) type Spelt = (Spelling, String);

impl Codec {
    /// `false` if no value has an original.
    pub(super) fn may_be_inexact(&self) -> bool {
        match self {
            Self::Date
            | Self::Time(TimePrecision::Millis)
            | Self::Timestamp(_)
            | Self::Array(_) => true,
            Self::Debezium(form) => {
                use DebeziumForm::*;
                matches!(form, Bits | VariableScale | ZonedTime | Duration | Labels)
            }
            _ => false,
        }
    }

    /// `format` spells the field's published values.
    #[inline]
    pub(super) fn original(&self, raw: &[u8], format: &TextFormat) -> Option<Spelt> {
        let long = || exactly(raw).ok().map(i64::from_be_bytes);
        let text = match self {
            Self::Date => match i32::from_be_bytes(exactly(raw).ok()?) {
                i32::MIN => "-infinity".to_owned(),
                i32::MAX => "infinity".to_owned(),
                _ => return None,
            },
            Self::Timestamp(precision) => match long()? {
                i64::MIN => "-infinity".to_owned(),
                i64::MAX => "infinity".to_owned(),
                micros if is_cut(micros, *precision) => {
                    let since_1970 = micros.checked_add(EPOCH_DAYS * MICROS_A_DAY)?;
                    let is_zoned = matches!(format, TextFormat::Timestamp { zoned: true, .. });
                    return Some((Spelling::Finer, finer_timestamp(since_1970, is_zoned)));
                }
                _ => return None,
            },
            Self::Time(precision) => {
                let micros = long().filter(|micros| is_cut(*micros, *precision))?;
                return Some((Spelling::Finer, finer_clock(micros)));
            }
            Self::Array(item) => return array(item, raw, format),
            Self::Debezium(DebeziumForm::Labels) => return array(&Self::Verbatim, raw, format),
            Self::Debezium(DebeziumForm::Bits) => bits(raw, format)?,
            Self::Debezium(DebeziumForm::VariableScale) => with_trailing_zeros(raw)?,
            Self::Debezium(DebeziumForm::ZonedTime) => zoned_time(raw)?,
            Self::Debezium(DebeziumForm::Duration) => interval(raw)?,
            _ => return None,
        };
        Some((Spelling::Postgres, text))
    }
}

fn is_cut(micros: i64, precision: TimePrecision) -> bool {
    precision == TimePrecision::Millis && micros % 1000 != 0
}

/// Items are always quoted and separated by commas, whatever their type's own delimiter.
fn array(codec: &Codec, raw: &[u8], format: &TextFormat) -> Option<Spelt> {
    let TextFormat::Array { item: format, .. } = format else {
        return None;
    };
    let (bounds, items) = array_bounds(raw).ok()?;
    let items = || {
        let mut rest = items;
        std::iter::from_fn(move || take_value(&mut rest).ok())
    };
    let is_shifted = bounds.start != 1;
    let mut spelling = is_shifted.then_some(Spelling::Postgres);
    if codec.may_be_inexact() {
        let of_items = items()
            .flatten()
            .filter_map(|item| Some(codec.original(item, format)?.0));
        // Only PostgreSQL reads the array if only it reads an item.
        spelling = of_items.chain(spelling).max();
    }
    let spelling = spelling?;

    let mut text = Vec::new();
    if is_shifted {
        text.extend(format!("[{}:{}]=", bounds.start, bounds.end - 1).bytes());
    }
    for (place, item) in items().enumerate() {
        text.push(if place == 0 { b'{' } else { b',' });
        let item = match item {
            Some(raw) => Some(exact_text(codec, raw, format)?),
            None => None,
        };
        put_quoted(&mut text, item.as_deref().map(str::as_bytes));
    }
    text.push(b'}');
    Some((spelling, String::from_utf8(text).ok()?))
}

fn exact_text(codec: &Codec, raw: &[u8], format: &TextFormat) -> Option<String> {
    if let Some((_, text)) = codec.original(raw, format) {
        return Some(text);
    }
    let mut published = Vec::new();
    codec.put(&mut published, raw).ok()?;
    format.text(&published)
}

/// A number does not say how many zeros lead it.
fn bits(mut raw: &[u8], format: &TextFormat) -> Option<String> {
    let TextFormat::Bits { length: padded_to } = *format else {
        return None;
    };
    let length = usize::try_from(take_i32(&mut raw).ok()?).ok()?;
    let has_leading_one = raw.first().is_some_and(|byte| byte & 0x80 != 0);
    if length == padded_to || (length > padded_to && has_leading_one) {
        return None;
    }
    let mut digits: String = raw.iter().map(|byte| format!("{byte:08b}")).collect();
    digits.truncate(length);
    Some(digits)
}

/// Debezium publishes 1.50 as 1.5.
fn with_trailing_zeros(raw: &[u8]) -> Option<String> {
    let number = Numeric::parse(raw)
        .ok()
        .filter(|number| number.shown_scale > number.least_scale())?;
    let mut unscaled = Vec::new();
    number
        .put_unscaled(&mut unscaled, number.shown_scale)
        .ok()?;
    let scale = number.shown_scale.try_into().ok()?;
    TextFormat::Decimal { scale }.text(&unscaled)
}

/// Debezium moves the time to UTC.
fn zoned_time(raw: &[u8]) -> Option<String> {
    let (local, mut zone) = raw.split_first_chunk()?;
    let seconds_west = take_i32(&mut zone).ok().filter(|seconds| *seconds != 0)?;
    let seconds_east = -i64::from(seconds_west);
    Some(finer_clock(i64::from_be_bytes(*local)) + &signed_clock(seconds_east * 1_000_000))
}

/// Debezium counts months and days as hours. Each part is signed, to suit every `IntervalStyle`.
fn interval(raw: &[u8]) -> Option<String> {
    let (micros, mut rest) = raw.split_first_chunk()?;
    let days = take_i32(&mut rest).ok()?;
    let months = take_i32(&mut rest).ok()?;
    if days == 0 && months == 0 {
        return None;
    }
    let clock = signed_clock(i64::from_be_bytes(*micros));
    Some(format!("{months:+} mons {days:+} days {clock}"))
}

fn signed_clock(micros: i64) -> String {
    let plus = if micros < 0 { "" } else { "+" };
    format!("{plus}{}", finer_clock(micros))
}
