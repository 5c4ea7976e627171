//! The way back: an Avro value as text, in PostgreSQL's spelling, that reads as what was published.
//!
//! The text goes by the schema alone, for both `types`. Text is used rather than the binary form,
//! so that the target's column may be of any type that can hold the value.

mod composite;
mod number;
mod time;

use std::borrow::Cow;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::event::avro::{take_bytes, take_long};
use crate::event::layout::{Field, Wire};
use crate::source::ColumnOf;
pub(crate) use composite::put_quoted;
use composite::{put_array, put_geometry, put_hstore};
use number::{put_decimal, put_text};
pub(crate) use number::{put_number, without_trailing_zeros};
pub(crate) use time::{decimal_places, finer_clock, finer_timestamp, in_utc};
use time::{nanos_in_iso, put_clock, put_date, put_iso_timestamp, put_timestamp};

/// PostgreSQL's own limit. It keeps a wrong schema from asking for any amount of memory.
const MAX_BITS: usize = 83_886_080;

/// What a timestamp gains as text.
const USUAL_GROWTH: usize = 24;

/// The `connect.name` of ISO text without a zone.
pub(crate) const FINE_TIME: &str = "strandline.time.FineTime";
pub(crate) const FINE_TIMESTAMP: &str = "strandline.time.FineTimestamp";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TextFormat {
    Boolean,
    Bit,
    Integer,
    Float,
    Double,
    Text,
    Bytea,
    Decimal {
        scale: usize,
    },
    VariableScale,
    /// Debezium's record, as the bytes that MySQL stores. A point's begins with its coordinates.
    Geometry {
        is_point: bool,
    },
    /// Padded to at least this many.
    Bits {
        length: usize,
    },
    Date,
    /// A time of day or an interval, in units of this many microseconds.
    Clock {
        unit: i64,
    },
    Timestamp {
        unit: i64,
        zoned: bool,
    },
    IsoTimestamp,
    /// A time with more than six decimal places: ISO text, or a count of nanoseconds.
    Fine {
        kind: FineKind,
        is_counted: bool,
    },
    Hstore,
    Array {
        item: Box<TextFormat>,
        nullable: bool,
        delimiter: u8,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FineKind {
    Time,
    Timestamp,
    Zoned,
}

impl TextFormat {
    pub(crate) fn of(field: &Field) -> Self {
        let sql_type = field.sql_type.as_deref();
        let item_type = sql_type.unwrap_or("text").trim_end_matches("[]");
        match Self::of_type(&field.wire, &field.avro, item_type) {
            Self::IsoTimestamp if sql_type == Some("text") => Self::Fine {
                kind: FineKind::Zoned,
                is_counted: false,
            },
            format => format,
        }
    }

    /// For a target whose arrays have this `typdelim`, which a schema does not tell.
    pub(crate) fn with_delimiter(&self, delimiter: u8) -> Self {
        let mut format = self.clone();
        if let Self::Array { delimiter: own, .. } = &mut format {
            *own = delimiter;
        }
        format
    }

    fn of_type(wire: &Wire, avro: &Value, sql_type: &str) -> Self {
        let class = avro["connect.name"]
            .as_str()
            .and_then(|name| name.rsplit('.').next());
        let zoned = sql_type == "timestamp with time zone";
        let meaning = avro["logicalType"].as_str().or(class);
        match (wire, meaning.unwrap_or_default()) {
            (Wire::Array(item), _) => Self::Array {
                item: Box::new(Self::of_type(item, &avro["items"], sql_type)),
                nullable: matches!(**item, Wire::Optional(_)),
                delimiter: if sql_type == "box" { b';' } else { b',' },
            },
            (Wire::Optional(inner), _) => Self::of_type(inner, &avro[1], sql_type),
            (Wire::Record(_), class @ ("Geometry" | "Point")) => Self::Geometry {
                is_point: class == "Point",
            },
            (Wire::Record(_), _) => Self::VariableScale,
            (Wire::Boolean, _) if sql_type == "boolean" => Self::Boolean,
            (Wire::Boolean, _) => Self::Bit,
            (Wire::Float, _) => Self::Float,
            (Wire::Double, _) => Self::Double,
            (Wire::Int | Wire::Long, meaning) => match meaning {
                "date" | "Date" => Self::Date,
                "time-millis" | "Time" => Self::Clock { unit: 1000 },
                "time-micros" | "MicroTime" | "MicroDuration" => Self::Clock { unit: 1 },
                "timestamp-millis" | "local-timestamp-millis" | "Timestamp" => {
                    Self::Timestamp { unit: 1000, zoned }
                }
                "timestamp-micros" | "local-timestamp-micros" | "MicroTimestamp" => {
                    Self::Timestamp { unit: 1, zoned }
                }
                "NanoTime" => Self::Fine {
                    kind: FineKind::Time,
                    is_counted: true,
                },
                "NanoTimestamp" => Self::Fine {
                    kind: FineKind::Timestamp,
                    is_counted: true,
                },
                _ => Self::Integer,
            },
            (Wire::Bytes, "decimal") => Self::Decimal {
                scale: avro["scale"].as_u64().unwrap_or(0) as usize,
            },
            (Wire::Bytes, "Bits") => {
                let length = avro["connect.parameters"]["length"]
                    .as_str()
                    .and_then(|length| length.parse().ok());
                // Where no length is declared, Debezium gives the highest `int`.
                let length =
                    length.filter(|length| sql_type != "bit varying" && *length <= MAX_BITS);
                Self::Bits {
                    length: length.unwrap_or(1),
                }
            }
            (Wire::Bytes, _) => Self::Bytea,
            (Wire::String, "ZonedTimestamp") => Self::IsoTimestamp,
            (Wire::String, "FineTime") => Self::Fine {
                kind: FineKind::Time,
                is_counted: false,
            },
            (Wire::String, "FineTimestamp") => Self::Fine {
                kind: FineKind::Timestamp,
                is_counted: false,
            },
            (Wire::String, "Json") if sql_type.ends_with("hstore") => Self::Hstore,
            (Wire::String, _) => Self::Text,
        }
    }

    pub(crate) fn text(&self, mut value: &[u8]) -> Option<String> {
        let mut text = Vec::with_capacity(value.len() + USUAL_GROWTH);
        self.put(&mut text, &mut value)?;
        String::from_utf8(text).ok()
    }

    /// Appends an original. An array's original has quoted items and commas, whatever its type.
    pub(crate) fn put_original(&self, out: &mut Vec<u8>, text: &str) {
        let Self::Array { delimiter, .. } = *self else {
            return out.extend_from_slice(text.as_bytes());
        };
        let mut is_quoted = false;
        let mut is_escaped = false;
        for byte in text.bytes() {
            let separates = byte == b',' && !is_quoted;
            out.push(if separates { delimiter } else { byte });
            is_quoted ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        }
    }

    /// A value's text, for a column that holds instants in UTC and knows no zones.
    pub(crate) fn in_utc(&self, mut text: String) -> String {
        match self {
            Self::Timestamp { zoned: true, .. } if text.ends_with("+00") => {
                text.truncate(text.len() - "+00".len());
                text
            }
            Self::Timestamp { zoned: true, .. } => text.replace("+00", ""),
            Self::IsoTimestamp
            | Self::Fine {
                kind: FineKind::Zoned,
                ..
            } => in_utc(&text).map_or(text, |utc| utc.to_string().replace('T', " ")),
            _ => text,
        }
    }

    /// Cuts one value off the front of `input`, and appends its text. `None` if it is malformed.
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>, input: &mut &[u8]) -> Option<()> {
        match self {
            Self::Boolean => {
                let is_true = *input.split_off_first()? != 0;
                out.extend_from_slice(if is_true { b"true" } else { b"false" });
            }
            Self::Bit => out.push(b'0' + u8::from(*input.split_off_first()? != 0)),
            Self::Integer => put_number(out, take_long(input)?, 0),
            Self::Float => put_text(out, f32::from_le_bytes(take(input)?)),
            Self::Double => put_text(out, f64::from_le_bytes(take(input)?)),
            Self::Text => out.extend_from_slice(take_bytes(input)?),
            Self::Bytea => put_text(out, format_args!("\\x{}", hex::encode(take_bytes(input)?))),
            Self::Decimal { scale } => put_decimal(out, take_bytes(input)?, *scale)?,
            Self::VariableScale => {
                let scale = take_long(input)?.try_into().ok()?;
                put_decimal(out, take_bytes(input)?, scale)?;
            }
            Self::Geometry { is_point } => put_geometry(out, input, *is_point)?,
            Self::Bits { length } => {
                let digits = num_bigint::BigUint::from_bytes_le(take_bytes(input)?).to_str_radix(2);
                put_text(
                    out,
                    "0".repeat(length.saturating_sub(digits.len())) + &digits,
                );
            }
            Self::Date => put_date(out, take_long(input)?, |_| {}),
            Self::Clock { unit } => put_clock(out, take_long(input)?.checked_mul(*unit)?),
            Self::Timestamp { unit, zoned } => put_timestamp(out, take_long(input)?, *unit, *zoned),
            Self::IsoTimestamp => put_iso_timestamp(out, str::from_utf8(take_bytes(input)?).ok()?),
            Self::Fine {
                kind: FineKind::Zoned,
                ..
            } => out.extend_from_slice(take_bytes(input)?),
            Self::Fine { kind, is_counted } => {
                let iso = if *is_counted {
                    nanos_in_iso(take_long(input)?, *kind)?
                } else {
                    str::from_utf8(take_bytes(input)?).ok()?.into()
                };
                put_text(out, without_trailing_zeros(&iso).replace('T', " "));
            }
            Self::Hstore => put_hstore(out, take_bytes(input)?)?,
            Self::Array {
                item,
                nullable,
                delimiter,
            } => put_array(out, input, item, *nullable, *delimiter)?,
        }
        Some(())
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// The texts of a published column's values, which are given in Avro.
pub(crate) fn texts_of(column: ColumnOf, values: &[Vec<u8>]) -> Result<Vec<String>> {
    let format = TextFormat::of(&column.table.output.value.layout.fields[column.field]);
    let text = |value: &Vec<u8>| format.text(value).ok_or_else(Error::changed_file);
    values.iter().map(text).collect()
}

/// Texts get the same number if they have the same normal form.
pub(crate) fn hashes(texts: &[String], normalize: fn(&str) -> Cow<str>) -> Vec<u64> {
    let hash = |text: &String| xxh3_64(normalize(text).as_bytes());
    texts.iter().map(hash).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_separated_as_the_target_wants() {
        let array = TextFormat::Array {
            item: TextFormat::Text.into(),
            nullable: false,
            delimiter: b',',
        };
        let mut text = Vec::new();
        array
            .with_delimiter(b':')
            .put(&mut text, &mut &b"\x04\x06a,b\x02:\x00"[..])
            .unwrap();
        assert_eq!(text, br#"{"a,b":":"}"#);
    }

    #[test]
    fn no_bytes_make_a_spelling_panic() {
        let scalars = [
            TextFormat::Double,
            TextFormat::Decimal { scale: 2 },
            TextFormat::VariableScale,
            TextFormat::Bits { length: 9 },
            TextFormat::Date,
            TextFormat::Clock { unit: 1000 },
            TextFormat::Timestamp {
                unit: 1000,
                zoned: true,
            },
            TextFormat::IsoTimestamp,
            TextFormat::Fine {
                kind: FineKind::Timestamp,
                is_counted: true,
            },
            TextFormat::Fine {
                kind: FineKind::Time,
                is_counted: false,
            },
            TextFormat::Hstore,
        ];
        let in_array = |item: &TextFormat| TextFormat::Array {
            item: item.clone().into(),
            nullable: true,
            delimiter: b',',
        };
        let mut random = fastrand::Rng::with_seed(8);
        let mut outcomes = [0, 0];
        for format in scalars
            .iter()
            .flat_map(|scalar| [scalar.clone(), in_array(scalar)])
        {
            for _ in 0..500 {
                let bytes: Vec<u8> = (0..24)
                    .map(|_| [0, 2, 0xff, random.u8(..)][random.usize(0..4)])
                    .collect();
                outcomes[usize::from(format.put(&mut Vec::new(), &mut &bytes[..]).is_some())] += 1;
            }
        }
        assert!(
            outcomes.iter().all(|count| *count > 0),
            "the samples reach both outcomes"
        );
    }
}
