//! Collects the events of cycles that have ended, from every change topic.
//!
//! Invariant: a cycle is handed on only with as many events as its END marker counts. A Kafka
//! transaction becomes visible partition by partition, so END often comes first, and we read on
//! until the count is reached. The connector's checkpoint only says which topics there are, and
//! when waiting longer is in vain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Feed;
use super::backlog::Backlog;
use super::cycles::EndedCycle;
use crate::apply::position::{Partition, Position};
use crate::apply::published::current_tables;
use crate::error::{Kind, Result};
use crate::kafka::log::Topics;
use crate::observe::Phase;
use crate::replay::Ends;
use crate::stop;

pub(crate) enum Unapplied {
    Nothing,
    Cycles(Box<Backlog>),
    /// Events that the sink lacks are gone, for this reason.
    Gap(String),
}

pub(super) struct Collector<'a> {
    feed: &'a mut Feed,
    position: &'a Position,
    backlog: Backlog,
    /// By topic and partition, the first offset that has not been read.
    read_to: BTreeMap<(String, i32), i64>,
}

impl<'a> Collector<'a> {
    /// Reads the change topics until the backlog has every event of the cycles.
    pub(super) fn collect(
        feed: &'a mut Feed,
        position: &'a Position,
        cycles: Vec<EndedCycle>,
    ) -> Result<Unapplied> {
        feed.observer.enter(Phase::Read, None, None);
        let last_lsn = cycles.last().map_or(position.lsn, |cycle| cycle.last_lsn);
        let collector = Self {
            feed,
            position,
            backlog: Backlog::new(cycles),
            read_to: BTreeMap::new(),
        };
        collector.read_up_to(last_lsn)
    }

    fn read_up_to(mut self, last_lsn: i64) -> Result<Unapplied> {
        let mut progress_at = Instant::now();
        loop {
            let ends = self.feed.describe_change_topics()?;
            if let Some(cause) = self.recreated(&ends) {
                return Ok(Unapplied::Gap(cause));
            }
            let count = self.backlog.count();
            self.read_events(&ends)?;
            if self.backlog.is_whole() || self.backlog.undecodable.is_some() {
                return Ok(Unapplied::Cycles(Box::new(self.backlog)));
            }
            let checkpoint = &self.feed.checkpoint;
            let has_read_all = checkpoint.topics.iter().all(|(topic, recorded)| {
                let info = ends.get(topic).filter(|info| info.id == recorded.id);
                info.is_none_or(|info| info.reaches(&recorded.ends))
            });
            if has_read_all && checkpoint.head.lsn >= last_lsn {
                let cause = "compaction has removed events that were not yet applied";
                return Ok(Unapplied::Gap(cause.to_owned()));
            }
            if self.backlog.count() > count {
                progress_at = Instant::now();
            } else if progress_at.elapsed() >= self.feed.timeout {
                return Err(Kind::Kafka.error(format!(
                    "a cycle has ended, but not all of its events up to source.lsn {last_lsn} \
                     have become visible; see `strandline status`"
                )));
            }
            stop::sleep(Duration::from_millis(2))?;
            self.feed.read_checkpoint()?;
        }
    }

    /// Rows that were deleted while a table had no topic, or between two topics, have no event.
    fn recreated(&self, ends: &Ends) -> Option<String> {
        let checkpoint = &self.feed.checkpoint;
        let mut applied_from = BTreeMap::new();
        for (topic, state) in &checkpoint.topics {
            if self.position.topics.contains_key(topic) {
                applied_from.extend(state.tables.keys().map(|table| (table.as_str(), topic)));
            }
        }
        for (table, (topic, _)) in current_tables(checkpoint) {
            if let Some(applied) = self.position.topics.get(topic) {
                if ends.get(topic).is_some_and(|info| info.id != applied.id) {
                    return Some(format!("the topic {topic} has been created anew"));
                }
            } else if let Some(old) = applied_from.get(table) {
                return Some(format!("{table} has moved from {old} to {topic}"));
            }
        }
        None
    }

    fn read_events(&mut self, ends: &Ends) -> Result<()> {
        let backlog = &mut self.backlog;
        let mut spans = Vec::new();
        // By topic and number, a partition's place in the backlog.
        let mut places = BTreeMap::<&str, BTreeMap<i32, usize>>::new();
        for (topic, info) in ends {
            for mut span in self.position.unread(topic, info) {
                let number = span.partition;
                let read_to = self
                    .read_to
                    .insert((topic.clone(), number), span.offsets.end);
                span.offsets.start = read_to.unwrap_or(span.offsets.start);
                if !span.offsets.is_empty() {
                    let of_topic = places.entry(topic).or_default();
                    of_topic.insert(number, backlog.partitions.len());
                    backlog.partitions.push(Partition::new(topic, info, number));
                }
                spans.push(span);
            }
        }
        let checkpoint = &self.feed.checkpoint;
        let mappings = &mut self.feed.mappings;
        self.feed.reader.read(&spans, &mut |record, offset| {
            if let Some(places) = places.get_mut(record.topic)
                && let Some(&place) = places.get(&record.partition)
                && !record.received().is_mere_tombstone(mappings.form)
            {
                self.feed.observer.count_row();
                if let Some((mapping, event)) = mappings.decode(checkpoint, record.received())? {
                    return backlog.push(place, offset, mapping, &event);
                }
                if backlog.undecodable.is_none() {
                    backlog.undecodable = Some(mappings.undecodable(checkpoint, record, offset));
                }
                places.remove(&record.partition);
            }
            Ok(())
        })
    }
}
