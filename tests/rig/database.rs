//! The rig's database, as its owner sees it.

use std::cell::RefMut;
use std::time::Duration;

use postgres::config::Host;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::{Rig, wait_until};

/// One superuser connection. Dropping it rolls back whatever is open.
pub struct Session {
    pub client: Client,
    name: String,
}

impl Session {
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// Every value in PostgreSQL's text form.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Vec<Option<String>>> {
        let messages = match self.client.simple_query(&sql.replace("{name}", &self.name)) {
            Ok(messages) => messages,
            Err(error) => match error.as_db_error() {
                Some(refusal) => panic!("{refusal}\nin: {sql:.600}"),
                None => panic!("{error:?}\nin: {sql:.600}"),
            },
        };
        let texts = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).map(String::from)).collect()),
            _ => None,
        };
        messages.iter().filter_map(texts).collect()
    }

    #[track_caller]
    pub fn commit(mut self) {
        self.execute("COMMIT");
    }

    #[track_caller]
    pub fn rollback(mut self) {
        self.execute("ROLLBACK");
    }
}

impl Rig {
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        self.session().rows(sql)
    }

    /// The first column of every row, as text.
    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        let first = |mut row: Vec<Option<String>>| row.swap_remove(0).unwrap_or("NULL".into());
        self.rows(sql).into_iter().map(first).collect()
    }

    /// The query's only value, as text.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let mut values = self.column(sql);
        assert_eq!(values.len(), 1, "rows of {sql}");
        values.remove(0)
    }

    /// Polls a query until it gives true.
    #[track_caller]
    pub fn wait_for(&self, sql: &str) {
        wait_until(sql, || self.value(sql) == "t");
    }

    /// Runs `sql` in a transaction that stays open.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> Session {
        let mut session = self.connect();
        session.execute(&format!("BEGIN; {sql}"));
        session
    }

    pub fn connect(&self) -> Session {
        Session { client: self.owner_config().connect(NoTls).unwrap(), name: self.name.clone() }
    }

    /// The superuser's way into the rig's database.
    pub fn owner_config(&self) -> Config {
        let mut config = self.server_config();
        config.dbname(&self.name).options("-c timezone=UTC");
        config
    }

    /// [`Rig::owner_config`] as a connection string for the binary.
    pub fn owner_url(&self) -> String {
        let (config, (host, port)) = (self.server_config(), self.host_and_port());
        let user = config.get_user().unwrap();
        let password = config.get_password().map(String::from_utf8_lossy);
        let password = password.map(|text| format!(":{text}")).unwrap_or_default();
        format!("postgres://{user}{password}@{host}:{port}/{}", self.name)
    }

    /// The URL of the SELECT-only role.
    pub fn reader_url(&self) -> String {
        let (host, port) = self.host_and_port();
        self.reader_url_at(&format!("{host}:{port}"))
    }

    /// The same through another address: a proxy, a pooler or a standby.
    pub fn reader_url_at(&self, address: &str) -> String {
        self.expand(&format!("postgres://{{name}}:{{name}}@{address}/{{name}}"))
    }

    pub fn host_and_port(&self) -> (String, u16) {
        let config = self.server_config();
        let Some(Host::Tcp(host)) = config.get_hosts().first() else {
            panic!("the tests need PostgreSQL on a TCP address");
        };
        (host.clone(), *config.get_ports().first().unwrap_or(&5432))
    }

    /// Waits until every transaction that has written anything so far, in any database, has ended.
    ///
    /// A snapshot's xmin is cluster-wide, so another test's open transaction widens what is read.
    pub fn wait_for_older_transactions(&self) {
        let now = self.value("SELECT pg_current_xact_id()");
        self.wait_for(&format!("SELECT pg_snapshot_xmin(pg_current_snapshot()) > '{now}'"));
    }

    /// The rig's own connection, opened again if the server has ended it.
    pub(super) fn session(&self) -> RefMut<'_, Session> {
        let mut slot = self.session.borrow_mut();
        slot.take_if(|session| session.client.is_valid(Duration::from_secs(30)).is_err());
        RefMut::map(slot, |slot| slot.get_or_insert_with(|| self.connect()))
    }

    pub(super) fn create_database(&self, options: &str) {
        self.administer(&[
            &format!("CREATE DATABASE {{name}} {options}"),
            "CREATE ROLE {name} LOGIN PASSWORD '{name}'",
        ])
        .unwrap();
        self.execute(
            "REVOKE CREATE ON SCHEMA public FROM PUBLIC;
             REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC;
             ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name};
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name}",
        );
    }

    pub(super) fn drop_database(&self) -> Result<(), postgres::Error> {
        self.session.take();
        self.administer(&["DROP DATABASE {name} WITH (FORCE)", "DROP ROLE {name}"])
    }

    fn administer(&self, statements: &[&str]) -> Result<(), postgres::Error> {
        let mut client = self.server_config().connect(NoTls)?;
        statements.iter().try_for_each(|sql| client.batch_execute(&self.expand(sql)))
    }

    fn server_config(&self) -> Config {
        self.servers.postgres.parse().unwrap()
    }
}
