//! What a method needs of its table, and whether the table and the role have it.
//!
//! The methods state their needs in `capture`. Planning sees only these facts, and never asks which method it has.

use std::sync::Arc;

use serde_json::Value;

use super::catalog::{Catalog, Relation};
use super::column::{DataType, StampKind};
use super::dialect::{Privilege, Remedy};
use super::draft::Draft;
use crate::config::ident;
use crate::error::{Kind, Result};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Needs {
    /// The method acknowledges by writing, so it needs an ordinary table on a primary.
    pub(crate) writes: bool,
    /// Triggers must record the table's changed keys.
    pub(crate) tracker: bool,
    /// The server must count the table's writes.
    pub(crate) write_counts: bool,
    /// The rows are events: they are passed on and deleted, and not mirrored.
    pub(crate) is_outbox: bool,
    /// No sweep stands behind the method.
    pub(crate) never_sweeps: bool,
    pub(crate) column: Option<MethodColumn>,
    /// The method's settings that decide which rows it finds. They are part of the fingerprint, which is stored.
    pub(crate) settings: Vec<Value>,
}

/// The column that a method works with.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MethodColumn {
    pub(crate) name: String,
    /// The configuration key that names it.
    pub(crate) setting: &'static str,
    pub(crate) role: ColumnRole,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ColumnRole {
    /// It says when the row was changed.
    Stamp { has_unit: bool, zone: Option<String> },
    /// We set it, and do not publish it.
    Flag,
    /// Rows are read in its order.
    Order,
}

impl Needs {
    pub(crate) fn flag(&self) -> Option<&str> {
        let column = self.column.as_ref().filter(|column| column.role == ColumnRole::Flag)?;
        Some(&column.name)
    }

    /// A time zone that the database must know.
    pub(crate) fn zone(&self) -> Option<&str> {
        match &self.column.as_ref()?.role {
            ColumnRole::Stamp { zone, .. } => zone.as_deref(),
            ColumnRole::Flag | ColumnRole::Order => None,
        }
    }
}

/// Returns the type of the method's column.
pub(super) fn check_method(catalog: &Catalog, draft: &Draft) -> Result<Option<Arc<DataType>>> {
    let needs = &draft.entry.needs;
    let is_ordinary = draft.relation.is_some_and(|relation| relation.is_table() && relation.is_stored());
    if needs.writes && !is_ordinary {
        let method = draft.settings().method.name();
        return Err(Kind::Config.error(format!("method {method} needs an ordinary table; use snapshot or timestamp")));
    }
    let Some(column) = &needs.column else { return Ok(None) };
    let data_type = catalog.data_type(draft.attribute(&column.name, column.setting)?);
    if let ColumnRole::Stamp { has_unit, .. } = column.role {
        check_stamp(&column.name, &data_type, has_unit, needs.never_sweeps)?;
    }
    Ok(Some(data_type))
}

fn check_stamp(column: &str, data_type: &DataType, has_unit: bool, never_sweeps: bool) -> Result<()> {
    let remedy = match (data_type.stamp, has_unit) {
        (Some(StampKind::Version), false) if never_sweeps => "it needs a sweep behind it, so give `sweep` a period",
        (Some(StampKind::Time | StampKind::Date | StampKind::Version), false) | (Some(StampKind::Integer), true) => {
            return Ok(());
        }
        (Some(StampKind::Time | StampKind::Date | StampKind::Version), true) => {
            "remove modified_unit, which is for integers"
        }
        (Some(StampKind::Integer), false) => "say what it counts with modified_unit = \"s\" or \"ms\"",
        (None, _) => "`modified` needs a timestamptz, timestamp, date or integer column",
    };
    Err(Kind::Config.error(format!("column {} is of type {}; {remedy}", ident(column), data_type.declared)))
}

pub(super) fn check_privileges(catalog: &Catalog, draft: &Draft, relation: &Relation) -> Result<()> {
    let needs = &draft.entry.needs;
    let role = &catalog.role;
    let missing = |action: &str, privilege| {
        let grant = catalog.dialect.statement(Remedy::Grant { privilege, table: &draft.name, role });
        Err(Kind::Fatal.error(format!("permission denied: the role {} may not {action}; run {grant}", ident(role))))
    };
    if !relation.schema_usable {
        return missing("use its schema", Privilege::UseSchema);
    }
    // These name a row's version when they acknowledge it, and no grant on a column covers that.
    let needs_whole_table = needs.flag().is_some() || needs.is_outbox;
    let reads_some_column = draft.attributes.iter().any(|attribute| attribute.selectable);
    if !relation.selectable && (needs_whole_table || !reads_some_column) {
        return missing("read it", Privilege::Select);
    }
    if let Some(hidden) = draft.published.iter().find(|attribute| !attribute.selectable) {
        let action = format!("read column {}, and `exclude` does not list it", ident(&hidden.name));
        return missing(&action, Privilege::SelectColumn(&hidden.name));
    }
    if let Some(flag) = needs.flag()
        && !draft.attribute(flag, "flag")?.updatable
    {
        return missing("set its flag", Privilege::UpdateColumn(flag));
    }
    if needs.is_outbox && !relation.deletable {
        return missing("remove its published rows", Privilege::Delete);
    }
    if relation.row_security {
        return Err(Kind::Fatal.error(format!(
            "row-level security would hide rows from the role {}, and hidden rows look like deletes; \
             run {}, or publish a view of the table",
            ident(role),
            catalog.dialect.statement(Remedy::BypassRowSecurity { role })
        )));
    }
    Ok(())
}
