//! Compares the topics themselves with the source, row by row.
//!
//! Two witnesses speak. The checkpoint's checksums say whether the topics still hold what was
//! published, which no traffic can blur. A read of every row says which keys differ, and [`settle`]
//! takes out those that are in flight.

pub(crate) mod application;
mod settle;
mod suspects;
pub(crate) mod target;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::inspector::{Inspection, Inspector, Scope};
use super::show;
use crate::config::{Config, TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::observe::Observer;
use crate::plan::{Plan, Table};
use crate::replay::damage::{Damage, resync_arguments};
use crate::source::Source;
use settle::{Settling, WaitEnd};
pub(crate) use suspects::Difference;
use suspects::Suspects;

pub(crate) struct Options<'a> {
    /// None means all.
    pub(crate) tables: &'a [TablePattern],
    /// The most keys to name for each table.
    pub(crate) limit: usize,
    pub(crate) wait: Option<Duration>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) ok: bool,
    /// False if keys differ that a later cycle might yet have published.
    pub(crate) confirmed: bool,
    pub(crate) tables: Vec<TableReport>,
    pub(crate) topics: Vec<TopicReport>,
    pub(crate) advice: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct TableReport {
    pub(crate) table: String,
    pub(crate) topic: String,
    pub(crate) rows: u64,
    pub(crate) missing: u64,
    pub(crate) extra: u64,
    pub(crate) differing: u64,
    pub(crate) foreign: u64,
    pub(crate) in_flight: u64,
    pub(crate) dead_rows: usize,
    pub(crate) keys: Vec<KeyReport>,
}

