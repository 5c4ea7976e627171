//! References between tables, and the values by which a detail's row names its header's.

use xxhash_rust::xxh3::xxh3_128;

use super::diff::Published;
use super::index::Index;
use super::{Change, Delta};
use crate::error::Result;
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::layout::Layout;

/// Some fields of one table.
#[derive(Debug, Clone)]
pub(crate) struct End {
    pub(crate) table: usize,
    pub(crate) layout: std::sync::Arc<Layout>,
    pub(crate) fields: Vec<usize>,
}

impl End {
    /// The fields' values as a sort key. `None` if one is NULL: such a row refers to nothing.
    pub(crate) fn value(&self, image: Option<&[u8]>) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        for &field in &self.fields {
            key::push(&mut value, &self.layout.fields[field].wire, self.layout.values(image?).nth(field)??)?;
        }
        Some(value)
    }

    /// The value that a change brings. A resync brings every value again, for those who start with it.
    pub(super) fn gained(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.after).filter(|new| change.op == Op::Read || self.value(change.before).as_ref() != Some(new))
    }

    /// The value that a change takes away.
    pub(super) fn lost(&self, change: &Change) -> Option<Vec<u8>> {
        self.value(change.before).filter(|old| self.value(change.after).as_ref() != Some(old))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Reference {
    pub(crate) detail: End,
    pub(crate) header: End,
    /// The header's fields are its key, in order, so a detail's value is a key in the mirror.
    pub(crate) to_key: bool,
    /// Values that the database holds equal have equal bytes. Not so for `citext`, or decimals of two scales.
    pub(crate) exact: bool,
    /// Why the order of events cannot be promised, if it cannot.
    pub(crate) uncovered: Option<String>,
}

impl Reference {
    /// Names a header row by its value, alike for all references to the same fields.
    pub(super) fn token(&self, value: &[u8]) -> u128 {
        let fields = std::iter::once(&self.header.table).chain(&self.header.fields);
        xxh3_128(
            &fields.flat_map(|number| (*number as u32).to_le_bytes()).chain(value.iter().copied()).collect::<Vec<_>>(),
        )
    }
}

impl Delta {
    /// Whether a detail points at a header that is in neither the mirror nor this delta.
    pub(crate) fn lacks_header(&self, reference: &Reference, headers: &impl Published) -> Result<bool> {
        let (details, changed) = (self.counts(reference.detail.table), self.counts(reference.header.table));
        if details.creates + details.updates == 0 {
            return Ok(false);
        }
        let mut known = Index::new(self.spool.directory(), changed.total())?;
        self.each(reference.header.table, |change| {
            reference.header.value(change.after).map_or(Ok(()), |value| known.insert(reference.token(&value), 0))
        })?;
        let (mut lacking, mut last_found) = (false, None);
        self.each(reference.detail.table, |change| {
            if !lacking
                && let Some(value) = reference.detail.gained(&change).filter(|value| last_found.as_ref() != Some(value))
            {
                lacking = known.get(reference.token(&value))?.is_none()
                    && !(reference.to_key && headers.get(&value)?.is_some());
                last_found = Some(value);
            }
            Ok(())
        })?;
        Ok(lacking)
    }

    /// Whether a value that details may point at goes away.
    pub(crate) fn loses_header(&self, reference: &Reference) -> Result<bool> {
        let mut loses = self.counts(reference.header.table).deletes > 0;
        if !loses && !reference.to_key {
            self.each(reference.header.table, |change| {
                loses |= reference.header.lost(&change).is_some();
                Ok(())
            })?;
        }
        Ok(loses)
    }
}
