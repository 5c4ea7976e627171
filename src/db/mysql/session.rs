//! A blocking connection whose every wait has a deadline.
//!
//! Invariant: no setting of the server's can change what a statement means or cut its result short
//! in silence. The limits that a DBA has set on time stay, and are only ever lowered.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Column, Conn, Row, Value};

use super::Address;
use super::failure::{self, Answered};
use super::lookout::{Lock, MySqlLookout, Reader};
use super::quote::literal;
use super::values::types::MyType;
use crate::db::kept::Kept;
use crate::db::patience::Patience;
use crate::db::rowwise::{Connection, Visit};
use crate::db::watch::{Watch, Watched, lock};
use crate::error::{Error, Kind, Result};

/// A lock is waited for as briefly as both servers allow.
pub(super) const SETTINGS: &str = "
    SET NAMES utf8mb4;
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', \
    time_zone = '+00:00',
        sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0, \
        sql_auto_is_null = 0,
        sql_quote_show_create = 1, group_concat_max_len = 16777216, autocommit = 1, \
        completion_type = 0,
        foreign_key_checks = 1, unique_checks = 1, lock_wait_timeout = 1, \
        innodb_lock_wait_timeout = 1;
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
const MYSQL_SETTINGS: &str =
    "SET SESSION range_optimizer_max_mem_size = 0, information_schema_stats_expiry = 0";
const MARIADB_SETTINGS: &str = "SET SESSION in_predicate_conversion_threshold = 0";

/// Tells one server behind a load balancer from the next.
pub(super) const HOST: &str = "CONCAT(@@hostname, ':', @@port)";

pub(super) struct Session {
    /// `None` once it has been given up. Whoever uses it holds the lock.
    connection: Arc<Mutex<Option<Conn>>>,
    id: u64,
    pub(super) host: String,
    /// The server's own `wait_timeout`, in seconds.
    idle_limit: u64,
    /// The server ends a statement that takes long.
    pub(super) has_statement_limit: bool,
    pub(super) is_mariadb: bool,
    pub(super) address: Address,
    patience: Patience,
    second: Kept<Box<Self>>,
    /// A statement has been left unfinished, so nothing more can be sent.
    is_busy: Cell<bool>,
    /// It is not used again once it has been idle.
    is_retired: Cell<bool>,
}

impl Session {
    fn set_up(&mut self) -> Answered {
        let (settings, statement_limit) = if self.is_mariadb {
            (MARIADB_SETTINGS, "@@max_statement_time")
        } else {
            (MYSQL_SETTINGS, "@@max_execution_time")
        };
        self.run(settings)?;
        let (idle_limit, write_limit, has_statement_limit) = self.row(&format!(
            "SELECT @@wait_timeout, @@net_write_timeout, {statement_limit} > 0"
        ))?;
        self.idle_limit = idle_limit;
        self.has_statement_limit = has_statement_limit;
        // A statement holds its locks until we take its rows, so the server ends it at our timeout.
        let seconds = self.at_most_the_timeout(write_limit);
        self.run(&format!("SET SESSION net_write_timeout = {seconds}"))
    }

    fn at_most_the_timeout(&self, seconds: u64) -> u64 {
        seconds
            .min(self.patience.timeout.as_secs_f64().ceil() as u64)
            .max(1)
    }

    /// Until [`Self::end`], the server ends the session once we have been silent for the timeout.
    pub(super) fn begin(&self, start: &str) -> Answered {
        let seconds = self.at_most_the_timeout(self.idle_limit);
        self.run(&format!("SET SESSION wait_timeout = {seconds}; {start}"))
    }

    /// `verb` is `COMMIT` or `ROLLBACK`.
    pub(super) fn end(&self, verb: &str) -> Answered {
        let seconds = self.idle_limit;
        self.run(&format!("{verb}; SET SESSION wait_timeout = {seconds}"))
    }

    pub(super) fn give_way_with(
        &self,
        watch: &Watch<MySqlLookout>,
        locks: Vec<Lock>,
    ) -> Watched<MySqlLookout> {
        let connection = Arc::downgrade(&self.connection);
        let interlude = self.patience.interlude();
        let pulse = move || {
            let Some(connection) = connection.upgrade() else {
                return;
            };
            let Ok(mut connection) = connection.try_lock() else {
                return;
            };
            // A late answer would be taken for that of the next statement.
            connection.take_if(|connection| interlude.run(connection.ping()).is_err());
        };
        let reader = Reader {
            id: self.id,
            host: self.host.clone(),
            locks,
        };
        watch.over(reader, &self.patience.alarm, Box::new(pulse))
    }

