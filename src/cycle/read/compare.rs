//! Compares one table with the mirror, from the cheapest way to the surest.
//!
//! Invariant: a way whose candidates prove not to be enough ends in a surer one, which replaces its
//! changes.

use super::candidates::{TableReader, Wanted};
use super::listed;
use super::task::ReadPlan;
use crate::capture::quiet::Written;
use crate::capture::sweep::Comparison;
use crate::checkpoint::SnapshotPosition;
use crate::cycle::document::touched_roots;
use crate::delta::Delta;
use crate::delta::diff::candidate;
use crate::delta::prefilter::Prefilter;
use crate::delta::sort::Sorter;
use crate::error::Result;
use crate::observe::Phase;
use crate::source::log::Keys;
use crate::source::{Count, Read, Rows};

/// How every row was compared, if it was.
type Compared = Result<Option<Comparison>>;

pub(super) fn by_method(reader: &mut TableReader, delta: &mut Delta) -> Compared {
    if let Some(keys) = reader.task.nomination.keys.take() {
        return by_keys(reader, delta, &keys);
    }
    let task = &*reader.task;
    let Some(rows) = task.nominated() else {
        return Ok(None);
    };
    let may_lose_keys = task.nomination.lists_keys() || task.table.settings().filter.is_some();
    let mut candidates = reader.new_sorter();
    let count = task.own_count.map(|count| count.nominated);
    task.diff.enter(Phase::Read, count);
    reader.push_rows(&task.with_added(rows.clone()), &mut candidates, None)?;
    if may_lose_keys {
        reader.push_keys(&[Read::KeysAtRisk(&rows)], candidate::GONE, &mut candidates)?;
    }
    diff_or_sweep(reader, delta, candidates)
}

fn diff_or_sweep(reader: &mut TableReader, delta: &mut Delta, mut candidates: Sorter) -> Compared {
    match reader.task.diff.run(&mut candidates, None, delta)? {
        true => Ok(None),
        false => in_full(reader, delta),
    }
}

pub(super) fn by_members(reader: &mut TableReader, delta: &mut Delta) -> Compared {
    let Some(document) = &reader.task.table.document else {
        return Ok(None);
    };
    let baseline = reader.task.diff.baseline;
    reader.task.diff.enter(Phase::Read, None);
    let Some(mut keys) = touched_roots(reader.snapshot, baseline, &document.root, delta)? else {
        return in_full(reader, delta);
    };
    let mut candidates = reader.new_sorter();
    reader.push_rows(
        Wanted::Documents(&document.root, &mut keys),
        &mut candidates,
        None,
    )?;
    let mut push_gone = |key: &Vec<u8>| {
        reader.task.diff.bad_rows.forget_unless_met(key);
        candidates.push(key, [&[candidate::GONE], &[]])
    };
    keys.each_portion(|keys| keys.iter().try_for_each(&mut push_gone))?;
    diff_or_sweep(reader, delta, candidates)
}

fn by_keys(reader: &mut TableReader, delta: &mut Delta, keys: &Keys) -> Compared {
    let Some(candidates) = listed::candidates(reader, keys)? else {
        reader.task.sweep_now(reader.snapshot.info());
        return match reader.task.plan.clone() {
            ReadPlan::Sweep(Comparison::Shortcut(swept)) => by_shortcut(reader, delta, swept),
            _ => in_full(reader, delta),
        };
    };
    diff_or_sweep(reader, delta, candidates)
}

/// The mirror does not know a row's partition, so if one may have been deleted, all are swept.
pub(super) fn by_partitions(
    reader: &mut TableReader,
    delta: &mut Delta,
    written: Vec<Written>,
) -> Compared {
    let Some(marks) = reader.task.marks else {
        return Ok(None);
    };
    let mut candidates = reader.new_sorter();
    for Written { partitions, seen } in written {
        let empty = partitions.iter().map(|&id| (id, Count::default()));
        reader.task.partition_counts.extend(empty);
        let extras = reader.snapshot.extras();
        let among = extras.map_or(Ok(Rows::All), |extras| extras.rows_of(&partitions))?;
        let count = reader.count(Rows::UnseenAt(seen.clone()), among.clone())?;
        if count.nominated > 0 {
            reader.task.diff.enter(Phase::Read, Some(count.nominated));
            reader.push_rows(&among.and(Rows::UnseenAt(seen)), &mut candidates, None)?;
        }
    }
    let task = &mut *reader.task;
    if !task.diff.run(&mut candidates, None, delta)? {
        return in_full(reader, delta);
    }
    let mut rows = 0;
    for (id, scan) in &marks.scans {
        rows += task
            .partition_counts
            .get(id)
            .map_or(scan.rows, |it| it.total);
    }
    if task.has_no_deletes(delta, rows) {
        return Ok(None);
    }
    by_shortcut(reader, delta, marks.swept.clone())
}

pub(super) fn by_shortcut(
    reader: &mut TableReader,
    delta: &mut Delta,
    swept: SnapshotPosition,
) -> Compared {
    let rows = reader.task.with_added(Rows::UnseenAt(swept.clone()));
    let count = match reader.task.sweep_count {
        Some(count) => count,
        None => reader.count(rows.clone(), Rows::All)?,
    };
    if reader.task.is_mostly_written(count) {
        return in_full(reader, delta);
    }
    let mut candidates = reader.new_sorter();
    if count.nominated > 0 {
        reader.task.diff.enter(Phase::Read, Some(count.nominated));
        for range in reader.task.in_ranges(&rows) {
            reader.push_rows(&range, &mut candidates, None)?;
        }
    }
    if !reader.task.diff.run(&mut candidates, None, delta)? {
        return in_full(reader, delta);
    }
    if !reader.task.has_no_deletes(delta, count.total) {
        let others = reader.task.in_ranges(&rows.others());
        let reads: Vec<_> = others.iter().map(Read::Keys).collect();
        reader.push_keys(&reads, candidate::UNCHANGED, &mut candidates)?;
        if !reader.task.diff.run_on_all(&mut candidates, delta)? {
            let table = &reader.task.table.name;
            tracing::warn!("{table} has an old row that was never published; reading it in full");
            return in_full(reader, delta);
        }
        reader.task.diff.bad_rows.forget_unmet();
    }
    Ok(Some(Comparison::Shortcut(swept)))
}

pub(super) fn in_full(reader: &mut TableReader, delta: &mut Delta) -> Compared {
    let mut candidates = reader.new_sorter();
    let task = &mut *reader.task;
    task.diff.bad_rows.forget_all();
    let published = task.diff.published();
    let rules = task.diff.rules();
    let mut prefilter = Prefilter::new(&published, &rules)?;
    task.diff.enter(Phase::Read, task.known_rows());
    for range in task.in_ranges(&Rows::All) {
        reader.push_rows(&range, &mut candidates, Some(&mut prefilter))?;
    }
    let diff = &mut reader.task.diff;
    diff.run(&mut candidates, Some(prefilter), delta)?;
    Ok(Some(Comparison::Full))
}
