//! Which mappings are fit for a key. Pure.
//!
//! Invariant: no key has a column whose mapping rounds or cuts the values that its type allows.

use super::codec::Codec;
use super::debezium::value::DebeziumForm;
use super::types::PgType;
use crate::config::TimePrecision;

/// The bits of an interval's modifier that allow days, hours, minutes and seconds.
const DAYS_TO_SECONDS: i32 = (1 << 3 | 1 << 10 | 1 << 11 | 1 << 12) << 16;

/// How two values of the type could become one.
pub(crate) fn loss(codec: &Codec, pg_type: &PgType) -> Option<&'static str> {
    match codec {
        Codec::Array(item) => loss(item, pg_type),
        Codec::Time(TimePrecision::Millis) | Codec::Timestamp(TimePrecision::Millis)
            if !(0..=3).contains(&pg_type.modifier) =>
        {
            Some(
                "time_precision = \"millis\" cuts off its microseconds, \
                 as its declared precision is not 3 or less",
            )
        }
        Codec::Debezium(DebeziumForm::Duration) if pg_type.modifier & DAYS_TO_SECONDS != 0 => {
            Some("types = \"debezium\" turns an interval's months into days")
        }
        Codec::Debezium(DebeziumForm::ZonedTime) => {
            Some("types = \"debezium\" drops a time's zone")
        }
        Codec::Debezium(DebeziumForm::Bits) if pg_type.name == "varbit" || pg_type.modifier < 0 => {
            Some("types = \"debezium\" drops a bit string's length")
        }
        _ => None,
    }
}
