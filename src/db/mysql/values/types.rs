//! A column's type, from the catalog or from a statement's description. Pure.

use std::borrow::Cow;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::{Column, Value};
use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::digest::digest;
use super::mapping::Mapping;
use super::{inexact, original, spelling};
use crate::db::mysql::quote::identifier;
use crate::db::rowwise::{Inexact, Selection, SqlType};
use crate::event::unfit::Unfit;
use crate::opaque::Opaque;
use crate::plan::column::{Conversion, DataType, Forms, StampKind};

/// The collations that hold no two texts equal.
pub(crate) const MYSQL_EXACT: &str = "utf8mb4_0900_bin";
pub(crate) const MARIADB_EXACT: &str = "utf8mb4_nopad_bin";
const BINARY_CHARACTER_SET: u16 = 63;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Family {
    Integer {
        bytes: u8,
    },
    Decimal,
    Float,
    Double,
    Bit,
    Year,
    Date,
    Time,
    DateTime,
    Timestamp,
    Text,
    Json,
    Binary,
    Geometry,
    /// Such as MariaDB's `uuid`. The server sends it as text.
    #[default]
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MyType {
    /// As in `varchar`.
    pub(crate) name: String,
    /// As in `varchar(20)`.
    pub(crate) declared: String,
    pub(crate) family: Family,
    pub(crate) is_unsigned: bool,
    /// A decimal's digits, or the number of bits.
    pub(crate) length: u32,
    /// Decimal places, of a number or of a second.
    pub(crate) scale: u8,
    /// `None` for a query's text, too, unless its character set is lossy.
    pub(crate) collation: Option<String>,
    /// MariaDB's `json`, which is text under a check.
    pub(crate) is_json_text: bool,
    /// MariaDB stores a zero without its sign.
    pub(crate) drops_sign_of_zero: bool,
}

impl MyType {
    /// From `COLUMN_TYPE`.
    pub(crate) fn parse(declared: &str, collation: Option<&str>) -> Self {
        let name = declared.split(['(', ' ']).next().unwrap_or_default();
        let limits = declared.split(['(', ')']).nth(1).unwrap_or_default();
        let mut numbers = limits
            .split(',')
            .map(|number| number.parse::<u32>().unwrap_or(0));
        let [first, second] = [numbers.next(), numbers.next()].map(Option::unwrap_or_default);
        let family = family(name);
        let has_time = matches!(family, Family::Time | Family::DateTime | Family::Timestamp);
        let scale = if has_time { first } else { second };
        Self {
            name: name.to_owned(),
            declared: declared.to_owned(),
            family,
            is_unsigned: family != Family::Text && declared.contains(" unsigned"),
            length: first,
            scale: scale.try_into().unwrap_or(0),
            collation: if family == Family::Text {
                collation.map(str::to_owned)
            } else {
                None
            },
            ..Self::default()
        }
    }

    /// The type of a query's column.
    pub(crate) fn describe(column: &Column) -> Self {
        use ColumnType::*;
        let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        let sign = if is_unsigned { " unsigned" } else { "" };
        let scale = u32::from(column.decimals());
        let declared = match column.column_type() {
            MYSQL_TYPE_TINY => format!("tinyint{sign}"),
            MYSQL_TYPE_SHORT => format!("smallint{sign}"),
            MYSQL_TYPE_INT24 => format!("mediumint{sign}"),
            MYSQL_TYPE_LONG => format!("int{sign}"),
            MYSQL_TYPE_LONGLONG => format!("bigint{sign}"),
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
                let digits = column
                    .column_length()
                    .saturating_sub(u32::from(scale > 0) + u32::from(!is_unsigned));
                format!("decimal({},{scale})", digits.max(scale).max(1))
            }
            MYSQL_TYPE_FLOAT => "float".to_owned(),
            MYSQL_TYPE_DOUBLE => "double".to_owned(),
            MYSQL_TYPE_BIT => format!("bit({})", column.column_length()),
            MYSQL_TYPE_YEAR => "year".to_owned(),
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date".to_owned(),
            MYSQL_TYPE_TIME => format!("time({})", scale.min(6)),
            MYSQL_TYPE_DATETIME => format!("datetime({})", scale.min(6)),
            MYSQL_TYPE_TIMESTAMP => format!("timestamp({})", scale.min(6)),
            MYSQL_TYPE_JSON => "json".to_owned(),
            MYSQL_TYPE_GEOMETRY => "geometry".to_owned(),
            _ if column.character_set() == BINARY_CHARACTER_SET => "longblob".to_owned(),
            _ => "longtext".to_owned(),
        };
        Self::parse(&declared, None)
    }

    /// What the core may know of the type.
    pub(crate) fn data_type(&self) -> DataType {
        let collation = self.collation.as_deref().unwrap_or_default();
        let is_exact = collation == MYSQL_EXACT || collation.ends_with("_nopad_bin");
        DataType {
            name: self.name.clone(),
            declared: self.declared.clone(),
            signature: self.id(),
            is_textual: self.family == Family::Text,
            stamp: match self.family {
                Family::DateTime | Family::Timestamp => Some(StampKind::Time),
                Family::Date => Some(StampKind::Date),
                Family::Integer { bytes: 4.. } => Some(StampKind::Integer),
                _ => None,
            },
            forms: match self.family {
                Family::Float | Family::Double => Forms::Several,
                Family::Text if !is_exact => Forms::Several,
                Family::Decimal | Family::Time | Family::DateTime | Family::Timestamp => {
                    Forms::SeveralAsText
                }
                _ => Forms::One,
            },
            padded_to: None,
            native: Opaque::of(self),
        }
    }

    pub(crate) fn id(&self) -> String {
        let json = if self.is_json_text { " json" } else { "" };
        let collation = self.collation.as_deref().unwrap_or_default();
        format!("{} {collation}{json}", self.declared)
    }

    pub(crate) fn is_number(&self) -> bool {
        use Family::*;
        matches!(
            self.family,
            Integer { .. } | Decimal | Float | Double | Year
        )
    }

    pub(crate) fn has_date(&self) -> bool {
        use Family::*;
        matches!(self.family, Date | DateTime | Timestamp)
    }

    pub(crate) fn can_be_large(&self) -> bool {
        let is_long =
            ["mediumtext", "longtext", "mediumblob", "longblob"].contains(&self.name.as_str());
        is_long || matches!(self.family, Family::Json | Family::Geometry)
    }

    pub(crate) fn character_set(&self) -> Option<&str> {
        self.collation.as_deref()?.split('_').next()
    }

    /// The character set, if two of its values can have one form in UTF-8.
    pub(crate) fn lossy_character_set(&self) -> Option<&str> {
        self.character_set()
            .filter(|name| !original::is_faithful(name) && !self.is_numbered())
    }

    /// The server stores a number, which stands for labels.
    pub(crate) fn is_numbered(&self) -> bool {
        self.name == "enum" || self.name == "set"
    }
}

