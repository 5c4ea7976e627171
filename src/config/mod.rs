//! The connector's settings, read from a TOML file and from rows of `config_table`.
//!
//! Invariant: every key that was written takes effect, and no message shows a secret.
//! A key that is unknown, that does not apply or that contradicts another is refused here, so the
//! rest of the program needs to check a [`Config`] only against the servers.
//!
//! `document` turns text into a tree, `decode` fills the types of `file` and `table_entry` from it,
//! and those become the checked types below. `rules` then compares the sections with each other.

mod decode;
mod document;
mod error;
mod expand;
mod file;
mod layer;
mod names;
mod properties;
mod registry;
mod rules;
mod sync;
mod table;
mod table_entry;
#[cfg(test)]
mod tests;
mod url;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use document::Document;
pub(crate) use error::{ConfigError, nearest};
use expand::Environment;
pub(crate) use names::{ColumnName, TableName, TablePattern, ident};
use properties::PropertyCheck;
pub(crate) use rules::Taken;
pub(crate) use sync::{ConflictRule, Direction, PeerConfig, Side};
pub(crate) use table::{Deletes, KeySpec, MaxDeletes, Method, ReferenceConfig, StampUnit, Sweep, TableConfig};
pub(crate) use url::{RedactedUrl, redact_registry_url};
pub(crate) use values::Secret;

/// One connector. `docs/configuration.md` gives the meaning of each field.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Config {
    pub(crate) name: String,
    pub(crate) interval: Option<Duration>,
    pub(crate) state_dir: PathBuf,
    pub(crate) form: Form,
    pub(crate) types: Types,
    pub(crate) time_precision: TimePrecision,
    pub(crate) namespace: Option<String>,
    pub(crate) mask_key: Option<Secret>,
    pub(crate) on_bad_row: OnBadRow,
    pub(crate) on_table_error: OnTableError,
    pub(crate) source: SourceConfig,
    /// What the source has in place of the schema `public`, if it has none.
    pub(crate) default_schema: Option<String>,
    /// It makes the connector two-way.
    pub(crate) peer: Option<PeerConfig>,
    /// The database that `source` names, and for the peer what the source has as its `default_schema`.
    pub(crate) side: Side,
    pub(crate) source_default_schema: Option<String>,
    /// False for a subscriber's own file.
    pub(crate) has_source: bool,
    pub(crate) kafka: KafkaConfig,
    /// `None` with JSON, which needs none.
    pub(crate) registry: Option<RegistryConfig>,
    pub(crate) http: Option<HttpConfig>,
    pub(crate) tables: Vec<TableConfig>,
    pub(crate) streams: Vec<StreamConfig>,
}

