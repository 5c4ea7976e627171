//! Numbers as text. Pure.

use num_bigint::BigInt;

use crate::event::json::decimal_text;

/// PostgreSQL's own limit. It keeps a wrong schema or record from asking for any amount of memory.
const MAX_SCALE: usize = 16_383;

/// Equal numbers then have equal text.
pub(crate) fn without_trailing_zeros(number: &str) -> &str {
    let has_plain_fraction = number.contains('.') && !number.contains('e');
    let trimmed = if has_plain_fraction {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    };
    if trimmed == "-0" { "0" } else { trimmed }
}

pub(super) fn put_text(out: &mut Vec<u8>, text: impl std::fmt::Display) {
    let _infallible = std::io::Write::write_fmt(out, format_args!("{text}"));
}

/// Padded with zeros to `width`.
#[inline]
pub(crate) fn put_number(out: &mut Vec<u8>, number: impl itoa::Integer, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

pub(super) fn put_decimal(out: &mut Vec<u8>, unscaled: &[u8], scale: usize) -> Option<()> {
    if unscaled.len() > 8 || scale > 18 {
        let unscaled = BigInt::from_signed_bytes_be(unscaled);
        return (scale <= MAX_SCALE).then(|| put_text(out, decimal_text(&unscaled, scale)));
    }
    // Nearly every amount fits 64 bits, and needs no allocation.
    let sign = i64::from(*unscaled.first()? as i8 >> 7);
    let value = unscaled
        .iter()
        .fold(sign, |value, &byte| value << 8 | i64::from(byte));
    if value < 0 {
        out.push(b'-');
    }
    put_number(out, value.unsigned_abs(), scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_numbers_are_written_alike() {
        let numbers = [
            "1.50", "100", "100.00", "-0", "0.000", "-1.0", "1.5e+10", "NaN",
        ];
        assert_eq!(
            numbers.map(without_trailing_zeros),
            ["1.5", "100", "100", "0", "0", "-1", "1.5e+10", "NaN"]
        );
    }

    #[test]
    fn small_and_large_decimals_are_spelt_alike() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let unscaled = BigInt::from(random.i64(..) >> random.u32(0..64));
            let scale = random.usize(0..22);
            let mut text = Vec::new();
            put_decimal(&mut text, &unscaled.to_signed_bytes_be(), scale).unwrap();
            assert_eq!(
                String::from_utf8(text).unwrap(),
                decimal_text(&unscaled, scale)
            );
        }
    }
}
