//! Collects the events of cycles that have ended, from every change topic.
//!
//! Invariant: a cycle is handed on only with as many events as its END marker counts. A Kafka
//! transaction becomes visible partition by partition, so END often comes first, and we read on
//! until the count is reached. The connector's checkpoint only says which topics there are, and
//! when waiting longer is in vain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::markers::EndedCycle;
use super::upstream::Upstream;
use crate::apply::position::{Partition, Position};
use crate::apply::published::current_tables;
use crate::error::{Kind, Result};
use crate::kafka::log::{Span, Topics};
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
    upstream: &'a mut Upstream,
    position: &'a Position,
    backlog: Backlog,
    /// By topic and partition, the first offset that has not been read.
    read_to: BTreeMap<(String, i32), i64>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(
        upstream: &'a mut Upstream,
        position: &'a Position,
        cycles: Vec<EndedCycle>,
    ) -> Self {
        Self {
            upstream,
            position,
            backlog: Backlog::new(cycles),
            read_to: BTreeMap::new(),
        }
    }

    /// Reads the change topics until the backlog has every event up to `last_lsn`.
    pub(super) fn collect(mut self, last_lsn: i64) -> Result<Unapplied> {
        self.upstream.observer.enter(Phase::Read, None, None);
        let mut progress_at = Instant::now();
        loop {
            let ends = self.upstream.describe_change_topics()?;
            if let Some(cause) = self.recreated(&ends) {
                return Ok(Unapplied::Gap(cause));
            }
            let count = self.backlog.count();
            self.read_events(&ends)?;
            if self.backlog.is_whole() || self.backlog.undecodable.is_some() {
                return Ok(Unapplied::Cycles(Box::new(self.backlog)));
            }
            let checkpoint = &self.upstream.checkpoint;
            let has_read_all = checkpoint.topics.iter().all(|(topic, recorded)| {
                let info = ends.get(topic).filter(|info| info.id == recorded.id);
                info.is_none_or(|info| info.reaches(&recorded.ends))
            });
            if has_read_all && checkpoint.head.lsn >= last_lsn {
                return Ok(Unapplied::Gap(
                    "compaction has removed events that were not yet applied".to_owned(),
                ));
            }
            if self.backlog.count() > count {
                progress_at = Instant::now();
            } else if progress_at.elapsed() >= self.upstream.timeout {
                return Err(Kind::Kafka.error(format!(
                    "a cycle has ended, but not all of its events up to source.lsn {last_lsn} \
                     have become visible; see `strandline status`"
                )));
            }
            stop::sleep(Duration::from_millis(2))?;
            self.upstream.read_checkpoint()?;
        }
    }

    /// Rows that were deleted while a table had no topic, or between two topics, have no event.
    fn recreated(&self, ends: &Ends) -> Option<String> {
        let checkpoint = &self.upstream.checkpoint;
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
        let unread = |(topic, info): (&String, _)| self.position.unread(topic, info);
        let mut spans: Vec<_> = ends.iter().flat_map(unread).collect();
        // By topic and number, a partition's place in the backlog.
        let mut places = BTreeMap::<String, BTreeMap<i32, usize>>::new();
        for Span {
            topic,
            partition: number,
            offsets,
        } in &mut spans
        {
            if let Some(next) = self.read_to.insert((topic.clone(), *number), offsets.end) {
                offsets.start = next;
            }
            if !offsets.is_empty() {
                let of_topic = places.entry(topic.clone()).or_default();
                of_topic.insert(*number, backlog.partitions.len());
                let topic_id = ends[topic].id.clone();
                backlog.partitions.push(Partition {
                    topic: topic.as_str().into(),
                    topic_id,
                    number: *number,
                });
            }
        }
        let Upstream {
            reader,
            mappings,
            checkpoint,
            observer,
            ..
        } = &mut *self.upstream;
        reader.read(&spans, &mut |record, offset| {
            let Some(places) = places.get_mut(record.topic) else {
                return Ok(());
            };
            let Some(&place) = places.get(&record.partition) else {
                return Ok(());
            };
            if record.received().is_mere_tombstone(mappings.form) {
                return Ok(());
            }
            observer.count_row();
            if let Some((mapping, event)) = mappings.decode(checkpoint, record.received())? {
                return backlog.push(place, offset, mapping, &event);
            }
            backlog
                .undecodable
                .get_or_insert_with(|| mappings.undecodable(checkpoint, record, offset));
            places.remove(&record.partition);
            Ok(())
        })
    }
}
