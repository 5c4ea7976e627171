//! One table, ready to be read and published: its columns, encoders, schemas and fingerprint.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Attribute, Catalog, Relation};
use super::draft::Draft;
use super::fingerprint::Facts;
use super::{Entry, keys, tracker};
use crate::config::{Config, Method, TableConfig, TableName, Types, ident};
use crate::error::{Kind, Result};
use crate::event::json::Decoder;
use crate::event::layout::Layout;
use crate::event::row::{Identity, RowEncoder};
use crate::event::schema::{self, FieldSpec};
use crate::event::types::{Mapping, PgType};
use crate::event::value::Mask;
use crate::event::{key, names};

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) pg_type: PgType,
    pub(crate) mapping: Mapping,
}

/// An Avro schema, with the subject that it is registered under.
#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) subject: String,
    pub(crate) text: String,
    pub(crate) hash: u64,
    pub(crate) layout: Arc<Layout>,
}

/// How a detail finds its header's partition.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) header: TableName,
    /// The positions in the detail's key that hold the header's key.
    pub(crate) key_fields: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) name: TableName,
    /// The name as users write it. It names the table in headers, counts, checkpoints and the mirror.
    pub(crate) label: String,
    pub(crate) entry: Entry,
    pub(crate) row: RowFormat,
    pub(crate) source: Origin,
    pub(crate) output: Output,
    pub(crate) related: Related,
}

/// What a row is made of. For the diff, and for whoever writes or reads its bytes.
#[derive(Debug)]
pub(crate) struct RowFormat {
    pub(crate) columns: Vec<Column>,
    pub(crate) identity: Identity,
    /// The fields whose change alone is no event.
    pub(crate) ignored: Vec<usize>,
}

/// Where the rows come from. For the methods and the database.
#[derive(Debug)]
pub(crate) struct Origin {
    /// `None` for a query. Its members are those whose rows this table publishes.
    pub(crate) relation: Option<Relation>,
    /// Some of its children by inheritance are published as tables of their own, so a read must leave them out.
    pub(crate) has_children_apart: bool,
    pub(crate) stamp: Option<PgType>,
    pub(crate) flag: Option<PgType>,
    pub(crate) tracker: Option<tracker::Tracker>,
    /// A unique index covers the key.
    pub(crate) unique: bool,
    /// Its rows change only by being written, or with its fingerprint; and we may ask which were written.
    pub(crate) plain: bool,
    /// Differs whenever published rows may have changed without being written.
    pub(crate) fingerprint: u64,
}

/// Where the events go. For publishing and recovery.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) topic: String,
    pub(crate) key: Schema,
    pub(crate) value: Schema,
    /// The number of partitions of its stream, if it is in one.
    pub(crate) stream: Option<i32>,
    pub(crate) route: Option<Route>,
    /// A row can change its key by moving to another header.
    pub(crate) movable: bool,
}

/// What the table shares with those that it refers to or that refer to it. For deciding when to read.
#[derive(Debug)]
pub(crate) struct Related {
    /// The longest `every` among them.
    pub(crate) every: Option<Duration>,
    /// The same for all tables that are related, directly or not.
    pub(crate) family: usize,
    pub(crate) referenced: bool,
}

impl Table {
    pub(super) fn new(config: &Config, catalog: &Catalog, draft: &Draft) -> Result<Self> {
        let build = || {
            let stamp = check_method(catalog, draft)?;
            draft.relation.map_or(Ok(()), |relation| check_privileges(catalog, draft, relation))?;
            Self::assemble(config, catalog, draft, stamp)
        };
        build().map_err(|error| error.about(&draft.name))
    }

