//! Which mappings are fit for a key. Pure.
//!
//! Invariant: no key has a column whose mapping rounds, or drops a part of, the values that its type allows.

use super::Column;
use crate::config::{TimePrecision, ident};
use crate::error::{Kind, Result};
use crate::event::debezium::value::Form;
use crate::event::types::PgType;
use crate::event::value::Codec;

/// The bits of an interval's modifier that allow days, hours, minutes and seconds.
const DAYS_TO_SECONDS: i32 = (1 << 3 | 1 << 10 | 1 << 11 | 1 << 12) << 16;

pub(super) fn check(column: &Column) -> Result<()> {
    let Some(loss) = loss(&column.mapping.codec, &column.pg_type) else { return Ok(()) };
    Err(Kind::Config.error(format!(
        "column {} is in the key, and two keys could become one: {loss}; list the column in `as_text`, or choose another `key`",
        ident(&column.name)
    )))
}

fn loss(codec: &Codec, pg_type: &PgType) -> Option<&'static str> {
    match codec {
        Codec::Array(item) => loss(item, pg_type),
        Codec::Time(TimePrecision::Millis) | Codec::Timestamp(TimePrecision::Millis)
            if !(0..=3).contains(&pg_type.modifier) =>
        {
            Some("time_precision = \"millis\" cuts off its microseconds, as its declared precision is not 3 or less")
        }
        Codec::Debezium(Form::Duration) if pg_type.modifier & DAYS_TO_SECONDS != 0 => {
            Some("types = \"debezium\" turns an interval's months into days")
        }
        Codec::Debezium(Form::ZonedTime) => Some("types = \"debezium\" drops a time's zone"),
        Codec::Debezium(Form::Bits) if pg_type.name == "varbit" || pg_type.modifier < 0 => {
            Some("types = \"debezium\" drops a bit string's length")
        }
        _ => None,
    }
}
