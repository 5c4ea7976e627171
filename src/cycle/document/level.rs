//! One member's finished records, grouped by the rows around them. Pure, but for the sort's files.
//!
//! Invariant: a group's records are in the order of their keys, and no group is cut. One that
//! outgrows any event is a flaw.

use std::collections::HashMap;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::content::{self, Content, Flaw};
use super::links::SORT_MEMORY;
use crate::delta::sort::{Sorted, Sorter};
use crate::error::{Error, Kind, Result};
use crate::event::avro::put_long;
use crate::plan::document::Nested;

/// What a group takes in a map, beside its bytes.
const ENTRY_BYTES: usize = 96;
/// A list without items, in Avro.
const NO_ROWS: &[u8] = &[0];

pub(super) struct Level<'a> {
    nested: &'a Nested,
    /// No event holds a larger part.
    most_bytes: usize,
    sorter: Sorter,
    /// At most what the groups would take in memory.
    pub(super) bytes: usize,
    buffers: [Vec<u8>; 2],
}

impl<'a> Level<'a> {
    pub(super) fn new(nested: &'a Nested, most_bytes: usize, spill: &Path) -> Self {
        Self {
            nested,
            most_bytes,
            sorter: Sorter::new(spill).within(SORT_MEMORY),
            bytes: 0,
            buffers: Default::default(),
        }
    }

    /// No `class` may be the start of another. `order` is the row's key, in a form that sorts.
    #[inline]
    pub(super) fn push(&mut self, class: &[u8], order: &[u8], record: Content) -> Result<()> {
        let [key, value] = &mut self.buffers;
        class.clone_into(key);
        key.extend_from_slice(order);
        value.clear();
        content::put(value, record);
        self.bytes += class.len() + value.len() + ENTRY_BYTES;
        let length = (class.len() as u16).to_le_bytes();
        self.sorter.push(key, [&length, value])
    }

    pub(super) fn groups(&mut self) -> Result<Groups<'_>> {
        Ok(Groups {
            nested: self.nested,
            most_bytes: self.most_bytes,
            sorted: self.sorter.sorted()?,
            class: Vec::new(),
            last_key: Vec::new(),
            items: Vec::new(),
            value: Vec::new(),
            flaw: None,
        })
    }

    pub(super) fn into_map(mut self) -> Result<GroupMap> {
        let mut map = GroupMap {
            values: HashMap::default(),
            absent: absent(self.nested),
        };
        let mut groups = self.groups()?;
        while groups.gather_next()? {
            let value = groups.current().map(Box::from);
            map.values.insert(groups.class[..].into(), value);
        }
        Ok(map)
    }
}

fn absent(nested: &Nested) -> &'static [u8] {
    if nested.is_many { NO_ROWS } else { &[] }
}

type OwnedContent = Result<Box<[u8]>, Flaw>;

/// The groups in memory, for rows that come in any order.
pub(super) struct GroupMap {
    values: HashMap<Box<[u8]>, OwnedContent, Xxh3DefaultBuilder>,
    absent: &'static [u8],
}

impl GroupMap {
    #[inline]
    pub(super) fn get(&self, class: Option<&[u8]>) -> Content<'_> {
        let value = class.and_then(|class| self.values.get(class));
        value.map_or(Ok(self.absent), |it| it.as_deref().map_err(|flaw| *flaw))
    }
}

/// The groups one after another, for rows that come in the order of their classes.
pub(super) struct Groups<'a> {
    nested: &'a Nested,
    most_bytes: usize,
    sorted: Sorted<'a>,
    /// Of the group that was gathered last. Empty before the first.
    class: Vec<u8>,
    last_key: Vec<u8>,
    items: Vec<u8>,
    value: Vec<u8>,
    flaw: Option<Flaw>,
}

impl Groups<'_> {
    #[inline]
    pub(super) fn get(&mut self, class: &[u8]) -> Result<Content<'_>> {
        while self.class[..] < *class && self.gather_next()? {}
        if class.is_empty() || self.class != class {
            return Ok(Ok(absent(self.nested)));
        }
        Ok(self.current())
    }

    fn current(&self) -> Content<'_> {
        self.flaw.map_or(Ok(&self.value), Err)
    }

    /// `false` after the last group.
    fn gather_next(&mut self) -> Result<bool> {
        let Some((key, value)) = self.sorted.current() else {
            return Ok(false);
        };
        let length = value.first_chunk().map(|it| u16::from_le_bytes(*it));
        let class = length.and_then(|length| key.get(..length.into()));
        class
            .ok_or_else(Error::changed_file)?
            .clone_into(&mut self.class);
        self.items.clear();
        self.last_key.clear();
        self.flaw = None;
        let has_key = !self.nested.member.order.is_empty();
        let mut count = 0;
        while let Some((key, value)) = self.sorted.current()
            && key.starts_with(&self.class)
        {
            // Two spellings of one link have each found the row.
            if !(has_key && self.last_key == key) {
                key.clone_into(&mut self.last_key);
                let record = content::take(&mut &value[2..]).ok_or_else(Error::changed_file)?;
                count += 1;
                self.flaw = match (self.flaw, record) {
                    (Some(flaw), _) => Some(flaw.and(record)),
                    (None, Err(flaw)) => Some(flaw),
                    (None, Ok(bytes)) => {
                        self.items.extend_from_slice(bytes);
                        let is_too_large = self.items.len() > self.most_bytes;
                        is_too_large.then(|| Flaw::too_large(0, &self.items))
                    }
                };
            }
            self.sorted.advance()?;
        }
        self.finish_value(count).map(|()| true)
    }

    fn finish_value(&mut self, count: i64) -> Result<()> {
        let member = &self.nested.member;
        if self.nested.is_many {
            self.value.clear();
            put_long(&mut self.value, count);
            self.value.extend_from_slice(&self.items);
            self.value.extend_from_slice(NO_ROWS);
        } else if count == 1 {
            std::mem::swap(&mut self.value, &mut self.items);
        } else {
            return Err(Kind::Fatal.error(format!(
                "several rows of {} have the same {}, so a reference to it names no one row; \
                 make those columns unique, or refer to others",
                member.reader.name,
                member.link.columns().join(", ")
            )));
        }
        Ok(())
    }
}
