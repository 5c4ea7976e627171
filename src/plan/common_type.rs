//! One published type for a column whose types differ between the sides. Pure.
//!
//! Invariant: the common type holds every value of both. So a read never cuts or rounds, and only
//! the write to the narrower side can refuse a value.

use std::sync::Arc;

use serde_json::json;

use super::agreement::OfferedColumn;
use super::column::{AvroType, DataType};

pub(super) struct CommonType {
    pub(super) published: AvroType,
    /// The type whose bytes both sides must give, if their own would give other bytes.
    pub(super) read_as: Option<Arc<DataType>>,
}

impl CommonType {
    /// `None` if the types are published alike already, or hold different kinds of value.
    pub(super) fn of(source: &OfferedColumn, peer: &OfferedColumn) -> Option<Self> {
        let has_one_schema = source.published.schema == peer.published.schema;
        if has_one_schema && sql_type(source) == sql_type(peer) {
            return None;
        }
        if has_one_schema && source.data_type.is_textual && peer.data_type.is_textual {
            return Some(Self::like(source));
        }
        let (ours, theirs) = (Digits::of(source)?, Digits::of(peer)?);
        let whole = ours.whole.max(theirs.whole);
        let Some(scale) = ours.scale.max(theirs.scale) else {
            return Some(Self::like(if ours.whole == whole { source } else { peer }));
        };
        if scale > 0 && (ours.scale.is_none() || theirs.scale.is_none()) {
            return None;
        }
        let finer = if ours.scale == Some(scale) {
            source
        } else {
            peer
        };
        let precision = whole + scale;
        let mut published = finer.published.clone();
        published.schema["precision"] = json!(precision);
        published.counterpart = Some(format!("numeric({precision},{scale})"));
        Some(Self {
            published,
            read_as: (ours.scale != theirs.scale).then(|| finer.data_type.clone()),
        })
    }

    fn like(column: &OfferedColumn) -> Self {
        let published = AvroType {
            counterpart: Some(sql_type(column).clone()),
            ..column.published.clone()
        };
        Self {
            published,
            read_as: None,
        }
    }
}

fn sql_type(column: &OfferedColumn) -> &String {
    let counterpart = column.published.counterpart.as_ref();
    counterpart.unwrap_or(&column.data_type.declared)
}

/// The size of an exact number.
struct Digits {
    whole: u64,
    /// `None` for an integer, which has other bytes than a decimal.
    scale: Option<u64>,
}

impl Digits {
    fn of(column: &OfferedColumn) -> Option<Self> {
        let schema = &column.published.schema;
        if schema["logicalType"] == "decimal" {
            let scale = schema["scale"].as_u64()?;
            return Some(Self {
                whole: schema["precision"].as_u64()?.checked_sub(scale)?,
                scale: Some(scale),
            });
        }
        let whole = match schema.as_str().or(schema["connect.type"].as_str())? {
            "int16" => 5,
            "int" => 10,
            "long" => 19,
            _ => return None,
        };
        Some(Self { whole, scale: None })
    }
}
