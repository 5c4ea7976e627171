//! A blocking connection whose every wait has a deadline.
//!
//! Invariant: no setting of the server's can change what a statement means or cut its result short.
//! An error in any statement of a batch is an error of the batch, and a panic in the driver is an
//! error too.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use mssql_tds::connection::tds_client::{ResultSet, TdsClient};
use mssql_tds::core::TdsResult;
use mssql_tds::query::metadata::ColumnMetadata;
use serde::de::DeserializeOwned;

use super::Address;
use super::failure::{self, Answered, Failure};
use super::lookout::{Reader, SqlServerLookout};
use super::values::types::MsType;
use super::values::{Value, spelling};
use crate::db::kept::Kept;
use crate::db::patience::Patience;
use crate::db::rowwise::{Connection, Visit};
use crate::db::watch::{Watch, Watched};
use crate::error::{Error, Kind, Result};

const SETTINGS: &str = "
    SET NOCOUNT ON; SET XACT_ABORT OFF; SET IMPLICIT_TRANSACTIONS OFF; SET ROWCOUNT 0; \
    SET TEXTSIZE 2147483647;
    SET ANSI_NULLS ON; SET ANSI_PADDING ON; SET ANSI_WARNINGS ON; SET ANSI_NULL_DFLT_ON ON; \
    SET ARITHABORT ON;
    SET CONCAT_NULL_YIELDS_NULL ON; SET QUOTED_IDENTIFIER ON; SET NUMERIC_ROUNDABORT OFF";
pub(super) const GIVE_WAY: &str = "SET LOCK_TIMEOUT 1000";

pub(super) struct Session {
    /// `None` after an unfinished statement. The server ends what a closed connection began.
    client: RefCell<Option<TdsClient>>,
    /// A lock that lasts as the session does. Plain users cannot list sessions, but can test locks.
    sign_of_life: String,
    pub(super) address: Address,
    patience: Patience,
    second: Kept<Box<Self>>,
    /// No session outlives its server, so that is asked once.
    pub(super) server_started: OnceCell<String>,
}

impl Session {
    /// While the result lives, this session's statement ends as soon as the application waits.
    pub(super) fn give_way_with(
        &self,
        watch: &Watch<SqlServerLookout>,
        reader: Reader,
    ) -> Watched<SqlServerLookout> {
        // The server ends no transaction for its silence, so it needs no pulse.
        watch.over(reader, &self.patience.alarm, Box::new(|| ()))
    }

    /// The inner error is the caller's own.
    fn wait<T>(
        &self,
        work: impl AsyncFnOnce(&mut TdsClient) -> TdsResult<Result<T>>,
    ) -> Answered<T> {
        let given_up =
            || Kind::Database.error(format!("gave up a connection to {}", self.address.server()));
        let mut client = self.client.take().ok_or_else(given_up)?;
        let work = Box::pin(AssertUnwindSafe(work(&mut client)).catch_unwind());
        let done = self.patience.wait(work, async || {
            self.is_known_to_the_server().await == Some(true)
        })?;
        let done = match done.map_err(|_| broken_driver(&self.address))? {
            Ok(done) => Ok(done?),
            Err(cause) if client.is_connection_dead() => {
                Err(failure::from_dead_connection(&self.address, cause))
            }
            Err(cause) => Err(failure::from_driver(&self.address, cause)),
        };
        if done.as_ref().err().is_none_or(Failure::is_the_servers) {
            self.client.replace(Some(client));
        }
        done
    }

    async fn is_known_to_the_server(&self) -> Option<bool> {
        let mut other = self.address.connect().await.ok()?;
        let lock = &self.sign_of_life;
        let query =
            format!("SELECT 1 WHERE APPLOCK_TEST('public', {lock}, 'Shared', 'Session') = 0");
        other.execute(query, ()).await.ok()?;
        Some(other.next_row().await.ok()?.is_some())
    }

    /// Streams the rows of all the batch's results.
    pub(super) fn each(&self, sql: &str, visit: Visit<MsType>) -> Answered {
        self.wait(async |client| {
            client.execute(sql.to_owned(), ()).await?;
            loop {
                while client.on_rows()
                    && let Some(row) = client.next_row().await?
                {
                    self.patience.heard.set(true);
                    if let Err(error) = visit(&row) {
                        return Ok(Err(error));
                    }
                }
                if !client.advance_to_rows().await? {
                    return client.close_query().await.map(Ok);
                }
            }
        })
    }

