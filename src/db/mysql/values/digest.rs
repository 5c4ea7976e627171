//! Tells one version of a row from the next. Pure.
//!
//! Invariant: checkpoints hold digests, so they are a format.

use mysql_async::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) fn digest(values: &[Value]) -> u64 {
    values.iter().fold(0, |digest, value| {
        let hash = |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, digest.wrapping_add(kind));
        let time = |[year, month, day]: [u32; 3], clock: [u8; 3], micros: u32| {
            let [hour, minute, second] = clock.map(u32::from);
            let parts = [year, month, day, hour, minute, second, micros];
            hash(4, parts.map(u32::to_le_bytes).as_flattened())
        };
        match *value {
            Value::NULL => hash(0, &[]),
            Value::Bytes(ref bytes) => hash(1, bytes),
            Value::Int(number) => hash(2, &number.to_le_bytes()),
            Value::UInt(number) => hash(2, &number.to_le_bytes()),
            Value::Float(number) => hash(3, &number.to_le_bytes()),
            Value::Double(number) => hash(3, &number.to_le_bytes()),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                let date = [year.into(), month.into(), day.into()];
                time(date, [hour, minute, second], micros)
            }
            Value::Time(is_negative, days, hours, minute, second, micros) => {
                let days = [0, is_negative.into(), days];
                time(days, [hours, minute, second], micros)
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_frozen() {
        let row = [
            Value::NULL,
            "a".into(),
            Value::Int(-1),
            Value::UInt(1),
            Value::Float(0.5),
            Value::Double(0.5),
            Value::Date(2024, 2, 29, 1, 2, 3, 4),
            Value::Time(true, 1, 2, 3, 4, 5),
        ];
        assert_eq!(digest(&row), 11_974_082_158_075_788_152);
    }
}
