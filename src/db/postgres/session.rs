//! A blocking connection whose every wait has a deadline, and that is safe behind PgBouncer.
//!
//! A statement that we stop waiting for is cancelled: the server would not notice a closed socket
//! until it next writes. No session state is set, and statements are unnamed or end with their
//! transaction, unless the connection is known to pass no pooler.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, Statement};

use super::connect::Address;
use super::lookout::{PostgresLookout, Reader};
use crate::db::patience::{LONGEST_INQUIRY, Patience};
use crate::db::watch::{Watch, Watched};
use crate::error::{Error, Kind, Result, root_cause};
use crate::plan::catalog::RelationId;
use crate::source::EachBytes;

/// What precedes binary `COPY`'s first row: a signature, flags, and an empty extension's length.
const COPY_HEADER_BYTES: usize = 19;

/// Without `track_activities` only the wait event tells. Behind a load balancer this may reach
/// another server, which cannot tell at all; a dead connection is then left to TCP's keepalives.
const IS_AT_WORK: &str = "
    SELECT inet_server_addr() IS DISTINCT FROM $2 OR EXISTS (
        SELECT FROM pg_stat_activity
        WHERE pid = $1 AND state IN ('active', 'disabled') AND wait_event_type IS DISTINCT \
        FROM 'Client')";

/// Each new plan or slot leaves a statement behind.
const MOST_PREPARED: usize = 16;

/// `transaction_timeout`, which the driver has no name for.
const TRANSACTION_TIMEOUT: &str = "25P04";

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct ServerProcess {
    pub(super) pid: i32,
    pub(super) server: Option<IpAddr>,
}

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) struct Session {
    pub(crate) client: Arc<Client>,
    address: Address,
    pub(super) timeout: Duration,
    /// The server process that runs our transaction, where we know it.
    pub(crate) backend: Cell<Option<ServerProcess>>,
    /// The open transaction is meant to write.
    pub(crate) is_writing: Cell<bool>,
    /// The relation that the application waited for, once a read has given way.
    pub(super) waited_for: Arc<OnceLock<RelationId>>,
    /// No pooler stands in between, so a statement may stay prepared.
    pub(super) is_direct: Cell<bool>,
    prepared: RefCell<HashMap<String, Statement>>,
    pub(in crate::db) patience: Patience,
}

impl Session {
    pub(crate) fn open(address: &Address, timeout: Duration) -> Result<Self> {
        let patience = Patience::new(format!("PostgreSQL at {address}"), timeout)?;
        let client = match patience.block_on(address.connect(timeout)) {
            Ok(client) => client,
            Err(cause) if cause.is_transient() => return Err(Kind::Database.error(cause)),
            Err(cause) => return Err(Kind::Fatal.error(cause)),
        };
        Ok(Self {
            client: client.into(),
            address: address.clone(),
            timeout,
            backend: Cell::new(None),
            is_writing: Cell::new(false),
            waited_for: Arc::default(),
            is_direct: Cell::new(false),
            prepared: RefCell::default(),
            patience,
        })
    }

    /// For work that has sent or received bytes. It renews the deadline.
    pub(crate) fn note_progress(&self) {
        self.patience.heard.set(true);
    }

    /// Keeps the open transaction alive. With its `backend`, it also gives way to the application.
    pub(super) fn watch_with(
        &self,
        watch: &Watch<PostgresLookout>,
        backend: Option<ServerProcess>,
    ) -> Watched<PostgresLookout> {
        let client = Arc::downgrade(&self.client);
        let interlude = self.patience.interlude();
        let pulse = move || {
            if let Some(client) = client.upgrade() {
                // A failure is left for the session's own next statement to meet.
                let _ = interlude.run(client.simple_query(""));
            }
        };
        let reader = Reader {
            backend,
            waited_for: self.waited_for.clone(),
        };
        watch.over(reader, &self.patience.alarm, Box::new(pulse))
    }

