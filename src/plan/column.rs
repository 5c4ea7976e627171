//! A published column, and what the core may know of its type.

use std::sync::Arc;

use serde_json::Value;

use crate::config::{Format, TimePrecision, Types};
use crate::event::mask::Mask;
use crate::opaque::Opaque;

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) data_type: Arc<DataType>,
    pub(crate) conversion: Conversion,
    pub(crate) published: AvroType,
}

impl Column {
    /// Whether the two are one column in one form.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.name, &self.published) == (&other.name, &other.published)
            && self.is_hashed() == other.is_hashed()
    }

    pub(crate) fn is_hashed(&self) -> bool {
        matches!(self.conversion, Conversion::Hashed(_))
    }
}

/// How the configuration wants a column's values.
#[derive(Debug, Clone)]
pub(crate) enum Conversion {
    Typed {
        types: Types,
        precision: TimePrecision,
        /// JSON has one NaN, so with it every NaN must have the bits of Rust's own.
        format: Format,
    },
    /// A value is given in the database's own text form.
    Text,
    /// A value is given as a hash of its text form.
    Hashed(Mask),
}

/// What a conversion makes of a type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AvroType {
    pub(crate) schema: Value,
    /// How two values could become one, which makes the column unfit for a key.
    pub(crate) loss: Option<&'static str>,
    /// For another database's type, one of PostgreSQL's that holds its values. Events name that.
    pub(crate) counterpart: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct DataType {
    /// The type's name, without length or precision. For an array, that of its items.
    pub(crate) name: String,
    /// The type as the database's SQL writes it.
    pub(crate) declared: String,
    /// All that decides the values' text form. It can change with no row being written.
    pub(crate) signature: String,
    /// Its values are text by nature, so publishing them as strings loses nothing.
    pub(crate) is_textual: bool,
    /// How a value tells when its row was changed, if it can.
    pub(crate) stamp: Option<StampKind>,
    pub(crate) forms: Forms,
    /// Stands for the length to which its values are padded with spaces.
    pub(crate) padded_to: Option<i32>,
    /// All that the back end knows of the type.
    pub(crate) native: Opaque,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StampKind {
    /// A date with a time of day.
    Time,
    Date,
    Integer,
    /// A number that the server gives to each write, and that its positions can be compared with.
    Version,
}

/// In how many ways one value can be written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Forms {
    #[default]
    One,
    /// As `0` and `-0`.
    Several,
    /// As `1.0` and `1.00`, which are one value in Avro unless they are published as text.
    SeveralAsText,
}
