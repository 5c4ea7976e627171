//! Finds the cycles that have ended, from the END markers in the transaction topic.

use std::rc::Rc;

use serde_json::Value;

use crate::apply::position::{Partition, Position};
use crate::config::Format;
use crate::error::Result;
use crate::event::fixed;
use crate::kafka::log::Topics;
use crate::replay::Ends;

/// What an END marker says. A cycle's events have consecutive numbers.
#[derive(Clone)]
pub(crate) struct EndedCycle {
    pub(crate) first_lsn: i64,
    pub(crate) last_lsn: i64,
    /// The id of the connector's state topic.
    connector: Rc<str>,
    /// Where the marker is.
    partition: Rc<Partition>,
    offset: i64,
}

impl EndedCycle {
    pub(super) fn events(&self) -> u64 {
        (self.last_lsn - self.first_lsn + 1).unsigned_abs()
    }

    /// Moves a position past the cycle's end.
    pub(crate) fn pass(&self, position: &mut Position) {
        position.lsn = self.last_lsn;
        position.connector = self.connector.to_string();
        position.move_past(&self.partition, self.offset);
    }
}

pub(super) struct Markers {
    topic: Rc<str>,
    format: Format,
    /// The offset of the last foreign record that was warned of.
    warned: Option<i64>,
}

impl Markers {
    pub(super) fn new(topic: &str, format: Format) -> Self {
        Self {
            topic: topic.into(),
            format,
            warned: None,
        }
    }

    /// The cycles after `position` whose END lies within `ends`.
    pub(super) fn read(
        &mut self,
        log: &mut dyn Topics,
        position: &Position,
        connector: &str,
        ends: &Ends,
    ) -> Result<Vec<EndedCycle>> {
        let topic = &self.topic;
        let mut cycles = Vec::new();
        let Some(info) = ends.get(&**topic) else {
            return Ok(cycles);
        };
        let connector = Rc::<str>::from(connector);
        let partition = Rc::new(Partition {
            topic: topic.clone(),
            topic_id: info.id.clone(),
            number: 0,
        });
        let mut foreign = None;
        log.read(&position.unread(topic, info), &mut |record, offset| {
            let decode = |value| fixed::TRANSACTION_VALUE.decode(self.format, value);
            let marker = record.value.and_then(decode).unwrap_or_default();
            match ended_lsns(&marker) {
                Some((first_lsn, last_lsn)) if last_lsn > position.lsn => cycles.push(EndedCycle {
                    first_lsn,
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
        if let Some(offset) = foreign
            && self.warned.replace(offset) != foreign
        {
            tracing::warn!(
                "topic {topic}, partition 0, offset {offset}: the record is no BEGIN or END, \
                 so another program wrote it; it hides no event, but stop that program"
            );
        }
        Ok(cycles)
    }
}

/// The first and last `source.lsn` of an END marker's cycle. Its id is `<cycle>:<source.lsn of the
/// first event>`.
fn ended_lsns(marker: &Value) -> Option<(i64, i64)> {
    let (_, first) = marker["id"].as_str()?.split_once(':')?;
    let first: i64 = first.parse().ok()?;
    let last = first.checked_add(marker["event_count"].as_i64()?.checked_sub(1)?)?;
    (marker["status"] == "END").then_some((first, last))
}
