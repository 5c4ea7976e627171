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

#[derive(Debug, Clone)]
pub(crate) struct Parcel {
    pub(crate) table: usize,
    pub(crate) key: Vec<u8>,
    pub(crate) before: Option<Vec<u8>>,
    pub(crate) after: Option<Vec<u8>>,
    /// It may be valid only together with other changes.
    pub(super) is_entangled: bool,
}

impl Parcel {
    /// One that has its key.
    pub(crate) fn image(&self) -> &[u8] {
        self.after.as_deref().or(self.before.as_deref()).unwrap_or_default()
    }

    /// An image for each key that the receiver may have the row under.
    pub(super) fn keyed_images(&self, layout: &Layout) -> impl Iterator<Item = &[u8]> {
        let old = self.before.as_deref().filter(|before| layout.is_rekeyed(before, self.image()));
        std::iter::once(self.image()).chain(old)
    }

    fn change(&self) -> Change<'_> {
        let Self { table, key, before, after, .. } = self;
        Change {
            table: *table,
            op: Op::Update,
            key,
            replaces: None,
            before: before.as_deref(),
            after: after.as_deref(),
        }
    }
}

/// In the order of their events.
pub(crate) fn each(ordered: &mut Ordered, mut visit: impl FnMut(Parcel) -> Result<()>) -> Result<()> {
    let rings = ordered.rings.clone();
    ordered.each(|step| {
        // A key without either image is another producer's, and only leaves the topic.
        step.changes().filter(|change| change.before.or(change.after).is_some()).try_for_each(|change| {
            visit(Parcel {
                table: change.table,
                key: change.key.to_vec(),
                before: change.before.map(<[u8]>::to_vec),
                after: change.after.map(<[u8]>::to_vec),
                is_entangled: rings.contains(&change.table) || matches!(step, Step::KeyChange { .. }),
            })
        })
    })
}

/// The changes that undo them, from the last to the first.
pub(super) fn each_undoing(
    ordered: &mut Ordered,
    mut sorter: Sorter,
    mut visit: impl FnMut(Parcel) -> Result<()>,
) -> Result<()> {
    let mut place = u64::MAX;
    each(ordered, |Parcel { table, key, before, after, is_entangled }| {
        let mut record = vec![is_entangled.into()];
        put_long(&mut record, table as i64);
        [Some(key), after, before].iter().for_each(|part| put_bytes(&mut record, part.as_deref().unwrap_or_default()));
        place -= 1;
        sorter.push(&place.to_be_bytes(), [&record, &[]])
    })?;
    let parse = |record: &[u8]| {
        let (is_entangled, mut rest) = record.split_first()?;
        let table = take_long(&mut rest)? as usize;
        let mut part = || take_bytes(&mut rest).map(|part| (!part.is_empty()).then(|| part.to_vec()));
        Some(Parcel { table, key: part()??, before: part()?, after: part()?, is_entangled: *is_entangled == 1 })
    };
    let mut sorted = sorter.sorted()?;
    while let Some((_, record)) = sorted.current() {
        visit(parse(record).ok_or_else(Error::changed_file)?)?;
        sorted.advance()?;
    }
    Ok(())
}

/// The values, each with its reference's position, that waiting changes have yet to bring or to let go of.
pub(super) struct Blocked<'a> {
    references: &'a [Reference],
    headers_to_come: HashSet<(usize, Vec<u8>)>,
    still_referred_to: HashSet<(usize, Vec<u8>)>,
}

impl<'a> Blocked<'a> {
    pub(super) fn new(references: &'a [Reference]) -> Self {
        Self { references, headers_to_come: HashSet::new(), still_referred_to: HashSet::new() }
    }

    pub(super) fn add(&mut self, waiting: &Parcel) {
        let change = &waiting.change();
        for (place, Reference { header, detail, .. }) in self.references.iter().enumerate() {
            if header.table == change.table {
                self.headers_to_come.extend(header.taken(change).map(|value| (place, value)));
            }
            if detail.table == change.table {
                self.still_referred_to.extend(detail.lost(change).map(|value| (place, value)));
            }
        }
    }

    pub(super) fn holds_up(&self, parcel: &Parcel) -> bool {
        if self.headers_to_come.is_empty() && self.still_referred_to.is_empty() {
            return false;
        }
        let change = &parcel.change();
        self.references.iter().enumerate().any(|(place, Reference { header, detail, .. })| {
            let is_in = |values: &HashSet<_>, value: Option<Vec<u8>>| {
                value.is_some_and(|value| values.contains(&(place, value)))
            };
            (detail.table == change.table && is_in(&self.headers_to_come, detail.taken(change)))
                || (header.table == change.table && is_in(&self.still_referred_to, header.lost(change)))
        })
    }
}
