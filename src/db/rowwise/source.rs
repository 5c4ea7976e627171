//! Any [`Server`] as a [`Source`] and a [`Database`].
//!
//! Invariant: between two snapshots we hold no transaction and no lock.

use super::ack_tokens::Pending;
use super::connection::Connection;
use super::server::{Address, Server};
use super::snapshot::SqlSnapshot;
use crate::db::Limits;
use crate::db::kept::Kept;
use crate::error::Result;
use crate::failpoint;
use crate::plan::Table;
use crate::source::advice::{Database, DryRun, Facts, TrackerChange};
use crate::source::log::Bell;
use crate::source::{Acknowledgement, Snapshot, Source};

pub(in crate::db) struct SqlSource<S: Server> {
    address: Address<S>,
    limits: Limits,
    server: S,
    session: Kept<S::Session>,
}

impl<S: Server> SqlSource<S> {
    pub(in crate::db) fn new(address: Address<S>, limits: Limits) -> Self {
        if limits.connections > 1 {
            let product = S::facts(&address).product;
            tracing::warn!(
                "{product} cannot share a snapshot, so one connection reads; \
                 remove source.connections"
            );
        }
        Self {
            server: S::new(&address, limits.timeout),
            address,
            limits,
            session: Kept::default(),
        }
    }

    fn take_session(&self) -> Result<S::Session> {
        self.session.close_unless(Connection::is_open);
        self.session
            .take_or(|| S::Session::open(&self.address, self.limits.timeout))
    }

    fn with_session<T>(&self, work: impl FnOnce(&S::Session) -> Result<T>) -> Result<T> {
        let session = self.take_session()?;
        work(&session).inspect(|_| self.session.put_back(session))
    }

    fn snapshot(&mut self) -> Result<SqlSnapshot<'_, S::Snapshot<'_>>> {
        let session = self.take_session()?;
        let server = self.server.describe(&session)?;
        failpoint::pass("before-snapshot");
        let max_bytes = self.limits.max_event_bytes;
        Ok(SqlSnapshot::new(server, session, &self.session, max_bytes))
    }
}

impl<S: Server> Source for SqlSource<S> {
    fn begin(&mut self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(self.snapshot()?))
    }

    fn acknowledge(
        &mut self,
        table: &Table,
        how: &Acknowledgement,
        ack_tokens: &[String],
    ) -> Result<u64> {
        let pending = Pending::new(table, how, ack_tokens, self.limits.max_event_bytes);
        self.with_session(|session| S::acknowledge(session, &pending))
    }

    fn allow_log(&mut self, bell: &Bell) {
        self.server.allow_log(bell);
    }

    fn release_log(&mut self) {
        self.server.release_log();
    }
}

impl<S: Server> Database for SqlSource<S> {
    fn facts(&self) -> Facts {
        S::facts(&self.address)
    }

    fn role(&mut self) -> Result<String> {
        self.with_session(|session| session.scalar(S::ROLE))
    }

    fn begin_dry_run(&mut self) -> Result<Box<dyn DryRun + '_>> {
        Ok(Box::new(self.snapshot()?))
    }

    fn tracker_script(&mut self, connector: &str, change: TrackerChange) -> Result<String> {
        self.with_session(|session| S::tracker_script(session, connector, change))
    }

    /// A script changes its session's settings, so that session is not kept.
    fn run_script(&mut self, script: &str) -> Result<()> {
        S::run_script(&self.take_session()?, script)
    }
}
