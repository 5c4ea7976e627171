//! The topics, folded into each table's rows at the end of one cycle.
//!
//! A fold serves a subscriber from beyond `keep_whole`, where compaction has left each row's last
//! event only and deletes may be gone altogether; and it is what a target is compared with.
//!
//! Invariant: a fold to the checkpoint has the count and checksum that the connector recorded.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::rc::Rc;

use super::Feed;
use crate::apply::position::{ColumnsByTable, Position, offsets_at};
use crate::apply::published::current_tables;
use crate::config::TableName;
use crate::delta::diff::MirrorRows;
use crate::delta::digest::{Digest, MirrorEntry};
use crate::delta::order::headers_first;
use crate::error::{Kind, Result};
use crate::event::json_column::JsonColumn;
use crate::event::key;
use crate::event::layout::Layout;
use crate::event::projection::Projection;
use crate::event::wire::KeyForm;
use crate::kafka::log::Topics;
use crate::mirror::{Mirror, RowPrefix, Scratch};
use crate::observe::{Observer, Phase};
use crate::replay::damage::DamageCause;
use crate::replay::{Follower, ends_up_to};
use crate::target::{Contents, EventRow, TableMapping};

const CHUNK_BYTES: usize = 1 << 20;

pub(crate) type IsWanted<'a> = &'a dyn Fn(&TableName) -> bool;

/// Is given a row with its topic and its table.
type VisitRow<'a> = &'a mut dyn FnMut(&Rc<str>, &Rc<TableMapping>, EventRow) -> Result<()>;

/// Is given the place of a table, the offset of a tombstone, and its key.
type VisitDeleted<'a> = &'a mut dyn FnMut(usize, i64, &[u8]) -> Result<()>;

pub(crate) struct Folded {
    scratch: Scratch,
    tables: Vec<TableInTopic>,
    /// Where a target with these rows stands.
    pub(crate) position: Position,
    /// The columns that visited rows have had, and that their tables no longer have.
    pub(crate) left_out: RefCell<ColumnsByTable>,
}

struct TableInTopic {
    topic: String,
    mapping: Rc<TableMapping>,
    /// The row with the source's names for its columns.
    published: Rc<Layout>,
    /// The place of the mapping.
    place: usize,
    /// The labels of the tables that it refers to.
    headers: Vec<String>,
}

pub(crate) struct FoldedTable<'a> {
    mirror: &'a Mirror,
    observer: &'a Observer,
    pub(crate) topic: &'a str,
    mapping: &'a TableMapping,
    published: &'a Layout,
    left_out: &'a RefCell<ColumnsByTable>,
}

impl Folded {
    /// Folds to the end of the connector's last cycle, for a sink that stands at `position`.
    pub(in crate::apply) fn latest(
        feed: &mut Feed,
        position: Position,
        is_wanted: IsWanted,
    ) -> Result<Self> {
        let (position, own_topics) =
            feed.at_last_cycle(position, "the topics must be loaded whole")?;
        let mut folded = Self::up_to(feed, position, is_wanted)?;
        folded.position.topics.extend(own_topics);
        Ok(folded)
    }

