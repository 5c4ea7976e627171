//! Finds out whether a statement waits for our read, which SQL Server does not tell a plain user.
//!
//! A probe asks for the read's lock on the table's definition, and so queues behind any waiter.
//!
//! Invariant: a probe reads no row, and needs only `SELECT`. A read has that lock only while one of
//! its statements runs, so only that statement's table is probed.

use std::time::Duration;

use super::Address;
use super::session::Session;
use crate::config::TableName;
use crate::db::kept::Kept;
use crate::db::rowwise::Connection;
use crate::db::watch::{self, Lookout};
use crate::error::{Error, Result};

/// No row lock holds a probe up. It outwaits the server's own brief locks, as for statistics.
const PROBING: &str = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SET LOCK_TIMEOUT 20";

pub(super) struct Reader {
    pub(super) table: TableName,
    pub(super) probe: String,
}

pub(super) struct SqlServerLookout {
    address: Address,
    timeout: Duration,
    session: Kept<Session>,
}

impl SqlServerLookout {
    pub(super) fn new(address: &Address, timeout: Duration) -> Self {
        Self {
            address: address.clone(),
            timeout: watch::look_timeout(timeout),
            session: Kept::default(),
        }
    }

    fn connect(&self) -> Result<Session> {
        let session = Session::open(&self.address, self.timeout)?;
        session.run(PROBING)?;
        Ok(session)
    }
}

impl Lookout for SqlServerLookout {
    type Reader = Reader;

    fn look(&mut self, readers: &[&Reader]) -> Result<Vec<(usize, Error)>> {
        let session = self.session.take_or(|| self.connect())?;
        let mut in_the_way = Vec::new();
        for (place, Reader { table, probe }) in readers.iter().enumerate() {
            match session.run(probe) {
                Err(failure) if failure.may_be_of_a_lock() => {
                    in_the_way.push((place, watch::gave_way(table).caused_by([table])));
                }
                probed => probed?,
            }
        }
        self.session.put_back(session);
        Ok(in_the_way)
    }

    /// A plain user may end no session. The reader's own thread closes its connection at the alarm.
    fn end(&mut self, _: &Reader) -> Result<()> {
        Ok(())
    }
}
