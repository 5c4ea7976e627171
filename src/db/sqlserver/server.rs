//! Which server this is, and its clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::PRODUCT;
use super::history::{DatabaseCopy, History};
use super::offset::UtcOffsets;
use super::quote::identifier;
use super::session::Session;
use super::values::moment::{Moment, TICKS_A_MICRO};
use crate::db::rowwise::Connection;
use crate::error::{Kind, Result};
use crate::source::{SnapshotInfo, Stamp};

const SNAPSHOTS_ARE_OFF: u8 = 0;
/// Azure SQL Database and Managed Instance.
const AZURE_EDITIONS: [u8; 2] = [5, 8];

/// `tempdb` is made anew at each start.
const DATABASE_ROW: &str = "
    SELECT d.name, CAST(SERVERPROPERTY('ServerName') AS nvarchar(256)), d.create_date,
           (SELECT create_date FROM sys.databases WHERE name = 'tempdb'),
           d.snapshot_isolation_state,
           CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)),
           DATEPART(tzoffset, SYSDATETIMEOFFSET()), USER_NAME(),
           CAST(SERVERPROPERTY('EngineEdition') AS int), CAST(d.group_database_id AS nvarchar(36)),
           CAST(DATABASEPROPERTYEX(d.name, 'ReplicaID') AS nvarchar(128))
    FROM sys.databases d WHERE d.name = DB_NAME()";

#[derive(Deserialize)]
struct DatabaseRow {
    database: String,
    server: Option<String>,
    created: Option<String>,
    started: Option<String>,
    snapshot_state: u8,
    updateability: Option<String>,
    offset: i16,
    user: String,
    edition: u8,
    group: Option<String>,
    replica: Option<String>,
}

pub(super) struct ServerFacts {
    history: History,
    pub(super) info: SnapshotInfo,
    pub(super) offsets: UtcOffsets,
    pub(super) user: String,
}

pub(super) fn clock(session: &Session) -> Result<Stamp> {
    let mut now = None;
    session.each("SELECT SYSUTCDATETIME()", &mut |row| {
        now = row.first().and_then(Moment::of);
        Ok(())
    })?;
    now.map(|now| now.ticks / TICKS_A_MICRO)
        .ok_or_else(|| session.unexpected())
}

/// `offsets` are those of the last description.
pub(super) fn describe(session: &Session, offsets: Option<UtcOffsets>) -> Result<ServerFacts> {
    let facts: DatabaseRow = session.row(DATABASE_ROW)?;
    let clock = clock(session)?;
    facts
        .check()
        .map_err(|problem| Kind::Fatal.error(format!("{}: {problem}", session.address.server())))?;
    let standby = facts.updateability.as_deref() == Some("READ_ONLY");
    let history = History {
        replica: DatabaseCopy {
            is_read_only: standby,
            group: facts.group,
            id: facts.replica,
        },
        shares_its_name: AZURE_EDITIONS.contains(&facts.edition),
        lowest_open_version: None,
    };
    let info = SnapshotInfo {
        product: PRODUCT,
        database_kind: "sqlserver",
        database: facts.database,
        clock,
        // A replica does not tell plain users how far behind it is.
        current_to: (!standby).then_some(clock),
        open: Vec::new(),
        cluster: facts.server.unwrap_or_default() + " " + &facts.created.unwrap_or_default(),
        incarnation: facts
            .started
            .map_or_else(|| start_without_tempdb(session), Ok)?,
        standby,
        writes: BTreeMap::new(),
        timeline: Arc::new(history.clone()),
    };
    Ok(ServerFacts {
        history,
        info,
        offsets: UtcOffsets::after(offsets, facts.offset, clock),
        user: facts.user,
    })
}

/// For Azure SQL Database, which lists no `tempdb`. Empty if the server's state is hidden too.
fn start_without_tempdb(session: &Session) -> Result<String> {
    if let Some(known) = session.server_started.get() {
        return Ok(known.clone());
    }
    let started = match session.value("SELECT sqlserver_start_time FROM sys.dm_os_sys_info") {
        Err(failure) if failure.is_the_servers() && !failure.error.kind.is_transient() => {
            String::new()
        }
        asked => asked?,
    };
    Ok(session.server_started.get_or_init(|| started).clone())
}

impl DatabaseRow {
    fn check(&self) -> Result<(), String> {
        if self.snapshot_state == SNAPSHOTS_ARE_OFF {
            return Err(format!(
                "snapshot isolation is off, and every read needs it; run ALTER DATABASE {} SET \
                 ALLOW_SNAPSHOT_ISOLATION ON",
                identifier(&self.database)
            ));
        }
        Ok(())
    }
}

impl ServerFacts {
    pub(super) fn note_lowest_open_version(&mut self, session: &Session) -> Result<()> {
        let bytes: String = session.value("SELECT MIN_ACTIVE_ROWVERSION()")?;
        let version = u64::from_str_radix(bytes.trim_start_matches("0x"), 16)
            .map_err(|_| session.unexpected())?;
        self.info.timeline = Arc::new(History {
            lowest_open_version: Some(version),
            ..self.history.clone()
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_database_without_snapshots_gets_its_statement() {
        let row = r#"["Shop", "db", null, null, STATE, "READ_WRITE", 0, "reader", 3, null, null]"#;
        let facts = |state: u8| row.replace("STATE", &state.to_string());
        let check = |state| {
            let facts: DatabaseRow = serde_json::from_str(&facts(state)).unwrap();
            facts.check()
        };
        let remedy = "run ALTER DATABASE [Shop] SET ALLOW_SNAPSHOT_ISOLATION ON";
        assert!(check(0).unwrap_err().ends_with(remedy));
        assert_eq!(check(1), Ok(()));
    }
}
