//! Finds a header's change by the value that its details refer to.
//!
//! Invariant: a table is indexed only when it is first asked for, so a cycle that asks nothing pays
//! nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use xxhash_rust::xxh3::xxh3_128;

use crate::delta::index::HashIndex;
use crate::delta::reference::Fields;
use crate::delta::{Change, Delta};
use crate::error::Result;

pub(crate) struct ChangedHeaders<'a> {
    delta: &'a Delta,
    /// By table and fields: the place of each change, under its old value and its new one.
    places: HashMap<(usize, Vec<usize>), HashIndex>,
    buffer: Vec<u8>,
}

impl<'a> ChangedHeaders<'a> {
    pub(crate) fn new(delta: &'a Delta) -> Self {
        Self {
            delta,
            places: HashMap::new(),
            buffer: Vec::new(),
        }
    }

    pub(crate) fn find(&mut self, header: &Fields, value: &[u8]) -> Result<Option<Change<'_>>> {
        let places = match self.places.entry((header.table, header.positions.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(index(self.delta, header)?),
        };
        let place = places.get(xxh3_128(value))?;
        let change = place.map(|place| self.delta.at(place, &mut self.buffer));
        change.transpose()
    }
}

fn index(delta: &Delta, header: &Fields) -> Result<HashIndex> {
    let mut places = delta.new_index(2 * delta.counts(header.table).total());
    delta.each_placed(header.table, |place, change| {
        let values = [change.before, change.after].map(|image| header.value(image));
        let mut values = values.iter().flatten();
        values.try_for_each(|value| places.insert(xxh3_128(value), place))
    })?;
    Ok(places)
}
