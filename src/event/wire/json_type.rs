//! The form that an Avro type has in JSON.
//!
//! Invariant: the form follows from the Avro schema alone. A type with Connect's `connect.version`
//! is written as Connect's `JsonConverter` writes it, and any other as people expect it.

use serde_json::Value;

use crate::event::layout::Layout;
use crate::event::schema::COLUMN_ATTRIBUTE;

/// A timestamp near 1970 takes one byte in Avro, and this many in JSON. Only decimals grow more.
const GROWTH: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum JsonType {
    Boolean,
    Integer,
    Float,
    Double,
    Text,
    Base64,
    /// Bytes as people read them. No event is published so.
    Hex,
    /// Text that is JSON already, and stands as it is.
    Nested,
    Decimal {
        scale: usize,
    },
    Date,
    /// In units of this many microseconds.
    Time {
        unit: i64,
    },
    Timestamp {
        unit: i64,
        is_utc: bool,
    },
    Optional(Box<JsonType>),
    /// An optional value whose union has `null` second, as `source.snapshot` has.
    NullLast(Box<JsonType>),
    Array(Box<JsonType>),
    Object(Vec<JsonMember>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JsonMember {
    pub(super) name: String,
    /// The name in quotes, and a colon.
    pub(super) label: Vec<u8>,
    pub(super) value: JsonType,
}

impl JsonMember {
    pub(crate) fn new(name: &str, value: JsonType) -> Self {
        Self {
            name: name.to_owned(),
            label: format!("{}:", Value::from(name)).into(),
            value,
        }
    }

    /// Where `null` is a value, SQL's NULL is told by leaving the member out.
    pub(super) fn is_absent_if_null(&self) -> bool {
        matches!(&self.value, JsonType::Optional(inner) if matches!(**inner, JsonType::Nested))
    }
}

impl JsonType {
    /// Members are named as the columns are.
    pub(crate) fn of_layout(layout: &Layout) -> Self {
        let members = layout.fields.iter().map(|field| {
            let mut value = Self::of(&field.avro);
            if field.nullable {
                value = Self::Optional(value.into());
            }
            JsonMember::new(&field.column, value)
        });
        Self::Object(members.collect())
    }

    pub(crate) fn of(avro: &Value) -> Self {
        let mut branches = avro.as_array().into_iter().flatten();
        if let Some(inner) = branches.find(|branch| *branch != "null") {
            return Self::Optional(Self::of(inner).into());
        }
        let name = avro.as_str().or(avro["type"].as_str());
        let meaning = match avro["connect.version"] {
            Value::Null => avro["logicalType"]
                .as_str()
                .or(avro["connect.name"].as_str()),
            _ => None,
        };
        let timestamp = |unit, is_utc| Self::Timestamp { unit, is_utc };
        match (name.unwrap_or_default(), meaning.unwrap_or_default()) {
            (_, "decimal") => Self::Decimal {
                scale: avro["scale"].as_u64().unwrap_or(0) as usize,
            },
            (_, "date") => Self::Date,
            (_, "time-millis") => Self::Time { unit: 1000 },
            (_, "time-micros") => Self::Time { unit: 1 },
            (_, "timestamp-millis") => timestamp(1000, true),
            (_, "timestamp-micros") => timestamp(1, true),
            (_, "local-timestamp-millis") => timestamp(1000, false),
            (_, "local-timestamp-micros") => timestamp(1, false),
            (_, "io.debezium.data.Json") => Self::Nested,
            ("boolean", _) => Self::Boolean,
            ("int" | "long", _) => Self::Integer,
            ("float", _) => Self::Float,
            ("double", _) => Self::Double,
            ("bytes", _) => Self::Base64,
            ("array", _) => Self::Array(Box::new(match Self::of(&avro["items"]) {
                // An item cannot be left out.
                Self::Optional(item) if *item == Self::Nested => Self::Optional(Self::Text.into()),
                item => item,
            })),
            ("record", _) => {
                let member = |field: &Value| {
                    let name = field[COLUMN_ATTRIBUTE].as_str().or(field["name"].as_str());
                    JsonMember::new(name.unwrap_or_default(), Self::of(&field["type"]))
                };
                let fields = avro["fields"].as_array().into_iter().flatten();
                Self::Object(fields.map(member).collect())
            }
            _ => Self::Text,
        }
    }

    /// What a row's names and punctuation take.
    pub(super) fn name_bytes(&self) -> usize {
        let Self::Object(members) = self else {
            return 0;
        };
        let labels_and_commas = members.iter().map(|member| member.label.len() + 1);
        labels_and_commas.sum::<usize>() + "{}".len()
    }

    /// The most bytes of JSON that one byte of Avro can give, beside a row's names.
    pub(super) fn growth(&self) -> usize {
        match self {
            Self::Decimal { scale } => GROWTH + scale,
            Self::Optional(inner) | Self::Array(inner) => inner.growth_with_names(),
            Self::Object(members) => members
                .iter()
                .map(|member| member.value.growth_with_names())
                .fold(GROWTH, usize::max),
            _ => GROWTH,
        }
    }

    /// Each of a nested row's members takes at least a byte, and repeats its name.
    fn growth_with_names(&self) -> usize {
        let Self::Object(members) = self else {
            return self.growth();
        };
        let labels = members.iter().map(|member| member.label.len());
        self.growth() + labels.max().unwrap_or(0) + "{},".len()
    }
}
