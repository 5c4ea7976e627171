//! Debezium in Kafka Connect, with the settings beside this file.
//!
//! A load's clock runs from its first record to its last, which leaves out the start of the JVM and of
//! Connect. Strandline's clock covers its whole process, so the comparison errs towards Debezium.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tempfile::TempDir;

use crate::Result;
use crate::kafka::Topics;
use crate::lab::{Lab, fetched, log_tail};
use crate::mysql::MySql;
use crate::usage::{Process, Usage};

const WORKER: &str = include_str!("debezium-worker.properties");
const CONNECTOR: &str = include_str!("debezium-connector.properties");
const POSTGRES: &str = include_str!("debezium-postgres.properties");
const MYSQL: &str = include_str!("debezium-mysql.properties");
const LATENCY: &str = include_str!("debezium-latency.properties");
const HEAP: &str = "-Xmx2g";
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
pub enum Format {
    /// Without schemas, which is Debezium's fastest.
    Json,
    Avro,
}

impl Format {
    fn converters(self, registry: &str) -> String {
        let server = registry.split("/apis/").next().unwrap_or(registry);
        let converter = match self {
            Self::Json => "converter=org.apache.kafka.connect.json.JsonConverter
                           converter.schemas.enable=false"
                .to_owned(),
            Self::Avro => format!(
                "converter=io.apicurio.registry.utils.converter.AvroConverter
                 converter.apicurio.registry.url={server}/apis/registry/v2
                 converter.apicurio.registry.auto-register=true
                 converter.apicurio.registry.as-confluent=true
                 converter.apicurio.registry.use-id=contentId
                 converter.apicurio.registry.headers.enabled=false
                 converter.apicurio.registry.check-period-ms=3600000"
            ),
        };
        converter
            .lines()
            .map(str::trim)
            .map(|line| format!("key.{line}\nvalue.{line}\n"))
            .collect()
    }
}

pub fn initial_load(lab: &Lab, format: Format) -> Result<Usage> {
    if lab.database.text("current_setting('wal_level')")? != "logical" {
        return Err("Debezium needs wal_level=logical; let `make bench` start PostgreSQL".into());
    }
    let topics = lab.topics()?;
    let name = topics.prefix.clone();
    let settings = postgres_settings(&name, &lab.database.name, "orders");
    let usage = load(
        lab,
        format,
        topics,
        "public",
        &connector(lab, &name, &lab.database.url, &settings),
    )?;
    lab.database
        .execute(&format!("DROP PUBLICATION IF EXISTS {name}"))?;
    Ok(usage)
}

pub fn mysql_load(lab: &Lab, MySql { name, url, .. }: &MySql) -> Result<Usage> {
    let topics = lab.topics()?;
    let settings = mysql_settings(url, "orders");
    let connector = connector(lab, &topics.prefix, url, &settings);
    load(lab, Format::Json, topics, name, &connector)
}

/// Debezium as it streams the changes to a table, in JSON, and reads none of its rows.
pub fn stream(lab: &Lab, name: &str, url: &Url, table: &str, tuning: Tuning) -> Result<Worker> {
    let database = url.path().trim_start_matches('/');
    let source = match url.scheme() {
        "mariadb" | "mysql" => mysql_settings(url, table),
        _ => postgres_settings(name, database, table),
    };
    let tuning = match tuning {
        Tuning::Throughput => "",
        Tuning::Latency => LATENCY,
    };
    let settings = format!("{source}\nsnapshot.mode=no_data\n{tuning}");
    Worker::start(lab, Format::Json, &connector(lab, name, url, &settings))
}

fn postgres_settings(name: &str, database: &str, table: &str) -> String {
    format!(
        "{POSTGRES}slot.name={name}
         publication.name={name}
         database.dbname={database}
         table.include.list=public.{table}"
    )
}

fn mysql_settings(url: &Url, table: &str) -> String {
    let database = url.path().trim_start_matches('/');
    let class = if url.scheme() == "mariadb" {
        "mariadb.MariaDb"
    } else {
        "mysql.MySql"
    };
    format!(
        "{MYSQL}connector.class=io.debezium.connector.{class}Connector
         database.include.list={database}
         table.include.list={database}.{table}"
    )
}

#[derive(Clone, Copy)]
pub enum Tuning {
    Throughput,
    Latency,
}

/// Kafka Connect, with one connector.
pub struct Worker {
    pub process: Process,
    directory: TempDir,
}

impl Worker {
    fn start(lab: &Lab, format: Format, connector: &str) -> Result<Self> {
        let directory = lab.directory()?;
        let (brokers, converters) = (&lab.brokers, format.converters(&lab.registry));
        // Scanning takes seconds, but nothing else finds the Avro converter.
        let discovery = match format {
            Format::Json => "service_load",
            Format::Avro => "only_scan",
        };
        let worker = format!(
            "{WORKER}bootstrap.servers={brokers}\nplugin.discovery={discovery}\n{converters}"
        );
        fs::write(directory.path().join("worker.properties"), worker)?;
        fs::write(directory.path().join("connector.properties"), connector)?;
        let process = lab.meter.spawn(
            Command::new("java")
                .args([
                    HEAP,
                    "-XX:+UseParallelGC",
                    "-cp",
                    &fetched("debezium-classpath")?,
                ])
                .arg("org.apache.kafka.connect.cli.ConnectStandalone")
                .args(["worker.properties", "connector.properties"])
                .current_dir(directory.path())
                .stdout(Stdio::null())
                .stderr(File::create(directory.path().join("log"))?),
        )?;
        Ok(Self { process, directory })
    }

    pub fn log(&self) -> String {
        log_tail(&self.directory.path().join("log"))
    }
}

fn load(
    lab: &Lab,
    format: Format,
    mut topics: Topics,
    schema: &str,
    connector: &str,
) -> Result<Usage> {
    let topic = topics.create(&format!("{schema}.orders"))?;
    let worker = Worker::start(lab, format, connector)?;
    let (mut delivered, mut first, mut latest) = (0, None, Instant::now());
    while delivered < lab.rows.cast_signed() {
        std::thread::sleep(Duration::from_millis(50));
        let end = topics.end(&topic)?;
        if end > delivered {
            (delivered, latest) = (end, Instant::now());
            first.get_or_insert(latest);
        } else if worker.process.has_ended() || latest.elapsed() > PATIENCE {
            return Err(format!("Debezium stopped at row {delivered}\n{}", worker.log()).into());
        }
    }
    let seconds = first.map_or(0.0, |first| (latest - first).as_secs_f64());
    let usage = worker.process.terminate()?;
    topics.expect_rows(lab.rows)?;
    Ok(Usage { seconds, ..usage })
}

fn connector(lab: &Lab, name: &str, url: &Url, settings: &str) -> String {
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port().unwrap_or(5432),
    );
    let [user, password] = [url.username(), url.password().unwrap_or_default()].map(|text| {
        percent_decode_str(text)
            .decode_utf8_lossy()
            .replace('\\', "\\\\")
    });
    let cores = lab.report.cores;
    format!(
        "{CONNECTOR}
         snapshot.max.threads={cores}
         name={name}
         topic.prefix={name}
         database.hostname={host}
         database.port={port}
         database.user={user}
         database.password={password}
         {settings}"
    )
}
