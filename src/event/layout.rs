//! The shape of an encoded key or row, read from its Avro schema.
//!
//! A layout comes from the schema's text alone, so that bytes published long ago can be cut into
//! fields without the table that they came from.

use std::collections::HashMap;

use serde_json::Value;

use super::avro;
use super::schema::{self, COLUMN_ATTRIBUTE, HASHED_ATTRIBUTE, TYPE_ATTRIBUTE};
use super::source_block::SourceBlock;

/// How a value is laid out in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Wire {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Optional(Box<Wire>),
    Array(Box<Wire>),
    Record(Vec<Wire>),
}

impl Wire {
    /// Cuts one value off the front of `input`.
    #[inline]
    pub(crate) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let start = *input;
        match self {
            Self::Boolean => drop(input.split_off(..1)?),
            Self::Float => drop(input.split_off(..4)?),
            Self::Double => drop(input.split_off(..8)?),
            Self::Int | Self::Long => drop(avro::take_long(input)?),
            Self::Bytes | Self::String => drop(avro::take_bytes(input)?),
            Self::Optional(_) | Self::Array(_) | Self::Record(_) => self.skip_nested(input)?,
        }
        Some(&start[..start.len() - input.len()])
    }

    fn skip_nested(&self, input: &mut &[u8]) -> Option<()> {
        match self {
            Self::Optional(inner) if avro::take_presence(input)? => drop(inner.take(input)?),
            Self::Array(item) => {
                while let count @ 1.. = usize::try_from(avro::take_long(input)?).ok()? {
                    (0..count).try_for_each(|_| item.take(input).map(drop))?;
                }
            }
            Self::Record(fields) => fields
                .iter()
                .try_for_each(|field| field.take(input).map(drop))?,
            _ => {}
        }
        Some(())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Field {
    /// The name in Avro.
    pub(crate) name: String,
    /// The name in the database.
    pub(crate) column: String,
    /// The column's type in the database, where the field holds that type's values.
    pub(crate) sql_type: Option<String>,
    pub(crate) nullable: bool,
    pub(crate) wire: Wire,
    /// The Avro type inside the union, with a reference by name replaced by its definition.
    pub(crate) avro: Value,
    pub(crate) hashed: bool,
}

impl Field {
    /// The field's value without its union branch; `Some(None)` is NULL.
    #[inline]
    pub(crate) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
        if self.nullable && !avro::take_presence(input)? {
            return Some(None);
        }
        self.wire.take(input).map(Some)
    }

    /// For a field of a document that holds another table's row, or a list of them: that row.
    pub(crate) fn nested(&self) -> Option<Layout> {
        Layout::of_record(schema::nested_row(&self.avro)?)
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.wire, Wire::Array(_))
    }

    /// What the bytes count, beyond their wire type. Equal bytes in other units are other values.
    pub(crate) fn unit(&self) -> Option<String> {
        let item = match &self.avro["items"] {
            Value::Null => &self.avro,
            Value::Array(branches) => branches.last()?,
            item => item,
        };
        if schema::nested_row(item).is_some() || item == "string" || item["type"] == "string" {
            return None;
        }
        match (item["logicalType"].as_str(), item["connect.name"].as_str()) {
            (Some("decimal"), _) => Some(format!("decimal of scale {}", item["scale"])),
            (logical, named) => logical.or(named).map(str::to_owned),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Layout {
    pub(crate) fields: Vec<Field>,
    /// The form of `source` in the envelope around the row.
    pub(crate) source_block: SourceBlock,
}

impl Layout {
    /// The layout of a key schema. `None` if the schema is not of a form that we write.
    pub(crate) fn of_key(schema: &str) -> Option<Self> {
        Self::of_record(&serde_json::from_str(schema).ok()?)
    }

    /// The layout of the row in a value schema, flat or an envelope. `None` if the schema is not of
    /// a form that we write.
    pub(crate) fn of_row(schema: &str) -> Option<Self> {
        let value = serde_json::from_str(schema).ok()?;
        Some(Self {
            source_block: SourceBlock::of(&value),
            ..Self::of_record(schema::row_of(&value)?)?
        })
    }

    fn of_record(record: &Value) -> Option<Self> {
        let mut defined = HashMap::new();
        let fields = record["fields"].as_array()?.iter().map(|field| {
            let name = field["name"].as_str()?;
            let inner = optional(&field["type"]);
            let avro = inline(inner.unwrap_or(&field["type"]), &mut defined);
            Some(Field {
                name: name.to_owned(),
                column: field[COLUMN_ATTRIBUTE].as_str().unwrap_or(name).to_owned(),
                sql_type: field[TYPE_ATTRIBUTE].as_str().map(str::to_owned),
                nullable: inner.is_some(),
                wire: wire(&avro)?,
                avro,
                hashed: field[HASHED_ATTRIBUTE] == true,
            })
        });
        Some(Self {
            fields: fields.collect::<Option<_>>()?,
            ..Self::default()
        })
    }

    /// Cuts one row off the front of `input`.
    pub(crate) fn take<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let start = *input;
        for field in &self.fields {
            field.take(input)?;
        }
        Some(&start[..start.len() - input.len()])
    }

    /// Each field's published value in a row or an image, `None` for NULL. The list ends early if
    /// the row is malformed.
    pub(crate) fn values<'a>(
        &'a self,
        mut row: &'a [u8],
    ) -> impl Iterator<Item = Option<&'a [u8]>> {
        self.fields
            .iter()
            .map_while(move |field| field.take(&mut row))
    }

    pub(crate) fn is_document(&self) -> bool {
        let mut fields = self.fields.iter();
        fields.any(|field| schema::nested_row(&field.avro).is_some())
    }

    /// For comparing columns: each nested row's fields follow the field that holds it, named by
    /// their paths. That field itself only says whether it is a list.
    pub(crate) fn with_nested_columns(&self) -> Self {
        let mut fields = Vec::new();
        for field in &self.fields {
            let Some(row) = field.nested() else {
                fields.push(field.clone());
                continue;
            };
            let mut wire = Wire::Record(Vec::new());
            if field.is_list() {
                wire = Wire::Array(wire.into());
            }
            fields.push(Field {
                avro: field.avro["type"].clone(),
                wire,
                ..field.clone()
            });
            let within = |inner: Field| Field {
                column: format!("{}.{}", field.column, inner.column),
                ..inner
            };
            fields.extend(row.with_nested_columns().fields.into_iter().map(within));
        }
        Self { fields, ..*self }
    }

    /// With `key = "all"` no field is required, and the key only tells copies of a row apart.
    pub(crate) fn is_keyless(&self) -> bool {
        self.fields.iter().all(|field| field.nullable)
    }

    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.column == column)
    }
}

