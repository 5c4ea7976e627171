//! The type mapping: how each PostgreSQL type is fetched and encoded, and its Avro schema.
//!
//! Invariant: every type has a mapping. What has no Avro counterpart is published in its text form.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::codec::Codec;
use super::debezium;
use crate::config::{Format, TimePrecision, Types};
use crate::db::avro_types::{annotated, date, decimal, int16, json_text, temporal};
use crate::opaque::Opaque;
use crate::plan::column::{Column, Conversion, DataType, Forms, StampKind};

/// A column's type with its domains taken off.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PgType {
    /// `pg_type.typname`; for an array, that of its items.
    pub(crate) name: String,
    /// Whether the named type is in `pg_catalog`.
    pub(crate) built_in: bool,
    /// `atttypmod`: a length, a precision, or -1.
    pub(crate) modifier: i32,
    /// An enum's labels, in order.
    pub(crate) labels: Option<Vec<String>>,
    pub(crate) array: bool,
    /// The named type as SQL writes it, without a modifier.
    pub(crate) sql: String,
    /// The named type's schema, as SQL writes it.
    pub(crate) schema: String,
    /// The named type's own `=`, qualified for any `search_path`, unless it is `pg_catalog`'s.
    pub(crate) equality: Option<String>,
    /// The text of an array of the named type has something else than commas between its items.
    pub(crate) own_delimiter: bool,
    /// A domain was taken off.
    pub(crate) domain: bool,
}

/// The built-in types whose values have a bounded size, whatever their modifier.
#[rustfmt::skip]
const BOUNDED: &[&str] = &[
    "bool", "int2", "int4", "int8", "oid", "float4", "float8", "numeric", "money", "uuid",
    "char", "name", "date", "time", "timetz", "timestamp", "timestamptz", "interval",
    "inet", "cidr", "macaddr", "macaddr8",
    "point", "line", "lseg", "box", "circle", "tid", "xid", "xid8", "pg_lsn",
    "int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange",
];
/// A row of 1,600 strings of this many characters is still some megabytes.
const SHORT_STRING: i32 = 4096;

impl PgType {
    pub(crate) fn of(data_type: &DataType) -> Self {
        data_type.native.read().unwrap_or_default()
    }

    /// What the core may know of the type.
    pub(crate) fn data_type(&self, signature: String) -> DataType {
        let name = self.name.as_str();
        DataType {
            name: self.name.clone(),
            declared: self.declared(),
            signature,
            is_textual: ["text", "varchar", "bpchar", "name", "citext"].contains(&name)
                || self.labels.is_some(),
            stamp: match self.scalar() {
                Some("timestamptz" | "timestamp") => Some(StampKind::Time),
                Some("date") => Some(StampKind::Date),
                Some("int4" | "int8") => Some(StampKind::Integer),
                _ => None,
            },
            forms: match name {
                _ if self.has_own_blanks() => Forms::Several,
                "citext" | "float4" | "float8" => Forms::Several,
                "numeric" | "interval" => Forms::SeveralAsText,
                _ => Forms::One,
            },
            padded_to: (name == "bpchar").then_some(self.modifier),
            native: Opaque::of(self),
        }
    }

    /// The name of a built-in type that is not an array.
    pub(crate) fn scalar(&self) -> Option<&str> {
        (self.built_in && !self.array).then_some(&self.name)
    }

    /// Trailing blanks belong to the value in a `bpchar` without a length. In `char(n)` they pad.
    fn has_own_blanks(&self) -> bool {
        self.built_in && self.name == "bpchar" && self.modifier < 0
    }

    pub(crate) fn can_be_large(&self) -> bool {
        match self.scalar() {
            Some("varchar" | "bpchar" | "bit" | "varbit") => {
                !(0..=SHORT_STRING).contains(&self.modifier)
            }
            Some(name) => !BOUNDED.contains(&name),
            None => self.array || self.labels.is_none(),
        }
    }

    /// The whole type as SQL writes it. Modifiers but a `numeric`'s only limit, and are left out.
    pub(crate) fn declared(&self) -> String {
        let limits = match self.precision_and_scale() {
            Some((digits, scale)) if self.built_in && self.name == "numeric" => {
                format!("({digits},{scale})")
            }
            _ => String::new(),
        };
        format!("{}{limits}{}", self.sql, if self.array { "[]" } else { "" })
    }

    /// A `numeric`'s declared precision and scale. The scale is a signed 11-bit number.
    fn precision_and_scale(&self) -> Option<(i32, i32)> {
        let packed = self.modifier.checked_sub(4).filter(|packed| *packed >= 0)?;
        Some((packed >> 16, ((packed & 0x7ff) ^ 0x400) - 0x400))
    }

    /// The same, widened to `0 <= scale <= precision`, which Avro demands and PostgreSQL does not.
    pub(super) fn decimal(&self) -> Option<(i32, i32)> {
        self.precision_and_scale()
            .map(|(digits, scale)| ((digits - scale.min(0)).max(scale), scale.max(0)))
    }
}

/// What to ask the server for.
///
/// Every column is cast, so its bytes have the expected type even if it was replaced meanwhile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fetch {
    /// The binary form of a cast to this built-in type.
    Cast(String),
    /// What the type's output function writes. A cast to `text` would add `/32` to an `inet`.
    Text,
    /// An array of those.
    TextItems,
}

