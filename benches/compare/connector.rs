//! Strandline as its users run it: a process with a configuration file, on default settings.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use reqwest::Url;
use tempfile::TempDir;

use crate::Result;
use crate::kafka::{Offsets, TIMEOUT, Topics};
use crate::lab::{Lab, log_tail};
use crate::usage::{Meter, Process, Usage};

pub struct Connector {
    pub topics: Topics,
    directory: TempDir,
    binary: PathBuf,
    meter: Meter,
}

impl Connector {
    /// `settings` is the start of the configuration: top-level keys, tables and streams.
    /// `{name}` in it stands for the connector's name.
    pub fn new(lab: &Lab, settings: &str) -> Result<Self> {
        Self::reading(lab, &lab.database.url, "", settings)
    }

    /// `source_settings` are further keys of `[source]`.
    pub fn reading(lab: &Lab, source: &Url, source_settings: &str, settings: &str) -> Result<Self> {
        let (topics, directory) = (lab.topics()?, lab.directory()?);
        let settings = settings.replace("{name}", &topics.prefix);
        let [name, source, brokers, registry] = [
            topics.prefix.as_str(),
            source.as_str(),
            &lab.brokers,
            &lab.registry,
        ]
        .map(toml::Value::from);
        let configuration = format!(
            "name = {name}
             {settings}
             [source]
             url = {source}
             {source_settings}
             [registry]
             url = {registry}
             [kafka]
             brokers = {brokers}
             "
        );
        fs::write(directory.path().join("strandline.toml"), configuration)?;
        Ok(Self {
            topics,
            directory,
            binary: lab.binary.clone(),
            meter: lab.meter,
        })
    }

    /// Adds a key to `[kafka]`.
    pub fn with_kafka(self, setting: &str) -> Result<Self> {
        let path = self.directory.path().join("strandline.toml");
        fs::write(&path, fs::read_to_string(&path)? + setting)?;
        Ok(self)
    }

    /// One `run --once`, which must publish exactly `rows` rows.
    pub fn cycle(&mut self, rows: u64) -> Result<Usage> {
        let usage = self.run(&["run", "--once"])?;
        self.topics.expect_rows(rows)?;
        Ok(usage)
    }

    pub fn run(&self, arguments: &[impl AsRef<str>]) -> Result<Usage> {
        self.run_to(0, arguments)
    }

    /// A run that must end with this status.
    pub fn run_to(&self, code: i32, arguments: &[impl AsRef<str>]) -> Result<Usage> {
        let arguments = Vec::from_iter(arguments.iter().map(AsRef::as_ref));
        let (status, usage) = self.spawn(&arguments)?.wait()?;
        if status.code() != Some(code) {
            return Err(format!("strandline {}: {status}\n{}", arguments[0], self.log()).into());
        }
        Ok(usage)
    }

    /// A run that must end with status 1, and name `cause` or rows that it has parked.
    pub fn run_to_failure(&self, arguments: &[&str], cause: &str) -> Result<Usage> {
        let (status, usage) = self.spawn(arguments)?.wait()?;
        let log = self.log();
        if status.code() != Some(1) || !(log.contains(cause) || log.contains("parked row")) {
            let command = arguments[0];
            return Err(
                format!("strandline {command}: {status}, and not for {cause}\n{log}").into(),
            );
        }
        Ok(usage)
    }

    pub fn spawn(&self, arguments: &[&str]) -> Result<Process> {
        self.spawn_in(self.directory.path(), arguments)
    }

    /// A process whose state, log and failpoints are in `directory`.
    pub fn spawn_in(&self, directory: &Path, arguments: &[&str]) -> Result<Process> {
        self.meter.spawn(
            Command::new(&self.binary)
                .args(arguments)
                // A backtrace would push the cause out of the log's tail.
                .env("RUST_BACKTRACE", "0")
                .env("STRANDLINE_STATE_DIR", directory.join("state"))
                .env("STRANDLINE_FAILPOINTS", directory)
                .arg("--config")
                .arg(self.directory.path().join("strandline.toml"))
                .stdout(Stdio::null())
                .stderr(File::create(directory.join("log"))?),
        )
    }

    /// A `read_committed` consumer of what a table's topic gets from now on.
    pub fn follow(&self, table: &str) -> Result<BaseConsumer> {
        let topic = format!("{}.public.{table}", self.topics.prefix);
        let end = self.topics.end(&topic)?;
        self.topics.consumer(&Offsets::from([((topic, 0), end)]))
    }

    pub fn next_event(&self, consumer: &BaseConsumer) -> Result {
        loop {
            match consumer
                .poll(TIMEOUT)
                .ok_or_else(|| format!("a committed row did not arrive\n{}", self.log()))?
            {
                Err(KafkaError::PartitionEOF(_)) => {}
                event => return Ok(event.map(drop)?),
            }
        }
    }

    pub fn log(&self) -> String {
        log_tail(&self.directory.path().join("log"))
    }

    pub fn state_bytes(&self) -> Result<u64> {
        disk_use(&self.directory.path().join("state"))
    }

    pub fn lose_state(&self) -> Result {
        Ok(fs::remove_dir_all(self.directory.path().join("state"))?)
    }
}

/// Counts blocks, since a store may keep sparse files.
fn disk_use(path: &Path) -> Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    let mut bytes = metadata.blocks() * 512;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            bytes += disk_use(&entry?.path())?;
        }
    }
    Ok(bytes)
}
