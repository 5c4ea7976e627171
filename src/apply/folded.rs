//! The topics, folded into each table's rows at the end of one cycle.
//!
//! It serves a subscriber from beyond `keep_whole`, where compaction has left each row's last event only and deletes
//! may be gone altogether; and it is what a target is compared with.
//!
//! Invariant: a fold to the checkpoint has the count and checksum that the connector recorded.

use std::cell::RefCell;
use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use super::feed::{Feed, current_tables};
use super::position::{ColumnsByTable, Offsets, Position};
use crate::config::TableName;
use crate::delta::diff::Published;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::error::{Kind, Result};
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::projection::Projection;
use crate::kafka::log::{TopicInfo, Topics};
use crate::mirror::{Mirror, RowPrefix, Scratch};
use crate::observe::{Observer, Phase};
use crate::replay::Replay;
use crate::replay::damage::Cause;
use crate::target::{Contents, Row, TableMapping};

const CHUNK_BYTES: usize = 1 << 20;

pub(super) type Wanted<'a> = &'a dyn Fn(&TableName) -> bool;

pub(crate) struct Folded {
    scratch: Scratch,
    /// Each with its topic, and the place of its shape.
    tables: Vec<(String, Rc<TableMapping>, usize)>,
    /// Where a target with these rows stands.
    pub(super) position: Position,
    /// It is filled as the rows are visited.
    pub(super) left_out: RefCell<ColumnsByTable>,
}

pub(crate) struct FoldedTable<'a> {
    mirror: &'a Mirror,
    observer: &'a Observer,
    pub(crate) topic: &'a str,
    mapping: &'a TableMapping,
    left_out: &'a RefCell<ColumnsByTable>,
}

impl Folded {
    /// To the end of the connector's last cycle.
    pub(super) fn latest(feed: &mut Feed, from: &Position, is_wanted: Wanted) -> Result<Self> {
        let mut own = feed.await_cycle_end()?;
        let connector = own.remove(&feed.names.state).map(|state| state.id).unwrap_or_default();
        let written = feed.checkpoint.topics.iter();
        let written =
            written.map(|(topic, state)| (topic.clone(), Offsets { id: state.id.clone(), next: state.ends.clone() }));
        let mut position =
            Position { lsn: feed.checkpoint.head.lsn, connector, topics: written.collect(), ..from.clone() };
        position.begin_version(feed.checkpoint.head.server.clock);
        let mut folded = Self::up_to(feed, position, is_wanted)?;
        folded.position.topics.extend(own.into_iter().map(offsets_at_end));
        Ok(folded)
    }

    /// The feed's checkpoint must not be older than `position`.
    pub(super) fn up_to(feed: &mut Feed, position: Position, is_wanted: Wanted) -> Result<Self> {
        let Feed { reader, mappings, checkpoint, observer, .. } = feed;
        let mut topics = reader.describe(&checkpoint.topics.keys().map(String::as_str).collect::<Vec<_>>())?;
        for (topic, TopicInfo { id, ends }) in &mut topics {
            let wanted = position.topics.get(topic).filter(|offsets| offsets.id == *id);
            let wanted = wanted.iter().flat_map(|offsets| &offsets.next).copied().chain(std::iter::repeat(0));
            ends.iter_mut().zip(wanted).for_each(|(end, wanted)| *end = wanted.min(*end));
        }
        observer.enter(Phase::Read, None, None);
        let scratch = Scratch::new()?;
        let registry = &mut mappings.registry;
        let mirror = &scratch.mirror;
        let spill = scratch.path();
        let mut wanted = current_tables(checkpoint);
        wanted.retain(|label, _| label.parse().is_ok_and(|table| is_wanted(&table)));
        let replayed =
            wanted.values().filter_map(|(topic, _)| Some(((*topic).to_owned(), topics.get(*topic)?.clone())));
        let foreign_records =
            Replay { log: reader, registry, mirror, spill, observer }.run(checkpoint, &replayed.collect())?;

        let mut tables = Vec::new();
        for (label, (topic, state)) in wanted {
            if !topics.contains_key(topic) {
                tracing::warn!("the topic {topic} has been deleted, so {label} is left as it is");
                continue;
            }
            let is_comparable = position.lsn >= checkpoint.head.lsn;
            let is_intact = !is_comparable || Cause::in_rows(label, Some(state), &mirror.position(topic)?).is_none();
            let mapping = mappings.of_table(checkpoint, label, state)?.filter(|_| is_intact);
            // `Held`, because the cure comes from the connector: compaction may merely have overtaken us.
            let mapping = mapping.ok_or_else(|| {
                Kind::Held.error(format!(
                    "the topic {topic} does not hold what was published of {label}{}; run `strandline resync {label}`",
                    foreign_records.note(topic)
                ))
            })?;
            tables.push((topic.to_owned(), mappings[mapping].clone(), mapping));
        }
        let position = Position { topics: topics.into_iter().map(offsets_at_end).collect(), ..position };
        Ok(Self { scratch, tables, position, left_out: RefCell::default() })
    }

