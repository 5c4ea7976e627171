//! Which server this is, its clock, and whether anything has committed on it.
//!
//! Invariant: nothing has committed since a position only if the probe after this snapshot equals one from before that
//! snapshot. A commit moves InnoDB's log just before it shows, so a probe counts only once an earlier snapshot has had it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::session::Session;
use crate::checkpoint::Position;
use crate::error::Result;
use crate::source::{Since, SnapshotInfo, Stamp, Timeline};

pub(super) const CLOCK: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6))";

pub(super) struct Server {
    pub(super) info: SnapshotInfo,
    /// That of its sessions.
    pub(super) zone: String,
    pub(super) account: String,
}

pub(super) fn describe(session: &Session) -> Result<Server> {
    let cluster = if session.is_mariadb { "CONCAT_WS(':', @@hostname, @@port, @@server_id)" } else { "@@server_uuid" };
    // The upper bits of that number are the second in which the server started.
    let (clock, cluster, started, read_only, zone, account): (Stamp, String, u64, bool, String, String) = session.row(&format!(
        "SELECT {CLOCK}, {cluster}, UUID_SHORT() >> 24, CONCAT(@@global.read_only) NOT IN ('0', 'OFF'), @@global.time_zone, CURRENT_USER()"
    ))?;
    let dialect = session.address.dialect;
    let info = SnapshotInfo {
        product: dialect.product,
        database_kind: dialect.kind,
        database: session.address.login.database.clone(),
        clock,
        // A replica does not tell plain users how far behind it is.
        current_to: (!read_only).then_some(clock),
        open: Vec::new(),
        cluster,
        incarnation: started.to_string(),
        standby: read_only,
        writes: BTreeMap::new(),
        timeline: Arc::new(Probes::default()),
    };
    Ok(Server { info, zone, account })
}

/// A text that moves with every commit. `None` if the server has none.
pub(super) fn probe(session: &Session) -> Result<Option<String>> {
    let query = match session.is_mariadb {
        true => {
            "SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'INNODB_LSN_CURRENT'"
        }
        false => "SELECT @@global.gtid_executed FROM DUAL WHERE @@global.gtid_mode = 'ON' AND @@global.log_bin",
    };
    Ok(session.rows(query)?.pop())
}

#[derive(Debug, Default)]
pub(super) struct Probes {
    /// From before the snapshot, if the last snapshot had it too.
    pub(super) settled: Option<String>,
    pub(super) after: Option<String>,
}

impl Timeline for Probes {
    fn position(&self) -> Position {
        Position::of(&self.settled)
    }

    fn since(&self, earlier: &Position) -> Since {
        if self.after.is_some() && earlier.read::<String>() == self.after { Since::Nothing } else { Since::Unknown }
    }

    fn show(&self, position: &Position) -> Option<String> {
        position.read()
    }
}
