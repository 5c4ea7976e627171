//! What to publish of a table, and how its changes are found.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::decode::decode;
use super::layer::Layer;
use super::names::{TableName, TablePattern};
use super::peer_names::PeerNames;
use super::sync::TableSync;
use super::table_section::TableSection;
use super::values::Period;

/// One `[[table]]` entry. Columns have their exact names in the catalog.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableConfig {
    pub(crate) name: TablePattern,
    pub(crate) except: Vec<TablePattern>,
    pub(crate) method: Method,
    pub(crate) key: Option<KeySpec>,
    pub(crate) query: Option<String>,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) exclude: Vec<String>,
    pub(crate) ignore: Vec<String>,
    pub(crate) hash: Vec<String>,
    pub(crate) as_text: Vec<String>,
    /// The key `where`.
    pub(crate) filter: Option<String>,
    /// `None` where the key is not written.
    pub(crate) unsafe_reads: Option<bool>,
    pub(crate) deletes: Deletes,
    pub(crate) max_deletes: Option<MaxDeletes>,
    pub(crate) every: Option<Duration>,
    pub(crate) topic: Option<String>,
    /// `None` where the key is not written.
    pub(crate) publish: Option<bool>,
    pub(crate) references: Vec<ReferenceConfig>,
    pub(crate) sync: TableSync,
    pub(crate) layer: Layer,
}

impl TableConfig {
    /// An entry that has only a name.
    pub(crate) fn bare(name: &TableName) -> Self {
        Self {
            name: name.into(),
            except: Vec::new(),
            method: Method::Snapshot,
            key: None,
            query: None,
            columns: None,
            exclude: Vec::new(),
            ignore: Vec::new(),
            hash: Vec::new(),
            as_text: Vec::new(),
            filter: None,
            unsafe_reads: None,
            deletes: Deletes::default(),
            max_deletes: None,
            every: None,
            topic: None,
            publish: None,
            references: Vec::new(),
            sync: TableSync::default(),
            layer: Layer::default(),
        }
    }

    /// Its rows are kept only for the documents that include them.
    pub(crate) fn is_private(&self) -> bool {
        self.publish == Some(false)
    }

