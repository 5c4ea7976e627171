//! The rig on MariaDB or MySQL: a blocking client, and the oracle for events.
//!
//! A rig's database there is `{name}db`.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::process::Command;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row};
use regex_lite::Regex;
use reqwest::Url;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::database::{Failure, Rows};
use super::oracle::is_published;
use super::{Event, Rig, dialect};

thread_local!(static OWN_SERVER: RefCell<Option<String>> = RefCell::default());

/// A server that no other test writes to. This thread's rigs use it for as long as it lives.
pub struct OwnServer(tempfile::TempDir);

impl OwnServer {
    pub fn start() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        let variables = server.script("up");
        let url = variables.lines().find_map(|line| line.strip_prefix("export STRANDLINE_TEST_MYSQL="));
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
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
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
    let url = OWN_SERVER.with_borrow(Clone::clone).map_or_else(|| std::env::var("STRANDLINE_TEST_MYSQL"), Ok);
    let mut url: Url =
        url.expect("STRANDLINE_TEST_MYSQL is not set; run `make test`, which starts the servers").parse().unwrap();
    url.set_path(database);
    url
}

pub fn is_mariadb() -> bool {
    url("").scheme() == "mariadb"
}

/// With each rig's database called `public`, as in the tests that are written for PostgreSQL.
pub fn in_public(text: &str) -> String {
    thread_local!(static DATABASE: Regex = Regex::new(r"\bt[0-9a-f]{12}db\b").unwrap());
    DATABASE.with(|database| database.replace_all(text, "public").into_owned())
}

pub(super) fn administer(sql: &str) -> Result<(), String> {
    let mut client = Client::connect("mysql", false).ok_or("the server does not answer")?;
    client.rows(&format!("SET lock_wait_timeout = 60; {sql}")).map(drop).map_err(|failure| failure.message)
}

pub struct Client {
    connection: Conn,
    translates: bool,
    runtime: Runtime,
}

impl Client {
    pub(super) fn connect(database: &str, translates: bool) -> Option<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = Opts::from_url(&url(database).as_str().replacen("mariadb:", "mysql:", 1)).unwrap();
        let connection = runtime.block_on(Conn::new(OptsBuilder::from_opts(options).prefer_socket(false))).ok()?;
        let mut client = Self { connection, translates, runtime };
        let depth = if is_mariadb() { "max_recursive_iterations" } else { "cte_max_recursion_depth" };
        let mode = "STRICT_ALL_TABLES,PIPES_AS_CONCAT,NO_AUTO_VALUE_ON_ZERO";
        let settings = format!(
            "SET NAMES utf8mb4; SET time_zone = '+00:00', sql_mode = '{mode}', {depth} = 10000000, @replica = false"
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
            let text =
                |value| mysql_async::from_value::<Option<Vec<u8>>>(value).map(|it| String::from_utf8_lossy(&it).into());
            Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
        })
    }

    pub(super) fn rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        let outcome = match self.translates {
            _ if sql.trim().is_empty() => Ok(Vec::new()),
            true => self.run_translated(sql),
            false => self.run(sql.trim()),
        };
        outcome.map_err(|error| {
            let state =
                if let mysql_async::Error::Server(refusal) = &error { refusal.state.clone() } else { String::new() };
            Failure { state, message: error.to_string() }
        })
    }

    /// As in PostgreSQL, several statements are one transaction.
    fn run_translated(&mut self, sql: &str) -> mysql_async::Result<Rows> {
        let statements = dialect::statements(sql);
        if statements.len() < 2 || sql.starts_with("BEGIN") {
            return self.run_each(&statements);
        }
        self.run("BEGIN")?;
        let rows = self.run_each(&statements);
        self.run(&format!("{}; SET @replica = false", if rows.is_ok() { "COMMIT" } else { "ROLLBACK" }))?;
        rows
    }

    fn run_each(&mut self, statements: &[String]) -> mysql_async::Result<Rows> {
        // Writers count on being refused. The other tests count on a check at the end of the statement.
        let is_a_writers = statements.iter().any(|statement| statement.contains("pg_sleep"));
        let mut rows = Vec::new();
        for statement in statements {
            let sql = dialect::translate(statement, |table| {
                let columns = self.run(&format!("SHOW COLUMNS FROM `{table}`")).unwrap_or_default();
                columns.into_iter().map(|column| format!("`{}`", column[0].as_ref().unwrap())).collect()
            });
            rows = match self.run(&sql) {
                Err(mysql_async::Error::Server(refusal))
                    if [1451, 1452, 1701].contains(&refusal.code) && !is_a_writers =>
                {
                    self.run(&format!(
                        "SET foreign_key_checks = 0; {}; SET foreign_key_checks = 1",
                        sql.trim_end_matches(';')
                    ))?
                }
                rows => rows?,
            };
        }
        Ok(rows)
    }
}

