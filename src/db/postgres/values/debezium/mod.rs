//! `types = "debezium"`: the types, names and parameters that Debezium gives by default.
//!
//! Invariant: no loss of Debezium's is copied. What it would null or garble is refused, and what it
//! would leave out is text. Attributes stand in Debezium's order, so that an equal key schema gets
//! the same id from a registry.

pub(super) mod temporal;
pub(crate) mod value;

use serde_json::{Value, json};

use self::value::DebeziumForm;
use super::codec::Codec;
use super::types::{Fetch, Mapping, PgType};
use crate::config::TimePrecision;
use crate::db::avro_types::{connect, connect_decimal, named, with_parameters};

/// The built-in types of which Debezium publishes arrays.
#[rustfmt::skip]
const ARRAY_ITEMS: &[&str] = &[
    "bool", "int2", "int4", "int8", "oid", "float4", "float8", "numeric", "bytea",
    "text", "varchar", "bpchar", "char", "uuid", "json", "jsonb",
    "inet", "cidr", "macaddr", "macaddr8",
    "date", "time", "timetz", "timestamp", "timestamptz",
    "int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange",
];
const EXTENSION_ARRAY_ITEMS: &[&str] = &["citext", "hstore", "ltree"];

pub(super) fn mapping(column: &PgType, precision: TimePrecision) -> Mapping {
    let item = match &column.labels {
        Some(labels) => text(with_parameters(
            "string",
            "Enum",
            json!({"allowed": labels.join(",")}),
        )),
        None if column.built_in => built_in(column, precision),
        None => extension(&column.name),
    };
    let array_items = if column.built_in {
        ARRAY_ITEMS
    } else {
        EXTENSION_ARRAY_ITEMS
    };
    if !column.array {
        item
    } else if column.labels.is_some() {
        // The only array whose items cannot be null.
        let avro = json!({"type": "array", "items": item.avro});
        Mapping {
            fetch: Fetch::TextItems,
            codec: DebeziumForm::Labels.into(),
            avro,
        }
    } else if array_items.contains(&column.name.as_str()) {
        item.in_array()
    } else {
        Mapping::as_text(column)
    }
}

fn built_in(column: &PgType, precision: TimePrecision) -> Mapping {
    let name = column.name.as_str();
    let binary = |form: DebeziumForm, avro| Mapping::cast(name, form.into(), avro);
    // Decimal places of a second.
    let places = u8::try_from(column.modifier).map_or(6, |places| places.min(6));
    match name {
        "bool" | "int2" | "int4" | "int8" | "oid" | "float4" | "float8" | "bytea" | "text"
        | "varchar" => Mapping::of_item(column, precision),
        // This cast keeps the padding.
        "bpchar" => Mapping::cast(name, Codec::Verbatim, json!("string")),
        "bit" | "varbit" => bits(column.modifier),
        "numeric" => match column.decimal() {
            Some((digits, scale)) => decimal(Some(digits), scale),
            None => binary(DebeziumForm::VariableScale, variable_scale_decimal()),
        },
        "money" => decimal(None, 2),
        "date" | "time" | "timestamp" => wall_clock(name, places, precision),
        "timetz" => binary(DebeziumForm::ZonedTime, named("string", "time.ZonedTime")),
        "timestamptz" => binary(
            DebeziumForm::ZonedTimestamp { places },
            named("string", "time.ZonedTimestamp"),
        ),
        "interval" => binary(DebeziumForm::Duration, named("long", "time.MicroDuration")),
        "uuid" => Mapping::cast(name, Codec::Uuid, named("string", "data.Uuid")),
        "json" | "jsonb" => Mapping::cast("text", Codec::Verbatim, named("string", "data.Json")),
        "xml" => text(named("string", "data.Xml")),
        "tsvector" => text(named("string", "data.Tsvector")),
        _ => text(json!("string")),
    }
}

fn extension(name: &str) -> Mapping {
    match name {
        "hstore" => Mapping::text(DebeziumForm::Hstore.into(), named("string", "data.Json")),
        "ltree" => text(named("string", "data.Ltree")),
        _ => text(json!("string")),
    }
}

/// `micros` is Debezium's `time.precision.mode=adaptive`, and `millis` its `connect`.
///
/// The latter has Avro's logical types, so it keeps to the values that their readers take.
fn wall_clock(name: &str, places: u8, precision: TimePrecision) -> Mapping {
    use TimePrecision::{Micros, Millis};
    let (codec, avro) = match (name, precision, places) {
        ("date", Millis, _) => (Codec::Date, connect("int", "Date", "date")),
        ("time", Millis, _) => (Codec::Time(Millis), connect("int", "Time", "time-millis")),
        (_, Millis, _) => (
            Codec::Timestamp(Millis),
            connect("long", "Timestamp", "timestamp-millis"),
        ),
        ("date", Micros, _) => (DebeziumForm::Date.into(), named("int", "time.Date")),
        ("time", Micros, ..=3) => (DebeziumForm::Time(Millis).into(), named("int", "time.Time")),
        ("time", Micros, _) => (
            DebeziumForm::Time(Micros).into(),
            named("long", "time.MicroTime"),
        ),
        (_, Micros, ..=3) => (
            DebeziumForm::Timestamp(Millis).into(),
            named("long", "time.Timestamp"),
        ),
        (_, Micros, _) => (
            DebeziumForm::Timestamp(Micros).into(),
            named("long", "time.MicroTimestamp"),
        ),
    };
    Mapping::cast(name, codec, avro)
}

fn bits(declared_length: i32) -> Mapping {
    if declared_length == 1 {
        return Mapping::cast("varbit", DebeziumForm::Bit.into(), json!("boolean"));
    }
    let length = if declared_length < 0 {
        i32::MAX
    } else {
        declared_length
    };
    let avro = with_parameters("bytes", "Bits", json!({"length": length.to_string()}));
    Mapping::cast("varbit", DebeziumForm::Bits.into(), avro)
}

fn decimal(digits: Option<i32>, scale: i32) -> Mapping {
    let avro = connect_decimal(digits, scale);
    Mapping::cast("numeric", Codec::Decimal { scale }, avro)
}

fn variable_scale_decimal() -> Value {
    json!({
        "type": "record", "name": "VariableScaleDecimal", "namespace": "io.debezium.data",
        "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}],
        "connect.doc": "Variable scaled decimal", "connect.version": 1,
        "connect.name": "io.debezium.data.VariableScaleDecimal",
    })
}

/// The type's own text.
fn text(avro: Value) -> Mapping {
    Mapping::text(Codec::Verbatim, avro)
}
