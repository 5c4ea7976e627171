//! Reads the members from the root down, and puts their records together from the leaves up.
//!
//! A small member's records are looked up in memory. A large one's are merged with the rows around
//! them, which are sorted for that.

use super::classes::{At, Join};
use super::content::Flaw;
use super::level::Level;
use super::links::{Links, SORT_MEMORY, Side};
use super::loaded::Loaded;
use super::order::write_order;
use super::record::RecordWriter;
use super::rows::MemberRows;
use crate::cycle::diff::Baseline;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::plan::document::{Likeness, Member};
use crate::source::{EachRow, Read, Row, Rows, Snapshot};

/// For all the members of a document that are looked up in memory.
const MAPS_BYTES: usize = 24 << 20;

pub(in crate::cycle) struct Nester<'r, 'a> {
    snapshot: &'r mut dyn Snapshot,
    baseline: Baseline<'a>,
    loaded: Option<Loaded<'r>>,
    /// No event holds a larger part.
    most_bytes: usize,
    room_for_maps: usize,
}

impl<'r, 'a> Nester<'r, 'a> {
    /// `limit` is the largest record that the document's topic takes.
    pub(in crate::cycle) fn new(
        snapshot: &'r mut dyn Snapshot,
        baseline: Baseline<'a>,
        loaded: Option<Loaded<'r>>,
        limit: usize,
    ) -> Self {
        Self {
            snapshot,
            baseline,
            loaded,
            // A row can be somewhat shorter in JSON. The diff goes by its exact size.
            most_bytes: limit.saturating_mul(2),
            room_for_maps: MAPS_BYTES,
        }
    }

    /// Visits the documents of the roots that have these keys; without any, all documents.
    pub(in crate::cycle) fn read(
        mut self,
        root: &Member,
        keys: Option<&mut Links>,
        visit: EachRow,
    ) -> Result<()> {
        let rows = match keys {
            Some(keys) => self.roots(root, keys)?,
            None => self.all_rows(root)?,
        };
        let (rows, mut writer) = self.join_all(root, rows)?;
        rows.each(|row| {
            let image = writer.record(row)?.1;
            visit(Row::of(row.key, image.map_err(Flaw::as_bad_row)))
        })
    }

    fn roots(&mut self, root: &Member, keys: &mut Links) -> Result<MemberRows<'a>> {
        let mut rows = MemberRows::new(self.baseline);
        let side = Side {
            reader: &root.reader,
            end: &root.link,
        };
        keys.read(self.snapshot, [side, side], |keys, row| {
            // A collation may find it by another spelling too.
            match keys.binary_search_by(|key| key[..].cmp(row.key)) {
                Ok(_) => rows.push(root, row),
                Err(_) => Ok(()),
            }
        })?;
        Ok(rows)
    }

    fn all_rows(&mut self, member: &Member) -> Result<MemberRows<'a>> {
        let mut rows = MemberRows::new(self.baseline);
        let push = &mut |row: Row| rows.push(member, row);
        let (plan, reader) = (self.baseline.plan, &member.reader);
        if !self
            .loaded
            .map_or(Ok(false), |it| it.read(plan, reader, push))?
        {
            self.snapshot.read(reader, Read::images(&Rows::All), push)?;
        }
        Ok(rows)
    }

    /// At least the rows that belong within those of `around`.
    fn rows_within(&mut self, join: Join, around: &MemberRows) -> Result<MemberRows<'a>> {
        let member = &join.nested.member;
        let sides @ [outer, inner] = [At::Outer, At::Inner].map(|at| join.side(at));
        let most = inner.most_links(self.baseline);
        if around.count > most {
            return self.all_rows(member);
        }
        let mut links = Links::new(self.baseline, most);
        let layout = &outer.reader.output.value.layout;
        around.each(|row| match row.image {
            Ok(image) => links.push_of(layout, &outer.end.fields, image),
            Err(_) => Ok(()),
        })?;
        if !links.are_known() {
            return self.all_rows(member);
        }
        let mut rows = MemberRows::new(self.baseline);
        links.read(self.snapshot, sides, |_, row| rows.push(member, row))?;
        Ok(rows)
    }

    /// Reads all that is within these rows. They come back in any order.
    fn join_all<'m>(
        &mut self,
        member: &'m Member,
        mut rows: MemberRows<'a>,
    ) -> Result<(MemberRows<'a>, RecordWriter<'m>)> {
        let mut maps = Vec::new();
        for nested in &member.nested {
            let around = &member.reader;
            let join = Join { around, nested };
            let level = self.level(join, &rows)?;
            if nested.likeness == Likeness::Bytes && level.bytes <= self.room_for_maps {
                self.room_for_maps -= level.bytes;
                maps.push(Some(level.into_map()?));
            } else {
                rows = self.merge(join, rows, level)?;
                maps.push(None);
            }
        }
        Ok((rows, RecordWriter::new(member, maps, self.most_bytes)))
    }

    fn level<'m>(&mut self, join: Join<'m>, around: &MemberRows) -> Result<Level<'m>> {
        let member = &join.nested.member;
        let room_for_maps = self.room_for_maps;
        let rows = self.rows_within(join, around)?;
        let (rows, mut writer) = self.join_all(member, rows)?;
        let mut level = Level::new(join.nested, self.most_bytes, self.baseline.spill);
        let mut order = Vec::new();
        join.each_with_class(self.snapshot, At::Inner, &rows, |class, row| {
            let (cells, record) = writer.record(row)?;
            // An event's header has the true values of the root's own columns only.
            let record = record.map(|image| member.record.split(image).0);
            match record {
                Ok(record) => write_order(&mut order, member, &cells, record),
                Err(_) => row.key.clone_into(&mut order),
            }
            level.push(class, &order, record)
        })?;
        self.room_for_maps = room_for_maps;
        Ok(level)
    }

    fn merge(&mut self, join: Join, rows: MemberRows, mut level: Level) -> Result<MemberRows<'a>> {
        let mut groups = level.groups()?;
        let mut by_class = Sorter::new(self.baseline.spill).within(SORT_MEMORY);
        join.each_with_class(self.snapshot, At::Outer, &rows, |class, row| {
            by_class.push(class, [row.record, &[]])
        })?;
        drop(rows);
        let mut joined = MemberRows::new(self.baseline);
        let mut sorted = by_class.sorted()?;
        while let Some((class, record)) = sorted.current() {
            joined.push_joined(record, groups.get(class)?)?;
            sorted.advance()?;
        }
        Ok(joined)
    }
}
