//! `header__change_seq`: a time as `YYYYMMDDHHmmSShh`, and then a number of 19 digits. Pure.
//!
//! Invariant: neither part ever goes back, so the texts rise in any collation. The number is the
//! sink's own. `source.lsn` would not do, since a load has none and new topics start it again.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::event::json::micros;
use crate::source::Stamp;

const TIME_DIGITS: usize = 16;
const DIGITS: usize = 35;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Sequence([u8; DIGITS]);

/// Comes before every change.
impl Default for Sequence {
    fn default() -> Self {
        Self([b'0'; DIGITS])
    }
}

impl Sequence {
    pub(super) fn move_to(&mut self, at: Stamp) {
        let time = micros(at);
        let hundredths = time.millisecond() / 10;
        let text = format!("{}{hundredths:02}", time.strftime("%Y%m%d%H%M%S"));
        let present = &mut self.0[..TIME_DIGITS];
        if text.len() == TIME_DIGITS && text.as_bytes() > &*present {
            present.copy_from_slice(text.as_bytes());
        }
    }

    #[inline]
    pub(super) fn count_on(&mut self) {
        for digit in self.0.iter_mut().rev() {
            if *digit < b'9' {
                *digit += 1;
                return;
            }
            *digit = b'0';
        }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl FromStr for Sequence {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match <[u8; DIGITS]>::try_from(text.as_bytes()) {
            Ok(digits) if digits.iter().all(u8::is_ascii_digit) => Ok(Self(digits)),
            _ => Err(format!("{text:?} is no sequence number of {DIGITS} digits")),
        }
    }
}

impl TryFrom<String> for Sequence {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Sequence> for String {
    fn from(sequence: Sequence) -> Self {
        sequence.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rises_when_the_clock_goes_back() {
        let mut sequence: Sequence = format!("{:035}", 99).parse().unwrap();
        let texts = [1_234_567, 0, i64::MIN, 60_000_000].map(|at| {
            sequence.move_to(at);
            sequence.count_on();
            sequence.to_string()
        });
        let expected = [
            "19700101000001230000000000000000100",
            "19700101000001230000000000000000101",
            "19700101000001230000000000000000102",
            "19700101000100000000000000000000103",
        ];
        assert_eq!(texts, expected);
    }
}
