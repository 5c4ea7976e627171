//! A snapshot's place in the server's history, by transaction ids and the write-ahead log. Pure.

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Progress, SnapshotPosition};
use crate::plan::Table;
use crate::source::{Continuity, OpenTransaction, Since, Timeline};

/// Rows' ids compare modulo 2^32, so a range is unambiguous up to 2^31. We stay well clear of that.
const MAX_XID_GAP: u64 = 1 << 30;
/// With no bound, a connection that is always busy would hold the mark back for ever.
const TRANSACTIONS_A_MESSAGE: u64 = 8;

/// Which transactions a snapshot sees, in 64-bit ids. It is stored as a [`SnapshotPosition`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Visibility {
    /// Every transaction below this has ended.
    pub(super) xmin: u64,
    /// No transaction from this one on is seen.
    pub(super) xmax: u64,
    /// How many between the two are still running; `None` on a standby, which does not tell.
    running: Option<u64>,
    /// The first few of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) oldest: Vec<u64>,
}

impl Visibility {
    /// Whether nothing has committed in between. Below a fixed `xmax`, transactions can only end.
    fn is_same_as(&self, other: &Self) -> bool {
        (self.xmin, self.xmax, self.running) == (other.xmin, other.xmax, other.running)
            && self.running.is_some()
    }

    /// No row that `now` sees, and this snapshot did not, has a lower id.
    ///
    /// A running transaction has no such row, and a subtransaction's id is above its parent's.
    pub(super) fn first_unseen_by(&self, now: &Self) -> u64 {
        let has_ended = |id: &&u64| !now.oldest.contains(id);
        match self.oldest.iter().find(has_ended) {
            Some(ended) => *ended,
            None if self.running == Some(self.oldest.len() as u64) => self.xmax,
            None => self.oldest.last().copied().unwrap_or(self.xmin),
        }
    }
}

#[derive(Debug)]
pub(super) struct PostgresTimeline {
    pub(super) visibility: Visibility,
    pub(super) standby: bool,
    /// The write-ahead log's position just before the snapshot and just after, or 0 if hidden.
    pub(super) log_before: u64,
    pub(super) log_after: u64,
    pub(super) shows_writers: bool,
}

/// `now()` is when a message arrived, also in its later transactions, which have the next ids.
pub(super) fn with_predecessors(open: OpenTransaction) -> OpenTransaction {
    let numbered = open
        .id
        .split_once('/')
        .and_then(|(session, number)| Some((session, number.parse::<u64>().ok()?)));
    let (session, number) = match numbered {
        Some(numbered) if !open.prepared => numbered,
        _ => return open,
    };
    let earlier = number.saturating_sub(TRANSACTIONS_A_MESSAGE)..number;
    let may_follow = Vec::from_iter(earlier.map(|number| format!("{session}/{number}")));
    OpenTransaction { may_follow, ..open }
}

impl Timeline for PostgresTimeline {
    fn position(&self) -> SnapshotPosition {
        SnapshotPosition::of(&self.visibility)
    }

    fn since(&self, earlier: &SnapshotPosition) -> Since {
        let now = &self.visibility;
        match earlier.read::<Visibility>() {
            None => Since::WentBack,
            Some(earlier) if now.xmax < earlier.xmax => Since::WentBack,
            Some(earlier) if now.is_same_as(&earlier) => Since::Nothing,
            Some(earlier) if now.xmax.saturating_sub(earlier.xmin) > MAX_XID_GAP => Since::Unknown,
            Some(_) if !self.shows_writers => Since::Unknown,
            Some(_) => Since::Traceable,
        }
    }

    fn is_covered_by(&self, other: &SnapshotPosition) -> bool {
        let covers = |other: Visibility| {
            other.xmax > self.visibility.xmax || other.is_same_as(&self.visibility)
        };
        other.read().is_some_and(covers)
    }

    fn show(&self, position: &SnapshotPosition) -> Option<String> {
        let Visibility { xmin, xmax, .. } = position.read()?;
        Some(format!("{xmin}:{xmax}"))
    }

    fn progress(&self) -> Progress {
        Progress {
            transactions: self.visibility.xmax,
            log_position: self.log_after,
            ..Progress::default()
        }
    }

    fn continuity(&self, last: &Progress) -> Continuity {
        let went_back = self.visibility.xmax < last.transactions;
        let has_positions = self.log_before > 0 && last.log_position > 0;
        if self.standby && (went_back || (has_positions && self.log_before < last.log_position)) {
            Continuity::Behind
        } else if self.standby && !has_positions && self.visibility.xmax == last.transactions {
            // Older transactions may have committed since the newest one did.
            Continuity::PerhapsBehind
        } else if went_back {
            Continuity::WentBack
        } else {
            Continuity::Unbroken
        }
    }

