//! Compares a target with the topics, row by row.
//!
//! Both sides are brought into one form by the target itself, sorted by key on disk, and merged.

use std::sync::Arc;
use std::time::Duration;

use super::{Difference, KeyReport, Options, Report, TableReport};
use crate::apply::{Choice, Expected, FoldedTable, expected};
use crate::config::Config;
use crate::delta::sort::Sorter;
use crate::error::{Kind, Result};
use crate::observe::{Observer, Phase};
use crate::target::{Contents, RowDigest, TableMapping, Target};

const IN_TOPIC: u8 = 0;
const IN_TARGET: u8 = 1;

pub(crate) fn run(
    config: &Arc<Config>,
    target: &mut dyn Target,
    choice: &Choice,
    timeout: Duration,
    observer: &Arc<Observer>,
    options: &Options,
) -> Result<Report> {
    let expected = expected(config, target, choice, timeout, options.wait, observer)?;
    report(&expected, target, observer, options)
}

fn report(
    expected: &Expected,
    target: &mut dyn Target,
    observer: &Observer,
    options: &Options,
) -> Result<Report> {
    let published = expected.folded.tables(observer);
    for pattern in options.tables {
        if !published
            .iter()
            .any(|table| pattern.matches(&table.mapping().source))
        {
            return Err(Kind::Config.error(format!(
                "{pattern} is not among the published tables; correct --table"
            )));
        }
    }
    if published.is_empty() {
        let cause = "no table has been published, so there is nothing to compare; \
                     see `strandline status`";
        return Err(Kind::Config.error(cause));
    }

    let mut tables = Vec::new();
    for table in &published {
        observer.enter(Phase::Diff, Some(&table.mapping().table.to_string()), None);
        tables.push(compare(table, target, options.limit)?);
    }
    let ok = tables.iter().all(|table| table.differences() == 0);
    let remedy = if expected.is_behind {
        "the target lacks cycles that have ended, so these may only be their changes; \
         `strandline apply --once` applies them"
    } else {
        "to repair the target, run `strandline apply --reload`, which also removes the extra rows"
    };
    let advice = if ok {
        Vec::new()
    } else {
        vec![remedy.to_owned()]
    };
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
        target
            .digest_published(mapping, rows)?
            .iter()
            .try_for_each(|digest| push(&mut sorter, IN_TOPIC, digest))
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
        let first = SortedRow::read(first, mapping);
        // A table without a key has copies of a row, and so may a target without a unique index.
        let mut copies = [0u64; 2];
        let mut stored = None;
        while let Some((_, value)) = sorted.current().filter(|(next, _)| **next == identity) {
            copies[usize::from(value[0])] += 1;
            if value[0] == IN_TARGET && stored.is_none() {
                stored = Some(SortedRow::read(value, mapping));
            }
            sorted.advance()?;
        }
        let [in_topic, in_target] = copies;
        let columns = stored
            .map(|stored| first.columns_unlike(&stored, mapping))
            .unwrap_or_default();
        let mut note = |difference, count: u64, columns: &[String]| {
            if count > 0 && report.keys.len() < limit {
                report.keys.push(KeyReport {
                    difference,
                    key: first.show_key(),
                    columns: columns.to_vec(),
                });
            }
            count
        };
        let missing = note(Difference::Missing, in_topic.saturating_sub(in_target), &[]);
        let extra = note(Difference::Extra, in_target.saturating_sub(in_topic), &[]);
        let differing = note(
            Difference::Differing,
            u64::from(!columns.is_empty()),
            &columns,
        );
        report.missing += missing;
        report.extra += extra;
        report.differing += differing;
    }
    Ok(report)
}

fn push(
    sorter: &mut Sorter,
    side: u8,
    RowDigest {
        identity,
        fields,
        key,
    }: &RowDigest,
) -> Result<()> {
    let head: Vec<_> = std::iter::once(side)
        .chain(fields.iter().flat_map(|hash| hash.to_le_bytes()))
        .collect();
    sorter.push(&identity.to_be_bytes(), [&head, key.as_bytes()])
}

/// One side's row, as [`push`] stored it.
struct SortedRow {
    hashes: Vec<u8>,
    key: Vec<u8>,
}

impl SortedRow {
    fn read(stored: &[u8], mapping: &TableMapping) -> Self {
        let (hashes, key) = stored[1..].split_at(mapping.row.fields.len() * size_of::<u64>());
        Self {
            hashes: hashes.to_vec(),
            key: key.to_vec(),
        }
    }

    fn show_key(&self) -> serde_json::Value {
        serde_json::from_slice(&self.key)
            .unwrap_or_else(|_| String::from_utf8_lossy(&self.key).into())
    }

    fn columns_unlike(&self, other: &Self, mapping: &TableMapping) -> Vec<String> {
        let pairs = self
            .hashes
            .chunks(size_of::<u64>())
            .zip(other.hashes.chunks(size_of::<u64>()));
        let unlike = mapping
            .row
            .fields
            .iter()
            .zip(pairs)
            .filter(|(_, (ours, theirs))| ours != theirs);
        unlike.map(|(field, _)| field.column.clone()).collect()
    }
}
