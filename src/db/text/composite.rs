//! Arrays, `hstore`s and geometries as text. Pure.

use serde_json::Value;

use super::TextFormat;
use super::number::put_text;
use crate::event::avro::{take_bytes, take_long, take_presence};

pub(super) fn put_geometry(out: &mut Vec<u8>, input: &mut &[u8], is_point: bool) -> Option<()> {
    if is_point {
        let _coordinates = input.split_off(..16)?;
        take_presence(input)?.then_some(())?;
    }
    let wkb = take_bytes(input)?;
    let system = if take_presence(input)? {
        take_long(input)? as u32
    } else {
        0
    };
    let system = hex::encode(system.to_le_bytes());
    put_text(out, format_args!("\\x{system}{}", hex::encode(wkb)));
    Some(())
}

pub(super) fn put_hstore(out: &mut Vec<u8>, json: &[u8]) -> Option<()> {
    let pairs: serde_json::Map<String, Value> = serde_json::from_slice(json).ok()?;
    for (place, (key, value)) in pairs.iter().enumerate() {
        out.extend_from_slice(if place == 0 { b"" } else { b", " });
        put_quoted(out, Some(key.as_bytes()));
        out.extend_from_slice(b"=>");
        put_quoted(out, value.as_str().map(str::as_bytes));
    }
    Some(())
}

pub(super) fn put_array(
    out: &mut Vec<u8>,
    input: &mut &[u8],
    item: &TextFormat,
    nullable: bool,
    delimiter: u8,
) -> Option<()> {
    let mut text = Vec::new();
    out.push(b'{');
    let start = out.len();
    while let count @ 1.. = usize::try_from(take_long(input)?).ok()? {
        for _ in 0..count {
            if out.len() > start {
                out.push(delimiter);
            }
            let is_present = !nullable || take_presence(input)?;
            text.clear();
            if is_present {
                item.put(&mut text, input)?;
            }
            put_quoted(out, is_present.then_some(&text));
        }
    }
    out.push(b'}');
    Some(())
}

/// An item of an array or an `hstore`.
pub(crate) fn put_quoted(out: &mut Vec<u8>, text: Option<&[u8]>) {
    let Some(text) = text else {
        return out.extend_from_slice(b"NULL");
    };
    out.push(b'"');
    for &byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}
