//! The types that writers must tell apart beyond their Avro form. Pure.
//!
//! Schemas store a column's type under PostgreSQL's name for it, whichever database the source is.

use crate::event::layout::Field;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TypeName {
    SmallInt,
    Real,
    Double,
    Numeric {
        scale: Option<i64>,
    },
    Money,
    Json,
    Text,
    /// `char(n)` without its length.
    PaddedText,
    Uuid,
    Date,
    Time,
    Interval,
    /// An interval with fields or a precision, as MySQL's `time` is published.
    LimitedInterval,
    Array(Box<TypeName>),
    Other,
}

impl TypeName {
    pub(crate) fn of(field: &Field) -> Self {
        field.sql_type.as_deref().map_or(Self::Other, Self::parse)
    }

    pub(crate) fn parse(name: &str) -> Self {
        if name.ends_with("[]") {
            return Self::Array(Self::parse(name.trim_end_matches("[]")).into());
        }
        let mut words = name.split([' ', '(', ',', ')']);
        match words.next().unwrap_or_default() {
            "smallint" => Self::SmallInt,
            "real" => Self::Real,
            "double" => Self::Double,
            "numeric" => Self::Numeric {
                scale: words.nth(1).and_then(|scale| scale.parse().ok()),
            },
            "money" => Self::Money,
            "json" => Self::Json,
            "text" | "varchar" | "character" | "citext" => Self::Text,
            "bpchar" => Self::PaddedText,
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "time" => Self::Time,
            "interval" if words.next().is_none() => Self::Interval,
            "interval" => Self::LimitedInterval,
            _ => Self::Other,
        }
    }

    /// The type of an array's items; of any other type, itself.
    pub(crate) fn item(&self) -> &Self {
        match self {
            Self::Array(item) => item,
            scalar => scalar,
        }
    }
}
