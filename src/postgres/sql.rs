//! The SQL that reads and acknowledges a table's rows. Pure; every name and value in it is quoted.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::source::{Read, Rows, Stamp};
use crate::config::{Method, StampUnit};
use crate::event::json::micros;
use crate::event::types::Fetch;
use crate::plan::{Column, Table};

/// A flagged row's version. It names one version of one row, so a row that has been written since does not match.
const ROW_VERSION: &str = "concat_ws(' ', ctid, tableoid, xmin)";

/// The line break ends a trailing comment.
pub(super) fn subquery(query: &str) -> String {
    format!("({query}\n) t")
}

pub(crate) struct Statements<'a> {
    pub(crate) table: &'a Table,
    /// The database's time zone.
    pub(crate) zone: &'a str,
}

impl Statements<'_> {
    pub(crate) fn read(&self, read: Read) -> String {
        let (from, filter) = (self.from(), self.filter());
        let keys = || list(self.table.key_columns().map(fetch));
        match read {
            Read::Images { rows, expected } => {
                let expected = expected.map(|rows| format!("({}) IS TRUE", self.condition(rows)));
                let xmin = matches!(self.table.settings().method, Method::Outbox { .. }).then(|| "xmin".to_owned());
                let columns = list(self.table.columns.iter().map(fetch).chain(expected).chain(xmin));
                format!("SELECT {columns} FROM {from} WHERE {filter} AND {}{}", self.condition(rows), self.limit(rows))
            }
            Read::KeysOutside(rows) => {
                format!("SELECT {} FROM {from} WHERE {filter} AND ({}) IS NOT TRUE", keys(), self.condition(rows))
            }
            Read::KeysAtRisk(Rows::Tracked) => format!("SELECT {} FROM ({}) t", keys(), self.tracked_keys()),
            Read::KeysAtRisk(rows) => {
                format!("SELECT {} FROM {from} WHERE {filter} IS NOT TRUE AND {}", keys(), self.condition(rows))
            }
            Read::Receipts(Rows::Tracked) => format!("SELECT id::text FROM {}", self.tracker()),
            Read::Receipts(rows) => {
                format!("SELECT {ROW_VERSION} FROM {from} WHERE {filter} AND {}", self.condition(rows))
            }
        }
    }

    /// Selects two counts: the rows asked about, and all rows.
    pub(super) fn count(&self, rows: &Rows) -> String {
        match rows {
            Rows::WrittenSince(_) => {
                format!("count(*) FILTER (WHERE {}), count(*) FROM {}", self.condition(rows), self.from())
            }
            Rows::Tracked => format!("count(*), 0::int8 FROM {}", self.tracker()),
            _ => format!("count(*), 0::int8 FROM {} WHERE {}", self.from(), self.condition(rows)),
        }
    }

    /// Fails unless `where` is one whole expression: a stray parenthesis cannot close a square bracket.
    pub(crate) fn check_filter(&self) -> Option<String> {
        let filter = self.table.settings().filter.as_ref()?;
        Some(format!("SELECT FROM {} WHERE (ARRAY[{filter}\n])[1] LIMIT 0", self.from()))
    }

    /// Takes the receipts as `$1`.
    pub(crate) fn acknowledge(&self) -> String {
        let table = self.table.name.sql();
        match (&self.table.settings().method, &self.table.tracker) {
            (Method::Flag { column, done, .. }, _) => format!(
                "WITH held AS MATERIALIZED (
                     SELECT tableoid AS relation, ctid AS place FROM {table}
                     WHERE ctid = ANY (ARRAY(SELECT split_part(unnest($1), ' ', 1)::tid))
                       AND ({ROW_VERSION} IN (SELECT unnest($1))) IS TRUE
                     FOR NO KEY UPDATE SKIP LOCKED)
                 UPDATE {table} SET {} = {}
                 WHERE ctid = ANY (ARRAY(SELECT place FROM held)) AND ((tableoid, ctid) IN (SELECT * FROM held)) IS TRUE",
                identifier(column),
                literal(done)
            ),
            // SKIP LOCKED would take the UPDATE privilege. Nobody has a reason to lock these rows, and lock_timeout covers it.
            (_, Some(tracker)) => format!("DELETE FROM {} WHERE id = ANY ($1::int8[])", tracker.table.sql()),
            // A receipt is an `xmin` and an id, so a row that has been written since does not match.
            _ => format!(
                "DELETE FROM {table} t USING unnest($1) AS read (receipt)
                 WHERE t.id = substr(read.receipt, strpos(read.receipt, ' ') + 1)::{}
                   AND (t.xmin::text = split_part(read.receipt, ' ', 1)) IS TRUE",
                self.table.columns[0].pg_type.declared()
            ),
        }
    }

    /// The table keeps its own name, so that `where` can use it.
    fn from(&self) -> String {
        self.table.settings().query.as_deref().map_or_else(|| self.table.name.sql(), subquery)
    }

    fn filter(&self) -> String {
        self.table.settings().filter.as_ref().map_or("true".to_owned(), |filter| format!("({filter}\n)"))
    }

    fn condition(&self, rows: &Rows) -> String {
        match (rows, &self.table.settings().method) {
            // `age` compares modulo 2^32. A frozen row whose old id falls in the range is merely read again.
            (Rows::WrittenSince(xid), _) => format!("age(xmin) BETWEEN 0 AND (SELECT age('{}'::xid))", *xid as u32),
            (Rows::StampedSince(bound), Method::Timestamp { modified, unit, timezone, .. }) => {
                format!(
                    "{} >= {}",
                    identifier(modified),
                    self.stamp(*bound, *unit, timezone.as_deref().unwrap_or(self.zone))
                )
            }
            (Rows::Pending, Method::Flag { column, pending, .. }) => {
                format!("{} = {}", identifier(column), literal(pending))
            }
            (Rows::Tracked, _) => format!(
                "({}) IN ({})",
                list(self.table.key_columns().map(|column| identifier(&column.name))),
                self.tracked_keys()
            ),
            (Rows::Listed(ids), _) => format!(
                "id = ANY (ARRAY[{}]::{}[])",
                list(ids.iter().map(|id| literal(id))),
                self.table.columns[0].pg_type.declared()
            ),
            _ => "true".to_owned(),
        }
    }

    fn limit(&self, rows: &Rows) -> String {
        match (rows, &self.table.settings().method) {
            (Rows::Oldest(count), Method::Outbox { order_by }) => {
                // Qualified, or it would mean the selected text.
                format!(" ORDER BY {}.{} LIMIT {count}", self.table.name.sql(), identifier(order_by))
            }
            _ => String::new(),
        }
    }

    /// The bound in the column's own type and zone, so that the column's index serves.
    fn stamp(&self, bound: Stamp, unit: Option<StampUnit>, zone: &str) -> String {
        // Whole seconds, because a column of low precision rounds its stamps.
        let seconds = bound.div_euclid(1_000_000).max(0);
        let instant = format!("'{}Z'::timestamptz", micros(seconds * 1_000_000));
        // If clocks go back soon after the bound, later rows carry earlier wall-clock times.
        let local =
            |hours| format!("({instant} + interval '{hours} h') AT TIME ZONE {} - interval '{hours} h'", literal(zone));
        match (unit, self.table.stamp.as_ref().and_then(|stamp| stamp.scalar())) {
            (Some(StampUnit::Seconds), _) => seconds.to_string(),
            (Some(StampUnit::Millis), _) => (seconds * 1000).to_string(),
            (None, Some("timestamp")) => format!("least({}, {})", local(0), local(3)),
            (None, Some("date")) => format!("least({}, {})::date", local(0), local(3)),
            (None, _) => instant,
        }
    }

    fn tracker(&self) -> String {
        let source = |tracker: &crate::plan::tracker::Tracker| {
            format!("{} WHERE source = {}", tracker.table.sql(), literal(&tracker.function))
        };
        self.table.tracker.as_ref().map(source).unwrap_or_default()
    }

    fn tracked_keys(&self) -> String {
        let columns = self.table.key_columns().zip(1..).map(|(column, place)| {
            format!("key[{place}]::{} AS {}", column.pg_type.declared(), identifier(&column.name))
        });
        format!("SELECT {} FROM {}", list(columns), self.tracker())
    }
}

fn fetch(column: &Column) -> String {
    let name = identifier(&column.name);
    match &column.mapping.fetch {
        Fetch::Cast(to) => format!("{name}::pg_catalog.{to}"),
        Fetch::Text => text_form(&name),
        Fetch::TextItems => format!("{}::text[]", text_form(&name)),
    }
}

/// `IS NULL` would also be true of a composite whose attributes are all NULL.
pub(super) fn text_form(value: &str) -> String {
    format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END")
}

pub(crate) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
