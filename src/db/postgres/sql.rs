//! The SQL that reads and acknowledges a table's rows. Pure; every name and value in it is quoted.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use crate::config::{Method, StampUnit};
use crate::event::json::micros;
use crate::event::types::{Fetch, PgType};
use crate::plan::{Column, Table};
use crate::source::{Read, Rows, Stamp};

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
                let columns = list(self.table.row.columns.iter().map(fetch).chain(expected).chain(xmin));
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
                let own = self.own_rows().map(|own| format!(" WHERE {own}")).unwrap_or_default();
                format!("count(*) FILTER (WHERE {}), count(*) FROM {}{own}", self.condition(rows), self.from())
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
        match (&self.table.settings().method, &self.table.source.tracker) {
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
                 WHERE {} AND (t.xmin::text = split_part(read.receipt, ' ', 1)) IS TRUE",
                equals(
                    "t.id",
                    self.id_type(),
                    &format!("substr(read.receipt, strpos(read.receipt, ' ') + 1)::{}", self.id_type().declared())
                )
            ),
        }
    }

    fn id_type(&self) -> &PgType {
        &self.table.row.columns[0].pg_type
    }

    /// The table keeps its own name, so that `where` can use it.
    fn from(&self) -> String {
        let only = if self.table.source.has_children_apart && self.own_rows().is_none() { "ONLY " } else { "" };
        self.table.settings().query.as_deref().map_or_else(|| format!("{only}{}", self.table.name.sql()), subquery)
    }

    /// Where some children are published apart and others are not, `ONLY` cannot say which rows are the table's.
    fn own_rows(&self) -> Option<String> {
        let relation = self
            .table
            .source
            .relation
            .as_ref()
            .filter(|it| self.table.source.has_children_apart && it.has_children())?;
        Some(format!("tableoid IN ({})", list(relation.members.iter().map(|member| format!("'{}'", member.oid)))))
    }

    fn filter(&self) -> String {
        let filter = self.table.settings().filter.as_ref().map_or("true".to_owned(), |filter| format!("({filter}\n)"));
        self.own_rows().map_or_else(|| filter.clone(), |own| format!("{own} AND {filter}"))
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
            (Rows::Pending, Method::Flag { column, pending, .. }) => equals(
                &identifier(column),
                self.table.source.flag.as_ref().unwrap_or(&PgType::default()),
                &literal(pending),
            ),
            (Rows::Tracked, _) => {
                let matches = self.table.key_columns().map(|Column { name, pg_type, .. }| {
                    let name = identifier(name);
                    equals(&format!("{}.{name}", self.table.name.sql()), pg_type, &format!("tracked.{name}"))
                });
                let matches = matches.collect::<Vec<_>>().join(" AND ");
                format!("EXISTS (SELECT FROM ({}) tracked WHERE {matches})", self.tracked_keys())
            }
            (Rows::Listed(ids), _) => {
                let ids = list(ids.iter().map(|id| literal(id)));
                equals("id", self.id_type(), &format!("ANY (ARRAY[{ids}]::{}[])", self.id_type().declared()))
            }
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
        match (unit, self.table.source.stamp.as_ref().and_then(|stamp| stamp.scalar())) {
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
        self.table.source.tracker.as_ref().map(source).unwrap_or_default()
    }

    fn tracked_keys(&self) -> String {
        let columns = self.table.key_columns().zip(1..).map(|(column, place)| {
            format!("key[{place}]::{} AS {}", column.pg_type.declared(), identifier(&column.name))
        });
        format!("SELECT {} FROM {}", list(columns), self.tracker())
    }
}

/// Whether the statement for this read selects a column after the table's own.
pub(super) fn selects_extra(table: &Table, read: Read) -> bool {
    let is_outbox = matches!(table.settings().method, Method::Outbox { .. });
    matches!(read, Read::Images { expected, .. } if expected.is_some() || is_outbox)
}

/// By the type's own equality, which the column's index serves, whether or not the `search_path` has it.
fn equals(column: &str, pg_type: &PgType, value: &str) -> String {
    // The operators for any enum and any array do not look through a domain.
    let needs_cast = pg_type.domain && (pg_type.array || pg_type.labels.is_some());
    let cast = if needs_cast { format!("::{}", pg_type.declared()) } else { String::new() };
    let operator = pg_type.equality.as_deref().filter(|_| !pg_type.array).unwrap_or("=");
    format!("{column}{cast} {operator} {value}")
}

fn fetch(column: &Column) -> String {
    let name = identifier(&column.name);
    match &column.mapping.fetch {
        Fetch::Cast(to) => format!("{name}::pg_catalog.{to}"),
        Fetch::Text => text_form(&name),
        Fetch::TextItems if column.pg_type.own_delimiter => each_item(&name, "text", text_form),
        Fetch::TextItems => format!("{}::text[]", text_form(&name)),
    }
}

/// An array of `to`, made item by item. One of several dimensions gives a stand-in, which is refused as it would be.
pub(super) fn each_item(array: &str, to: &str, convert: impl Fn(&str) -> String) -> String {
    format!(
        "CASE WHEN array_ndims({array}) > 1 THEN '{{{{NULL}}}}'::{to}[]
              WHEN {array} IS NOT NULL THEN ARRAY(SELECT {} FROM (SELECT unnest({array}) AS item) items) END",
        convert("items.item")
    )
}

/// `IS NULL` would also be true of a composite whose attributes are all NULL.
pub(super) fn text_form(value: &str) -> String {
    format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END")
}

pub(crate) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
