//! The constraints that the order of events must keep: references, and unique columns.
//!
//! A method that may be late asks them whether a delta can be ordered as it stands.

use std::collections::hash_map::Entry::Vacant;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::diff::MirrorRows;
use super::digest::MirrorEntry;
use super::index::HashIndex;
use super::{Change, Delta};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::layout::{Layout, Wire};

/// How to tell whether two values of a field are the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Equality {
    Bytes,
    /// As the database compares them with this column, under which unequal bytes can be equal.
    Like {
        table: usize,
        field: usize,
    },
    /// By their text. Only the configuration can join types that the database cannot compare.
    Text,
}

/// Some fields of one table.
#[derive(Debug, Clone)]
pub(crate) struct Fields {
    pub(crate) table: usize,
    pub(crate) layout: Arc<Layout>,
    pub(crate) positions: Vec<usize>,
}

impl Fields {
    /// The fields' values as a sort key. `None` if one is NULL: such a row refers to nothing, and
    /// collides with none.
    pub(crate) fn value(&self, image: Option<&[u8]>) -> Option<Vec<u8>> {
        let image = image?;
        let mut value = Vec::with_capacity(key::USUAL_BYTES);
        for &field in &self.positions {
            let part = self.layout.values(image).nth(field)??;
            key::push(&mut value, &self.layout.fields[field].wire, part)?;
        }
        Some(value)
    }

