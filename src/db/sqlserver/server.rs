//! Which server this is, its clock, and how far its row versions have come.
//!
//! Invariant: a position is taken before its snapshot, which therefore sees every write with a lower version. It never
//! says that nothing has committed: a delete takes no version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::PRODUCT;
use super::failure::allow_snapshots;
use super::session::Session;
use super::values::moment::{Moment, TICKS_A_MICRO};
use crate::checkpoint::Position;
use crate::error::{Kind, Result};
use crate::source::{Since, SnapshotInfo, Stamp, Timeline};

const SNAPSHOTS_ARE_OFF: u8 = 0;

/// `tempdb` is made anew at each start.
const FACTS: &str = "
    SELECT d.name, CAST(SERVERPROPERTY('ServerName') AS nvarchar(256)), d.create_date,
           (SELECT create_date FROM sys.databases WHERE name = 'tempdb'),
           d.snapshot_isolation_state,
           CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)),
           DATEPART(tzoffset, SYSDATETIMEOFFSET()), USER_NAME()
    FROM sys.databases d WHERE d.name = DB_NAME()";

#[derive(Deserialize)]
struct Facts {
    database: String,
    server: Option<String>,
    created: Option<String>,
    started: Option<String>,
    snapshot_state: u8,
    updateability: Option<String>,
    offset: i16,
    user: String,
}

pub(super) struct Server {
    pub(super) info: SnapshotInfo,
    /// That of its clock from UTC, in minutes.
    pub(super) offset: i16,
    pub(super) user: String,
}

pub(super) fn clock(session: &Session) -> Result<Stamp> {
    let mut now = None;
    session.each("SELECT SYSUTCDATETIME()", &mut |row| {
        now = row.first().and_then(Moment::of);
        Ok(())
    })?;
    now.map(|now| now.ticks / TICKS_A_MICRO).ok_or_else(|| session.unexpected())
}

pub(super) fn describe(session: &Session) -> Result<Server> {
    let clock = clock(session)?;
    let facts: Facts = session.row(FACTS)?;
    facts.check().map_err(|problem| Kind::Fatal.error(format!("{}: {problem}", session.address.server())))?;
    let standby = facts.updateability.as_deref() == Some("READ_ONLY");
    let info = SnapshotInfo {
        product: PRODUCT,
        database_kind: "sqlserver",
        database: facts.database,
        clock,
        // A replica does not tell plain users how far behind it is.
        current_to: (!standby).then_some(clock),
        open: Vec::new(),
        cluster: format!("{} {}", facts.server.unwrap_or_default(), facts.created.unwrap_or_default()),
        incarnation: facts.started.unwrap_or_default(),
        standby,
        writes: BTreeMap::new(),
        timeline: Arc::new(LowestOpenVersion(None)),
    };
    Ok(Server { info, offset: facts.offset, user: facts.user })
}

impl Facts {
    fn check(&self) -> Result<(), String> {
        if self.snapshot_state == SNAPSHOTS_ARE_OFF {
            return Err(format!(
                "snapshot isolation is off, and every read needs it; {}",
                allow_snapshots(&self.database)
            ));
        }
        Ok(())
    }
}

/// `None` if no table goes by its `rowversion`.
#[derive(Debug)]
pub(super) struct LowestOpenVersion(Option<u64>);

impl LowestOpenVersion {
    pub(super) fn read(session: &Session) -> Result<Self> {
        let bytes: String = session.value("SELECT MIN_ACTIVE_ROWVERSION()")?;
        let version = u64::from_str_radix(bytes.trim_start_matches("0x"), 16).map_err(|_| session.unexpected())?;
        Ok(Self(Some(version)))
    }
}

impl Timeline for LowestOpenVersion {
    fn position(&self) -> Position {
        Position::of(&self.0)
    }

    fn since(&self, earlier: &Position) -> Since {
        let went_back = self.0.zip(earlier.read::<u64>()).is_some_and(|(now, then)| now < then);
        if went_back { Since::WentBack } else { Since::Unknown }
    }

    fn show(&self, position: &Position) -> Option<String> {
        position.read::<u64>().map(version_literal)
    }
}

pub(super) fn version_literal(version: u64) -> String {
    format!("0x{version:016X}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_database_without_snapshots_gets_its_statement() {
        let facts = |state| json!(["Shop", "db", null, null, state, "READ_WRITE", 0, "reader"]);
        let check = |state| serde_json::from_value::<Facts>(facts(state)).unwrap().check();
        assert!(check(0).unwrap_err().ends_with("run ALTER DATABASE [Shop] SET ALLOW_SNAPSHOT_ISOLATION ON"));
        assert_eq!(check(1), Ok(()));
    }

    #[test]
    fn a_version_that_went_back_voids_the_marks() {
        let since = |then, now| LowestOpenVersion(now).since(&LowestOpenVersion(then).position());
        assert_eq!(since(Some(9), Some(8)), Since::WentBack);
        assert_eq!([since(Some(9), Some(9)), since(None, Some(9)), since(Some(9), None)], [Since::Unknown; 3]);
    }
}