/// One spelling for a value in an event and for the server's text.
fn plain(text: &str) -> String {
    let is_instant = text.len() >= 19 && text.as_bytes()[4] == b'-' && text.as_bytes()[13] == b':';
    let text = if is_instant { text.replace('T', " ").replace('Z', "") } else { text.to_owned() };
    if is_instant && text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

fn shown(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), plain))
}

impl Rig {
    pub fn mysql_columns(&self, table: &str) -> Vec<String> {
        self.column(&format!("SHOW COLUMNS FROM `{}`", table.replace('`', "``")))
    }

    /// The configured tables and views, each with its entry.
    fn mysql_entries(&self) -> BTreeMap<String, Value> {
        let settings = serde_json::to_value(&*self.settings.borrow()).unwrap();
        let mut entries = BTreeMap::new();
        for entry in settings["table"].as_array().unwrap() {
            let name = entry["name"].as_str().unwrap().trim_start_matches("public.");
            let tables = if name == "*" {
                self.column("SHOW FULL TABLES WHERE Table_type <> 'VIEW'")
            } else {
                vec![name.into()]
            };
            entries.extend(tables.into_iter().map(|table| (table, entry.clone())));
        }
        entries.retain(|table, entry| {
            entry["method"] != "outbox" && !table.starts_with("strandline_") && !table.starts_with('_')
        });
        entries
    }

    /// For integers, decimals, text, dates and instants. The tests of other types name their values.
    #[track_caller]
    pub(super) fn assert_folds_to_mysql(&self, events: &[Event]) {
        for (table, entry) in self.mysql_entries() {
            let mut columns = self.mysql_columns(&table);
            columns.retain(|column| is_published(&entry, column));
            let of_table = events.iter().filter(|event| event.table == format!("public.{table}"));
            let folded: HashMap<_, _> = of_table.map(|event| (event.record.key.to_string(), event.after())).collect();
            let live = folded.into_values().filter(|row| !row.is_null());
            let mut published: Rows =
                live.map(|row| columns.iter().map(|column| shown(&row[column])).collect()).collect();
            let filter = entry["where"].as_str().unwrap_or("true");
            let mut stored = self.rows(&format!("SELECT `{}` FROM `{table}` WHERE {filter}", columns.join("`, `")));
            stored.iter_mut().flatten().flatten().for_each(|text| *text = plain(text));
            published.sort();
            stored.sort();
            assert_eq!(published.iter().zip(&stored).find(|(ours, theirs)| ours != theirs), None, "{table}");
            assert_eq!(published.len(), stored.len(), "rows of {table}");
        }
    }

    /// After each event, every detail has its header. Letter case does not count, as in the servers' collations.
    #[track_caller]
    pub(super) fn assert_replays_in_mysql(&self, events: &[Event]) {
        let published = self.mysql_entries();
        for key in self.rows(FOREIGN_KEYS) {
            let [detail, from, header, to] = [0, 1, 2, 3].map(|at| key[at].clone().unwrap());
            if !published.contains_key(&detail) || !published.contains_key(&header) {
                continue;
            }
            let mut rows = HashMap::new();
            // By value: its details and its headers.
            let mut counts = HashMap::<_, [i64; 2]>::new();
            for event in events {
                let before = rows.insert((&event.table, &event.record.raw_key), event.after()).unwrap_or(&Value::Null);
                let mut touched = Vec::new();
                for (side, (table, columns)) in [(&detail, &from), (&header, &to)].into_iter().enumerate() {
                    for (row, added) in [(before, -1), (event.after(), 1)] {
                        let value: Option<Vec<_>> =
                            columns.split(',').map(|it| Some(shown(&row[it])?.to_lowercase())).collect();
                        if let Some(value) = value.filter(|_| event.table == format!("public.{table}")) {
                            counts.entry(value.clone()).or_default()[side] += added;
                            touched.push(value);
                        }
                    }
                }
                let orphan = touched.iter().find(|value| matches!(counts[*value], [details, 0] if details > 0));
                assert_eq!(orphan, None, "after {}, {detail} refers to a {header} that is not there", event.summary());
            }
        }
    }
}

const FOREIGN_KEYS: &str = "
    SELECT TABLE_NAME, GROUP_CONCAT(COLUMN_NAME ORDER BY ORDINAL_POSITION),
           REFERENCED_TABLE_NAME, GROUP_CONCAT(REFERENCED_COLUMN_NAME ORDER BY ORDINAL_POSITION)
    FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = DATABASE() AND REFERENCED_TABLE_NAME IS NOT NULL
    GROUP BY TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_NAME";
