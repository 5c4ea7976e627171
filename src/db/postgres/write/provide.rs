//! Finds a target table, creates it, or gives it its missing columns.
//!
//! Invariant: nothing is dropped, and only `migrate` alters what exists. A type's name from the registry reaches SQL only as a
//! parameter; what goes into a statement is the server's own text for it.

use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;
use tokio_postgres::types::Type;

use super::PostgresTarget;
use super::migrate::{add_key, mark_column, source_type};
use super::relation::Relation;
use super::table::{Table, name_for};
use crate::config::{TableName, ident};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::error::{Kind, Result};
use crate::event::layout::{Field, Wire};
use crate::target::{OUR_TABLE, TableMapping, column_name};

impl PostgresTarget {
    /// The table, ready to be written.
    pub(super) fn table(&mut self, mapping: &TableMapping) -> Result<Rc<Table>> {
        if let Some(table) = self.transaction.tables.get(&mapping.ids) {
            return Ok(table.clone());
        }
        let relation = self.provide_relation(mapping, true).map_err(|error| error.about(&mapping.table))?;
        self.match_with(relation, mapping)
    }

    /// The table as it is, if there is one.
    pub(super) fn existing_table(&mut self, mapping: &TableMapping) -> Result<Option<Rc<Table>>> {
        if let Some(table) = self.transaction.tables.get(&mapping.ids) {
            return Ok(Some(table.clone()));
        }
        let name = name_for(&mapping.table, self.settings.history)?;
        let relation = self.transaction.catalog.named(&self.session, &name)?;
        relation.map(|relation| self.match_with(relation, mapping)).transpose()
    }

    fn match_with(&mut self, relation: Rc<Relation>, mapping: &TableMapping) -> Result<Rc<Table>> {
        let history = self.settings.history;
        let source_type = |field: &Field| match relation.attribute(&column_name(field, history)) {
            Some(column) if field.sql_type.as_ref() == Some(&column.full_type) => Ok(column.full_type.clone()),
            Some(column) if field.sql_type.as_ref() == Some(&column.bare_type) => Ok(column.bare_type.clone()),
            _ => self.type_for(field),
        };
        let source_types = mapping.row.fields.iter().map(source_type).collect::<Result<Vec<_>>>()?;
        let table = Rc::new(Table::new(relation, mapping, &source_types, history, &self.transaction.published));
        self.transaction.tables.insert(mapping.ids, table.clone());
        Ok(table)
    }

    /// Only the latest shape may change a column's type.
    pub(super) fn provide_relation(&mut self, mapping: &TableMapping, is_latest: bool) -> Result<Rc<Relation>> {
        let history = self.settings.history;
        let name = name_for(&mapping.table, history)?;
        let is_lockable = "SELECT to_json(relkind IN ('r', 'p'))::text FROM pg_class WHERE oid = to_regclass($1)";
        if self.session.json::<Option<bool>>(is_lockable, &[(&name.sql(), Type::TEXT)])? == Some(true) {
            // As the first write would, so that the table stays as the catalog now describes it.
            self.session.script(&format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", name.sql()))?;
        }
        let found = self.transaction.catalog.named(&self.session, &name)?;
        let mut missing = Vec::new();
        let mut marks = String::new();
        for field in &mapping.row.fields {
            let column = column_name(field, history);
            if found.as_ref().is_none_or(|relation| relation.attribute(&column).is_none()) {
                missing.push(format!("{} {}", identifier(&column), self.type_for(field)?));
                marks += &mark_column(&name, &column, source_type(field));
            }
        }
        if let Some(column) = &mapping.soft_delete {
            if mapping.row.position(column).is_some() {
                let column = ident(column);
                return Err(
                    Kind::Config.error(format!("it publishes a column {column}; give --soft-delete another name"))
                );
            }
            let is_missing = found.as_ref().is_none_or(|relation| relation.attribute(column).is_none());
            missing.extend(is_missing.then(|| format!("{} timestamptz", identifier(column))));
        }
        let is_retyped =
            found.as_ref().filter(|_| is_latest).map_or(Ok(false), |found| self.follow_types(found, mapping))?;
        match found {
            Some(relation) if missing.is_empty() && !is_retyped => return Ok(relation),
            Some(_) if missing.is_empty() => {}
            Some(_) => {
                let additions = list(missing.iter().map(|column| format!("ADD COLUMN {column}")));
                self.session.script(&format!("ALTER TABLE {} {additions}; {marks}", name.sql()))?;
            }
            None => self.create(&name, mapping, &missing.join(", "), &marks)?,
        }
        self.forget_table(&mapping.table);
        let provided = self.transaction.catalog.named(&self.session, &name)?;
        provided.ok_or_else(|| Kind::Conflict.error("the table was dropped meanwhile"))
    }

    /// After it has been altered.
    pub(super) fn forget_table(&mut self, source: &TableName) {
        let name = name_for(source, self.settings.history).ok();
        self.transaction.tables.retain(|_, table| Some(table.relation.name()) != name);
    }

    fn create(&self, name: &TableName, mapping: &TableMapping, columns: &str, marks: &str) -> Result<()> {
        let history = self.settings.history;
        let table = name.sql();
        let schema = identifier(&name.schema);
        // CREATE SCHEMA IF NOT EXISTS takes the privilege even where it does exist.
        if self.session.json("SELECT to_json(to_regnamespace($1) IS NULL)::text", &[(&schema, Type::TEXT)])? {
            self.session.script(&format!("CREATE SCHEMA {schema}"))?;
        }
        let versions = ", valid_from timestamptz NOT NULL, valid_to timestamptz, is_current boolean NOT NULL";
        self.session.script(&format!(
            "CREATE TABLE {table} ({columns}{}); COMMENT ON TABLE {table} IS '{OUR_TABLE}'; {marks} {}",
            if history { versions } else { "" },
            add_key(name, mapping, history, true)
        ))?;
        tracing::info!("created {name}");
        Ok(())
    }

    /// The source's type; or text, where the target does not have it.
    pub(super) fn type_for(&self, field: &Field) -> Result<String> {
        let declared = source_type(field);
        let is_plain = |letter: char| letter.is_ascii_digit() || ",-()[]".contains(letter);
        if declared.strip_prefix("numeric(").is_some_and(|rest| rest.chars().all(is_plain)) {
            // Before version 15 a scale must lie between 0 and the precision, as it does in the Avro type.
            let decimal = if field.avro["items"].is_null() { &field.avro } else { &field.avro["items"][1] };
            let limits = decimal["precision"].as_u64().zip(decimal["scale"].as_u64());
            let limits = limits.filter(|(digits, _)| *digits <= 1000);
            let limits = limits.map(|(digits, scale)| format!("({digits},{scale})")).unwrap_or_default();
            return Ok(format!("numeric{limits}{}", if declared.ends_with("[]") { "[]" } else { "" }));
        }
        let known: Option<String> =
            self.session.json("SELECT to_json(format_type(to_regtype($1), -1))::text", &[(&declared, Type::TEXT)])?;
        // An array of a domain over an array has no name but the domain's. The server would read this as the inner one.
        let known = known.filter(|_| !declared.ends_with("[][]"));
        Ok(known.unwrap_or_else(|| if matches!(field.wire, Wire::Array(_)) { "text[]" } else { "text" }.to_owned()))
    }
}
