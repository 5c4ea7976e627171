//! The SQL that reads a table's rows, and the parts of it that servers spell differently. Pure.
//!
//! Invariant: every name and value is quoted, and an operator's SQL is enclosed.

use super::{SqlType, list};
use crate::checkpoint::SnapshotPosition;
use crate::checkpoint::load::END;
use crate::config::{StampUnit, TableName, ident};
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::plan::dialect::Privilege;
use crate::source::{Read, Rows, Stamp, Values};

const ALWAYS: &str = "1 = 1";
const NEVER: &str = "1 = 0";

pub(crate) trait Syntax: Send + Sized {
    type Type: SqlType;

    fn identifier(&self, name: &str) -> String;
    /// An operator's query or `where`, in parentheses that it cannot leave.
    fn enclosed(&self, sql: &str) -> Result<String>;
    /// The same for a condition that the server has not been shown before.
    fn matching(&self, condition: &str) -> Result<String> {
        self.enclosed(condition)
    }
    /// A query that gives 1 if the one value of the enclosed query is true.
    fn is_true(&self, enclosed: &str) -> String;
    /// A query for the name and the settings of each enabled row, as texts, by name.
    fn config_rows(&self, table: &TableName) -> String;
    /// A query for the first rows. `rest` is what follows `SELECT`.
    fn first_rows(&self, rest: &str, order: &str, count: usize) -> String;
    /// What follows `ORDER BY` to select one row.
    fn one_row(&self, skipped: u64) -> String;
    /// What is selected to count the rows of the table, or without one the tracker's.
    fn row_count(&self, table: Option<&Table>) -> String;
    fn add_index(&self, table: &TableName, column: &str) -> String;

    /// A bound below no later stamp, in the column's type and zone, so that its index serves.
    fn stamp(&self, column_type: &Self::Type, bound: Stamp, zone: Option<&str>) -> String;
    /// A row's stamp, in seconds since 1970. `column` is quoted.
    fn seconds(
        &self,
        column: &str,
        column_type: &Self::Type,
        unit: Option<StampUnit>,
        zone: Option<&str>,
    ) -> String;
    /// The same syntax, with bounds that also suit the stamps of long-open transactions.
    fn for_open_transactions(self, _bound: Stamp, _clock: Stamp) -> Self {
        self
    }
    /// The least version of a row that the position may not have seen, if rows have versions.
    fn version(&self, _position: &SnapshotPosition) -> Option<String> {
        None
    }

    /// The table's entries in the tracker, for a `FROM` clause. Each has an `id`.
    fn tracker_entries(&self, table: &Table) -> String;
    /// A condition: the row's key is in the tracker.
    fn is_tracked(&self, table: &Table) -> String;
    /// A query for the keys in the tracker. `columns` would select them from the table.
    fn tracked_keys(&self, table: &Table, columns: &str) -> String;
}

/// A value of `flag` as SQL. `spell` is [`SqlType::sql`] or [`SqlType::bound`].
pub(crate) fn flag<T: SqlType>(
    table: &Table,
    column: &str,
    value: &str,
    spell: fn(&T, &str) -> Option<String>,
) -> Result<String> {
    let data_type = table.source.method_type.clone().unwrap_or_default();
    let flag_type = T::of(&data_type);
    let text = match value {
        "true" if flag_type.takes_truth_as_digit() => "1",
        "false" if flag_type.takes_truth_as_digit() => "0",
        _ => value,
    };
    spell(&flag_type, text).ok_or_else(|| {
        let column = ident(column);
        let declared = &data_type.declared;
        Kind::Config.error(format!(
            "column {column} is of type {declared}, which has no value {value:?}; \
                 correct `flag`"
        ))
    })
}

pub(crate) fn is_utc(zone: &str) -> bool {
    ["UTC", "Etc/UTC", "GMT", "Z"]
        .iter()
        .any(|utc| utc.eq_ignore_ascii_case(zone))
}

/// 1 where the condition is true, and else 0. Not every server has a value for a condition.
pub(crate) fn as_number(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 1 ELSE 0 END")
}

/// The statements of one table.
pub(crate) struct Statements<'a, S> {
    pub(crate) table: &'a Table,
    pub(crate) syntax: S,
}