    /// The feed's checkpoint must not be older than `position`.
    pub(in crate::apply) fn up_to(
        feed: &mut Feed,
        mut position: Position,
        is_wanted: IsWanted,
    ) -> Result<Self> {
        let ends = ends_up_to(feed.describe_change_topics()?, &[position.ends()]);
        let checkpoint = &feed.checkpoint;
        let mappings = &mut feed.mappings;
        let observer = &feed.observer;
        observer.enter(Phase::Read, None, None);
        let mut wanted = current_tables(checkpoint);
        wanted.retain(|label, _| label.parse().is_ok_and(|table| is_wanted(&table)));
        let wanted_topics: BTreeSet<_> = wanted.values().map(|(topic, _)| *topic).collect();
        let mut wanted_ends = ends.clone();
        wanted_ends.retain(|topic, _| wanted_topics.contains(topic.as_str()));
        let scratch = Scratch::new()?;
        let mirror = &scratch.mirror;
        let mut follower = Follower {
            log: &mut feed.reader,
            registry: &mut mappings.registry,
            mirror,
            spill: scratch.path(),
            observer,
        };
        let foreign_records = follower.replay(checkpoint, &wanted_ends)?;

        let is_comparable = position.lsn >= checkpoint.head.lsn;
        let mut tables = Vec::new();
        for (label, (topic, state)) in wanted {
            if !ends.contains_key(topic) {
                tracing::warn!("the topic {topic} has been deleted, so {label} is left as it is");
                continue;
            }
            let is_damaged = is_comparable
                && DamageCause::in_rows(label, Some(state), &mirror.position(topic)?).is_some();
            match mappings.of_table(checkpoint, label, state)? {
                Some(place) if !is_damaged => tables.push(TableInTopic {
                    topic: topic.to_owned(),
                    mapping: mappings[place].clone(),
                    published: mappings.published(place).clone(),
                    place,
                    headers: state.headers.iter().cloned().collect(),
                }),
                // `Held`, as the connector brings the cure: compaction may only have overtaken us.
                _ => {
                    let note = foreign_records.note(topic);
                    return Err(Kind::Held.error(format!(
                        "the topic {topic} does not hold what was published of {label}{note}; \
                         run `strandline resync {label}`"
                    )));
                }
            }
        }
        position.topics = offsets_at(ends);
        Ok(Self {
            scratch,
            tables,
            position,
            left_out: RefCell::default(),
        })
    }

    /// The observer counts the rows that are visited.
    pub(crate) fn tables<'a>(&'a self, observer: &'a Observer) -> Vec<FoldedTable<'a>> {
        let mirror = &self.scratch.mirror;
        self.tables
            .iter()
            .map(|table| FoldedTable {
                mirror,
                observer,
                topic: &table.topic,
                mapping: &table.mapping,
                published: &table.published,
                left_out: &self.left_out,
            })
            .collect()
    }

    /// The source's names for the tables.
    pub(in crate::apply) fn sources(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().map(|table| &table.mapping.source)
    }

    /// The places in [`Self::tables`], those of headers before those of their details.
    pub(in crate::apply) fn order(&self) -> Vec<usize> {
        let places = BTreeMap::from_iter(self.sources().map(ToString::to_string).zip(0..));
        let mut references = Vec::new();
        for (detail, table) in self.tables.iter().enumerate() {
            let headers = table.headers.iter().filter_map(|label| places.get(label));
            references.extend(headers.map(|&header| (detail, header)));
        }
        headers_first(self.tables.len(), references.into_iter()).concat()
    }

    /// Visits all rows, in that order of their tables.
    pub(in crate::apply) fn each_row(&self, observer: &Observer, visit: VisitRow) -> Result<()> {
        let contents = self.tables(observer);
        for place in self.order() {
            let table = &self.tables[place];
            let topic = Rc::from(table.topic.as_str());
            contents[place].each_chunk(&mut |rows| {
                rows.iter()
                    .try_for_each(|row| visit(&topic, &table.mapping, *row))
            })?;
        }
        Ok(())
    }

    /// The place of each table's mapping, and what it has, in the order of [`Self::tables`].
    pub(in crate::apply) fn digests(&self) -> Result<Vec<(usize, Digest)>> {
        let digest = |table: &TableInTopic| {
            let replayed = self.scratch.mirror.position(&table.topic)?;
            Ok((
                table.place,
                replayed.digest(&table.mapping.source.to_string()),
            ))
        };
        self.tables.iter().map(digest).collect()
    }

    /// Visits each key that has no row, and whose tombstone its topic still has, with the place of
    /// its table in [`Self::tables`] and the tombstone's offset. A key may come more than once.
    pub(in crate::apply) fn each_deleted(
        &self,
        feed: &mut Feed,
        visit: VisitDeleted,
    ) -> Result<()> {
        let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
        for (place, TableInTopic { topic, mapping, .. }) in self.tables.iter().enumerate() {
            let prefix = RowPrefix::of(topic, &mapping.source.to_string());
            let rows = self.scratch.mirror.rows(prefix, Digest::default());
            let form = KeyForm::new(
                feed.mappings.form.format,
                mapping.ids.0,
                &mapping.key_schema,
            );
            let of_topic = by_topic.entry(topic).or_default();
            of_topic.extend(form.map(|form| (place, form, rows)));
        }
        let mut ends = self.position.ends();
        ends.retain(|topic, _| by_topic.contains_key(topic.as_str()));
        let spans = Vec::from_iter(ends.iter().flat_map(|(topic, info)| info.spans(topic)));
        let [mut buffer, mut sort_key] = [Vec::new(), Vec::new()];
        feed.reader.read(&spans, &mut |record, offset| {
            feed.observer.count_row();
            let (Some(kafka_key), None) = (record.key, record.value) else {
                return Ok(());
            };
            for (place, form, rows) in by_topic.get(record.topic).into_iter().flatten() {
                let layout = &self.tables[*place].mapping.key;
                sort_key.clear();
                if let Some(datum) = form.read(kafka_key, &mut buffer)
                    && key::from_avro(&mut sort_key, layout, datum).is_some()
                    && rows.get(&sort_key)?.is_none()
                {
                    visit(*place, offset, datum)?;
                }
            }
            Ok(())
        })
    }