    /// The value that a change brings. A resync brings every value again, for subscribers that
    /// start with the resync.
    pub(super) fn gained(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.after)
            .filter(|new| change.op == Op::Read || self.value(change.before).as_ref() != Some(new))
    }

    /// The value that a change brings, and that its row did not have.
    pub(crate) fn taken(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.after)
            .filter(|new| self.value(change.before).as_ref() != Some(new))
    }

    /// The value that a change takes away.
    pub(crate) fn lost(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.before)
            .filter(|old| self.value(change.after).as_ref() != Some(old))
    }

    /// Whether any row gives up its value in these fields.
    pub(crate) fn is_lost(&self, delta: &Delta) -> Result<bool> {
        let counts = delta.counts(self.table);
        let loses = |change: &Change| self.lost(change).is_some();
        Ok(counts.updates + counts.deletes > 0 && delta.any(self.table, loses)?)
    }

    /// Whether any row brings a value in these fields, or gives one up.
    pub(super) fn is_gained_or_lost(&self, delta: &Delta) -> Result<bool> {
        let moves = |change: &Change| self.gained(change).or_else(|| self.lost(change)).is_some();
        Ok(delta.counts(self.table).creates > 0 || delta.any(self.table, moves)?)
    }

    /// Whether a row that stays gives up its value in these fields.
    pub(super) fn is_lost_by_update(&self, delta: &Delta) -> Result<bool> {
        let loses = |change: &Change| change.after.is_some() && self.lost(change).is_some();
        Ok(delta.counts(self.table).updates > 0 && delta.any(self.table, loses)?)
    }

    /// The hashes of the values that `value_of` finds in the table's changes.
    fn index(
        &self,
        delta: &Delta,
        value_of: fn(&Self, &Change) -> Option<Vec<u8>>,
    ) -> Result<HashIndex> {
        let mut index = delta.new_index(delta.counts(self.table).total());
        delta.each(self.table, |change| match value_of(self, &change) {
            Some(value) => index.insert(xxh3_128(&value), 0),
            None => Ok(()),
        })?;
        Ok(index)
    }

    /// The same columns in rows of another schema, if that schema has them all.
    fn in_layout(&self, layout: Layout) -> Option<Self> {
        let position = |&field: &usize| layout.position(&self.layout.fields[field].column);
        let positions = self.positions.iter().map(position).collect::<Option<_>>()?;
        Some(Self {
            table: self.table,
            layout: Arc::new(layout),
            positions,
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Reference {
    pub(crate) detail: Fields,
    pub(crate) header: Fields,
    /// For each pair of fields.
    pub(crate) equality: Vec<Equality>,
    /// The header's fields are its key, in order, so a detail's value is a key in the mirror.
    pub(crate) to_key: bool,
    /// Some of the detail's fields are in its key.
    pub(crate) in_detail_key: bool,
    /// When a header's value changes, or its row is deleted, the database changes the details that
    /// still point at it.
    pub(crate) acts_on_update: bool,
    pub(crate) clears_on_delete: bool,
    /// Why the order of events cannot be promised, if it cannot.
    pub(crate) uncovered: Option<String>,
}

impl Reference {
    /// Whether a detail has let go of a value that a header has lost.
    pub(crate) fn has_cascaded(&self, delta: &Delta) -> Result<bool> {
        let lost = self.header.index(delta, Fields::lost)?;
        let mut has_cascaded = false;
        delta.each(self.detail.table, |change| {
            if !has_cascaded && let Some(value) = self.detail.lost(&change) {
                has_cascaded = lost.contains(xxh3_128(&value))?;
            }
            Ok(())
        })?;
        Ok(has_cascaded)
    }

    /// Values that the database holds equal have equal bytes.
    pub(crate) fn is_exact(&self) -> bool {
        is_exact(&self.equality)
    }

    /// Whether each value that a changed detail has is spelt just as some changed header's is. No
    /// other header can then be equal to it.
    pub(super) fn is_spelt_alike(&self, delta: &Delta) -> Result<bool> {
        let Self { detail, header, .. } = self;
        let is_text = |fields: &Fields, place: usize| {
            fields.layout.fields[fields.positions[place]].wire == Wire::String
        };
        // Equal bytes of other types, such as decimals of two scales, may be unequal values.
        let may_mislead = |(place, equality): (usize, &Equality)| {
            *equality != Equality::Bytes && !(is_text(detail, place) && is_text(header, place))
        };
        if self.equality.iter().enumerate().any(may_mislead) {
            return Ok(false);
        }
        const UNMET: u64 = 0;
        let mut wanted = delta.new_index(delta.counts(detail.table).total());
        let mut unmet = 0_u64;
        delta.each(detail.table, |change| {
            if let Some(value) = detail.value(change.after)
                && !wanted.contains(xxh3_128(&value))?
            {
                unmet += 1;
                wanted.insert(xxh3_128(&value), UNMET)?;
            }
            Ok(())
        })?;
        delta.each(header.table, |change| {
            if let Some(value) = header.value(change.after)
                && wanted.get(xxh3_128(&value))? == Some(UNMET)
            {
                unmet -= 1;
                wanted.insert(xxh3_128(&value), UNMET + 1)?;
            }
            Ok(())
        })?;
        Ok(unmet == 0)
    }

    /// The detail's fields and the header's, as those of the constraint with this number.
    pub(super) fn ends(&self, number: usize) -> [Constrained<'_>; 2] {
        let equality = &self.equality;
        [&self.detail, &self.header].map(|fields| Constrained {
            number,
            fields,
            equality,
        })
    }

    pub(super) fn has_fields_of(&self, other: &Self) -> bool {
        let fields = |Self { detail, header, .. }: &Self| {
            let pairs = std::iter::zip(detail.positions.clone(), header.positions.clone());
            (detail.table, header.table, BTreeSet::from_iter(pairs))
        };
        fields(self) == fields(other)
    }

    /// Whether some change of a detail may be the work of a header's delete.
    pub(super) fn may_cascade(&self, delta: &Delta) -> bool {
        delta.counts(self.header.table).deletes > 0 && delta.counts(self.detail.table).total() > 0
    }

    /// Whether a detail points at a header that is in neither the mirror nor the delta.
    pub(crate) fn lacks_header(&self, delta: &Delta, headers: &impl MirrorRows) -> Result<bool> {
        let details = delta.counts(self.detail.table);
        if details.creates + details.updates == 0 {
            return Ok(false);
        }
        let in_delta = self
            .header
            .index(delta, |header, change| header.value(change.after))?;
        let mut is_lacking = false;
        let mut last_found = None;
        delta.each(self.detail.table, |change| {
            if !is_lacking
                && let Some(value) = self.detail.gained(&change)
                && last_found.as_ref() != Some(&value)
            {
                let is_published = self.to_key && headers.get(&value)?.is_some();
                is_lacking = !is_published && !in_delta.contains(xxh3_128(&value))?;
                last_found = Some(value);
            }
            Ok(())
        })?;
        Ok(is_lacking)
    }

    /// Whether a value that details may point at goes away.
    pub(crate) fn loses_header(&self, delta: &Delta) -> Result<bool> {
        let has_deletes = delta.counts(self.header.table).deletes > 0;
        Ok(has_deletes || (!self.to_key && self.header.is_lost_by_update(delta)?))
    }
}

fn is_exact(equality: &[Equality]) -> bool {
    equality.iter().all(|equality| *equality == Equality::Bytes)
}

/// Fields whose value one row at a time can hold, and that can pass from one key to another.
#[derive(Debug, Clone)]
pub(crate) struct Unique {
    pub(crate) fields: Fields,
    pub(crate) equality: Vec<Equality>,
    /// Details may point at its values.
    pub(crate) is_referenced: bool,
}

impl Unique {
    pub(crate) fn is_exact(&self) -> bool {
        is_exact(&self.equality)
    }

    /// Whether a row takes a unique value that, for all we know, another row still holds.
    pub(crate) fn takes_held_value(&self, delta: &Delta, rows: &impl MirrorRows) -> Result<bool> {
        let fields = &self.fields;
        let takes_any = delta.any(fields.table, |change| fields.taken(change).is_some())?;
        // The mirror's bytes cannot rule out a holder of an inexact value.
        if !takes_any || !self.is_exact() {
            return Ok(takes_any);
        }
        let taken = fields.index(delta, Fields::taken)?;
        let given_up = fields.index(delta, Fields::lost)?;
        let mut by_schema = HashMap::new();
        for row in rows.scan() {
            let (_, stored) = row?;
            let MirrorEntry { schema, image } = MirrorEntry::parse(&stored);
            if let Vacant(unknown) = by_schema.entry(schema) {
                unknown.insert(
                    rows.layout(schema)?
                        .and_then(|layout| fields.in_layout(layout)),
                );
            }
            if let Some(published) = &by_schema[&schema]
                && let Some(value) = published.value(Some(image))
                && taken.contains(xxh3_128(&value))?
                && !given_up.contains(xxh3_128(&value))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Constraints<'a> {
    pub(crate) references: &'a [Reference],
    /// The referenced ones come first.
    pub(crate) unique: &'a [Unique],
}

impl<'a> Constraints<'a> {
    /// Whether the change is an update that keeps every constrained value, so that no other needs it.
    pub(crate) fn is_free_edit(self, change: &Change) -> bool {
        let ends = self
            .references
            .iter()
            .flat_map(|it| [&it.detail, &it.header]);
        let mut constrained = ends.chain(self.unique.iter().map(|it| &it.fields));
        let is_kept = |fields: &Fields| {
            fields.table != change.table
                || fields.value(change.before) == fields.value(change.after)
        };
        change.before.is_some() && change.after.is_some() && constrained.all(is_kept)
    }

    /// Each reference, with its detail's fields and its header's.
    pub(super) fn reference_ends(
        self,
    ) -> impl Iterator<Item = (&'a Reference, Constrained<'a>, Constrained<'a>)> {
        self.references
            .iter()
            .enumerate()
            .map(|(number, reference)| {
                let [detail, header] = reference.ends(number);
                (reference, detail, header)
            })
    }

    /// The fields of each of `unique`, in its order.
    pub(super) fn unique_fields(self) -> impl Iterator<Item = Constrained<'a>> {
        let numbered = self.unique.iter().zip(self.references.len()..);
        numbered.map(
            |(
                Unique {
                    fields, equality, ..
                },
                number,
            )| Constrained {
                number,
                fields,
                equality,
            },
        )
    }
}

/// One table's fields under one constraint.
#[derive(Clone, Copy)]
pub(super) struct Constrained<'a> {
    /// The same at both ends of a reference, and different for every other constraint.
    pub(super) number: usize,
    pub(super) fields: &'a Fields,
    pub(super) equality: &'a [Equality],
}
