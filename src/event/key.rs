//! Sort keys: the mirror's form of a row's key. Part of the state directory's format.
//!
//! Invariant: sort keys and Avro keys map one to one. Integers and strings sort in their natural
//! order (strings by bytes, never by the server's collation), so most tables arrive from the
//! database already sorted.

use super::avro;
use super::layout::{Layout, Wire};

/// The longest key that we accept, in bytes.
pub(crate) const MAX_BYTES: usize = 16 * 1024;
/// Room that spares most keys a second allocation.
pub(crate) const USUAL_BYTES: usize = 64;

/// Appends one Avro value. `int` and `long` give the same bytes, so a reference may join the two.
#[inline]
pub(crate) fn push(out: &mut Vec<u8>, wire: &Wire, mut value: &[u8]) -> Option<()> {
    match wire {
        Wire::Int | Wire::Long => push_integer(out, avro::take_long(&mut value)?),
        Wire::Bytes | Wire::String => push_terminated(out, avro::take_bytes(&mut value)?),
        _ => push_terminated(out, value),
    }
    Some(())
}

/// A byte that holds sign and length, then the significant bytes, most significant first.
#[inline]
pub(crate) fn push_integer(out: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let length = 8 - magnitude.leading_zeros() as u8 / 8;
    out.push(if value < 0 {
        0x7f - length
    } else {
        0x80 + length
    });
    out.extend_from_slice(&value.to_be_bytes()[8 - usize::from(length)..]);
}

/// Zero ends the value, so zero and one inside it are written as (1, 1) and (1, 2).
pub(crate) fn push_terminated(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.iter().fold(true, |plain, &byte| plain & (byte > 1)) {
        out.extend_from_slice(bytes);
    } else {
        for &byte in bytes {
            if byte > 1 {
                out.push(byte)
            } else {
                out.extend([1, byte + 1])
            }
        }
    }
    out.push(0);
}

/// Appends the sort key of an Avro key. `None` if the bytes are not exactly one such key.
pub(crate) fn from_avro(out: &mut Vec<u8>, layout: &Layout, mut datum: &[u8]) -> Option<()> {
    for field in &layout.fields {
        push(out, &field.wire, field.take(&mut datum)??)?;
    }
    datum.is_empty().then_some(())
}

/// Appends the Avro key of a sort key.
pub(crate) fn to_avro(out: &mut Vec<u8>, layout: &Layout, mut key: &[u8]) -> Option<()> {
    for field in &layout.fields {
        match field.wire {
            Wire::Int | Wire::Long => avro::put_long(out, take_integer(&mut key)?),
            Wire::Bytes | Wire::String => avro::put_bytes(out, &take_terminated(&mut key)?),
            _ => out.extend_from_slice(&take_terminated(&mut key)?),
        }
    }
    Some(())
}

/// The start of a sort key that holds these fields.
#[inline]
pub(crate) fn prefix<'a>(layout: &Layout, key: &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = key;
    for field in &layout.fields {
        match field.wire {
            Wire::Int | Wire::Long => drop(take_integer(&mut rest)?),
            _ => drop(take_terminated(&mut rest)?),
        }
    }
    Some(&key[..key.len() - rest.len()])
}

fn take_integer(key: &mut &[u8]) -> Option<i64> {
    let head = *key.split_off_first()?;
    let (length, sign) = if head < 0x80 {
        (0x7f - head, -1)
    } else {
        (head - 0x80, 0)
    };
    let bytes = key.split_off(..usize::from(length))?;
    Some(
        bytes
            .iter()
            .fold(sign, |value, &byte| value << 8 | i64::from(byte)),
    )
}

fn take_terminated<'a>(key: &mut &'a [u8]) -> Option<std::borrow::Cow<'a, [u8]>> {
    let escaped = key.split_off(..key.iter().position(|&byte| byte == 0)?)?;
    key.split_off_first();
    if !escaped.contains(&1) {
        return Some(escaped.into());
    }
    let mut bytes = escaped.iter();
    let mut plain = Vec::new();
    while let Some(&byte) = bytes.next() {
        plain.push(if byte == 1 { bytes.next()? - 1 } else { byte });
    }
    Some(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sort_keys_keep_order_and_map_back() {
        let schema =
            r#"{"fields": [{"name": "a", "type": "bytes"}, {"name": "b", "type": "long"}]}"#;
        let layout = Layout::of_key(schema).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let mut keys: Vec<_> = (0..5000)
            .map(|_| {
                let text: Vec<u8> = (0..random.usize(0..3))
                    .map(|_| [0, 1, 2, 255][random.usize(0..4)])
                    .collect();
                let number = random.i64(..) >> random.u32(0..64);
                let mut datum = Vec::new();
                let mut key = Vec::new();
                let mut back = Vec::new();
                avro::put_bytes(&mut datum, &text);
                avro::put_long(&mut datum, number);
                from_avro(&mut key, &layout, &datum).unwrap();
                to_avro(&mut back, &layout, &key).unwrap();
                assert_eq!(back, datum);
                (key, (text, number))
            })
            .collect();
        keys.sort();
        assert!(
            keys.windows(2)
                .all(|pair| pair[0].0.cmp(&pair[1].0) == pair[0].1.cmp(&pair[1].1))
        );
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let mut key = Vec::new();
        [0, 300, -2]
            .into_iter()
            .for_each(|value| push_integer(&mut key, value));
        push_terminated(&mut key, b"a\0");
        assert_eq!(key, [0x80, 0x82, 1, 44, 0x7e, 0xfe, b'a', 1, 1, 0]);
    }
}
