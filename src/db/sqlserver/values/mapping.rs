//! The type mapping: each type's codec, Avro schema and counterpart in PostgreSQL. Pure.
//!
//! Invariant: every type has a mapping, and what Debezium would wrap is refused.

use serde_json::{Value, json};

use super::codec::Codec;
use super::moment::{TICKS_A_DAY, TICKS_A_MICRO, TICKS_A_MILLI};
use super::types::{Family, MsType};
use crate::config::TimePrecision::{self, Micros, Millis};
use crate::config::Types;
use crate::db::avro_types::{
    connect, connect_decimal, date, decimal, int16, json_text, named, temporal,
};
use crate::db::text::{FINE_TIME, FINE_TIMESTAMP};
use crate::plan::column::{AvroType, Conversion};

const DAYS: Codec = Codec::Count { unit: TICKS_A_DAY };
const MILLIS: Codec = Codec::Count {
    unit: TICKS_A_MILLI,
};
const MICROS: Codec = Codec::Count {
    unit: TICKS_A_MICRO,
};

pub(crate) struct Mapping {
    pub(crate) codec: Codec,
    avro: Value,
}

impl Mapping {
    pub(crate) fn new(column: &MsType, conversion: &Conversion) -> Self {
        let (codec, avro) = match conversion {
            Conversion::Typed {
                types, precision, ..
            } => match types {
                Types::Avro => exact(column, *precision),
                Types::Debezium => debezium(column, *precision),
            },
            Conversion::Text if column.family == Family::Variant => {
                (Codec::Variant, json!("string"))
            }
            Conversion::Text => (Codec::Spelled, json!("string")),
            Conversion::Hashed(mask) => (Codec::Hashed(mask.clone()), json!("string")),
        };
        Self { codec, avro }
    }

    pub(crate) fn avro_type(self, column: &MsType) -> AvroType {
        let is_in_millis = matches!(self.codec, Codec::Count { unit } if unit == TICKS_A_MILLI);
        let is_cut = is_in_millis && column.scale > 3;
        // PostgreSQL's times have six digits.
        let counterpart = match self.codec {
            Codec::Text | Codec::Variant | Codec::Spelled | Codec::Hashed(_) => "text".to_owned(),
            Codec::Nanos | Codec::Iso if column.scale > 6 => "text".to_owned(),
            _ => counterpart(column),
        };
        AvroType {
            loss: is_cut.then_some("time_precision = \"millis\" cuts off its microseconds"),
            counterpart: Some(counterpart),
            schema: self.avro,
        }
    }
}

fn exact(column: &MsType, precision: TimePrecision) -> (Codec, Value) {
    let digits = column.precision;
    let scale = column.scale;
    let count = if precision == Micros { MICROS } else { MILLIS };
    // Avro's nanoseconds span only 1677 to 2262, and such columns often hold the years 1 and 9999.
    let has_seventh_digit = scale > 6 && precision == Micros;
    let in_iso = |name: &str| (Codec::Iso, json!({"type": "string", "connect.name": name}));
    match column.family {
        Family::Bit => (Codec::Boolean, json!("boolean")),
        Family::Integer { bytes: ..=2 } => (Codec::Integer, int16()),
        Family::Integer { bytes: ..=4 } => (Codec::Integer, json!("int")),
        Family::Integer { .. } => (Codec::Integer, json!("long")),
        Family::Decimal => (
            Codec::Decimal { scale },
            decimal(digits.into(), scale.into()),
        ),
        Family::Real => (Codec::Float, json!("float")),
        Family::Float => (Codec::Double, json!("double")),
        Family::Date => (DAYS, date()),
        Family::Time if has_seventh_digit => in_iso(FINE_TIME),
        Family::Time => (count, temporal("time", precision)),
        Family::DateTime if has_seventh_digit => in_iso(FINE_TIMESTAMP),
        Family::DateTime => (count, temporal("timestamp", precision)),
        Family::DateTimeOffset => in_iso("io.debezium.time.ZonedTimestamp"),
        Family::Uuid => (
            Codec::Uuid,
            json!({"type": "string", "logicalType": "uuid"}),
        ),
        Family::Printable if column.name == "json" => (Codec::Text, json_text()),
        Family::Text | Family::Printable => (Codec::Text, json!("string")),
        Family::Variant => (Codec::Variant, json!("string")),
        Family::Binary | Family::Version => (Codec::Bytes, json!("bytes")),
    }
}

/// `micros` is Debezium's `time.precision.mode=adaptive`, and `millis` its `connect`.
fn debezium(column: &MsType, precision: TimePrecision) -> (Codec, Value) {
    match (column.family, precision, column.scale) {
        (Family::Decimal, _, scale) => (
            Codec::Decimal { scale },
            connect_decimal(Some(column.precision.into()), scale.into()),
        ),
        (Family::Date, Micros, _) => (DAYS, named("int", "time.Date")),
        (Family::Date, Millis, _) => (DAYS, connect("int", "Date", "date")),
        (Family::Time, Micros, ..=3) => (MILLIS, named("int", "time.Time")),
        (Family::Time, Micros, ..=6) => (MICROS, named("long", "time.MicroTime")),
        (Family::Time, Micros, _) => (Codec::Nanos, named("long", "time.NanoTime")),
        (Family::Time, Millis, _) => (MILLIS, connect("int", "Time", "time-millis")),
        (Family::DateTime, Micros, ..=3) => (MILLIS, named("long", "time.Timestamp")),
        (Family::DateTime, Micros, ..=6) => (MICROS, named("long", "time.MicroTimestamp")),
        (Family::DateTime, Micros, _) => (Codec::Nanos, named("long", "time.NanoTimestamp")),
        (Family::DateTime, Millis, _) => (MILLIS, connect("long", "Timestamp", "timestamp-millis")),
        (Family::DateTimeOffset, ..) => (Codec::Iso, named("string", "time.ZonedTimestamp")),
        (Family::Uuid, ..) => (Codec::Text, json!("string")),
        (Family::Printable, ..) if column.name == "xml" => {
            (Codec::Text, named("string", "data.Xml"))
        }
        _ => exact(column, precision),
    }
}

