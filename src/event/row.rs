//! Builds a row's Avro image and its sort key. It allocates nothing for a row that fits.

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::avro::{NULL, PRESENT};
use super::key;
use super::layout::Layout;
use super::original::{Original, OriginalsWriter};
use super::unfit::Unfit;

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

/// Takes a row's values in the order of their fields. A read of keys gives only the key's.
pub(crate) struct RowBuilder<'a> {
    layout: &'a Layout,
    identity: &'a Identity,
    /// Where each field's value lies in `image`.
    spans: Vec<Range<usize>>,
    /// The row's first unfit value outside the key.
    unfit: Option<Fault>,
    originals: OriginalsWriter,
    pub(crate) image: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl<'a> RowBuilder<'a> {
    pub(crate) fn new(layout: &'a Layout, identity: &'a Identity) -> Self {
        Self {
            layout,
            identity,
            spans: vec![0..0; layout.fields.len()],
            unfit: None,
            originals: OriginalsWriter::default(),
            image: Vec::new(),
            key: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn start(&mut self) {
        self.image.clear();
        self.key.clear();
        self.originals.clear();
        self.unfit = None;
    }

    /// `write` appends the value in Avro.
    #[inline]
    pub(crate) fn put(
        &mut self,
        field: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Unfit>,
    ) -> Result<(), Fault> {
        let nullable = self.layout.fields[field].nullable;
        if nullable {
            self.image.push(PRESENT);
        }
        let start = self.image.len();
        match write(&mut self.image) {
            Ok(()) => self.spans[field] = start..self.image.len(),
            Err(cause) => {
                let keyed = nullable && *self.identity != Identity::WholeRow;
                let fault = Fault::Unfit {
                    field,
                    cause,
                    keyed,
                };
                if !keyed {
                    return Err(fault);
                }
                // Go on to the key's fields, so that the row can be named.
                self.unfit.get_or_insert(fault);
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn put_null(&mut self, field: usize) -> Result<(), Fault> {
        if !self.layout.fields[field].nullable {
            return Err(Fault::NullKey { field });
        }
        self.image.push(NULL);
        self.spans[field] = 0..0;
        Ok(())
    }

    /// For the field that was put last, if what was put is only the nearest ordinary value.
    pub(crate) fn keep_original(&mut self, field: usize, original: Original) {
        // The original would give away what the hash hides.
        if !self.layout.fields[field].hashed {
            self.originals.push(field, original);
        }
    }

    /// Completes `image`, and fills `key`.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<(), Fault> {
        self.make_key()?;
        self.originals.append_to(&mut self.image);
        self.unfit.map_or(Ok(()), Err)
    }

    fn make_key(&mut self) -> Result<(), Fault> {
        let value = |field: usize| &self.image[self.spans[field].clone()];
        match self.identity {
            Identity::Columns(fields) => {
                for &field in fields {
                    let wire = &self.layout.fields[field].wire;
                    if key::push(&mut self.key, wire, value(field)).is_none() {
                        return Err(Fault::Unfit {
                            field,
                            cause: Unfit::Malformed,
                            keyed: false,
                        });
                    }
                }
            }
            Identity::WholeRow => {
                let column_hash = |field: usize| {
                    xxh3_64(self.layout.fields[field].column.as_bytes()).to_le_bytes()
                };
                let mut digest = Xxh3::new();
                for field in 0..self.spans.len() {
                    // NULLs are left out, so that adding an empty column changes no key.
                    if !value(field).is_empty() {
                        digest.update(&column_hash(field));
                        digest.update(value(field));
                    }
                }
                for (field, original) in self.originals.iter() {
                    digest.update(&column_hash(field));
                    digest.update(&original.hash().to_le_bytes());
                }
                let digest = hex::encode(digest.digest128().to_be_bytes());
                key::push_terminated(&mut self.key, digest.as_bytes());
            }
        }
        if self.key.len() > key::MAX_BYTES {
            Err(Fault::LongKey)
        } else {
            Ok(())
        }
    }
}
