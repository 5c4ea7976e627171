//! The columns of a table's change rows: the headers, the table's own, and what else they need. Pure.
//!
//! Users' tables, files and jobs have these names and this order, so they are a format.

use serde_json::{Value, json};

use crate::config::ident;
use crate::error::{Kind, Result};
use crate::event::layout::Layout;
use crate::event::names;
use crate::event::schema::{self, FieldSpec};
use crate::target::TableMapping;

/// The headers. The first two are a change table's key.
const HEADERS: [(&str, OwnType); 5] = [
    ("header__change_seq", OwnType::Text),
    ("header__change_oper", OwnType::Text),
    ("header__change_mask", OwnType::Bytes),
    ("header__timestamp", OwnType::Instant),
    ("header__cycle", OwnType::Text),
];
pub(super) const HEADER_COUNT: usize = HEADERS.len();
pub(super) const KEY_COUNT: usize = 2;
/// Stands in for the key of a table that has none.
pub(super) const ROW_KEY: &str = "header__row_key";
const EXACT: &str = "header__exact";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Medium {
    /// All of the table's own columns may be NULL, since the key can change. True values stay in
    /// the image, for the database to store.
    Table,
    /// The table's own columns are as published, and true values have a column to themselves.
    File,
}

/// The type of a column that is ours.
#[derive(Clone, Copy)]
pub(super) enum OwnType {
    Text,
    Bytes,
    Number,
    Instant,
    Json,
}

/// A column with its type in Avro and in SQL.
pub(super) struct PlannedColumn {
    name: String,
    avro: Value,
    sql_type: Option<String>,
    hashed: bool,
    is_required: bool,
}

impl PlannedColumn {
    /// The first `required` of them are never NULL.
    pub(super) fn own(columns: &[(&str, OwnType)], required: usize) -> Vec<Self> {
        let planned = |(place, &(name, own_type)): (usize, &(&str, OwnType))| {
            let (avro, sql_type) = match own_type {
                OwnType::Text => (json!("string"), "text"),
                OwnType::Bytes => (json!("bytes"), "bytea"),
                OwnType::Number => (json!("long"), "bigint"),
                OwnType::Instant => (
                    json!({"type": "long", "logicalType": "timestamp-micros"}),
                    "timestamp with time zone",
                ),
                OwnType::Json => (
                    json!({"type": "string", "connect.name": "io.debezium.data.Json"}),
                    "json",
                ),
            };
            Self {
                name: name.to_owned(),
                avro,
                sql_type: Some(sql_type.to_owned()),
                hashed: false,
                is_required: place < required,
            }
        };
        columns.iter().enumerate().map(planned).collect()
    }

    fn spec(&self) -> FieldSpec<'_> {
        FieldSpec {
            name: names::avro(&self.name),
            column: &self.name,
            avro: &self.avro,
            sql_type: self.sql_type.clone(),
            hashed: self.hashed,
        }
    }
}

/// Rows of some columns, as Avro describes them.
pub(super) struct RowSchema {
    pub(super) text: String,
    pub(super) layout: Layout,
    /// Of the required columns alone.
    pub(super) key_text: String,
    pub(super) key: Layout,
}

impl RowSchema {
    pub(super) fn new(namespace: &str, columns: &[PlannedColumn]) -> Result<Self> {
        let specs = Vec::from_iter(columns.iter().map(PlannedColumn::spec));
        let required = Vec::from_iter((0..columns.len()).filter(|&it| columns[it].is_required));
        let text = schema::row(namespace, &specs, &required).to_string();
        let key_text = schema::key(namespace, required.iter().map(|&it| &specs[it])).to_string();
        let Some((layout, key)) = Layout::of_row(&text).zip(Layout::of_key(&key_text)) else {
            return Err(Kind::Fatal.error(format!(
                "{namespace}: its columns have no form in Avro; leave the table out with --except"
            )));
        };
        Ok(Self {
            text,
            layout,
            key_text,
            key,
        })
    }

    pub(super) fn of_changes(mapping: &TableMapping, medium: Medium) -> Result<Self> {
        check_names(mapping)?;
        let mut columns = PlannedColumn::own(&HEADERS, KEY_COUNT);
        columns.extend(mapping.row.fields.iter().map(|field| PlannedColumn {
            name: field.column.clone(),
            avro: field.avro.clone(),
            sql_type: field.sql_type.clone(),
            hashed: field.hashed,
            is_required: medium == Medium::File && !field.nullable,
        }));
        if mapping.is_keyless() {
            columns.extend(PlannedColumn::own(&[(ROW_KEY, OwnType::Text)], 0));
        }
        if medium == Medium::File {
            columns.extend(PlannedColumn::own(&[(EXACT, OwnType::Json)], 0));
        }
        let namespace = names::namespace("strandline.changes", &mapping.table);
        Self::new(&namespace, &columns)
    }
}

/// Most databases and readers of files ignore letter case.
fn check_names(mapping: &TableMapping) -> Result<()> {
    let own = HEADERS.map(|(name, _)| name);
    let is_own = |column: &str| {
        let mut names = own.iter().chain(&[ROW_KEY, EXACT]);
        names.any(|name| name.eq_ignore_ascii_case(column))
    };
    let Some(field) = mapping.row.fields.iter().find(|it| is_own(&it.column)) else {
        return Ok(());
    };
    let (table, column) = (&mapping.source, ident(&field.column));
    Err(Kind::Config.error(format!(
        "column {column} of {table} has the name of a header of its change rows; \
         give it another with --rename '{table}.{column}=source_{}'",
        field.column.to_lowercase()
    )))
}
