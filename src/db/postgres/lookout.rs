//! Asks PostgreSQL who waits for our reads.
//!
//! Invariant: it needs no privilege. Every role may read `pg_locks`, and may end its own sessions.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_postgres::types::Type;

use super::connect::Address;
use super::session::{ServerProcess, Session};
use crate::db::kept::Kept;
use crate::db::watch::{self, Lookout};
use crate::error::{Error, Kind, Result};
use crate::plan::catalog::RelationId;

/// The server, and for each of the processes `$1` that is in the way, a relation that is waited
/// for, with its table's id if it is an index. `CREATE INDEX CONCURRENTLY` waits for transactions
/// and not for a relation, and nobody waits behind it.
const WAITED_FOR: &str = "
    SELECT json_build_array(inet_server_addr(), coalesce(json_agg(json_build_array(blocker,
               coalesce(indrelid, relation)::int8, relation::regclass)), '[]'))::text
    FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation,
         unnest(CASE WHEN NOT granted THEN pg_blocking_pids(pid) END) AS blocker
    WHERE NOT granted AND locktype = 'relation' AND blocker = ANY ($1)";

pub(super) struct Reader {
    /// `None` for a transaction that keeps its locks, and is only kept alive.
    pub(super) backend: Option<ServerProcess>,
    /// Set when the reader must give way.
    pub(super) waited_for: Arc<OnceLock<RelationId>>,
}

pub(super) struct PostgresLookout {
    address: Address,
    timeout: Duration,
    session: Kept<Session>,
}

impl PostgresLookout {
    pub(super) fn new(address: &Address, timeout: Duration) -> Self {
        Self {
            address: address.clone(),
            timeout: watch::look_timeout(timeout),
            session: Kept::default(),
        }
    }

    fn with_session<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        self.session
            .with(|| Session::open(&self.address, self.timeout), work)
    }
}

impl Lookout for PostgresLookout {
    type Reader = Reader;

    fn look(&mut self, readers: &[&Reader]) -> Result<Vec<(usize, Error)>> {
        let numbered = readers.iter().enumerate();
        let backends =
            Vec::from_iter(numbered.filter_map(|(place, it)| Some((place, it.backend?))));
        if backends.is_empty() {
            return Ok(Vec::new());
        }
        let pids = Vec::from_iter(backends.iter().map(|(_, backend)| backend.pid));
        self.with_session(|session| {
            let (server, waited_for): (_, Vec<(i32, RelationId, String)>) =
                session.json(WAITED_FOR, &[(&pids, Type::INT4_ARRAY)])?;
            if backends.iter().all(|(_, backend)| backend.server != server) {
                return Err(Kind::Database.error("a second connection has reached another server"));
            }
            let in_the_way = |&(place, backend): &(usize, ServerProcess)| {
                let (_, id, name) = waited_for
                    .iter()
                    .find(|(pid, ..)| (*pid, server) == (backend.pid, backend.server))?;
                readers[place].waited_for.get_or_init(|| *id);
                Some((place, watch::gave_way(name)))
            };
            Ok(backends.iter().filter_map(in_the_way).collect())
        })
    }

    /// Behind a pooler, each statement may reach another server.
    fn end(&mut self, reader: &Reader) -> Result<()> {
        const END: &str =
            "SELECT pg_terminate_backend($1) WHERE inet_server_addr() IS NOT DISTINCT FROM $2";
        let Some(backend) = reader.backend else {
            return Ok(());
        };
        let parameters = [
            (&backend.pid as _, Type::INT4),
            (&backend.server as _, Type::INET),
        ];
        self.with_session(|session| session.query(END, &parameters).map(drop))
    }
}
