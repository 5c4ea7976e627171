//! Compares a target with the topics, row by row.
//!
//! Both sides are brought into one form by the target itself, sorted by key on disk, and merged.

use std::sync::Arc;
use std::time::Duration;

use super::{Difference, KeyReport, Options, Report, TableReport};
use crate::apply::{Expected, FoldedTable, Request, expected, unpublished};
use crate::config::Config;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::observe::{Observer, Phase};
use crate::target::{Contents, RowDigest, TableMapping, Target};

const IN_TOPIC: u8 = 0;
const IN_TARGET: u8 = 1;
const HASH_BYTES: usize = size_of::<u64>();

pub(crate) fn run(
    config: &Arc<Config>,
    target: &mut dyn Target,
    choice: &Request,
    timeout: Duration,
    observer: &Arc<Observer>,
    options: &Options,
) -> Result<Report> {
    let expected: Expected = expected(config, target, choice, timeout, options.wait, observer)?;

    let published = expected.folded.tables(observer);
    for pattern in options.tables {
        let is_named = |table: &FoldedTable| pattern.matches(&table.mapping().source);
        if !published.iter().any(is_named) {
            if expected
                .published
                .iter()
                .any(|table| pattern.matches(table))
            {
                return Err(Kind::Config.error(format!(
                    "{pattern} is left out by --except, or its topic is gone; correct --table"
                )));
            }
            return Err(Kind::Config.error(unpublished(
                pattern,
                expected.published.iter(),
                "--table",
            )));
        }
    }
    if published.is_empty() {
        let cause = "no table has been published, so there is nothing to compare; \
                     see `strandline status`";
        return Err(Kind::Config.error(cause));
    }

    let mut tables = Vec::new();
    let mut advice = Vec::new();
    for table in &published {
        observer.enter(Phase::Diff, Some(&table.mapping().table.to_string()), None);
        tables.push(compare(table, target, options.limit)?);
        advice.extend(target.unfilled_note(table.mapping())?);
    }
    let ok = tables.iter().all(|table| table.differences() == 0);
    let remedy = if expected.is_behind {
        "the target lacks cycles that have ended, so these may only be their changes; \
         `strandline apply --once` applies them"
    } else if expected.has_parked_rows() {
        "the target has refused rows, so these may be among them; `strandline parked` lists those"
    } else {
        "to repair the target, run `strandline apply --reload`, which also removes the extra rows"
    };
    if !ok {
        advice.insert(0, remedy.into());
    }
    Ok(Report {
        ok,
        confirmed: ok || !expected.is_behind,
        tables,
        topics: Vec::new(),
        advice,
    })
}

fn compare(table: &FoldedTable, target: &mut dyn Target, limit: usize) -> Result<TableReport> {
    let mapping = table.mapping();
    let mut sorter = Sorter::new(&std::env::temp_dir());
    table.each_chunk(&mut |rows| {
        let mut digests = target.digest_published(mapping, rows)?.into_iter();
        digests.try_for_each(|digest| push(&mut sorter, IN_TOPIC, &digest))
    })?;
    let mut report = TableReport {
        table: mapping.source.to_string(),
        topic: table.topic.to_owned(),
        rows: sorter.count(),
        ..TableReport::default()
    };
    target.digest_stored(mapping, &mut |digest| push(&mut sorter, IN_TARGET, &digest))?;

    let mut sorted = sorter.sorted()?;
    while let Some((identity, first)) = sorted.current() {
        let identity = identity.to_vec();
        let first = first.to_vec();
        let (hashes, key) = first[1..].split_at(mapping.row.fields.len() * HASH_BYTES);
        // A table without a key has copies of a row, and so may a target without a unique index.
        let mut copies = [0u64; 2];
        let mut columns = Vec::new();
        while let Some((_, value)) = sorted.current().filter(|(next, _)| **next == identity) {
            copies[usize::from(value[0])] += 1;
            if value[0] == IN_TARGET && copies[usize::from(IN_TARGET)] == 1 {
                columns = unlike_columns(mapping, hashes, &value[1..]);
            }
            sorted.advance()?;
        }
        let [in_topic, in_target] = copies;
        let differs = u64::from(!columns.is_empty());
        let mut note = |difference, count: u64, columns: &[String]| {
            if count > 0 && report.keys.len() < limit {
                let as_text = |_| String::from_utf8_lossy(key).into();
                report.keys.push(KeyReport {
                    difference,
                    key: serde_json::from_slice(key).unwrap_or_else(as_text),
                    columns: columns.to_vec(),
                });
            }
            count
        };
        let missing = note(Difference::Missing, in_topic.saturating_sub(in_target), &[]);
        let extra = note(Difference::Extra, in_target.saturating_sub(in_topic), &[]);
        let differing = note(Difference::Differing, differs, &columns);
        report.missing += missing;
        report.extra += extra;
        report.differing += differing;
    }
    Ok(report)
}

/// Under the row's identity: its side, the hash of each field, and its key.
fn push(sorter: &mut Sorter, side: u8, row: &RowDigest) -> Result<()> {
    let mut head = vec![side];
    head.extend(row.fields.iter().flat_map(|hash| hash.to_le_bytes()));
    sorter.push(&row.identity.to_be_bytes(), [&head, row.key.as_bytes()])
}

/// The columns whose hashes differ.
fn unlike_columns(mapping: &TableMapping, ours: &[u8], theirs: &[u8]) -> Vec<String> {
    let pairs = ours.chunks(HASH_BYTES).zip(theirs.chunks(HASH_BYTES));
    let fields = mapping.row.fields.iter().zip(pairs);
    let unlike = fields.filter(|(_, (ours, theirs))| ours != theirs);
    unlike.map(|(field, _)| field.column.clone()).collect()
}
