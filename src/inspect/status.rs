//! How the connector is doing, from Kafka alone: its checkpoint, the end of its audit topic, and
//! its consumer group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::checkpoint::{Checkpoint, Request, Stamp, TableState};
use crate::config::{Config, Format, Side};
use crate::error::{Result, show_duration};
use crate::event::fixed;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{Span, Topics};
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::survey::KafkaSurvey;
use crate::kafka::topics::Names;
use crate::observe;
use crate::observe::audit::{Audit, AuditKind};
use crate::observe::lag::Lag;
use crate::replay::latest_checkpoint;

/// How many of the audit topic's last offsets are read first, and how fast that grows while
/// heartbeats fill them.
const FIRST_WINDOW: i64 = 128;
const WINDOW_FACTOR: i64 = 16;
/// An idle connector records a cycle once a minute.
const DEFAULT_MAX_LAG: Duration = Duration::from_secs(300);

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
    /// The connector is stopped, held or lagging for these reasons. None if all is well.
    pub(crate) problems: Vec<String>,
    pub(crate) lagging: Vec<Lag>,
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
    /// What became of the table and of its keys, if it was renamed, dropped or replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) fate: Option<String>,
}

pub(crate) fn run(
    config: &Arc<Config>,
    timeout: Duration,
    cycles: usize,
    max_lag: Option<Duration>,
) -> Result<Report> {
    let kafka = KafkaSettings::new(config, timeout);
    let names = Names::of(&config.name);
    let mut reader = TopicReader::new(&kafka, End::Stable)?;
    let survey = KafkaSurvey::new(&kafka)?;
    let checkpoint = latest_checkpoint(&mut reader, &names.state)?;
    let head = checkpoint.head;
    // The last one tells whether the connector is failing, even if none is to be shown.
    let (mut recent, heartbeat) =
        recent_audits(&mut reader, &names.audit, config.form.format, cycles.max(1))?;
    let checkpoint_ms = (head.sequence > 0).then_some(head.written_at / 1000);
    let error = failure_since(head.written_at, recent.back(), heartbeat.as_ref());
    recent.truncate(cycles);

    let mut tables = Vec::new();
    let mut warnings = Vec::from_iter(checkpoint.foreign.warning(&names.state));
    for (topic, state) in checkpoint.topics {
        for (label, table) in state.tables.into_iter().filter(|(_, it)| !it.retired) {
            warnings.extend(without_log(&label, &table));
            let marks = table.marks.as_ref();
            tables.push(TableStatus {
                table: label,
                topic: topic.clone(),
                rows: table.digest.rows,
                dead_rows: table.dead.len(),
                read_ms: marks.map(|marks| marks.read_at / 1000),
                swept_ms: marks.map(|marks| marks.sweep.at / 1000),
                high_water_ms: marks.and_then(|marks| Some(marks.high_water? / 1000)),
                fate: table.disposition.map(|disposition| disposition.account),
            });
        }
    }
    let mut report = Report {
        connector: config.name.clone(),
        replicas: survey.group()?.map(|group| group.members),
        checkpoint_ms,
        lag_ms: (head.server.clock > 0).then(|| (observe::now() - head.server.clock).max(0) / 1000),
        cycle: head.cycle,
        lsn: head.lsn,
        open_cycle: head.open.map(|open| open.id),
        error,
        warnings,
        problems: Vec::new(),
        lagging: checkpoint.lagging.into_values().collect(),
        requests: checkpoint.requests.into_values().flatten().collect(),
        tables,
        heartbeat,
        cycles: recent.into(),
    };
    let max_lag = max_lag.unwrap_or(DEFAULT_MAX_LAG + config.interval.unwrap_or_default());
    report.problems = problems(&report, head.resident, max_lag);
    Ok(report)
}

fn without_log(label: &str, table: &TableState) -> impl Iterator<Item = String> {
    let sides = [(Side::Source, ""), (Side::Peer, " on the peer")];
    sides.into_iter().filter_map(move |(side, place)| {
        let cause = table
            .marks_of(side)
            .filter(|_| !table.has_left())?
            .without_log
            .as_ref()?;
        Some(format!("{label} is read by snapshot{place}: {cause}"))
    })
}

/// Under a scheduler no replica is there between cycles, so only the lag shows that it stopped.
fn problems(report: &Report, expects_replica: bool, max_lag: Duration) -> Vec<String> {
    let mut problems = Vec::new();
    let is_deserted = report.replicas == Some(0);
    match &report.error {
        Some(error) if is_deserted => problems.push(format!("it has stopped on an error: {error}")),
        Some(error) => problems.push(format!("it is failing: {error}")),
        None if report.lag_ms.is_none() => {
            problems.push("it has not finished a cycle yet".to_owned())
        }
        None if is_deserted && expects_replica => {
            problems.push("it has stopped; start `strandline run`".to_owned())
        }
        None => {}
    }
    problems.extend(report.lagging.iter().map(Lag::to_string));
    let lag = Duration::from_millis(report.lag_ms.unwrap_or(0).unsigned_abs());
    if lag > max_lag {
        let limit = show_duration(max_lag);
        problems.push(format!("its last recorded cycle is more than {limit} old"));
    }
    problems
}

/// Why the last attempt failed, unless the checkpoint was written after it.
pub(super) fn last_failure(
    reader: &mut TopicReader,
    names: &Names,
    format: Format,
    checkpoint: &Checkpoint,
) -> Result<Option<String>> {
    let (recent, heartbeat) = recent_audits(reader, &names.audit, format, 1)?;
    let written_at = checkpoint.head.written_at;
    Ok(failure_since(written_at, recent.back(), heartbeat.as_ref()))
}

fn failure_since(
    written_at: Stamp,
    last: Option<&Audit>,
    heartbeat: Option<&Audit>,
) -> Option<String> {
    let audits = last.into_iter().chain(heartbeat);
    let since = audits.filter(|audit| audit.ts_ms >= written_at / 1000);
    since.max_by_key(|audit| audit.ts_ms)?.error.clone()
}

/// The last `count` records that are not heartbeats, and the last that is one.
fn recent_audits(
    reader: &mut TopicReader,
    topic: &str,
    format: Format,
    count: usize,
) -> Result<(VecDeque<Audit>, Option<Audit>)> {
    // Our own copies of the schemas, so that this works while the registry is down.
    let decode = |value: &[u8]| {
        let record = fixed::AUDIT.decode(format, value);
        let record = record.or_else(|| fixed::AUDIT_1.decode(format, value))?;
        serde_json::from_value::<Audit>(record).ok()
    };
    let end = reader.end(topic)?;
    let mut window = FIRST_WINDOW;
    loop {
        let mut recent = VecDeque::new();
        let mut heartbeat = None;
        let span = Span {
            topic: topic.to_owned(),
            partition: 0,
            offsets: (end - window).max(0)..end,
        };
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
