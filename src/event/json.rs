//! Avro as JSON that people can read: no union wrappers, decimals and times as text, bytes as hex.

use apache_avro::Schema;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use jiff::{SignedDuration, civil};
use num_bigint::BigInt;
use serde_json::{Value as Json, json};

use super::layout::Layout;
use super::wire::{JsonMember, JsonType};

/// Our schemas are flatter than this. Another's may contain itself.
const DEEPEST: u8 = 32;

/// Decodes the records of one schema.
pub(crate) struct Decoder {
    pub(super) schema: Schema,
    form: JsonType,
}

impl Decoder {
    /// `None` if it is no schema, or has a type that we never write.
    pub(crate) fn new(schema: &str) -> Option<Self> {
        let schema = Schema::parse_str(schema).ok()?;
        let resolved = ResolvedSchema::try_from(&schema).ok()?;
        let form = readable(&schema, resolved.get_names(), DEEPEST)?;
        Some(Self { schema, form })
    }

    /// Appends the JSON. `None` if the datum is malformed, and then a part may have been appended.
    pub(crate) fn put(&self, out: &mut Vec<u8>, mut datum: &[u8]) -> Option<()> {
        self.form.put(out, &mut datum)
    }

    pub(crate) fn decode(&self, datum: &[u8]) -> Option<Json> {
        let mut text = Vec::new();
        self.put(&mut text, datum)?;
        serde_json::from_slice(&text).ok()
    }

    /// For a row's decoder: an image, with each original's text in place of the published value.
    pub(crate) fn decode_image(&self, layout: &Layout, image: &[u8]) -> Option<Json> {
        let (row, originals) = layout.split(image);
        let mut shown = self.decode(row)?;
        for (field, original) in originals {
            *shown.get_mut(&layout.fields.get(field)?.name)? = json!(original.text);
        }
        Some(shown)
    }
}

fn readable(schema: &Schema, named: &NamesRef, depth: u8) -> Option<JsonType> {
    let inner = |schema| readable(schema, named, depth.checked_sub(1)?);
    let timestamp = |unit, is_utc| JsonType::Timestamp { unit, is_utc };
    Some(match schema {
        Schema::Boolean => JsonType::Boolean,
        Schema::Int | Schema::Long => JsonType::Integer,
        Schema::Float => JsonType::Float,
        Schema::Double => JsonType::Double,
        Schema::String | Schema::Uuid(_) => JsonType::Text,
        Schema::Bytes => JsonType::Hex,
        Schema::Decimal(decimal) => JsonType::Decimal {
            scale: decimal.scale,
        },
        Schema::Date => JsonType::Date,
        Schema::TimeMillis => JsonType::Time { unit: 1000 },
        Schema::TimeMicros => JsonType::Time { unit: 1 },
        Schema::TimestampMillis => timestamp(1000, true),
        Schema::TimestampMicros => timestamp(1, true),
        Schema::LocalTimestampMillis => timestamp(1000, false),
        Schema::LocalTimestampMicros => timestamp(1, false),
        Schema::Ref { name } => inner(named.get(name)?)?,
        Schema::Array(array) => JsonType::Array(inner(&array.items)?.into()),
        Schema::Union(union) => match union.variants() {
            [Schema::Null, present] => JsonType::Optional(inner(present)?.into()),
            [present, Schema::Null] => JsonType::NullLast(inner(present)?.into()),
            _ => return None,
        },
        Schema::Record(record) => {
            let fields = record.fields.iter();
            let members = fields.map(|it| Some(JsonMember::new(&it.name, inner(&it.schema)?)));
            JsonType::Object(members.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// The wall-clock time this many microseconds after 1970 began.
pub(crate) fn micros(count: i64) -> civil::DateTime {
    let epoch = civil::date(1970, 1, 1).at(0, 0, 0, 0);
    epoch.saturating_add(SignedDuration::from_micros(count))
}

pub(crate) fn decimal_text(unscaled: &BigInt, scale: usize) -> String {
    let is_negative = unscaled.sign() == num_bigint::Sign::Minus;
    let sign = if is_negative { "-" } else { "" };
    let digits = unscaled.magnitude().to_string();
    let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + &digits;
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    if scale == 0 {
        format!("{sign}{whole}")
    } else {
        format!("{sign}{whole}.{fraction}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_their_scale() {
        let text = |unscaled: i64, scale| decimal_text(&unscaled.into(), scale);
        let texts = [text(-5, 3), text(1250, 2), text(0, 2), text(7, 0)];
        assert_eq!(texts, ["-0.005", "12.50", "0.00", "7"]);
    }

    #[test]
    fn a_schema_that_we_could_not_have_written_is_refused() {
        let record = |kind: &str| {
            format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{kind}}}]}}"#)
        };
        let decoder = Decoder::new(&record(r#"["null","bytes"]"#)).unwrap();
        assert_eq!(decoder.decode(&[2, 2, 0xfe]), Some(json!({"a": "fe"})));
        assert_eq!(decoder.decode(&[2, 4, 0xfe]), None);
        let map = r#"{"type":"map","values":"int"}"#;
        for foreign in [r#"["null","R"]"#, r#"["int","string"]"#, map] {
            assert!(Decoder::new(&record(foreign)).is_none(), "{foreign}");
        }
    }

    #[test]
    fn the_stand_ins_for_infinity_can_be_shown() {
        let shown = |count| micros(count).to_string();
        assert_eq!(shown(253_402_300_799_999_999), "9999-12-31T23:59:59.999999");
        assert_eq!(shown(-62_135_596_800_000_000), "0001-01-01T00:00:00");
    }
}
