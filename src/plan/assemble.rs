//! Turns a draft into a table: its columns' types, its schemas and its fingerprint.
//!
//! Invariant: no key has a column whose conversion rounds, or drops a part of, the values that its type allows.

use std::sync::Arc;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Attribute, Catalog, Relation, Storage};
use super::column::{Column, Conversion};
use super::dialect::Remedy;
use super::draft::Draft;
use super::fingerprint::Facts;
use super::needs::{check_method, missing_privileges};
use super::table::{Output, Related, Route, RowFormat, Schema, Table, TableSource};
use crate::config::{Config, Deletes, Form, Format, Shape, Types, ident};
use crate::error::{Error, Kind, Result};
use crate::event::layout::Layout;
use crate::event::mask::Mask;
use crate::event::names;
use crate::event::row::Identity;
use crate::event::schema::{self, FieldSpec, TABLE_ATTRIBUTE};
use crate::event::source_block::SourceBlock;
use crate::event::wire::RowForm;

pub(super) fn table(config: &Config, catalog: &Catalog, draft: &Draft) -> Result<Table, Vec<Error>> {
    let obstacles = obstacles(config, catalog, draft);
    if !obstacles.is_empty() {
        return Err(obstacles);
    }
    build(config, catalog, draft).map_err(|problem| vec![problem])
}

/// All that keeps the draft from being read. It may be one that has problems of its own.
pub(super) fn obstacles(config: &Config, catalog: &Catalog, draft: &Draft) -> Vec<Error> {
    let mut found = Vec::from_iter(check_method(catalog, draft).err());
    if let Some(relation) = draft.relation {
        found.extend(missing_privileges(catalog, draft, relation));
        found.extend(check_storage(catalog, draft, &relation.storage).err());
    }
    // An outbox's rows are told apart by their id alone, which is text.
    if !draft.entry.needs.is_outbox {
        let mask = config.mask_key.as_ref().map(|key| Mask::new(key.expose()));
        let key = draft.key.iter().flatten().filter_map(|name| draft.position(name));
        let columns = key.map(|field| column(config, catalog, draft, mask.as_ref(), draft.published[field]));
        found.extend(columns.filter_map(|column| check_key_column(&column).err()));
    }
    found
}

fn build(config: &Config, catalog: &Catalog, draft: &Draft) -> Result<Table> {
    let method_type = check_method(catalog, draft)?;
    let mask = config.mask_key.as_ref().map(|key| Mask::new(key.expose()));
    let row = row_format(config, catalog, draft, mask.as_ref());
    let output = output(config, draft, &row, catalog.dialect.source_block(config.types))?;
    let relation = own_relation(draft);
    let facts = Facts {
        entry: draft.entry,
        schemas: [&output.key.text, &output.value.text],
        members: relation.as_ref().map_or(&[], |relation| &relation.members),
        attributes: draft.attributes.iter().map(|attribute| (attribute, catalog.data_type(attribute))).collect(),
        mask: mask.filter(|_| !draft.settings().hash.is_empty()).map(|mask| mask.hex(b"fingerprint")),
    };
    let is_readable_table = draft.relation.is_some_and(|relation| relation.is_traceable());
    let source = TableSource {
        fingerprints: facts.fingerprints(),
        has_children_apart: !draft.published_apart.is_empty(),
        unique: relation.as_ref().is_some_and(|relation| enforces_key(relation, draft)),
        plain: is_readable_table && draft.settings().filter.is_none(),
        tracker: None,
        method_type,
        relation,
    };
    let mut table = Table {
        name: draft.name.clone(),
        label: config.published_name(&draft.name).to_string(),
        entry: draft.entry.clone(),
        related: Related { every: draft.settings().every, family: 0, referenced: false },
        row,
        source,
        output,
    };
    catalog.dialect.check(&table, catalog)?;
    if config.peer.is_some() {
        super::two_way::check_table(config, &table)?;
    }
    if draft.entry.needs.tracker {
        table.source.tracker = Some(catalog.dialect.tracker(&config.name, &table, catalog));
    }
    Ok(table)
}

/// Without the children that are published apart.
fn own_relation(draft: &Draft) -> Option<Relation> {
    let mut own = draft.relation?.clone();
    own.members.retain(|member| !draft.published_apart.contains(&member.id));
    Some(own)
}

fn enforces_key(relation: &Relation, draft: &Draft) -> bool {
    let key = draft.key.as_deref().unwrap_or_default();
    let is_within_key = |index: &Vec<String>| index.iter().all(|column| key.contains(column));
    !relation.has_children() && relation.unique.iter().any(is_within_key)
}

fn check_storage(catalog: &Catalog, draft: &Draft, storage: &Storage) -> Result<()> {
    if let Some(engine) = &storage.engine_without_snapshots {
        let remedy = catalog.dialect.statement(Remedy::GiveSnapshots { table: &draft.name });
        let other_way = if draft.entry.needs.writes {
            "choose the method snapshot or timestamp, and set unsafe_reads = true"
        } else if draft.settings().unsafe_reads != Some(true) {
            "set unsafe_reads = true on it or on its pattern, to publish it without the promises of order and of one moment"
        } else {
            return Ok(());
        };
        return Err(Kind::Config.error(format!(
            "its engine is {engine}, which has no snapshots, so it cannot be read at one instant; run {remedy}, or {other_way}"
        )));
    }
    let cause = if storage.is_absent {
        "it is unlogged, so this standby does not have its rows; connect to the primary, or leave it out"
    } else if storage.is_distributed && draft.settings().unsafe_reads != Some(true) {
        "it is distributed, and its shards share no snapshot, so it cannot be read at one instant; \
         set unsafe_reads = true on it or on its pattern, to publish it without the promises of order and of one moment"
    } else if storage.is_compressed && draft.settings().deletes != Deletes::Skip {
        "it has compression, and a chunk can read as empty while that is changed, which would look like deletes; \
         set deletes = \"skip\""
    } else {
        return Ok(());
    };
    Err(Kind::Config.error(cause))
}