    fn wait<T>(&self, work: impl AsyncFnOnce(&mut Conn) -> mysql_async::Result<T>) -> Answered<T> {
        self.patience.alarm.check()?;
        let mut connection = lock(&self.connection);
        let (Some(connection), false) = (connection.as_mut(), self.is_busy.replace(true)) else {
            return Err(Kind::Database
                .error(format!("gave up a connection to {}", self.address.server()))
                .into());
        };
        let done = self
            .patience
            .wait(work(connection), async || self.find_work().await.is_some());
        let done = done.inspect_err(|_| self.cancel())?;
        self.is_busy
            .set(done.as_ref().is_err_and(mysql_async::Error::is_fatal));
        done.map_err(|cause| failure::from_driver(&self.address, cause))
    }

    /// A second connection, if it has reached our server and that is running a statement of ours.
    async fn find_work(&self) -> Option<Conn> {
        let mut other = self.address.connect().await.ok()?;
        let query = format!(
            "SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {} AND COMMAND <> 'Sleep' \
             AND {HOST} = {}",
            self.id,
            literal(&self.host)
        );
        let work: Option<Row> = other.query_first(query).await.ok()?;
        work.map(|_| other)
    }

    /// The server would notice a closed socket only at its next write, and keep our locks so long.
    fn cancel(&self) {
        let kill = format!("KILL {}", self.id);
        let killing = async { self.find_work().await?.query_drop(kill).await.ok() };
        self.patience.briefly(killing);
    }

    /// Streams a query's rows. The binary protocol is used, because the other rounds floats.
    /// After an error of `visit` the session must be dropped.
    pub(super) fn each(&self, sql: &str, visit: &mut dyn FnMut(Row) -> Result<()>) -> Answered {
        let visited = self.wait(async |connection| {
            let statement = connection.prep(sql).await?;
            let streamed = async {
                let mut rows = connection.exec_iter(&statement, ()).await?;
                while let Some(row) = rows.next().await? {
                    self.patience.heard.set(true);
                    if let Err(error) = visit(row) {
                        return Ok(Err(error));
                    }
                }
                Ok(Ok(()))
            };
            let streamed: mysql_async::Result<Result<()>> = streamed.await;
            match &streamed {
                Ok(Ok(())) => connection.close(statement).await?,
                Err(cause) if !cause.is_fatal() => connection.close(statement).await?,
                _ => {}
            }
            streamed
        })?;
        Ok(visited.inspect_err(|_| self.is_busy.set(true))?)
    }

    /// For a statement whose one parameter is too large to be parsed quickly as a literal.
    pub(super) fn run_with(&self, sql: &str, parameter: &[u8]) -> Answered {
        self.wait(async |connection| {
            let statement = connection.prep(sql).await?;
            let ran = connection.exec_drop(&statement, (parameter,)).await;
            if !ran.as_ref().is_err_and(mysql_async::Error::is_fatal) {
                connection.close(statement).await?;
            }
            ran
        })
    }

    pub(super) fn each_values(
        &self,
        sql: &str,
        visit: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Answered {
        self.each(sql, &mut |row| visit(&row.unwrap()))
    }

    pub(super) fn rows<T: FromRow>(&self, sql: &str) -> Answered<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, &mut |row| {
            rows.push(T::from_row_opt(row).map_err(|_| self.unexpected())?);
            Ok(())
        })?;
        Ok(rows)
    }

    pub(super) fn row<T: FromRow>(&self, sql: &str) -> Answered<T> {
        Ok(self.rows(sql)?.pop().ok_or_else(|| self.unexpected())?)
    }

    /// [`Self::rows`] in one round trip. Never for users' SQL, or for floats.
    pub(super) fn ask<T: FromRow>(&self, sql: &str) -> Answered<Vec<T>> {
        let rows: Vec<Row> = self.wait(async |connection| connection.query(sql).await)?;
        let convert = |row| T::from_row_opt(row).map_err(|_| self.unexpected().into());
        rows.into_iter().map(convert).collect()
    }

    pub(super) fn ask_one<T: FromRow>(&self, sql: &str) -> Answered<T> {
        Ok(self.ask(sql)?.pop().ok_or_else(|| self.unexpected())?)
    }

    /// The next snapshot gets a new session.
    pub(super) fn retire(&self) {
        self.is_retired.set(true);
    }

    /// Has the server check a statement and its privileges, without running it.
    pub(super) fn describe(&self, sql: &str) -> Answered<Vec<Column>> {
        self.wait(async |connection| {
            let statement = connection.prep(sql).await?;
            let columns = statement.columns().to_vec();
            connection.close(statement).await.map(|()| columns)
        })
    }

    /// Whether we have the privileges for a statement. Not for a read-only transaction.
    pub(super) fn may_run(&self, sql: &str) -> Result<bool> {
        match self.describe(sql) {
            Err(failure) if failure.is_denied_or_missing() => Ok(false),
            Err(failure) if !failure.spares_transaction() && failure.number() != 1290 => {
                Err(failure.error)
            }
            _ => Ok(true),
        }
    }
}

