//! What a row event says of the followed tables. Pure.
//!
//! Invariant: a write whose key cannot be told exactly is a gap.

use std::sync::Arc;

use super::images::{self, Cell, Images, Stored, Write};
use super::layout::{Header, Layout};
use crate::db::mysql::values::spelling;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Written {
    Key {
        texts: Vec<String>,
        may_be_gone: bool,
    },
    /// Any row of the table.
    Gap,
}

/// Why the events of some table matter to a followed one.
#[derive(Clone)]
pub(super) struct Interest {
    pub(super) layout: Arc<Layout>,
    /// Which of its headers that table is. `None` if it is the followed one itself.
    pub(super) header: Option<usize>,
}

pub(super) struct RowEvent<'a> {
    pub(super) data: &'a [u8],
    pub(super) write: Write,
    pub(super) has_header: bool,
    /// `None` if the rows cannot be read.
    pub(super) columns: Option<&'a [Stored]>,
}

impl RowEvent<'_> {
    pub(super) fn writes(&self, interest: &Interest, note: &mut dyn FnMut(Written)) {
        let layout = &*interest.layout;
        let is_gap = match interest.header {
            Some(header) => self.cascades(&layout.headers[header]),
            None => !self.all_rows(|columns, row| note_keys(layout, columns, row, note).is_some()),
        };
        if is_gap {
            note(Written::Gap);
        }
    }

    fn cascades(&self, header: &Header) -> bool {
        match self.write {
            Write::Insert => false,
            Write::Delete => header.on_delete,
            Write::Update | Write::PartialUpdate if header.on_any_update => true,
            Write::Update | Write::PartialUpdate if header.on_update_of.is_empty() => false,
            Write::Update | Write::PartialUpdate => !self.all_rows(|_, row| {
                let is_kept = |place: &usize| match row.after.get(*place) {
                    Some(Cell::Absent) => true,
                    after => after.is_some() && after == row.before.get(*place),
                };
                header.on_update_of.iter().all(is_kept)
            }),
        }
    }

    /// Whether the rows can be read, and each passes the test.
    fn all_rows(&self, mut test: impl FnMut(&[Stored], &Images) -> bool) -> bool {
        let Some(columns) = self.columns else {
            return false;
        };
        let mut have_passed = true;
        let visit = |row: &Images| have_passed = have_passed && test(columns, row);
        images::each_row(self.data, self.write, self.has_header, columns, visit).is_some()
            && have_passed
    }
}

fn note_keys(
    layout: &Layout,
    columns: &[Stored],
    Images { before, after }: &Images,
    note: &mut dyn FnMut(Written),
) -> Option<()> {
    // An update's second image may leave out what has not changed.
    let new_cell = |place: usize| match after.get(place) {
        Some(Cell::Absent) => before.get(place),
        cell => cell,
    };
    let mut places = layout.key.iter().map(|part| part.place);
    let is_kept = places.all(|place| new_cell(place) == before.get(place));
    if !before.is_empty() && !is_kept {
        note(Written::Key {
            texts: texts(layout, columns, |place| before.get(place).copied())?,
            may_be_gone: true,
        });
    }
    if !after.is_empty() || is_kept {
        note(Written::Key {
            texts: texts(layout, columns, |place| new_cell(place).copied())?,
            may_be_gone: layout.updates_can_delete,
        });
    }
    Some(())
}

fn texts<'a>(
    layout: &Layout,
    columns: &[Stored],
    cell: impl Fn(usize) -> Option<Cell<'a>>,
) -> Option<Vec<String>> {
    let mut texts = Vec::with_capacity(layout.key.len());
    for part in &layout.key {
        let Cell::Value(bytes) = cell(part.place)? else {
            return None;
        };
        let value = part.value(*columns.get(part.place)?, bytes)?;
        texts.push(spelling::text(&part.my_type, &value).ok()?.into_owned());
    }
    Some(texts)
}
