//! The `[[table]]` entries, from the configuration file and from `config_table`.

use crate::capture;
use crate::config::Config;
use crate::error::Result;
use crate::plan::TableEntry;
use crate::source::Snapshot;

pub(crate) fn file_entries(config: &Config) -> Vec<TableEntry> {
    let tables = config.tables.iter().cloned();
    tables.map(|table| capture::entry(table, None)).collect()
}

/// The entries of the file, and then those of `config_table`.
pub(crate) fn entries(snapshot: &mut dyn Snapshot, config: &Config) -> Result<Vec<TableEntry>> {
    let mut entries = file_entries(config);
    let Some(table) = &config.source.config_table else {
        return Ok(entries);
    };
    let about = format!("config_table {table} (name text, enabled boolean, settings jsonb)");
    let rows = snapshot.config_rows(table).map_err(|e| e.about(about))?;
    let rows = rows.iter().map(|row| (row.name.as_str(), &row.settings));
    for settings in config.tables_of_rows(table, rows)? {
        entries.push(capture::entry(settings, Some(table.clone())));
    }
    Ok(entries)
}
