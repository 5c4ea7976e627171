//! Avro's binary primitives and Confluent's framing. Readers return `None` on malformed bytes and
//! never panic.

/// The branches of `["null", T]`, already encoded.
pub(crate) const NULL: u8 = 0;
pub(crate) const PRESENT: u8 = 2;

pub(crate) type SchemaId = u32;

#[inline]
pub(crate) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// A decimal, in the fewest two's-complement bytes.
#[inline]
pub(crate) fn put_unscaled(out: &mut Vec<u8>, unscaled: i128) {
    let redundant_bits = if unscaled < 0 { !unscaled } else { unscaled }.leading_zeros() - 1;
    put_bytes(out, &unscaled.to_be_bytes()[redundant_bits as usize / 8..]);
}

/// Writes the non-null branch of `["null", "long"]`.
#[inline]
pub(crate) fn put_some_long(out: &mut Vec<u8>, value: i64) {
    out.push(PRESENT);
    put_long(out, value);
}

#[inline]
pub(crate) fn take_long(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

#[inline]
pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_long(input)?).ok()?;
    input.split_off(..length)
}

/// Reads the branch of `["null", T]`: whether a `T` follows.
#[inline]
pub(crate) fn take_presence(input: &mut &[u8]) -> Option<bool> {
    match *input.split_off_first()? {
        NULL => Some(false),
        PRESENT => Some(true),
        _ => None,
    }
}

/// Empties `out`, and begins a Kafka key or value in it.
#[inline]
pub(crate) fn frame(out: &mut Vec<u8>, schema: SchemaId) {
    out.clear();
    out.push(0);
    out.extend_from_slice(&schema.to_be_bytes());
}

#[inline]
pub(crate) fn unframe(record: &[u8]) -> Option<(SchemaId, &[u8])> {
    let (id, datum) = record.strip_prefix(&[0])?.split_first_chunk()?;
    Some((SchemaId::from_be_bytes(*id), datum))
}

#[cfg(test)]
mod tests {
    use apache_avro::{Schema, writer::datum::GenericDatumWriter};

    use super::*;

    #[test]
    fn longs_match_the_reference_writer_and_read_back() {
        let writer = GenericDatumWriter::builder(&Schema::Long).build().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let samples = (0..2000).map(|_| random.i64(..) >> random.u32(0..64));
        for value in [0, -1, 63, 64, i64::MIN, i64::MAX]
            .into_iter()
            .chain(samples)
        {
            let mut ours = Vec::new();
            put_long(&mut ours, value);
            assert_eq!(ours, writer.write_value_to_vec(value).unwrap());
            assert_eq!(take_long(&mut &ours[..]), Some(value));
            assert_eq!(take_long(&mut &ours[..ours.len() - 1]), None);
        }
    }
}
