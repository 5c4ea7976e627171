//! One change on its way to the other side, and which changes must wait for those that wait. Pure.

use std::collections::HashSet;

use crate::delta::order::Ordered;
use crate::delta::reference::Reference;
use crate::delta::sort::Sorter;
use crate::delta::{Change, Step};
use crate::error::{Error, Result};
use crate::event::avro::{put_bytes, put_long, take_bytes, take_long};
use crate::event::envelope::Op;
use crate::event::layout::Layout;
use crate::target::queue::{Blockers, QueueItem};

pub(crate) struct RowChange {
    pub(crate) table: usize,
    pub(crate) key: Vec<u8>,
    pub(crate) before: Option<Vec<u8>>,
    pub(crate) after: Option<Vec<u8>>,
    /// The change may be valid only together with others, as in a ring or a key change.
    pub(super) is_entangled: bool,
}

impl QueueItem for RowChange {
    fn bytes(&self) -> usize {
        let images = self.before.iter().chain(&self.after);
        size_of::<Self>() + self.key.len() + images.map(Vec::len).sum::<usize>()
    }
}

impl RowChange {
    pub(super) fn is_delete(&self) -> bool {
        self.after.is_none()
    }

    /// The new row; of a delete, the old one.
    pub(super) fn image(&self) -> &[u8] {
        let image = self.after.as_deref().or(self.before.as_deref());
        image.unwrap_or_default()
    }

    /// An image for each key that the receiver may have the row under.
    pub(super) fn keyed_images(&self, layout: &Layout) -> impl Iterator<Item = &[u8]> {
        let is_rekeyed = |before: &&[u8]| layout.is_rekeyed(before, self.image());
        let old = self.before.as_deref().filter(is_rekeyed);
        std::iter::once(self.image()).chain(old)
    }

    pub(super) fn as_change(&self) -> Change<'_> {
        Change {
            table: self.table,
            op: Op::Update,
            key: &self.key,
            replaces: None,
            before: self.before.as_deref(),
            after: self.after.as_deref(),
        }
    }
}

/// Visits the changes in the order of their events.
pub(crate) fn each(
    ordered: &mut Ordered,
    mut visit: impl FnMut(RowChange) -> Result<()>,
) -> Result<()> {
    let rings = ordered.rings.clone();
    ordered.each(|step, _| {
        let is_key_change = matches!(step, Step::KeyChange { .. });
        // A key without either image is another producer's, and only leaves the topic.
        for change in step.changes().filter(|it| it.before.or(it.after).is_some()) {
            visit(RowChange {
                table: change.table,
                key: change.key.to_vec(),
                before: change.before.map(<[u8]>::to_vec),
                after: change.after.map(<[u8]>::to_vec),
                is_entangled: is_key_change || rings.contains(&change.table),
            })?;
        }
        Ok(())
    })
}

/// Visits the changes that undo the ordered ones, from the last to the first.
pub(crate) fn each_undoing(
    ordered: &mut Ordered,
    mut sorter: Sorter,
    mut visit: impl FnMut(RowChange) -> Result<()>,
) -> Result<()> {
    let mut place = u64::MAX;
    each(ordered, |change| {
        let mut record = vec![change.is_entangled.into()];
        put_long(&mut record, change.table as i64);
        for part in [Some(change.key), change.after, change.before] {
            put_bytes(&mut record, &part.unwrap_or_default());
        }
        place -= 1;
        sorter.push(&place.to_be_bytes(), [&record, &[]])
    })?;
    let parse = |record: &[u8]| {
        let (is_entangled, mut rest) = record.split_first()?;
        let table = take_long(&mut rest)? as usize;
        let mut part =
            || take_bytes(&mut rest).map(|part| (!part.is_empty()).then(|| part.to_vec()));
        Some(RowChange {
            table,
            key: part()??,
            before: part()?,
            after: part()?,
            is_entangled: *is_entangled == 1,
        })
    };
    let mut sorted = sorter.sorted()?;
    while let Some((_, record)) = sorted.current() {
        visit(parse(record).ok_or_else(Error::changed_file)?)?;
        sorted.advance()?;
    }
    Ok(())
}

/// By a reference's position, the values that waiting changes have yet to bring or to let go of.
#[derive(Clone)]
pub(super) struct WaitingReferences<'a> {
    references: &'a [Reference],
    headers_to_come: HashSet<(usize, Vec<u8>)>,
    still_referred_to: HashSet<(usize, Vec<u8>)>,
}

impl<'a> WaitingReferences<'a> {
    pub(super) fn new(references: &'a [Reference]) -> Self {
        Self {
            references,
            headers_to_come: HashSet::new(),
            still_referred_to: HashSet::new(),
        }
    }
}

impl Blockers<RowChange> for WaitingReferences<'_> {
    fn add(&mut self, waiting: &RowChange) {
        let change = &waiting.as_change();
        for (place, Reference { header, detail, .. }) in self.references.iter().enumerate() {
            if header.table == change.table {
                self.headers_to_come
                    .extend(header.taken(change).map(|value| (place, value)));
            }
            if detail.table == change.table {
                self.still_referred_to
                    .extend(detail.lost(change).map(|value| (place, value)));
            }
        }
    }

    fn blocks(&self, change: &RowChange) -> bool {
        if self.headers_to_come.is_empty() && self.still_referred_to.is_empty() {
            return false;
        }
        let change = &change.as_change();
        self.references
            .iter()
            .enumerate()
            .any(|(place, Reference { header, detail, .. })| {
                let is_to_come = |value| self.headers_to_come.contains(&(place, value));
                let is_referred_to = |value| self.still_referred_to.contains(&(place, value));
                (detail.table == change.table && detail.taken(change).is_some_and(is_to_come))
                    || (header.table == change.table
                        && header.lost(change).is_some_and(is_referred_to))
            })
    }
}
