//! Whether the server that answers now has all that was published. Pure.
//!
//! Invariant: an older state is published over a newer one only where the primary itself has gone
//! back, as after a restore, or where an operator has said so. Any other server must show that it
//! has caught up.

use crate::checkpoint::{Checkpoint, ServerState};
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::source::{Continuity, SnapshotInfo};

const CATCHING_UP: &str = "so its older rows would undo newer ones; waiting for it to catch up. \
                           If it never will, as after a failover that lost commits, \
                           `strandline diff` shows what differs, and `strandline trust source` \
                           publishes that";

#[derive(Debug, PartialEq, Eq)]
enum ServerChange {
    Same,
    /// The server may be read, but the marks do not hold.
    Changed(&'static str),
    Behind,
    /// Another server, of which nothing shows whether it is behind.
    Unproven,
}

/// Refuses a server that may be behind. Returns how the server has changed since it was last read.
pub(crate) fn check(
    config: &Config,
    checkpoint: &Checkpoint,
    snapshot: &SnapshotInfo,
) -> Result<Option<&'static str>> {
    let head = &checkpoint.head;
    let last = head.interrupted_on.as_ref().unwrap_or(&head.server);
    // A two-way connector's ledger judges every server that it can write to.
    let has_ledger = config.peer.is_some() && !snapshot.standby;
    let cause = match judge(last, snapshot) {
        ServerChange::Same => return Ok(None),
        ServerChange::Changed(change) => return Ok(Some(change)),
        _ if has_ledger || checkpoint.trusted().is_some() => return Ok(Some(ANOTHER_CLUSTER)),
        ServerChange::Behind if snapshot.standby => {
            format!("the standby is behind what has been published, {CATCHING_UP}")
        }
        ServerChange::Behind => {
            format!("the server is behind what has been published, {CATCHING_UP}")
        }
        ServerChange::Unproven => format!(
            "this is another server ({}) than the last cycle read ({}), and nothing shows that \
             it has all that was published, so cycles wait; go back to that one, \
             or see that this one is current and run `strandline trust source`. \
             `strandline diff` shows what that would publish",
            snapshot.cluster, last.cluster
        ),
    };
    Err(Kind::Held.error(cause).about(snapshot.product))
}

const ANOTHER_CLUSTER: &str = "this is another cluster or server than the last cycle read";

fn judge(last: &ServerState, snapshot: &SnapshotInfo) -> ServerChange {
    if last.cluster.is_empty() {
        return ServerChange::Same;
    }
    if last.cluster != snapshot.cluster {
        return match snapshot.timeline.succession(&last.progress) {
            Continuity::Unbroken => ServerChange::Changed(ANOTHER_CLUSTER),
            Continuity::Behind | Continuity::WentBack => ServerChange::Behind,
            Continuity::PerhapsBehind => ServerChange::Unproven,
        };
    }
    let has_restarted = last.incarnation != snapshot.incarnation;
    match snapshot.timeline.continuity(&last.progress) {
        Continuity::Unbroken | Continuity::PerhapsBehind if !has_restarted => ServerChange::Same,
        Continuity::Unbroken => {
            ServerChange::Changed("the server has restarted, failed over or been restored")
        }
        Continuity::Behind | Continuity::PerhapsBehind => ServerChange::Behind,
        Continuity::WentBack => {
            ServerChange::Changed("the transaction counter went back, as after restoring a backup")
        }
    }
}
