//! The values that an event can only come near, each with its original and its stand-in. Pure.
//!
//! Invariant: an ordinary value has no original, so its image is what it has always been.

use jiff::civil;
use mysql_async::Value;
use serde::de::IgnoredAny;

use super::codec::{Codec, duration, instant};
use super::original::{MARK, WireValue};
use super::spelling;
use super::types::{Family, MyType};
use crate::config::TimePrecision;
use crate::db::rowwise::Inexact;
use crate::db::text::{finer_clock, finer_timestamp};
use crate::event::original::Spelling;

/// Begins the original of a text that MariaDB has wrongly taken for JSON. The text follows.
const JSON_TEXT: &str = "text ";
/// Every month has this many.
const SURE_DAYS: u8 = 28;

#[inline]
pub(super) fn of(column: &MyType, codec: &Codec, value: &Value) -> Option<Inexact<Value>> {
    match (codec, value) {
        (Codec::Text | Codec::JsonText | Codec::Spelled(_, None), Value::Bytes(bytes))
            if bytes.first() == Some(&MARK)
                && matches!(column.family, Family::Text | Family::Json) =>
        {
            marked(column, codec, bytes)
        }
        (Codec::JsonText, Value::Bytes(bytes)) => unless_json(bytes),
        (Codec::Instant(TimePrecision::Millis), Value::Date(.., micros)) if micros % 1000 != 0 => {
            let is_zoned = column.family == Family::Timestamp;
            odd_date(column, value)
                .or_else(|| Some(finer(finer_timestamp(instant(value).ok()?, is_zoned))))
        }
        (
            Codec::Date | Codec::Instant(_) | Codec::IsoInstant,
            Value::Date(1.., 1.., 1..=SURE_DAYS, ..),
        ) => None,
        (Codec::Date | Codec::Instant(_) | Codec::IsoInstant, _) => odd_date(column, value),
        (Codec::MillisOfDay, Value::Time(.., micros)) if micros % 1000 != 0 => {
            Some(finer(finer_clock(duration(value).ok()?)))
        }
        _ => None,
    }
}

fn finer(text: String) -> Inexact<Value> {
    Inexact::new(Spelling::Finer, text)
}

fn own(text: String, stand_in: Option<Value>) -> Inexact<Value> {
    Inexact {
        stand_in,
        ..Inexact::new(Spelling::MySql, text)
    }
}

/// A zero date, an impossible one, or one of the year 0. In a key, the nearest day stands in.
fn odd_date(column: &MyType, value: &Value) -> Option<Inexact<Value>> {
    let Value::Date(year, month, day, hour, minute, second, micros) = *value else {
        return None;
    };
    if instant(value).is_ok() {
        return None;
    }
    let first = civil::Date::new(year.max(1).cast_signed(), month.max(1).cast_signed(), 1).ok()?;
    let day = day.clamp(1, first.days_in_month().cast_unsigned());
    let nearest = Value::Date(year.max(1), month.max(1), day, hour, minute, second, micros);
    let text = spelling::text(column, value).ok()?.into_owned();
    Some(Inexact {
        is_null: true,
        ..own(text, Some(nearest))
    })
}

/// Under `as_text`, a text is published as it is spelt, so that keys stay apart.
fn marked(column: &MyType, codec: &Codec, bytes: &[u8]) -> Option<Inexact<Value>> {
    let sent = WireValue::parse(bytes).ok()?;
    let is_spelt = matches!(codec, Codec::Spelled(..)) && column.family == Family::Text;
    let stand_in = (!is_spelt).then(|| sent.text.into());
    Some(own(sent.original(column)?, stand_in))
}

/// A JSON string stands in for a text that is no JSON.
fn unless_json(bytes: &[u8]) -> Option<Inexact<Value>> {
    if serde_json::from_slice::<IgnoredAny>(bytes).is_ok() {
        return None;
    }
    let text = str::from_utf8(bytes).ok()?;
    let quoted = serde_json::to_string(text).ok()?;
    Some(own(format!("{JSON_TEXT}{text}"), Some(quoted.into())))
}

/// The text in an original that [`unless_json`] has made.
pub(crate) fn json_text(original: &str) -> Option<&str> {
    original.strip_prefix(JSON_TEXT)
}
