//! Finds a table without snapshots under a view, a query or a `where`, for a plain user.
//!
//! Invariant: such an engine takes a lock on the whole table for each mention of it, which the
//! server counts, and InnoDB takes none. So a statement with more mentions than the count has moved
//! by reads only InnoDB. Other sessions' locks can only add to the count, and so can never hide
//! such a table.

use super::locks::WantedLock;
use super::session::Session;
use crate::error::{Kind, Result};

/// The later tries outweigh a server that is busy with other tables of such engines.
const MENTIONS: [usize; 5] = [4, 16, 64, 128, 128];

/// Must be called outside the snapshot. A statement that fails is left for the read to report.
pub(super) fn check(session: &Session, computed: &WantedLock) -> Result<()> {
    for mentions in MENTIONS {
        let before = table_locks(session)?;
        let query = vec![computed.statement(); mentions].join(" UNION ALL ");
        match session.rows::<u8>(&query) {
            Err(failure) if failure.spares_transaction() => return Ok(()),
            outcome => outcome?,
        };
        if table_locks(session)?.saturating_sub(before) < mentions as u64 {
            return Ok(());
        }
    }
    Err(Kind::Config.error(
        "it reads a table whose engine, such as MyISAM, has no snapshots, so it cannot be read \
         at one instant, and that table's writers would wait; run ALTER TABLE … ENGINE = InnoDB \
         on the tables under it, or set unsafe_reads = true to publish it without the promises \
         of order and of one moment",
    ))
}

fn table_locks(session: &Session) -> Result<u64> {
    let counts: Vec<(String, u64)> = session.rows("SHOW GLOBAL STATUS LIKE 'Table\\_locks\\_%'")?;
    Ok(counts.iter().map(|(_, count)| count).sum())
}
