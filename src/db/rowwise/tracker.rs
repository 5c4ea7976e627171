//! The names and the limit, all a format, of a tracker with a column for each part of a key.

use crate::config::TableName;
use crate::db::catalogs::tracker_prefix;
use crate::error::{Kind, Result};
use crate::plan::Table;

/// As many as MySQL lets an index have.
pub(crate) const KEY_PARTS: usize = 16;

pub(crate) fn table(connector: &str, schema: &str) -> TableName {
    TableName {
        schema: schema.to_owned(),
        table: format!("{}_tracker", tracker_prefix(connector)),
    }
}

pub(crate) fn is_tracker(table: &str) -> bool {
    let hash = table
        .strip_prefix("strandline_")
        .and_then(|rest| rest.strip_suffix("_tracker"));
    hash.is_some_and(|hash| hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

pub(crate) fn check_key(tracked: &Table) -> Result<()> {
    if tracked.key_fields().len() > KEY_PARTS {
        let cause = format!("a tracked key has at most {KEY_PARTS} columns; use another method");
        return Err(tracked.at_fault(Kind::Config.error(cause)));
    }
    Ok(())
}
