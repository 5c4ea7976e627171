//! The order of a load, for a sink that checks each row as it comes. It keeps the rows on disk.
//!
//! Invariant: deletes come details first, and rows headers first, also within one table. Only rows
//! that refer to each other in a ring have no such order.

use std::collections::BTreeMap;
use std::env::temp_dir;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::links::Links;
use crate::apply::feed::{Feed, Folded, FoldedTable};
use crate::delta::index::HashIndex;
use crate::delta::sort::Sorter;
use crate::delta::spool::Spool;
use crate::error::{Error, Result};
use crate::event::avro::{put_bytes, put_long, take_bytes, take_long};
use crate::event::wire::row_of_key;
use crate::target::{Contents, EventRow, TableMapping};

/// An index with this much room goes to disk sooner. There are two, beside a fold and a sort.
const SPARE_CAPACITY: u64 = 4;
const SORT_BYTES: usize = 4 << 20;

/// Is given a row with the place of its table.
type Visit<'a> = &'a mut dyn FnMut(usize, EventRow) -> Result<()>;

/// The keys whose tombstones the topics still have.
pub(super) struct Deleted(Sorter);

impl Deleted {
    pub(super) fn new() -> Self {
        Self(Sorter::new(&temp_dir()).within(SORT_BYTES))
    }

    pub(super) fn count(&self) -> u64 {
        self.0.count()
    }

    /// A tombstone tells nothing of its row, so within a table only the topic's order is known.
    pub(super) fn collect(
        &mut self,
        feed: &mut Feed,
        folded: &Folded,
        links: &Links,
    ) -> Result<()> {
        let groups = Vec::from_iter(folded.sources().map(|table| links.group(table) as u64));
        folded.each_deleted(feed, &mut |table, offset, key| {
            let head = head(table, key);
            let order = [!groups[table], offset as u64, xxh3_64(&head)];
            self.0
                .push(order.map(u64::to_be_bytes).as_flattened(), [&head, &[]])
        })
    }

    /// Each row has its key's values, and NULL elsewhere.
    pub(super) fn each(&mut self, mappings: &[Rc<TableMapping>], visit: Visit) -> Result<()> {
        let mut sorted = self.0.sorted()?;
        let mut image = Vec::new();
        while let Some((_, record)) = sorted.current() {
            let (table, row) = parse(record)?;
            let mapping = &mappings[table];
            row_of_key(&mut image, &mapping.row, &mapping.key, row.key)
                .ok_or_else(Error::changed_file)?;
            visit(
                table,
                EventRow {
                    image: &image,
                    ..row
                },
            )?;
            sorted.advance()?;
        }
        Ok(())
    }
}

pub(super) fn each_row(tables: &[FoldedTable], links: &mut Links, visit: Visit) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (place, table) in tables.iter().enumerate() {
        groups
            .entry(links.group(&table.mapping().source))
            .or_default()
            .push(place);
    }
    for group in groups.into_values() {
        let is_header =
            |&place: &usize| links.inner_references(&tables[place].mapping().source) > 0;
        if group.iter().any(is_header) {
            each_of_family(tables, &group, links, visit)?;
            continue;
        }
        for place in group {
            tables[place]
                .each_chunk(&mut |rows| rows.iter().try_for_each(|row| visit(place, *row)))?;
        }
    }
    Ok(())
}

/// The rows of tables that refer to themselves or to each other. A row is named by its place in the
/// spool.
struct Family<'a> {
    tables: &'a [FoldedTable<'a>],
    links: &'a mut Links,
    rows: &'a Spool,
    /// By token, the row that gives it.
    headers: HashIndex,
    /// By row, the length of the longest chain of headers from it on, or [`ON_PATH`].
    depths: HashIndex,
    has_warned: bool,
}

/// The row's depth is being worked out.
const ON_PATH: u64 = 0;

