//! The SQL that reads and acknowledges a table's rows. Pure; every name and value in it is quoted.

use std::borrow::Cow;
use std::ops::Range;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::listed::{as_rows, holds_one_of};
use super::names::Quoted;
use super::timeline::Visibility;
use super::values::types::{Fetch, Mapping, PgType};
use super::zone::for_postgres;
use crate::checkpoint::load::END;
use crate::config::StampUnit;
use crate::db::catalogs::{members, tracker_of};
pub(super) use crate::db::sql::{joined, list, subquery};
use crate::event::json::micros;
use crate::plan::{Column, Table};
use crate::source::{Acknowledgement, Read, Rows, Stamp};

/// Names one version of one flagged row, so a row that has been written since does not match.
const ROW_VERSION: &str = "concat_ws(' ', ctid, tableoid, xmin)";

/// For the published columns of a table, as a read selects them.
pub(super) fn image(table: &Table) -> String {
    list(table.row.columns.iter().map(fetch))
}

pub(super) struct Statements<'a> {
    pub(super) table: &'a Table,
    /// The database's time zone.
    pub(super) zone: &'a str,
    /// What the snapshot sees in which the statements run.
    pub(super) now: &'a Visibility,
}

impl Statements<'_> {
    pub(super) fn read(&self, read: Read) -> String {
        let from = self.from();
        let filter = self.filter();
        let fields = read.fields(self.table).into_iter();
        let columns = list(fields.map(|field| fetch(&self.table.row.columns[field])));
        let images = |rows: &Rows, extra: &str| {
            let condition = self.condition(rows);
            let limit = self.limit(rows);
            format!("SELECT {columns}{extra} FROM {from} WHERE {filter} AND {condition}{limit}")
        };
        match read {
            Read::Images { rows, expected } => {
                let is_expected = |rows| format!(", ({}) IS TRUE", self.condition(rows));
                images(rows, &expected.map(is_expected).unwrap_or_default())
            }
            Read::Messages(rows) => images(rows, ", xidsend(xmin) || tidsend(ctid)"),
            Read::Keys(rows) => images(rows, ""),
            Read::KeysAtRisk(Rows::Tracked) => {
                format!("SELECT {columns} FROM ({}) t", self.tracked_keys())
            }
            Read::KeysAtRisk(Rows::Holding(values)) if values.fields == self.table.key_fields() => {
                format!("SELECT {columns} FROM ({}) t", as_rows(self.table, values))
            }
            Read::KeysAtRisk(rows) => {
                let condition = self.condition(rows);
                format!("SELECT {columns} FROM {from} WHERE {filter} IS NOT TRUE AND {condition}")
            }
        }
    }

    pub(super) fn ack_tokens(&self, rows: &Rows) -> String {
        match rows {
            Rows::Tracked => format!("SELECT id::text FROM {}", self.tracker()),
            _ => format!(
                "SELECT {ROW_VERSION} FROM {} WHERE {} AND {}",
                self.from(),
                self.filter(),
                self.condition(rows)
            ),
        }
    }

    /// Selects two counts: the rows asked about, and all that they are among.
    pub(super) fn count(&self, rows: &Rows, among: &Rows) -> String {
        let from = self.from();
        let among = self.own_rows().into_iter().chain([self.condition(among)]);
        let among = joined(among, " AND ");
        let condition = self.condition(rows);
        match rows {
            Rows::All | Rows::UnseenAt(_) | Rows::AlsoIn { .. } => {
                format!("count(*) FILTER (WHERE {condition}), count(*) FROM {from} WHERE {among}")
            }
            Rows::Tracked => format!("count(*), 0::int8 FROM {}", self.tracker()),
            _ => format!("count(*), 0::int8 FROM {from} WHERE {among} AND {condition}"),
        }
    }

    /// Fails unless `where` is one whole expression: no parenthesis can close a square bracket.
    pub(super) fn check_filter(&self) -> Option<String> {
        let filter = self.table.settings().filter.as_ref()?;
        Some(format!(
            "SELECT FROM {} WHERE (ARRAY[{filter}\n])[1] LIMIT 0",
            self.from()
        ))
    }

    /// Takes the arrays of [`ack_token_columns`].
    pub(super) fn acknowledge(&self, how: &Acknowledgement) -> String {
        let table = self.table.name.sql();
        match how {
            Acknowledgement::SetFlag { column, value } => format!(
                "WITH held AS MATERIALIZED (
                     SELECT tableoid AS relation, ctid AS place FROM {table}
                     WHERE ctid = ANY (ARRAY(SELECT split_part(unnest($1), ' ', 1)::tid))
                       AND ({ROW_VERSION} IN (SELECT unnest($1))) IS TRUE
                     FOR NO KEY UPDATE SKIP LOCKED)
                 UPDATE {table} SET {} = {}
                 WHERE ctid = ANY (ARRAY(SELECT place FROM held)) \
                 AND ((tableoid, ctid) IN (SELECT * FROM held)) IS TRUE",
                identifier(column),
                literal(value)
            ),
            // SKIP LOCKED would take the UPDATE privilege. Nobody has a reason to lock these rows,
            // and lock_timeout covers it.
            Acknowledgement::DeleteTracked => {
                let tracker = tracker_of(self.table).map(|tracker| tracker.table.sql());
                let tracker = tracker.unwrap_or_default();
                format!("DELETE FROM {tracker} WHERE id = ANY ($1::int8[])")
            }
            // A row that has been written or moved since does not match. Not knowing the number of
            // tokens, the planner goes to each row by its place.
            Acknowledgement::DeleteMessages => format!(
                "DELETE FROM {table} t
                 USING unnest((SELECT $1::tid[]), (SELECT $2::xid[]), (SELECT $3)) AS read \
                 (place, writer, id)
                 WHERE t.ctid = read.place AND (t.xmin = read.writer AND {}) IS TRUE",
                equals(
                    "t.id",
                    &self.id_type(),
                    &format!("read.id::{}", self.id_type().declared())
                )
            ),
        }
    }

    fn id_type(&self) -> PgType {
        PgType::of(&self.table.row.columns[0].data_type)
    }

    /// The type of the column that the method works with.
    fn method_type(&self) -> PgType {
        PgType::of(&self.table.source.method_type.clone().unwrap_or_default())
    }

    /// The table keeps its own name, so that `where` can use it.
    fn from(&self) -> String {
        let table = self.table;
        match &table.settings().query {
            Some(query) => subquery(query),
            None if table.source.has_children_apart && self.own_rows().is_none() => {
                format!("ONLY {}", table.name.sql())
            }
            None => table.name.sql(),
        }
    }

    /// If only some children are published apart, `ONLY` cannot say which rows are the table's.
    fn own_rows(&self) -> Option<String> {
        let source = &self.table.source;
        let is_mixed = source.has_children_apart && source.relation.as_ref()?.has_children();
        is_mixed.then(|| is_stored_in(members(self.table).map(|member| member.id)))
    }

    fn filter(&self) -> String {
        let filter = self.table.settings().filter.as_ref();
        let filter = filter.map_or("true".to_owned(), |filter| format!("({filter}\n)"));
        self.own_rows()
            .map_or_else(|| filter.clone(), |own| format!("{own} AND {filter}"))
    }

    fn condition(&self, rows: &Rows) -> String {
        match rows {
            Rows::All | Rows::Oldest { .. } | Rows::VersionedSince { .. } => "true".to_owned(),
            Rows::UnseenAt(position) => position.read().map_or_else(
                || "true".to_owned(),
                |seen: Visibility| written_since(seen.first_unseen_by(self.now)),
            ),
            Rows::AlsoIn { rows, partitions } => {
                let is_in_partitions = is_stored_in(partitions.iter().copied());
                format!("({} OR {is_in_partitions})", self.condition(rows))
            }
            Rows::OnPages(Range { start, end: END }) => format!("ctid >= '({start},0)'::tid"),
            Rows::OnPages(Range { start, end }) => {
                format!("ctid >= '({start},0)'::tid AND ctid < '({end},0)'::tid")
            }
            Rows::Described(condition) => condition.clone(),
            Rows::AllOf(parts) => joined(parts.iter().map(|part| self.condition(part)), " AND "),
            Rows::Except(rows) => format!("({}) IS NOT TRUE", self.condition(rows)),
            // An unpaired parenthesis cannot close a square bracket.
            Rows::Matching(condition) => format!("(ARRAY[{condition}\n])[1]"),
            Rows::WrittenAfter(position) => position.read().map_or_else(
                || "false".to_owned(),
                |seen: Visibility| written_after(&seen),
            ),
            Rows::StampedSince {
                column,
                unit,
                zone,
                bound,
            } => {
                let zone = zone
                    .as_deref()
                    .map_or_else(|| self.zone.to_owned(), for_postgres);
                let bound = self.stamp(*bound, *unit, &zone);
                format!("{} >= {bound}", identifier(column))
            }
            Rows::Flagged { column, value } => {
                equals(&identifier(column), &self.method_type(), &literal(value))
            }
            Rows::Tracked => {
                let matches = self.table.key_columns().map(|column| {
                    let name = identifier(&column.name);
                    let own = format!("{}.{name}", self.table.name.sql());
                    let pg_type = PgType::of(&column.data_type);
                    equals(&own, &pg_type, &format!("tracked.{name}"))
                });
                let matches = joined(matches, " AND ");
                let keys = self.tracked_keys();
                format!("EXISTS (SELECT FROM ({keys}) tracked WHERE {matches})")
            }
            Rows::Listed(ids) => {
                let ids = list(ids.iter().map(|id| literal(id)));
                let id_type = self.id_type();
                let any = format!("ANY (ARRAY[{ids}]::{}[])", id_type.declared());
                equals("id", &id_type, &any)
            }
            Rows::Holding(values) => holds_one_of(self.table, values),
        }
    }

    fn limit(&self, rows: &Rows) -> String {
        let Rows::Oldest { column, count } = rows else {
            return String::new();
        };
        // Qualified, or it would mean the selected text.
        let table = self.table.name.sql();
        format!(" ORDER BY {table}.{} LIMIT {count}", identifier(column))
    }

    /// The bound in the column's own type and zone, so that the column's index serves.
    fn stamp(&self, bound: Stamp, unit: Option<StampUnit>, zone: &str) -> String {
        // Whole seconds, because a column of low precision rounds its stamps.
        let seconds = bound.div_euclid(1_000_000).max(0);
        let instant = format!("'{}Z'::timestamptz", micros(seconds * 1_000_000));
        // If clocks go back soon after the bound, later rows carry earlier wall-clock times.
        let zone = literal(zone);
        let local = |hours| {
            format!("({instant} + interval '{hours} h') AT TIME ZONE {zone} - interval '{hours} h'")
        };
        match (unit, self.method_type().scalar()) {
            (Some(StampUnit::Seconds), _) => seconds.to_string(),
            (Some(StampUnit::Millis), _) => (seconds * 1000).to_string(),
            (None, Some("timestamp")) => format!("least({}, {})", local(0), local(3)),
            (None, Some("date")) => format!("least({}, {})::date", local(0), local(3)),
            (None, _) => instant,
        }
    }

    fn tracker(&self) -> String {
        let Some(tracker) = tracker_of(self.table) else {
            return String::new();
        };
        let function = literal(&tracker.function);
        format!("{} WHERE source = {function}", tracker.table.sql())
    }

    fn tracked_keys(&self) -> String {
        let columns = self.table.key_columns().zip(1..).map(|(column, place)| {
            let text = collated(self.table, column, &format!("key[{place}]"));
            let value = from_text(&text, &column.data_type.declared);
            format!("{value} AS {}", identifier(&column.name))
        });
        format!("SELECT {} FROM {}", list(columns), self.tracker())
    }
}

