//! What PostgreSQL's statements need to know of a matched table and its columns. Pure.

use std::rc::Rc;

use postgres_protocol::escape::escape_identifier;

use super::fit::NUMBERS;
use super::relation::{TargetAttribute, TargetRelation};
use crate::db::postgres::sql::text_form;
use crate::db::write::{MAX_NAME_BYTES, Marking, TargetColumn, TargetTable, TargetType};

pub(super) type PgTable = TargetTable<TargetAttribute>;
pub(super) type PgColumn = TargetColumn<TargetAttribute>;

impl TargetType for TargetAttribute {
    type Relation = Rc<TargetRelation>;
    const FOLDS_CASE: bool = false;
    const SYSTEM_COLUMNS: &'static [&'static str] =
        &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

    fn allows_name(name: &str) -> bool {
        name.len() <= MAX_NAME_BYTES
    }

    fn quote(name: &str) -> String {
        escape_identifier(name)
    }

    fn declared(&self) -> &str {
        &self.full_type
    }

    fn is_number(&self) -> bool {
        !self.is_array && NUMBERS.contains(&self.item_type.as_str())
    }

    fn marking(&self) -> Option<Marking> {
        match self.item_type.as_str() {
            _ if self.is_array => None,
            "bool" => Some(Marking::AsTrue),
            "timestamptz" | "timestamp" => Some(Marking::WithTheTime),
            _ => None,
        }
    }
}

impl TargetTable<TargetAttribute> {
    /// A condition: the row `alias` is neither an earlier version nor marked as deleted.
    pub(super) fn is_current(&self, alias: &str) -> String {
        match &self.mark {
            Some((mark, Marking::AsTrue)) => format!("{alias}.{mark} IS NOT TRUE"),
            Some((mark, Marking::WithTheTime)) => format!("{alias}.{mark} IS NULL"),
            None if self.history => format!("{alias}.is_current"),
            None => "true".to_owned(),
        }
    }

    /// The current rows `t`, for a `FROM` clause that may go on with `AND`.
    pub(super) fn current_rows(&self) -> String {
        format!("{} t WHERE {}", self.sql, self.is_current("t"))
    }

    /// Whether the target itself refuses a second row with the same key.
    pub(super) fn has_unique_key(&self) -> bool {
        let relation = &self.relation;
        let predicate = self.history.then_some("is_current");
        let is_key = |name: &String| self.column(name).is_some_and(|column| column.is_key);
        let mut indexes = relation.unique.iter().filter(|index| index.is_immediate);
        let covers_all_rows = relation.children.is_empty() || self.sql == relation.own_rows();
        covers_all_rows
            && indexes
                .any(|it| it.predicate.as_deref() == predicate && it.columns.iter().all(is_key))
    }

    /// A foreign key's action can give a row an equal key in other bytes, as `'bob'` for `'Bob'`.
    pub(super) fn has_respellable_key(&self) -> bool {
        self.key()
            .any(|column| column.sql_type.is_cascaded && !column.has_one_form())
    }

    /// Whether a statement on the table does just what it says, and so needs no reading back.
    pub(super) fn is_plain(&self) -> bool {
        let has_generated_key = self.key().any(PgColumn::is_generated);
        self.relation.takes_copy() && !self.relation.has_triggers && !has_generated_key
    }
}

impl TargetColumn<TargetAttribute> {
    pub(super) fn has_one_form(&self) -> bool {
        self.sql_type.has_one_form()
    }

    /// Text as a value to write, without a modifier: a cast would cut what an assignment refuses.
    pub(super) fn value(&self, text: &str) -> String {
        self.sql_type.fit.cast(text, &self.sql_type.bare_type)
    }

    /// A condition: in the row `alias`, the column has a value that is equal to this text's.
    pub(super) fn equals(&self, alias: &str, text: &str) -> String {
        let equals = &self.sql_type.equals;
        format!("{alias}.{} {equals} {}", self.quoted(), self.value(text))
    }

    /// Text as the column would give it back.
    pub(super) fn text(&self, text: &str) -> String {
        self.as_text(&self.sql_type.fit.cast(text, &self.sql_type.full_type))
    }

    pub(super) fn stored_text(&self, alias: &str) -> String {
        self.as_text(&format!("{alias}.{}", self.quoted()))
    }

    /// The column's text in the incoming row `i`, as it came.
    pub(super) fn incoming(&self) -> String {
        format!("i.c{}", self.field)
    }

    /// [`Self::incoming`], as the column would give it back.
    pub(super) fn new_text(&self) -> String {
        self.text(&self.incoming())
    }

    fn as_text(&self, value: &str) -> String {
        // A cast would take trailing blanks off.
        if self.sql_type.item_type == "bpchar" {
            return format!("({}) COLLATE \"C\"", text_form(value));
        }
        format!("{value}::text COLLATE \"C\"")
    }

    /// A condition: the column would store the incoming text as it is. `None` if it stores any.
    pub(super) fn holds_incoming(&self) -> Option<String> {
        let attribute = &self.sql_type;
        attribute.fit.condition(&self.incoming(), attribute)
    }
}
