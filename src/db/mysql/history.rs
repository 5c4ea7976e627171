//! A snapshot's place in the server's history: what has committed since another, and whether the
//! server has all of that one. Pure.
//!
//! Invariant: what a server has is read before the snapshot, and what a later server must have is
//! read after it. Nothing has committed since a position only if the probe after this snapshot
//! equals one from before that snapshot. A commit moves InnoDB's log just before it shows, so a
//! probe counts only once an earlier snapshot has had it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::binlog::Bookmark;
use super::commits::Commits;
use crate::checkpoint::{Progress, SnapshotPosition};
use crate::opaque::Opaque;
use crate::source::{Continuity, Since, Stamp, Timeline};

/// A replica gives its lag in whole seconds, so what it has applied may seem to go back by this.
const JITTER_MICROS: i64 = 5_000_000;

/// What the server says of itself at one moment.
#[derive(Debug, Clone, Default)]
pub(super) struct Vitals {
    /// The server's host name, its port and its id.
    pub(super) host: String,
    /// The server's names as the origin of a commit.
    pub(super) origins: Vec<String>,
    /// The commits that its rows show. Empty unless every commit gets an id.
    pub(super) applied: Commits,
    /// All that it can prove to have.
    pub(super) held: Commits,
    /// A hash of those that other servers wrote; 0 for none.
    pub(super) imported: u64,
    /// The position of InnoDB's log.
    pub(super) log: Option<u64>,
    /// A text that moves with every commit.
    pub(super) probe: Option<String>,
    /// The server is read-only, or is applying another server's writes.
    pub(super) is_replica: bool,
    /// How long a statement may have waited for a row's lock, if one is waiting.
    pub(super) lock_wait_seconds: u32,
    pub(super) is_galera_node: bool,
    /// MySQL gives every transaction an id.
    pub(super) has_only_ids: bool,
    /// MariaDB: all of the binary log before this is visible.
    pub(super) visible: Option<Bookmark>,
    /// How often the server has loaded a table's definition.
    pub(super) definitions: Option<u64>,
}

/// What a later server must have. Checkpoints hold it, so it is a format.
#[derive(Debug, Serialize, Deserialize)]
struct Required {
    host: String,
    origins: Vec<String>,
    commits: Commits,
    files: BTreeSet<u64>,
    log: Option<u64>,
}

/// Checkpoints hold it as a [`SnapshotPosition`].
#[derive(Default, Serialize, Deserialize)]
struct HistoryPosition {
    probe: Option<String>,
    imported: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    applied_to: Option<Stamp>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) before: Vitals,
    pub(super) after: Vitals,
    /// The last snapshot had the same probe.
    pub(super) is_settled: bool,
    /// On a replica that says so: the time up to which its primary's stamps have arrived.
    pub(super) applied_to: Option<Stamp>,
    /// Hashes of which any one tells its data directory from every other.
    pub(super) files: BTreeSet<u64>,
}

impl History {
    fn compare(&self, last: &Required) -> Continuity {
        let now = &self.before;
        let is_same_host = now.host == last.host;
        if !now.held.contains(&last.commits) {
            let (_, of_others) = last.commits.split(&now.origins);
            // Nobody can send a primary its own commits again.
            let is_restored = is_same_host && !now.is_replica && now.held.contains(&of_others);
            return if is_restored {
                Continuity::WentBack
            } else {
                Continuity::Behind
            };
        }
        // Unrelated MariaDB servers with one id give the same ids to their commits.
        let has_own_origin = now.origins.first() != last.origins.first();
        if is_same_host || (has_own_origin && !last.commits.is_empty()) {
            return Continuity::Unbroken;
        }
        if self.files.is_disjoint(&last.files) {
            return Continuity::PerhapsBehind;
        }
        // The same files under another name: a container come back, or an older copy of its disk.
        match now.log.zip(last.log) {
            Some((now, then)) if now < then && last.commits.is_empty() => Continuity::Behind,
            _ => Continuity::Unbroken,
        }
    }
}

impl Timeline for History {
    fn position(&self) -> SnapshotPosition {
        let imported = self.before.imported;
        let probe = if self.is_settled {
            self.before.probe.clone()
        } else {
            None
        };
        SnapshotPosition::of(&HistoryPosition {
            probe,
            imported,
            applied_to: self.applied_to,
        })
    }

    fn since(&self, earlier: &SnapshotPosition) -> Since {
        let earlier: HistoryPosition = earlier.read().unwrap_or_default();
        let is_replica_without_ids =
            self.after.imported == 0 && self.applied_to.or(earlier.applied_to).is_some();
        if earlier.probe.is_some() && earlier.probe == self.after.probe {
            Since::Nothing
        } else if earlier.imported != self.after.imported || is_replica_without_ids {
            Since::Imported
        } else {
            Since::Unknown
        }
    }

