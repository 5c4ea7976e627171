//! Makes the record of a member's row: the columns that it shows, and then all within it. Pure.

use super::content::{self, Content, Flaw};
use super::level::GroupMap;
use super::links::write_link;
use super::rows::MemberRow;
use crate::error::{Error, Result};
use crate::event::original::Cell;
use crate::plan::document::Member;

pub(super) struct RecordWriter<'m> {
    member: &'m Member,
    /// For each member within it; `None` for one that has been merged with the rows.
    maps: Vec<Option<GroupMap>>,
    most_bytes: usize,
    record: Vec<u8>,
    link: Vec<u8>,
}

impl<'m> RecordWriter<'m> {
    pub(super) fn new(member: &'m Member, maps: Vec<Option<GroupMap>>, most_bytes: usize) -> Self {
        Self {
            member,
            maps,
            most_bytes,
            record: Vec::new(),
            link: Vec::new(),
        }
    }

    /// The reader's cells, and the record as an image.
    #[inline]
    pub(super) fn record<'r>(
        &'r mut self,
        row: MemberRow<'r>,
    ) -> Result<(Vec<Cell<'r>>, Content<'r>)> {
        let member = self.member;
        let layout = &member.reader.output.value.layout;
        let mut cells = Vec::with_capacity(layout.fields.len());
        match row.image {
            Ok(image) => cells.extend(layout.cells(image)),
            Err(flaw) => return Ok((cells, Err(flaw))),
        }
        let mut shown = Vec::with_capacity(member.record.fields.len());
        for &field in &member.embedded {
            shown.push(*cells.get(field).ok_or_else(Error::changed_file)?);
        }
        let mut joined = row.joined;
        for (nested, map) in member.nested.iter().zip(&self.maps) {
            let content = match map {
                Some(map) => map.get(write_link(
                    &mut self.link,
                    layout,
                    &nested.outer.fields,
                    &cells,
                )),
                None => content::take(&mut joined).ok_or_else(Error::changed_file)?,
            };
            let field = shown.len();
            match content {
                Ok(value) => shown.push(Cell {
                    value: Some(value).filter(|it| !it.is_empty()),
                    original: None,
                }),
                Err(flaw) => return Ok((cells, Err(Flaw { field, ..flaw }))),
            }
        }
        let written = member
            .record
            .write_image(&mut self.record, shown.iter().copied());
        written.ok_or_else(Error::changed_file)?;
        if self.record.len() > self.most_bytes {
            let sizes = shown.iter().map(|it| it.value.map_or(0, <[u8]>::len));
            let largest = sizes.zip(0..).max().map_or(0, |(_, field)| field);
            return Ok((cells, Err(Flaw::too_large(largest, &self.record))));
        }
        Ok((cells, Ok(&self.record)))
    }
}
