//! Follows the open transactions from cycle to cycle, to set the high-water mark of `timestamp`.
//!
//! Invariant: the mark is no later than the start of any transaction that the snapshot cannot see.

use crate::checkpoint::{ServerState, Stamp};
use crate::source::{OpenTransaction, SnapshotInfo};

/// What this cycle sees of the server, given what the last one saw.
///
/// Plain roles may not see when a transaction began. But one that the last cycle did not see began
/// after that cycle read the clock; only of those that were open when we first looked is nothing
/// known.
pub(crate) fn server_state(last: &ServerState, snapshot: &SnapshotInfo) -> ServerState {
    let last = Some(last).filter(|last| {
        (&last.cluster, &last.incarnation) == (&snapshot.cluster, &snapshot.incarnation)
    });
    let began = |open: &OpenTransaction| {
        let last = last?;
        match last.open.get(&open.id) {
            Some(began) => *began,
            None if open.prepared => earliest(last, last.clock),
            None => {
                let earlier = open.may_follow.iter().find_map(|id| last.open.get(id));
                earlier.copied().unwrap_or(Some(last.clock))
            }
        }
    };
    let with_start = |open: &OpenTransaction| (open.id.clone(), open.began.or_else(|| began(open)));
    ServerState {
        cluster: snapshot.cluster.clone(),
        incarnation: snapshot.incarnation.clone(),
        progress: snapshot.timeline.progress(),
        clock: snapshot.clock,
        open: snapshot.open.iter().map(with_start).collect(),
    }
}

/// The next high-water mark.
pub(crate) fn high_water(server: &ServerState, snapshot: &SnapshotInfo) -> Option<Stamp> {
    earliest(server, snapshot.current_to?)
}

fn earliest(server: &ServerState, clock: Stamp) -> Option<Stamp> {
    server
        .open
        .values()
        .try_fold(clock, |earliest, began| Some(earliest.min((*began)?)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::source::Timeline;

    #[derive(Debug)]
    struct NoHistory;

    impl Timeline for NoHistory {}

    /// The mark after each of these cycles, given as the clock and the open transactions.
    fn marks(cycles: &[(Stamp, &[&str])]) -> Vec<Option<Stamp>> {
        let mut last = ServerState::default();
        let step = |&(clock, open): &(Stamp, &[&str])| {
            let open = open.iter().map(|id| OpenTransaction {
                id: (*id).into(),
                began: None,
                prepared: id.starts_with("-1"),
                may_follow: Vec::new(),
            });
            let snapshot = SnapshotInfo {
                clock,
                current_to: Some(clock),
                open: open.collect(),
                cluster: "one".into(),
                product: "",
                database_kind: "",
                database: String::new(),
                incarnation: String::new(),
                standby: false,
                writes: Default::default(),
                timeline: Arc::new(NoHistory),
            };
            last = server_state(&last, &snapshot);
            high_water(&last, &snapshot)
        };
        cycles.iter().map(step).collect()
    }

    #[test]
    fn an_open_transaction_holds_the_mark_at_the_last_cycle_that_did_not_see_it() {
        assert_eq!(
            marks(&[
                (10, &[]),
                (20, &["a"]),
                (30, &["a", "b"]),
                (40, &["b"]),
                (50, &[])
            ]),
            [10, 10, 10, 20, 50].map(Some)
        );
    }

    #[test]
    fn there_is_no_mark_while_a_transaction_of_unknown_age_is_open() {
        assert_eq!(
            marks(&[(10, &["a"]), (20, &["a"]), (30, &["b"])]),
            [None, None, Some(20)]
        );
    }

    #[test]
    fn a_prepared_transaction_may_be_one_that_was_open_under_another_id() {
        assert_eq!(
            marks(&[(10, &[]), (20, &["a"]), (30, &["-1/7"]), (40, &["-1/7"])]),
            [10; 4].map(Some)
        );
    }
}
