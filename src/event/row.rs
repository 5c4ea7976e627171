//! One row of binary `COPY`, as an Avro image and a sort key. It allocates nothing for a row that fits its buffers.

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::avro::{NULL, PRESENT};
use super::key;
use super::layout::Layout;
use super::value::{Codec, Unfit, take_value};

/// What tells a table's rows apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Identity {
    /// The fields at these positions.
    Columns(Vec<usize>),
    /// The whole row. Its key is a digest, to which the diff adds the number of the copy.
    WholeRow,
}

/// Why a row has no image. Fields are named by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The key is still known, unless the field is part of it.
    Unfit {
        field: usize,
        cause: Unfit,
        keyed: bool,
    },
    NullKey {
        field: usize,
    },
    LongKey,
}

/// Stands in a row for a value that cannot be published: a length that `COPY` never writes, and then a digest.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Refusal {
    TooLarge = -2,
    NotUtf8 = -3,
}

impl Refusal {
    pub(crate) fn put(self, row: &mut Vec<u8>, digest: &[u8; 8]) {
        row.extend_from_slice(&(self as i32).to_be_bytes());
        row.extend_from_slice(digest);
    }

    /// The cause, if `value` starts with a refusal.
    #[inline]
    fn cause(value: &[u8]) -> Option<Unfit> {
        match i32::from_be_bytes(*value.first_chunk()?) {
            length if length == Self::TooLarge as i32 => Some(Unfit::TooLarge),
            length if length == Self::NotUtf8 as i32 => Some(Unfit::NotUtf8),
            _ => None,
        }
    }
}

pub(crate) struct RowEncoder<'a> {
    layout: &'a Layout,
    identity: &'a Identity,
    /// The position and codec of each field that the server sends, in the order sent.
    sent: Vec<(usize, &'a Codec)>,
    spans: Vec<Range<usize>>,
    pub(crate) image: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl<'a> RowEncoder<'a> {
    pub(crate) fn new(layout: &'a Layout, identity: &'a Identity, sent: Vec<(usize, &'a Codec)>) -> Self {
        Self { layout, identity, sent, spans: vec![0..0; layout.fields.len()], image: Vec::new(), key: Vec::new() }
    }

    /// Fills `image` and `key` from the front of `row`, leaving in it whatever else the query selected.
    pub(crate) fn encode(&mut self, row: &mut &[u8]) -> Result<(), Fault> {
        self.image.clear();
        self.key.clear();
        let mut unfit = None;
        for &(field, codec) in &self.sent {
            let nullable = self.layout.fields[field].nullable;
            let keyless = |cause| Fault::Unfit { field, cause, keyed: false };
            let value = *row;
            let written = match take_value(row).map_err(keyless)? {
                Some(raw) => {
                    if nullable {
                        self.image.push(PRESENT);
                    }
                    let start = self.image.len();
                    codec.put(&mut self.image, raw).map(|()| start..self.image.len())
                }
                None => match Refusal::cause(value) {
                    Some(cause) => {
                        let _digest = row.split_off(..8);
                        Err(cause)
                    }
                    None if nullable => {
                        self.image.push(NULL);
                        Ok(0..0)
                    }
                    None => return Err(Fault::NullKey { field }),
                },
            };
            match written {
                Ok(span) => self.spans[field] = span,
                // Go on to the key's fields, so that the row can be named.
                Err(cause) if nullable && *self.identity != Identity::WholeRow => {
                    unfit.get_or_insert(Fault::Unfit { field, cause, keyed: true });
                }
                Err(cause) => return Err(keyless(cause)),
            }
        }
        self.make_key()?;
        unfit.map_or(Ok(()), Err)
    }

    fn make_key(&mut self) -> Result<(), Fault> {
        let value = |field: usize| &self.image[self.spans[field].clone()];
        match self.identity {
            Identity::Columns(fields) => {
                for &field in fields {
                    key::push(&mut self.key, &self.layout.fields[field].wire, value(field)).ok_or(Fault::Unfit {
                        field,
                        cause: Unfit::Malformed,
                        keyed: false,
                    })?;
                }
            }
            Identity::WholeRow => {
                // NULLs are left out, so that adding an empty column changes no key.
                let mut digest = Xxh3::new();
                for (index, field) in
                    self.layout.fields.iter().enumerate().filter(|(index, _)| !value(*index).is_empty())
                {
                    digest.update(&xxh3_64(field.column.as_bytes()).to_le_bytes());
                    digest.update(value(index));
                }
                key::push_terminated(&mut self.key, hex::encode(digest.digest128().to_be_bytes()).as_bytes());
            }
        }
        if self.key.len() > key::MAX_BYTES { Err(Fault::LongKey) } else { Ok(()) }
    }
}

/// Reads a boolean that a query selected after the row's own columns.
pub(crate) fn take_flag(row: &mut &[u8]) -> bool {
    take_value(row) == Ok(Some(&[1]))
}

/// Reads a transaction id that a query selected after the row's own columns.
pub(crate) fn take_xid(row: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(take_value(row).ok()??.try_into().ok()?))
}