/// The `T` of `["null", T]`.
pub(super) fn optional(schema: &Value) -> Option<&Value> {
    match schema.as_array()?.as_slice() {
        [null, inner] if null == "null" => Some(inner),
        _ => None,
    }
}

/// Replaces references to records by their definitions, so that each field's type stands alone.
fn inline(schema: &Value, defined: &mut HashMap<String, Value>) -> Value {
    if let Some(known) = schema.as_str().and_then(|name| defined.get(name)) {
        return known.clone();
    }
    let mut whole = schema.clone();
    for inner in schema::inner_types(&mut whole) {
        *inner = inline(inner, defined);
    }
    if let Some(name) = schema::full_name(schema) {
        defined.insert(name, whole.clone());
    }
    whole
}

fn wire(schema: &Value) -> Option<Wire> {
    if schema.is_array() {
        return Some(Wire::Optional(Box::new(wire(optional(schema)?)?)));
    }
    Some(match schema.as_str().or(schema["type"].as_str())? {
        "boolean" => Wire::Boolean,
        "int" => Wire::Int,
        "long" => Wire::Long,
        "float" => Wire::Float,
        "double" => Wire::Double,
        "bytes" => Wire::Bytes,
        "string" => Wire::String,
        "array" => Wire::Array(Box::new(wire(&schema["items"])?)),
        "record" => {
            let fields = schema["fields"].as_array().filter(|all| !all.is_empty())?;
            let wires = fields.iter().map(|field| wire(&field["type"]));
            Wire::Record(wires.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
