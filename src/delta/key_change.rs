//! Pairs a delete with the create that takes over its unique value: one row, whose key has changed.
//!
//! A snapshot cannot tell that from a row that was deleted and another that was inserted, and need
//! not: either way the value never goes away, so the details that point at it must stay.

use super::Step;
use super::index::HashIndex;
use super::matching::TableSet;
use super::reference::Constrained;
use crate::error::Result;

pub(super) struct KeyChanges<'a> {
    pub(super) set: TableSet<'a>,
    /// By the place of either half, the other half's place. The lowest bit says whether the value
    /// is referenced.
    partners: HashIndex,
    count: u64,
}

impl<'a> KeyChanges<'a> {
    /// `apart` holds the places of changes that must not be paired.
    pub(super) fn find(set: TableSet<'a>, apart: &HashIndex) -> Result<Self> {
        let most_pairs = |table: usize| {
            let counts = set.delta.counts(table);
            counts.deletes.min(counts.creates)
        };
        let most_halves = set.tables.iter().map(|&table| 2 * most_pairs(table));
        let partners = set.delta.new_index(most_halves.sum());
        let mut key_changes = Self {
            set,
            partners,
            count: 0,
        };
        let constraints = set.constraints;
        for (unique, fields) in constraints.unique.iter().zip(constraints.unique_fields()) {
            if set.tables.contains(&unique.fields.table) && most_pairs(unique.fields.table) > 0 {
                key_changes.pair_by(fields, unique.is_referenced, apart)?;
            }
        }
        Ok(key_changes)
    }

    fn pair_by(
        &mut self,
        unique: Constrained,
        is_referenced: bool,
        apart: &HashIndex,
    ) -> Result<()> {
        let delta = self.set.delta;
        let matching = self.set.matching;
        let table = unique.fields.table;
        let token = |image: Option<&[u8]>| matching.token(unique, image);
        let mut deleted = delta.new_index(delta.counts(table).deletes);
        delta.each_placed(table, |place, change| match change.after {
            None => token(change.before)?.map_or(Ok(()), |value| deleted.insert(value, place)),
            Some(_) => Ok(()),
        })?;
        delta.each_placed(table, |create, change| {
            if change.replaces.is_none()
                && let Some(value) = token(change.after)?
                && let Some(delete) = deleted.get(value)?
                && self.is_free(delete, apart)?
                && self.is_free(create, apart)?
            {
                let is_referenced = u64::from(is_referenced);
                self.partners
                    .insert(HashIndex::key_of(delete), create << 1 | is_referenced)?;
                self.partners
                    .insert(HashIndex::key_of(create), delete << 1 | is_referenced)?;
                self.count += 1;
            }
            Ok(())
        })
    }

    fn is_free(&self, place: u64, apart: &HashIndex) -> Result<bool> {
        Ok(!apart.contains(HashIndex::key_of(place))? && self.partner(place)?.is_none())
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The other half of a key change that may be published apart, as no detail depends on it.
    pub(super) fn unreferenced_partner(&self, place: u64) -> Result<Option<u64>> {
        let entry = self.partners.get(HashIndex::key_of(place))?;
        Ok(entry.filter(|entry| entry & 1 == 0).map(|entry| entry >> 1))
    }

    /// The place of the other half, if the change is half of a key change.
    #[inline]
    pub(super) fn partner(&self, place: u64) -> Result<Option<u64>> {
        if self.count == 0 {
            return Ok(None);
        }
        let entry = self.partners.get(HashIndex::key_of(place))?;
        Ok(entry.map(|entry| entry >> 1))
    }

    /// Visits a table's steps, each with its place. A key change has the place of its create.
    pub(super) fn each_node(
        &self,
        table: usize,
        mut visit: impl FnMut(u64, Step) -> Result<()>,
    ) -> Result<()> {
        let delta = self.set.delta;
        let mut buffer = Vec::new();
        delta.each_placed(table, |place, change| {
            match (self.partner(place)?, change.after) {
                (None, _) => visit(place, Step::Single(change)),
                (Some(_), None) => Ok(()),
                (Some(delete), Some(_)) => visit(
                    place,
                    Step::KeyChange {
                        delete: delta.at(delete, &mut buffer)?,
                        create: change,
                    },
                ),
            }
        })
    }

    pub(super) fn step<'b>(&self, node: u64, buffers: &'b mut [Vec<u8>; 2]) -> Result<Step<'b>> {
        let delta = self.set.delta;
        let [first, second] = buffers;
        let change = delta.at(node, first)?;
        Ok(match self.partner(node)? {
            None => Step::Single(change),
            Some(delete) => Step::KeyChange {
                delete: delta.at(delete, second)?,
                create: change,
            },
        })
    }
}