/// The ack tokens as they are, or those of messages as their places, writers and ids.
pub(super) fn ack_token_columns<'a>(
    how: &Acknowledgement,
    ack_tokens: &'a [String],
) -> Vec<Vec<Cow<'a, str>>> {
    if !matches!(how, Acknowledgement::DeleteMessages) {
        return vec![ack_tokens.iter().map(Cow::from).collect()];
    }
    let fields = ack_tokens.iter().filter_map(|ack_token| {
        let (writer, rest) = ack_token.split_once(' ')?;
        let (place, id) = rest.split_once(' ')?;
        let place: u64 = place.parse().ok()?;
        let ctid = format!("({},{})", place >> 16, place & 0xffff);
        Some((Cow::from(ctid), Cow::from(writer), Cow::from(id)))
    });
    let (places, writers, ids) = fields.collect();
    vec![places, writers, ids]
}

/// A condition: the row is in one of these relations.
pub(super) fn is_stored_in(relations: impl Iterator<Item = u32>) -> String {
    let ids = list(relations.map(|id| format!("'{id}'")));
    format!("tableoid IN ({ids})")
}

/// `age` compares modulo 2^32. A frozen row whose old id falls in the range is merely read again.
fn written_since(xid: u64) -> String {
    let xid = xid as u32;
    format!("age(xmin) BETWEEN 0 AND (SELECT age('{xid}'::xid))")
}

