//! How the connector is doing, from Kafka alone: its checkpoint, the end of its audit topic, and its consumer group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::checkpoint::{Checkpoint, Request};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::event::json::Decoder;
use crate::event::{avro, fixed};
use crate::kafka::client::Settings;
use crate::kafka::log::{Span, Topics};
use crate::kafka::reader::{End, Reader};
use crate::kafka::survey::Survey;
use crate::kafka::topics::Names;
use crate::observe;
use crate::observe::audit::{Audit, AuditKind};
use crate::replay::latest_checkpoint;

/// How many of the audit topic's last offsets are read first, and how fast that grows while heartbeats fill them.
const FIRST_WINDOW: i64 = 128;
const WINDOW_FACTOR: i64 = 16;

/// Times are in milliseconds since 1970.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) connector: String,
    /// `None` if we may not see the group.
    pub(crate) replicas: Option<usize>,
    pub(crate) checkpoint_ms: Option<i64>,
    /// The age of the last snapshot that a checkpoint records as published.
    pub(crate) lag_ms: Option<i64>,
    pub(crate) cycle: i64,
    pub(crate) lsn: i64,
    /// A cycle that has published some of its events, and not yet its END.
    pub(crate) open_cycle: Option<String>,
    /// Why the last attempt failed, unless a cycle has succeeded since.
    pub(crate) error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<String>,
    pub(crate) requests: Vec<Request>,
    pub(crate) tables: Vec<TableStatus>,
    pub(crate) heartbeat: Option<Audit>,
    /// The last cycles with events or an error, oldest first.
    pub(crate) cycles: Vec<Audit>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TableStatus {
    pub(crate) table: String,
    pub(crate) topic: String,
    pub(crate) rows: u64,
    pub(crate) dead_rows: usize,
    /// `None` until the initial load has ended.
    pub(crate) read_ms: Option<i64>,
    pub(crate) swept_ms: Option<i64>,
    pub(crate) high_water_ms: Option<i64>,
}

pub(crate) fn run(config: &Arc<Config>, timeout: Duration, cycles: usize) -> Result<Report> {
    let kafka = Settings::new(config, timeout);
    let names = Names::of(&config.name);
    let mut reader = Reader::new(&kafka, End::Stable)?;
    let survey = Survey::new(&kafka)?;
    let Checkpoint { head, topics, requests, foreign, .. } = latest_checkpoint(&mut reader, &names.state)?;
    // The last one tells whether the connector is failing, even if none is to be shown.
    let (mut recent, heartbeat) = recent_audits(&mut reader, &names.audit, cycles.max(1))?;
    let checkpoint_ms = (head.sequence > 0).then_some(head.written_at / 1000);
    let latest = recent.back().into_iter().chain(&heartbeat).max_by_key(|audit| audit.ts_ms);
    let error = latest.filter(|audit| Some(audit.ts_ms) >= checkpoint_ms).and_then(|audit| audit.error.clone());
    recent.truncate(cycles);

    let tables = topics.iter().flat_map(|(topic, state)| {
        state.tables.iter().filter(|(_, table)| !table.retired).map(|(label, table)| TableStatus {
            table: label.clone(),
            topic: topic.clone(),
            rows: table.digest.rows,
            dead_rows: table.dead.len(),
            read_ms: table.marks.as_ref().map(|marks| marks.read_at / 1000),
            swept_ms: table.marks.as_ref().map(|marks| marks.sweep.at / 1000),
            high_water_ms: table.marks.as_ref().and_then(|marks| Some(marks.high_water? / 1000)),
        })
    });
    Ok(Report {
        connector: config.name.clone(),
        replicas: survey.group()?.map(|group| group.members),
        checkpoint_ms,
        lag_ms: (head.server.clock > 0).then(|| (observe::now() - head.server.clock).max(0) / 1000),
        cycle: head.cycle,
        lsn: head.lsn,
        open_cycle: head.open.map(|open| open.id),
        error,
        warnings: foreign.warning(&names.state).into_iter().collect(),
        requests: requests.into_values().flatten().collect(),
        tables: tables.collect(),
        heartbeat,
        cycles: recent.into(),
    })
}

/// The last `count` records that are not heartbeats, and the last that is one.
fn recent_audits(reader: &mut Reader, topic: &str, count: usize) -> Result<(VecDeque<Audit>, Option<Audit>)> {
    // Our own copy of the schema, so that this works while the registry is down.
    let decoder = Decoder::new(fixed::AUDIT.source).map_err(|cause| Kind::Fatal.error(cause))?;
    let decode = |value: &[u8]| serde_json::from_value::<Audit>(decoder.decode(avro::unframe(value)?.1).ok()?).ok();
    let end = reader.end(topic)?;
    let mut window = FIRST_WINDOW;
    loop {
        let mut recent = VecDeque::new();
        let mut heartbeat = None;
        let span = Span { topic: topic.to_owned(), partition: 0, offsets: (end - window).max(0)..end };
        reader.read(&[span], &mut |record, _| {
            match record.value.and_then(decode) {
                Some(audit) if audit.kind == AuditKind::Heartbeat => heartbeat = Some(audit),
                Some(audit) => recent.push_back(audit),
                None => {}
            }
            recent.drain(..recent.len().saturating_sub(count));
            Ok(())
        })?;
        if recent.len() == count || window >= end {
            return Ok((recent, heartbeat));
        }
        window = window.saturating_mul(WINDOW_FACTOR);
    }
}
