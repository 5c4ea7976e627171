//! What the scenarios share: the servers, the orders table, and the baselines measured on it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use reqwest::Url;
use tempfile::TempDir;

use crate::connector::Connector;
use crate::database::Database;
use crate::kafka::Topics;
use crate::matrix::MatrixOptions;
use crate::report::{Report, Work};
use crate::scenarios::LogOptions;
use crate::usage::{Meter, Usage, median_of_five};
use crate::{Options, Result, debezium, floors, workload};

pub const ORDERS: &str = "[[table]]\nname = 'public.orders'";

/// The most memory that a load of the orders should take.
pub const LOAD_MB: f64 = 64.0;

pub struct Lab {
    pub rows: u64,
    pub tables: u64,
    pub log: LogOptions,
    pub matrix: MatrixOptions,
    pub binary: PathBuf,
    pub brokers: String,
    pub registry: String,
    pub database: Database,
    pub meter: Meter,
    pub report: Report,
    server: Url,
    has_orders: bool,
    copy: Option<Usage>,
    load: Option<Usage>,
    debezium: Option<Usage>,
}

impl Lab {
    pub fn new(options: &Options) -> Result<Self> {
        let server = Url::parse(&variable("STRANDLINE_TEST_POSTGRES")?)?;
        let database = Database::create(&server, unique_name())?;
        let version = database.text("current_setting('server_version')")?;
        Ok(Self {
            rows: options.rows,
            tables: options.tables,
            log: options.log.clone(),
            matrix: options.matrix.clone(),
            binary: options.binary.clone(),
            brokers: variable("STRANDLINE_TEST_KAFKA")?,
            registry: variable("STRANDLINE_TEST_REGISTRY")?,
            meter: Meter::new(database.text("pg_backend_pid()")?.parse()?),
            report: Report::new(options.rows, version)?,
            database,
            server,
            has_orders: false,
            copy: None,
            load: None,
            debezium: None,
        })
    }

    pub fn topics(&self) -> Result<Topics> {
        Topics::new(&self.brokers, unique_name())
    }

    pub fn another_database(&self) -> Result<Database> {
        Database::create(&self.server, unique_name())
    }

    /// Under `target/`, since the system's temporary directory may be in memory.
    pub fn directory(&self) -> Result<TempDir> {
        fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
        Ok(TempDir::with_prefix_in(
            "bench",
            env!("CARGO_TARGET_TMPDIR"),
        )?)
    }

    pub fn need_orders(&mut self) -> Result {
        if !self.has_orders {
            workload::orders(&self.database, "orders", self.rows)?;
            self.has_orders = true;
        }
        Ok(())
    }

    /// For when the table is bloated, or in an unknown state.
    pub fn discard_orders(&mut self) -> Result {
        self.has_orders = false;
        self.database.execute("DROP TABLE IF EXISTS orders CASCADE")
    }

    /// COPY of the orders, measured and reported once.
    pub fn copy_baseline(&mut self) -> Result<Usage> {
        self.need_orders()?;
        if let Some(usage) = self.copy {
            return Ok(usage);
        }
        let usage = floors::copy(self, &self.database, &["orders"], self.rows)?;
        self.report
            .run("orders", Work::Read, "COPY alone", self.rows, usage);
        Ok(*self.copy.insert(usage))
    }

    /// Debezium's initial load of the orders in JSON, measured and reported once.
    pub fn debezium_baseline(&mut self) -> Result<Usage> {
        self.need_orders()?;
        if let Some(usage) = self.debezium {
            return Ok(usage);
        }
        let usage = median_of_five(|| debezium::initial_load(self, debezium::Format::Json))?;
        self.report
            .run("orders", Work::Load, "Debezium, JSON", self.rows, usage);
        Ok(*self.debezium.insert(usage))
    }

    /// Strandline's initial load of the orders, measured and reported once.
    pub fn load_baseline(&mut self) -> Result<Usage> {
        self.need_orders()?;
        if let Some(usage) = self.load {
            return Ok(usage);
        }
        let mut state_bytes = 0;
        let usage = median_of_five(|| {
            let mut connector = Connector::new(self, ORDERS)?;
            let usage = connector.cycle(self.rows)?;
            state_bytes = connector.state_bytes()?;
            Ok(usage)
        })?;
        self.report
            .run("orders", Work::Load, "Strandline", self.rows, usage);
        self.report.memory_within("initial load", usage, LOAD_MB);
        self.report.figure(
            "state directory, bytes a row",
            state_bytes as f64 / self.rows as f64,
            None,
        );
        Ok(*self.load.insert(usage))
    }

    /// A connector that has published the orders, with `settings` added to their table.
    pub fn loaded_connector(&mut self, settings: &str) -> Result<Connector> {
        self.need_orders()?;
        let mut connector = Connector::new(self, &format!("{ORDERS}\n{settings}"))?;
        connector.cycle(self.rows)?;
        Ok(connector)
    }
}

pub fn variable(name: &str) -> Result<String> {
    Ok(
        env::var(name)
            .map_err(|_| format!("{name} is not set; `make bench` starts the servers"))?,
    )
}

pub fn unique_name() -> String {
    format!("bench_{:08x}", fastrand::u32(..))
}

/// Where `scripts/servers.sh` keeps a peer, which it fetches if need be.
pub fn fetched(what: &str) -> Result<String> {
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers.sh"))
        .arg(what)
        .stderr(Stdio::inherit())
        .output()?;
    if !output.status.success() {
        return Err(format!("scripts/servers.sh {what} has failed").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// The last lines of a log, for an error message.
pub fn log_tail(path: &Path) -> String {
    let log = fs::read_to_string(path).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(15)..].join("\n")
}
