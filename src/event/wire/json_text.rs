//! The JSON of the commonest values, written without the detours of the general formatters.
//!
//! Invariant: the text is the very one that `serde_json`, `jiff` and [`decimal_text`] give.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use jiff::{Timestamp, civil, tz::Offset};
use num_bigint::BigInt;

use crate::event::json::{decimal_text, micros};

/// `None` if the bytes are not UTF-8.
#[inline]
pub(super) fn put_text(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    // Without an early end, many bytes are checked at once.
    if !text.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        return serde_json::to_writer(out, str::from_utf8(text).ok()?).ok();
    }
    quoted(out, |out| out.extend_from_slice(text));
    Some(())
}

pub(super) fn put_base64(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64.encode_slice(bytes, &mut out[start..]).ok()?;
    out.push(b'"');
    Some(())
}

/// `unscaled` is in two's complement, with its highest byte first.
pub(super) fn put_decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: usize) {
    let (Some(&first), ..=8) = (unscaled.first(), unscaled.len()) else {
        let text = decimal_text(&BigInt::from_signed_bytes_be(unscaled), scale);
        return out.extend_from_slice(text.as_bytes());
    };
    let append = |number: i64, byte: &u8| (number << 8) | i64::from(*byte);
    let number = unscaled[1..].iter().fold(i64::from(first as i8), append);
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    if number < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// The same as [`micros`].
#[inline]
pub(super) fn wall_clock(count: i64) -> civil::DateTime {
    Timestamp::from_microsecond(count)
        .map_or_else(|_| micros(count), |it| Offset::UTC.to_datetime(it))
}

#[inline]
pub(super) fn put_date(out: &mut Vec<u8>, date: civil::Date) {
    let Ok(year) = u32::try_from(date.year()) else {
        let _ = write!(out, "{date}");
        return;
    };
    let mut text = *b"0000-00-00";
    fill(&mut text[..4], year);
    fill(&mut text[5..7], date.month() as u32);
    fill(&mut text[8..], date.day() as u32);
    out.extend_from_slice(&text);
}

#[inline]
pub(super) fn put_time(out: &mut Vec<u8>, time: civil::Time) {
    let mut text = *b"00:00:00.000000000";
    fill(&mut text[..2], time.hour() as u32);
    fill(&mut text[3..5], time.minute() as u32);
    fill(&mut text[6..8], time.second() as u32);
    fill(&mut text[9..], time.subsec_nanosecond() as u32);
    let last_digit = text[9..].iter().rposition(|digit| *digit != b'0');
    out.extend_from_slice(&text[..last_digit.map_or(8, |place| 10 + place)]);
}

#[inline]
pub(super) fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

#[inline]
fn fill(digits: &mut [u8], mut number: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_text_is_that_of_the_general_formatter() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let number = random.i64(..) >> random.u32(..64);
            let count = number - number % 10_i64.pow(random.u32(..8));
            let instant = micros(count);
            assert_eq!(wall_clock(count), instant);
            assert_eq!(
                written(|out| put_date(out, instant.date())),
                instant.date().to_string()
            );
            assert_eq!(
                written(|out| put_time(out, instant.time())),
                instant.time().to_string()
            );

            let (unscaled, scale) = (
                BigInt::from(number).pow(random.u32(1..3)),
                random.usize(..25),
            );
            let decimal = written(|out| put_decimal(out, &unscaled.to_signed_bytes_be(), scale));
            assert_eq!(decimal, decimal_text(&unscaled, scale));

            let text = String::from_iter((0..random.usize(..4)).map(|_| random.char('\0'..='é')));
            let json = |text: &str| serde_json::to_string(text).unwrap();
            assert_eq!(
                written(|out| put_text(out, text.as_bytes()).unwrap()),
                json(&text)
            );
            let base64 = written(|out| put_base64(out, text.as_bytes()).unwrap());
            assert_eq!(base64, json(&BASE64.encode(&text)));
        }
    }
}
