//! Dates, times and intervals as text, over the whole of PostgreSQL's range. Pure.

use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, civil};

use super::FineKind;
use super::number::{put_number, put_text};
use crate::db::calendar::{AFTER_ALL_DAYS, BEFORE_ALL_DAYS, EPOCH_DAYS, MICROS_A_DAY, calendar};

/// The text of a [`Spelling::Finer`](crate::event::original::Spelling::Finer) time of day.
pub(crate) fn finer_clock(micros: i64) -> String {
    spelt(|text| put_clock(text, micros))
}

/// The same for a timestamp, in microseconds since 1970 began.
pub(crate) fn finer_timestamp(micros: i64, zoned: bool) -> String {
    spelt(|text| put_timestamp(text, micros, 1, zoned))
}

fn spelt(put: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut text = Vec::with_capacity(32);
    put(&mut text);
    String::from_utf8(text).unwrap_or_default()
}

/// The most decimal places that any time in the text needs.
pub(crate) fn decimal_places(text: &str) -> usize {
    let places = |rest: &str| {
        let fraction = rest.split(|sign: char| !sign.is_ascii_digit()).next();
        fraction.unwrap_or("").trim_end_matches('0').len()
    };
    text.split('.').skip(1).map(places).max().unwrap_or(0)
}

/// For ISO text with an offset. `jiff`'s own instants end a day before the year 9999 does.
pub(crate) fn in_utc(text: &str) -> Option<civil::DateTime> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
    let local = pieces.date().to_datetime(pieces.time()?);
    local.checked_sub(offset).ok()
}

pub(super) fn nanos_in_iso(nanos: i64, kind: FineKind) -> Option<String> {
    let epoch = civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let instant = epoch.checked_add(SignedDuration::from_nanos(nanos)).ok()?;
    match kind {
        FineKind::Time => Some(instant.time().to_string()),
        _ => Some(instant.to_string()),
    }
}

/// The day that is `days` after 1970 began, and whatever `time` adds to it.
pub(super) fn put_date(out: &mut Vec<u8>, days: i64, time: impl FnOnce(&mut Vec<u8>)) {
    if days <= BEFORE_ALL_DAYS || days >= AFTER_ALL_DAYS {
        return put_text(out, if days < 0 { "-infinity" } else { "infinity" });
    }
    let (year, month, day) = calendar(days - EPOCH_DAYS);
    put_number(out, if year > 0 { year } else { 1 - year }, 4);
    for part in [month, day] {
        out.push(b'-');
        put_number(out, part, 2);
    }
    time(out);
    out.extend_from_slice(if year > 0 { b"" } else { b" BC" });
}

pub(super) fn put_timestamp(out: &mut Vec<u8>, count: i64, unit: i64, zoned: bool) {
    let a_day = MICROS_A_DAY / unit;
    let days = if count == i64::MIN || count == i64::MAX {
        count
    } else {
        count.div_euclid(a_day)
    };
    put_date(out, days, |out| {
        out.push(b' ');
        put_clock(out, count.rem_euclid(a_day) * unit);
        out.extend_from_slice(if zoned { b"+00" } else { b"" });
    });
}

pub(super) fn put_clock(out: &mut Vec<u8>, micros: i64) {
    let seconds = micros.unsigned_abs() / 1_000_000;
    let fraction = micros.unsigned_abs() % 1_000_000;
    if micros < 0 {
        out.push(b'-');
    }
    put_number(out, seconds / 3600, 2);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        put_number(out, part, 2);
    }
    if fraction > 0 {
        out.push(b'.');
        put_number(out, fraction, 6);
    }
}

/// PostgreSQL reads neither a sign before the year nor the year 0.
pub(super) fn put_iso_timestamp(out: &mut Vec<u8>, text: &str) {
    let parts = text.trim_start_matches(['+', '-']).split_once('-');
    match parts.and_then(|(year, rest)| Some((year.parse::<u32>().ok()?, rest))) {
        Some((year, rest)) if year == 0 || text.starts_with('-') => {
            put_text(out, format_args!("{:04}-{rest} BC", u64::from(year) + 1));
        }
        _ => out.extend_from_slice(text.trim_start_matches('+').as_bytes()),
    }
}
