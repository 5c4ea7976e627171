//! The three-way merge of one row: what the side that is given a change should then hold. Pure.
//!
//! Invariant: a value that only one side has changed is kept. A [`Clash`] names any other.

pub(crate) mod headers;
pub(crate) mod totals;

use num_bigint::BigInt;

use crate::config::{ConflictRule, Side};
use crate::event::layout::Layout;
use crate::event::original::Cell;

pub(crate) struct Rule<'a> {
    pub(crate) layout: &'a Layout,
    /// Fields whose change alone is no change. `modified` is among them.
    pub(crate) ignored: &'a [usize],
    pub(crate) modified: Option<usize>,
    pub(crate) additive: Vec<usize>,
    pub(crate) giver: Side,
    /// `None` where the given row replaces whatever is held.
    pub(crate) conflict: Option<ConflictRule>,
}

/// One row's images, each `None` where there is no such row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Versions<'a> {
    /// What the sides last agreed on.
    pub(crate) base: Option<&'a [u8]>,
    pub(crate) given: Option<&'a [u8]>,
    pub(crate) held: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Merged {
    Nothing,
    Create(Vec<u8>),
    Update(Vec<u8>),
    Delete,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Clash {
    pub(crate) kind: ClashKind,
    pub(crate) fields: Vec<usize>,
    pub(crate) winner: Side,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClashKind {
    /// Both sides have changed some fields.
    Update,
    /// Both sides have a row, and never agreed on one.
    Create,
    /// One side has deleted the row.
    Delete,
}

type RowCells<'a> = Vec<Cell<'a>>;

impl Rule<'_> {
    /// `None` if a sum does not fit its type.
    pub(crate) fn merge(&self, versions: Versions) -> Option<(Merged, Option<Clash>)> {
        // Most rows of a first cycle.
        if versions.base.is_none() && versions.given == versions.held {
            return Some((Merged::Nothing, None));
        }
        let cells = |image| Vec::from_iter(self.layout.cells(image));
        let base = versions.base.map(cells);
        let edits = |row: &RowCells| Some(Vec::from_iter(self.differing(base.as_ref()?, row)));
        let with_delete = |fields, winner| {
            Some(Clash {
                kind: ClashKind::Delete,
                fields,
                winner,
            })
        };
        Some(
            match (versions.given.map(cells), versions.held.map(cells)) {
                (None, None) => (Merged::Nothing, None),
                (None, Some(held)) => {
                    let edited = edits(&held).unwrap_or_default();
                    if base.is_some() && edited.is_empty() {
                        (Merged::Delete, None)
                    } else if self.conflict.is_none() {
                        (Merged::Delete, with_delete(edited, self.giver))
                    } else {
                        (Merged::Nothing, with_delete(edited, self.giver.other()))
                    }
                }
                (Some(given), None) => match edits(&given) {
                    // A resync repeats a row, and the receiver's delete is still to be read.
                    Some(edited) if edited.is_empty() && self.conflict.is_some() => {
                        (Merged::Nothing, None)
                    }
                    edited => {
                        let clash = edited.and_then(|edited| with_delete(edited, self.giver));
                        (Merged::Create(self.image(&given)?), clash)
                    }
                },
                (Some(given), Some(held)) => self.merge_fields(base.as_ref(), &given, &held)?,
            },
        )
    }

    /// For a change that is part of a delete which has lost. A deleted row stays, and in any other
    /// the `cleared` fields keep their values.
    pub(crate) fn merge_without_delete(
        &self,
        versions: Versions,
        cleared: &[usize],
    ) -> Option<(Merged, Option<Clash>)> {
        let cells = |image| Vec::from_iter(self.layout.cells(image));
        let lost = |fields| Clash {
            kind: ClashKind::Delete,
            fields,
            winner: self.giver.other(),
        };
        let (Some(base), Some(given)) = (versions.base, versions.given) else {
            return match self.merge(versions)? {
                (Merged::Delete, _) => Some((Merged::Nothing, Some(lost(Vec::new())))),
                merged => Some(merged),
            };
        };
        let (base, mut given) = (cells(base), cells(given));
        for &field in cleared {
            given[field] = base[field];
        }
        let given = self.image(&given)?;
        let (write, clash) = self.merge(Versions {
            given: Some(&given),
            ..versions
        })?;
        Some((write, clash.or_else(|| Some(lost(cleared.to_vec())))))
    }

    fn merge_fields(
        &self,
        base: Option<&RowCells>,
        given: &RowCells,
        held: &RowCells,
    ) -> Option<(Merged, Option<Clash>)> {
        let winner = self.winner(given, held);
        let mut sums = Vec::new();
        let mut clashing = Vec::new();
        let mut merged = held.clone();
        for field in 0..given.len() {
            let has_changed = |row: &RowCells| base.is_none_or(|base| base[field] != row[field]);
            if has_changed(given)
                && let Some(base) = base
                && let Some(terms) = self.terms(field, [base, given, held])
            {
                sums.push((field, self.sum(field, terms)?));
                continue;
            }
            let is_contested = has_changed(held)
                && given[field] != held[field]
                && (has_changed(given) || self.conflict.is_none());
            if is_contested && !self.ignored.contains(&field) {
                clashing.push(field);
            }
            let is_taken = match self.conflict {
                None => true,
                Some(_) if Some(field) == self.modified => self.stamp(given) > self.stamp(held),
                Some(_) => has_changed(given) && (!is_contested || winner == self.giver),
            };
            if is_taken {
                merged[field] = given[field];
            }
        }
        for (field, sum) in &sums {
            merged[*field] = Cell {
                value: Some(sum),
                original: None,
            };
        }
        let write = if self.differing(&merged, held).next().is_some() {
            Merged::Update(self.image(&merged)?)
        } else {
            Merged::Nothing
        };
        let clash = Clash {
            kind: base.map_or(ClashKind::Create, |_| ClashKind::Update),
            fields: clashing,
            winner,
        };
        Some((write, (!clash.fields.is_empty()).then_some(clash)))
    }

    fn winner(&self, given: &RowCells, held: &RowCells) -> Side {
        match self.conflict {
            None => self.giver,
            Some(ConflictRule::Peer) => Side::Peer,
            Some(ConflictRule::Latest) if self.stamp(given) > self.stamp(held) => self.giver,
            Some(ConflictRule::Latest) if self.stamp(given) < self.stamp(held) => {
                self.giver.other()
            }
            Some(ConflictRule::Latest | ConflictRule::Source) => Side::Source,
        }
    }

    /// Whether the rows differ in a field that is not ignored.
    pub(crate) fn differ(&self, first: &[u8], second: &[u8]) -> bool {
        !self.edited(first, second).is_empty()
    }

    /// The fields in which the rows differ, and that are not ignored.
    pub(crate) fn edited(&self, first: &[u8], second: &[u8]) -> Vec<usize> {
        let [first, second] = [first, second].map(|it| Vec::from_iter(self.layout.cells(it)));
        self.differing(&first, &second).collect()
    }

    /// `Some(None)` for NULL, and `None` for a number that is too large.
    pub(crate) fn stamp_of(&self, image: &[u8]) -> Option<Option<i64>> {
        let stamp = self.stamp(&Vec::from_iter(self.layout.cells(image)));
        stamp.map(i64::try_from).transpose().ok()
    }

    /// NULL is before all times.
    fn stamp(&self, row: &RowCells) -> Option<BigInt> {
        self.number(self.modified?, row)
    }

    fn number(&self, field: usize, row: &RowCells) -> Option<BigInt> {
        totals::decode(&self.layout.fields[field].wire, row[field].value?)
    }

    /// A field's three values. `None` if the field is not additive, or one of them is NULL.
    fn terms(&self, field: usize, rows: [&RowCells; 3]) -> Option<[BigInt; 3]> {
        if self.conflict.is_none() || !self.additive.contains(&field) {
            return None;
        }
        let [base, given, held] = rows.map(|row| self.number(field, row));
        Some([base?, given?, held?])
    }

    fn sum(&self, field: usize, [base, given, held]: [BigInt; 3]) -> Option<Vec<u8>> {
        totals::encode(&self.layout.fields[field].wire, given + held - base)
    }

    fn differing(&self, first: &RowCells, second: &RowCells) -> impl Iterator<Item = usize> {
        (0..first.len())
            .filter(move |field| first[*field] != second[*field] && !self.ignored.contains(field))
    }

    fn image(&self, row: &RowCells) -> Option<Vec<u8>> {
        let mut image = Vec::new();
        self.layout.write_image(&mut image, row.iter().copied())?;
        Some(image)
    }
}
