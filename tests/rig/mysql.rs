//! The rig on MariaDB or MySQL: a blocking client.
//!
//! A rig's database there is `{name}db`.

use std::cell::RefCell;
use std::process::Command;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row};
use regex_lite::Regex;
use reqwest::Url;
use tokio::runtime::Runtime;

use super::Rig;
use super::database::{Failure, Rows};

thread_local!(static OWN_SERVER: RefCell<Option<String>> = RefCell::default());

/// A server that no other test writes to. This thread's rigs use it for as long as it lives.
pub struct OwnServer(tempfile::TempDir);

impl OwnServer {
    pub fn start() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        let variables = server.script("up");
        let url = variables
            .lines()
            .find_map(|line| line.strip_prefix("export STRANDLINE_TEST_MYSQL="));
        OWN_SERVER.set(Some(url.unwrap().to_owned()));
        server
    }

    fn script(&self, command: &str) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers.sh"));
        script.arg(command).arg(self.0.path().join("server"));
        let output = script
            .env_remove("STRANDLINE_TEST_MYSQL")
            .env("STRANDLINE_TEST_MYSQL_SERVER", url("").scheme())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        OWN_SERVER.take();
        self.script("down");
    }
}

/// The superuser's way into a database.
pub fn url(database: &str) -> Url {
    let url = OWN_SERVER
        .with_borrow(Clone::clone)
        .map_or_else(|| std::env::var("STRANDLINE_TEST_MYSQL"), Ok);
    let mut url: Url = url
        .expect("STRANDLINE_TEST_MYSQL is not set; run `make test`, which starts the servers")
        .parse()
        .unwrap();
    url.set_path(database);
    url
}

pub fn is_mariadb() -> bool {
    url("").scheme() == "mariadb"
}

/// With each rig's database, or `dbo`, called `public`, as in the tests that are written for PostgreSQL.
pub fn in_public(text: &str) -> String {
    thread_local!(static DATABASE: Regex = Regex::new(r"\b(t[0-9a-f]{12}db|dbo)\b").unwrap());
    // The search is slow in a debug build, and most texts have neither name.
    if !text.contains("db") {
        return text.to_owned();
    }
    DATABASE.with(|database| database.replace_all(text, "public").into_owned())
}

pub(super) fn administer(sql: &str) -> Result<(), String> {
    let mut client = Client::connect("mysql").ok_or("the server does not answer")?;
    client
        .rows(&format!("SET lock_wait_timeout = 60; {sql}"))
        .map(drop)
        .map_err(|failure| failure.message)
}

pub struct Client {
    connection: Conn,
    runtime: Runtime,
}

impl Client {
    pub(super) fn connect(database: &str) -> Option<Self> {
        Self::connect_to(&url(database))
    }

    pub fn connect_to(url: &Url) -> Option<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let options = Opts::from_url(&url.as_str().replacen("mariadb:", "mysql:", 1)).unwrap();
        let connection = runtime
            .block_on(Conn::new(
                OptsBuilder::from_opts(options).prefer_socket(false),
            ))
            .ok()?;
        let mut client = Self {
            connection,
            runtime,
        };
        let depth = if is_mariadb() {
            "max_recursive_iterations"
        } else {
            "cte_max_recursion_depth"
        };
        let mode = "STRICT_ALL_TABLES,PIPES_AS_CONCAT,NO_AUTO_VALUE_ON_ZERO";
        let settings = format!(
            "SET NAMES utf8mb4; SET time_zone = '+00:00', sql_mode = '{mode}', {depth} = 10000000"
        );
        client.run(&settings).ok().map(|_| client)
    }

    fn run(&mut self, sql: &str) -> mysql_async::Result<Rows> {
        self.runtime.block_on(async {
            let mut result = self.connection.query_iter(sql).await?;
            let mut rows = Vec::new();
            while !result.is_empty() {
                rows.extend(result.collect::<Row>().await?);
            }
            // The error of a later statement shows only here.
            result.drop_result().await?;
            let text = |value| {
                mysql_async::from_value::<Option<Vec<u8>>>(value)
                    .map(|it| String::from_utf8_lossy(&it).into())
            };
            Ok(rows
                .into_iter()
                .map(|row| row.unwrap().into_iter().map(text).collect())
                .collect())
        })
    }

    pub fn rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        if sql.trim().is_empty() {
            return Ok(Vec::new());
        }
        self.run(sql.trim()).map_err(|error| {
            let state = if let mysql_async::Error::Server(refusal) = &error {
                refusal.state.clone()
            } else {
                String::new()
            };
            Failure {
                state,
                message: error.to_string(),
            }
        })
    }
}

/// Each with its detail, its columns, its header and theirs.
pub(super) const FOREIGN_KEYS: &str = "
    SELECT TABLE_NAME, GROUP_CONCAT(COLUMN_NAME ORDER BY ORDINAL_POSITION),
           REFERENCED_TABLE_NAME, GROUP_CONCAT(REFERENCED_COLUMN_NAME ORDER BY ORDINAL_POSITION)
    FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_NAME IS NOT NULL
    GROUP BY TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_NAME";

impl Rig {
    /// Every row by its bytes. The server's text for a float has too few digits.
    pub fn mysql_dump(&self, table: &str) -> Vec<String> {
        let exactly = |column: &Vec<Option<String>>| {
            let [name, declared] = [0, 1].map(|at| column[at].as_deref().unwrap());
            let name = format!("`{}`", name.replace('`', "``"));
            match declared.split('(').next().unwrap() {
                "float" => format!("CAST({name} AS DOUBLE)"),
                "bit" | "binary" | "varbinary" | "blob" | "longblob" | "geometry" | "point" => {
                    format!("HEX({name})")
                }
                _ => name,
            }
        };
        let columns: Vec<_> = self
            .rows(&format!("SHOW COLUMNS FROM `{table}`"))
            .iter()
            .map(exactly)
            .collect();
        let rows = self.rows(&format!("SELECT {} FROM `{table}`", columns.join(", ")));
        let line = |row: Vec<Option<String>>| {
            Vec::from_iter(row.into_iter().map(|it| it.unwrap_or("∅".into()))).join("|")
        };
        let mut lines: Vec<_> = rows.into_iter().map(line).collect();
        lines.sort();
        lines
    }
}