/// What records look like in Kafka. The checkpoint holds it, so its fields are a format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Form {
    pub(crate) format: Format,
    pub(crate) shape: Shape,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Format {
    /// Avro, with its schemas in a registry.
    #[default]
    Avro,
    /// JSON without schemas, which needs no registry.
    Json,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Shape {
    /// Debezium's envelope, with the row before and after.
    #[default]
    Envelope,
    /// The value is the row, and a delete is a tombstone.
    Flat,
}

impl std::fmt::Display for Form {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "format = {} and shape = {}", json!(self.format), json!(self.shape))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Types {
    /// Avro's logical types.
    #[default]
    Avro,
    /// Debezium's default mapping of the database's built-in types.
    Debezium,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TimePrecision {
    /// Microseconds, as the databases store them.
    #[default]
    Micros,
    /// Milliseconds, for readers that know nothing finer.
    Millis,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OnBadRow {
    /// Fail the cycle and publish nothing.
    #[default]
    Stop,
    /// Report the row on the dead-letter topic, and try it again when it changes.
    DeadLetter,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OnTableError {
    /// Publish nothing of any table.
    #[default]
    Stop,
    /// Hold that table and those that refer to it, go on with the others, and try it again.
    Hold,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SourceConfig {
    pub(crate) url: Secret,
    pub(crate) password: Option<PasswordSource>,
    pub(crate) ready: Option<String>,
    pub(crate) config_table: Option<TableName>,
    pub(crate) connections: usize,
    pub(crate) load_slice: Duration,
}

/// It is asked at every connect, and goes before any password in a database's URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PasswordSource {
    File(PathBuf),
    /// For the shell. It prints the password.
    Command(Secret),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct KafkaConfig {
    pub(crate) brokers: String,
    pub(crate) partitions: i32,
    pub(crate) replication_factor: Option<i32>,
    /// `None` is for ever.
    pub(crate) keep_whole: Option<Duration>,
    pub(crate) create_topics: bool,
    pub(crate) max_transaction_events: Option<u64>,
    pub(crate) msk_iam_region: Option<String>,
    pub(crate) properties: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RegistryConfig {
    /// Without credentials or a trailing slash, so it is safe to show and to append to.
    pub(crate) url: String,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<Secret>,
    pub(crate) token: Option<Secret>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) headers: BTreeMap<String, Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) client_certificate: Option<ClientCertificate>,
    pub(crate) auto_register: bool,
}

/// Two PEM files, which may be the same one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClientCertificate {
    pub(crate) cert_file: PathBuf,
    pub(crate) key_file: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HttpConfig {
    pub(crate) listen: SocketAddr,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StreamConfig {
    pub(crate) topic: String,
    /// Never empty. The first is the header, and is exact if there are several partitions.
    pub(crate) tables: Vec<TablePattern>,
    pub(crate) partitions: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Publisher,
    Subscriber,
}

/// What a file's meaning depends on, besides its text.
struct Context<'a> {
    /// Where relative paths start.
    directory: &'a Path,
    environment: Environment<'a>,
    check_property: PropertyCheck,
}

impl Config {
    /// Reads and checks the file at `path`.
    pub(crate) fn load(path: &Path, check_property: PropertyCheck) -> Result<Self, ConfigError> {
        Self::parse_in(&document::read(path)?, path, &|name| std::env::var(name), check_property)
    }

    /// For a command that never asks the source. What only a publisher needs is not read, and need not be there.
    /// Of the tables, only the names are known.
    pub(crate) fn load_for_subscriber(path: &Path, check_property: PropertyCheck) -> Result<Self, ConfigError> {
        let environment = &|name: &str| std::env::var(name);
        Self::parse_as(&document::read(path)?, path, environment, check_property, Role::Subscriber)
    }

    /// Checks `text` that the program wrote itself, without asking the Kafka client about its properties.
    /// `path` names it in messages, and relative paths start in its directory.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::parse_in(text, path, &|name| std::env::var(name), |_, _| Ok(()))
    }

    /// Gives the names that are in the default schema to `default_schema`.
    pub(crate) fn in_default_schema(self, default_schema: Option<String>) -> Self {
        self.moved(names::DEFAULT_SCHEMA, default_schema)
    }

    fn moved(mut self, from: &str, default_schema: Option<String>) -> Self {
        let to = default_schema.as_deref();
        self.tables = self.tables.into_iter().map(|table| table.moved(from, to)).collect();
        self.source.config_table = self.source.config_table.map(|table| table.moved(from, to));
        for pattern in self.streams.iter_mut().flat_map(|stream| &mut stream.tables) {
            *pattern = pattern.moved(from, to);
        }
        Self { default_schema, ..self }
    }

    /// The rules between sections, for a configuration that has been changed since it was read.
    pub(crate) fn check_again(&self) -> Result<(), String> {
        self.check().map_err(|problem| problem.to_string())
    }

    /// Patterns from the command line, as the configuration would mean them.
    pub(crate) fn patterns(&self, given: &[TablePattern]) -> Vec<TablePattern> {
        given.iter().map(|pattern| pattern.in_default_schema(self.default_schema.as_deref())).collect()
    }

    fn parse_in(
        text: &str,
        path: &Path,
        environment: Environment,
        check_property: PropertyCheck,
    ) -> Result<Self, ConfigError> {
        Self::parse_as(text, path, environment, check_property, Role::Publisher)
    }

    fn parse_as(
        text: &str,
        path: &Path,
        environment: Environment,
        check_property: PropertyCheck,
        role: Role,
    ) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let document = Document::parse(&text, path)?;
        let directory = path.parent().unwrap_or(Path::new(""));
        let context = Context { directory, environment, check_property };
        let tree = match role {
            Role::Publisher => document.expanded(environment),
            Role::Subscriber => document.expanded_for_subscriber(environment),
        };
        tree.and_then(|tree| decode::decode::<file::File>(&tree))
            .and_then(|file| file.into_config(&context))
            .and_then(|config| if role == Role::Publisher { config.check().map(|()| config) } else { Ok(config) })
            .map(|config| Self { has_source: document.has("source"), ..config })
            .map_err(|problem| document.locate(&problem, environment))
    }
}

/// The JSON Schema of the file, for editors.
pub(crate) fn json_schema() -> serde_json::Value {
    // Draft 7 is the newest that the TOML language servers understand.
    let settings = schemars::generate::SchemaSettings::draft07();
    let generator = settings.into_generator();
    generator.into_root_schema_for::<file::File>().to_value()
}
