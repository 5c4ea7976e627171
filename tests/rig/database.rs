//! The rig's database, as its owner sees it.

use std::cell::RefMut;
use std::time::Duration;

use postgres::config::Host;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::{Database, Rig, mysql, sqlserver, wait_until};

/// One superuser connection. Dropping it rolls back whatever is open.
pub struct Session {
    link: Link,
    name: String,
}

enum Link {
    Postgres(Box<Client>),
    MySql(Box<mysql::Client>),
    SqlServer(Box<sqlserver::Client>),
}

pub type Rows = Vec<Vec<Option<String>>>;

#[derive(Debug)]
pub struct Failure {
    /// The SQLSTATE; empty if the connection is lost.
    pub state: String,
    pub message: String,
}

/// A way to open a [`Session`], which another thread can take along.
#[derive(Clone)]
pub struct Login {
    pub(super) database: Database,
    postgres: Config,
    pub(super) name: String,
}

impl Login {
    pub fn connect(&self) -> Option<Session> {
        let link = match self.database {
            Database::Postgres => Link::Postgres(self.postgres.connect(NoTls).ok()?.into()),
            Database::MySql => {
                Link::MySql(mysql::Client::connect(&format!("{}db", self.name))?.into())
            }
            Database::SqlServer => Link::SqlServer(sqlserver::Client::connect(&self.name)?.into()),
        };
        Some(Session {
            link,
            name: self.name.clone(),
        })
    }
}

impl Session {
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// Every value in the server's text form.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Rows {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(failure) => panic!("{}\nin: {sql:.600}", failure.message),
        }
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        let sql = sql.replace("{name}", &self.name);
        let client = match &mut self.link {
            Link::Postgres(client) => client,
            Link::MySql(client) => return client.rows(&sql),
            Link::SqlServer(client) => return client.rows(&sql),
        };
        let messages = client
            .simple_query(&sql)
            .map_err(|error| match error.as_db_error() {
                Some(refusal) => Failure {
                    state: refusal.code().code().into(),
                    message: refusal.to_string(),
                },
                None => Failure {
                    state: String::new(),
                    message: format!("{error:?}"),
                },
            })?;
        let texts = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|at| row.get(at).map(String::from))
                    .collect(),
            ),
            _ => None,
        };
        Ok(messages.iter().filter_map(texts).collect())
    }

    pub fn client(&mut self) -> &mut Client {
        let Link::Postgres(client) = &mut self.link else {
            panic!("this test needs PostgreSQL")
        };
        client
    }

    fn is_alive(&mut self) -> bool {
        match &mut self.link {
            Link::Postgres(client) => client.is_valid(Duration::from_secs(30)).is_ok(),
            Link::MySql(client) => client.rows("DO 0").is_ok(),
            Link::SqlServer(client) => client.rows("SELECT 1").is_ok(),
        }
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
        wait_until(sql, || ["t", "1"].contains(&self.value(sql).as_str()));
    }

    /// Runs `sql` in a transaction that stays open.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> Session {
        let mut session = self.connect();
        session.execute(&format!("{}; {sql}", self.database.begin()));
        session
    }

    pub fn connect(&self) -> Session {
        self.login()
            .connect()
            .expect("the database does not answer")
    }

    pub fn login(&self) -> Login {
        Login {
            database: self.database,
            postgres: self.owner_config(),
            name: self.name.clone(),
        }
    }

    /// The superuser's way into the rig's database.
    pub fn owner_config(&self) -> Config {
        let mut config = self.server_config();
        config.dbname(&self.name).options("-c timezone=UTC");
        config
    }

    /// [`Rig::owner_config`] as a connection string for the binary.
    pub fn owner_url(&self) -> String {
        if self.is_sqlserver() {
            return sqlserver::url(&self.name).into();
        }
        if self.is_mysql() {
            return mysql::url(&self.expand("{name}db")).into();
        }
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
        let owner = self.owner_url();
        let (scheme, database) = (
            owner.split(':').next().unwrap(),
            owner.splitn(4, '/').last().unwrap(),
        );
        self.expand(&format!(
            "{scheme}://{{name}}:{{name}}@{address}/{database}"
        ))
    }

    pub fn host_and_port(&self) -> (String, u16) {
        if !self.is_postgres() {
            let (url, usual) = if self.is_mysql() {
                (mysql::url(""), 3306)
            } else {
                (sqlserver::url(""), 1433)
            };
            return (url.host_str().unwrap().into(), url.port().unwrap_or(usual));
        }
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
        self.wait_for(&format!(
            "SELECT pg_snapshot_xmin(pg_current_snapshot()) > '{now}'"
        ));
    }

    /// The rig's own connection, opened again if the server has ended it.
    pub(super) fn session(&self) -> RefMut<'_, Session> {
        let mut slot = self.session.borrow_mut();
        slot.take_if(|session| !session.is_alive());
        RefMut::map(slot, |slot| slot.get_or_insert_with(|| self.connect()))
    }

    pub(super) fn create_database(&self, options: &str) {
        if self.is_sqlserver() {
            return sqlserver::create_database(&self.name);
        }
        if self.is_mysql() {
            let create = "CREATE DATABASE {name}db; CREATE USER {name} IDENTIFIED BY '{name}'; GRANT SELECT ON {name}db.* TO {name}";
            return mysql::administer(&self.expand(create)).unwrap();
        }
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

    pub(super) fn drop_database(&self) -> Result<(), String> {
        self.session.take();
        if self.is_sqlserver() {
            return sqlserver::drop_database(&self.name);
        }
        if self.is_mysql() {
            return mysql::administer(&self.expand("DROP USER {name}; DROP DATABASE {name}db"));
        }
        self.administer(&["DROP DATABASE {name} WITH (FORCE)", "DROP ROLE {name}"])
            .map_err(|error| error.to_string())
    }

    fn administer(&self, statements: &[&str]) -> Result<(), postgres::Error> {
        let mut client = self.server_config().connect(NoTls)?;
        statements
            .iter()
            .try_for_each(|sql| client.batch_execute(&self.expand(sql)))
    }

    fn server_config(&self) -> Config {
        self.servers.postgres.parse().unwrap()
    }
}
