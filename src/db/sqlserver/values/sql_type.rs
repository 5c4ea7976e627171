//! A SQL Server type as a [`SqlType`].

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::Codec;
use super::mapping::Mapping;
use super::types::{Family, MsType};
use super::{Value, original, spelling};
use crate::db::rowwise::{Inexact, Selection, SqlType};
use crate::db::sqlserver::quote::identifier;
use crate::event::unfit::Unfit;
use crate::plan::column::{Conversion, DataType};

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
        let Some((size, budget)) = self.size(column).zip(budget) else { return Selection { value, checksum: None } };
        Selection {
            checksum: Some(format!("CASE WHEN {size} > {budget} THEN {size} END")),
            value: self.only_if(&format!("{size} <= {budget}"), &value),
        }
    }

    fn size(&self, column: &str) -> Option<String> {
        self.is_large.then(|| format!("CAST(DATALENGTH({}) AS bigint)", self.plain(&identifier(column))))
    }

    /// Without the cast, Babelfish sends wide text as narrow.
    fn only_if(&self, condition: &str, value: &str) -> String {
        let unlimited = if self.family == Family::Binary { "varbinary" } else { "nvarchar" };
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
            let hash = |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, digest.wrapping_add(kind));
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
        matches!(self.family, Family::Bit | Family::Integer { .. } | Family::Decimal)
    }

    fn has_ranges(&self) -> bool {
        let is_plain = !matches!(self.family, Family::Real | Family::Float | Family::Printable | Family::Variant);
        let has_exact_bounds = !self.is_large && !self.is_double_byte();
        is_plain && has_exact_bounds && (self.family != Family::Binary || self.name.ends_with("binary"))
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_frozen() {
        assert_eq!(
            MsType::digest(&[Value::Null, Value::Bytes(vec![1]), Value::Int(-1), Value::Float(0.5)]),
            12_698_542_897_822_350_825
        );
    }
}