/// It misses the subtransactions of those that were running.
fn written_after(seen: &Visibility) -> String {
    let running = list(seen.oldest.iter().map(|&xid| (xid as u32).to_string()));
    let began_later = written_since(seen.xmax);
    format!("({began_later} OR xmin = ANY ('{{{running}}}'::xid[]))")
}

/// By the type's own equality, which the column's index serves, whatever the `search_path`.
pub(super) fn equals(column: &str, pg_type: &PgType, value: &str) -> String {
    // The operators for any enum and any array do not look through a domain.
    let needs_cast = pg_type.domain && (pg_type.array || pg_type.labels.is_some());
    let cast = if needs_cast {
        format!("::{}", pg_type.declared())
    } else {
        String::new()
    };
    let operator = match &pg_type.equality {
        Some(operator) if !pg_type.array => operator,
        _ => "=",
    };
    format!("{column}{cast} {operator} {value}")
}

fn fetch(column: &Column) -> String {
    let name = identifier(&column.name);
    let pg_type = PgType::of(&column.data_type);
    match Mapping::new(&pg_type, &column.conversion).fetch {
        Fetch::Cast(to) => format!("{name}::pg_catalog.{to}"),
        Fetch::Text => text_form(&name),
        Fetch::TextItems if pg_type.own_delimiter => each_item(&name, "text", text_form),
        Fetch::TextItems => format!("{}::text[]", text_form(&name)),
    }
}