impl TableReport {
    pub(crate) fn differences(&self) -> u64 {
        self.missing + self.extra + self.differing + self.foreign
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct KeyReport {
    pub(crate) difference: Difference,
    pub(crate) key: Value,
    pub(crate) columns: Vec<String>,
}

/// A topic that is not as the checkpoint describes it.
#[derive(Debug, Serialize)]
pub(crate) struct TopicReport {
    pub(crate) topic: String,
    pub(crate) problems: Vec<String>,
    /// Keys that are no table's.
    pub(crate) foreign: u64,
    pub(crate) keys: Vec<Value>,
}

pub(crate) fn run(
    source: Box<dyn Source>,
    config: &Arc<Config>,
    timeout: Duration,
    observer: &Arc<Observer>,
    options: &Options,
) -> Result<Report> {
    let mut inspector = Inspector::new(source, config, timeout, observer)?;
    settle::await_resyncs(&mut inspector)?;
    let first = first_look(&mut inspector, options.tables)?;
    let mut damage = Vec::new();
    let mut topics = Vec::new();
    for (topic, tables) in topics_of(&first) {
        let of_topic = inspector.replica.damage(&tables, &first.plan.lagging)?;
        if !of_topic.is_empty() {
            let (foreign, keys) = inspector.replica.unknown_keys(topic, options.limit)?;
            let mut problems: Vec<_> = of_topic.iter().map(Damage::problem).collect();
            problems[0] += &inspector.replica.foreign_records.note(topic);
            topics.push(TopicReport {
                topic: topic.to_owned(),
                problems,
                foreign,
                keys,
            });
        }
        damage.extend(of_topic);
    }

    let mut suspects = Suspects::of(&first, inspector.replica.spill())?;
    let mut verdict = WaitEnd::Confirmed;
    if !first.cycle.delta.is_empty() {
        let settling = Settling {
            inspector: &mut inspector,
            first: &first,
            suspects: &mut suspects,
        };
        verdict = settling.run(options.wait, !damage.is_empty())?;
    }
    let tables = (0..first.plan.tables.len())
        .map(|index| table_report(&first, index, &suspects, options.limit));
    let tables = tables.collect::<Result<Vec<_>>>()?;

    let damaged: Vec<_> = damage.iter().flat_map(|it| it.tables.clone()).collect();
    let mut behind = Vec::from_iter(&first.plan.tables);
    behind.retain(|table| {
        suspects.has_doubtful(table) && damaged.iter().all(|it| it.name != table.name)
    });
    let ok = topics.is_empty() && tables.iter().all(|table| table.differences() == 0);
    let mut advice = advice(verdict, &behind, &damaged);
    let checkpoint = &inspector.replica.checkpoint;
    if !ok {
        if settle::has_pending_resync(checkpoint) {
            advice.push("a resync has been asked for, and waits for the next cycle".to_owned());
        }
        advice.extend(checkpoint.lagging.values().map(ToString::to_string));
    }
    for table in first.plan.tables.iter().filter(|it| it.skips_deletes()) {
        let name = &table.name;
        advice.push(format!(
            "{name} has deletes = \"skip\", so extra keys do not count"
        ));
    }
    Ok(Report {
        ok,
        confirmed: behind.is_empty() || verdict == WaitEnd::Confirmed,
        tables,
        topics,
        advice,
    })
}

fn first_look(inspector: &mut Inspector, patterns: &[TablePattern]) -> Result<Inspection> {
    let is_asked =
        |name: &TableName| patterns.is_empty() || patterns.iter().any(|it| it.matches(name));
    let is_label_asked = |label: &&String| label.parse().is_ok_and(|name| is_asked(&name));
    let Some(inspection) = inspector.look(Scope::EveryRow(&|table| is_asked(&table.name)))? else {
        return Err(Kind::Held.error(
            "source.ready is not true, so the tables are not fit to be compared; try again when \
             it is",
        ));
    };
    let Plan {
        tables, lagging, ..
    } = &inspection.plan;
    if let Some(table) = lagging.keys().find(is_label_asked) {
        let cause = &lagging[table].cause;
        return Err(Kind::Fatal.error(format!(
            "{table} cannot be compared now: {cause}; compare the others with --table"
        )));
    }
    if let Some(table) = inspector.replica.checkpoint.loading().find(is_label_asked) {
        let remedy = "let `strandline run` finish that, or compare the others with --table";
        return Err(Kind::Held.error(format!(
            "{table} cannot be compared now: it is being loaded in slices; {remedy}"
        )));
    }
    let name = &inspector.config.name;
    let is_unknown = |pattern: &&TablePattern| !tables.iter().any(|it| pattern.matches(&it.name));
    match patterns.iter().find(is_unknown) {
        Some(unknown) => Err(Kind::Config.error(format!(
            "{unknown} is not among the tables that {name} mirrors; correct --table"
        ))),
        None if tables.is_empty() => Err(Kind::Config.error(format!(
            "{name} mirrors no table, so there is nothing to compare; see `strandline check`"
        ))),
        None => Ok(inspection),
    }
}

/// The topics that were read, each with all its tables.
fn topics_of(inspection: &Inspection) -> BTreeMap<&str, Vec<&Table>> {
    let mut topics = inspection.plan.topics();
    for table in &inspection.unread {
        topics
            .entry(&table.output.topic)
            .and_modify(|tables| tables.push(table));
    }
    topics
}

fn table_report(
    first: &Inspection,
    index: usize,
    suspects: &Suspects,
    limit: usize,
) -> Result<TableReport> {
    let table = &first.plan.tables[index];
    let read = first.cycle.tables[index].as_ref();
    let counts @ [missing, extra, differing, foreign] = suspects.counts(table);
    let mut keys = Vec::new();
    suspects.each(table, |suspect| {
        if keys.len() < limit {
            keys.push(KeyReport {
                difference: suspect.difference,
                key: show::key(table, suspect.key),
                columns: suspect.columns(table),
            });
        }
        Ok(())
    })?;
    Ok(TableReport {
        table: table.label.clone(),
        topic: table.output.topic.clone(),
        rows: read.map_or(0, |read| read.rows_read),
        missing,
        extra,
        differing,
        foreign,
        in_flight: first.cycle.delta.counts(index).total() - counts.iter().sum::<u64>(),
        dead_rows: read.map_or(0, |read| read.dead.len()),
        keys,
    })
}

/// `behind` are the tables whose topics are intact, and yet differ from them.
fn advice(verdict: WaitEnd, behind: &[&Table], damaged: &[&Table]) -> Vec<String> {
    let mut advice = Vec::new();
    match verdict { _ if behind.is_empty() => {} WaitEnd::Confirmed => {}
WaitEnd::Deserted => advice.push("no connector is running, so these may only be changes since the last cycle; `strandline run \
     --once` publishes those".to_owned()),
WaitEnd::NoCycleWithin(time) => advice.push(format!("no later cycle was recorded within {}s, so these may still be in flight; see `strandline \
     status`, or give a longer --wait", time.as_secs())), }
    for table in behind.iter().filter(|it| settle::sweep_of(it).is_some()) {
        advice.push(format!(
            "{}: method {} finds deletes and unmarked changes only in a sweep; see `sweep`",
            table.name,
            table.settings().method.name()
        ));
    }
    let mut repaired = [behind, damaged].concat();
    repaired.sort_by_key(|table| &table.name);
    repaired.dedup_by_key(|table| &table.name);
    if !repaired.is_empty() {
        let tables = resync_arguments(&repaired);
        advice.push(format!(
            "to repair the topics, run `strandline resync {tables}`"
        ));
    }
    advice
}