fn check_key_column(column: &Column) -> Result<()> {
    let Some(loss) = column.published.loss else { return Ok(()) };
    Err(Kind::Config.error(format!(
        "column {} is in the key, and two keys could become one: {loss}; list the column in `as_text`, or choose another `key`",
        ident(&column.name)
    )))
}

fn column(config: &Config, catalog: &Catalog, draft: &Draft, mask: Option<&Mask>, attribute: &Attribute) -> Column {
    let data_type = catalog.data_type(attribute);
    let conversion = conversion(config, draft, mask, &attribute.name);
    let published = catalog.dialect.avro_type(&data_type, &conversion);
    Column { name: attribute.name.clone(), data_type, conversion, published }
}

fn row_format(config: &Config, catalog: &Catalog, draft: &Draft, mask: Option<&Mask>) -> RowFormat {
    let positions = |names: &[String]| -> Vec<_> { names.iter().filter_map(|name| draft.position(name)).collect() };
    // A trigger stamps each row that is delivered, and that must not come back as a change.
    let stamp = draft.settings().modified().filter(|_| config.peer.is_some()).cloned();
    RowFormat {
        columns: draft.published.iter().map(|attribute| column(config, catalog, draft, mask, attribute)).collect(),
        identity: draft.key.as_deref().map_or(Identity::WholeRow, |key| Identity::Columns(positions(key))),
        ignored: positions(&[&draft.settings().ignore[..], stamp.as_slice()].concat()),
    }
}

fn conversion(config: &Config, draft: &Draft, mask: Option<&Mask>, column: &String) -> Conversion {
    let settings = draft.settings();
    let routes_outbox = draft.entry.needs.is_outbox && ["id", "aggregatetype"].contains(&column.as_str());
    match mask.filter(|_| settings.hash.contains(column)) {
        Some(mask) => Conversion::Hashed(mask.clone()),
        None if routes_outbox || settings.as_text.contains(column) => Conversion::Text,
        None => Conversion::Typed { types: config.types, precision: config.time_precision, format: config.form.format },
    }
}

fn output(config: &Config, draft: &Draft, row: &RowFormat, block: SourceBlock) -> Result<Output> {
    let chosen = draft.stream.map(|stream| stream.topic.clone()).or(draft.settings().topic.clone());
    let topic = chosen.unwrap_or_else(|| names::topic(&config.name, &config.published_name(&draft.name)));
    let [key, value] = schemas(config, draft, row, &topic, block)?;
    let route = draft.route.as_ref().map(|(header, columns)| Route {
        header: header.clone(),
        key_fields: columns.iter().filter_map(|column| key.layout.position(column)).collect(),
    });
    let stream = draft.stream.map(|stream| stream.partitions);
    let rows = RowForm::new(config.form, value.layout.clone());
    Ok(Output { topic, key, value, rows, stream, route, movable: draft.movable })
}

fn schemas(
    config: &Config,
    draft: &Draft,
    RowFormat { columns, identity, .. }: &RowFormat,
    topic: &str,
    block: SourceBlock,
) -> Result<[Schema; 2]> {
    let namespace =
        names::namespace(config.namespace.as_ref().unwrap_or(&config.name), &config.published_name(&draft.name));
    let field_name = |column: &str| {
        // Debezium's consumers know its names, so they are kept wherever they are distinct.
        let plain = names::underscored(column);
        let is_distinct = || columns.iter().filter(|other| names::underscored(&other.name) == plain).count() == 1;
        if plain == column || (config.types == Types::Debezium && is_distinct()) { plain } else { names::avro(column) }
    };
    let fields: Vec<_> = (columns.iter())
        .map(|column| {
            let hashed = draft.settings().hash.contains(&column.name);
            let sql_type =
                (!hashed).then(|| column.published.counterpart.as_ref().unwrap_or(&column.data_type.declared).clone());
            FieldSpec {
                name: field_name(&column.name),
                column: &column.name,
                avro: &column.published.schema,
                sql_type,
                hashed,
            }
        })
        .collect();
    let (mut key, row) = match identity {
        Identity::Columns(key) => {
            (schema::key(&namespace, key.iter().map(|&field| &fields[field])), schema::row(&namespace, &fields, key))
        }
        Identity::WholeRow => (schema::whole_row_key(&namespace), schema::row(&namespace, &fields, &[])),
    };
    let mut value = if config.form.shape == Shape::Flat { row } else { schema::envelope(&namespace, row, block) };
    if config.form != Form::default() {
        value[TABLE_ATTRIBUTE] = draft.name.to_string().into();
    }
    if config.form.format == Format::Json && draft.stream.is_some() {
        key[TABLE_ATTRIBUTE] = draft.name.to_string().into();
    }
    let finish = |avro: Value, layout: fn(&str) -> Option<Layout>, suffix: &str| -> Result<Schema> {
        let text = avro.to_string();
        let record = avro["name"].as_str().unwrap_or_default();
        let subject =
            if draft.stream.is_some() { format!("{topic}-{namespace}.{record}") } else { format!("{topic}-{suffix}") };
        let layout = layout(&text)
            .ok_or_else(|| Kind::Fatal.error("its Avro schema has a type that cannot be read back; use `as_text`"))?;
        Ok(Schema { subject, hash: xxh3_64(text.as_bytes()), text, layout: Arc::new(layout) })
    };
    Ok([finish(key, Layout::of_key, "key")?, finish(value, Layout::of_row, "value")?])
}
