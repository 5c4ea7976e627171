//! The statements that write rows to one target table. Pure; every name in them is quoted.
//!
//! The rows are a relation of text, as [`super::incoming`] describes it, and go by the name `i`;
//! the table's are `t`. Each statement takes any number of rows with distinct keys. None needs a
//! unique index, so a target may have any constraints that fit the rows.

use std::rc::Rc;

use super::changed::ChangedColumns;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::db::write::{Filling, Marking};
use crate::event::envelope::Op;
use crate::event::json::micros;
use crate::source::Stamp;

/// Rows, and what is to be done with them.
#[derive(Clone)]
pub(super) struct WriteStatements {
    pub(super) table: Rc<PgTable>,
    pub(super) op: Op,
    /// When a history's versions begin and end.
    pub(super) at: Stamp,
    /// The relation that holds the rows.
    pub(super) rows: String,
    /// Some of the rows replace one of another key.
    pub(super) changes_keys: bool,
    /// All rows of the transaction so far stood in the source at one instant.
    pub(super) is_one_snapshot: bool,
}

/// One statement of these steps, which gives the number of rows that each has written.
///
/// Foreign keys are checked at the end of a statement, so rows that refer to each other must share
/// one. The steps run in the order in which their counts are asked for, which unique values depend
/// on.
pub(super) fn combine(steps: &[String]) -> String {
    let named = (0..steps.len()).map(|it| format!("step{it} AS ({} RETURNING 1)", steps[it]));
    let counts = (0..steps.len()).map(count_of_step);
    format!("WITH {} SELECT ARRAY[{}]", list(named), list(counts))
}

fn count_of_step(number: usize) -> String {
    format!("(SELECT count(*) FROM step{number})")
}

impl WriteStatements {
    /// For rows that the table does not have yet. Each line ends with [`Self::line_end`].
    pub(super) fn copy(&self) -> String {
        format!("COPY {} FROM STDIN", self.written_columns())
    }

    pub(super) fn line_end(&self) -> String {
        match &self.table.mark {
            Some((_, Marking::AsTrue)) => "\tf\n".to_owned(),
            Some((_, Marking::WithTheTime)) => "\t\\N\n".to_owned(),
            None if self.table.history => format!("\t{}Z\tt\n", micros(self.at)),
            None => "\n".to_owned(),
        }
    }

    /// Whether the write can change or remove a row that the table has.
    pub(super) fn finds_rows(&self) -> bool {
        match self.op {
            Op::Create => false,
            Op::Delete => true,
            Op::Update | Op::Read => !self.table.is_keyless || self.changes_keys,
        }
    }

    /// In a history, each step must see the work of the one before.
    pub(super) fn steps(&self) -> Vec<String> {
        let incoming = self.incoming();
        match self.op {
            Op::Delete if self.table.is_keyless => {
                vec![self.remove_copies("JOIN", "copy <= incoming")]
            }
            Op::Delete => vec![self.remove(&incoming, &self.finds("t"))],
            Op::Read if self.table.is_keyless => vec![self.insert(&self.missing_copies())],
            _ if !self.finds_rows() => vec![self.insert(&incoming)],
            _ => self
                .replace()
                .into_iter()
                .chain([self.insert_missing()])
                .collect(),
        }
    }

    /// [`Self::steps`] for so many rows that have a statement to themselves. Where a key finds at
    /// most one row, an update of as many shows that none is missing, without a second search.
    pub(super) fn steps_alone(&self, rows: i64) -> Vec<String> {
        let table = &self.table;
        let is_counted = self.op == Op::Update && !table.is_keyless && !table.history;
        // An index may tell apart two texts that the column's collation holds equal.
        let is_unique = table.has_unique_key() && table.key().all(|it| it.has_one_form());
        // The planner expects a tenth of a limit that it cannot know. It then goes by the index,
        // where it would hash a whole table of up to 25 times the rows, which takes longer.
        let understated = Self {
            rows: format!("(SELECT * FROM {} i LIMIT (SELECT {rows}))", self.rows),
            ..self.clone()
        };
        match understated.replace() {
            Some(update) if is_counted && table.is_plain() && is_unique => {
                let is_short = format!("{} < {rows}", count_of_step(0));
                vec![update, format!("{} AND {is_short}", self.insert_missing())]
            }
            _ => self.steps(),
        }
    }

