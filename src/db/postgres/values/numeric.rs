//! PostgreSQL's binary `numeric` as Avro's `decimal`: exact, and never through a float.

use num_bigint::{BigInt, Sign};

use crate::event::avro;
use crate::event::unfit::Unfit;

const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;

/// A finite number: `digits` in base 10,000, times ten to the power of `exponent`.
pub(super) struct Numeric<'a> {
    negative: bool,
    digits: &'a [[u8; 2]],
    exponent: i32,
    /// The decimal places in its text.
    pub(super) shown_scale: i32,
}

impl<'a> Numeric<'a> {
    #[inline]
    pub(super) fn parse(raw: &'a [u8]) -> Result<Self, Unfit> {
        let ([_count, weight, sign, shown_scale, digits @ ..], []) = raw.as_chunks() else {
            return Err(Unfit::Malformed);
        };
        let negative = match u16::from_be_bytes(*sign) {
            POSITIVE => false,
            NEGATIVE => true,
            _ => return Err(Unfit::NotFinite),
        };
        let exponent = 4 * (i32::from(i16::from_be_bytes(*weight)) + 1 - digits.len() as i32);
        Ok(Self {
            negative,
            digits,
            exponent,
            shown_scale: u16::from_be_bytes(*shown_scale).into(),
        })
    }

    /// The fewest decimal places that hold the number. PostgreSQL sends no trailing zero digit.
    pub(super) fn least_scale(&self) -> i32 {
        let last = self
            .digits
            .last()
            .map_or(0, |digit| u16::from_be_bytes(*digit));
        let powers = [10, 100, 1000].into_iter();
        let zeros = powers.filter(|power| last.is_multiple_of(*power)).count() as i32;
        (-self.exponent - zeros).max(0)
    }

    /// Writes the number times ten to the power of `scale`, in the fewest two's-complement bytes.
    #[inline]
    pub(super) fn put_unscaled(&self, out: &mut Vec<u8>, scale: i32) -> Result<(), Unfit> {
        match self.small(self.exponent + scale) {
            Some(unscaled) => {
                let redundant_bits =
                    if unscaled < 0 { !unscaled } else { unscaled }.leading_zeros() - 1;
                avro::put_bytes(out, &unscaled.to_be_bytes()[redundant_bits as usize / 8..]);
            }
            None => avro::put_bytes(
                out,
                &self.large(self.exponent + scale)?.to_signed_bytes_be(),
            ),
        }
        Ok(())
    }

    /// Nearly every amount fits 64 bits, and needs no allocation.
    #[inline]
    fn small(&self, shift: i32) -> Option<i64> {
        let mut digits = self
            .digits
            .iter()
            .map(|digit| i64::from(u16::from_be_bytes(*digit)));
        let whole = digits.try_fold(0i64, |value, digit| {
            value.checked_mul(10_000)?.checked_add(digit)
        })?;
        let power = 10i64.checked_pow(shift.unsigned_abs())?;
        let magnitude = if shift < 0 {
            (whole % power == 0).then(|| whole / power)
        } else {
            whole.checked_mul(power)
        }?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    fn large(&self, shift: i32) -> Result<BigInt, Unfit> {
        let whole = self.digits.iter().fold(BigInt::ZERO, |value, digit| {
            value * 10_000 + u16::from_be_bytes(*digit)
        });
        let power = BigInt::from(10).pow(shift.unsigned_abs());
        if shift < 0 && (&whole % &power).sign() != Sign::NoSign {
            return Err(Unfit::BeyondScale);
        }
        let magnitude = if shift < 0 {
            whole / power
        } else {
            whole * power
        };
        Ok(if self.negative { -magnitude } else { magnitude })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `unscaled` × 10^-scale as PostgreSQL sends it.
    fn send(unscaled: &BigInt, scale: usize) -> Vec<u8> {
        let groups_after_point = scale.div_ceil(4);
        let text = unscaled.magnitude().to_string() + &"0".repeat(groups_after_point * 4 - scale);
        let mut digits: Vec<u16> = text
            .as_bytes()
            .rchunks(4)
            .rev()
            .map(|group| str::from_utf8(group).unwrap().parse().unwrap())
            .collect();
        let weight = digits.len() as i16 - groups_after_point as i16 - 1;
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        let sign = if unscaled.sign() == Sign::Minus {
            NEGATIVE
        } else {
            POSITIVE
        };
        [digits.len() as u16, weight as u16, sign, scale as u16]
            .iter()
            .chain(&digits)
            .flat_map(|word| word.to_be_bytes())
            .collect()
    }

    #[test]
    fn every_size_of_number_is_exact_and_minimal() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..random.usize(1..24))
                .map(|_| [0, 0x80, 0xff, random.u8(..)][random.usize(0..4)])
                .collect();
            let unscaled =
                BigInt::from_signed_bytes_be(&bytes) * BigInt::from(10).pow(random.u32(0..6));
            let scale = random.usize(0..30);
            let mut ours = Vec::new();
            let mut expected = Vec::new();
            Numeric::parse(&send(&unscaled, scale))
                .unwrap()
                .put_unscaled(&mut ours, scale as i32)
                .unwrap();
            avro::put_bytes(&mut expected, &unscaled.to_signed_bytes_be());
            assert_eq!(ours, expected, "{unscaled} at scale {scale}");
        }
    }

    #[test]
    fn digits_are_never_rounded_away() {
        let raw = send(&BigInt::from(1234), 3);
        let number = Numeric::parse(&raw).unwrap();
        let put = number.put_unscaled(&mut Vec::new(), 2);
        assert_eq!(put, Err(Unfit::BeyondScale));
    }
}