    /// By the place of each table's mapping, its rows as that many creates.
    pub(crate) fn rows(&self) -> Result<BTreeMap<usize, [u64; 3]>> {
        let as_creates = |(place, digest): (usize, Digest)| (place, [digest.rows, 0, 0]);
        Ok(self.digests()?.into_iter().map(as_creates).collect())
    }
}

impl FoldedTable<'_> {
    fn conversion(&self, old: &Layout) -> Conversion {
        // The JSON is that of the document's own event, as a subscriber that follows has it.
        if let Some(json_column) = JsonColumn::of(old).filter(|_| !self.published.is_document()) {
            return Conversion::ToJson(json_column);
        }
        let mut left_out = self.left_out.borrow_mut();
        for field in &old.fields {
            if self.published.position(&field.column).is_none() {
                let columns = left_out.entry(self.mapping.source.to_string()).or_default();
                columns.insert(field.column.clone());
            }
        }
        Conversion::ToPresent(Projection::new(old, self.published))
    }
}

/// Gives a row that was published under some schema the columns that the sink has.
enum Conversion {
    ToPresent(Projection),
    ToJson(JsonColumn),
}

impl Conversion {
    fn apply<'a>(&self, image: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self {
            Self::ToPresent(projection) => Some(projection.apply(image, buffer)?.row),
            Self::ToJson(json_column) => json_column.convert(image, buffer),
        }
    }
}

impl Contents for FoldedTable<'_> {
    fn mapping(&self) -> &TableMapping {
        self.mapping
    }

    fn about(&self) -> String {
        format!("topic {}, table {}", self.topic, self.mapping.table)
    }

    fn each_chunk(&self, visit: &mut dyn FnMut(&[EventRow]) -> Result<()>) -> Result<()> {
        let prefix = RowPrefix::of(self.topic, &self.mapping.source.to_string());
        let stored = self.mirror.rows(prefix, Digest::default());
        // Each row is a key, and an image in the table's present columns.
        let mut visit_all = |rows: Vec<(Vec<u8>, Vec<u8>)>| {
            let rows = rows.iter().map(|(key, image)| EventRow {
                key,
                image,
                replaces: None,
            });
            visit(&Vec::from_iter(rows))
        };
        let mut conversions = BTreeMap::new();
        let mut buffer = Vec::new();
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for pair in stored.scan() {
            let (sort_key, entry) = pair?;
            let MirrorEntry { schema, image } = MirrorEntry::parse(&entry);
            if let btree_map::Entry::Vacant(unknown) = conversions.entry(schema) {
                unknown.insert(stored.layout(schema)?.map(|old| self.conversion(&old)));
            }
            let conversion = conversions[&schema].as_ref();
            let image = conversion.and_then(|it| it.apply(image, &mut buffer));
            let mut key = Vec::new();
            let Some(image) = key::to_avro(&mut key, &self.mapping.key, &sort_key).and(image)
            else {
                let about = self.about();
                let key = self.mapping.show_key(&key);
                return Err(Kind::Fatal.error(format!(
                    "{about}, key {key}: the row cannot be decoded; \
                     run `strandline resync` for the table"
                )));
            };
            bytes += key.len() + image.len();
            chunk.push((key, image.to_vec()));
            self.observer.count_row();
            if bytes >= CHUNK_BYTES {
                bytes = 0;
                visit_all(std::mem::take(&mut chunk))?;
            }
        }
        if chunk.is_empty() {
            Ok(())
        } else {
            visit_all(chunk)
        }
    }
}
