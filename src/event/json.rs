//! Avro as JSON that people can read: no union wrappers, decimals and times as text, bytes as hex.

use std::collections::HashMap;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::{Schema, types::Value};
use jiff::{SignedDuration, civil};
use num_bigint::BigInt;
use serde_json::{Value as Json, json};

use super::layout::Layout;

/// Decodes the records of one schema.
pub(crate) struct Decoder {
    pub(super) schema: Schema,
    named: HashMap<Name, Schema>,
}

impl Decoder {
    pub(crate) fn new(schema: &str) -> Result<Self, apache_avro::Error> {
        let schema = Schema::parse_str(schema)?;
        let resolved = ResolvedSchema::try_from(&schema)?;
        let mut named = HashMap::new();
        for (name, &schema) in resolved.get_names() {
            named.insert(name.clone(), schema.clone());
        }
        Ok(Self { schema, named })
    }

    pub(crate) fn decode(&self, mut datum: &[u8]) -> Result<Json, apache_avro::Error> {
        let value = GenericDatumReader::builder(&self.schema)
            .build()?
            .read_value(&mut datum)?;
        Ok(self.render(value, &self.schema))
    }

    /// For a row's decoder: an image, with each original's text in place of the published value.
    pub(crate) fn decode_image(&self, layout: &Layout, image: &[u8]) -> Option<Json> {
        let (row, originals) = layout.split(image);
        let mut shown = self.decode(row).ok()?;
        for (field, original) in originals {
            *shown.get_mut(&layout.fields.get(field)?.name)? = json!(original.text);
        }
        Some(shown)
    }

    fn render(&self, value: Value, schema: &Schema) -> Json {
        let day = |days| since_epoch(SignedDuration::from_hours(24 * i64::from(days)));
        match (value, schema) {
            (value, Schema::Ref { name }) => {
                self.render(value, self.named.get(name).unwrap_or(&Schema::Null))
            }
            (Value::Union(branch, value), Schema::Union(union)) => {
                self.render(*value, &union.variants()[branch as usize])
            }
            (Value::Array(items), Schema::Array(array)) => items
                .into_iter()
                .map(|item| self.render(item, &array.items))
                .collect(),
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.into_iter().zip(&record.fields);
                fields
                    .map(|((name, value), field)| (name, self.render(value, &field.schema)))
                    .collect()
            }
            (Value::Decimal(unscaled), Schema::Decimal(decimal)) => {
                json!(decimal_text(&unscaled.into(), decimal.scale))
            }
            (Value::Bytes(bytes), _) => json!(hex::encode(bytes)),
            (Value::Float(number), _) => float(number.to_string()),
            (Value::Double(number), _) => float(number.to_string()),
            (Value::Date(days), _) => json!(day(days).date().to_string()),
            (Value::TimeMillis(time), _) => json!(millis(time.into()).time().to_string()),
            (Value::TimeMicros(time), _) => json!(micros(time).time().to_string()),
            (Value::TimestampMillis(at), _) => json!(format!("{}Z", millis(at))),
            (Value::TimestampMicros(at), _) => json!(format!("{}Z", micros(at))),
            (Value::LocalTimestampMillis(at), _) => json!(millis(at).to_string()),
            (Value::LocalTimestampMicros(at), _) => json!(micros(at).to_string()),
            (value, _) => Json::try_from(value).unwrap_or_else(|cause| json!(cause.to_string())),
        }
    }
}

/// JSON has no NaN or infinity, so those stay text.
fn float(shortest: String) -> Json {
    match shortest.parse().ok().and_then(serde_json::Number::from_f64) {
        Some(number) => Json::Number(number),
        None => json!(shortest.replace("inf", "Infinity")),
    }
}

fn since_epoch(elapsed: SignedDuration) -> civil::DateTime {
    civil::date(1970, 1, 1)
        .at(0, 0, 0, 0)
        .saturating_add(elapsed)
}

fn millis(count: i64) -> civil::DateTime {
    since_epoch(SignedDuration::from_millis(count))
}

/// The wall-clock time this many microseconds after 1970 began.
pub(crate) fn micros(count: i64) -> civil::DateTime {
    since_epoch(SignedDuration::from_micros(count))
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
    fn the_stand_ins_for_infinity_can_be_shown() {
        let shown = |count| micros(count).to_string();
        assert_eq!(shown(253_402_300_799_999_999), "9999-12-31T23:59:59.999999");
        assert_eq!(shown(-62_135_596_800_000_000), "0001-01-01T00:00:00");
    }
}
