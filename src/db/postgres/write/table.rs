//! A target table, matched with the fields of its events. Pure.

use std::collections::BTreeSet;
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;

use super::fit::{self, Fit};
use super::relation::{Attribute, Relation};
use crate::config::{TableName, ident};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::text_form;
use crate::db::text::TextFormat;
use crate::error::{Kind, Result};
use crate::target::{TableMapping, column_name};

const MAX_NAME_BYTES: usize = 63;

pub(super) struct Table {
    pub(super) relation: Rc<Relation>,
    /// Its rows, for a `FROM` clause. Those of a child that has a topic of its own are not among them.
    pub(super) rows: String,
    pub(super) history: bool,
    pub(super) mark: Option<Mark>,
    pub(super) keyless: bool,
    /// Those that have a field, in the order of the fields.
    pub(super) columns: Vec<Column>,
    /// Why no row can be written exactly, if none can.
    pub(super) misfit: Option<String>,
}

/// The column that marks a deleted row: as true, or with the time.
pub(super) struct Mark {
    pub(super) name: String,
    pub(super) is_boolean: bool,
}

pub(super) struct Column {
    pub(super) attribute: Attribute,
    /// Its place in the row.
    pub(super) field: usize,
    pub(super) is_key: bool,
    pub(super) format: TextFormat,
    pub(super) fit: Fit,
}

/// The table that takes a source table's rows.
pub(super) fn name_for(source: &TableName, history: bool) -> Result<TableName> {
    let suffix = if history { "_history" } else { "" };
    let name = TableName { table: format!("{}{suffix}", source.table), ..source.clone() };
    if name.table.len() > MAX_NAME_BYTES {
        return Err(Kind::Config.error(format!(
            "{name} is longer than PostgreSQL's {MAX_NAME_BYTES} bytes; publish the table under a shorter name, with a `query`"
        )));
    }
    Ok(name)
}

impl Table {
    /// `source_types` has, for each field, the source's type as the target writes it.
    pub(super) fn new(
        relation: Rc<Relation>,
        mapping: &TableMapping,
        source_types: &[String],
        history: bool,
        published: &BTreeSet<TableName>,
    ) -> Self {
        let name = relation.name();
        let mut columns = Vec::new();
        let mut misfit = None;
        for ((place, field), source_type) in mapping.row.fields.iter().enumerate().zip(source_types) {
            let Some(attribute) = relation.attribute(&column_name(field, history)) else { continue };
            let format = TextFormat::of(field).with_delimiter(attribute.delimiter);
            if !attribute.is_generated && fit::always_loses_precision(field, &format, &attribute.full_type) {
                let column = ident(&attribute.name);
                let found = &attribute.full_type;
                misfit = Some(format!(
                    "column {column} of {name} is of type {found}, which cannot hold every {source_type}"
                ));
            }
            let fit = Fit::of(source_type, &format, attribute);
            columns.push(Column { attribute: attribute.clone(), field: place, is_key: !field.nullable, format, fit });
        }
        let is_published = |(schema, table): &(String, String)| {
            published.contains(&TableName { schema: schema.clone(), table: table.clone() })
        };
        let rows = if relation.children.iter().any(is_published) { relation.own_rows() } else { name.sql() };
        let marking = mapping.soft_delete.as_ref().and_then(|column| relation.attribute(column));
        let mark = marking.map(|it| Mark { name: identifier(&it.name), is_boolean: it.item_type == "bool" });
        let can_mark = |it: &Attribute| !it.is_array && ["bool", "timestamptz", "timestamp"].contains(&&*it.item_type);
        if let Some(Attribute { name: column, full_type, .. }) = marking.filter(|it| !can_mark(it)) {
            let column = ident(column);
            misfit = Some(format!(
                "--soft-delete needs a boolean or a timestamp, and column {column} of {name} is of type {full_type}"
            ));
        }
        let mut table = Self { relation, rows, history, mark, keyless: mapping.is_keyless(), columns, misfit };
        if table.relation.row_security && !table.keyless && !table.has_unique_key() {
            table.misfit = Some(format!(
                "row-level security may hide rows of {name}, and no unique index on the key would keep them from being doubled"
            ));
        }
        table
    }

    /// A condition: the row `alias` is neither an earlier version nor marked as deleted.
    pub(super) fn is_current(&self, alias: &str) -> String {
        match &self.mark {
            Some(Mark { name, is_boolean: true }) => format!("{alias}.{name} IS NOT TRUE"),
            Some(Mark { name, .. }) => format!("{alias}.{name} IS NULL"),
            None if self.history => format!("{alias}.is_current"),
            None => "true".to_owned(),
        }
    }

    pub(super) fn key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_key)
    }

    /// Generated columns are left to the target.
    pub(super) fn written(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.attribute.is_generated)
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.attribute.name == name)
    }

    /// The target itself refuses a second row with the same key.
    pub(super) fn has_unique_key(&self) -> bool {
        let predicate = self.history.then_some("is_current");
        let is_key = |name: &String| self.column(name).is_some_and(|column| column.is_key);
        let mut indexes = self.relation.unique.iter().filter(|index| index.is_immediate);
        let covers_all_rows = self.relation.children.is_empty() || self.rows == self.relation.own_rows();
        covers_all_rows
            && indexes.any(|index| index.predicate.as_deref() == predicate && index.columns.iter().all(is_key))
    }

    /// A foreign key's action can give a row an equal key in other bytes, as `'bob'` for `'Bob'`.
    pub(super) fn has_respellable_key(&self) -> bool {
        self.key().any(|column| column.attribute.is_cascaded && !column.has_one_form())
    }

    /// A statement on it does just what it says, so it needs no reading back.
    pub(super) fn is_plain(&self) -> bool {
        let Relation { is_table, row_security, has_rules, has_triggers, .. } = *self.relation;
        let has_generated_key = self.key().any(|column| column.attribute.is_generated);
        is_table && !row_security && !has_rules && !has_triggers && !has_generated_key
    }

    /// It has columns that no event fills.
    pub(super) fn has_columns_of_its_own(&self) -> bool {
        self.columns.len() < self.relation.attributes.len()
    }
}

impl Mark {
    /// What it holds while the row lives: in SQL, and in a line of `COPY`.
    pub(super) fn unset(&self) -> [&'static str; 2] {
        if self.is_boolean { ["false", "f"] } else { ["NULL", "\\N"] }
    }
}

impl Column {
    pub(super) fn name(&self) -> String {
        identifier(&self.attribute.name)
    }

    pub(super) fn has_one_form(&self) -> bool {
        self.attribute.has_one_form()
    }

    /// Text as a value to write. It has no modifier, because a cast cuts short what an assignment refuses.
    pub(super) fn value(&self, text: &str) -> String {
        self.fit.cast(text, &self.attribute.bare_type)
    }

    /// Text as the column would give it back.
    pub(super) fn text(&self, text: &str) -> String {
        self.as_text(&self.fit.cast(text, &self.attribute.full_type))
    }

    pub(super) fn stored_text(&self, alias: &str) -> String {
        self.as_text(&format!("{alias}.{}", self.name()))
    }

    fn as_text(&self, value: &str) -> String {
        // A cast would take trailing blanks off.
        if self.attribute.item_type == "bpchar" {
            return format!("({}) COLLATE \"C\"", text_form(value));
        }
        format!("{value}::text COLLATE \"C\"")
    }

    /// A condition: the column would store this text as it is. `None` if it would store any.
    pub(super) fn holds(&self, text: &str) -> Option<String> {
        self.fit.condition(text, &self.attribute)
    }
}
