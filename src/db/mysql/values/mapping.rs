//! The type mapping: each type's codec, Avro schema and counterpart in PostgreSQL. Pure.
//!
//! Invariant: every type has a mapping, and what Debezium would wrap or null is refused.

use serde_json::{Value, json};

use super::codec::Codec;
use super::labels::labels;
use super::types::{Family, MyType};
use crate::config::TimePrecision::{self, Micros, Millis};
use crate::config::Types;
use crate::db::avro_types::{
    connect, connect_decimal, date, decimal, int16, json_text, named, temporal, with_parameters,
};
use crate::db::sql::joined;
use crate::plan::column::{AvroType, Conversion};

pub(crate) struct Mapping {
    pub(crate) codec: Codec,
    avro: Value,
}

impl Mapping {
    pub(crate) fn new(column: &MyType, conversion: &Conversion) -> Self {
        let (codec, avro) = match conversion {
            Conversion::Typed {
                types, precision, ..
            } => match types {
                Types::Avro => exact(column, *precision),
                Types::Debezium => debezium(column, *precision),
            },
            Conversion::Text => (Codec::Spelled(column.clone(), None), json!("string")),
            Conversion::Hashed(mask) => (
                Codec::Spelled(column.clone(), Some(mask.clone())),
                json!("string"),
            ),
        };
        Self { codec, avro }
    }

    pub(crate) fn avro_type(self, column: &MyType) -> AvroType {
        let is_cut =
            matches!(self.codec, Codec::Instant(Millis) | Codec::MillisOfDay) && column.scale > 3;
        let counterpart = match self.codec {
            Codec::Spelled(..) if column.family != Family::Bit => "text".to_owned(),
            _ => counterpart(column),
        };
        AvroType {
            loss: is_cut.then_some("time_precision = \"millis\" cuts off its microseconds"),
            counterpart: Some(counterpart),
            schema: self.avro,
        }
    }
}

/// The bytes that a signed integer needs to hold every value.
fn signed_bytes(bytes: u8, column: &MyType) -> u8 {
    bytes + u8::from(column.is_unsigned)
}

fn exact(column: &MyType, precision: TimePrecision) -> (Codec, Value) {
    let MyType { length, scale, .. } = *column;
    match column.family {
        Family::Integer { bytes } => match signed_bytes(bytes, column) {
            ..=2 => (Codec::Integer, int16()),
            3..=4 => (Codec::Integer, json!("int")),
            5..=8 => (Codec::Integer, json!("long")),
            9.. => (Codec::Decimal { scale: 0 }, decimal(20, 0)),
        },
        Family::Decimal => (
            Codec::Decimal { scale },
            decimal(length.into(), scale.into()),
        ),
        Family::Float => (Codec::Float, json!("float")),
        Family::Double => (Codec::Double, json!("double")),
        Family::Bit if column.length == 1 => (Codec::Bit, json!("boolean")),
        Family::Bit => (Codec::Spelled(column.clone(), None), json!("string")),
        Family::Year => (Codec::Integer, json!("int")),
        Family::Date => (Codec::Date, date()),
        // Avro's own types for a time end at 24:00.
        Family::Time => (
            Codec::Duration,
            json!({"type": "long", "connect.name": "io.debezium.time.MicroDuration"}),
        ),
        Family::DateTime => (Codec::Instant(precision), temporal("timestamp", precision)),
        Family::Timestamp => (
            Codec::Instant(precision),
            temporal("timestamptz", precision),
        ),
        Family::Json => (Codec::Text, json_text()),
        Family::Text if column.is_json_text => (Codec::JsonText, json_text()),
        Family::Text | Family::Other => (Codec::Text, json!("string")),
        Family::Binary | Family::Geometry => (Codec::Bytes, json!("bytes")),
    }
}