    /// [`Self::steps`] for an update that names only the columns that change.
    pub(super) fn narrow_steps(&self, changed: &ChangedColumns) -> Vec<String> {
        let updates = changed.0.iter().filter_map(|group| {
            let condition = format!("{} AND {}", group.rows, self.finds("t"));
            self.update(|column| group.fields.contains(&column.field), &condition)
        });
        updates.chain([self.insert_missing()]).collect()
    }

    /// An array of the fields in which the row `t` differs from the incoming one.
    pub(super) fn differing_fields(&self) -> String {
        let differing = list(self.table.written().map(|column| {
            let (stored, new, field) = (column.stored_text("t"), column.new_text(), column.field);
            format!("CASE WHEN {stored} IS DISTINCT FROM {new} THEN {field} END")
        }));
        format!("array_remove(ARRAY[{differing}], NULL)")
    }

    fn insert_missing(&self) -> String {
        let is_there = self.table_has(&self.finds("t"));
        self.insert(&format!("{} WHERE NOT {is_there}", self.incoming()))
    }

    fn replace(&self) -> Option<String> {
        // A resync repeats rows, and those that are unchanged must not get a new version or fire a
        // trigger.
        let mut condition = self.finds("t");
        if self.op == Op::Read {
            condition += &format!(" AND {}", self.differs());
        }
        if self.table.history {
            return Some(self.remove(&self.incoming(), &condition));
        }
        self.update(|_| true, &condition)
    }

    /// `None` if there is nothing to set.
    fn update(&self, is_set: impl Fn(&PgColumn) -> bool, condition: &str) -> Option<String> {
        let values = self.values(|column| column.filling == Filling::Written && is_set(column));
        let assignments = list(values.iter().map(|(name, it)| format!("{name} = {it}")));
        let table = &self.table.sql;
        let incoming = self.incoming();
        if assignments.is_empty() {
            return None;
        }
        Some(format!(
            "UPDATE {table} t SET {assignments} FROM {incoming} WHERE {condition}"
        ))
    }

    /// Deletes each row that differs from its incoming one, and then adds that. No unique value is
    /// held twice on the way. `None` if the table's rows cannot be deleted one by one, or not
    /// without a loss.
    pub(super) fn delete_and_insert(&self) -> Option<[String; 2]> {
        if self.table.is_keyless || self.table.mark.is_some() || !self.table.may_reinsert() {
            return None;
        }
        let is_changed = format!("{} AND {}", self.finds("t"), self.differs());
        let delete = self.remove(&self.incoming(), &is_changed);
        Some([delete, self.insert(&self.unwritten())])
    }

    /// The incoming rows that the table does not have as they are, for a `FROM` clause.
    pub(super) fn unwritten(&self) -> String {
        let is_equal = format!("{} AND NOT {}", self.finds("t"), self.differs());
        format!(
            "{} WHERE NOT {}",
            self.incoming(),
            self.table_has(&is_equal)
        )
    }

    /// A condition: the table has a row `t` that meets this one.
    fn table_has(&self, condition: &str) -> String {
        let table = &self.table.sql;
        format!("EXISTS (SELECT FROM {table} t WHERE {condition})")
    }

    /// Removes every row that is not among the incoming ones.
    pub(super) fn prune(&self) -> String {
        if self.table.is_keyless {
            return self.remove_copies("LEFT JOIN", "copy > coalesce(incoming, 0)");
        }
        self.remove("(SELECT) nothing", &self.is_stale())
    }

    /// A condition: the row `t` is current, and is not among the incoming ones.
    pub(super) fn is_stale(&self) -> String {
        let is_current = self.table.is_current("t");
        format!("{is_current} AND NOT {}", self.is_incoming("t"))
    }

    /// The incoming rows with the rows that they change or remove, for a `FROM` clause.
    pub(super) fn found(&self) -> String {
        let table = &self.table.sql;
        format!("{} JOIN {table} t ON {}", self.incoming(), self.finds("t"))
    }

