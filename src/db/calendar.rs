//! Days and microseconds, over a wider range than `jiff` has. Pure.

use jiff::{SignedDuration, civil};

use crate::config::TimePrecision;

pub(super) const MICROS_A_DAY: i64 = 86_400_000_000;
/// PostgreSQL counts from 2000-01-01, Avro from 1970-01-01.
pub(super) const EPOCH_DAYS: i64 = 10_957;
/// Debezium's stand-ins for infinity, which lie beyond every date that a database can hold.
pub(super) const BEFORE_ALL_DAYS: i64 = -2_147_472_691;
pub(super) const AFTER_ALL_DAYS: i64 = 2_146_033_979;
/// The Gregorian calendar repeats after 400 years.
const DAYS_AN_ERA: i64 = 146_097;

/// The year, month and day that lie this many days after 2000-01-01. The year before 1 is 0.
pub(super) fn calendar(days: i64) -> (i64, i8, i8) {
    // `jiff` ends at year 9999, so it is given the day within an era.
    let date = civil::date(2000, 1, 1).saturating_add(SignedDuration::from_hours(
        24 * days.rem_euclid(DAYS_AN_ERA),
    ));
    let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_AN_ERA);
    (year, date.month(), date.day())
}

pub(super) fn in_units(micros: i64, precision: TimePrecision) -> i64 {
    match precision {
        TimePrecision::Micros => micros,
        TimePrecision::Millis => micros.div_euclid(1000),
    }
}
