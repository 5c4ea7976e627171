//! Method `snapshot` with `skip_quiet`: only relations whose count of writes moved are scanned.
//!
//! Invariant: a count is recorded only with a scan that has seen every write in it, and a relation
//! without a count is always scanned. Counts come late and can be reset, so a sweep stands behind
//! them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sweep::{self, Comparison};
use super::{Candidates, Method};
use crate::checkpoint::{Marks, Scan, SnapshotPosition};
use crate::config::Sweep;
use crate::plan::Table;
use crate::plan::catalog::{RelationId, RelationKind};
use crate::plan::needs::Needs;
use crate::source::{Count, SnapshotInfo};

pub(super) struct SkipQuiet<'a> {
    pub(super) sweep: &'a Sweep,
}

/// Partitions that have been written to, and when they were last scanned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Written {
    pub(crate) partitions: Vec<RelationId>,
    pub(crate) seen: SnapshotPosition,
}

impl Method for SkipQuiet<'_> {
    fn needs(&self) -> Needs {
        Needs {
            write_counts: true,
            ..Needs::default()
        }
    }

    fn candidates(
        &self,
        table: &Table,
        marks: Option<&Marks>,
        snapshot: &SnapshotInfo,
    ) -> Candidates {
        let Some(marks) = marks else {
            return Candidates::SWEEP;
        };
        let is_quiet = |id: &RelationId| {
            let scanned = marks.scans.get(id).map(|scan| &scan.writes);
            scanned.is_some() && scanned == snapshot.writes.get(id)
        };
        let (quiet, written): (Vec<_>, Vec<_>) = watched(table).partition(is_quiet);
        if written.is_empty() && !quiet.is_empty() {
            return Candidates::NONE;
        }
        let comparison = sweep::compare(table, Some(marks), snapshot);
        let has_shortcut = matches!(comparison, Comparison::Shortcut(_));
        if written.len() > quiet.len()
            || !has_shortcut
            || !written.iter().all(|id| marks.scans.contains_key(id))
        {
            return Candidates::SWEEP;
        }
        let mut groups = Vec::<Written>::new();
        for id in written {
            let seen = marks.scans[&id].seen.as_ref().unwrap_or(&marks.swept);
            match groups.iter_mut().find(|group| group.seen == *seen) {
                Some(group) => group.partitions.push(id),
                None => groups.push(Written {
                    partitions: vec![id],
                    seen: seen.clone(),
                }),
            }
        }
        Candidates {
            written: groups,
            ..Candidates::NONE
        }
    }

    fn schedule(&self) -> Option<Sweep> {
        Some(*self.sweep)
    }

    /// Otherwise a small table would be swept in every cycle.
    fn least_time_between_sweeps(&self, _: &Table) -> Duration {
        Duration::from_secs(60)
    }
}

/// The relations that hold the table's rows, if it has `skip_quiet`.
pub(crate) fn watched(table: &Table) -> impl Iterator<Item = RelationId> {
    let relation = table.source.relation.iter();
    let relation = relation.filter(|it| table.entry.needs.write_counts && it.is_stored());
    let members = relation.flat_map(|relation| &relation.members);
    members
        .filter(|member| member.kind != RelationKind::Partitioned)
        .map(|member| member.id)
}

/// Whether a scan must count each partition's rows, so that later scans can leave some out.
pub(crate) fn counts_partitions(table: &Table) -> bool {
    table.source.plain && watched(table).nth(1).is_some()
}

/// What a sweep leaves. `counts` are `None` if nothing has committed, so the last ones still hold.
pub(crate) fn after_sweep(
    table: &Table,
    last: &BTreeMap<RelationId, Scan>,
    counts: Option<&BTreeMap<RelationId, Count>>,
    snapshot: &SnapshotInfo,
) -> BTreeMap<RelationId, Scan> {
    let scan = |id| {
        let rows = match counts {
            Some(counts) => counts.get(&id).map_or(0, |count| count.total),
            None => last.get(&id)?.rows,
        };
        let writes = *snapshot.writes.get(&id)?;
        let seen = None;
        Some((id, Scan { writes, rows, seen }))
    };
    watched(table).filter_map(scan).collect()
}

/// Records that only some partitions were scanned.
pub(crate) fn note_scans(
    scans: &mut BTreeMap<RelationId, Scan>,
    counts: &BTreeMap<RelationId, Count>,
    snapshot: &SnapshotInfo,
) {
    for (id, count) in counts {
        let rows = count.total;
        let seen = Some(snapshot.timeline.position());
        match snapshot.writes.get(id) {
            Some(&writes) => scans.insert(*id, Scan { writes, rows, seen }),
            None => scans.remove(id),
        };
    }
}