/// `micros` is Debezium's mode `adaptive_time_microseconds`, and `millis` its `connect`.
fn debezium(column: &MyType, precision: TimePrecision) -> (Codec, Value) {
    let escaped = |label: &String| label.replace(',', "\\,");
    let allowed = || json!({"allowed": joined(labels(column).iter().map(escaped), ",")});
    let MyType { length, scale, .. } = *column;
    match (column.family, precision) {
        (Family::Integer { bytes: 1 }, _) if !column.is_unsigned => (
            Codec::Integer,
            json!({"type": "int", "connect.type": "int8"}),
        ),
        (Family::Integer { bytes: 8 }, _) => (Codec::Integer, json!("long")),
        (Family::Decimal, _) => (
            Codec::Decimal { scale },
            connect_decimal(length.try_into().ok(), scale.into()),
        ),
        (Family::Bit, _) if column.length > 1 => {
            let avro = with_parameters("bytes", "Bits", json!({"length": length.to_string()}));
            let bytes = length.div_ceil(8).min(8) as usize;
            (Codec::Bits { bytes }, avro)
        }
        (Family::Year, _) => (Codec::Integer, named("int", "time.Year")),
        (Family::Date, Micros) => (Codec::Date, named("int", "time.Date")),
        (Family::Date, Millis) => (Codec::Date, connect("int", "Date", "date")),
        (Family::Time, Micros) => (Codec::Duration, named("long", "time.MicroTime")),
        (Family::Time, Millis) => (Codec::MillisOfDay, connect("int", "Time", "time-millis")),
        (Family::DateTime, Micros) if column.scale > 3 => {
            (Codec::Instant(Micros), named("long", "time.MicroTimestamp"))
        }
        (Family::DateTime, Micros) => (Codec::Instant(Millis), named("long", "time.Timestamp")),
        (Family::DateTime, Millis) => (
            Codec::Instant(Millis),
            connect("long", "Timestamp", "timestamp-millis"),
        ),
        (Family::Timestamp, _) => (Codec::IsoInstant, named("string", "time.ZonedTimestamp")),
        (Family::Json, _) => (Codec::Text, named("string", "data.Json")),
        // Debezium sees only the text that MariaDB keeps it as.
        (Family::Text, _) if column.is_json_text => (Codec::Text, json!("string")),
        (Family::Text, _) if column.name == "enum" => {
            (Codec::Text, with_parameters("string", "Enum", allowed()))
        }
        (Family::Text, _) if column.name == "set" => {
            (Codec::Text, with_parameters("string", "EnumSet", allowed()))
        }
        (Family::Geometry, _) => {
            let is_point = column.name == "point";
            (Codec::Geometry { is_point }, geometry(is_point))
        }
        _ => exact(column, precision),
    }
}

fn geometry(is_point: bool) -> Value {
    let optional =
        |name: &str, wire: &str| json!({"name": name, "type": ["null", wire], "default": null});
    let coordinate = |name: &str| json!({"name": name, "type": "double"});
    let (name, doc, fields) = if is_point {
        let fields = json!([
            coordinate("x"),
            coordinate("y"),
            optional("wkb", "bytes"),
            optional("srid", "int")
        ]);
        ("Point", "Geometry (POINT)", fields)
    } else {
        let fields = json!([{"name": "wkb", "type": "bytes"}, optional("srid", "int")]);
        ("Geometry", "Geometry", fields)
    };
    json!({
        "type": "record", "name": name, "namespace": "io.debezium.data.geometry", "fields": fields,
        "connect.doc": doc, "connect.version": 1,
        "connect.name": format!("io.debezium.data.geometry.{name}"),
    })
}

fn counterpart(column: &MyType) -> String {
    let name = match column.family {
        Family::Integer { bytes } => match signed_bytes(bytes, column) {
            ..=2 => "smallint",
            3..=4 => "integer",
            5..=8 => "bigint",
            9.. => "numeric(20,0)",
        },
        Family::Decimal => return format!("numeric({},{})", column.length, column.scale),
        Family::Float => "real",
        Family::Double => "double precision",
        Family::Bit if column.length == 1 => "boolean",
        Family::Bit => "\"bit\"",
        Family::Year => "smallint",
        Family::Date => "date",
        Family::Time => "interval hour to second",
        Family::DateTime => "timestamp without time zone",
        Family::Timestamp => "timestamp with time zone",
        Family::Json => "json",
        Family::Text if column.is_json_text => "json",
        Family::Text | Family::Other => "text",
        Family::Binary | Family::Geometry => "bytea",
    };
    name.to_owned()
}
