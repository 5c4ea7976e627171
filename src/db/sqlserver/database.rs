//! SQL Server as a [`Server`].

use std::collections::BTreeSet;
use std::time::Duration;

use super::lookout::SqlServerLookout;
use super::offset::UtcOffsets;
use super::recount::Recounts;
use super::session::Session;
use super::snapshot::SqlServerSnapshot;
use super::values::types::MsType;
use super::{Address, PRODUCT, acknowledge, tracker};
use crate::db::rowwise::{Connection, Pending, Server};
use crate::db::watch::Watch;
use crate::error::Result;
use crate::source::advice::{Facts, TrackerChange};

const CAVEAT: &str = "SQL Server is a preview: it has run against Babelfish only, and \
                      docs/databases.md lists what that leaves unproven";

pub(super) struct SqlServer {
    pub(super) watch: Watch<SqlServerLookout>,
    /// As of the last snapshot.
    pub(super) offsets: Option<UtcOffsets>,
    pub(super) recounts: Recounts,
}

impl Server for SqlServer {
    type Session = Session;
    type Snapshot<'a> = SqlServerSnapshot<'a>;
    /// Permissions go to the login's user in the database.
    const ROLE: &str = "SELECT USER_NAME()";

    fn new(address: &Address, timeout: Duration) -> Self {
        let watch = Watch::new(SqlServerLookout::new(address, timeout), timeout);
        Self {
            watch,
            offsets: None,
            recounts: Recounts::default(),
        }
    }

    fn facts(address: &Address) -> Facts {
        Facts {
            product: PRODUCT,
            address: address.login.to_string(),
            caveat: Some(CAVEAT),
        }
    }

    fn describe(&mut self, session: &Session) -> Result<SqlServerSnapshot<'_>> {
        SqlServerSnapshot::new(self, session)
    }

    fn acknowledge(session: &Session, pending: &Pending<MsType>) -> Result<u64> {
        acknowledge::run(session, pending)
    }

    fn tracker_script(session: &Session, connector: &str, change: TrackerChange) -> Result<String> {
        let script = match change {
            TrackerChange::Install { tables, reader, .. } => {
                tracing::warn!("{}", tracker::OUTPUT_WARNING);
                tracker::installation(session, connector, tables, reader)?
            }
            TrackerChange::Remove => tracker::removal(session, connector, &BTreeSet::new())?,
        };
        // A new trigger blocks writers while it waits for its lock, so it does not wait long.
        Ok(format!(
            "SET XACT_ABORT ON;\nSET QUOTED_IDENTIFIER ON;\nSET LOCK_TIMEOUT 2000;\nBEGIN \
             TRANSACTION;\n{script}COMMIT;"
        ))
    }

    fn run_script(session: &Session, script: &str) -> Result<()> {
        session
            .run(script)
            .map_err(|failure| failure.error.about("nothing was changed"))
    }
}
