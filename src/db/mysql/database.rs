//! MySQL or MariaDB as a [`Server`].

use std::time::Duration;

use super::binlog::Binlog;
use super::kept_catalog::KeptCatalog;
use super::lookout::MySqlLookout;
use super::session::Session;
use super::snapshot::MySqlSnapshot;
use super::tracker::script;
use super::values::types::MyType;
use super::{Address, acknowledge};
use crate::db::rowwise::{Connection, Pending, Server};
use crate::db::watch::Watch;
use crate::error::Result;
use crate::source::advice::{Facts, TrackerChange};
use crate::source::log::Bell;

pub(super) struct MySql {
    pub(super) watch: Watch<MySqlLookout>,
    /// From before the last snapshot.
    pub(super) last_probe: Option<String>,
    /// The count of loaded definitions when the catalog was last read.
    pub(super) last_definitions: Option<u64>,
    pub(super) binlog: Binlog,
    /// Of the last snapshot, if that was valid.
    pub(super) catalog: Option<KeptCatalog>,
}

impl Server for MySql {
    type Session = Session;
    type Snapshot<'a> = MySqlSnapshot<'a>;
    /// Only the server knows the host part of the account.
    const ROLE: &str = "SELECT CURRENT_USER()";

    fn new(address: &Address, timeout: Duration) -> Self {
        Self {
            watch: Watch::new(MySqlLookout::new(address, timeout), timeout),
            last_probe: None,
            last_definitions: None,
            binlog: Binlog::default(),
            catalog: None,
        }
    }

    fn facts(address: &Address) -> Facts {
        Facts {
            product: address.dialect.product,
            address: address.to_string(),
            caveat: None,
        }
    }

    fn describe(&mut self, session: &Session) -> Result<MySqlSnapshot<'_>> {
        MySqlSnapshot::new(self, session)
    }

    fn allow_log(&mut self, bell: &Bell) {
        self.binlog.allow(bell);
    }

    fn release_log(&mut self) {
        self.binlog = Binlog::default();
    }

    fn acknowledge(session: &Session, pending: &Pending<MyType>) -> Result<u64> {
        acknowledge::run(session, pending)
    }

    fn tracker_script(session: &Session, connector: &str, change: TrackerChange) -> Result<String> {
        let script = match change {
            TrackerChange::Install {
                tables,
                reader,
                definer,
            } => script::install(session, connector, tables, reader, definer)?,
            TrackerChange::Remove => script::remove(session, connector)?,
        };
        // Creating a trigger blocks writers while it waits for its own lock, so it does not wait
        // long. A trigger keeps the mode that it was made under, and must not refuse what the
        // application may write.
        Ok(format!(
            "SET NAMES utf8mb4;\nSET SESSION lock_wait_timeout = 2, sql_mode = '';\n{script}"
        ))
    }

    fn run_script(session: &Session, script: &str) -> Result<()> {
        let Err(failure) = session.run(&script::without_delimiters(script)) else {
            return Ok(());
        };
        let is_about_the_definer = failure.is_denied_or_missing() && script.contains("CREATE USER");
        let error = failure
            .error
            .about("a part of it may have been done, and it is safe to run again");
        if !is_about_the_definer {
            return Err(error);
        }
        Err(error.kind.error(format!(
            "{error}. The triggers get an account of their own, since they fail every write \
             once their account is dropped. If the installer may not make one, \
             and will itself never be dropped, give --as-installer"
        )))
    }
}