    fn assemble(config: &Config, catalog: &Catalog, draft: &Draft, stamp: Option<PgType>) -> Result<Self> {
        let settings = draft.settings();
        let mask = config.mask_key.as_ref().map(|key| Mask::new(key.expose()));
        let columns: Vec<_> = draft
            .published
            .iter()
            .map(|attribute| column(config, settings, mask.as_ref(), catalog, attribute))
            .collect();
        let positions = |names: &[String]| -> Vec<_> { names.iter().filter_map(|name| draft.position(name)).collect() };
        let key_names = draft.key.as_deref().unwrap_or_default();
        let identity = draft.key.as_deref().map_or(Identity::WholeRow, |key| Identity::Columns(positions(key)));
        let topic = draft.stream.map(|stream| stream.topic.clone()).or(settings.topic.clone());
        let topic = topic.unwrap_or_else(|| names::topic(&config.name, &draft.name));
        let [key, value] = schemas(config, draft, &columns, &identity, &topic)?;
        let covers_key = |index: &Vec<String>| index.iter().all(|column| key_names.contains(column));

        let relation = draft.relation.map(|relation| {
            let mut own = relation.clone();
            own.members.retain(|member| !draft.published_apart.contains(&member.oid));
            own
        });
        let facts = Facts {
            settings,
            schemas: [&key.text, &value.text],
            members: relation.as_ref().map_or(&[], |relation| &relation.members),
            attributes: draft.attributes,
            mask: mask.filter(|_| !settings.hash.is_empty()).map(|mask| mask.hex(b"fingerprint")),
        };
        let fingerprint = facts.hash(catalog);

        let mut table = Self {
            name: draft.name.clone(),
            label: draft.name.to_string(),
            entry: draft.entry.clone(),
            source: Origin {
                has_children_apart: !draft.published_apart.is_empty(),
                unique: relation
                    .as_ref()
                    .is_some_and(|relation| !relation.has_children() && relation.unique.iter().any(covers_key)),
                plain: draft.relation.is_some_and(|relation| relation.is_stored() && relation.selectable)
                    && settings.filter.is_none(),
                flag: match &settings.method {
                    Method::Flag { column, .. } => Some(catalog.pg_type(draft.attribute(column, "flag")?)),
                    _ => None,
                },
                tracker: None,
                relation,
                stamp,
                fingerprint,
            },
            output: Output {
                stream: draft.stream.map(|stream| stream.partitions),
                route: draft.route.as_ref().map(|(header, columns)| Route {
                    header: header.clone(),
                    key_fields: columns.iter().filter_map(|column| key.layout.position(column)).collect(),
                }),
                movable: draft.movable,
                topic,
                key,
                value,
            },
            row: RowFormat { columns, identity, ignored: positions(&settings.ignore) },
            related: Related { every: settings.every, family: 0, referenced: false },
        };
        // An outbox's rows are told apart by their id alone, which is text.
        if !matches!(settings.method, Method::Outbox { .. }) {
            table.key_columns().try_for_each(keys::check)?;
        }
        if matches!(settings.method, Method::Tracker { .. }) {
            table.source.tracker = Some(tracker::Tracker::new(&config.name, &table, catalog));
        }
        Ok(table)
    }

    pub(crate) fn settings(&self) -> &TableConfig {
        &self.entry.settings
    }

    /// The positions of the key's columns; none for whole rows.
    pub(crate) fn key_fields(&self) -> &[usize] {
        match &self.row.identity {
            Identity::Columns(fields) => fields,
            Identity::WholeRow => &[],
        }
    }

    pub(crate) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key_fields().iter().map(|&field| &self.row.columns[field])
    }

    /// An outbox's (subject, schema) for the key and the value of a topic: `aggregateid` and `payload`, bare.
    pub(crate) fn outbox_schemas(&self, topic: &str) -> [(String, String); 2] {
        let [key, payload] = [2, 3].map(|field| &self.row.columns[field].mapping.avro);
        [
            (format!("{topic}-key"), key.to_string()),
            (format!("{topic}-value"), serde_json::json!(["null", payload]).to_string()),
        ]
    }

    /// An encoder for rows that hold these fields.
    pub(crate) fn encoder(&self, fields: impl Iterator<Item = usize>) -> RowEncoder<'_> {
        RowEncoder::new(
            &self.output.value.layout,
            &self.row.identity,
            fields.map(|field| (field, &self.row.columns[field].mapping.codec)).collect(),
        )
    }

    /// A sort key as JSON, for messages.
    pub(crate) fn show_key(&self, sort_key: &[u8]) -> String {
        let mut datum = Vec::new();
        let shown = key::to_avro(&mut datum, &self.output.key.layout, sort_key)
            .and_then(|()| Decoder::new(&self.output.key.text).ok()?.decode(&datum).ok());
        shown.map_or_else(|| hex::encode(sort_key), |json| json.to_string())
    }
}

fn column(
    config: &Config,
    settings: &TableConfig,
    mask: Option<&Mask>,
    catalog: &Catalog,
    attribute: &Attribute,
) -> Column {
    let (name, pg_type) = (attribute.name.clone(), catalog.pg_type(attribute));
    let routes_outbox =
        matches!(settings.method, Method::Outbox { .. }) && ["id", "aggregatetype"].contains(&name.as_str());
    let mapping = match mask.filter(|_| settings.hash.contains(&name)) {
        Some(mask) => Mapping::hashed(&pg_type, mask),
        None if routes_outbox || settings.as_text.contains(&name) => Mapping::as_text(&pg_type),
        None => Mapping::of(&pg_type, config.types, config.time_precision),
    };
    Column { name, pg_type, mapping }
}

