//! The `[[table]]` entries, from the configuration file and from `config_table`.

use crate::capture;
use crate::config::{Config, TableConfig};
use crate::error::Result;
use crate::plan::TableEntry;
use crate::source::Snapshot;

pub(crate) fn file_entries(config: &Config) -> Vec<TableEntry> {
    with_members(config, written_entries(config))
}

fn written_entries(config: &Config) -> Vec<TableEntry> {
    let tables = config.tables.iter().cloned();
    tables.map(|table| capture::entry(table, None)).collect()
}

/// A document's member that no entry selects is read all the same, and is not published.
fn with_members(config: &Config, mut entries: Vec<TableEntry>) -> Vec<TableEntry> {
    for member in config.document_members() {
        if !entries.iter().any(|it| it.settings.selects(member)) {
            let mut settings = TableConfig::bare(member);
            settings.publish = Some(false);
            settings.layer.is_implied = true;
            entries.push(capture::entry(settings, None));
        }
    }
    entries
}

/// The entries of the file, and then those of `config_table`.
pub(crate) fn entries(snapshot: &mut dyn Snapshot, config: &Config) -> Result<Vec<TableEntry>> {
    let Some(table) = &config.source.config_table else {
        return Ok(file_entries(config));
    };
    let mut entries = written_entries(config);
    let about = format!("config_table {table} (name text, enabled boolean, settings jsonb)");
    let rows = snapshot.config_rows(table).map_err(|e| e.about(about))?;
    let rows = rows.iter().map(|row| (row.name.as_str(), &row.settings));
    for settings in config.tables_of_rows(table, rows)? {
        entries.push(capture::entry(settings, Some(table.clone())));
    }
    Ok(with_members(config, entries))
}