    /// The observer counts the rows that are visited.
    pub(crate) fn tables<'a>(&'a self, observer: &'a Observer) -> Vec<FoldedTable<'a>> {
        let mirror = &self.scratch.mirror;
        self.tables
            .iter()
            .map(|(topic, mapping, _)| FoldedTable { mirror, observer, topic, mapping, left_out: &self.left_out })
            .collect()
    }

    /// By the place of each shape, its rows as that many creates.
    pub(super) fn rows(&self) -> Result<BTreeMap<usize, [u64; 3]>> {
        let rows_of = |(topic, mapping, place): &(String, Rc<TableMapping>, usize)| {
            Ok((*place, [self.scratch.mirror.position(topic)?.digest(&mapping.source.to_string()).rows, 0, 0]))
        };
        self.tables.iter().map(rows_of).collect()
    }
}

fn offsets_at_end((topic, info): (String, TopicInfo)) -> (String, Offsets) {
    (topic, Offsets { id: info.id, next: info.ends })
}

/// A row in the table's present shape.
struct OwnedRow {
    key: Vec<u8>,
    image: Vec<u8>,
}

impl FoldedTable<'_> {
    fn projection(&self, old: &Layout) -> Projection {
        for field in old.fields.iter().filter(|field| self.mapping.row.position(&field.column).is_none()) {
            self.left_out.borrow_mut().entry(self.mapping.source.to_string()).or_default().insert(field.column.clone());
        }
        Projection::new(old, &self.mapping.row)
    }
}

impl Contents for FoldedTable<'_> {
    fn mapping(&self) -> &TableMapping {
        self.mapping
    }

    fn about(&self) -> String {
        format!("topic {}, table {}", self.topic, self.mapping.table)
    }

    fn each_chunk(&self, visit: &mut dyn FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let stored = self.mirror.rows(RowPrefix::of(self.topic, &self.mapping.source.to_string()), Digest::default());
        let mut visit_all = |rows: Vec<OwnedRow>| {
            visit(&rows.iter().map(|OwnedRow { key, image }| Row { key, image, replaces: None }).collect::<Vec<_>>())
        };
        let mut projections = BTreeMap::new();
        let mut buffer = Vec::new();
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for pair in stored.scan() {
            let (sort_key, entry) = pair?;
            let MirrorEntry { schema, image } = MirrorEntry::parse(&entry);
            if let btree_map::Entry::Vacant(unknown) = projections.entry(schema) {
                unknown.insert(stored.layout(schema)?.map(|old| self.projection(&old)));
            }
            let image = projections[&schema].as_ref().and_then(|projection| projection.apply(image, &mut buffer));
            let mut key = Vec::new();
            let image = key::to_avro(&mut key, &self.mapping.key, &sort_key).and(image).ok_or_else(|| {
                let about = self.about();
                let key = self.mapping.show_key(&key);
                Kind::Fatal.error(format!(
                    "{about}, key {key}: the row cannot be decoded; run `strandline resync` for the table"
                ))
            })?;
            bytes += key.len() + image.row.len();
            chunk.push(OwnedRow { key, image: image.row.to_vec() });
            self.observer.count_row();
            if bytes >= CHUNK_BYTES {
                bytes = 0;
                visit_all(std::mem::take(&mut chunk))?;
            }
        }
        if chunk.is_empty() { Ok(()) } else { visit_all(chunk) }
    }
}
