//! A `[[table]]` entry as it is written. The comments on its fields are what editors show.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::decode::decode;
use super::entry_rules;
use super::error::{Problem, refuse_if};
use super::file::{each, within};
use super::layer::Layer;
use super::names::{ColumnName, TableName, TablePattern, ident};
use super::peer_names::PeerNames;
use super::sync::{ConflictRule, Direction, TableSync};
use super::table::{
    Deletes, KeySpec, MaxDeletes, Method, ReferenceConfig, StampUnit, Sweep, TableConfig,
};
use super::values::{KafkaName, NonEmpty, Parsed, Period, Sql, scalar_schema};

const DEFAULT_SKEW_MARGIN: Duration = Duration::from_secs(60);

type Columns = Vec<Parsed<ColumnName>>;

/// A table, view or query to publish, or many tables that match a pattern. An entry adds to the
/// patterns that select its table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "TableEntry")]
pub(super) struct TableSection {
    /// schema.table as in SQL; `*` matches many tables. With `query`, the name of the result.
    name: Parsed<TablePattern>,
    /// Names or patterns that the `*` in `name` leaves out.
    except: Option<Vec<Parsed<TablePattern>>>,
    /// How changes are found. Default: "snapshot".
    method: Option<MethodName>,
    /// The columns that tell rows apart, or "all" for whole rows. Default: the primary key, else a
    /// unique index on NOT NULL columns.
    #[serde(default)]
    #[schemars(schema_with = "key_schema", skip_serializing_if = "Option::is_none")]
    key: Option<Value>,
    /// A SELECT whose result is published in place of a table. Needs `key`.
    query: Option<Parsed<Sql>>,
    /// Publish only these columns.
    columns: Option<Columns>,
    /// Publish every column but these.
    exclude: Option<Columns>,
    /// Published, but a change to these alone is no event.
    ignore: Option<Columns>,
    /// Published as an HMAC under `mask_key`.
    hash: Option<Columns>,
    /// Published as they are, although another entry lists them under `exclude` or `hash`.
    reveal: Option<Columns>,
    /// Published in the database's text form.
    as_text: Option<Columns>,
    /// Publishes a table whose engine has no snapshots, such as MyISAM, without the promises of
    /// order and of one moment.
    unsafe_reads: Option<bool>,
    /// An SQL condition on rows. A row that leaves it is a delete.
    #[serde(rename = "where")]
    filter: Option<Parsed<Sql>>,
    /// With "skip", subscribers keep the rows that the table loses, as when a partition is dropped.
    /// Default: "publish".
    deletes: Option<Deletes>,
    /// Hold a cycle that would delete more than this: a count, or a share such as "50%".
    #[serde(default)]
    #[schemars(schema_with = "scalar_schema", skip_serializing_if = "Option::is_none")]
    max_deletes: Option<Parsed<MaxDeletes>>,
    /// Read this table, and those related to it, only this often, such as "10m".
    every: Option<Parsed<Period>>,
    /// The topic, in place of the default.
    topic: Option<Parsed<KafkaName>>,
    /// With false, the table is read only for documents, and subscribers do not get it. Default:
    /// true.
    publish: Option<bool>,
    /// Foreign keys that the catalog lacks.
    references: Option<Vec<ReferenceEntry>>,
    /// Method "timestamp", and any with a [peer]: the column that holds the time of a row's last
    /// change.
    modified: Option<Parsed<ColumnName>>,
    /// Method "timestamp": the unit of an integer `modified` column.
    modified_unit: Option<StampUnit>,
    /// Method "timestamp": how far a stamp may lag the database's clock. Default: "1m".
    skew_margin: Option<Parsed<Period>>,
    /// Method "timestamp": the zone of a `modified` column that has none. Default: the database's.
    timezone: Option<Parsed<NonEmpty>>,
    /// Method "snapshot": scan the table, and each partition, only when the server has counted
    /// writes to it. Default: false.
    skip_quiet: Option<bool>,
    /// Methods "timestamp", "tracker", "log" and "flag", and `skip_quiet`: how often every row is
    /// compared. "auto" (the default), a duration or "never".
    sweep: Option<Parsed<Sweep>>,
    /// Method "flag": the column that marks changed rows, and its two values.
    flag: Option<FlagEntry>,
    /// Method "outbox": the column that orders the events.
    order_by: Option<Parsed<ColumnName>>,
    /// With a [peer]: whose changes are read. Default: "both".
    direction: Option<Direction>,
    /// With a [peer]: numbers whose changes on both sides add up.
    additive: Option<Columns>,
    /// With a [peer]: which value stays where both sides have changed a column. Default: that of
    /// [peer].
    conflict: Option<ConflictRule>,
    /// With a [peer]: the table's name there. Default: `name`.
    peer_name: Option<Parsed<TableName>>,
    /// With a [peer]: its names for the columns that it names otherwise, by the source's.
    peer_columns: Option<BTreeMap<String, Parsed<ColumnName>>>,
}