fn each_of_family(
    tables: &[FoldedTable],
    group: &[usize],
    links: &mut Links,
    visit: Visit,
) -> Result<()> {
    let mut rows = Spool::new(&temp_dir());
    let (mut count, mut tokens) = (0, 0);
    for &place in group {
        let references = links.inner_references(&tables[place].mapping().source) as u64;
        tables[place].each_chunk(&mut |chunk| {
            count += chunk.len() as u64;
            tokens += chunk.len() as u64 * references;
            chunk
                .iter()
                .try_for_each(|row| rows.push(&[&head(place, row.key), row.image]))
        })?;
    }
    let mut family = Family {
        tables,
        links,
        rows: &rows,
        headers: HashIndex::new(&temp_dir(), SPARE_CAPACITY * tokens),
        depths: HashIndex::new(&temp_dir(), SPARE_CAPACITY * count),
        has_warned: false,
    };
    rows.each(0..rows.end(), |place, record| family.enter(place, record))?;
    // Rows of one depth stand together, so that they can go in parallel.
    let mut by_depth = Sorter::new(&temp_dir()).within(SORT_BYTES);
    rows.each(0..rows.end(), |place, record| {
        by_depth.push(&family.depth(place)?.to_be_bytes(), [record, &[]])
    })?;
    drop(family);
    let mut sorted = by_depth.sorted()?;
    while let Some((_, record)) = sorted.current() {
        let (table, row) = parse(record)?;
        visit(table, row)?;
        sorted.advance()?;
    }
    Ok(())
}

impl Family<'_> {
    fn enter(&mut self, place: u64, record: &[u8]) -> Result<()> {
        let (table, row) = parse(record)?;
        let [gives, _] = self
            .links
            .inner_tokens(self.tables[table].mapping(), row.image);
        gives
            .into_iter()
            .try_for_each(|it| self.headers.insert(HashIndex::key_of(it.0), place))
    }

    /// A chain may be as long as its table, so this keeps a small stack of its own.
    fn depth(&mut self, row: u64) -> Result<u64> {
        if let Some(depth) = self.depths.get(HashIndex::key_of(row))? {
            return Ok(depth);
        }
        let mut path = vec![row];
        let mut depth = 0;
        'path: while let Some(&detail) = path.last() {
            self.depths.insert(HashIndex::key_of(detail), ON_PATH)?;
            depth = 1;
            for header in self.headers_of(detail)? {
                match self.depths.get(HashIndex::key_of(header))? {
                    None => {
                        path.push(header);
                        continue 'path;
                    }
                    Some(ON_PATH) if header != detail => self.warn_of_ring(detail)?,
                    Some(known) => depth = depth.max(known + 1),
                }
            }
            self.depths.insert(HashIndex::key_of(detail), depth)?;
            path.pop();
        }
        Ok(depth)
    }

    fn headers_of(&mut self, row: u64) -> Result<Vec<u64>> {
        let mut buffer = Vec::new();
        let (table, found) = parse(self.rows.record_at(row, &mut buffer)?)?;
        let mapping = self.tables[table].mapping();
        let [_, awaits] = self.links.inner_tokens(mapping, found.image);
        let mut headers = Vec::new();
        for token in awaits {
            headers.extend(self.headers.get(HashIndex::key_of(token.0))?);
        }
        Ok(headers)
    }

    fn warn_of_ring(&mut self, row: u64) -> Result<()> {
        if !std::mem::replace(&mut self.has_warned, true) {
            let mut buffer = Vec::new();
            let (table, found) = parse(self.rows.record_at(row, &mut buffer)?)?;
            let mapping = self.tables[table].mapping();
            tracing::warn!(
                "table {}, key {}: the row is in a ring of references, so it is sent before its \
                 header; if the target refuses that, leave the column out with the route's `fields`",
                mapping.source,
                mapping.show_key(found.key)
            );
        }
        Ok(())
    }
}

/// What stands before a row's image in a record.
fn head(table: usize, key: &[u8]) -> Vec<u8> {
    let mut head = Vec::new();
    put_long(&mut head, table as i64);
    put_bytes(&mut head, key);
    head
}

fn parse(mut record: &[u8]) -> Result<(usize, EventRow<'_>)> {
    let table = take_long(&mut record).ok_or_else(Error::changed_file)?;
    let key = take_bytes(&mut record).ok_or_else(Error::changed_file)?;
    let row = EventRow {
        key,
        image: record,
        replaces: None,
    };
    Ok((table as usize, row))
}
