//! Gives the rows at the two ends of a join equal bytes just if the database holds them equal.

use super::links::{Side, write_link};
use super::rows::{MemberRow, MemberRows};
use crate::error::{Error, Result};
use crate::event::key;
use crate::plan::Table;
use crate::plan::document::{Likeness, Nested};
use crate::source::{Snapshot, Values};

/// The most rows that wait for the database's answer.
const WAITING_BYTES: usize = 2 << 20;

/// A member within the table that `around` reads.
#[derive(Clone, Copy)]
pub(super) struct Join<'a> {
    pub(super) around: &'a Table,
    pub(super) nested: &'a Nested,
}

/// At which end of a join some rows are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum At {
    Outer,
    Inner,
}

impl<'a> Join<'a> {
    pub(super) fn side(self, at: At) -> Side<'a> {
        let member = &self.nested.member;
        let (reader, end) = match at {
            At::Outer => (self.around, &self.nested.outer),
            At::Inner => (&member.reader, &member.link),
        };
        Side { reader, end }
    }

    /// Visits each row with the class of its link. An outer row that refers to nothing has an empty
    /// one, which is no other's.
    pub(super) fn each_with_class(
        self,
        snapshot: &mut dyn Snapshot,
        at: At,
        rows: &MemberRows,
        mut visit: impl FnMut(&[u8], MemberRow) -> Result<()>,
    ) -> Result<()> {
        let mut link = Vec::new();
        if self.nested.likeness == Likeness::Bytes {
            return rows.each(|row| visit(self.link(at, row, &mut link)?, row));
        }
        let mut waiting = Vec::new();
        let mut bytes = 0;
        rows.each(|row| {
            waiting.push([self.link(at, row, &mut link)?, row.record].map(<[u8]>::to_vec));
            bytes += row.record.len();
            if waiting.len() < Values::MOST_SETS && bytes < WAITING_BYTES {
                return Ok(());
            }
            bytes = 0;
            self.classify(snapshot, at, std::mem::take(&mut waiting), &mut visit)
        })?;
        self.classify(snapshot, at, waiting, &mut visit)
    }

    #[inline]
    fn link<'r>(self, at: At, row: MemberRow<'r>, buffer: &'r mut Vec<u8>) -> Result<&'r [u8]> {
        let Side { reader, end } = self.side(at);
        let layout = &reader.output.value.layout;
        match (at, row.image) {
            (At::Inner, _) => key::prefix(&end.layout, row.key).ok_or_else(Error::changed_file),
            (At::Outer, Ok(image)) => {
                let cells = Vec::from_iter(layout.cells(image));
                Ok(write_link(buffer, layout, &end.fields, &cells).unwrap_or_default())
            }
            (At::Outer, Err(_)) => Ok(&[]),
        }
    }

    /// `waiting` has links and their rows.
    fn classify(
        self,
        snapshot: &mut dyn Snapshot,
        at: At,
        waiting: Vec<[Vec<u8>; 2]>,
        visit: &mut impl FnMut(&[u8], MemberRow) -> Result<()>,
    ) -> Result<()> {
        let mut links = Vec::from_iter(waiting.iter().map(|[link, _]| link.clone()));
        links.retain(|link| !link.is_empty());
        links.sort_unstable();
        links.dedup();
        let side = self.side(at);
        let header = self.side(if self.nested.is_many {
            At::Outer
        } else {
            At::Inner
        });
        let mut classes = vec![Vec::new(); links.len()];
        let columns = side.values(&links)?.into_iter().enumerate();
        for (place, values) in columns.filter(|(_, values)| !values.is_empty()) {
            let like = (self.nested.likeness == Likeness::AsHeader).then(|| header.column(place));
            let numbers = snapshot.equality_classes(side.column(place), like, &values)?;
            for (class, number) in classes.iter_mut().zip(numbers) {
                class.extend(number.to_be_bytes());
            }
        }
        for [link, record] in &waiting {
            let class = links.binary_search(link).map_or(&[][..], |it| &classes[it]);
            visit(class, MemberRow::parse(record)?)?;
        }
        Ok(())
    }
}
