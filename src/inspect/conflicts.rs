//! A two-way connector's lost edits and waiting rows, from Kafka alone.
//!
//! The conflict topic has a record for every row that was ever refused. The checkpoint says which
//! of them still wait.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::checkpoint::sync::{RefusalId, SyncState};
use crate::config::{Config, Side};
use crate::cycle::two_way::conflict::Conflict;
use crate::error::Result;
use crate::event::fixed;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{Span, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::topics::Names;
use crate::replay::latest_checkpoint;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    /// With the rows that only wait for other rows.
    pub(crate) waiting_rows: u64,
    pub(crate) waiting: Vec<WaitingRow>,
    /// How many the topic still has.
    pub(crate) lost_edits: u64,
    /// The last of them, oldest first.
    pub(crate) lost: VecDeque<Conflict>,
}

#[derive(Debug, Serialize)]
pub(crate) struct WaitingRow {
    pub(crate) table: String,
    pub(crate) key: String,
    /// The side that has not taken it.
    pub(crate) side: Side,
    /// It ends with the remedy.
    pub(crate) cause: String,
}

/// Lists all refused rows that wait, and the last `limit` lost edits.
pub(crate) fn run(config: &Arc<Config>, timeout: Duration, limit: usize) -> Result<Report> {
    let names = Names::of(&config.name);
    let mut reader = TopicReader::new(&KafkaSettings::new(config, timeout), End::Stable)?;
    let checkpoint = latest_checkpoint(&mut reader, &names.state)?;
    let sync = checkpoint.head.sync.unwrap_or_default();
    let mut report = Report::default();
    let mut causes = BTreeMap::new();
    let span = Span {
        offsets: 0..reader.end(&names.conflict)?,
        topic: names.conflict,
        partition: 0,
    };
    reader.read(&[span], &mut |record, _| {
        let decode = |value| fixed::CONFLICT.decode(config.form.format, value);
        let conflict = record.value.and_then(decode);
        let Some(conflict) = conflict.and_then(|it| serde_json::from_value::<Conflict>(it).ok())
        else {
            return Ok(());
        };
        if conflict.winner.is_some() {
            report.lost_edits += 1;
            report.lost.push_back(conflict);
            report.lost.drain(..report.lost.len().saturating_sub(limit));
        } else if let Some(side) = refusing_side(&sync, &conflict) {
            let Conflict {
                table, key, cause, ..
            } = conflict;
            causes.insert((side as usize, table, key), cause.unwrap_or_default());
        }
        Ok(())
    })?;
    // Each table's first row is listed even if it has no record: it is locked, or waits for another.
    for (side, state) in sync.sides.into_iter().enumerate() {
        for (table, waiting) in state.waiting {
            report.waiting_rows += waiting.rows;
            let first = causes.entry((side, table, waiting.key));
            first.or_insert(waiting.cause);
        }
    }
    let row = |((side, table, key), cause): ((usize, _, _), _)| WaitingRow {
        table,
        key,
        side: Side::BOTH[side],
        cause,
    };
    report.waiting = causes.into_iter().map(row).collect();
    Ok(report)
}

fn refusing_side(sync: &SyncState, refused: &Conflict) -> Option<Side> {
    let id = RefusalId::of(&refused.table, &refused.key, refused.cause.as_deref()?);
    Side::BOTH.into_iter().find(|&side| {
        let state = &sync.sides[side as usize];
        state.waiting.contains_key(&refused.table) && state.refused.contains(&id)
    })
}