    fn names_writers(&self) -> bool {
        true
    }

    fn traces_writes(&self) -> bool {
        self.shows_writers
    }

    fn began_after(&self, writer: u64, last: &Progress) -> bool {
        let begun_since = self.visibility.xmax.saturating_sub(last.transactions);
        u64::from((writer as u32).wrapping_sub(last.transactions as u32)) < begun_since
    }

    /// An `ALTER TABLE` gives its own id to the rows that it rewrites, and to its columns.
    fn altered(&self, writer: u64, table: &Table) -> bool {
        let relation = table.source.relation.iter();
        let mut attributes = relation.flat_map(|relation| &relation.attributes);
        attributes.any(|attribute| attribute.version.parse() == Ok(writer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Continuity::{Behind, PerhapsBehind, Unbroken, WentBack};
    use crate::source::Since::{Nothing, Traceable, Unknown};

    fn at(xmin: u64, xmax: u64, running: Option<u64>) -> PostgresTimeline {
        let visibility = Visibility {
            xmin,
            xmax,
            running,
            oldest: Vec::new(),
        };
        PostgresTimeline {
            visibility,
            standby: running.is_none(),
            log_before: 50,
            log_after: 60,
            shows_writers: true,
        }
    }

    #[test]
    fn a_position_is_stored_as_released() {
        let stored = serde_json::to_string(&at(7, 9, Some(1)).position()).unwrap();
        assert_eq!(stored, r#"{"xmin":7,"xmax":9,"running":1}"#);
    }

    #[test]
    fn only_an_equal_snapshot_of_a_primary_shows_that_nothing_has_committed() {
        let since =
            |earlier: PostgresTimeline, now: PostgresTimeline| now.since(&earlier.position());
        assert_eq!(since(at(7, 9, Some(2)), at(7, 9, Some(2))), Nothing);
        assert_eq!(since(at(7, 9, Some(2)), at(7, 9, Some(1))), Traceable);
        assert_eq!(since(at(7, 9, None), at(7, 9, None)), Traceable);
        assert_eq!(since(at(7, 9, Some(1)), at(8, 8, Some(0))), Since::WentBack);
        assert_eq!(
            since(at(7, 9, Some(1)), at(7, 8 + MAX_XID_GAP, Some(1))),
            Unknown
        );
    }

    #[test]
    fn a_transaction_holds_the_shortcut_back_only_once_it_has_ended() {
        let with = |xmax, running, oldest: &[u64]| Visibility {
            xmin: 7,
            xmax,
            running,
            oldest: oldest.to_vec(),
        };
        let now = with(90, Some(2), &[7, 30]);
        assert_eq!(with(50, Some(2), &[7, 30]).first_unseen_by(&now), 50);
        assert_eq!(with(50, Some(3), &[7, 20, 30]).first_unseen_by(&now), 20);
        // Of the others that were running, nothing is known.
        assert_eq!(with(50, Some(3), &[7, 30]).first_unseen_by(&now), 30);
        assert_eq!(with(50, Some(1), &[]).first_unseen_by(&now), 7);
        assert_eq!(with(50, None, &[]).first_unseen_by(&now), 7);
    }

    #[test]
    fn a_standby_is_behind_by_either_counter_and_a_primary_has_gone_back() {
        let last = |transactions, log_position| Progress {
            transactions,
            log_position,
            ..Progress::default()
        };
        assert_eq!(at(9, 9, None).continuity(&last(9, 50)), Unbroken);
        assert_eq!(at(9, 9, None).continuity(&last(9, 55)), Behind);
        assert_eq!(at(9, 9, None).continuity(&last(10, 50)), Behind);
        assert_eq!(at(9, 9, Some(0)).continuity(&last(10, 50)), WentBack);
        assert_eq!(at(9, 9, None).continuity(&last(9, 0)), PerhapsBehind);
        assert_eq!(at(9, 9, None).continuity(&last(8, 0)), Unbroken);
    }

    #[test]
    fn a_writer_is_placed_across_the_wraparound() {
        let wrap = 1 << 32;
        let last = Progress {
            transactions: wrap - 2,
            ..Progress::default()
        };
        let began_after = |writer| at(wrap, wrap + 5, Some(0)).began_after(writer, &last);
        assert_eq!(
            [wrap - 3, wrap - 2, 4, 5].map(began_after),
            [false, true, true, false]
        );
    }
}
