//! Which rows a write would change through the actions of foreign keys. Pure.
//!
//! A write may change the columns of a detail, as `ON UPDATE CASCADE` does, if the detail's own event is still to
//! come; [`super::displaced`] holds it to that. It may never delete a detail, move it to an unequal key, or touch rows
//! that we cannot see. Details that the same statement writes are out of the way when the action runs.

use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;

use super::refusal::make_deferrable;
use super::relation::{Action, ForeignKey, Oid, Relation};
use super::statements::{Statements, new_text};
use super::table::Column;
use crate::config::ident;
use crate::db::postgres::sql::list;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::target::{Refusal, RefusalKind};

/// A foreign key, with the table that has it.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) key: Rc<ForeignKey>,
    pub(super) detail: Rc<Relation>,
}

/// The rows at the end of one chain of foreign keys.
pub(super) struct Cascade {
    pub(super) link: Link,
    /// It only sets columns of rows that we can find again.
    pub(super) is_tolerable: bool,
    /// Gives [`Link::describe_row`] for each row, before the write; if it is tolerable, also
    /// [`Link::identity_class`].
    pub(super) query: String,
}

pub(super) type Describe<'a> = &'a mut dyn FnMut(Oid) -> Result<Rc<Relation>>;

/// The cascades that `write` can set off, in a statement that is made of `all`.
pub(super) fn cascades(write: &Statements, all: &[Statements], describe: Describe) -> Result<Vec<Cascade>> {
    let mut search = Search { all, describe, path: Vec::new(), found: Vec::new() };
    let is_delete = write.op == Op::Delete;
    let only_marks = is_delete && write.table.mark.is_some();
    for key in write.table.relation.actions.iter().filter(|_| write.finds_rows() && !only_marks) {
        let action = if is_delete { key.on_delete } else { key.on_update };
        let Some(fires) = fires(write, key, action) else { continue };
        let deletes = action == Action::AsDelete || (is_delete && action == Action::Cascade);
        let from = format!("{} JOIN {} t ON {}", write.incoming(), write.table.rows, write.finds("t"));
        let headers = |condition: String| Headers { alias: "t", from: from.clone(), condition };
        if deletes {
            search.follow(key, Effect::Deletes, headers(fires), "true")?;
        } else if action != Action::Cascade {
            search.follow(key, Effect::Sets, headers(fires), "true")?;
        } else {
            let changes_detail = differs_from_new(write, key);
            let stays_equal = stays_equal(write, key);
            if let Some(stays_equal) = &stays_equal {
                search.follow(
                    key,
                    Effect::SetsEqual,
                    headers(format!("{fires} AND {stays_equal}")),
                    &changes_detail,
                )?;
            }
            let moves = format!("{fires} AND ({}) IS NOT TRUE", stays_equal.as_deref().unwrap_or("false"));
            search.follow(key, Effect::Sets, headers(moves), &changes_detail)?;
        }
    }
    Ok(search.found)
}

/// A condition: the action fires for the row `t`. `None` if it never does.
fn fires(write: &Statements, key: &ForeignKey, action: Action) -> Option<String> {
    let columns = || key.pairs.iter().filter_map(|pair| write.table.column(&pair.to));
    let stays = |column: &Column| column.is_key && !write.changes_keys && column.has_one_form();
    if action == Action::None {
        None
    } else if write.op == Op::Delete {
        Some("true".to_owned())
    } else if columns().all(stays) {
        None
    } else {
        let stored = list(columns().map(|column| column.stored_text("t")));
        Some(format!("ARRAY[{stored}] <> ARRAY[{}]", list(columns().map(|column| column.text(&new_text(column))))))
    }
}

/// A condition: the detail `d0` does not hold the header's new value yet. Under `citext` it may.
fn differs_from_new(write: &Statements, key: &ForeignKey) -> String {
    let pairs = || key.pairs.iter().filter_map(|pair| Some((&pair.from, write.table.column(&pair.to)?)));
    let new = list(pairs().map(|(_, column)| column.text(&new_text(column))));
    format!("{} <> ARRAY[{new}]", texts("d0", pairs().map(|(from, _)| from)))
}

/// A condition: the row `t` keeps an equal value, as `'Bob'` and `'bob'` can be. `None` if the types rule that out.
fn stays_equal(write: &Statements, key: &ForeignKey) -> Option<String> {
    let columns = || key.pairs.iter().filter_map(|pair| write.table.column(&pair.to));
    let is_equal = |column: &Column| {
        format!("t.{} {} {}", column.name(), column.attribute.equals, column.value(&new_text(column)))
    };
    (!columns().all(Column::has_one_form)).then(|| columns().map(is_equal).collect::<Vec<_>>().join(" AND "))
}

/// What an action does to a detail.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Deletes,
    Sets,
    /// It sets values that are equal to the old ones, so the detail can be found as before.
    SetsEqual,
}

/// The rows for which an action fires, as the parts of a query.
#[derive(Clone)]
struct Headers<'a> {
    alias: &'a str,
    from: String,
    condition: String,
}

struct Search<'a> {
    all: &'a [Statements],
    describe: Describe<'a>,
    /// The foreign keys of the chain so far.
    path: Vec<Rc<ForeignKey>>,
    found: Vec<Cascade>,
}