    /// Reads a row of `config_table`. `${VAR}` stays as it is: whoever writes that table must not
    /// learn our environment. [`Config::tables_of_rows`](super::Config::tables_of_rows) adds the
    /// rules that depend on the rest of the configuration.
    pub(crate) fn from_row(name: &str, settings: &Value) -> Result<Self, String> {
        let mut entry = match settings {
            Value::Null => serde_json::Map::new(),
            Value::Object(settings) => settings.clone(),
            _ => return Err(r#"settings: expected a JSON object, such as {"key": ["id"]}"#.into()),
        };
        if entry.insert("name".to_owned(), name.into()).is_some() {
            return Err("name: belongs in the column `name`; remove it from the settings".into());
        }
        let table = decode(&Value::Object(entry)).and_then(TableSection::into_config);
        table.map_err(|problem| problem.to_string())
    }

    /// Whether `name` matches the table, and `except` does not.
    pub(crate) fn selects(&self, table: &TableName) -> bool {
        self.name.matches(table) && !self.except.iter().any(|it| it.matches(table))
    }

    /// The column that says when a row was changed.
    pub(crate) fn modified(&self) -> Option<&String> {
        match &self.method {
            Method::Timestamp { modified, .. } => Some(modified),
            _ => self.sync.modified.as_ref(),
        }
    }

    pub(super) fn is_outbox(&self) -> bool {
        matches!(self.method, Method::Outbox { .. })
    }

    /// As [`TableName::moved`], for each table that the entry names.
    pub(super) fn rename_schema(&mut self, from: &str, to: Option<&str>) {
        for pattern in self.except.iter_mut().chain([&mut self.name]) {
            *pattern = pattern.moved(from, to);
        }
        let headers = self.references.iter_mut().map(|it| &mut it.table);
        for table in headers.chain(&mut self.sync.names.table) {
            *table = table.moved(from, to);
        }
    }

    /// Gives each setting that names one of the table's columns the name that it has under `names`.
    pub(crate) fn rename_columns(&mut self, names: &PeerNames) {
        if let Some(KeySpec::Columns(key)) = &mut self.key {
            names.rename(key);
        }
        if let Method::Timestamp { modified: it, .. } | Method::Flag { column: it, .. } =
            &mut self.method
        {
            names.rename([it]);
        }
        names.rename(self.columns.iter_mut().flatten());
        names.rename(&mut self.exclude);
        names.rename(&mut self.ignore);
        names.rename(&mut self.as_text);
        names.rename(&mut self.layer.reveal);
        names.rename(&mut self.sync.additive);
        names.rename(&mut self.sync.modified);
        names.rename(self.references.iter_mut().flat_map(|it| &mut it.columns));
    }

    /// `None` for a pattern.
    pub(super) fn name_on_peer(&self) -> Option<&TableName> {
        self.sync.names.table.as_ref().or(self.name.exact())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Snapshot,
    /// `snapshot` with `skip_quiet`.
    SkipQuiet {
        sweep: Sweep,
    },
    Timestamp {
        modified: String,
        unit: Option<StampUnit>,
        skew_margin: Duration,
        timezone: Option<String>,
        sweep: Sweep,
    },
    Tracker {
        sweep: Sweep,
    },
    Log {
        sweep: Sweep,
    },
    Flag {
        column: String,
        pending: String,
        done: String,
        sweep: Sweep,
    },
    Outbox {
        order_by: String,
    },
    /// A document's, which no entry names: its members' changes.
    Document {
        sweep: Sweep,
        least_time: Duration,
    },
}

impl Method {
    /// The method as the configuration spells it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Snapshot | Self::SkipQuiet { .. } => "snapshot",
            Self::Timestamp { .. } => "timestamp",
            Self::Tracker { .. } => "tracker",
            Self::Log { .. } => "log",
            Self::Flag { .. } => "flag",
            Self::Outbox { .. } => "outbox",
            Self::Document { .. } => "document",
        }
    }

    pub(super) fn reads_every_row(&self) -> bool {
        matches!(self, Self::Snapshot | Self::SkipQuiet { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
pub(crate) enum StampUnit {
    /// Seconds since 1970.
    #[serde(rename = "s")]
    Seconds,
    /// Milliseconds since 1970.
    #[serde(rename = "ms")]
    Millis,
}

/// When every row is compared, to find what a method cannot see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Sweep {
    #[default]
    Auto,
    Every(Duration),
    Never,
}

impl FromStr for Sweep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = [("auto", Self::Auto), ("never", Self::Never)];
        Period::or_word(text, &words, Self::Every)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum KeySpec {
    Columns(Vec<String>),
    /// Whole rows, with their copies counted.
    All,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Deletes {
    /// A row that has gone gives a delete.
    #[default]
    Publish,
    /// A row that has gone stays in the topic as it was.
    Skip,
}

/// The most rows that one cycle may delete.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum MaxDeletes {
    Count(u64),
    /// From 0 to 100.
    Percent(f64),
}

impl FromStr for MaxDeletes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(count) = text.trim().parse() {
            return Ok(Self::Count(count));
        }
        match text.trim().strip_suffix('%').map(|it| it.trim().parse()) {
            Some(Ok(share @ 0.0..=100.0)) => Ok(Self::Percent(share)),
            _ => Err(format!(
                "{text:?} is not a limit; write a count, as in 1000, or a share from \"0%\" to \
                 \"100%\""
            )),
        }
    }
}

impl fmt::Display for MaxDeletes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

/// A foreign key that the catalog lacks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ReferenceConfig {
    pub(crate) columns: Vec<String>,
    pub(crate) table: TableName,
    /// `None` is the key of `table`.
    pub(crate) to: Option<Vec<String>>,
}
