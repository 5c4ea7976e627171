//! A detail's key in a form whose bytes sort as people expect. Pure.
//!
//! Invariant: rows with different keys get different bytes. Numbers sort by value, whatever their
//! form in Avro, and texts by their bytes.

use xxhash_rust::xxh3::xxh3_128;

use crate::event::avro::take_bytes;
use crate::event::key;
use crate::event::layout::{Field, Wire};
use crate::event::original::Cell;
use crate::plan::Column;
use crate::plan::document::Member;

/// Fills `out`. Rows without a key are in an order that depends only on their `record`.
#[inline]
pub(super) fn write_order(out: &mut Vec<u8>, member: &Member, cells: &[Cell], record: &[u8]) {
    out.clear();
    if member.order.is_empty() {
        out.extend(xxh3_128(record).to_be_bytes());
    }
    let reader = &member.reader;
    for &place in &member.order {
        let field = &reader.output.value.layout.fields[place];
        let value = cells.get(place).and_then(|it| it.value).unwrap_or_default();
        if !matches!(field.wire, Wire::Int | Wire::Long) {
            put_magnitude(out, &reader.row.columns[place], field, value);
        }
        key::push(out, &field.wire, value);
    }
}

/// What comes before the value's own bytes, and decides wherever those would mislead.
fn put_magnitude(
    out: &mut Vec<u8>,
    column: &Column,
    field: &Field,
    mut value: &[u8],
) -> Option<()> {
    let number = match field.wire {
        Wire::Float => f32::from_le_bytes(*value.first_chunk()?).into(),
        Wire::Double => f64::from_le_bytes(*value.first_chunk()?),
        // Among decimals of one sign and length, the bytes are in order.
        Wire::Bytes if field.avro["logicalType"] == "decimal" => {
            let unscaled = take_bytes(&mut value)?;
            let sign = if *unscaled.first()? < 0x80 { 1.0 } else { -1.0 };
            sign * unscaled.len() as f64
        }
        Wire::String if !column.data_type.is_textual && !field.hashed => {
            let text = str::from_utf8(take_bytes(&mut value)?).ok()?;
            text.parse().unwrap_or(f64::NAN)
        }
        _ => return None,
    };
    let bits = number.to_bits();
    let sortable = if number.is_sign_negative() {
        !bits
    } else {
        bits | 1 << 63
    };
    out.extend(sortable.to_be_bytes());
    Some(())
}