    /// Drives `work` until it ends, the server falls silent, or we are told to stop.
    pub(crate) fn wait<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.drive(work)?.map_err(|cause| self.failure(&cause))
    }

    /// [`Self::wait`], but the outcome of `work` is left as it is.
    fn drive<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.patience
            .wait(work, async || self.is_at_work().await == Some(true))
            .inspect_err(|_| self.cancel())
    }

    /// Learns which process runs the transaction, to tell a slow query from a dead network.
    pub(super) fn identify(&self) -> Result<ServerProcess> {
        let backend = self.json(
            "SELECT json_build_object('pid', pg_backend_pid(), 'server', \
                 inet_server_addr())::text",
            &[],
        )?;
        self.backend.set(Some(backend));
        Ok(backend)
    }

    fn cancel(&self) {
        let address = &self.address;
        let asked = self.patience.briefly(address.cancel(&self.client));
        if !matches!(asked, Some(Ok(()))) {
            tracing::debug!("PostgreSQL at {address} could not be asked to cancel a statement");
        }
    }

    async fn is_at_work(&self) -> Option<bool> {
        let ServerProcess { pid, server } = self.backend.get()?;
        let limit = self.timeout.min(LONGEST_INQUIRY);
        let client = self.address.connect(limit).await.ok()?;
        let parameters = [(&pid as _, Type::INT4), (&server as _, Type::INET)];
        let rows = client.query_typed(IS_AT_WORK, &parameters).await.ok()?;
        rows.first()?.try_get(0).ok()
    }

    /// Runs `begin`. After a failover the writer's name can briefly lead to a standby.
    pub(crate) fn begin_writing(&self, begin: &str) -> Result<()> {
        self.is_writing.set(true);
        match self.drive(self.client.batch_execute(begin))? {
            Err(cause) if cause.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) => {
                Err(self.read_only())
            }
            outcome => outcome.map_err(|cause| self.failure(&cause)),
        }
    }

    fn read_only(&self) -> Error {
        Kind::Database.error(format!(
            "PostgreSQL at {} is read-only, and we must write to it; unless a failover is under \
             way, connect to the primary",
            self.address
        ))
    }

    /// The inner error is the server's refusal of the query itself, and the outer one an outage.
    pub(crate) fn try_query(&self, sql: &str) -> Result<Result<Vec<Row>, tokio_postgres::Error>> {
        self.unless_outage(self.client.query_typed(sql, &[]))
    }

    /// The same for a query that every cycle runs.
    pub(super) fn try_query_again(
        &self,
        sql: &str,
    ) -> Result<Result<Vec<Row>, tokio_postgres::Error>> {
        self.unless_outage(self.query_again(sql))
    }

    fn unless_outage<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<Result<T, tokio_postgres::Error>> {
        let is_outage = |cause: &tokio_postgres::Error| {
            cause.as_db_error().is_none_or(|refusal| {
                matches!(classify(refusal).0, Kind::Database | Kind::Conflict)
            })
        };
        match self.drive(work)? {
            Err(cause) if is_outage(&cause) => Err(self.failure(&cause)),
            outcome => Ok(outcome),
        }
    }

    /// Runs our own statements, several at a time. Never for users' SQL, which `;` would end.
    pub(crate) fn script(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        self.wait(self.client.simple_query(sql))
    }

    pub(crate) fn query(&self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>> {
        self.wait(self.client.query_typed(sql, parameters))
    }

    /// Runs a query whose one value is JSON, as text.
    pub(crate) fn json<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[Parameter],
    ) -> Result<T> {
        self.parse_json(&self.query(sql, parameters)?)
    }

    /// [`Self::json`] for a query that every cycle runs, and that costs more to plan than to run.
    pub(super) fn json_again<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        self.parse_json(&self.wait(self.query_again(sql))?)
    }

    async fn query_again(&self, sql: &str) -> Result<Vec<Row>, tokio_postgres::Error> {
        if !self.is_direct.get() {
            return self.client.query_typed(sql, &[]).await;
        }
        let known = self.prepared.borrow().get(sql).cloned();
        let statement = match known {
            Some(statement) => statement,
            None => {
                let statement = self.client.prepare(sql).await?;
                let mut prepared = self.prepared.borrow_mut();
                if prepared.len() >= MOST_PREPARED {
                    prepared.clear();
                }
                prepared.insert(sql.to_owned(), statement.clone());
                statement
            }
        };
        self.client.query(&statement, &[]).await
    }

    pub(crate) fn parse_json<T: DeserializeOwned>(&self, rows: &[Row]) -> Result<T> {
        let text = rows.first().and_then(|row| row.try_get(0).ok());
        serde_json::from_str(text.unwrap_or("null")).map_err(|cause| {
            self.error(Kind::Fatal, &format!(" gave an unexpected answer: {cause}"))
        })
    }

    /// Streams a query's rows, each value behind its length. After an error the session must be
    /// dropped, or the server would go on sending.
    pub(crate) fn copy(&self, query: &str, visit: EachBytes) -> Result<()> {
        self.drive(async {
            let copy = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
            let mut messages = pin!(self.client.copy_out(&copy).await?);
            let mut skip = COPY_HEADER_BYTES;
            let mut ended = false;
            // The server sends one message for each row.
            while let Some(message) = messages.try_next().await? {
                self.note_progress();
                match message
                    .get(std::mem::take(&mut skip)..)
                    .and_then(<[u8]>::split_first_chunk)
                {
                    Some(([0xff, 0xff], _)) => ended = true,
                    Some((_columns, values)) => {
                        if let Err(error) = visit(values) {
                            return Ok(Err(error));
                        }
                    }
                    None => {}
                }
            }
            // Without the trailer, missing rows would pass for deletes.
            let cut_short = || self.error(Kind::Database, " cut a read short");
            Ok(if ended { Ok(()) } else { Err(cut_short()) })
        })?
        .map_err(|cause| self.failure_without_values(&cause))?
        .inspect_err(|_| self.cancel())
    }

    pub(crate) fn failure(&self, cause: &tokio_postgres::Error) -> Error {
        let Some(refusal) = cause.as_db_error() else {
            let lost = format!("lost the connection to PostgreSQL at {}", self.address);
            return Kind::Database.error(root_cause(cause)).about(lost);
        };
        self.refused(refusal, refusal.message())
    }

    /// PostgreSQL quotes a value that it cannot cast, even one of an excluded or hashed column.
    fn failure_without_values(&self, cause: &tokio_postgres::Error) -> Error {
        match cause.as_db_error() {
            Some(refusal) if classify(refusal).0 == Kind::Fatal => {
                self.refused(refusal, &without_quoted(refusal.message()))
            }
            _ => self.failure(cause),
        }
    }

    /// The refusal's detail is left out: it can quote a row.
    fn refused(&self, refusal: &DbError, message: &str) -> Error {
        if self.is_writing.get() && *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION {
            return self.read_only();
        }
        let (kind, remedy) = classify(refusal);
        self.error(kind, &format!(": {message}; {remedy}"))
    }

    /// `rest` follows the server's name.
    fn error(&self, kind: Kind, rest: &str) -> Error {
        kind.error(format!("PostgreSQL at {}{rest}", self.address))
    }
}

