//! Finds the cycles that have ended since a position, from the transaction topic's END markers.
//!
//! Invariant: cycles are handed on only in an unbroken run. Anything else is a gap.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::Feed;
use super::collector::{Collector, Unapplied};
use crate::apply::position::{Partition, Position};
use crate::error::Result;
use crate::event::fixed;
use crate::kafka::log::Topics;
use crate::kafka::reader::{End, TopicReader};
use crate::replay::Ends;

/// How often an idle subscriber looks for what brings no END: an empty table, or expired markers.
const LOOK_AROUND: Duration = Duration::from_secs(60);

/// What an END marker says. A cycle's events have consecutive numbers.
#[derive(Clone)]
pub(crate) struct EndedCycle {
    /// `<cycle>:<first source.lsn>`, as the events have it.
    pub(crate) id: String,
    pub(crate) first_lsn: i64,
    pub(crate) last_lsn: i64,
    /// The sink has had the events before `first_lsn`.
    pub(crate) is_begun: bool,
    /// The id of the connector's state topic.
    connector: Rc<str>,
    /// Where the marker is.
    partition: Rc<Partition>,
    offset: i64,
}

impl EndedCycle {
    /// Moves a position past the cycle's end.
    pub(crate) fn pass(&self, position: &mut Position) {
        self.pass_up_to(position, self.last_lsn);
        position.move_past(&self.partition, self.offset);
    }

    /// For a sink that stores its position amid a cycle. It later gets the rest as a cycle.
    pub(crate) fn pass_up_to(&self, position: &mut Position, lsn: i64) {
        position.lsn = lsn;
        position.connector = self.connector.to_string();
    }
}

impl Feed {
    pub(crate) fn since(&mut self, position: &Position) -> Result<Unapplied> {
        let read_at = self.checkpoint_read_at;
        let looks_around = read_at.is_none_or(|last| last.elapsed() >= LOOK_AROUND);
        if looks_around {
            self.read_checkpoint()?;
        }
        let own_topics = self.describe_own_topics()?;
        let topic = &self.names.state;
        let Some(connector) = own_topics.get(topic).map(|state| &state.id) else {
            if looks_around {
                tracing::warn!("there is no topic {topic} yet, so there is nothing to apply");
            }
            return Ok(Unapplied::Nothing);
        };
        if position.lsn > 0 && position.connector != *connector {
            let cause = match position.connector.as_str() {
                "" => "the target has lost its position".to_owned(),
                _ => format!("the topic {topic} has been created anew"),
            };
            return Ok(Unapplied::Gap(cause));
        }
        let mut cycles = self.ended(position, connector, &own_topics)?;
        // Whoever else has read the checkpoint has put off the next look around.
        if cycles.is_empty() && !looks_around && position.lsn >= self.last_ended_lsn() {
            return Ok(Unapplied::Nothing);
        }
        let reached = |cycles: &[EndedCycle]| cycles.last().map_or(position.lsn, |it| it.last_lsn);
        if reached(&cycles) < self.last_ended_lsn() {
            // The checkpoint's END has been written. It is either about to show, or has expired.
            let mut written = TopicReader::new(&self.kafka, End::Written)?;
            let ends = written.describe(&[&self.names.transaction])?;
            cycles = self.ended(position, connector, &ends)?;
        }
        let starts = std::iter::once(position.lsn).chain(cycles.iter().map(|cycle| cycle.last_lsn));
        let is_unbroken = std::iter::zip(starts, &cycles).all(|(at, it)| it.first_lsn == at + 1);
        if !is_unbroken || reached(&cycles) < self.last_ended_lsn() {
            let topic = &self.names.transaction;
            let cause = format!("{topic} no longer has every cycle since the last one applied");
            return Ok(Unapplied::Gap(cause));
        }
        loop {
            let found = Collector::collect(self, position, cycles.clone())?;
            let is_stuck = matches!(&found, Unapplied::Cycles(it) if it.undecodable.is_some());
            if !is_stuck || !self.learn_schemas()? {
                return Ok(found);
            }
        }
    }

    /// The cycles after `from` whose END lies within `ends`.
    fn ended(&mut self, from: &Position, connector: &str, ends: &Ends) -> Result<Vec<EndedCycle>> {
        let topic = &self.names.transaction;
        let mut cycles = Vec::new();
        let Some(info) = ends.get(topic) else {
            return Ok(cycles);
        };
        let connector = Rc::<str>::from(connector);
        let partition = Rc::new(Partition::new(topic, info, 0));
        let spans = from.unread(topic, info);
        let mut foreign = None;
        self.reader.read(&spans, &mut |record, offset| {
            let decode = |value| fixed::TRANSACTION_VALUE.decode(self.mappings.form.format, value);
            let marker = record.value.and_then(decode).unwrap_or_default();
            match ended_lsns(&marker) {
                Some((first_lsn, last_lsn)) if last_lsn > from.lsn => cycles.push(EndedCycle {
                    id: marker["id"].as_str().unwrap_or_default().to_owned(),
                    first_lsn: first_lsn.max(from.lsn + 1),
                    is_begun: first_lsn <= from.lsn,
                    last_lsn,
                    connector: connector.clone(),
                    partition: partition.clone(),
                    offset,
                }),
                None if marker["status"] != "BEGIN" => foreign = Some(offset),
                _ => {}
            }
            Ok(())
        })?;
        // A foreign record leaves no gap in the events' numbers.
        if let Some(offset) = foreign {
            self.warn_once(format!(
                "topic {topic}, partition 0, offset {offset}: the record is no BEGIN or END, \
                 so another program wrote it; it hides no event, but stop that program"
            ));
        }
        Ok(cycles)
    }
}

/// The first and last `source.lsn` that an END counts. Its id is `<cycle>:<first source.lsn>`.
fn ended_lsns(marker: &Value) -> Option<(i64, i64)> {
    let (_, first) = marker["id"].as_str()?.split_once(':')?;
    let first: i64 = first.parse().ok()?;
    let last = first.checked_add(marker["event_count"].as_i64()?.checked_sub(1)?)?;
    (marker["status"] == "END").then_some((first, last))
}