impl<S: Syntax> Statements<'_, S> {
    /// `columns` are those of the read's fields.
    pub(super) fn read(&self, read: Read, columns: &str) -> Result<String> {
        match read {
            Read::Images { rows, expected } => {
                let Some(expected) = expected else {
                    return self.select(columns, rows);
                };
                let is_expected = as_number(&self.condition(expected)?);
                self.select(&format!("{columns}, {is_expected}"), rows)
            }
            Read::Messages(rows) | Read::Keys(rows) => self.select(columns, rows),
            Read::KeysAtRisk(Rows::Tracked) => Ok(self.syntax.tracked_keys(self.table, columns)),
            Read::KeysAtRisk(rows) => {
                let all = self.select_unfiltered(columns, rows)?;
                Ok(format!("{all} AND {} = 0", as_number(&self.filter()?)))
            }
        }
    }

    /// Of the rows that pass `where`.
    pub(crate) fn select(&self, columns: &str, rows: &Rows) -> Result<String> {
        let from = self.from()?;
        let filter = self.filter()?;
        let condition = self.condition(rows)?;
        let rest = format!("{columns} FROM {from} WHERE {filter} AND {condition}");
        let Rows::Oldest { column, count } = rows else {
            return Ok(format!("SELECT {rest}"));
        };
        // The bare name is ambiguous if it is selected twice. An outbox is never a query.
        let order = self.dotted(&self.table.name.table, column);
        Ok(self.syntax.first_rows(&rest, &order, *count))
    }

    pub(super) fn select_unfiltered(&self, columns: &str, rows: &Rows) -> Result<String> {
        let from = self.from()?;
        let condition = self.condition(rows)?;
        Ok(format!("SELECT {columns} FROM {from} WHERE {condition}"))
    }

    pub(super) fn select_tracker_entries(&self, columns: &str) -> String {
        let entries = self.syntax.tracker_entries(self.table);
        format!("SELECT {columns} FROM {entries}")
    }

    pub(super) fn count(&self, rows: &Rows) -> Result<String> {
        match rows {
            Rows::Tracked => Ok(self.select_tracker_entries(&self.syntax.row_count(None))),
            _ => self.select_unfiltered(&self.syntax.row_count(Some(self.table)), rows),
        }
    }

    /// A table keeps its own name, so that `where` can use it.
    fn from(&self) -> Result<String> {
        let TableName { schema, table } = &self.table.name;
        match &self.table.settings().query {
            Some(query) => Ok(format!("{} t", self.syntax.enclosed(query)?)),
            None => Ok(self.dotted(schema, table)),
        }
    }

    fn dotted(&self, owner: &str, name: &str) -> String {
        self.syntax.identifier(owner) + "." + &self.syntax.identifier(name)
    }

    fn filter(&self) -> Result<String> {
        let Some(filter) = &self.table.settings().filter else {
            return Ok(ALWAYS.to_owned());
        };
        self.syntax
            .enclosed(filter)
            .map_err(|error| error.about("`where`"))
    }

    fn condition(&self, rows: &Rows) -> Result<String> {
        let Self { table, syntax } = self;
        let at_least =
            |column: &str, bound: String| format!("{} >= {bound}", syntax.identifier(column));
        Ok(match rows {
            // No row says which transaction wrote it or where it is stored, so any may be new.
            Rows::All | Rows::Oldest { .. } | Rows::UnseenAt(_) | Rows::AlsoIn { .. } => {
                ALWAYS.to_owned()
            }
            Rows::OnPages(pages) if pages.end == END => ALWAYS.to_owned(),
            Rows::OnPages(_) | Rows::WrittenAfter(_) => NEVER.to_owned(),
            Rows::AllOf(parts) => {
                let parts = parts.iter().map(|part| self.condition(part));
                parts.collect::<Result<Vec<_>>>()?.join(" AND ")
            }
            Rows::Except(rows) => format!("{} = 0", as_number(&self.condition(rows)?)),
            Rows::Described(condition) => condition.clone(),
            Rows::Matching(condition) => syntax.matching(condition)?,
            Rows::StampedSince {
                column,
                unit,
                zone,
                bound,
            } => {
                let data_type = table.source.method_type.clone().unwrap_or_default();
                // In whole seconds, as the bounds of other stamps are.
                let seconds = bound.div_euclid(1_000_000).max(0);
                let bound = match unit {
                    Some(StampUnit::Seconds) => seconds.to_string(),
                    Some(StampUnit::Millis) => (seconds * 1000).to_string(),
                    None => syntax.stamp(&SqlType::of(&data_type), *bound, zone.as_deref()),
                };
                at_least(column, bound)
            }
            Rows::VersionedSince { column, position } => syntax
                .version(position)
                .map_or(ALWAYS.to_owned(), |version| at_least(column, version)),
            Rows::Flagged { column, value } => {
                let value = flag(table, column, value, S::Type::bound)?;
                format!("{} = {value}", syntax.identifier(column))
            }
            Rows::Tracked => syntax.is_tracked(table),
            Rows::Listed(ids) => {
                let id_type = S::Type::of(&table.row.columns[0].data_type);
                let ids = Vec::from_iter(ids.iter().filter_map(|id| Some(vec![id_type.sql(id)?])));
                S::Type::is_one_of(&[("id", &id_type)], &ids)
            }
            Rows::Holding(values) => holds_one_of::<S::Type>(table, values),
        })
    }
}

/// A text that is no value of its column is in no row.
fn holds_one_of<T: SqlType>(table: &Table, values: &Values) -> String {
    let columns = || values.fields.iter().map(|&it| &table.row.columns[it]);
    let types = Vec::from_iter(columns().map(|it| T::of(&it.data_type)));
    let in_sql = |set: &Vec<String>| {
        let pairs = types.iter().zip(set);
        pairs.map(|(it, text)| it.sql(text)).collect()
    };
    let sets: Vec<Vec<String>> = values.sets.iter().filter_map(in_sql).collect();
    if sets.is_empty() {
        return NEVER.to_owned();
    }
    let named = Vec::from_iter(columns().map(|it| it.name.as_str()).zip(&types));
    T::equals_one_of(&named, &sets)
}

/// `role` is quoted.
pub(crate) fn grant<T: SqlType>(privilege: Privilege, table: &TableName, role: &str) -> String {
    let granted = match privilege {
        Privilege::UseSchema | Privilege::Select => "SELECT".to_owned(),
        Privilege::SelectColumn(column) => format!("SELECT ({})", T::identifier(column)),
        Privilege::UpdateColumn(column) => format!("UPDATE ({})", T::identifier(column)),
        Privilege::Delete => "DELETE".to_owned(),
    };
    format!("GRANT {granted} ON {} TO {role}", qualified::<T>(table))
}

pub(crate) fn add_unique_key<T: SqlType>(table: &Table) -> String {
    let name = qualified::<T>(&table.name);
    let key = table
        .key_columns()
        .map(|column| T::identifier(&column.name));
    format!("ALTER TABLE {name} ADD UNIQUE ({})", list(key))
}

pub(super) fn qualified<T: SqlType>(name: &TableName) -> String {
    T::identifier(&name.schema) + "." + &T::identifier(&name.table)
}
