//! The time zone in which a view is read. Pure.
//!
//! A view can turn an instant into a date, so it should be read in the zone that the application
//! reads it in. But an instant's text form must be in UTC, and so must a `where`, and one statement
//! has one zone.

use super::values::types::{Mapping, PgType};
use crate::db::catalogs::relation_is;
use crate::error::{Kind, Result};
use crate::plan::catalog::RelationKind;
use crate::plan::{Column, Table};

/// Nothing tells whether a view depends on the zone, so it is only read in the application's.
pub(super) fn check_zone(table: &Table, zone: &str) -> Result<()> {
    if is_read_in_own_zone(table, zone) && needs_utc(table) {
        return Err(Kind::Config.error(format!(
            "it has a `where` or a column whose text form may hold an instant, \
             so it would be read in UTC, and not in the database's time zone {zone}; \
             move that condition or cast into the view, or, if its values do not depend on the \
             zone, add query = {:?}",
            format!("SELECT * FROM {}", table.name)
        )));
    }
    Ok(())
}

/// `zone` is the database's.
pub(super) fn is_read_in_own_zone(table: &Table, zone: &str) -> bool {
    let is_view = relation_is(table, |relation| relation.kind == RelationKind::View);
    is_view && !["UTC", "GMT", "Etc/UTC", "Etc/GMT"].contains(&zone)
}

fn needs_utc(table: &Table) -> bool {
    table.settings().filter.is_some() || table.row.columns.iter().any(shows_zone)
}

fn shows_zone(column: &Column) -> bool {
    let pg_type = PgType::of(&column.data_type);
    let is_composite_or_range =
        !pg_type.built_in && pg_type.labels.is_none() && pg_type.equality.is_none();
    let holds_instant =
        ["timestamptz", "tstzrange", "tstzmultirange"].contains(&pg_type.name.as_str());
    Mapping::new(&pg_type, &column.conversion).fetch.is_text()
        && (holds_instant || is_composite_or_range)
}
