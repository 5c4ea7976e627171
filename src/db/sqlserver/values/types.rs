//! A column's type, from the catalog or from a result's description. Pure.

use std::borrow::Cow;

use mssql_tds::datatypes::sqldatatypes::TdsDataType;
use mssql_tds::query::metadata::ColumnMetadata;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::Codec;
use super::mapping::Mapping;
use super::{Value, original, spelling};
use crate::db::rowwise::{Inexact, Selection, SqlType};
use crate::db::sqlserver::quote::{collate, identifier};
use crate::event::unfit::Unfit;
use crate::opaque::Opaque;
use crate::plan::column::{Conversion, DataType, Forms, StampKind};

/// A collation that tells case and accents apart.
pub(crate) const EXACT: &str = "Latin1_General_BIN2";
/// The length of a `max` type in the catalog.
const UNLIMITED: i32 = -1;
/// How a result marks a `rowversion`.
const ROWVERSION_USER_TYPE: u32 = 80;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Family {
    Bit,
    Integer {
        bytes: u8,
    },
    /// Also `money`.
    Decimal,
    Real,
    Float,
    Date,
    Time,
    /// Any without a zone.
    DateTime,
    DateTimeOffset,
    Uuid,
    Text,
    /// The server gives it as text when it is asked to, as it does `xml` and `hierarchyid`.
    Printable,
    /// Each value has a type of its own.
    Variant,
    Version,
    /// Also the types of .NET, such as `geography`, as the bytes that the server stores.
    #[default]
    Binary,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MsType {
    /// As in `varchar`. For an alias, that of its base.
    pub(crate) name: String,
    /// As in `varchar(20)`.
    pub(crate) declared: String,
    pub(crate) family: Family,
    pub(crate) precision: u8,
    /// Decimal places, of a number or of a second.
    pub(crate) scale: u8,
    /// Its values can have more than 8,000 bytes.
    pub(crate) is_large: bool,
    /// `None` for a query's text, too.
    pub(crate) collation: Option<String>,
}

impl MsType {
    /// `bytes` is the catalog's `max_length`.
    pub(crate) fn new(
        name: &str,
        bytes: i32,
        precision: u8,
        scale: u8,
        collation: Option<String>,
    ) -> Self {
        let name = if name == "sysname" { "nvarchar" } else { name };
        let (precision, scale) = match name {
            "decimal" | "numeric" | "time" | "datetime2" | "datetimeoffset" => (precision, scale),
            "money" => (19, 4),
            "smallmoney" => (10, 4),
            "datetime" => (0, 3),
            _ => (0, 0),
        };
        let declared = match name {
            "decimal" | "numeric" => format!("{name}({precision},{scale})"),
            "time" | "datetime2" | "datetimeoffset" => format!("{name}({scale})"),
            "varchar" | "nvarchar" | "varbinary" if bytes == UNLIMITED => format!("{name}(max)"),
            "char" | "varchar" | "binary" | "varbinary" => format!("{name}({bytes})"),
            "nchar" | "nvarchar" => format!("{name}({})", bytes / 2),
            "timestamp" => "rowversion".to_owned(),
            _ => name.to_owned(),
        };
        let family = family(name);
        Self {
            name: name.to_owned(),
            declared,
            family,
            precision,
            scale,
            is_large: bytes == UNLIMITED || ["text", "ntext", "image"].contains(&name),
            collation: if family == Family::Text {
                collation
            } else {
                None
            },
        }
    }

    /// Of a query's column.
    pub(crate) fn describe(column: &ColumnMetadata) -> Self {
        use TdsDataType::*;
        let name = match (column.data_type, column.type_info.length) {
            (Bit | BitN, _) => "bit",
            (Int1, _) | (IntN, 1) => "tinyint",
            (Int2, _) | (IntN, 2) => "smallint",
            (Int4, _) | (IntN, 4) => "int",
            (Int8 | IntN, _) => "bigint",
            (Decimal | DecimalN | Numeric | NumericN, _) => "decimal",
            (Money4, _) | (MoneyN, 4) => "smallmoney",
            (Money | MoneyN, _) => "money",
            (Flt4, _) | (FltN, 4) => "real",
            (Flt8 | FltN, _) => "float",
            (DateN, _) => "date",
            (TimeN, _) => "time",
            (DateTim4, _) | (DateTimeN, 4) => "smalldatetime",
            (DateTime | DateTimeN, _) => "datetime",
            (DateTime2N, _) => "datetime2",
            (DateTimeOffsetN, _) => "datetimeoffset",
            (Guid, _) => "uniqueidentifier",
            (Char | BigChar | VarChar | BigVarChar, _) => "varchar",
            (NChar | NVarChar, _) => "nvarchar",
            (Text | NText, _) => "ntext",
            (Xml, _) => "xml",
            (Json, _) => "json",
            (Vector, _) => "vector",
            (SsVariant, _) => "sql_variant",
            _ if column.user_type == ROWVERSION_USER_TYPE => "timestamp",
            (Binary | BigBinary | VarBinary | BigVarBinary, _) => "varbinary",
            _ => "image",
        };
        let bytes = if column.is_plp() {
            UNLIMITED
        } else {
            column.type_info.length.try_into().unwrap_or(UNLIMITED)
        };
        let [precision, scale] =
            [column.get_precision(), column.get_scale()].map(Option::unwrap_or_default);
        Self::new(name, bytes, precision, scale, Option::None)
    }

    /// What the core may know of the type.
    pub(crate) fn data_type(&self) -> DataType {
        DataType {
            name: self.name.clone(),
            declared: self.declared.clone(),
            signature: self.id(),
            is_textual: self.family == Family::Text,
            stamp: match self.family {
                Family::DateTime | Family::DateTimeOffset => Some(StampKind::Time),
                Family::Date => Some(StampKind::Date),
                Family::Integer { bytes: 4.. } => Some(StampKind::Integer),
                Family::Version => Some(StampKind::Version),
                _ => None,
            },
            forms: match self.family {
                // Every collation ignores trailing spaces.
                Family::Real | Family::Float | Family::Text | Family::DateTimeOffset => {
                    Forms::Several
                }
                Family::Decimal | Family::Time | Family::DateTime => Forms::SeveralAsText,
                _ => Forms::One,
            },
            padded_to: None,
            native: Opaque::of(self),
        }
    }

    pub(crate) fn id(&self) -> String {
        self.declared.clone() + " " + self.collation.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_padded(&self) -> bool {
        self.name == "char" || self.name == "nchar"
    }

    /// Whether the code page has several sequences of bytes for some characters, so Unicode does
    /// not lead back to what is stored.
    pub(crate) fn is_double_byte(&self) -> bool {
        let collation = self.collation.as_deref().unwrap_or_default().to_lowercase();
        let is_east_asian = ["japanese", "chinese", "korean"]
            .iter()
            .any(|language| collation.starts_with(language));
        is_east_asian
            && !collation.ends_with("utf8")
            && ["char", "varchar"].contains(&self.name.as_str())
    }

    /// A value in the column's collation and width. Wide text would not use a narrow index.
    pub(crate) fn comparable(&self, value: &str) -> String {
        let Some(collation) = self.collation.as_deref().map(collate) else {
            return value.to_owned();
        };
        match self.name.as_str() {
            "char" | "varchar" if !self.is_double_byte() => {
                let length = if self.is_large { "max" } else { "8000" };
                format!("CAST({value} {collation} AS varchar({length}))")
            }
            _ => format!("{value} {collation}"),
        }
    }

    /// The column as a value that can be compared, and that the driver gives as text or bytes.
    pub(crate) fn plain(&self, column: &str) -> String {
        match (self.family, self.name.as_str()) {
            (Family::Printable, _) | (_, "text" | "ntext") => {
                format!("CAST({column} AS nvarchar(max))")
            }
            (_, "binary" | "varbinary") => column.to_owned(),
            (Family::Binary, _) => format!("CAST({column} AS varbinary(max))"),
            _ => column.to_owned(),
        }
    }
}

impl SqlType for MsType {
    type Value = Value;
    type Codec = Codec;

    fn of(data_type: &DataType) -> Self {
        data_type.native.read().unwrap_or_default()
    }

    fn identifier(column: &str) -> String {
        identifier(column)
    }

    fn selection(&self, column: &str, budget: Option<usize>) -> Selection {
        let value = self.plain(&identifier(column));
        let Some((size, budget)) = self.size(column).zip(budget) else {
            return Selection {
                value,
                checksum: None,
            };
        };
        Selection {
            checksum: Some(format!("CASE WHEN {size} > {budget} THEN {size} END")),
            value: self.only_if(&format!("{size} <= {budget}"), &value),
        }
    }

    fn size(&self, column: &str) -> Option<String> {
        let value = self.is_large.then(|| self.plain(&identifier(column)))?;
        Some(format!("CAST(DATALENGTH({value}) AS bigint)"))
    }

    /// Without the cast, Babelfish sends wide text as narrow.
    fn only_if(&self, condition: &str, value: &str) -> String {
        let is_binary = self.family == Family::Binary;
        let unlimited = if is_binary { "varbinary" } else { "nvarchar" };
        format!("CAST(CASE WHEN {condition} THEN {value} END AS {unlimited}(max))")
    }

    fn codec(&self, conversion: &Conversion) -> Codec {
        Mapping::new(self, conversion).codec
    }

    #[inline]
    fn put(codec: &Codec, out: &mut Vec<u8>, value: &Value) -> Result<(), Unfit> {
        codec.put(out, value)
    }

    #[inline]
    fn inexact(codec: &Codec, value: &Value) -> Option<Inexact<Value>> {
        codec.inexact(value)
    }

    #[inline]
    fn is_null(value: &Value) -> bool {
        matches!(value, Value::Null)
    }

    fn integer(value: &Value) -> Option<i64> {
        spelling::integer(value)
    }

    fn digest(values: &[Value]) -> u64 {
        values.iter().fold(0, |digest, value| {
            let hash =
                |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, digest.wrapping_add(kind));
            match value {
                Value::Null => hash(0, &[]),
                Value::String(string) => hash(1, &string.bytes),
                Value::Bytes(bytes) => hash(1, bytes),
                _ => hash(2, spelling::text(value).unwrap_or_default().as_bytes()),
            }
        })
    }

    fn text<'a>(&self, value: &'a Value) -> Result<Cow<'a, str>, Unfit> {
        original::exact_text(self, value)
    }

    fn sql(&self, text: &str) -> Option<String> {
        spelling::sql(self, text)
    }

    fn takes_truth_as_digit(&self) -> bool {
        use Family::*;
        matches!(self.family, Bit | Integer { .. } | Decimal)
    }

    fn has_ranges(&self) -> bool {
        use Family::*;
        let is_plain = !matches!(self.family, Real | Float | Printable | Variant);
        let has_exact_bounds = !self.is_large && !self.is_double_byte();
        is_plain
            && has_exact_bounds
            && (self.family != Family::Binary || self.name.ends_with("binary"))
    }

    fn bound(&self, text: &str) -> Option<String> {
        Some(self.comparable(&self.sql(text)?))
    }

    fn is_exactly(columns: &[(&str, &Self)], values: &[String]) -> String {
        spelling::is_exactly(columns, values)
    }

    fn is_one_of(columns: &[(&str, &Self)], keys: &[Vec<String>]) -> String {
        spelling::is_one_of(columns, keys)
    }

    fn equals_one_of(columns: &[(&str, &Self)], sets: &[Vec<String>]) -> String {
        spelling::equals_one_of(columns, sets)
    }
}

fn family(name: &str) -> Family {
    match name {
        "bit" => Family::Bit,
        "tinyint" => Family::Integer { bytes: 1 },
        "smallint" => Family::Integer { bytes: 2 },
        "int" => Family::Integer { bytes: 4 },
        "bigint" => Family::Integer { bytes: 8 },
        "decimal" | "numeric" | "money" | "smallmoney" => Family::Decimal,
        "real" => Family::Real,
        "float" => Family::Float,
        "date" => Family::Date,
        "time" => Family::Time,
        "datetime" | "smalldatetime" | "datetime2" => Family::DateTime,
        "datetimeoffset" => Family::DateTimeOffset,
        "uniqueidentifier" => Family::Uuid,
        "char" | "varchar" | "text" | "nchar" | "nvarchar" | "ntext" => Family::Text,
        "xml" | "json" | "vector" | "hierarchyid" => Family::Printable,
        "sql_variant" => Family::Variant,
        "timestamp" | "rowversion" => Family::Version,
        _ => Family::Binary,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_frozen() {
        use Value::*;
        let row = [Null, Bytes(vec![1]), Int(-1), Float(0.5)];
        assert_eq!(MsType::digest(&row), 12_698_542_897_822_350_825);
    }
}
