//! Method `timestamp`: rows stamped at or after the high-water mark, less the skew margin.
//!
//! Invariant: every transaction that began before the mark had ended when the mark was set. The mark is the
//! database's clock, never a row's stamp, so a row from the future cannot drag it away; and it is held back to
//! before any open transaction began, so one that outlasts the margin loses nothing.

use std::time::Duration;

use super::{Own, micros};
use crate::checkpoint::{Marks, ServerState};
use crate::plan::Table;
use crate::source::{OpenTransaction, Rows, SnapshotInfo, Stamp};

pub(super) fn nominate(table: &Table, marks: Option<&Marks>, moment: &SnapshotInfo, margin: Duration) -> Own {
    match marks.map(|marks| (marks.high_water, marks.seen)) {
        Some((_, seen)) if table.source.plain && moment.snapshot.is_same_as(&seen) => Own::Sees(None),
        Some((Some(mark), _)) => {
            Own::Sees(Some(Rows::StampedSince(mark.min(moment.clock).saturating_sub(micros(margin)))))
        }
        _ => Own::Blind(None),
    }
}

/// What this cycle sees of the server, given what the last one saw.
///
/// Plain roles may not see when a transaction began. But one that the last cycle did not see began after that
/// cycle read the clock; only of those that were open when we first looked is nothing known.
pub(crate) fn watch(last: &ServerState, moment: &SnapshotInfo) -> ServerState {
    let last = Some(last).filter(|last| (&last.cluster, &last.incarnation) == (&moment.cluster, &moment.incarnation));
    let began = |open: &OpenTransaction| {
        let last = last?;
        match last.open.get(&open.id) {
            Some(began) => *began,
            None if open.prepared => earliest(last, last.clock),
            None => Some(last.clock),
        }
    };
    ServerState {
        cluster: moment.cluster.clone(),
        incarnation: moment.incarnation.clone(),
        xmax: moment.snapshot.xmax,
        log_position: moment.log_after,
        clock: moment.clock,
        open: moment.open.iter().map(|open| (open.id.clone(), open.began.or_else(|| began(open)))).collect(),
    }
}

/// The next high-water mark.
pub(crate) fn high_water(watch: &ServerState, moment: &SnapshotInfo) -> Option<Stamp> {
    earliest(watch, moment.current_to?)
}

fn earliest(watch: &ServerState, clock: Stamp) -> Option<Stamp> {
    watch.open.values().try_fold(clock, |earliest, began| Some(earliest.min((*began)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mark after each of these cycles, given as the clock and the open transactions.
    fn marks(cycles: &[(Stamp, &[&str])]) -> Vec<Option<Stamp>> {
        let mut last = ServerState::default();
        let step = |&(clock, open): &(Stamp, &[&str])| {
            let open =
                open.iter().map(|id| OpenTransaction { id: (*id).into(), began: None, prepared: id.starts_with("-1") });
            let moment = SnapshotInfo {
                clock,
                current_to: Some(clock),
                open: open.collect(),
                cluster: "one".into(),
                ..SnapshotInfo::default()
            };
            last = watch(&last, &moment);
            high_water(&last, &moment)
        };
        cycles.iter().map(step).collect()
    }

    #[test]
    fn an_open_transaction_holds_the_mark_at_the_last_cycle_that_did_not_see_it() {
        assert_eq!(
            marks(&[(10, &[]), (20, &["a"]), (30, &["a", "b"]), (40, &["b"]), (50, &[])]),
            [10, 10, 10, 20, 50].map(Some)
        );
    }

    #[test]
    fn there_is_no_mark_while_a_transaction_of_unknown_age_is_open() {
        assert_eq!(marks(&[(10, &["a"]), (20, &["a"]), (30, &["b"])]), [None, None, Some(20)]);
    }

    #[test]
    fn a_prepared_transaction_may_be_one_that_was_open_under_another_id() {
        assert_eq!(marks(&[(10, &[]), (20, &["a"]), (30, &["-1/7"]), (40, &["-1/7"])]), [10; 4].map(Some));
    }
}