/// For a write that Kafka will rely on. A server that also waits for its standbys still does.
pub(super) const MUST_LAST: &str = "
    SELECT set_config('synchronous_commit', 'local', true)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Has the server end the open transaction once we have been silent, or have taken no rows, for
/// `timeout`. A lower limit of the role's own stays.
pub(super) fn limit_silence(timeout: Duration) -> String {
    let millis = timeout.as_millis().clamp(1, i32::MAX as u128);
    let lower = |name: &str, own: String| {
        format!("set_config('{name}', least(nullif({own}, 0), {millis})::int::text, true)")
    };
    let idle = "idle_in_transaction_session_timeout";
    let idle_millis = format!("extract(epoch FROM current_setting('{idle}')::interval) * 1000");
    let tcp = "tcp_user_timeout";
    let tcp = lower(tcp, format!("current_setting('{tcp}')::int"));
    format!("SELECT {}, {tcp};", lower(idle, idle_millis))
}

/// What happens next, and the remedy.
///
/// The code decides the kind. Words, which may be translated, only choose among a code's remedies.
fn classify(refusal: &DbError) -> (Kind, &'static str) {
    let code = refusal.code();
    let message = refusal.message();
    match code.code().get(..2).unwrap_or_default() {
        "40" if message.contains("conflict with recovery") => (
            Kind::Conflict,
            "if this keeps happening, set hot_standby_feedback = on or raise \
             max_standby_streaming_delay on the standby",
        ),
        _ if *code == SqlState::LOCK_NOT_AVAILABLE => (
            Kind::Conflict,
            "another session holds a lock, and we give way until it is done",
        ),
        _ if *code == SqlState::QUERY_CANCELED => (
            Kind::Conflict,
            "if this keeps happening, raise the role's statement_timeout",
        ),
        _ if *code == SqlState::INSUFFICIENT_PRIVILEGE
            && message.contains("row-level security") =>
        {
            (
                Kind::Fatal,
                "hidden rows would look like deletes, so give the role BYPASSRLS",
            )
        }
        _ if *code == SqlState::INSUFFICIENT_PRIVILEGE => {
            (Kind::Fatal, "GRANT the privilege to the role in the URL")
        }
        _ if *code == SqlState::READ_ONLY_SQL_TRANSACTION => {
            (Kind::Fatal, "a `query` may not write")
        }
        _ if *code == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
            (Kind::Held, "it is tried again until that is put right")
        }
        _ if *code == SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => (
            Kind::Database,
            "unless the connector was frozen, raise that timeout for the role",
        ),
        _ if code.code() == TRANSACTION_TIMEOUT => (
            Kind::Conflict,
            "if this keeps happening, raise the role's transaction_timeout",
        ),
        // Neon and Supavisor give this code to faults that pass.
        _ if *code == SqlState::INTERNAL_ERROR => (
            Kind::Database,
            "if this does not pass, check the server's log",
        ),
        "40" => (Kind::Conflict, "it is tried again"),
        "08" | "53" | "57" | "58" | "HV" => (Kind::Database, "check the server"),
        "42" | "3F" => (Kind::Config, "correct the configuration, or the database"),
        _ => (Kind::Fatal, "correct the data or the configuration"),
    }
}

/// Hides everything from the first quotation mark to the last.
fn without_quoted(message: &str) -> String {
    const QUOTES: [char; 3] = ['"', '«', '»'];
    let Some((before, rest)) = message.split_once(QUOTES) else {
        return message.to_owned();
    };
    let hidden = |(_, after)| format!("{before}\"…\"{after}");
    rest.rsplit_once(QUOTES).map_or(message.to_owned(), hidden)
}
