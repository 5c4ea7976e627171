//! Fills serde types from a tree of values, the way people write them.
//!
//! The file and the rows of `config_table` both pass through here, so they take the same keys and
//! give the same messages. Unlike the stock deserializers this one never quotes a value in an
//! error, ignores case and spacing in named choices, and reads numbers and booleans from strings,
//! which is all that `${VAR}` can give.

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::error::Problem;

pub(super) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| {
        let innermost_first = error.path().iter().rev();
        innermost_first.fold(error.inner().clone(), |problem, segment| match segment {
            Segment::Map { key } => problem.under(key),
            Segment::Seq { index } => problem.in_item(*index),
            // A variant is a value, and values are not shown.
            Segment::Enum { .. } | Segment::Unknown => problem,
        })
    })
}

/// `text` in the form of named choices, such as `dead-letter`.
pub(super) fn as_choice(text: &str) -> String {
    text.trim().to_lowercase().replace(['_', ' '], "-")
}

struct Lenient<'a>(&'a Value);

impl Lenient<'_> {
    /// The text of a string, number or boolean, in lower case and without outer spaces.
    fn word(&self) -> String {
        let text = super::values::scalar_text(self.0).unwrap_or_default();
        text.trim().to_lowercase()
    }

    fn positive<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.word().parse() {
            Ok(0) | Err(_) => Err(Problem::new("expected a whole number, 1 or more")),
            Ok(number) => visitor.visit_u64(number),
        }
    }
}

impl IntoDeserializer<'_, Problem> for Lenient<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Lenient<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
            }
            Value::Object(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, value)| (key.as_str(), Lenient(value)));
                visitor.visit_map(MapDeserializer::new(entries))
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let flag = self.word().parse();
        visitor.visit_bool(flag.map_err(|_| Problem::new("expected true or false"))?)
    }

    // Every integer setting is a count of partitions, replicas, connections or events.
    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.positive(visitor)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.positive(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0 {
            Value::Array(_) => self.deserialize_any(visitor),
            Value::Object(_) => Err(Problem::new(
                "expected a list; give the heading double brackets, as in [[table]], or write [{ \
                 ... }]",
            )),
            _ => Err(Problem::new(
                "expected a list; write it in brackets, as in [\"a\", \"b\"]",
            )),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if self.0.is_object() {
            return self.deserialize_any(visitor);
        }
        let cause = format!("expected one section of keys, out of: {}", keys.join(", "));
        Err(Problem::new(cause))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if !self.0.is_string() {
            let cause = format!("expected one of: {}", choices.join(", "));
            return Err(Problem::new(cause));
        }
        visitor.visit_enum(StrDeserializer::new(&as_choice(&self.word())))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i64 u8 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map identifier ignored_any
    }
}
