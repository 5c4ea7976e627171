//! Finds the cycles that have ended since a position, and collects their events from every topic.
//!
//! Invariant: a cycle is handed on only with as many events as its END marker counts. A Kafka transaction becomes
//! visible partition by partition, so END often comes first, and we read on until the count is reached.
//! The connector's checkpoint only says which topics there are, and when waiting longer is in vain.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::backlog::{Backlog, Cycle, Event, Markers};
use super::choice::Choice;
use super::mapping::Shapes;
use super::position::{Partition, Position};
use crate::checkpoint::{Checkpoint, TableState};
use crate::config::{Config, Format, TableName, ident};
use crate::error::{Error, Kind, Result};
use crate::event::{avro, fixed, wire};
use crate::kafka::client::Settings;
use crate::kafka::log::{Record, Span, TopicInfo, Topics};
use crate::kafka::reader::{End, Reader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::observe::{Observer, Phase};
use crate::replay::{latest_checkpoint, read_checkpoint};
use crate::retry::{Attempt, Backoff, retry};
use crate::stop;

/// How often an idle subscriber looks for what brings no END: an empty table, or markers that have expired.
const LOOK_AROUND: Duration = Duration::from_secs(60);
const LOOK_FOR_END: Duration = Duration::from_millis(100);

pub(super) enum Unapplied {
    Nothing,
    Cycles(Box<Backlog>),
    /// Events that the target lacks are gone, for this reason.
    Gap(String),
}

pub(super) struct Feed {
    pub(super) reader: Reader,
    pub(super) mappings: Shapes,
    pub(super) names: Names,
    pub(super) checkpoint: Checkpoint,
    pub(super) observer: Arc<Observer>,
    kafka: Settings,
    timeout: Duration,
    looked_around: Option<Instant>,
    announced: BTreeSet<usize>,
    warnings: BTreeSet<String>,
}

impl Feed {
    pub(super) fn new(
        config: &Arc<Config>,
        choice: Choice,
        timeout: Duration,
        observer: &Arc<Observer>,
    ) -> Result<Self> {
        let kafka = Settings::new(config, timeout);
        Ok(Self {
            reader: Reader::new(&kafka, End::Stable)?,
            mappings: Shapes::new(SchemaRegistry::of(config, timeout)?, config.form, choice),
            names: Names::of(&config.name),
            checkpoint: Checkpoint::default(),
            observer: observer.clone(),
            kafka,
            timeout,
            looked_around: None,
            announced: BTreeSet::new(),
            warnings: BTreeSet::new(),
        })
    }

    pub(super) fn news(&mut self, position: &Position) -> Result<Unapplied> {
        let looks_around = self.looked_around.is_none_or(|last| last.elapsed() >= LOOK_AROUND);
        if looks_around {
            self.read_checkpoint()?;
        }
        let mut described = self.reader.describe(&[&self.names.state, &self.names.transaction])?;
        let Some(TopicInfo { id: connector, .. }) = described.remove(&self.names.state) else {
            if looks_around {
                tracing::warn!("there is no topic {} yet, so there is nothing to apply", self.names.state);
            }
            return Ok(Unapplied::Nothing);
        };
        if position.lsn > 0 && position.connector != connector {
            return Ok(Unapplied::Gap(format!("the topic {} has been created anew", self.names.state)));
        }
        let mut cycles = self.ended(position, &connector, described.remove(&self.names.transaction))?;
        if cycles.is_empty() && !looks_around {
            return Ok(Unapplied::Nothing);
        }
        let reached = |cycles: &[Cycle]| cycles.last().map_or(position.lsn, |cycle| cycle.last_lsn);
        if reached(&cycles) < self.last_ended_lsn() {
            // The END that goes with the checkpoint has been written. It is either about to show, or has expired.
            let mut written = Reader::new(&self.kafka, End::Written)?.describe(&[&self.names.transaction])?;
            cycles = self.ended(position, &connector, written.remove(&self.names.transaction))?;
        }
        let starts = std::iter::once(position.lsn).chain(cycles.iter().map(|cycle| cycle.last_lsn));
        let is_unbroken = starts.zip(&cycles).all(|(last, cycle)| cycle.first_lsn == last + 1);
        if !is_unbroken || reached(&cycles) < self.last_ended_lsn() {
            return Ok(Unapplied::Gap(format!(
                "{} no longer has every cycle since the last one applied",
                self.names.transaction
            )));
        }
        loop {
            let news = self.collect(position, reached(&cycles), Backlog::new(cycles.clone()))?;
            let has_obstacle = matches!(&news, Unapplied::Cycles(backlog) if backlog.kind.is_some());
            if !has_obstacle || !self.learn_schemas()? {
                return Ok(news);
            }
        }
    }

    /// A JSON event's schema is in the checkpoint of its own transaction, which may become visible after it.
    /// Returns whether there were any to learn.
    fn learn_schemas(&mut self) -> Result<bool> {
        if self.mappings.form.format != Format::Json {
            return Ok(false);
        }
        let known = self.checkpoint.schemas.len();
        let end = Reader::new(&self.kafka, End::Written)?.end(&self.names.state)?;
        self.checkpoint = read_checkpoint(&mut self.reader, &self.names.state, 0..end)?;
        Ok(self.checkpoint.schemas.len() > known)
    }

    pub(super) fn read_checkpoint(&mut self) -> Result<()> {
        self.checkpoint = latest_checkpoint(&mut self.reader, &self.names.state)?;
        self.looked_around = Some(Instant::now());
        self.mappings.choice.missing_headers(&self.checkpoint).into_iter().for_each(|warning| self.warn_once(warning));
        self.checkpoint.check_form(self.kafka.config())
    }

    pub(super) fn warn_once(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    /// Waits until the checkpoint stands at the end of a cycle, for as long as the connector goes on publishing.
    /// Returns the state and transaction topics as they were before it was read, so that no later END is stepped over.
    pub(super) fn await_cycle_end(&mut self) -> Result<BTreeMap<String, TopicInfo>> {
        let mut last_sequence = None;
        let mut progress_at = Instant::now();
        retry(Backoff::Fixed(LOOK_FOR_END), |_| {
            let own_topics = self.reader.describe(&[&self.names.state, &self.names.transaction])?;
            self.read_checkpoint()?;
            let head = &self.checkpoint.head;
            let cause = match &head.open {
                Some(open) => format!("cycle {} is published in part", open.id),
                None if head.sequence == 0 || !own_topics.contains_key(&self.names.state) => {
                    format!("{} has no checkpoint", self.names.state)
                }
                // The rows that its topic does not have yet would be taken for deleted.
                None => match self.checkpoint.loading().next() {
                    Some(table) => format!("{table} is being loaded in slices"),
                    None => return Ok(Attempt::Done(own_topics)),
                },
            };
            let problem = format!("the topics must be loaded whole, but {cause}");
            match last_sequence.replace(head.sequence) {
                None => tracing::info!("{problem}; waiting for the connector to end a cycle"),
                Some(last) if last != head.sequence => {
                    progress_at = Instant::now();
                    self.observer.made_progress();
                }
                Some(_) if progress_at.elapsed() >= self.timeout => {
                    return Err(Kind::Held.error(format!("{problem}; let `strandline run` end a cycle")));
                }
                Some(_) => {}
            }
            Ok(Attempt::Again)
        })
    }

    /// A column that a load has left out, and that is published again.
    pub(super) fn returned_column(&mut self, position: &Position) -> Result<Option<String>> {
        for (label, columns) in &position.left_out {
            let Some(&(_, state)) = current_tables(&self.checkpoint).get(label.as_str()) else { continue };
            let Some(mapping) = self.mappings.of_table(&self.checkpoint, label, state)? else {
                continue;
            };
            if let Some(column) = columns.iter().find(|column| self.mappings[mapping].row.position(column).is_some()) {
                return Ok(Some(format!("column {} of {label}", ident(column))));
            }
        }
        Ok(None)
    }

    pub(super) fn published_tables(&self) -> Vec<TableName> {
        current_tables(&self.checkpoint).keys().filter_map(|label| label.parse().ok()).collect()
    }

    /// The target's tables that take them.
    pub(super) fn destinations(&self) -> BTreeSet<TableName> {
        self.published_tables().iter().map(|table| self.mappings.choice.destination(table)).collect()
    }

    pub(super) fn last_ended_lsn(&self) -> i64 {
        let head = &self.checkpoint.head;
        head.lsn - head.open.iter().flat_map(|open| open.counts.values()).sum::<i64>()
    }

    /// The cycles after `position` whose END is in the transaction topic.
    fn ended(&mut self, position: &Position, connector: &str, info: Option<TopicInfo>) -> Result<Vec<Cycle>> {
        let topic = &self.names.transaction;
        let mut cycles = Vec::new();
        let Some(spans) = info.as_ref().map(|info| position.unread(topic, info)) else { return Ok(cycles) };
        let partition =
            Partition { topic: topic.clone(), topic_id: info.map(|info| info.id).unwrap_or_default(), number: 0 };
        let markers = Rc::new(Markers { partition, connector: connector.to_owned() });
        // The id is "<cycle>:<source.lsn of its first event>". A record that is no marker leaves no gap in those.
        let read_end = |marker: &Value| {
            let first = marker["id"].as_str()?.split_once(':')?.1.parse::<i64>().ok()?;
            Some((first, first.checked_add(marker["event_count"].as_i64()?.checked_sub(1)?)?))
        };
        let format = self.mappings.form.format;
        let mut foreign = None;
        self.reader.read(&spans, &mut |record, end_offset| {
            let marker =
                record.value.and_then(|value| fixed::TRANSACTION_VALUE.decode(format, value)).unwrap_or_default();
            let end = read_end(&marker).filter(|_| marker["status"] == "END");
            if end.is_none() && marker["status"] != "BEGIN" {
                foreign = Some(end_offset);
            }
            let end = end.filter(|(_, last)| *last > position.lsn);
            cycles.extend(end.map(|(first_lsn, last_lsn)| Cycle {
                first_lsn,
                last_lsn,
                markers: markers.clone(),
                end_offset,
            }));
            Ok(())
        })?;
        if let Some(offset) = foreign {
            let topic = &self.names.transaction;
            self.warn_once(format!(
                "topic {topic}, partition 0, offset {offset}: the record is no BEGIN or END, so another program wrote \
                 it; it hides no event, but stop that program"
            ));
        }
        Ok(cycles)
    }

    /// Reads the change topics until the backlog has every event up to `last_lsn`.
    fn collect(&mut self, position: &Position, last_lsn: i64, mut backlog: Backlog) -> Result<Unapplied> {
        self.observer.enter(Phase::Read, None, None);
        let mut read_to = BTreeMap::new();
        let mut progress = Instant::now();
        loop {
            let described =
                self.reader.describe(&self.checkpoint.topics.keys().map(String::as_str).collect::<Vec<_>>())?;
            if let Some(cause) = self.recreated(position, &described) {
                return Ok(Unapplied::Gap(cause));
            }
            let mut spans: Vec<_> = described.iter().flat_map(|(topic, info)| position.unread(topic, info)).collect();
            for Span { topic, partition, offsets } in &mut spans {
                offsets.start = read_to.insert((topic.clone(), *partition), offsets.end).unwrap_or(offsets.start);
            }
            let count = backlog.count();
            self.read_events(&spans, &described, &mut backlog)?;
            if backlog.is_whole() || backlog.kind.is_some() {
                return Ok(Unapplied::Cycles(Box::new(backlog)));
            }
            let has_read_all = self.checkpoint.topics.iter().all(|(topic, pinned)| {
                let info = described.get(topic).filter(|info| info.id == pinned.id);
                info.is_none_or(|info| info.ends.iter().zip(&pinned.ends).all(|(read, written)| read >= written))
            });
            if has_read_all && self.checkpoint.head.lsn >= last_lsn {
                return Ok(Unapplied::Gap("compaction has removed events that were not yet applied".to_owned()));
            }
            if backlog.count() > count {
                progress = Instant::now();
            } else if progress.elapsed() >= self.timeout {
                return Err(Kind::Kafka.error(format!(
                    "a cycle has ended, but not all of its events up to source.lsn {last_lsn} have become visible; \
                     see `strandline status`"
                )));
            }
            stop::sleep(Duration::from_millis(2))?;
            self.read_checkpoint()?;
        }
    }

    /// Rows that were deleted while a table had no topic, or between two topics, have no event.
    fn recreated(&self, position: &Position, described: &BTreeMap<String, TopicInfo>) -> Option<String> {
        let applied = self.checkpoint.topics.iter().filter(|(topic, _)| position.topics.contains_key(*topic));
        let applied_from: BTreeMap<_, _> =
            applied.flat_map(|(topic, state)| state.tables.keys().map(move |table| (table.as_str(), topic))).collect();
        let tables = current_tables(&self.checkpoint);
        tables.iter().find_map(|(table, (topic, _))| match position.topics.get(*topic) {
            Some(offsets) => {
                (described.get(*topic)?.id != offsets.id).then(|| format!("the topic {topic} has been created anew"))
            }
            None => applied_from.get(table).map(|old| format!("{table} has moved from {old} to {topic}")),
        })
    }

    fn read_events(
        &mut self,
        spans: &[Span],
        described: &BTreeMap<String, TopicInfo>,
        backlog: &mut Backlog,
    ) -> Result<()> {
        let mut partitions = BTreeMap::<&str, BTreeMap<i32, (usize, Partition)>>::new();
        for Span { topic, partition, .. } in spans.iter().filter(|span| !span.offsets.is_empty()) {
            let place = Partition { topic: topic.clone(), topic_id: described[topic].id.clone(), number: *partition };
            partitions.entry(topic).or_default().insert(*partition, (backlog.partitions.len(), place.clone()));
            backlog.partitions.push(place);
        }
        let Self { reader, mappings, checkpoint, observer, .. } = self;
        reader.read(spans, &mut |record, offset| {
            let received = record.received();
            let of_topic = partitions.get_mut(record.topic).filter(|_| !received.is_mere_tombstone(mappings.form));
            let Some(of_topic) = of_topic else { return Ok(()) };
            let Some((place, partition)) = of_topic.get(&record.partition) else { return Ok(()) };
            observer.count_row();
            match mappings.decode(checkpoint, received)? {
                Some((mapping, wire::Event { op, lsn, read_at, key, row, changes_key, replaces })) => {
                    let event = Event { partition, offset, mapping, op, changes_key, read_at, key, row, replaces };
                    backlog.push(lsn, *place, &event)
                }
                None => {
                    backlog.kind.get_or_insert_with(|| undecodable(record, offset, mappings, checkpoint));
                    of_topic.remove(&record.partition);
                    Ok(())
                }
            }
        })
    }

    /// The tables' present shapes, each once, as soon as the target has come as far as the checkpoint.
    pub(super) fn unannounced(&mut self, position: &Position) -> Result<Vec<usize>> {
        let mut mappings = Vec::new();
        if position.lsn >= self.checkpoint.head.lsn {
            for (label, (_, state)) in current_tables(&self.checkpoint) {
                let mapping = self.mappings.of_table(&self.checkpoint, label, state)?;
                let is_new = |mapping: &usize| {
                    position.follows(&self.mappings[*mapping].source) && self.announced.insert(*mapping)
                };
                mappings.extend(mapping.filter(is_new));
            }
        }
        Ok(mappings)
    }
}

/// By label, each table's topic and state. One that was given a new `topic` is still listed under the old one.
pub(super) fn current_tables(checkpoint: &Checkpoint) -> BTreeMap<&str, (&str, &TableState)> {
    let mut tables: Vec<_> = (checkpoint.topics.iter())
        .flat_map(|(topic, state)| {
            state
                .tables
                .iter()
                .filter(|(_, table)| !table.retired)
                .map(move |(label, table)| (label.as_str(), (topic.as_str(), table)))
        })
        .collect();
    tables.sort_by_key(|(_, (_, table))| table.marks.as_ref().map(|marks| marks.read_at));
    tables.into_iter().collect()
}

fn undecodable(record: Record, offset: i64, mappings: &mut Shapes, checkpoint: &Checkpoint) -> Error {
    let Record { topic, partition, .. } = record;
    let key = record.key.unwrap_or_default();
    let tables = || checkpoint.topics.get(topic).into_iter().flat_map(|state| &state.tables);
    let by_schema = tables().find(|(_, table)| avro::unframe(key).is_some_and(|(id, _)| id == table.key.id));
    let table = by_schema.or(tables().next()).and_then(|(label, _)| label.parse::<TableName>().ok());
    Kind::Fatal.error(format!(
        "topic {topic}, partition {partition}, offset {offset}, table {}, key {}: the record cannot be decoded as an event, \
         so another program wrote it or its schema is lost; run `strandline resync` for the table, \
         and then `strandline apply --reload`",
        table.map_or("unknown".to_owned(), |table| table.to_string()),
        mappings.show_key(key),
    ))
}