fn counterpart(column: &MsType) -> String {
    let name = match column.family {
        Family::Bit => "boolean",
        Family::Integer { bytes: ..=2 } => "smallint",
        Family::Integer { bytes: ..=4 } => "integer",
        Family::Integer { .. } => "bigint",
        Family::Decimal => return format!("numeric({},{})", column.precision, column.scale),
        Family::Real => "real",
        Family::Float => "double precision",
        Family::Date => "date",
        Family::Time => "time without time zone",
        Family::DateTime => "timestamp without time zone",
        Family::DateTimeOffset => "timestamp with time zone",
        Family::Uuid => "uuid",
        Family::Text | Family::Printable | Family::Variant => "text",
        Family::Binary | Family::Version => "bytea",
    };
    name.to_owned()
}

/// With values as SQL Server sends them. The other tests' stand-in has no seventh digit.
#[cfg(test)]
mod tests {
    use mssql_tds::datatypes::column_values::{SqlDateTime2, SqlTime};
    use mssql_tds::datatypes::sql_string::{EncodingType, SqlString};

    use super::super::Value as Sent;
    use super::*;
    use crate::config::Format;
    use crate::event::json::Decoder;
    use crate::event::unfit::Unfit;

    fn published(name: &str, types: Types, value: Sent) -> Result<Value, Unfit> {
        let conversion = Conversion::Typed {
            types,
            precision: Micros,
            format: Format::Avro,
        };
        let Mapping { codec, avro } = Mapping::new(&MsType::new(name, 8, 27, 7, None), &conversion);
        let mut datum = Vec::new();
        codec.put(&mut datum, &value)?;
        let wire = avro["type"].as_str().map_or(avro.clone(), Value::from);
        let decoder = Decoder::new(&wire.to_string()).unwrap();
        Ok(decoder.decode(&datum).unwrap())
    }

    fn time(ticks: u64) -> SqlTime {
        SqlTime {
            time_nanoseconds: ticks,
            scale: 7,
        }
    }

    fn datetime2(days: u32, ticks: u64) -> Sent {
        let time = time(ticks);
        Sent::DateTime2(SqlDateTime2 { days, time })
    }

    #[test]
    fn the_seventh_digit_is_kept_in_both_modes() {
        let stamp =
            |types, ticks| published("datetime2", types, datetime2(719_163, ticks)).unwrap();
        assert_eq!(stamp(Types::Avro, 1_234_561), "1970-01-02T00:00:00.1234561");
        assert_eq!(stamp(Types::Avro, 1_234_567), "1970-01-02T00:00:00.1234567");
        assert_eq!(stamp(Types::Debezium, 1_234_567), 86_400_123_456_700_i64);
        let last = |types| published("time", types, Sent::Time(time(863_999_999_999))).unwrap();
        assert_eq!(last(Types::Avro), "23:59:59.9999999");
        assert_eq!(last(Types::Debezium), 86_399_999_999_900_i64);
    }

    #[test]
    fn the_ends_of_time_are_kept_or_refused() {
        let last = || datetime2(3_652_058, 863_999_999_999);
        assert_eq!(
            published("datetime2", Types::Avro, last()).unwrap(),
            "9999-12-31T23:59:59.9999999"
        );
        assert_eq!(
            published("datetime2", Types::Avro, datetime2(0, 0)).unwrap(),
            "0001-01-01T00:00:00.0000000"
        );
        assert_eq!(
            published("datetime2", Types::Debezium, last()),
            Err(Unfit::BeyondNanos)
        );
    }

    #[test]
    fn half_of_a_surrogate_pair_is_replaced_and_kept() {
        let wide = |bytes: &[u8]| Sent::String(SqlString::new(bytes.into(), EncodingType::Utf16));
        let (whole, half) = (wide(b"\xff\xfe\x3d\xd8\x00\xde"), wide(b"a\x00\x3d\xd8"));
        assert_eq!(
            published("nvarchar", Types::Avro, whole.clone()).unwrap(),
            "\u{feff}\u{1f600}"
        );
        assert_eq!(
            published("nvarchar", Types::Avro, half.clone()).unwrap(),
            "a\u{fffd}"
        );
        assert_eq!(original(&Codec::Text, &whole), "");
        assert_eq!(original(&Codec::Text, &half), "utf16 0x61003dd8");
        assert_eq!(
            Codec::Spelled.put(&mut Vec::new(), &half),
            Err(Unfit::NotUtf8)
        );
    }

    #[test]
    fn the_digits_that_milliseconds_cut_off_are_kept() {
        let of_ticks = |ticks| original(&MILLIS, &datetime2(719_161, ticks));
        assert_eq!(of_ticks(1_230_000), "");
        assert_eq!(of_ticks(1_234_560), "1969-12-31 00:00:00.123456");
        assert_eq!(of_ticks(1), "1969-12-31 00:00:00.0000001");
    }

    fn original(codec: &Codec, value: &Sent) -> String {
        codec
            .inexact(value)
            .map(|inexact| inexact.text)
            .unwrap_or_default()
    }
}
