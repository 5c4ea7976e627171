//! The constraints that the order of events must keep: references between tables, and unique columns.

use std::collections::HashMap;
use std::collections::hash_map::Entry::Vacant;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::diff::Published;
use super::digest::MirrorEntry;
use super::index::Index;
use super::{Change, Delta};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::layout::Layout;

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
    /// The fields' values as a sort key. `None` if one is NULL: such a row refers to nothing, and collides with none.
    pub(crate) fn value(&self, image: Option<&[u8]>) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        for &field in &self.positions {
            key::push(&mut value, &self.layout.fields[field].wire, self.layout.values(image?).nth(field)??)?;
        }
        Some(value)
    }

    /// The value that a change brings. A resync brings every value again, for those who start with it.
    pub(super) fn gained(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.after).filter(|new| change.op == Op::Read || self.value(change.before).as_ref() != Some(new))
    }

    /// The value that a change brings, and that its row did not have.
    pub(crate) fn taken(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.after).filter(|new| self.value(change.before).as_ref() != Some(new))
    }

    /// The value that a change takes away.
    pub(crate) fn lost(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.before).filter(|old| self.value(change.after).as_ref() != Some(old))
    }

    /// The same columns in rows of another schema, if it has them all.
    fn in_layout(&self, layout: Layout) -> Option<Self> {
        let position = |&field: &usize| layout.position(&self.layout.fields[field].column);
        let positions = self.positions.iter().map(position).collect::<Option<_>>()?;
        Some(Self { table: self.table, layout: Arc::new(layout), positions })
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
    /// When a header's value changes, or its row is deleted, the database changes the details that still point at it.
    pub(crate) acts_on_update: bool,
    pub(crate) clears_on_delete: bool,
    /// Why the order of events cannot be promised, if it cannot.
    pub(crate) uncovered: Option<String>,
}

impl Reference {
    /// Values that the database holds equal have equal bytes.
    pub(crate) fn is_exact(&self) -> bool {
        is_exact(&self.equality)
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
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Constraints<'a> {
    pub(crate) references: &'a [Reference],
    /// Those that are referenced come first.
    pub(crate) unique: &'a [Unique],
}

/// What a method that may be late has to ask before its changes can be ordered.
impl Delta {
    /// Whether a detail points at a header that is in neither the mirror nor this delta.
    pub(crate) fn lacks_header(&self, reference: &Reference, headers: &impl Published) -> Result<bool> {
        let details = self.counts(reference.detail.table);
        if details.creates + details.updates == 0 {
            return Ok(false);
        }
        let known = self.index_of(&reference.header, |change| reference.header.value(change.after))?;
        let mut lacking = false;
        let mut last_found = None;
        self.each(reference.detail.table, |change| {
            if !lacking
                && let Some(value) = reference.detail.gained(&change).filter(|value| last_found.as_ref() != Some(value))
            {
                let is_published = reference.to_key && headers.get(&value)?.is_some();
                lacking = !is_published && known.get(xxh3_128(&value))?.is_none();
                last_found = Some(value);
            }
            Ok(())
        })?;
        Ok(lacking)
    }

    /// Whether a value that details may point at goes away.
    pub(crate) fn loses_header(&self, reference: &Reference) -> Result<bool> {
        let header = &reference.header;
        Ok(self.counts(header.table).deletes > 0 || (!reference.to_key && self.updates_lose(header)?))
    }

    /// Whether a row takes a unique value that, for all we know, another row still holds.
    pub(crate) fn takes_held_value(&self, unique: &Unique, rows: &impl Published) -> Result<bool> {
        let Unique { fields: unique, equality, .. } = unique;
        let takes_any = self.any(unique.table, |change| unique.taken(change).is_some())?;
        // The mirror's bytes cannot rule out a holder of an inexact value.
        if !takes_any || !is_exact(equality) {
            return Ok(takes_any);
        }
        let taken = self.index_of(unique, |change| unique.taken(change))?;
        let given_up = self.index_of(unique, |change| unique.lost(change))?;
        let mut by_schema = HashMap::new();
        for row in rows.scan() {
            let (_, stored) = row?;
            let MirrorEntry { schema, image } = MirrorEntry::parse(&stored);
            if let Vacant(unknown) = by_schema.entry(schema) {
                unknown.insert(rows.layout(schema)?.and_then(|layout| unique.in_layout(layout)));
            }
            let Some(value) = by_schema[&schema].as_ref().and_then(|fields| fields.value(Some(image))) else {
                continue;
            };
            if taken.get(xxh3_128(&value))?.is_some() && given_up.get(xxh3_128(&value))?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a row that stays gives up its value in these fields.
    pub(super) fn updates_lose(&self, fields: &Fields) -> Result<bool> {
        let loses = |change: &Change| change.after.is_some() && fields.lost(change).is_some();
        Ok(self.counts(fields.table).updates > 0 && self.any(fields.table, loses)?)
    }

    pub(super) fn any(&self, table: usize, test: impl Fn(&Change) -> bool) -> Result<bool> {
        let mut found = false;
        self.each(table, |change| {
            found = found || test(&change);
            Ok(())
        })?;
        Ok(found)
    }

    fn index_of(&self, fields: &Fields, value_of: impl Fn(&Change) -> Option<Vec<u8>>) -> Result<Index> {
        let mut index = self.new_index(self.counts(fields.table).total())?;
        self.each(fields.table, |change| value_of(&change).map_or(Ok(()), |value| index.insert(xxh3_128(&value), 0)))?;
        Ok(index)
    }
}
