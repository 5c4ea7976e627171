//! How a `REPEATABLE READ READ ONLY` transaction begins, and how its reads are validated.
//!
//! Invariant: the clock, the open transactions and the counts of writes precede the snapshot.

use std::sync::Arc;

use serde::Deserialize;
use tokio_postgres::SimpleQueryMessage;

use super::database::Postgres;
use super::encoding::Encoding;
use super::probes::Refused;
use super::session::{ServerProcess, Session, limit_silence};
use super::timeline::{PostgresTimeline, Visibility, with_predecessors};
use super::{PRODUCT, storage};
use crate::error::{Kind, Result};
use crate::failpoint;
use crate::source::{OpenTransaction, SnapshotInfo, Stamp};

pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";
pub(super) const SETTINGS: &str = include_str!("settings.sql");

/// The answer to `server.sql`.
#[derive(Deserialize)]
struct ServerRow {
    database: String,
    zone: String,
    encoding: String,
    clock: Stamp,
    current_to: Option<Stamp>,
    /// `None` if the server does not tell.
    open: Option<Vec<OpenTransaction>>,
    cluster: String,
    incarnation: String,
    standby: bool,
    log_before: u64,
}

/// The answer to `begin.sql`.
#[derive(Deserialize)]
struct BeginAnswer {
    visibility: Visibility,
    log_after: u64,
    backend: ServerProcess,
}

pub(super) struct ReadTransaction {
    pub(super) info: SnapshotInfo,
    /// The database's own time zone.
    pub(super) zone: String,
    pub(super) encoding: Encoding,
    pub(super) visibility: Visibility,
}

impl ReadTransaction {
    pub(super) fn begin(session: &Session, database: &mut Postgres) -> Result<Self> {
        let server = describe_server(session, &mut database.refused)?;
        let writes = storage::writes(session, &database.watched)?;
        failpoint::pass("before-snapshot");
        let limits = limit_silence(database.timeout);
        let describe = database.refused.fill(include_str!("begin.sql"));
        let messages = session.script(&format!("{BEGIN}\n{SETTINGS}{limits}\n{describe}"))?;
        let answer = messages.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => serde_json::from_str(row.get(0)?).ok(),
            _ => None,
        });
        let BeginAnswer {
            visibility,
            log_after,
            backend,
        } = answer.ok_or_else(|| Kind::Fatal.error("PostgreSQL did not describe its snapshot"))?;
        session.backend.set(Some(backend));
        let timeline = PostgresTimeline {
            visibility: visibility.clone(),
            standby: server.standby,
            log_before: server.log_before,
            log_after,
            shows_writers: database.shows_writers,
        };
        let current_to = server.open.as_ref().and(server.current_to);
        let open = server.open.unwrap_or_default();
        let info = SnapshotInfo {
            product: PRODUCT,
            database_kind: "postgresql",
            database: server.database,
            clock: server.clock,
            current_to,
            open: open.into_iter().map(with_predecessors).collect(),
            cluster: server.cluster,
            incarnation: server.incarnation,
            standby: server.standby,
            writes,
            timeline: Arc::new(timeline),
        };
        Ok(Self {
            info,
            zone: server.zone,
            encoding: Encoding::named(&server.encoding),
            visibility,
        })
    }
}

/// Fails unless all that the transaction has locked is as its snapshot has it.
pub(super) fn check_unchanged(session: &Session) -> Result<()> {
    changed_relation(session)?
}

/// The inner error leaves the session usable.
pub(super) fn changed_relation(session: &Session) -> Result<Result<()>> {
    let changed: Vec<Option<String>> = session.json_again(include_str!("validate.sql"))?;
    let Some(name) = changed.first() else {
        return Ok(Ok(()));
    };
    Ok(Err(Kind::Conflict.error(format!(
        "{} was truncated, rewritten, replaced or repartitioned while it was being read; \
         the read is discarded and tried again",
        name.as_deref().unwrap_or("a table")
    ))))
}

/// If the server refuses the whole, it is asked which parts, since a failover can change that.
fn describe_server(session: &Session, refused: &mut Refused) -> Result<ServerRow> {
    const SERVER: &str = include_str!("server.sql");
    if let Ok(rows) = session.try_query_again(&refused.fill(SERVER))? {
        return session.parse_json(&rows);
    }
    *refused = Refused::find(session)?;
    if let Some(warning) = refused.warning() {
        tracing::warn!("{warning}");
    }
    session.json(&refused.fill(SERVER), &[])
}
