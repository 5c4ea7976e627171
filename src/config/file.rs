//! The file as it is written, and its defaults. The comments on the fields are what editors show.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::document::DocumentSection;
use super::error::{Problem, refuse_if};
use super::load::Loader;
use super::registry::RegistrySection;
use super::route::{self, RouteSection};
use super::table_section::TableSection;
use super::target::TargetSection;
use super::values::{
    Brokers, KafkaName, Listen, Namespace, NonEmpty, Parsed, Period, Retention, Sql,
};
use super::{
    Config, Form, Format, HttpConfig, KafkaConfig, OnBadRow, OnTableError, PasswordSource, Secret,
    Shape, SourceConfig, StreamConfig, TableName, TablePattern, TimePrecision, Types, properties,
};

const DEFAULT_STATE_DIR: &str = "state";
const DEFAULT_KEEP_WHOLE: Duration = Duration::from_secs(7 * 24 * 3600);
const DEFAULT_LOAD_SLICE: Duration = Duration::from_secs(5 * 60);
const MAX_CONNECTIONS: usize = 64;
const DEFAULT_LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9187));
/// Leaves room in a topic's name for a schema and a table of 63 bytes each.
const LONGEST_NAME: usize = 100;

/// One Strandline connector. `${VAR}` and `${VAR:-default}` expand in strings.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Strandline configuration")]
pub(super) struct ConfigFile {
    /// The prefix of every topic, and the connector's identity in Kafka.
    name: Parsed<KafkaName<LONGEST_NAME>>,
    /// The pause between cycles. Default: "1s", or 4 times the last read if that is longer.
    interval: Option<Parsed<Period>>,
    /// The directory of the mirror, a cache that Kafka can rebuild. Default: $STRANDLINE_STATE_DIR,
    /// else "state".
    state_dir: Option<Parsed<NonEmpty>>,
    /// How records are written. Default: "avro".
    format: Option<Format>,
    /// What a record's value holds. Default: "envelope".
    shape: Option<Shape>,
    /// How the database's types are published. Default: "avro".
    types: Option<Types>,
    /// The unit of published times and timestamps. Default: "micros".
    time_precision: Option<TimePrecision>,
    /// The namespace of Avro records, in place of `name`.
    namespace: Option<Parsed<Namespace>>,
    /// The HMAC key for the columns listed under `hash`.
    mask_key: Option<String>,
    /// What to do with a row that cannot be encoded. Default: "stop".
    on_bad_row: Option<OnBadRow>,
    /// What to do with a table that cannot be planned, read or registered. Default: "stop".
    on_table_error: Option<OnTableError>,
    /// The database to read.
    source: SourceSection,
    /// A second database. With it the connector is two-way: each side gets the other's changes.
    peer: Option<super::sync::PeerSection>,
    /// The Kafka cluster to publish to.
    kafka: KafkaSection,
    /// The Confluent-compatible schema registry. Only Avro needs one.
    registry: Option<RegistrySection>,
    /// Serves /metrics, /healthz, /readyz and /status. Without this section nothing listens.
    http: Option<HttpSection>,
    /// What to publish.
    table: Option<Vec<TableSection>>,
    /// Topics that carry several related tables in order.
    stream: Option<Vec<StreamSection>>,
    /// Messages that hold a row with its details and its headers.
    document: Option<Vec<DocumentSection>>,
    /// How `apply` signs in to an HTTP target, and signs what it sends.
    target: Option<TargetSection>,
    /// The requests with which `apply` writes tables to an HTTP target. Without any, it is a webhook.
    route: Option<Vec<RouteSection>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Source")]
struct SourceSection {
    /// A mysql://, mariadb:// or sqlserver:// URL; or a libpq URL or key=value string, which PG*
    /// variables complete.
    url: Parsed<NonEmpty>,
    /// A file that holds the password. It is read again at every connect.
    password_file: Option<String>,
    /// A shell command that prints the password, such as a cloud's token. It is run at every
    /// connect.
    password_command: Option<String>,
    /// A query for one boolean, asked inside the snapshot. False skips the cycle.
    ready: Option<Parsed<Sql>>,
    /// A table (name text, enabled boolean, settings jsonb) of more table entries, read every
    /// cycle.
    config_table: Option<Parsed<TableName>>,
    /// How many connections share the snapshot of a load, a sweep or `verify`. Default: 1.
    #[schemars(range(min = 1, max = 64))]
    connections: Option<usize>,
    /// The longest that a load or a resync holds one snapshot. A longer one goes on in slices.
    /// Default: "5m".
    load_slice: Option<Parsed<Period>>,
    /// Method "log" on PostgreSQL: the publication that has the tables. Default: "strandline".
    publication: Option<Parsed<NonEmpty>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Kafka")]
struct KafkaSection {
    /// host:port of one or more brokers, with commas between.
    brokers: Parsed<Brokers>,
    /// The partitions of each table's topic that the connector creates. Default: 1.
    #[schemars(range(min = 1))]
    partitions: Option<i32>,
    /// The replicas of each topic that the connector creates. Default: the broker's.
    #[schemars(range(min = 1, max = 32767))]
    replication_factor: Option<i32>,
    /// How long every event is kept before compaction, or "forever". Default: "7d".
    keep_whole: Option<Parsed<Retention>>,
    /// Whether the connector creates missing topics. Default: true.
    create_topics: Option<bool>,
    /// The most events in one Kafka transaction. Default: bounded by time only.
    #[schemars(range(min = 1))]
    max_transaction_events: Option<u64>,
    /// Signs in to Amazon MSK in this region, with the AWS credentials of the environment.
    msk_iam_region: Option<String>,
    /// librdkafka's properties. Those that would break a promise are refused.
    properties: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Http")]
struct HttpSection {
    /// The IP address and port. Default: "127.0.0.1:9187".
    listen: Option<Parsed<Listen>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Stream")]
struct StreamSection {
    /// The topic that the tables share.
    topic: Parsed<KafkaName>,
    /// Names or patterns of configured tables. The first is the header.
    tables: Vec<Parsed<TablePattern>>,
    /// With more than 1, every table needs a NOT NULL reference to the header. Default: 1.
    #[schemars(range(min = 1))]
    partitions: Option<i32>,
}

impl ConfigFile {
    pub(super) fn into_config(self, loader: &Loader) -> Result<Config, Problem> {
        let directory = loader.directory();
        let state_dir = self.state_dir.map(|Parsed(NonEmpty(path))| path);
        let state_dir =
            state_dir.or_else(|| given((loader.variables)("STRANDLINE_STATE_DIR").ok()));
        let form = Form {
            format: self.format.unwrap_or_default(),
            shape: self.shape.unwrap_or_default(),
        };
        refuse_if(
            form.format == Format::Avro && self.registry.is_none(),
            "registry",
            "is missing, and Avro needs one; add [registry] with its `url`, or set format = \
             \"json\"",
        )?;
        let source = within("source", self.source.into_config(directory))?;
        let peer = self.peer.map(|it| it.into_config(directory));
        let peer = within("peer", peer.transpose())?;
        let kafka = within("kafka", self.kafka.into_config(loader))?;
        let registry = self.registry.map(|it| it.into_config(directory));
        let mut registry = within("registry", registry.transpose())?;
        if form.format == Format::Json {
            registry = None;
        }
        let target = self.target.map(|it| it.into_config(directory));
        let routes = each("route", self.route, RouteSection::into_config)?;
        route::check_apart(&routes)?;
        let tables = each("table", self.table, TableSection::into_config)?;
        let documents = each("document", self.document, |it| it.into_config(&tables))?;
        let Parsed(KafkaName(name)) = self.name;
        Ok(Config {
            name,
            interval: self.interval.map(|Parsed(Period(interval))| interval),
            state_dir: directory.join(state_dir.as_deref().unwrap_or(DEFAULT_STATE_DIR)),
            form,
            types: self.types.unwrap_or_default(),
            time_precision: self.time_precision.unwrap_or_default(),
            namespace: self.namespace.map(|Parsed(Namespace(namespace))| namespace),
            mask_key: given(self.mask_key).map(Secret::from),
            on_bad_row: self.on_bad_row.unwrap_or_default(),
            on_table_error: self.on_table_error.unwrap_or_default(),
            source,
            default_schema: None,
            peer,
            side: super::Side::default(),
            source_default_schema: None,
            agreement: None,
            has_source: true,
            kafka,
            registry,
            http: self.http.map(|http| HttpConfig {
                listen: http.listen.map_or(DEFAULT_LISTEN, |Parsed(Listen(at))| at),
            }),
            tables,
            documents,
            streams: each("stream", self.stream, StreamSection::into_config)?,
            target: Ok(within("target", target.transpose())?.unwrap_or_default()),
            routes,
        })
    }
}

impl SourceSection {
    fn into_config(self, directory: &Path) -> Result<SourceConfig, Problem> {
        let Parsed(NonEmpty(url)) = self.url;
        let password = password_source(self.password_file, self.password_command, directory)?;
        refuse_if(
            self.connections > Some(MAX_CONNECTIONS),
            "connections",
            &format!(
                "is more than {MAX_CONNECTIONS}; write at most the number of the server's cores"
            ),
        )?;
        let load_slice = self.load_slice.map(|Parsed(Period(slice))| slice);
        Ok(SourceConfig {
            url: url.into(),
            password,
            ready: self.ready.map(|Parsed(Sql(query))| query),
            config_table: self.config_table.map(|table| table.0),
            connections: self.connections.unwrap_or(1),
            load_slice: load_slice.unwrap_or(DEFAULT_LOAD_SLICE),
            publication: match self.publication {
                Some(Parsed(NonEmpty(name))) => name,
                None => super::DEFAULT_PUBLICATION.to_owned(),
            },
        })
    }
}

impl KafkaSection {
    fn into_config(self, loader: &Loader) -> Result<KafkaConfig, Problem> {
        refuse_if(
            self.replication_factor > Some(i16::MAX.into()),
            "replication_factor",
            "is more than Kafka allows; write at most the number of brokers",
        )?;
        let Parsed(Brokers(brokers)) = self.brokers;
        let written = self.properties.unwrap_or_default();
        let mut properties = BTreeMap::new();
        let collected = properties::collect("", &written, loader, &mut properties);
        within("properties", collected)?;
        let keep_whole = self.keep_whole.map(|Parsed(Retention(time))| time);
        Ok(KafkaConfig {
            brokers,
            partitions: self.partitions.unwrap_or(1),
            replication_factor: self.replication_factor,
            keep_whole: keep_whole.unwrap_or(Some(DEFAULT_KEEP_WHOLE)),
            create_topics: self.create_topics.unwrap_or(true),
            max_transaction_events: self.max_transaction_events,
            msk_iam_region: given(self.msk_iam_region).map(|region| region.trim().to_lowercase()),
            properties,
        })
    }
}

impl StreamSection {
    fn into_config(self) -> Result<StreamConfig, Problem> {
        let tables: Vec<TablePattern> = self.tables.into_iter().map(|table| table.0).collect();
        let partitions = self.partitions.unwrap_or(1);
        let header = tables.first();
        let cause = "is empty; name the header, then its details";
        refuse_if(header.is_none(), "tables", cause)?;
        refuse_if(
            partitions > 1 && header.and_then(TablePattern::exact).is_none(),
            "tables",
            "the header's key chooses among several partitions; put its exact name first",
        )?;
        let Parsed(KafkaName(topic)) = self.topic;
        Ok(StreamConfig {
            topic,
            tables,
            partitions,
        })
    }
}

pub(super) fn password_source(
    file: Option<String>,
    command: Option<String>,
    directory: &Path,
) -> Result<Option<PasswordSource>, Problem> {
    let file = path(file, directory).map(PasswordSource::File);
    let command = given(command).map(|command| PasswordSource::Command(command.into()));
    refuse_if(
        file.is_some() && command.is_some(),
        "password_command",
        "cannot be used with `password_file`; keep one of the two",
    )?;
    Ok(file.or(command))
}

/// An empty credential or path counts as none, so that `${VAR:-}` makes it optional.
pub(super) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

pub(super) fn path(text: Option<String>, directory: &Path) -> Option<PathBuf> {
    given(text).map(|text| directory.join(text.trim()))
}

pub(super) fn within<T>(key: &str, outcome: Result<T, Problem>) -> Result<T, Problem> {
    outcome.map_err(|problem| problem.under(key))
}

/// Checks each section of the list under `key`.
pub(super) fn each<Written, Checked>(
    key: &str,
    sections: Option<Vec<Written>>,
    check: impl Fn(Written) -> Result<Checked, Problem>,
) -> Result<Vec<Checked>, Problem> {
    let check_one = |(index, section)| check(section).map_err(|it| it.in_list(key, index));
    let sections = sections.into_iter().flatten();
    sections.enumerate().map(check_one).collect()
}