impl SqlType for MyType {
    type Value = Value;
    type Codec = (Codec, MyType);

    fn of(data_type: &DataType) -> Self {
        data_type.native.read().unwrap_or_default()
    }

    fn identifier(column: &str) -> String {
        identifier(column)
    }

    fn selection(&self, column: &str, budget: Option<usize>) -> Selection {
        let name = identifier(column);
        let value = original::sent(self, &name);
        let Some((size, budget)) = self.size(column).zip(budget) else {
            return Selection {
                value,
                checksum: None,
            };
        };
        Selection {
            value: format!("IF({size} > {budget}, NULL, {value})"),
            checksum: Some(format!("IF({size} > {budget}, CRC32({name}), NULL)")),
        }
    }

    fn size(&self, column: &str) -> Option<String> {
        let name = identifier(column);
        self.can_be_large().then(|| match self.family {
            // `LENGTH` would write the document out.
            Family::Json => format!("(JSON_STORAGE_SIZE({name}) - JSON_STORAGE_FREE({name}))"),
            _ => format!("LENGTH({name})"),
        })
    }

    fn codec(&self, conversion: &Conversion) -> Self::Codec {
        (Mapping::new(self, conversion).codec, self.clone())
    }

    #[inline]
    fn put((codec, _): &Self::Codec, out: &mut Vec<u8>, value: &Value) -> Result<(), Unfit> {
        codec.put(out, value)
    }

    #[inline]
    fn inexact((codec, column): &Self::Codec, value: &Value) -> Option<Inexact<Value>> {
        inexact::of(column, codec, value)
    }

    #[inline]
    fn is_null(value: &Value) -> bool {
        matches!(value, Value::NULL)
    }

    fn integer(value: &Value) -> Option<i64> {
        if let Value::Int(number) = value {
            Some(*number)
        } else {
            None
        }
    }

    fn digest(values: &[Value]) -> u64 {
        digest(values)
    }

    fn text<'a>(&self, value: &'a Value) -> Result<Cow<'a, str>, Unfit> {
        spelling::text(self, value)
    }

    fn value(&self, text: &str) -> Option<Value> {
        spelling::value(self, text)
    }

    fn sql(&self, text: &str) -> Option<String> {
        spelling::sql(self, text)
    }

    fn takes_truth_as_digit(&self) -> bool {
        self.is_number() || self.family == Family::Bit
    }

    /// A large value is indexed by a prefix. An `enum` sorts by number, and compares by label.
    fn has_ranges(&self) -> bool {
        use Family::*;
        let unordered = ["text", "blob", "json", "enum", "set"];
        let is_plain = !matches!(self.family, Float | Double | Bit | Geometry);
        is_plain && !unordered.iter().any(|kind| self.name.ends_with(kind))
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
        "tinyint" => Family::Integer { bytes: 1 },
        "smallint" => Family::Integer { bytes: 2 },
        "mediumint" => Family::Integer { bytes: 3 },
        "int" => Family::Integer { bytes: 4 },
        "bigint" => Family::Integer { bytes: 8 },
        "decimal" => Family::Decimal,
        "float" => Family::Float,
        "double" => Family::Double,
        "bit" => Family::Bit,
        "year" => Family::Year,
        "date" => Family::Date,
        "time" => Family::Time,
        "datetime" => Family::DateTime,
        "timestamp" => Family::Timestamp,
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set" => {
            Family::Text
        }
        "json" => Family::Json,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" => {
            Family::Binary
        }
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geometrycollection" | "geomcollection" => Family::Geometry,
        _ => Family::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::super::labels::labels;
    use super::*;

    #[test]
    fn a_declaration_gives_its_limits_and_labels() {
        let limits = |declared| {
            let it = MyType::parse(declared, None);
            (it.family, it.is_unsigned, it.length, it.scale)
        };
        assert_eq!(
            limits("decimal(65,30) unsigned zerofill"),
            (Family::Decimal, true, 65, 30)
        );
        assert_eq!(
            limits("datetime(3) /* mariadb-5.3 */"),
            (Family::DateTime, false, 3, 3)
        );
        assert_eq!(limits("enum('is unsigned')"), (Family::Text, false, 0, 0));
        assert_eq!(
            labels(&MyType::parse(r"enum('a''b','','c,\\d',''',''')", None)),
            ["a'b", "", r"c,\d", "','"]
        );
    }
}
