//! How far the row versions have come, and whether this copy of the database may be behind. Pure.
//!
//! Invariant: a position is taken before its snapshot, which therefore sees every write with a
//! lower version. It never says that nothing has committed, or that a replica has caught up: a
//! delete takes no version, and most tables take none. So another copy of the database is believed
//! only if it is the primary of the same availability group.

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Progress, SnapshotPosition};
use crate::opaque::Opaque;
use crate::source::{Continuity, Since, Timeline};

/// Which copy of the database answers. Checkpoints hold it, so it is a format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DatabaseCopy {
    pub(super) is_read_only: bool,
    /// The same for all copies in an availability group.
    pub(super) group: Option<String>,
    /// Only some of Azure's have one.
    pub(super) id: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct History {
    pub(super) replica: DatabaseCopy,
    /// In Azure a primary and its replicas have one name.
    pub(super) shares_its_name: bool,
    /// `None` if no table goes by its `rowversion`.
    pub(super) lowest_open_version: Option<u64>,
}

impl Timeline for History {
    fn position(&self) -> SnapshotPosition {
        SnapshotPosition::of(&self.lowest_open_version)
    }

    fn since(&self, earlier: &SnapshotPosition) -> Since {
        match (self.lowest_open_version, earlier.read::<u64>()) {
            (Some(now), Some(then)) if now < then => Since::WentBack,
            _ => Since::Unknown,
        }
    }

    fn show(&self, position: &SnapshotPosition) -> Option<String> {
        position.read::<u64>().map(version_literal)
    }

    fn progress(&self) -> Progress {
        Progress {
            history: Opaque::of(&self.replica),
            ..Progress::default()
        }
    }

    fn continuity(&self, last: &Progress) -> Continuity {
        if !self.replica.is_read_only || !self.shares_its_name {
            return Continuity::Unbroken;
        }
        match last.history.read::<DatabaseCopy>() {
            None => Continuity::Unbroken,
            Some(last) if last == self.replica => Continuity::PerhapsBehind,
            Some(_) => Continuity::Behind,
        }
    }

    fn succession(&self, last: &Progress) -> Continuity {
        let last_group = last
            .history
            .read::<DatabaseCopy>()
            .and_then(|last| last.group);
        let is_its_primary =
            !self.replica.is_read_only && last_group.is_some() && last_group == self.replica.group;
        if is_its_primary {
            Continuity::Unbroken
        } else {
            Continuity::PerhapsBehind
        }
    }
}

pub(super) fn version_literal(version: u64) -> String {
    format!("0x{version:016X}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Continuity::{Behind, PerhapsBehind, Unbroken};

    fn copy(is_read_only: bool, group: Option<&str>, id: Option<&str>) -> History {
        let replica = DatabaseCopy {
            is_read_only,
            group: group.map(Into::into),
            id: id.map(Into::into),
        };
        History {
            replica,
            ..History::default()
        }
    }

    #[test]
    fn a_version_that_went_back_voids_the_marks() {
        let at = |lowest_open_version| History {
            lowest_open_version,
            ..History::default()
        };
        let since = |then, now| at(now).since(&at(then).position());
        assert_eq!(since(Some(9), Some(8)), Since::WentBack);
        assert_eq!(since(Some(9), Some(9)), Since::Unknown);
        assert_eq!(since(None, Some(9)), Since::Unknown);
        assert_eq!(since(Some(9), None), Since::Unknown);
    }

    #[test]
    fn only_the_primary_of_the_same_group_follows_another_server() {
        let follows = |last: History, next: History| {
            next.succession(&last.progress()) == Continuity::Unbroken
        };
        let primary = |group| copy(false, group, None);
        assert!(follows(primary(Some("a")), primary(Some("a"))));
        assert!(!follows(primary(Some("a")), copy(true, Some("a"), None)));
        assert!(!follows(primary(Some("a")), primary(Some("b"))));
        assert!(!follows(primary(None), primary(None)));
    }

    #[test]
    fn a_replica_under_its_primarys_name_is_still_another_server() {
        let in_azure = |is_read_only, id| History {
            shares_its_name: true,
            ..copy(is_read_only, None, id)
        };
        let after = |last: History, next: History| next.continuity(&last.progress());
        let primary = || in_azure(false, None);
        let replica = |id| in_azure(true, id);
        assert_eq!(after(primary(), replica(None)), Behind);
        assert_eq!(after(replica(Some("a")), replica(Some("b"))), Behind);
        assert_eq!(after(replica(None), replica(None)), PerhapsBehind);
        assert_eq!(after(replica(None), primary()), Unbroken);
        assert_eq!(
            after(copy(false, None, None), copy(true, None, None)),
            Unbroken
        );
        assert_eq!(replica(None).continuity(&Progress::default()), Unbroken);
    }
}
