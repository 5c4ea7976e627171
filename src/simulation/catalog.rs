//! The model database's catalog and dialect.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::database::Database;
use super::schema::{Action, Definition, Type};
use crate::config::TableName;
use crate::error::Result;
use crate::opaque::Opaque;
use crate::plan::Table;
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Member, Relation};
use crate::plan::column::{AvroType, Conversion, DataType, Forms, StampKind};
use crate::plan::dialect::{Dialect, Remedy, Tracker};

pub(super) const PRODUCT: &str = "the model";

#[derive(Debug)]
struct ModelDialect;

impl Dialect for ModelDialect {
    fn product(&self) -> &'static str {
        PRODUCT
    }

    fn is_internal(&self, _: &TableName) -> bool {
        false
    }

    fn avro_type(&self, data_type: &DataType, _: &Conversion) -> AvroType {
        let schema = match data_type.name.as_str() {
            "integer" => json!("int"),
            "instant" => json!({"type": "long", "logicalType": "timestamp-micros"}),
            _ => json!("string"),
        };
        AvroType {
            schema,
            loss: None,
            counterpart: None,
        }
    }

    fn check_locks(&self, _: &Catalog, _: &[&Relation]) -> Result<()> {
        Ok(())
    }

    fn tracker(&self, _: &str, table: &Table, _: &Catalog) -> Tracker {
        Tracker {
            table: table.name.clone(),
            function: String::new(),
            usable: true,
            triggered: true,
            can_be_bypassed: false,
        }
    }

    fn statement(&self, remedy: Remedy) -> String {
        unreachable!("the model needs no {remedy:?}")
    }
}

fn types() -> BTreeMap<String, Arc<DataType>> {
    let named = |name: &str| DataType {
        name: name.into(),
        signature: name.into(),
        ..DataType::default()
    };
    let types = [
        named("integer"),
        named("text"),
        DataType {
            forms: Forms::Several,
            ..named("caseless")
        },
        DataType {
            stamp: Some(StampKind::Time),
            ..named("instant")
        },
    ];
    types.map(|it| (it.name.clone(), Arc::new(it))).into()
}

pub(super) fn attribute(name: &str, type_id: &str) -> Attribute {
    Attribute {
        name: name.into(),
        type_id: type_id.into(),
        selectable: true,
        updatable: true,
        ..Attribute::default()
    }
}

fn attributes(definition: &Definition, added_columns: usize) -> Vec<Attribute> {
    let defined = definition.columns.iter().map(|column| {
        let type_id = match column.of_type {
            Type::Integer => "integer",
            Type::Citext => "caseless",
            Type::Collated => "text",
        };
        let nondeterministic = column.of_type == Type::Collated;
        Attribute {
            not_null: column.not_null,
            nondeterministic,
            ..attribute(&column.name, type_id)
        }
    });
    let added = (0..added_columns).map(|column| attribute(&format!("added{column}"), "integer"));
    let flag = (definition.method == "flag").then(|| attribute("flag", "text"));
    let stamp = attribute("stamp", "instant");
    defined.chain(added).chain([stamp]).chain(flag).collect()
}

pub(super) fn relation(id: u32, table: String, rewrites: u32) -> Relation {
    Relation {
        id,
        schema: "public".into(),
        table,
        members: vec![Member {
            id,
            version: rewrites.to_string(),
            ..Member::default()
        }],
        schema_usable: true,
        selectable: true,
        deletable: true,
        ..Relation::default()
    }
}

pub(super) fn catalog(database: &Database) -> Catalog {
    let outbox = ["id", "aggregatetype", "aggregateid", "payload"].map(|name| Attribute {
        not_null: name == "id",
        ..attribute(name, "text")
    });
    let outbox = Relation {
        attributes: outbox.into(),
        unique: vec![vec!["id".into()]],
        ..relation(99, "outbox".into(), 0)
    };
    let definitions = &database.schema.tables;
    let mut relations = Vec::new();
    for ((table, definition), id) in database.tables.iter().zip(definitions).zip(0..) {
        relations.push(Relation {
            attributes: attributes(definition, table.added_columns),
            unique: definition.unique_names(),
            ..relation(id, format!("t{id}"), table.rewrites)
        });
    }
    relations.push(outbox);
    let references = database.schema.references.iter();
    let foreign_keys = references.map(|reference| ForeignKey {
        detail: reference.detail as u32,
        from: definitions[reference.detail].names(&reference.from),
        header: reference.header as u32,
        header_name: String::new(),
        to: definitions[reference.header].names(&reference.to),
        acts_on_update: reference.on_update != Action::Nothing,
        clears_on_delete: reference.on_delete == Action::SetNull,
        is_temporal: false,
    });
    of(relations, foreign_keys.collect())
}

pub(super) fn of(relations: Vec<Relation>, foreign_keys: Vec<ForeignKey>) -> Catalog {
    Catalog {
        dialect: &ModelDialect,
        role: "reader".into(),
        zone: "UTC".into(),
        relations,
        queries: BTreeMap::new(),
        foreign_keys,
        types: types(),
        tracker_usable: true,
        native: Opaque::default(),
    }
}