/// An array of `to` with the same bounds, made item by item. One of several dimensions gives a
/// stand-in, which is refused as it would be.
pub(super) fn each_item(array: &str, to: &str, convert: impl Fn(&str) -> String) -> String {
    let item = convert("items.item");
    let items = format!("ARRAY(SELECT {item} FROM (SELECT unnest({array}) AS item) items)");
    // Joined arrays have the lower bound of the first.
    format!(
        "CASE WHEN array_ndims({array}) > 1 THEN '{{{{NULL}}}}'::{to}[]
              WHEN array_lower({array}, 1) <> 1 THEN (
                  SELECT array_fill(made.items[1], '{{1}}', ARRAY[made.first]) || made.items[2:]
                  FROM (SELECT {items} AS items, array_lower({array}, 1) AS first) made)
              WHEN {array} IS NOT NULL THEN {items} END"
    )
}

/// A text in the column's collation, if that holds unequal texts equal. The planner may drop the
/// repeats among such texts by their own collation and then join, which gives a row for each.
pub(super) fn collated(table: &Table, column: &Column, text: &str) -> String {
    let mut attributes = table.source.relation.iter().flat_map(|it| &it.attributes);
    if !attributes.any(|it| it.name == column.name && it.nondeterministic) {
        return text.to_owned();
    }
    let (table, column) = (table.name.sql(), identifier(&column.name));
    format!("(ARRAY[(NULL::{table}).{column}::text, {text}])[2]")
}

/// The way back from [`text_form`].
pub(super) fn from_text(text: &str, to: &str) -> String {
    // The cast from `text` takes only names, and a dropped table is shown as its number.
    let detour = if to == "regclass" { "::bpchar" } else { "" };
    format!("{text}{detour}::{to}")
}

/// `IS NULL` would also be true of a composite whose attributes are all NULL.
pub(super) fn text_form(value: &str) -> String {
    format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END")
}
