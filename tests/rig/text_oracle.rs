//! The oracle for events on MySQL and SQL Server: it compares their values with the server's text.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::database::Rows;
use super::oracle::is_published;
use super::{Event, Rig, mysql, sqlserver};

/// One spelling for a value in an event and for the server's text.
fn plain(text: &str) -> String {
    let is_instant = text.len() >= 19 && text.as_bytes()[4] == b'-' && text.as_bytes()[13] == b':';
    let text = if is_instant {
        text.replace('T', " ")
            .replace('Z', "")
            .replace(" +00:00", "")
    } else {
        text.to_owned()
    };
    if is_instant && text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    } else {
        text
    }
}

fn shown(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Bool(truth) => Some(u8::from(*truth).to_string()),
        _ => Some(value.as_str().map_or_else(|| value.to_string(), plain)),
    }
}

impl Rig {
    fn in_own_schema(&self) -> &str {
        if self.is_mysql() {
            "TABLE_SCHEMA = DATABASE()"
        } else {
            "TABLE_SCHEMA = 'dbo'"
        }
    }

    pub fn column_names(&self, table: &str) -> Vec<String> {
        self.column(&format!(
            "SELECT COLUMN_NAME FROM INFORMATION_SCHEMA.COLUMNS WHERE {} AND TABLE_NAME = '{table}' ORDER BY ORDINAL_POSITION",
            self.in_own_schema()
        ))
    }

    /// The configured tables and views, each with its entry.
    fn entries_by_table(&self) -> BTreeMap<String, Value> {
        let settings = serde_json::to_value(&*self.settings.borrow()).unwrap();
        let mut entries = BTreeMap::new();
        for entry in settings["table"].as_array().unwrap() {
            let name = entry["name"]
                .as_str()
                .unwrap()
                .trim_start_matches("public.");
            let tables = if name == "*" {
                let schema = self.in_own_schema();
                self.column(&format!(
                    "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE {schema} AND TABLE_TYPE <> 'VIEW'"
                ))
            } else {
                vec![name.into()]
            };
            entries.extend(tables.into_iter().map(|table| (table, entry.clone())));
        }
        entries.retain(|table, entry| {
            entry["method"] != "outbox"
                && !table.starts_with("strandline_")
                && !table.starts_with('_')
        });
        entries
    }

    /// For integers, decimals, text, dates and instants. The tests of other types name their values.
    #[track_caller]
    pub(super) fn assert_folds_to_text(&self, events: &[Event]) {
        for (table, entry) in self.entries_by_table() {
            let mut columns = self.column_names(&table);
            columns.retain(|column| is_published(&entry, column));
            let of_table = events
                .iter()
                .filter(|event| event.table == format!("public.{table}"));
            let folded: HashMap<_, _> = of_table
                .map(|event| (event.record.key.to_string(), event.after()))
                .collect();
            let live = folded.into_values().filter(|row| !row.is_null());
            let mut published: Rows = live
                .map(|row| columns.iter().map(|column| shown(&row[column])).collect())
                .collect();
            let filter = entry["where"].as_str().unwrap_or("1 = 1");
            let mut stored = self.rows(&match self.is_mysql() {
                true => format!(
                    "SELECT `{}` FROM `{table}` WHERE {filter}",
                    columns.join("`, `")
                ),
                false => format!(
                    "SELECT {} FROM [{table}] WHERE {filter}",
                    sqlserver::as_text(&columns)
                ),
            });
            stored
                .iter_mut()
                .flatten()
                .flatten()
                .for_each(|text| *text = plain(text));
            published.sort();
            stored.sort();
            assert_eq!(
                published
                    .iter()
                    .zip(&stored)
                    .find(|(ours, theirs)| ours != theirs),
                None,
                "{table}"
            );
            assert_eq!(published.len(), stored.len(), "rows of {table}");
        }
    }

    /// After each event, every detail has its header. Letter case does not count, as in the servers' collations.
    #[track_caller]
    pub(super) fn assert_replays_by_counting(&self, events: &[Event]) {
        let published = self.entries_by_table();
        for key in self.rows(if self.is_mysql() {
            mysql::FOREIGN_KEYS
        } else {
            sqlserver::FOREIGN_KEYS
        }) {
            let [detail, from, header, to] = [0, 1, 2, 3].map(|at| key[at].clone().unwrap());
            if !published.contains_key(&detail) || !published.contains_key(&header) {
                continue;
            }
            let mut rows = HashMap::new();
            // By value: its details and its headers.
            let mut counts = HashMap::<_, [i64; 2]>::new();
            for event in events {
                let before = rows
                    .insert((&event.table, &event.record.raw_key), event.after())
                    .unwrap_or(&Value::Null);
                let mut touched = Vec::new();
                for (side, (table, columns)) in
                    [(&detail, &from), (&header, &to)].into_iter().enumerate()
                {
                    for (row, added) in [(before, -1), (event.after(), 1)] {
                        let value: Option<Vec<_>> = columns
                            .split(',')
                            .map(|it| Some(shown(&row[it])?.to_lowercase()))
                            .collect();
                        if let Some(value) =
                            value.filter(|_| event.table == format!("public.{table}"))
                        {
                            counts.entry(value.clone()).or_default()[side] += added;
                            touched.push(value);
                        }
                    }
                }
                let orphan = touched
                    .iter()
                    .find(|value| matches!(counts[*value], [details, 0] if details > 0));
                assert_eq!(
                    orphan,
                    None,
                    "after {}, {detail} refers to a {header} that is not there",
                    event.summary()
                );
            }
        }
    }
}
