//! A map from hashes to numbers. Its first entries are in memory, and the rest in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The most that a map of 6.5 MB holds. Ordering a cycle takes several.
const MAX_IN_MEMORY: usize = 229_376;
const SLOT_BYTES: u64 = 24;

pub(crate) struct HashIndex {
    /// A `u128` would pad each entry by a third.
    memory: HashMap<[u8; 16], u64>,
    most_in_memory: usize,
    /// Open addressing in a sparse file, never more than half full. A slot holds a hash and its
    /// number plus one.
    file: Option<File>,
    slots: u64,
    spill: PathBuf,
}

impl HashIndex {
    /// An index for at most `capacity` entries.
    pub(crate) fn new(spill: &Path, capacity: u64) -> Self {
        Self {
            memory: HashMap::new(),
            most_in_memory: MAX_IN_MEMORY,
            file: None,
            slots: 2 * capacity.max(MAX_IN_MEMORY as u64),
            spill: spill.to_owned(),
        }
    }

    /// The hash under which to keep something about a place in a spool.
    pub(crate) fn key_of(place: u64) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&place.to_le_bytes())
    }

    pub(crate) fn insert(&mut self, hash: u128, number: u64) -> Result<()> {
        let key = hash.to_le_bytes();
        if self.memory.len() < self.most_in_memory || self.memory.contains_key(&key) {
            self.memory.insert(key, number);
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => {
                let file = tempfile::tempfile_in(&self.spill).map_err(Error::storage)?;
                file.set_len(self.slots * SLOT_BYTES)
                    .map_err(Error::storage)?;
                self.file.insert(file)
            }
        };
        let slot = [&key[..], &(number + 1).to_le_bytes()].concat();
        let (offset, _) = probe(file, self.slots, hash)?;
        file.write_all_at(&slot, offset).map_err(Error::storage)
    }

    pub(crate) fn get(&self, hash: u128) -> Result<Option<u64>> {
        match (self.memory.get(&hash.to_le_bytes()), &self.file) {
            (None, Some(file)) => Ok(probe(file, self.slots, hash)?.1),
            (number, _) => Ok(number.copied()),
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
    fn in_memory_and_on_disk_it_behaves_as_a_map_even_when_hashes_share_a_slot() {
        let capacity = MAX_IN_MEMORY as u64;
        let mut index = HashIndex {
            most_in_memory: 30,
            ..HashIndex::new(&std::env::temp_dir(), capacity)
        };
        let mut random = fastrand::Rng::with_seed(6);
        let mut model = HashMap::new();
        for number in 0..2000 {
            let hash = random.u128(0..20) << 64 | u128::from(2 * capacity - random.u64(0..8));
            assert_eq!(index.get(hash).unwrap(), model.insert(hash, number));
            index.insert(hash, number).unwrap();
        }
        assert!(index.file.is_some() && index.memory.len() == 30);
    }
}
