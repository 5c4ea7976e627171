//! Dates, times and intervals as Debezium counts and spells them, over PostgreSQL's whole range.

use std::fmt::Write;

use crate::config::TimePrecision;
use crate::db::calendar::{
    AFTER_ALL_DAYS, BEFORE_ALL_DAYS, EPOCH_DAYS, MICROS_A_DAY, calendar, in_units,
};
use crate::db::postgres::values::codec::exactly;
use crate::event::unfit::Unfit;

/// A twelfth of 365.25 days.
const MICROS_A_MONTH: i64 = MICROS_A_DAY * 1461 / 48;

pub(crate) fn date(days: i32) -> i64 {
    match days {
        i32::MIN => BEFORE_ALL_DAYS,
        i32::MAX => AFTER_ALL_DAYS,
        _ => i64::from(days) + EPOCH_DAYS,
    }
}

pub(super) fn timestamp(micros: i64, unit: TimePrecision) -> Result<i64, Unfit> {
    match (micros, unit) {
        (i64::MIN | i64::MAX, TimePrecision::Micros) => Ok(micros),
        (i64::MIN, TimePrecision::Millis) => Ok(-9_223_372_036_832_400_000),
        (i64::MAX, TimePrecision::Millis) => Ok(9_223_372_036_825_200_000),
        _ => {
            let since_1970 =
                in_units(micros, unit).checked_add(in_units(EPOCH_DAYS * MICROS_A_DAY, unit));
            since_1970
                .filter(|count| *count != i64::MAX)
                .ok_or(Unfit::Overflow)
        }
    }
}

/// Infinite intervals, which PostgreSQL 17 brought, overflow too.
pub(super) fn duration(raw: &[u8]) -> Result<i64, Unfit> {
    let packed = i128::from_be_bytes(exactly(raw)?);
    let micros = packed >> 64;
    let days = i128::from((packed >> 32) as i32);
    let months = i128::from(packed as i32);
    let total = micros + days * i128::from(MICROS_A_DAY) + months * i128::from(MICROS_A_MONTH);
    total.try_into().map_err(|_| Unfit::Overflow)
}

/// ISO 8601 in UTC, with exactly `places` decimals.
pub(super) fn zoned_timestamp(micros: i64, places: u8) -> String {
    match micros {
        i64::MIN => return "-infinity".into(),
        i64::MAX => return "infinity".into(),
        _ => {}
    }
    let (year, month, day) = calendar(micros.div_euclid(MICROS_A_DAY));
    let sign = match year {
        ..0 => "-",
        0..10_000 => "",
        10_000.. => "+",
    };
    let mut text = String::with_capacity(32);
    let _infallible = write!(text, "{sign}{:04}-{month:02}-{day:02}T", year.abs());
    push_clock(&mut text, micros.rem_euclid(MICROS_A_DAY), places);
    text
}

/// The time in UTC, with as few decimals as it needs.
pub(super) fn zoned_time(raw: &[u8]) -> Result<String, Unfit> {
    let (local, seconds_west) = raw.split_at_checked(8).ok_or(Unfit::Malformed)?;
    let local = i64::from_be_bytes(exactly(local)?);
    let seconds_west = i32::from_be_bytes(exactly(seconds_west)?);
    let utc = match (local, seconds_west) {
        (MICROS_A_DAY, 0) => local,
        _ => local
            .wrapping_add(i64::from(seconds_west) * 1_000_000)
            .rem_euclid(MICROS_A_DAY),
    };
    let places = (0..6)
        .find(|places| utc % last_place(*places) == 0)
        .unwrap_or(6);
    let mut text = String::with_capacity(16);
    push_clock(&mut text, utc, places);
    Ok(text)
}

fn push_clock(text: &mut String, micros: i64, places: u8) {
    let seconds = micros / 1_000_000;
    let fraction = micros % 1_000_000 / last_place(places);
    let _infallible = write!(
        text,
        "{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    if places > 0 {
        let _infallible = write!(text, ".{fraction:0width$}", width = usize::from(places));
    }
    text.push('Z');
}

/// The microseconds that the last of so many decimals counts.
fn last_place(places: u8) -> i64 {
    10i64.pow(6 - u32::from(places))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zoned_timestamps_parse_back_to_their_instant() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let micros = random.i64(-730_485 * MICROS_A_DAY..2_900_000 * MICROS_A_DAY);
            let parsed: jiff::Timestamp = zoned_timestamp(micros, 6).parse().unwrap();
            assert_eq!(parsed.as_microsecond(), micros + EPOCH_DAYS * MICROS_A_DAY);
        }
    }

    #[test]
    fn no_finite_timestamp_reads_as_infinity() {
        let last = i64::MAX - EPOCH_DAYS * MICROS_A_DAY - 1;
        assert_eq!(timestamp(last, TimePrecision::Micros), Ok(i64::MAX - 1));
        assert_eq!(
            timestamp(last + 1, TimePrecision::Micros),
            Err(Unfit::Overflow)
        );
    }
}
