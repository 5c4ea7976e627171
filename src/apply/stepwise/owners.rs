//! Which row has last been written to each place of the sink that several keys can name.
//!
//! Invariant: it knows the writes of the present cycle, and all to a place that a parked row has yet
//! to leave. So a row that leaves a place does not remove the one that has taken it.

use std::collections::BTreeMap;
use std::env::temp_dir;

use crate::apply::mutation::Mutation;
use crate::delta::index::HashIndex;
use crate::error::Result;

/// An index with this much room goes to disk sooner.
const SPARE_CAPACITY: u64 = 4;

/// By the hash of a place, that of a row's key.
pub(super) type StoredOwners = BTreeMap<u64, u64>;

pub(crate) struct Owners {
    /// Most sinks have no such place.
    index: Option<HashIndex>,
    capacity: u64,
}

impl Owners {
    /// With room for so many further writes.
    pub(super) fn new(stored: &StoredOwners, writes: u64) -> Result<Self> {
        let mut owners = Self {
            index: None,
            capacity: SPARE_CAPACITY * (writes + stored.len() as u64),
        };
        for (&place, &owner) in stored {
            owners.insert(place, owner)?;
        }
        Ok(owners)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.index.is_none()
    }

    pub(crate) fn note_written(&mut self, place: u64, row: &Mutation) -> Result<()> {
        self.insert(place, as_owner(row))
    }

    pub(crate) fn is_anothers(&self, place: u64, row: &Mutation) -> Result<bool> {
        Ok(self.get(place)?.is_some_and(|owner| owner != as_owner(row)))
    }

    pub(super) fn to_stored(&self, places: &[u64]) -> Result<StoredOwners> {
        let mut stored = StoredOwners::new();
        for &place in places {
            stored.extend(self.get(place)?.map(|owner| (place, owner)));
        }
        Ok(stored)
    }

    fn get(&self, place: u64) -> Result<Option<u64>> {
        self.index
            .as_ref()
            .map_or(Ok(None), |index| index.get(HashIndex::key_of(place)))
    }

    fn insert(&mut self, place: u64, owner: u64) -> Result<()> {
        let index = match &mut self.index {
            Some(index) => index,
            none => none.insert(HashIndex::new(&temp_dir(), self.capacity)),
        };
        index.insert(HashIndex::key_of(place), owner)
    }
}

/// An index cannot hold the largest number.
fn as_owner(row: &Mutation) -> u64 {
    row.identity >> 1
}
