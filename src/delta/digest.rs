//! A table's row count and checksum, which each checkpoint holds so that a replay can be checked.
//! Part of the checkpoint's format.
//!
//! The checksum is a sum, so it does not depend on order and follows each change without a scan.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::avro::SchemaId;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub(crate) rows: u64,
    pub(crate) sum: u64,
}

impl Digest {
    /// Takes one entry out and puts one in, each given by its [`MirrorEntry::checksum`].
    #[inline]
    pub(crate) fn replace(&mut self, old: Option<u64>, new: Option<u64>) {
        self.rows = self
            .rows
            .wrapping_add(new.is_some().into())
            .wrapping_sub(old.is_some().into());
        self.sum = self
            .sum
            .wrapping_add(new.unwrap_or(0))
            .wrapping_sub(old.unwrap_or(0));
    }
}

/// What the mirror holds under a key: the last published image, and that image's schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MirrorEntry<'a> {
    pub(crate) schema: SchemaId,
    pub(crate) image: &'a [u8],
}

impl<'a> MirrorEntry<'a> {
    /// Stands for a record that is not one of our events.
    pub(crate) const FOREIGN: Self = Self {
        schema: SchemaId::MAX,
        image: &[],
    };

    /// Reads the stored form: the schema id, big-endian, and then the image.
    #[inline]
    pub(crate) fn parse(stored: &'a [u8]) -> Self {
        stored
            .split_first_chunk()
            .map_or(Self::FOREIGN, |(id, image)| Self {
                schema: SchemaId::from_be_bytes(*id),
                image,
            })
    }

    #[inline]
    pub(crate) fn checksum(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(self.image, xxh3_64_with_seed(key, self.schema.into()))
    }
}