    fn receives_imports(&self) -> bool {
        self.before.is_replica || self.before.is_galera_node
    }

    /// A lag that has leapt shows that the earlier one was not the whole truth.
    fn dates_imports_since(&self, earlier: &SnapshotPosition) -> bool {
        let earlier: HistoryPosition = earlier.read().unwrap_or_default();
        let times = earlier.applied_to.zip(self.applied_to);
        times.is_some_and(|(then, now)| then <= now + JITTER_MICROS)
    }

    fn show(&self, position: &SnapshotPosition) -> Option<String> {
        position.read::<HistoryPosition>()?.probe
    }

    fn progress(&self) -> Progress {
        let after = self.after.clone();
        let published = Required {
            host: after.host,
            origins: after.origins,
            commits: after.applied,
            files: self.files.clone(),
            log: after.log,
        };
        Progress {
            history: Opaque::of(&published),
            ..Progress::default()
        }
    }

    fn continuity(&self, last: &Progress) -> Continuity {
        last.history
            .read()
            .map_or(Continuity::Unbroken, |last| self.compare(&last))
    }

    fn succession(&self, last: &Progress) -> Continuity {
        last.history
            .read()
            .map_or(Continuity::PerhapsBehind, |last| self.compare(&last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Continuity::{Behind, PerhapsBehind, Unbroken, WentBack};

    /// A MariaDB server. `written` and `replayed` are its positions.
    fn server(
        host: &str,
        id: &str,
        files: u64,
        log: u64,
        [written, replayed]: [&str; 2],
    ) -> History {
        let current = if written.is_empty() {
            replayed
        } else {
            written
        };
        let applied = Commits::of_mariadb(current).unwrap();
        let vitals = Vitals {
            host: format!("{host}:{id}"),
            origins: vec![id.to_owned()],
            held: Commits::of_mariadb(written)
                .unwrap()
                .and(Commits::replayed_by_mariadb(replayed).unwrap()),
            applied,
            log: Some(log),
            ..Vitals::default()
        };
        History {
            before: vitals.clone(),
            after: vitals,
            is_settled: false,
            applied_to: None,
            files: [files].into(),
        }
    }

    #[test]
    fn with_ids_another_server_must_have_each_commit_and_only_the_primary_itself_may_go_back() {
        let last = server("a", "1", 7, 500, ["0-1-90", ""]).progress();
        let after = |now: History| now.succession(&last);
        assert_eq!(after(server("b", "2", 8, 900, ["", "0-1-89"])), Behind);
        assert_eq!(after(server("b", "2", 8, 100, ["", "0-1-90"])), Unbroken);
        assert_eq!(after(server("a", "1", 8, 100, ["0-1-50", ""])), WentBack);
        assert_eq!(after(server("b", "1", 7, 100, ["0-1-50", ""])), Behind);
        assert_eq!(
            after(server("b", "1", 8, 900, ["0-1-95", ""])),
            PerhapsBehind,
            "an unrelated server"
        );
        assert_eq!(after(server("b", "1", 7, 900, ["0-1-95", ""])), Unbroken);

        let replica = |position| server("b", "2", 8, 100, ["", position]);
        assert_eq!(
            replica("0-1-50").continuity(&replica("0-1-90").progress()),
            Behind,
            "it is being rebuilt"
        );
    }

    #[test]
    fn without_ids_only_the_same_files_under_another_name_go_on() {
        let last = server("a", "1", 7, 500, ["", ""]).progress();
        let after = |host, files, log| server(host, "1", files, log, ["", ""]).succession(&last);
        assert_eq!(
            [after("b", 7, 500), after("b", 7, 499), after("b", 8, 900)],
            [Unbroken, Behind, PerhapsBehind]
        );
        let of_an_earlier_release = Progress::default();
        let now = server("a", "1", 7, 500, ["0-1-5", ""]);
        assert_eq!(now.continuity(&of_an_earlier_release), Unbroken);
        assert_eq!(now.succession(&of_an_earlier_release), PerhapsBehind);
    }

    #[test]
    fn what_was_published_is_stored_as_released() {
        let stored =
            r#"{"host":"a:1","origins":["1"],"commits":{"0/1":[[1,90]]},"files":[7],"log":500}"#;
        let history = server("a", "1", 7, 500, ["0-1-90", ""]).progress().history;
        assert_eq!(history, serde_json::from_str(stored).unwrap());
    }
}