    /// The incoming rows, for a `FROM` clause.
    pub(super) fn incoming(&self) -> String {
        if !self.changes_keys {
            return format!("{} i", self.rows);
        }
        // The old key may be gone: a foreign key's action has moved the row, or the target never
        // had it.
        let has_old = self.table_has(&self.is_old_row("t"));
        let keys = list(self.table.identifying().map(|PgColumn { field, .. }| {
            format!("CASE WHEN has_old THEN old{field} ELSE c{field} END AS key{field}")
        }));
        let rows = &self.rows;
        format!(
            "(SELECT *, {keys} FROM (SELECT *, {has_old} AS has_old FROM {rows} i OFFSET 0) i) i"
        )
    }

    /// A condition: the table's row `alias` is the one that the incoming row `i` changes or
    /// removes.
    pub(super) fn finds(&self, alias: &str) -> String {
        match self.op {
            Op::Delete => self.has_exact_key(alias, "c"),
            // A key that returns brings its marked row back.
            _ if self.table.mark.is_some() && !self.table.is_keyless => {
                self.has_equal_key(alias, "c")
            }
            _ => self.has_key(alias, if self.changes_keys { "key" } else { "c" }),
        }
    }

    /// A condition: the row `alias` is the one whose key changes, even if an action has respelled
    /// that key.
    fn is_old_row(&self, alias: &str) -> String {
        let has_exact_key = self.has_exact_key(alias, "old");
        if !self.is_one_snapshot || !self.table.has_respellable_key() {
            return has_exact_key;
        }
        // The old row is known by its other values too. Another row that has taken over its key
        // differs from it, since the unique value that paired the two halves of the key change
        // belongs to the new row.
        let likenesses = self.table.written().map(|column| {
            let old = format!("i.old{}", column.field);
            let stored = column.stored_text(alias);
            let is_same = format!("{stored} IS NOT DISTINCT FROM {}", column.text(&old));
            if column.sql_type.is_cascaded {
                format!("({is_same} OR {})", column.equals(alias, &old))
            } else {
                is_same
            }
        });
        let is_alike = likenesses.collect::<Vec<_>>().join(" AND ");
        let has_key = self.has_key(alias, "old");
        format!("{has_key} AND (({has_exact_key}) OR ({is_alike}))")
    }

    /// For a key that goes away, equal is not enough: under `citext`, the row may be the one that
    /// has replaced ours.
    fn has_exact_key(&self, alias: &str, prefix: &str) -> String {
        let mut condition = self.has_key(alias, prefix);
        for column in self.table.key() {
            let incoming = column.text(&format!("i.{prefix}{}", column.field));
            condition += &format!(" AND {} = {incoming}", column.stored_text(alias));
        }
        condition
    }

    pub(super) fn is_incoming(&self, alias: &str) -> String {
        let finds = self.finds(alias);
        format!("EXISTS (SELECT FROM {} WHERE {finds})", self.incoming())
    }

    /// A condition: the row `alias` is current, and has the key in the incoming columns with this
    /// prefix.
    pub(super) fn has_key(&self, alias: &str, prefix: &str) -> String {
        let is_current = self.table.is_current(alias);
        format!("{is_current} AND {}", self.has_equal_key(alias, prefix))
    }

    fn has_equal_key(&self, alias: &str, prefix: &str) -> String {
        let text = |column: &PgColumn| format!("i.{prefix}{}", column.field);
        if self.table.is_keyless {
            let incoming = self.whole_row(|column| column.text(&text(column)));
            return self.whole_row(|column| column.stored_text(alias)) + " = " + &incoming;
        }
        let is_equal = |column: &PgColumn| format!(" AND {}", column.equals(alias, &text(column)));
        let mut condition = "true".to_owned() + &self.table.key().map(is_equal).collect::<String>();
        for column in self.table.key().filter(|column| column.is_loose_key) {
            condition += &format!(" AND ({})", self.is_same_key(column, alias, &text(column)));
        }
        condition
    }

    /// A condition: the row `alias`, whose value is equal to this text's, is no other row of the
    /// source. Another row is left alone, so that the target's unique index refuses the new one.
    fn is_same_key(&self, column: &PgColumn, alias: &str, text: &str) -> String {
        let mut condition = format!("{} = {}", column.stored_text(alias), column.text(text));
        // An action of this transaction may have respelled the value.
        if column.sql_type.is_cascaded {
            condition += &format!(" OR age({alias}.xmin) <= 0");
        }
        // A marked row has left the source, and would keep its key from ever returning.
        if self.table.mark.is_some() && self.table.has_unique_key() {
            condition += &format!(" OR NOT {}", self.table.is_current(alias));
        }
        condition
    }