    /// Each as a tuple, or as a struct with its fields in the order of the columns.
    pub(super) fn rows<T: DeserializeOwned>(&self, sql: &str) -> Answered<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, &mut |row| {
            let row = serde_json::from_value(row.iter().map(json).collect());
            row.map(|row| rows.push(row)).map_err(|_| self.unexpected())
        })?;
        Ok(rows)
    }

    pub(super) fn row<T: DeserializeOwned>(&self, sql: &str) -> Answered<T> {
        Ok(self.rows(sql)?.pop().ok_or_else(|| self.unexpected())?)
    }

    pub(super) fn value<T: DeserializeOwned>(&self, sql: &str) -> Answered<T> {
        self.row(sql).map(|(value,)| value)
    }

    pub(super) fn holds(&self, condition: &str) -> Answered<bool> {
        Ok(self.value::<u8>(&format!("SELECT CASE WHEN {condition} THEN 1 ELSE 0 END"))? == 1)
    }

    /// The columns of a query that gives no rows.
    pub(super) fn describe(&self, sql: &str) -> Answered<Vec<ColumnMetadata>> {
        self.wait(async |client| {
            client.execute(sql.to_owned(), ()).await?;
            let has_columns = client.on_rows() || client.advance_to_rows().await?;
            let columns = if has_columns {
                client.get_metadata().clone()
            } else {
                Vec::new()
            };
            client.close_query().await.map(|()| Ok(columns))
        })
    }

    /// Until [`Self::end`]. The snapshot itself begins with the first read of a table.
    pub(super) fn begin_snapshot(&self) -> Answered {
        self.run("SET TRANSACTION ISOLATION LEVEL SNAPSHOT")?;
        self.run("BEGIN TRANSACTION")
    }

    /// `verb` is `COMMIT` or `ROLLBACK`.
    pub(super) fn end(&self, verb: &str) -> Answered {
        self.run(&format!("IF @@TRANCOUNT > 0 {verb}"))?;
        self.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    }
}

impl Connection for Session {
    type Address = Address;
    type Type = MsType;
    const READ_UNCOMMITTED: &str = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED";

    fn open(address: &Address, limit: Duration) -> Result<Self> {
        let patience = Patience::new(address.server(), limit)?;
        let connecting = AssertUnwindSafe(address.connect()).catch_unwind();
        let connected = patience.wait(connecting, async || false)?;
        let client = Some(connected.map_err(|_| broken_driver(address))??).into();
        let sign_of_life = format!("'strandline {}'", uuid::Uuid::new_v4());
        let session = Self {
            client,
            sign_of_life,
            address: address.clone(),
            patience,
            second: Kept::default(),
            server_started: OnceCell::new(),
        };
        session.run(&format!(
            "{SETTINGS}; {GIVE_WAY}; EXEC sp_getapplock {}, 'Exclusive', 'Session'",
            session.sign_of_life
        ))?;
        Ok(session)
    }

    fn open_another(&self) -> Result<Self> {
        Self::open(&self.address, self.patience.timeout)
    }

    fn second(&self) -> &Kept<Box<Self>> {
        &self.second
    }

    fn run(&self, sql: &str) -> Answered {
        self.each(sql, &mut |_| Ok(()))
    }

    fn stream(&self, query: &str, visit: Visit<MsType>) -> Answered {
        self.each(query, visit)
    }

    fn plain(value: &Value) -> Option<Cow<'_, [u8]>> {
        Some(spelling::text(value).ok()?.into_owned().into_bytes().into())
    }

    fn unexpected(&self) -> Error {
        Kind::Fatal.error(format!(
            "{} gave an unexpected answer",
            self.address.server()
        ))
    }
}

fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::Bit(truth) => (*truth).into(),
        _ => spelling::integer(value).map_or_else(|| spelling::text(value).ok().into(), Into::into),
    }
}

fn broken_driver(address: &Address) -> Error {
    Kind::Fatal.error(format!(
        "the driver failed on an answer of {}; please report this",
        address.server()
    ))
}
