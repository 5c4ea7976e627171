//! A connector under test, seen from outside: its binary, its database and its topics.
//!
//! Each [`Rig`] has a database, a SELECT-only role, a connector name and a directory of its own, so
//! tests share servers and run side by side. Nothing here uses the library: events are decoded by
//! `apache-avro`, and PostgreSQL decides whether they equal its rows.
//!
//! In SQL, TOML and topic names given to a rig, `{name}` stands for the name that its connector,
//! database and role share.

// Several test binaries include this module, and each uses a part of it.
#![allow(dead_code, unused_imports)]

mod apply;
mod avro;
mod database;
mod events;
mod forms;
mod kafka;
mod matrix;
mod memory;
pub mod mysql;
mod named;
mod oracle;
mod process;
mod promises;
mod registry;
pub mod relay;
pub mod shop;
pub mod sqlserver;
mod text_oracle;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use database::{Session, identifier, literal};
pub use events::{Event, Record};
pub use kafka::{Kafka, RawRecord};
pub(crate) use matrix::matrix;
pub use matrix::{Case, series};
pub use named::Named;
pub use process::{Audit, Launch, Outcome, Process};
pub use registry::Registry;

/// How long anything may take before a test gives up on it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and fails the test at the deadline.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Some conditions read whole topics, so a long wait asks less often.
        thread::sleep(
            (began.elapsed() / 20).clamp(Duration::from_millis(3), Duration::from_millis(100)),
        );
    }
}

/// The seeds that an environment variable names, as `7..8`, or else the first so many.
pub fn seeds(variable: &str, usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = env::var(variable) else {
        return 0..usual;
    };
    let (first, end) = range.split_once("..").expect("a range, such as 7..8");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Where the three servers listen.
#[derive(Clone, Debug)]
pub struct Servers {
    /// A superuser's URL.
    pub postgres: String,
    pub kafka: String,
    pub registry: String,
}

impl Servers {
    pub fn from_env() -> Self {
        let address = |variable| {
            env::var(variable).unwrap_or_else(|_| {
                panic!("{variable} is not set; run `make test`, which starts the servers")
            })
        };
        Self {
            postgres: address("STRANDLINE_TEST_POSTGRES"),
            kafka: address("STRANDLINE_TEST_KAFKA"),
            registry: address("STRANDLINE_TEST_REGISTRY"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Postgres,
    /// Or MariaDB. In names, `public` stands for the rig's database.
    MySql,
    /// In names, `public` stands for `dbo`.
    SqlServer,
}

pub struct Rig {
    /// The name of the connector, its database and its role; also the role's password.
    pub name: String,
    pub servers: Servers,
    pub kafka: Kafka,
    pub registry: Registry,
    pub database: Database,
    directory: tempfile::TempDir,
    session: RefCell<Option<Session>>,
    settings: RefCell<toml::Table>,
    oracles: RefCell<BTreeMap<String, String>>,
    resync_requested: Cell<bool>,
}

impl Rig {
    /// A database made by `sql`, and a connector for `public.*`, on the shared test servers.
    pub fn of(database: Database, sql: &str) -> Self {
        Self::create(new_name(), Servers::from_env(), database, "", sql)
    }

    /// On PostgreSQL, for tests that name no other database.
    pub fn new(sql: &str) -> Self {
        Self::postgres(sql)
    }

    pub fn postgres(sql: &str) -> Self {
        Self::of(Database::Postgres, sql)
    }

    pub fn mysql(sql: &str) -> Self {
        Self::of(Database::MySql, sql)
    }

    pub fn sqlserver(sql: &str) -> Self {
        Self::of(Database::SqlServer, sql)
    }

    pub fn is_mysql(&self) -> bool {
        self.database == Database::MySql
    }

    pub fn is_sqlserver(&self) -> bool {
        self.database == Database::SqlServer
    }

    pub fn is_postgres(&self) -> bool {
        self.database == Database::Postgres
    }

    pub fn on(servers: Servers, sql: &str) -> Self {
        Self::with_database_options(servers, "", sql)
    }

    /// `options` follow `CREATE DATABASE name`.
    pub fn with_database_options(servers: Servers, options: &str, sql: &str) -> Self {
        Self::create(new_name(), servers, Database::Postgres, options, sql)
    }

    fn create(
        name: String,
        servers: Servers,
        database: Database,
        options: &str,
        sql: &str,
    ) -> Self {
        let rig = Self {
            name,
            database,
            kafka: Kafka::new(&servers.kafka),
            registry: Registry::new(&servers.registry),
            servers,
            directory: tempfile::tempdir().unwrap(),
            session: RefCell::default(),
            settings: RefCell::default(),
            oracles: RefCell::default(),
            resync_requested: Cell::default(),
        };
        rig.create_database(options);
        rig.execute(sql);
        let (
            source,
            Servers {
                kafka, registry, ..
            },
        ) = (rig.reader_url(), &rig.servers);
        rig.configure(&format!(
            "name = '{{name}}'
             interval = '50ms'
             state_dir = 'state'
             source.url = '{source}'
             kafka.brokers = '{kafka}'
             registry.url = '{registry}'
             table = [{{ name = 'public.*' }}]"
        ));
        rig
    }

    /// Merges TOML into the configuration file. Sections merge key by key; arrays are replaced.
    pub fn configure(&self, toml: &str) {
        let mut settings = self.settings.borrow_mut();
        merge(&mut settings, self.expand(toml).parse().unwrap());
        fs::write(self.config_path(), settings.to_string()).unwrap();
    }

    /// Takes a top-level key or a section out of the configuration file.
    pub fn unconfigure(&self, key: &str) {
        self.settings.borrow_mut().remove(key);
        self.configure("");
    }

    /// [`Rig::configure`], for use while building.
    pub fn with(self, toml: &str) -> Self {
        self.configure(toml);
        self
    }

    /// A path in the rig's directory, which is also the working directory of its commands.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn config_path(&self) -> PathBuf {
        self.path("strandline.toml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path("state")
    }

    pub fn remove_state_dir(&self) {
        fs::remove_dir_all(self.state_dir()).unwrap();
    }

    /// `<name>.<suffix>`.
    pub fn topic(&self, suffix: &str) -> String {
        self.expand(&format!("{{name}}.{suffix}"))
    }

    pub fn expand(&self, text: &str) -> String {
        let topics = match self.database {
            Database::Postgres => "{name}.public.",
            Database::MySql => "{name}.{name}db.",
            Database::SqlServer => "{name}.dbo.",
        };
        text.replace("{name}.public.", topics)
            .replace("{name}", &self.name)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // A test may have stopped its own servers, and then nothing is left to clean.
        if let Err(error) = self.drop_database() {
            eprintln!("database {} was not dropped: {error}", self.name);
        }
        if let Err(error) = self.kafka.delete_topics_containing(&self.name) {
            eprintln!("the topics of {} were not deleted: {error}", self.name);
        }
    }
}

/// All names begin alike, so that chance does not decide where one sorts among words.
fn new_name() -> String {
    format!("t0{:011x}", fastrand::u64(..1 << 44))
}

fn merge(base: &mut toml::Table, changes: toml::Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(toml::Value::Table(section)), toml::Value::Table(change)) => {
                merge(section, change)
            }
            (_, change) => drop(base.insert(key, change)),
        }
    }
}
