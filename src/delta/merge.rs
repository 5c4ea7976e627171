//! The three-way merge of one row: what the side that is given a change should hold afterwards.
//! Pure.
//!
//! Invariant: a value that only one side has changed is kept. A value that is not kept is named in
//! a [`Clash`].

use num_bigint::BigInt;

use crate::config::{ConflictRule, Side};
use crate::event::avro;
use crate::event::layout::{Layout, Wire};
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
pub(crate) enum Write {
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

type Cells<'a> = Vec<Cell<'a>>;

impl Rule<'_> {
    /// `None` if a sum does not fit its type.
    pub(crate) fn merge(&self, versions: Versions) -> Option<(Write, Option<Clash>)> {
        let [base, given, held] = [versions.base, versions.given, versions.held]
            .map(|image| image.map(|image| self.layout.cells(image).collect::<Cells>()));
        let clash = |kind, fields, winner| {
            Some(Clash {
                kind,
                fields,
                winner,
            })
        };
        let edits = |row: &Cells| {
            base.as_ref()
                .map(|base| self.differing(base, row).collect::<Vec<_>>())
        };
        Some(match (&given, &held) {
            (None, None) => (Write::Nothing, None),
            (None, Some(held)) => match edits(held) {
                Some(edited) if edited.is_empty() => (Write::Delete, None),
                edited if self.conflict.is_none() => (
                    Write::Delete,
                    clash(ClashKind::Delete, edited.unwrap_or_default(), self.giver),
                ),
                edited => (
                    Write::Nothing,
                    clash(
                        ClashKind::Delete,
                        edited.unwrap_or_default(),
                        self.giver.other(),
                    ),
                ),
            },
            (Some(given), None) => match edits(given) {
                None => (Write::Create(self.image(given)?), None),
                // A resync repeats a row, and the receiver's delete is still to be read.
                Some(edited) if edited.is_empty() && self.conflict.is_some() => {
                    (Write::Nothing, None)
                }
                Some(edited) => (
                    Write::Create(self.image(given)?),
                    clash(ClashKind::Delete, edited, self.giver),
                ),
            },
            (Some(given), Some(held)) => self.merge_fields(base.as_ref(), given, held)?,
        })
    }

    fn merge_fields(
        &self,
        base: Option<&Cells>,
        given: &Cells,
        held: &Cells,
    ) -> Option<(Write, Option<Clash>)> {
        let winner = self.winner(given, held);
        let mut sums = Vec::new();
        let mut clashing = Vec::new();
        let mut merged = held.clone();
        for field in 0..given.len() {
            let has_changed = |row: &Cells| base.is_none_or(|base| base[field] != row[field]);
            if has_changed(given)
                && let Some(terms) = self.terms(field, base, given, held)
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
            Write::Update(self.image(&merged)?)
        } else {
            Write::Nothing
        };
        let kind = if base.is_some() {
            ClashKind::Update
        } else {
            ClashKind::Create
        };
        Some((
            write,
            (!clashing.is_empty()).then_some(Clash {
                kind,
                fields: clashing,
                winner,
            }),
        ))
    }

    fn winner(&self, given: &Cells, held: &Cells) -> Side {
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

    /// NULL is before all times.
    fn stamp(&self, row: &Cells) -> Option<BigInt> {
        self.number(self.modified?, row)
    }

    fn number(&self, field: usize, row: &Cells) -> Option<BigInt> {
        let mut value = row[field].value?;
        match self.layout.fields[field].wire {
            Wire::Bytes => avro::take_bytes(&mut value).map(BigInt::from_signed_bytes_be),
            _ => avro::take_long(&mut value).map(BigInt::from),
        }
    }

    /// The three values of an additive field. `None` if the field is not additive, or one of them
    /// is NULL.
    fn terms(
        &self,
        field: usize,
        base: Option<&Cells>,
        given: &Cells,
        held: &Cells,
    ) -> Option<[BigInt; 3]> {
        if self.conflict.is_none() || !self.additive.contains(&field) {
            return None;
        }
        let number = |row| self.number(field, row);
        Some([number(base?)?, number(given)?, number(held)?])
    }

    fn sum(&self, field: usize, [base, given, held]: [BigInt; 3]) -> Option<Vec<u8>> {
        let sum = given + held - base;
        let mut value = Vec::new();
        match self.layout.fields[field].wire {
            Wire::Bytes => avro::put_bytes(&mut value, &sum.to_signed_bytes_be()),
            Wire::Int => avro::put_long(&mut value, i32::try_from(sum).ok()?.into()),
            _ => avro::put_long(&mut value, sum.try_into().ok()?),
        }
        Some(value)
    }

    fn differing(&self, first: &Cells, second: &Cells) -> impl Iterator<Item = usize> {
        (0..first.len())
            .filter(move |field| first[*field] != second[*field] && !self.ignored.contains(field))
    }

    fn image(&self, row: &Cells) -> Option<Vec<u8>> {
        let mut image = Vec::new();
        self.layout.write_image(&mut image, row.iter().copied())?;
        Some(image)
    }
}
