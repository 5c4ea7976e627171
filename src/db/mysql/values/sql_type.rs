//! A MySQL type as a [`SqlType`].

use std::borrow::Cow;

use mysql_async::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::Codec;
use super::mapping::Mapping;
use super::types::{Family, MyType};
use super::{inexact, spelling};
use crate::db::mysql::quote::identifier;
use crate::db::rowwise::{Inexact, Selection, SqlType};
use crate::event::unfit::Unfit;
use crate::plan::column::{Conversion, DataType};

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
        let value = self.sent(&name);
        let Some((size, budget)) = self.size(column).zip(budget) else { return Selection { value, checksum: None } };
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
        if let Value::Int(number) = value { Some(*number) } else { None }
    }

    fn digest(values: &[Value]) -> u64 {
        digest(values)
    }

    fn text<'a>(&self, value: &'a Value) -> Result<Cow<'a, str>, Unfit> {
        spelling::text(self, value)
    }

    fn sql(&self, text: &str) -> Option<String> {
        spelling::sql(self, text)
    }

    fn takes_truth_as_digit(&self) -> bool {
        self.is_number() || self.family == Family::Bit
    }

    /// Only a prefix of a large value is indexed. An `enum` is ordered by its number, and compared by its label.
    fn has_ranges(&self) -> bool {
        let is_plain = !matches!(self.family, Family::Float | Family::Double | Family::Bit | Family::Geometry);
        is_plain && !["text", "blob", "json", "enum", "set"].iter().any(|kind| self.name.ends_with(kind))
    }

    fn is_exactly(columns: &[(&str, &Self)], values: &[String]) -> String {
        spelling::is_exactly(columns, values)
    }

    fn is_one_of(columns: &[(&str, &Self)], keys: &[Vec<String>]) -> String {
        spelling::is_one_of(columns, keys)
    }
}

fn digest(values: &[Value]) -> u64 {
    values.iter().fold(0, |digest, value| {
        let hash = |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, digest.wrapping_add(kind));
        let time = |parts: [u32; 7]| hash(4, parts.map(u32::to_le_bytes).as_flattened());
        match *value {
            Value::NULL => hash(0, &[]),
            Value::Bytes(ref bytes) => hash(1, bytes),
            Value::Int(number) => hash(2, &number.to_le_bytes()),
            Value::UInt(number) => hash(2, &number.to_le_bytes()),
            Value::Float(number) => hash(3, &number.to_le_bytes()),
            Value::Double(number) => hash(3, &number.to_le_bytes()),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                time([year.into(), month.into(), day.into(), hour.into(), minute.into(), second.into(), micros])
            }
            Value::Time(is_negative, days, hours, minute, second, micros) => {
                time([0, is_negative.into(), days, hours.into(), minute.into(), second.into(), micros])
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_frozen() {
        let (date, time) = (Value::Date(2024, 2, 29, 1, 2, 3, 4), Value::Time(true, 1, 2, 3, 4, 5));
        let row = [
            Value::NULL,
            "a".into(),
            Value::Int(-1),
            Value::UInt(1),
            Value::Float(0.5),
            Value::Double(0.5),
            date,
            time,
        ];
        assert_eq!(digest(&row), 11_974_082_158_075_788_152);
    }
}
