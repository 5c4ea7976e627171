//! The connector's settings, read from a TOML file and from rows of `config_table`.
//!
//! Invariant: every key that was written takes effect, and no message shows a secret.
//! A key that is unknown, that does not apply or that contradicts another is refused here, so the
//! rest of the program needs to check a [`Config`] only against the servers.
//!
//! `load` turns text into a tree, `decode` fills the types of `file` and `table_section` from it,
//! and those become the types below. `entry_rules` checks one `[[table]]`, `rules` the whole.

mod decode;
mod document;
mod entry_rules;
mod error;
mod expand;
mod file;
mod layer;
mod load;
mod names;
mod peer_names;
mod properties;
mod registry;
mod route;
mod rules;
mod sync;
mod table;
mod table_section;
mod target;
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
use serde_json::{Value, json};

use crate::error::{Kind, Result};
use crate::opaque::Carried;
pub(crate) use document::{DOCUMENT_SCHEMA, DocumentConfig, MemberConfig};
use error::Problem;
pub(crate) use error::nearest;
use load::{Loader, ReadFor};
pub(crate) use names::{ColumnName, TableName, TablePattern, ident};
use peer_names::PeerNames;
use properties::PropertyCheck;
pub(crate) use route::{Endpoint, Piece, RouteConfig, Upsert};
use rules::SectionRules;
pub(crate) use sync::{ConflictRule, Direction, PeerConfig, Side};
pub(crate) use table::{
    Deletes, KeySpec, MaxDeletes, Method, ReferenceConfig, StampUnit, Sweep, TableConfig,
};
pub(crate) use target::{ClientCredentials, TargetConfig, TokenSource};
pub(crate) use url::{RedactedUrl, redact_registry_url};
pub(crate) use values::{Period, Secret};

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
    /// A peer makes the connector two-way.
    pub(crate) peer: Option<PeerConfig>,
    /// The database that `source` names.
    pub(crate) side: Side,
    /// On the peer's side, the source's `default_schema`.
    pub(crate) source_default_schema: Option<String>,
    /// What each side is planned with of the other's tables. No file has it, and only the planner
    /// knows its type.
    pub(crate) agreement: Option<Carried>,
    /// False for a subscriber's own file.
    pub(crate) has_source: bool,
    pub(crate) kafka: KafkaConfig,
    /// `None` with JSON, which needs none.
    pub(crate) registry: Option<RegistryConfig>,
    pub(crate) http: Option<HttpConfig>,
    pub(crate) tables: Vec<TableConfig>,
    pub(crate) streams: Vec<StreamConfig>,
    pub(crate) documents: Vec<DocumentConfig>,
    /// `Err` names a variable that is not set, which only a command that calls the target minds.
    pub(crate) target: Result<TargetConfig, String>,
    pub(crate) routes: Vec<RouteConfig>,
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
        let [format, shape] = [json!(self.format), json!(self.shape)];
        write!(formatter, "format = {format} and shape = {shape}")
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
    pub(crate) publication: String,
}

pub(crate) const DEFAULT_PUBLICATION: &str = "strandline";

/// Asked at every connect, a source of passwords goes before the password in a database's URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PasswordSource {
    File(PathBuf),
    /// A shell command that prints the password.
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

impl StreamConfig {
    pub(crate) fn carries(&self, table: &TableName) -> bool {
        self.tables.iter().any(|pattern| pattern.matches(table))
    }
}

impl Config {
    /// Reads and checks the file at `path`.
    pub(crate) fn load(path: &Path, check_property: PropertyCheck) -> Result<Self> {
        Loader::new(path, check_property).load(ReadFor::Publish)
    }

    /// For a command that never asks the source. What only a publisher needs is not read, and need
    /// not be there. Of the tables, only the names are known.
    pub(crate) fn load_for_subscriber(path: &Path, check_property: PropertyCheck) -> Result<Self> {
        Loader::new(path, check_property).load(ReadFor::Subscribe)
    }

    /// Checks `text` that the program wrote itself, without asking the Kafka client about its
    /// properties. `path` names the text in messages, and relative paths start in its directory.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        Loader::new(path, |_, _| Ok(())).parse(text, ReadFor::Publish)
    }

    /// Gives the names that are in the schema `public` to `schema`. Two entries may then clash.
    pub(crate) fn in_default_schema(mut self, schema: String) -> Result<Self, Problem> {
        self.rename_schema(names::DEFAULT_SCHEMA, Some(schema));
        self.check_sections()?;
        Ok(self)
    }

    fn check_sections(&self) -> Result<(), Problem> {
        SectionRules::new(self).check_file()?;
        for (index, table) in self.tables.iter().enumerate() {
            let checked = self.check_sync(table);
            checked.map_err(|it| it.in_list("table", index))?;
        }
        Ok(())
    }

    fn rename_schema(&mut self, from: &str, default_schema: Option<String>) {
        let to = default_schema.as_deref();
        for table in &mut self.tables {
            table.rename_schema(from, to);
        }
        self.source.config_table = self.source.config_table.take().map(|it| it.moved(from, to));
        for pattern in self.streams.iter_mut().flat_map(|it| &mut it.tables) {
            *pattern = pattern.moved(from, to);
        }
        for document in &mut self.documents {
            document.root.rename_schema(from, to);
        }
        self.default_schema = default_schema;
    }

    /// The tables that documents are made of. One may come several times.
    pub(crate) fn document_members(&self) -> impl Iterator<Item = &TableName> {
        self.documents.iter().flat_map(|it| it.root.tables())
    }

    /// Patterns from the command line, as the configuration would mean them.
    pub(crate) fn patterns(&self, given: &[TablePattern]) -> Vec<TablePattern> {
        let meant = |it: &TablePattern| it.in_default_schema(self.default_schema.as_deref());
        given.iter().map(meant).collect()
    }

    /// The entries in `config_table`, whose rows are given as names and settings.
    pub(crate) fn tables_of_rows<'a>(
        &self,
        config_table: &TableName,
        rows: impl IntoIterator<Item = (&'a str, &'a Value)>,
    ) -> Result<Vec<TableConfig>> {
        let mut rules = SectionRules::new(self);
        for table in &self.tables {
            // The file has been checked. Its entries only claim their names and topics here.
            _ = rules.check_table(table);
        }
        let mut tables = Vec::new();
        for (name, settings) in rows {
            let refuse =
                |cause| Kind::Held.error(format!("the row {name} of {config_table}: {cause}"));
            let mut table = TableConfig::from_row(name, settings).map_err(refuse)?;
            table.rename_schema(names::DEFAULT_SCHEMA, self.default_schema.as_deref());
            let checked = rules.check_table(&table).and(self.check_sync(&table));
            checked.map_err(|problem| refuse(problem.to_string()))?;
            tables.push(table);
        }
        Ok(tables)
    }
}

/// The JSON Schema of the file, for editors.
pub(crate) fn json_schema() -> Value {
    // Draft 7 is the newest that the TOML language servers understand.
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<file::ConfigFile>().into()
}