impl Connection for Session {
    type Address = Address;
    type Type = MyType;
    const READ_UNCOMMITTED: &str =
        "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED, READ ONLY";

    fn open(address: &Address, limit: Duration) -> Result<Self> {
        let patience = Patience::new(address.server(), limit)?;
        let connection = patience.wait(address.connect(), async || false)??;
        let mut session = Self {
            id: connection.id().into(),
            connection: Arc::new(Some(connection).into()),
            host: String::new(),
            idle_limit: 0,
            has_statement_limit: false,
            is_mariadb: false,
            address: address.clone(),
            patience,
            second: Kept::default(),
            is_busy: Cell::new(false),
            is_retired: Cell::new(false),
        };
        // Behind a proxy, the id in the handshake is the proxy's own.
        let (version, host, id): (String, _, _) =
            session.row(&format!("SELECT VERSION(), {HOST}, CONNECTION_ID()"))?;
        session.host = host;
        session.id = id;
        session.is_mariadb = version.contains("MariaDB");
        check_version(&version)
            .map_err(|cause| Kind::Fatal.error(format!("{} {cause}", address.server())))?;
        session.run(SETTINGS)?;
        session.set_up()?;
        Ok(session)
    }

    fn open_another(&self) -> Result<Self> {
        Self::open(&self.address, self.patience.timeout)
    }

    fn second(&self) -> &Kept<Box<Self>> {
        &self.second
    }

    /// The server closes a connection that has been idle for its `wait_timeout`.
    fn is_open(&self) -> bool {
        let ping = || self.wait(async |connection| connection.ping().await);
        !self.is_retired.get() && ping().is_ok()
    }

    fn run(&self, sql: &str) -> Answered {
        self.wait(async |connection| connection.query_drop(sql).await)
    }

    fn stream(&self, query: &str, visit: Visit<MyType>) -> Answered {
        self.each_values(query, visit)
    }

    fn plain(value: &Value) -> Option<Cow<'_, [u8]>> {
        match value {
            Value::NULL => None,
            Value::Bytes(bytes) => Some(bytes.into()),
            _ => Some(value.as_sql(false).into_bytes().into()),
        }
    }

    fn unexpected(&self) -> Error {
        Kind::Fatal.error(format!(
            "{} gave an unexpected answer",
            self.address.server()
        ))
    }
}

/// Some servers speak the protocol and claim a version, but keep no snapshot for a whole read.
fn check_version(version: &str) -> Result<(), String> {
    if let Some(product) = ["TiDB", "Vitess", "PlanetScale"]
        .into_iter()
        .find(|product| version.contains(product))
    {
        return Err(format!(
            "is {product}, whose snapshots and locks are not MySQL's, so it cannot be used; \
             use its own change feed"
        ));
    }
    let parts = version.split(['.', '-']).take(3);
    let numbers: Vec<u32> = parts.filter_map(|number| number.parse().ok()).collect();
    let oldest = if version.contains("MariaDB") {
        [10, 6, 0]
    } else {
        [8, 0, 17]
    };
    if numbers[..] < oldest[..] {
        return Err(format!(
            "is of version {version}; use MySQL 8.0.17, MariaDB 10.6 or later"
        ));
    }
    Ok(())
}

/// Otherwise the server logs an aborted connection.
impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = lock(&self.connection).take()
            && !self.is_busy.get()
        {
            self.patience.briefly(connection.disconnect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_only_speaks_the_protocol_is_refused_by_its_name() {
        for (version, cause) in [
            ("8.0.11-TiDB-v8.5.0", "is TiDB"),
            ("8.0.40-Vitess", "is Vitess"),
            ("5.7.44-log", "is of version 5.7"),
        ] {
            assert!(
                check_version(version).unwrap_err().starts_with(cause),
                "{version}"
            );
        }
        assert_eq!(
            ["8.4.3", "10.11.9-MariaDB-log"].map(check_version),
            [Ok(()), Ok(())]
        );
    }
}
