//! The statements that write rows to one target table. Pure; every name in them is quoted.
//!
//! Rows arrive as text, in a relation with the columns `c0`, `c1`, … and `copy`. Each statement takes any number of
//! rows with distinct keys. None needs a unique index, so a target may have any constraints that fit the rows.

use postgres_protocol::escape::escape_identifier as identifier;

use super::table::{Column, Table};
use crate::event::envelope::Op;
use crate::event::json::micros;
use crate::postgres::source::Stamp;
use crate::postgres::sql::list;

pub(super) struct Statements<'a> {
    pub(super) table: &'a Table,
    /// The relation that holds the rows.
    pub(super) rows: &'a str,
    /// When a history's versions begin and end.
    pub(super) at: Stamp,
}

/// The rows as parameters: one `text[]` for each column, and one for `copy`.
pub(super) fn parameters(table: &Table) -> String {
    format!("unnest({})", list((1..=table.columns.len() + 1).map(|number| format!("${number}"))))
}

/// Foreign keys are checked at the end of a statement, so rows that refer to each other must share one.
/// A history has none, and its steps must see each other's work.
pub(super) fn combine(steps: Vec<String>, history: bool) -> Vec<String> {
    if history || steps.len() < 2 {
        return steps;
    }
    let steps = steps.iter().enumerate().map(|(number, step)| format!("step{number} AS ({step})"));
    vec![format!("WITH {} SELECT", list(steps))]
}