fn schemas(
    config: &Config,
    draft: &Draft,
    columns: &[Column],
    identity: &Identity,
    topic: &str,
) -> Result<[Schema; 2]> {
    let namespace = names::namespace(config.namespace.as_ref().unwrap_or(&config.name), &draft.name);
    let field_name = |column: &str| {
        // Debezium's consumers know its names, so they are kept wherever they are distinct.
        let plain = names::underscored(column);
        let is_distinct = || columns.iter().filter(|other| names::underscored(&other.name) == plain).count() == 1;
        if plain == column || (config.types == Types::Debezium && is_distinct()) { plain } else { names::avro(column) }
    };
    let fields: Vec<_> = (columns.iter())
        .map(|column| {
            let hashed = draft.settings().hash.contains(&column.name);
            let sql_type = (!hashed).then(|| column.pg_type.declared());
            FieldSpec {
                name: field_name(&column.name),
                column: &column.name,
                avro: &column.mapping.avro,
                sql_type,
                hashed,
            }
        })
        .collect();
    let (key, value) = match identity {
        Identity::Columns(key) => (
            schema::key(&namespace, key.iter().map(|&field| &fields[field])),
            schema::envelope(&namespace, &fields, key),
        ),
        Identity::WholeRow => (schema::whole_row_key(&namespace), schema::envelope(&namespace, &fields, &[])),
    };
    let finish = |text: String, layout: fn(&str) -> Option<Layout>, suffix: &str, record: &str| -> Result<Schema> {
        let subject =
            if draft.stream.is_some() { format!("{topic}-{namespace}.{record}") } else { format!("{topic}-{suffix}") };
        let layout = layout(&text)
            .ok_or_else(|| Kind::Fatal.error("its Avro schema has a type that cannot be read back; use `as_text`"))?;
        Ok(Schema { subject, hash: xxh3_64(text.as_bytes()), text, layout: Arc::new(layout) })
    };
    Ok([finish(key, Layout::of_key, "key", "Key")?, finish(value, Layout::of_row, "value", "Envelope")?])
}

/// Checks the columns that the method works with, and returns the type of the stamp.
fn check_method(catalog: &Catalog, draft: &Draft) -> Result<Option<PgType>> {
    let method = &draft.settings().method;
    let writes = matches!(method, Method::Tracker { .. } | Method::Flag { .. } | Method::Outbox { .. });
    if writes && !draft.relation.is_some_and(|relation| relation.is_table() && relation.is_stored()) {
        return Err(
            Kind::Config.error(format!("method {} needs an ordinary table; use snapshot or timestamp", method.name()))
        );
    }
    match method {
        Method::Snapshot | Method::Tracker { .. } => Ok(None),
        Method::Flag { column, .. } => draft.attribute(column, "flag").map(|_| None),
        Method::Outbox { order_by } => draft.attribute(order_by, "order_by").map(|_| None),
        Method::Timestamp { modified, unit, .. } => {
            let stamp = catalog.pg_type(draft.attribute(modified, "modified")?);
            let remedy = match (stamp.scalar(), unit) {
                (Some("timestamptz" | "timestamp" | "date"), None) | (Some("int4" | "int8"), Some(_)) => {
                    return Ok(Some(stamp));
                }
                (Some("timestamptz" | "timestamp" | "date"), Some(_)) => "remove modified_unit, which is for integers",
                (Some("int4" | "int8"), None) => "say what it counts with modified_unit = \"s\" or \"ms\"",
                _ => "`modified` needs a timestamptz, timestamp, date or integer column",
            };
            Err(Kind::Config.error(format!("column {} is of type {}; {remedy}", ident(modified), stamp.declared())))
        }
    }
}

fn check_privileges(catalog: &Catalog, draft: &Draft, relation: &Relation) -> Result<()> {
    let (role, table) = (ident(&catalog.role), &draft.name);
    let missing = |what: String, grant: String| {
        Err(Kind::Fatal
            .error(format!("permission denied: the role {role} may not {what}; run GRANT {grant} TO {role}")))
    };
    if !relation.schema_usable {
        return missing("use its schema".into(), format!("USAGE ON SCHEMA {}", ident(&table.schema)));
    }
    let method = &draft.settings().method;
    let needs_whole_table = matches!(method, Method::Flag { .. } | Method::Outbox { .. });
    if !relation.selectable && (needs_whole_table || !draft.attributes.iter().any(|attribute| attribute.selectable)) {
        return missing("read it".into(), format!("SELECT ON {table}"));
    }
    if let Some(column) =
        draft.published.iter().find(|attribute| !attribute.selectable).map(|attribute| ident(&attribute.name))
    {
        return missing(
            format!("read column {column}, and `exclude` does not list it"),
            format!("SELECT ({column}) ON {table}"),
        );
    }
    match method {
        Method::Flag { column, .. } if !draft.attribute(column, "flag")?.updatable => {
            missing("set its flag".into(), format!("UPDATE ({}) ON {table}", ident(column)))
        }
        Method::Outbox { .. } if !relation.deletable => {
            missing("remove its published rows".into(), format!("DELETE ON {table}"))
        }
        _ if relation.row_security => Err(Kind::Fatal.error(format!(
            "row-level security would hide rows from the role {role}, and hidden rows look like deletes; \
             run ALTER ROLE {role} BYPASSRLS, or publish a view of the table"
        ))),
        _ => Ok(()),
    }
}