    fn differs(&self) -> String {
        let [stored, new] = self.whole_rows();
        format!("({stored} <> {new} OR NOT {})", self.table.is_current("t"))
    }

    /// Without a key, equal rows are counted. That takes a scan of the table.
    pub(super) fn missing_copies(&self) -> String {
        let [stored, new] = self.whole_rows();
        format!(
            "{} LEFT JOIN (SELECT {stored} AS whole, count(*) AS copies
                           FROM {} GROUP BY 1) present
             ON whole = {new} WHERE i.copy::int8 > coalesce(copies, 0)",
            self.incoming(),
            self.table.current_rows()
        )
    }

    /// `condition` sees a stored row's number among its equals, `copy`, and how many of them are
    /// `incoming`.
    fn remove_copies(&self, join: &str, condition: &str) -> String {
        let [stored, new] = self.whole_rows();
        let numbered = format!(
            "(SELECT t.tableoid AS relation, t.ctid AS place, i.incoming,
                     row_number() OVER (PARTITION BY {stored}) AS copy
              FROM {} t {join} (SELECT {new} AS whole, count(*) AS incoming FROM {} GROUP BY 1) i
              ON i.whole = {stored} WHERE {})",
            self.table.sql,
            self.incoming(),
            self.table.is_current("t"),
        );
        let doomed =
            format!("(SELECT relation, place FROM {numbered} numbered WHERE {condition}) doomed");
        let is_doomed = "(t.tableoid, t.ctid) = (doomed.relation, doomed.place)";
        self.remove(&doomed, is_doomed)
    }

    /// A replica deletes a row or marks it; a history closes its version.
    pub(super) fn remove(&self, joined: &str, condition: &str) -> String {
        let table = &self.table.sql;
        let at = self.instant();
        let assignments = match &self.table.mark {
            Some((mark, Marking::AsTrue)) => format!("{mark} = true"),
            Some((mark, Marking::WithTheTime)) => format!("{mark} = {at}"),
            None if self.table.history => format!("valid_to = {at}, is_current = false"),
            None => return format!("DELETE FROM {table} t USING {joined} WHERE {condition}"),
        };
        format!("UPDATE {table} t SET {assignments} FROM {joined} WHERE {condition}")
    }

    fn insert(&self, from: &str) -> String {
        let values = self.values(|column| !column.is_generated());
        let values = list(values.into_iter().map(|(_, value)| value));
        let into = self.written_columns();
        format!("INSERT INTO {into} OVERRIDING SYSTEM VALUE SELECT {values} FROM {from}")
    }

    /// The table's name with the columns that a new row is given.
    fn written_columns(&self) -> String {
        let values = self.values(|column| !column.is_generated());
        let names = list(values.into_iter().map(|(name, _)| name));
        format!("{} ({names})", self.table.name.sql())
    }

    /// The wanted columns and then our own, each with its value in a live row.
    fn values(&self, is_wanted: impl Fn(&&PgColumn) -> bool) -> Vec<(String, String)> {
        let columns = self.table.columns.iter().filter(is_wanted);
        let mut values = Vec::from_iter(columns.map(|it| (it.quoted(), it.value(&it.incoming()))));
        match &self.table.mark {
            Some((mark, Marking::AsTrue)) => values.push((mark.clone(), "false".into())),
            Some((mark, Marking::WithTheTime)) => values.push((mark.clone(), "NULL".into())),
            None if self.table.history => {
                values.push(("valid_from".into(), self.instant()));
                values.push(("is_current".into(), "true".into()));
            }
            None => {}
        }
        values
    }

    /// The stored row and the incoming one.
    fn whole_rows(&self) -> [String; 2] {
        let stored = self.whole_row(|column| column.stored_text("t"));
        [stored, self.whole_row(PgColumn::new_text)]
    }

    /// As text, because not every type has an equality.
    fn whole_row(&self, text: impl Fn(&PgColumn) -> String) -> String {
        format!("ARRAY[{}]", list(self.table.written().map(text)))
    }

    fn instant(&self) -> String {
        format!("'{}Z'::timestamptz", micros(self.at))
    }
}