impl Statements<'_> {
    /// For rows that the table does not have yet. Each line ends with [`Self::line_end`].
    pub(super) fn copy(&self) -> String {
        format!("COPY {} ({}) FROM STDIN", self.name(), self.written_columns())
    }

    pub(super) fn line_end(&self) -> String {
        if self.table.history { format!("\t{}Z\tt\n", micros(self.at)) } else { "\n".to_owned() }
    }

    pub(super) fn is_empty(&self) -> String {
        format!("SELECT to_json(NOT EXISTS (SELECT FROM {} t WHERE {}))::text", self.name(), self.is_current())
    }

    /// The steps that apply events of one kind.
    pub(super) fn steps(&self, op: Op) -> Vec<String> {
        let (name, incoming) = (self.name(), self.incoming());
        if self.table.keyless {
            return vec![self.keyless(op)];
        }
        if op == Op::Delete {
            // Equal is not enough: under `citext`, the row may be the one that has replaced ours.
            let is_exact =
                self.key().map(|column| format!(" AND {} = {}", column.stored_text(), column.incoming_text()));
            return vec![self.remove(&incoming, &(self.has_same_key() + &is_exact.collect::<String>()))];
        }
        // A resync repeats rows, and those that are unchanged must not get a new version or fire a trigger.
        let [stored, new] = self.whole_rows();
        let differs = if op == Op::Read { format!(" AND {stored} <> {new}") } else { String::new() };
        let is_replaced = self.has_same_key() + &differs;
        let assignable = self.table.columns.iter().filter(|column| column.is_assignable);
        let assignments =
            list(assignable.map(|column| format!("{} = {}", identifier(&column.name), column.incoming())));
        let replace = match self.table.history {
            true => Some(self.remove(&incoming, &is_replaced)),
            false if assignments.is_empty() => None,
            false => Some(format!("UPDATE {name} t SET {assignments} FROM {incoming} WHERE {is_replaced}")),
        };
        let is_new =
            format!("NOT EXISTS (SELECT FROM {name} t WHERE {} AND {})", self.is_current(), self.has_same_key());
        replace.into_iter().chain([self.insert(&format!("{incoming} WHERE {is_new}"))]).collect()
    }

    /// Removes every row that is not among the incoming ones.
    pub(super) fn prune(&self) -> String {
        if self.table.keyless {
            return self.remove_copies("LEFT JOIN", "copy > coalesce(incoming, 0)");
        }
        let is_kept = format!("EXISTS (SELECT FROM {} WHERE {})", self.incoming(), self.has_same_key());
        self.remove("(SELECT) nothing", &format!("NOT {is_kept}"))
    }

    /// Without a key, equal rows are counted. That takes a scan of the table.
    fn keyless(&self, op: Op) -> String {
        let [stored, new] = self.whole_rows();
        match op {
            Op::Create | Op::Update => self.insert(&self.incoming()),
            Op::Delete => self.remove_copies("JOIN", "copy <= incoming"),
            Op::Read => self.insert(&format!(
                "{} LEFT JOIN (SELECT {stored} AS whole, count(*) AS copies FROM {} t WHERE {} GROUP BY 1) present
                 ON whole = {new} WHERE i.copy::int8 > coalesce(copies, 0)",
                self.incoming(),
                self.name(),
                self.is_current(),
            )),
        }
    }

    /// `condition` sees a stored row's number among its equals, `copy`, and how many of them are `incoming`.
    fn remove_copies(&self, join: &str, condition: &str) -> String {
        let [stored, new] = self.whole_rows();
        let numbered = format!(
            "(SELECT t.tableoid AS relation, t.ctid AS place, i.incoming, row_number() OVER (PARTITION BY {stored}) AS copy
              FROM {} t {join} (SELECT {new} AS whole, count(*) AS incoming FROM {} GROUP BY 1) i ON i.whole = {stored}
              WHERE {})",
            self.name(),
            self.incoming(),
            self.is_current(),
        );
        let doomed = format!("(SELECT relation, place FROM {numbered} numbered WHERE {condition}) doomed");
        self.remove(&doomed, "(t.tableoid, t.ctid) = (doomed.relation, doomed.place)")
    }

    /// A replica deletes a row; a history closes its version.
    fn remove(&self, joined: &str, condition: &str) -> String {
        let (name, at) = (self.name(), self.instant());
        match self.table.history {
            true => format!(
                "UPDATE {name} t SET valid_to = {at}, is_current = false FROM {joined} WHERE t.is_current AND {condition}"
            ),
            false => format!("DELETE FROM {name} t USING {joined} WHERE {condition}"),
        }
    }

    fn insert(&self, from: &str) -> String {
        let version = self.table.history.then(|| format!("{}, true", self.instant()));
        let values = list(self.table.columns.iter().map(Column::incoming).chain(version));
        format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {from}",
            self.name(),
            self.written_columns()
        )
    }

    fn written_columns(&self) -> String {
        let version = self.table.history.then(|| "valid_from, is_current".to_owned());
        list(self.table.columns.iter().map(|column| identifier(&column.name)).chain(version))
    }

    fn incoming(&self) -> String {
        format!("{} i ({})", self.rows, list(incoming_names(self.table)))
    }

    fn has_same_key(&self) -> String {
        let equalities = self.key().map(|column| format!("t.{} = {}", identifier(&column.name), column.incoming()));
        equalities.collect::<Vec<_>>().join(" AND ")
    }

    /// The stored row and the incoming one, as text, because not every type has an equality.
    fn whole_rows(&self) -> [String; 2] {
        [Column::stored_text, Column::incoming_text]
            .map(|text| format!("ARRAY[{}]", list(self.table.columns.iter().map(text))))
    }

    fn key(&self) -> impl Iterator<Item = &Column> {
        self.table.columns.iter().filter(|column| column.is_key)
    }

    fn is_current(&self) -> &str {
        if self.table.history { "t.is_current" } else { "true" }
    }

    fn instant(&self) -> String {
        format!("'{}Z'::timestamptz", micros(self.at))
    }

    fn name(&self) -> String {
        self.table.name.sql()
    }
}

pub(super) fn incoming_names(table: &Table) -> impl Iterator<Item = String> {
    table.columns.iter().map(|column| format!("c{}", column.field)).chain(["copy".to_owned()])
}

impl Column {
    /// Without the type's modifier, because a cast cuts short what an assignment refuses.
    fn incoming(&self) -> String {
        format!("i.c{}::{}", self.field, self.bare_type)
    }

    fn incoming_text(&self) -> String {
        format!("i.c{}::{}::text COLLATE \"C\"", self.field, self.full_type)
    }

    fn stored_text(&self) -> String {
        format!("t.{}::text COLLATE \"C\"", identifier(&self.name))
    }
}
