//! A map from hashes to numbers, in memory while small, and otherwise in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Error, Result};

const MAX_IN_MEMORY: u64 = 400_000;
const SLOT_BYTES: u64 = 24;

pub(crate) enum HashIndex {
    Memory(HashMap<u128, u64>),
    /// Open addressing in a sparse file, never more than half full. A slot holds a hash and its
    /// number plus one.
    Disk {
        file: File,
        slots: u64,
    },
}

impl HashIndex {
    /// An index for at most `capacity` entries.
    pub(crate) fn new(spill: &Path, capacity: u64) -> Result<Self> {
        if capacity <= MAX_IN_MEMORY {
            return Ok(Self::Memory(HashMap::new()));
        }
        let file = tempfile::tempfile_in(spill).map_err(Error::storage)?;
        file.set_len(2 * capacity * SLOT_BYTES)
            .map_err(Error::storage)?;
        Ok(Self::Disk {
            file,
            slots: 2 * capacity,
        })
    }

    /// The hash under which to keep something about a place in a spool.
    pub(crate) fn key_of(place: u64) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&place.to_le_bytes())
    }

    pub(crate) fn insert(&mut self, hash: u128, number: u64) -> Result<()> {
        match self {
            Self::Memory(map) => drop(map.insert(hash, number)),
            Self::Disk { file, slots } => {
                let slot = [&hash.to_le_bytes()[..], &(number + 1).to_le_bytes()].concat();
                file.write_all_at(&slot, probe(file, *slots, hash)?.0)
                    .map_err(Error::storage)?;
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, hash: u128) -> Result<Option<u64>> {
        match self {
            Self::Memory(map) => Ok(map.get(&hash).copied()),
            Self::Disk { file, slots } => Ok(probe(file, *slots, hash)?.1),
        }
    }

    pub(crate) fn contains(&self, hash: u128) -> Result<bool> {
        Ok(self.get(hash)?.is_some())
    }
}

/// The offset of the slot that holds `hash`, or would; and its number.
fn probe(file: &File, slots: u64, hash: u128) -> Result<(u64, Option<u64>)> {
    let mut slot = hash as u64 % slots;
    loop {
        let mut bytes = [0; SLOT_BYTES as usize];
        file.read_exact_at(&mut bytes, slot * SLOT_BYTES)
            .map_err(Error::storage)?;
        let number = bytes
            .last_chunk()
            .and_then(|stored| u64::from_le_bytes(*stored).checked_sub(1));
        if number.is_none() || bytes.starts_with(&hash.to_le_bytes()) {
            return Ok((slot * SLOT_BYTES, number));
        }
        slot = (slot + 1) % slots;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_disk_it_behaves_as_a_map_even_when_hashes_share_a_slot() {
        let capacity = MAX_IN_MEMORY + 1;
        let mut index = HashIndex::new(&std::env::temp_dir(), capacity).unwrap();
        assert!(matches!(index, HashIndex::Disk { .. }));
        let mut random = fastrand::Rng::with_seed(6);
        let mut model = HashMap::new();
        for number in 0..2000 {
            let hash = random.u128(0..20) << 64 | u128::from(2 * capacity - random.u64(0..8));
            assert_eq!(index.get(hash).unwrap(), model.insert(hash, number));
            index.insert(hash, number).unwrap();
        }
    }
}