impl Search<'_> {
    fn follow(&mut self, key: &Rc<ForeignKey>, effect: Effect, headers: Headers, changes_detail: &str) -> Result<()> {
        let link = Link { key: key.clone(), detail: (self.describe)(key.detail)? };
        if !link.is_visible() {
            let query = format!("SELECT '', '{{}}'::text[], '' FROM {} WHERE {}", headers.from, headers.condition);
            self.found.push(Cascade { link, is_tolerable: false, query });
            return Ok(());
        }
        let alias = format!("d{}", self.path.len());
        let refers = link.refers(&alias, headers.alias);
        let from = format!("{} JOIN {} {alias} ON {refers}", headers.from, link.detail.own_rows());
        let mut condition = format!("{} AND {changes_detail}", headers.condition);
        for write in
            self.all.iter().filter(|write| write.finds_rows() && write.table.relation.family.contains(&key.detail))
        {
            condition += &format!(" AND NOT {}", write.is_incoming(&alias));
        }
        let is_ring = self.path.iter().any(|earlier| earlier.detail == key.detail && earlier.name == key.name);
        let can_be_found = match effect {
            Effect::Deletes => false,
            Effect::Sets => link.keeps_identity(),
            Effect::SetsEqual => !link.detail.identity().is_empty(),
        };
        let is_tolerable = can_be_found && !is_ring;
        let class = if is_tolerable { format!(", {}", link.identity_class(&alias)) } else { String::new() };
        let query = format!("SELECT {}{class} FROM {from} WHERE {condition}", link.describe_row(&alias));
        self.found.push(Cascade { link: link.clone(), is_tolerable, query });
        if !is_tolerable {
            return Ok(());
        }

        self.path.push(key.clone());
        let details = Headers { alias: &alias, from, condition };
        for next in link.detail.actions.iter().filter(|next| next.on_update != Action::None) {
            if next.pairs.iter().any(|pair| link.columns().any(|column| *column == pair.to)) {
                let effect = if next.on_update == Action::AsDelete { Effect::Deletes } else { Effect::Sets };
                self.follow(next, effect, details.clone(), "true")?;
            }
        }
        self.path.pop();
        Ok(())
    }
}

impl Link {
    pub(super) fn columns(&self) -> impl Iterator<Item = &String> {
        self.key.pairs.iter().map(|pair| &pair.from)
    }

    pub(super) fn is_visible(&self) -> bool {
        self.detail.is_readable && !self.detail.row_security
    }

    fn keeps_identity(&self) -> bool {
        let identity = self.detail.identity();
        !identity.is_empty() && identity.iter().all(|attribute| self.columns().all(|column| *column != attribute.name))
    }

    fn refers(&self, detail: &str, header: &str) -> String {
        let equalities = self.key.pairs.iter().map(|pair| {
            let collation = pair.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            format!("{header}.{} {} {detail}.{}{collation}", identifier(&pair.to), pair.equals, identifier(&pair.from))
        });
        equalities.collect::<Vec<_>>().join(" AND ")
    }

    /// Selects a detail's key as JSON, its [`Self::identity`], and its [`Self::reference`].
    pub(super) fn describe_row(&self, alias: &str) -> String {
        let identity: Vec<_> = self.detail.identity().into_iter().map(|attribute| &attribute.name).collect();
        let shown = if identity.is_empty() { self.columns().collect() } else { identity };
        let shown = list(shown.into_iter().map(|column| format!("{alias}.{}", identifier(column))));
        format!(
            "(SELECT to_json(key.*)::text FROM (SELECT {shown}) key), {}, {}",
            self.identity(alias),
            self.reference(alias)
        )
    }

    /// The texts of the columns that tell the detail's rows apart.
    fn identity(&self, alias: &str) -> String {
        texts(alias, self.detail.identity().into_iter().map(|attribute| &attribute.name))
    }

    /// Like [`Self::identity`], but the same after any action has given the key an equal value.
    pub(super) fn identity_class(&self, alias: &str) -> String {
        let parts = self.detail.identity().into_iter().map(|attribute| {
            let value = format!("{alias}.{}", identifier(&attribute.name));
            let is_set = self.columns().any(|column| *column == attribute.name);
            let may_be_set = is_set || (attribute.is_cascaded && attribute.is_hashable);
            let class = if !may_be_set || attribute.has_one_form() {
                value
            } else if attribute.item_type == "numeric" && !attribute.is_array {
                // Its hash leaves the sign out.
                format!("trim_scale({value})")
            } else {
                format!("hash_array_extended(ARRAY[{value}], 0)")
            };
            format!("{class}::text COLLATE \"C\"")
        });
        format!("ARRAY[{}]::text[]", list(parts))
    }

    /// The columns that the action sets, as one text.
    pub(super) fn reference(&self, alias: &str) -> String {
        format!("{}::text", texts(alias, self.columns()))
    }

    /// `row` is the detail's key as JSON.
    pub(super) fn refusal(&self, row: &str) -> Refusal {
        let table = self.detail.name();
        let key = ident(&self.key.name);
        let columns = list(self.columns().map(|column| ident(column)));
        let cause = match self.is_visible() {
            true => format!(
                "the action of the foreign key {key} would change or delete the row {row} of {table} (column {columns}), and the cycle has no such event"
            ),
            false => format!(
                "the action of the foreign key {key} could change or delete rows of {table} (column {columns}) that the role may not see, for lack of SELECT or BYPASSRLS"
            ),
        };
        let remedy = make_deferrable(&self.key.name, &table, RefusalKind::Reference);
        Refusal { remedy: Some(remedy), kind: RefusalKind::Reference, ..Refusal::because(cause) }
    }
}

fn texts<'a>(alias: &str, columns: impl Iterator<Item = &'a String>) -> String {
    format!(
        "ARRAY[{}]::text[]",
        list(columns.map(|column| format!("{alias}.{}::text COLLATE \"C\"", identifier(column))))
    )
}
