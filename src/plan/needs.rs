//! What a method needs of its table, and whether the table and the role have it.
//!
//! The methods state their needs in `capture`, so planning never asks which method it has.

use std::sync::Arc;

use serde_json::Value;

use super::catalog::{Catalog, Relation};
use super::column::{DataType, StampKind};
use super::dialect::{Privilege, Remedy};
use super::draft::Draft;
use crate::config::{Deletes, Sweep, ident};
use crate::error::{Error, Kind, Result};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Needs {
    /// The method acknowledges by writing, so it needs an ordinary table on a primary.
    pub(crate) writes: bool,
    /// Triggers must record the table's changed keys.
    pub(crate) tracker: bool,
    /// The database's log names the table's changed keys, where it can be had.
    pub(crate) log: bool,
    /// The server must count the table's writes.
    pub(crate) write_counts: bool,
    /// The rows are events: they are passed on and deleted, and not mirrored.
    pub(crate) is_outbox: bool,
    /// No sweep stands behind the method.
    pub(crate) never_sweeps: bool,
    /// When the ordinary writes that the method misses are found, if it misses any.
    pub(crate) late_writes: Option<Sweep>,
    pub(crate) column: Option<MethodColumn>,
    /// The settings that decide which rows the method finds. The stored fingerprint has them.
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
    /// The column says when the row was changed.
    Stamp {
        has_unit: bool,
        zone: Option<String>,
    },
    /// We set the column, and do not publish it.
    Flag,
    /// Rows are read in the column's order.
    Order,
}

impl Needs {
    pub(crate) fn flag(&self) -> Option<&str> {
        let column = self.column.as_ref()?;
        (column.role == ColumnRole::Flag).then_some(&column.name)
    }

    /// A time zone that the database must know.
    pub(crate) fn zone(&self) -> Option<&str> {
        match &self.column.as_ref()?.role {
            ColumnRole::Stamp { zone, .. } => zone.as_deref(),
            ColumnRole::Flag | ColumnRole::Order => None,
        }
    }
}

/// The type of the method's column, if the method has one.
pub(super) fn method_type(catalog: &Catalog, draft: &Draft) -> Result<Option<Arc<DataType>>> {
    let Some(column) = &draft.entry.needs.column else {
        return Ok(None);
    };
    let attribute = draft.attribute(&column.name, column.setting)?;
    Ok(Some(catalog.data_type(attribute)))
}

pub(super) fn check_method(catalog: &Catalog, draft: &Draft) -> Result<()> {
    let needs = &draft.entry.needs;
    if needs.writes && !draft.relation.is_some_and(Relation::is_ordinary) {
        let method = draft.settings().method.name();
        return Err(Kind::Config.error(format!(
            "method {method} needs an ordinary table; use snapshot or timestamp"
        )));
    }
    let (Some(column), Some(data_type)) = (&needs.column, method_type(catalog, draft)?) else {
        return Ok(());
    };
    let ColumnRole::Stamp { has_unit, .. } = column.role else {
        return Ok(());
    };
    let remedy = match data_type.stamp {
        None => "`modified` needs a timestamptz, timestamp, date or integer column",
        Some(StampKind::Integer) if has_unit => return Ok(()),
        Some(StampKind::Integer) => "say what it counts with modified_unit = \"s\" or \"ms\"",
        Some(_) if has_unit => "remove modified_unit, which is for integers",
        Some(StampKind::Version) if needs.never_sweeps => {
            "it needs a sweep behind it, so give `sweep` a period"
        }
        Some(_) => return Ok(()),
    };
    let column = ident(&column.name);
    let declared = &data_type.declared;
    Err(Kind::Config.error(format!("column {column} is of type {declared}; {remedy}")))
}

pub(super) fn check_storage(catalog: &Catalog, draft: &Draft) -> Result<()> {
    const UNSAFE_READS: &str = "set unsafe_reads = true on it or on its pattern, to publish it \
         without the promises of order and of one moment";
    let Some(Relation { storage, .. }) = draft.relation else {
        return Ok(());
    };
    let must_be_safe = draft.settings().unsafe_reads != Some(true);
    let cause = if let Some(engine) = &storage.engine_without_snapshots {
        let table = draft.name;
        let remedy = catalog.dialect.statement(Remedy::GiveSnapshots { table });
        let other_way = if draft.entry.needs.writes {
            "choose the method snapshot or timestamp, and set unsafe_reads = true"
        } else if must_be_safe {
            UNSAFE_READS
        } else {
            return Ok(());
        };
        &format!(
            "its engine is {engine}, which has no snapshots, so it cannot be read at one \
             instant; run {remedy}, or {other_way}"
        )
    } else if storage.is_absent {
        "it is unlogged, so this standby does not have its rows; connect to the primary, or \
         leave it out"
    } else if storage.is_distributed && must_be_safe {
        &format!(
            "it is distributed, and its shards share no snapshot, so it cannot be read at one \
             instant; {UNSAFE_READS}"
        )
    } else if storage.is_compressed && draft.settings().deletes != Deletes::Skip {
        "it has compression, and a chunk can read as empty while that is changed, which would \
         look like deletes; set deletes = \"skip\""
    } else {
        return Ok(());
    };
    Err(Kind::Config.error(cause))
}

pub(super) fn missing_privileges(catalog: &Catalog, draft: &Draft) -> Vec<Error> {
    let Some(relation) = draft.relation else {
        return Vec::new();
    };
    let needs = &draft.entry.needs;
    let role = &catalog.role;
    let mut problems = Vec::new();
    let mut deny = |action: &str, privilege| {
        let grant = catalog.dialect.statement(Remedy::Grant {
            privilege,
            table: draft.name,
            role,
        });
        let denial = format!("permission denied: the role {} may not", ident(role));
        problems.push(Kind::Fatal.error(format!("{denial} {action} run {grant}")));
    };
    if !relation.schema_usable {
        deny("use its schema;", Privilege::UseSchema);
    }
    // A flag and an outbox acknowledge a row's version, which no grant on a column covers.
    let needs_whole_table = needs.flag().is_some() || needs.is_outbox;
    let reads_some_column = draft.attributes.iter().any(|it| it.selectable);
    if !relation.selectable && (needs_whole_table || !reads_some_column) {
        deny("read it;", Privilege::Select);
    } else {
        // Whoever withheld a column probably meant it to stay private.
        let advice = "list it under `exclude`, or, only if it is meant to be published,";
        for withheld in draft.published.iter().filter(|it| !it.selectable) {
            let action = format!("read column {}; {advice}", ident(&withheld.name));
            deny(&action, Privilege::SelectColumn(&withheld.name));
        }
    }
    if let Some(flag) = needs.flag()
        && draft.attribute(flag, "flag").is_ok_and(|it| !it.updatable)
    {
        deny("set its flag;", Privilege::UpdateColumn(flag));
    }
    if needs.is_outbox && !relation.deletable {
        deny("remove its published rows;", Privilege::Delete);
    }
    if relation.row_security {
        problems.push(Kind::Fatal.error(format!(
            "row-level security would hide rows from the role {}, and hidden rows look like \
             deletes; publish a view of the rows that may be published, or, only if every row may \
             be, run {}",
            ident(role),
            catalog.dialect.statement(Remedy::BypassRowSecurity { role })
        )));
    }
    problems
}