impl Fetch {
    /// The type that the value, or each of its items, is cast to.
    pub(crate) fn item_cast(&self) -> Option<&str> {
        match self {
            Self::Cast(to) => Some(to.trim_end_matches("[]")),
            Self::Text | Self::TextItems => None,
        }
    }

    pub(crate) fn is_array(&self) -> bool {
        matches!(self, Self::Cast(to) if to.ends_with("[]")) || *self == Self::TextItems
    }

    /// The value, or each of its items, comes as characters.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self.item_cast(), None | Some("text" | "bpchar"))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Mapping {
    pub(crate) fetch: Fetch,
    pub(crate) codec: Codec,
    pub(crate) avro: Value,
}

impl Mapping {
    pub(crate) fn of_column(column: &Column) -> Self {
        Self::new(&PgType::of(&column.data_type), &column.conversion)
    }

    pub(crate) fn new(column: &PgType, conversion: &Conversion) -> Self {
        match conversion {
            Conversion::Typed {
                types,
                precision,
                format,
            } => {
                let mut mapping = Self::of(column, *types, *precision);
                if *format == Format::Json {
                    mapping.codec = mapping.codec.with_one_nan();
                }
                mapping
            }
            Conversion::Text => Self::as_text(column),
            Conversion::Hashed(mask) => Self {
                codec: Codec::Hashed(mask.clone()),
                ..Self::as_text(column)
            },
        }
    }

    fn of(column: &PgType, types: Types, precision: TimePrecision) -> Self {
        match types {
            Types::Avro if column.array => Self::of_item(column, precision).in_array(),
            Types::Avro => Self::of_item(column, precision),
            Types::Debezium => debezium::mapping(column, precision),
        }
    }

    /// The whole value in PostgreSQL's text form.
    pub(super) fn as_text(column: &PgType) -> Self {
        let cast = |to| Self::cast(to, Codec::Verbatim, json!("string"));
        match column.scalar() {
            Some(name) if column.has_own_blanks() => cast(name),
            Some("text" | "varchar" | "bpchar") => cast("text"),
            _ => Self::text(Codec::Verbatim, json!("string")),
        }
    }

    /// Fetched as the type's output function writes it.
    pub(super) fn text(codec: Codec, avro: Value) -> Self {
        let fetch = Fetch::Text;
        Self { fetch, codec, avro }
    }

    pub(super) fn cast(to: &str, codec: Codec, avro: Value) -> Self {
        let fetch = Fetch::Cast(to.to_owned());
        Self { fetch, codec, avro }
    }

    pub(super) fn of_item(column: &PgType, precision: TimePrecision) -> Self {
        let name = if column.built_in {
            column.name.as_str()
        } else {
            ""
        };
        let binary = |codec, avro| Self::cast(name, codec, avro);
        match (name, column.decimal()) {
            ("bool", _) => binary(Codec::Boolean, json!("boolean")),
            ("int2", _) => binary(Codec::Int16, int16()),
            ("int4", _) => binary(Codec::Int32, json!("int")),
            ("int8", _) => binary(Codec::Int64, json!("long")),
            ("oid", _) => binary(Codec::Oid, json!("long")),
            ("float4", _) => binary(Codec::Float, json!("float")),
            ("float8", _) => binary(Codec::Double, json!("double")),
            ("bytea", _) => binary(Codec::Verbatim, json!("bytes")),
            ("numeric", Some((digits, scale))) => {
                let avro = decimal(digits.into(), scale.into());
                binary(Codec::Decimal { scale }, avro)
            }
            ("date", _) => binary(Codec::Date, date()),
            ("time", _) => binary(Codec::Time(precision), temporal(name, precision)),
            ("timestamp" | "timestamptz", _) => {
                binary(Codec::Timestamp(precision), temporal(name, precision))
            }
            ("uuid", _) => binary(
                Codec::Uuid,
                annotated("string", "uuid", "io.debezium.data.Uuid"),
            ),
            ("json" | "jsonb", _) => Self::cast("text", Codec::Verbatim, json_text()),
            _ if column.has_own_blanks() => binary(Codec::Verbatim, json!("string")),
            // The cast takes the padding off `char(n)`. No commas separate the items of `box[]`.
            ("text" | "varchar" | "bpchar" | "numeric" | "box", _) => {
                Self::cast("text", Codec::Verbatim, json!("string"))
            }
            _ => Self::text(Codec::Verbatim, json!("string")),
        }
    }

    pub(super) fn in_array(self) -> Self {
        let fetch = match self.fetch {
            Fetch::Cast(item) => Fetch::Cast(format!("{item}[]")),
            Fetch::Text | Fetch::TextItems => Fetch::TextItems,
        };
        Self {
            fetch,
            codec: Codec::Array(Box::new(self.codec)),
            avro: json!({"type": "array", "items": ["null", self.avro]}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_widen_where_avro_forbids_the_scale() {
        for ((digits, scale), expected) in [((8, 2), (8, 2)), ((2, -3), (5, 0)), ((3, 5), (5, 5))] {
            let modifier = (digits << 16 | scale & 0x7ff) + 4;
            let column = PgType {
                name: "numeric".into(),
                built_in: true,
                modifier,
                ..PgType::default()
            };
            let avro = Mapping::of(&column, Types::Avro, TimePrecision::Micros).avro;
            assert_eq!(
                (&avro["precision"], &avro["scale"]),
                (&json!(expected.0), &json!(expected.1))
            );
        }
    }
}