fn key_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [
        { "type": "array", "items": { "type": "string" }, "minItems": 1 },
        { "const": "all" },
    ]})
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum MethodName {
    /// Compare the table with what was published.
    #[default]
    Snapshot,
    /// Read the rows whose `modified` column is recent.
    Timestamp,
    /// Read the keys that triggers have noted.
    Tracker,
    /// Read the keys that the database's log names.
    Log,
    /// Read the rows whose flag column says pending, then mark them done.
    Flag,
    /// Pass on the application's own events, then delete them.
    Outbox,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FlagEntry {
    /// The flag column. It is not published.
    column: Parsed<ColumnName>,
    /// The value that the application sets on a changed row.
    #[schemars(schema_with = "scalar_schema")]
    pending: Parsed<String>,
    /// The value that the connector sets once the row is published.
    #[schemars(schema_with = "scalar_schema")]
    done: Parsed<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReferenceEntry {
    /// The referring columns of this table.
    columns: Columns,
    /// The table that they refer to.
    table: Parsed<TableName>,
    /// The columns of that table. Default: its key.
    to: Option<Columns>,
}

impl TableSection {
    pub(super) fn into_config(mut self) -> Result<TableConfig, Problem> {
        let has_method = self.method.is_some() || self.skip_quiet.is_some();
        let has_own_columns = self.columns.is_some() && self.name.0.exact().is_some();
        let method = self.take_method()?;
        self.refuse_keys_of_other_methods(&method)?;
        let except = self.except.into_iter().flatten();
        let columns = self.columns.map(|columns| at_least_one("columns", columns));
        let list = |key, columns: Option<Columns>| distinct(key, columns.unwrap_or_default());
        let table = TableConfig {
            name: self.name.0,
            except: except.map(|name| name.0).collect(),
            method,
            key: self.key.as_ref().map(key_spec).transpose()?,
            query: self.query.map(|Parsed(Sql(query))| query),
            columns: columns.transpose()?,
            exclude: list("exclude", self.exclude)?,
            ignore: list("ignore", self.ignore)?,
            hash: list("hash", self.hash)?,
            as_text: list("as_text", self.as_text)?,
            filter: self.filter.map(|Parsed(Sql(filter))| filter),
            deletes: self.deletes.unwrap_or_default(),
            unsafe_reads: self.unsafe_reads,
            max_deletes: self.max_deletes.map(|limit| limit.0),
            every: self.every.map(|Parsed(Period(every))| every),
            topic: self.topic.map(|Parsed(KafkaName(topic))| topic),
            publish: self.publish,
            references: each("references", self.references, ReferenceEntry::into_config)?,
            sync: TableSync {
                direction: self.direction.unwrap_or_default(),
                additive: list("additive", self.additive)?,
                conflict: self.conflict,
                names: PeerNames {
                    table: self.peer_name.map(|name| name.0),
                    columns: peer_columns(self.peer_columns.unwrap_or_default())?,
                    sources_table: None,
                },
                modified: self.modified.map(|Parsed(ColumnName(column))| column),
            },
            layer: Layer {
                reveal: list("reveal", self.reveal)?,
                is_implied: false,
                has_method,
                has_own_columns,
                has_deletes: self.deletes.is_some(),
                has_direction: self.direction.is_some(),
            },
        };
        entry_rules::check(&table)?;
        Ok(table)
    }

    /// Takes out the keys that the method uses. Any that remain belong to another method.
    fn take_method(&mut self) -> Result<Method, Problem> {
        Ok(match self.method.unwrap_or_default() {
            MethodName::Snapshot => match self.skip_quiet.take() {
                Some(true) => Method::SkipQuiet {
                    sweep: self.take_sweep(),
                },
                Some(false) | None => Method::Snapshot,
            },
            MethodName::Timestamp => {
                refuse_if(
                    self.timezone.is_some() && self.modified_unit.is_some(),
                    "timezone",
                    "an integer stamp has no zone; remove `timezone` or `modified_unit`",
                )?;
                let Parsed(ColumnName(modified)) =
                    required(&mut self.modified, "modified", "\"updated_at\"")?;
                let margin = self.skew_margin.take();
                Method::Timestamp {
                    modified,
                    unit: self.modified_unit.take(),
                    skew_margin: margin
                        .map_or(DEFAULT_SKEW_MARGIN, |Parsed(Period(margin))| margin),
                    timezone: self.timezone.take().map(|Parsed(NonEmpty(zone))| zone),
                    sweep: self.take_sweep(),
                }
            }
            MethodName::Tracker => Method::Tracker {
                sweep: self.take_sweep(),
            },
            MethodName::Log => Method::Log {
                sweep: self.take_sweep(),
            },
            MethodName::Flag => {
                let example = r#"{ column = "sent", pending = false, done = true }"#;
                let flag = required(&mut self.flag, "flag", example)?;
                let Parsed(ColumnName(column)) = flag.column;
                let same =
                    "`pending` and `done` are equal, so no row would ever be done; change one";
                refuse_if(flag.pending.0 == flag.done.0, "flag", same)?;
                Method::Flag {
                    column,
                    pending: flag.pending.0,
                    done: flag.done.0,
                    sweep: self.take_sweep(),
                }
            }
            MethodName::Outbox => {
                let Parsed(ColumnName(order_by)) =
                    required(&mut self.order_by, "order_by", "\"seq\"")?;
                Method::Outbox { order_by }
            }
        })
    }

    fn take_sweep(&mut self) -> Sweep {
        self.sweep.take().map(|sweep| sweep.0).unwrap_or_default()
    }

    fn refuse_keys_of_other_methods(&self, method: &Method) -> Result<(), Problem> {
        let table = &self.name.0;
        let refuse = |is_written, key, methods| {
            let cause = format!(
                "does not apply to {table}, whose method is {}; remove it, or set `method` to \
                 {methods} in the same entry",
                method.name()
            );
            refuse_if(is_written, key, &cause)
        };
        refuse(self.modified_unit.is_some(), "modified_unit", "timestamp")?;
        refuse(self.skew_margin.is_some(), "skew_margin", "timestamp")?;
        refuse(self.timezone.is_some(), "timezone", "timestamp")?;
        refuse(self.flag.is_some(), "flag", "flag")?;
        refuse(self.order_by.is_some(), "order_by", "outbox")?;
        refuse(self.skip_quiet.is_some(), "skip_quiet", "snapshot")?;
        let swept = "timestamp, tracker, log or flag, or to snapshot with skip_quiet = true";
        refuse(self.sweep.is_some(), "sweep", swept)
    }
}

impl ReferenceEntry {
    fn into_config(self) -> Result<ReferenceConfig, Problem> {
        let columns = at_least_one("columns", self.columns)?;
        let to = self.to.map(|to| distinct("to", to)).transpose()?;
        refuse_if(
            to.as_ref().is_some_and(|to| to.len() != columns.len()),
            "to",
            "differs in length from `columns`; name one column for each",
        )?;
        Ok(ReferenceConfig {
            columns,
            table: self.table.0,
            to,
        })
    }
}

/// Takes out a key that the method needs.
fn required<T>(value: &mut Option<T>, key: &str, example: &str) -> Result<T, Problem> {
    let cause = format!("is required by this method; add it, as in {key} = {example}");
    value.take().ok_or_else(|| Problem::at(key, cause))
}

fn key_spec(written: &Value) -> Result<KeySpec, Problem> {
    match written {
        Value::String(word) if word.trim().eq_ignore_ascii_case("all") => Ok(KeySpec::All),
        Value::Array(_) => {
            at_least_one("key", within("key", decode(written))?).map(KeySpec::Columns)
        }
        _ => Err(Problem::at(
            "key",
            r#"expected a list of columns, as in ["id"], or "all""#,
        )),
    }
}

fn peer_columns(
    written: BTreeMap<String, Parsed<ColumnName>>,
) -> Result<BTreeMap<String, String>, Problem> {
    let key = "peer_columns";
    let mut columns = BTreeMap::new();
    for (name, Parsed(ColumnName(peers))) in written {
        let parsed = name.parse::<ColumnName>();
        let ColumnName(name) = parsed.map_err(|cause| Problem::at(key, cause))?;
        let cause = format!("names {} twice; remove one", ident(&name));
        refuse_if(columns.insert(name, peers).is_some(), key, &cause)?;
    }
    Ok(columns)
}

pub(super) fn at_least_one(key: &str, columns: Columns) -> Result<Vec<String>, Problem> {
    let cause = "is empty; name at least one column";
    refuse_if(columns.is_empty(), key, cause)?;
    distinct(key, columns)
}

fn distinct(key: &str, columns: Columns) -> Result<Vec<String>, Problem> {
    let mut names = Vec::new();
    for Parsed(ColumnName(name)) in columns {
        let cause = format!("names {} twice; remove one", ident(&name));
        refuse_if(names.contains(&name), key, &cause)?;
        names.push(name);
    }
    Ok(names)
}
