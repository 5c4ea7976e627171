//! Asks PostgreSQL who waits for our reads.
//!
//! Invariant: it needs no privilege. Every role may read `pg_locks`, and may end its own sessions.

use std::time::Duration;

use tokio_postgres::types::Type;

use super::connect::Address;
use super::session::{Backend, Session};
use crate::db::kept::Kept;
use crate::db::watch::{self, Lookout};
use crate::error::{Error, Kind, Result};

/// The server, and for each of the processes `$1` that is in the way, a relation that is waited for.
/// `CREATE INDEX CONCURRENTLY` waits for transactions and not for a relation, and nobody waits behind it.
const WAITED_FOR: &str = "
    SELECT json_build_array(inet_server_addr(), coalesce(json_agg(json_build_array(blocker, relation::regclass)), '[]'))::text
    FROM pg_locks, unnest(CASE WHEN NOT granted THEN pg_blocking_pids(pid) END) AS blocker
    WHERE NOT granted AND locktype = 'relation' AND blocker = ANY ($1)";

pub(super) struct PostgresLookout {
    address: Address,
    timeout: Duration,
    session: Kept<Session>,
}

impl PostgresLookout {
    pub(super) fn new(address: &Address, timeout: Duration) -> Self {
        Self { address: address.clone(), timeout: watch::look_timeout(timeout), session: Kept::default() }
    }

    fn with_session<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        self.session.with(|| Session::open(&self.address, self.timeout), work)
    }
}

impl Lookout for PostgresLookout {
    /// `None` for a transaction that keeps its locks, and is only kept alive.
    type Reader = Option<Backend>;

    fn look(&mut self, readers: &[&Self::Reader]) -> Result<Vec<(usize, Error)>> {
        let backends = Vec::from_iter(readers.iter().enumerate().filter_map(|(place, it)| Some((place, (**it)?))));
        if backends.is_empty() {
            return Ok(Vec::new());
        }
        let pids = Vec::from_iter(backends.iter().map(|(_, backend)| backend.pid));
        self.with_session(|session| {
            let (server, waited_for): (_, Vec<(i32, String)>) =
                session.json(WAITED_FOR, &[(&pids, Type::INT4_ARRAY)])?;
            if backends.iter().all(|(_, backend)| backend.server != server) {
                return Err(Kind::Database.error("a second connection has reached another server"));
            }
            let in_the_way = |&(place, backend): &(usize, Backend)| {
                let (_, relation) =
                    waited_for.iter().find(|(pid, _)| (*pid, server) == (backend.pid, backend.server))?;
                Some((place, watch::gave_way(relation)))
            };
            Ok(backends.iter().filter_map(in_the_way).collect())
        })
    }

    /// Behind a pooler, each statement may reach another server.
    fn end(&mut self, reader: &Self::Reader) -> Result<()> {
        const END: &str = "SELECT pg_terminate_backend($1) WHERE inet_server_addr() IS NOT DISTINCT FROM $2";
        let Some(backend) = *reader else { return Ok(()) };
        let parameters = [(&backend.pid as _, Type::INT4), (&backend.server as _, Type::INET)];
        self.with_session(|session| session.query(END, &parameters).map(drop))
    }
}
