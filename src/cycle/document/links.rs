//! The values that rows have at one end of a join, and the read of the rows that match them.
//!
//! A link is those values as a sort key. So it has the same bytes at both ends of an exact join.

use std::sync::Arc;

use crate::cycle::diff::Baseline;
use crate::delta::diff::MirrorRows;
use crate::delta::sort::Sorter;
use crate::error::{Error, Result};
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::original::Cell;
use crate::plan::Table;
use crate::plan::document::{End, Search};
use crate::source::{ColumnOf, Read, Row, Rows, Snapshot, Values};

/// Several sorts can be under way at once, one for each level of a document.
pub(super) const SORT_MEMORY: usize = 6 << 20;
const BYTES_A_STATEMENT: usize = 256 << 10;
/// Where links would name more than one row in so many, a read of all rows costs less.
const ROWS_FOR_A_LINK: u64 = 5;

/// One end of a join, with the reader whose fields it names.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) reader: &'a Table,
    pub(super) end: &'a End,
}

impl<'a> Side<'a> {
    pub(super) fn column(self, place: usize) -> ColumnOf<'a> {
        ColumnOf {
            table: self.reader,
            field: self.end.fields[place],
        }
    }

    /// The most links that are worth looking for at this end.
    pub(super) fn most_links(self, baseline: Baseline) -> u64 {
        let plan = baseline.plan;
        let table = plan.position(&self.reader.name).map(|it| &plan.tables[it]);
        let rows = table.map_or(0, |table| baseline.published(table).digest().rows);
        match self.end.search {
            Search::Indexed => (rows / ROWS_FOR_A_LINK).max(Values::MOST_SETS as u64),
            Search::Scan => Values::MOST_SETS as u64,
            Search::Impossible => 0,
        }
    }

    /// For each of the end's columns, the values that these links have in it, in Avro.
    pub(super) fn values(self, links: &[Vec<u8>]) -> Result<Vec<Vec<Vec<u8>>>> {
        let layout = &self.end.layout;
        let mut columns = vec![Vec::with_capacity(links.len()); layout.fields.len()];
        let mut datum = Vec::new();
        for link in links {
            datum.clear();
            key::to_avro(&mut datum, layout, link).ok_or_else(Error::changed_file)?;
            for (column, value) in columns.iter_mut().zip(layout.values(&datum)) {
                column.push(value.unwrap_or_default().to_vec());
            }
        }
        Ok(columns)
    }
}

/// Fills `link` from a row's cells. `None` if the row refers to nothing.
#[inline]
pub(super) fn write_link<'a>(
    link: &'a mut Vec<u8>,
    layout: &Layout,
    fields: &[usize],
    cells: &[Cell],
) -> Option<&'a [u8]> {
    link.clear();
    for &field in fields {
        key::push(link, &layout.fields[field].wire, cells.get(field)?.value?)?;
    }
    // No row at the other end could have been read with a longer one.
    (link.len() <= key::MAX_BYTES).then_some(link)
}

/// Some links, unless they have proved too many to look for, or one cannot be named.
pub(in crate::cycle) struct Links {
    sorter: Option<Sorter>,
    most: u64,
    last: Vec<u8>,
    buffer: Vec<u8>,
}

impl Links {
    pub(super) fn new(baseline: Baseline, most: u64) -> Self {
        Self {
            sorter: Some(Sorter::new(baseline.spill).within(SORT_MEMORY)),
            most,
            last: Vec::new(),
            buffer: Vec::new(),
        }
    }

    pub(super) fn are_known(&self) -> bool {
        self.sorter.is_some()
    }

    pub(super) fn give_up(&mut self) {
        self.sorter = None;
    }

    pub(super) fn push(&mut self, link: &[u8]) -> Result<()> {
        match &mut self.sorter {
            Some(_) if link == self.last => {}
            Some(sorter) if sorter.count() < self.most => {
                link.clone_into(&mut self.last);
                sorter.push(link, [&[], &[]])?;
            }
            _ => self.give_up(),
        }
        Ok(())
    }

    /// The link that an image has in these fields, if it has one.
    pub(super) fn push_of(
        &mut self,
        layout: &Layout,
        fields: &[usize],
        image: &[u8],
    ) -> Result<()> {
        let cells = Vec::from_iter(layout.cells(image));
        // The server would find no row by the nearest ordinary value.
        if fields
            .iter()
            .any(|&it| cells.get(it).is_none_or(|it| it.original.is_some()))
        {
            self.give_up();
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let link = write_link(&mut buffer, layout, fields, &cells);
        let pushed = link.map_or(Ok(()), |link| self.push(link));
        self.buffer = buffer;
        pushed
    }

    /// Each link once, in order, and in portions that fit a statement.
    pub(in crate::cycle) fn each_portion(
        &mut self,
        mut visit: impl FnMut(&[Vec<u8>]) -> Result<()>,
    ) -> Result<()> {
        let Some(sorter) = &mut self.sorter else {
            return Ok(());
        };
        let mut sorted = sorter.sorted()?;
        let mut portion: Vec<Vec<u8>> = Vec::new();
        let mut bytes = 0;
        while let Some((link, _)) = sorted.current() {
            if portion.last().is_none_or(|last| last != link) {
                if portion.len() == Values::MOST_SETS || bytes > BYTES_A_STATEMENT {
                    visit(&std::mem::take(&mut portion))?;
                    bytes = 0;
                }
                bytes += link.len();
                portion.push(link.to_vec());
            }
            sorted.advance()?;
        }
        if portion.is_empty() {
            return Ok(());
        }
        visit(&portion)
    }

    /// Reads the rows whose values at `to` equal these links of `from`. `visit` also gets the
    /// links that found the row. Where unequal links can be equal, a row may come more than once.
    pub(super) fn read(
        &mut self,
        snapshot: &mut dyn Snapshot,
        [from, to]: [Side; 2],
        mut visit: impl FnMut(&[Vec<u8>], Row) -> Result<()>,
    ) -> Result<()> {
        self.each_portion(|links| {
            let mut sets = vec![Vec::new(); links.len()];
            for (place, values) in from.values(links)?.iter().enumerate() {
                let texts = snapshot.texts(from.column(place), to.column(place), values)?;
                for (set, text) in sets.iter_mut().zip(texts) {
                    set.push(text);
                }
            }
            let fields = to.end.fields.clone();
            let rows = Rows::Holding(Arc::new(Values { fields, sets }));
            snapshot.read(to.reader, Read::images(&rows), &mut |row| visit(links, row))
        })
    }
}
