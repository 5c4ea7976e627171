//! Which rows a write would change through the actions of foreign keys. Pure.
//!
//! A write may change the columns of a detail, as `ON UPDATE CASCADE` does, if the detail's own
//! event is still to come; [`super::side_effects`] holds it to that. It may never delete a detail,
//! move it to an unequal key, or touch rows that we cannot see. Details that the same statement
//! writes are out of the way when the action runs. In two-way sync, a table that is not synced is
//! left to its foreign keys, unless their actions would go on to a synced row.

use std::collections::BTreeSet;
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;

use super::relation::{Action, ColumnPair, ForeignKey, TargetRelation, refers};
use super::session::make_deferrable;
use super::statements::WriteStatements;
use super::table::PgColumn;
use crate::config::{TableName, ident};
use crate::db::postgres::sql::list;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::target::{Refusal, RefusalKind};

/// How far rows are followed through tables that are not synced, since those may form a ring. A row
/// beyond that is taken to lead to a synced one.
const LONGEST_CHAIN: usize = 4;

/// A foreign key, with the table that has it.
#[derive(Clone)]
pub(super) struct DetailKey {
    pub(super) key: Rc<ForeignKey>,
    pub(super) detail: Rc<TargetRelation>,
    pub(super) is_synced: bool,
    /// The first table on the way here that is not synced.
    pub(super) through: Option<TableName>,
}

/// The rows at the end of one chain of foreign keys.
pub(super) struct Cascade {
    pub(super) link: DetailKey,
    /// The action only sets columns of rows that we can find again.
    pub(super) is_tolerable: bool,
    /// Gives [`Link::describe_row`] for each row, before the write; if it is tolerable, also
    /// [`Link::identity_class`].
    pub(super) query: String,
}

pub(super) type Describe<'a> = &'a dyn Fn(&Rc<ForeignKey>) -> Result<DetailKey>;

/// The cascades that `write` can set off, in a statement that is made of `all`.
pub(super) fn cascades(
    write: &WriteStatements,
    all: &[WriteStatements],
    describe: Describe,
) -> Result<Vec<Cascade>> {
    let mut search = CascadeSearch {
        all,
        describe,
        path: Vec::new(),
        found: Vec::new(),
    };
    let is_delete = write.op == Op::Delete;
    let only_marks = is_delete && write.table.mark.is_some();
    if only_marks || !write.finds_rows() {
        return Ok(Vec::new());
    }
    for key in &write.table.relation.actions {
        let action = if is_delete {
            key.on_delete
        } else {
            key.on_update
        };
        if action == Action::None {
            continue;
        }
        let referred = Referred::new(write, key);
        let Some(fires) = referred.fires(write) else {
            continue;
        };
        let deletes = action == Action::AsDelete || (is_delete && action == Action::Cascade);
        let headers = |condition: String| Headers {
            alias: "t",
            from: write.found(),
            condition,
        };
        if deletes {
            search.follow(key, Effect::Deletes, headers(fires), "true")?;
        } else if action != Action::Cascade {
            search.follow(key, Effect::Sets, headers(fires), "true")?;
        } else {
            let changes_detail = referred.changes_detail();
            let stays_equal = referred.stays_equal();
            if let Some(stays_equal) = &stays_equal {
                let respelled = headers(format!("{fires} AND {stays_equal}"));
                search.follow(key, Effect::SetsEqual, respelled, &changes_detail)?;
            }
            let stays_equal = stays_equal.as_deref().unwrap_or("false");
            let moves = format!("{fires} AND ({stays_equal}) IS NOT TRUE");
            search.follow(key, Effect::Sets, headers(moves), &changes_detail)?;
        }
    }
    Ok(search.found)
}

/// The columns of a foreign key that a write sets in the header, each with the detail's column that
/// refers to it.
struct Referred<'a> {
    from: Vec<&'a String>,
    to: Vec<&'a PgColumn>,
}

impl<'a> Referred<'a> {
    fn new(write: &'a WriteStatements, key: &'a ForeignKey) -> Self {
        let columns = |pair: &'a ColumnPair| Some((&pair.from, write.table.column(&pair.to)?));
        let (from, to) = key.pairs.iter().filter_map(columns).unzip();
        Self { from, to }
    }

    fn new_texts(&self) -> String {
        format!("ARRAY[{}]", list(self.to.iter().map(|it| it.new_text())))
    }

    /// A condition: the write fires the key's action for the row `t`. `None` if it never does.
    fn fires(&self, write: &WriteStatements) -> Option<String> {
        let stays = |it: &&PgColumn| it.is_key && !write.changes_keys && it.has_one_form();
        if write.op == Op::Delete {
            return Some("true".to_owned());
        } else if self.to.iter().all(stays) {
            return None;
        }
        let stored = list(self.to.iter().map(|column| column.stored_text("t")));
        Some(format!("ARRAY[{stored}] <> {}", self.new_texts()))
    }

    /// A condition: the detail `d0` does not hold the header's new value yet. Under `citext` it
    /// may.
    fn changes_detail(&self) -> String {
        let held = texts("d0", self.from.iter().copied());
        format!("{held} <> {}", self.new_texts())
    }

    /// A condition: the row `t` keeps an equal value, as `'Bob'` and `'bob'` can be. `None` if the
    /// types rule that out.
    fn stays_equal(&self) -> Option<String> {
        if self.to.iter().all(|column| column.has_one_form()) {
            return None;
        }
        let is_equal = |column: &&PgColumn| column.equals("t", &column.incoming());
        Some(Vec::from_iter(self.to.iter().map(is_equal)).join(" AND "))
    }
}

/// What an action does to a detail.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Deletes,
    Sets,
    /// The action sets values that are equal to the old ones, so the detail can be found as before.
    SetsEqual,
}

/// The rows for which an action fires, as the parts of a query.
#[derive(Clone)]
struct Headers<'a> {
    alias: &'a str,
    from: String,
    condition: String,
}

struct CascadeSearch<'a> {
    all: &'a [WriteStatements],
    describe: Describe<'a>,
    /// The foreign keys of the chain so far.
    path: Vec<DetailKey>,
    found: Vec<Cascade>,
}

impl CascadeSearch<'_> {
    fn follow(
        &mut self,
        key: &Rc<ForeignKey>,
        effect: Effect,
        headers: Headers,
        changes_detail: &str,
    ) -> Result<()> {
        let mut link = (self.describe)(key)?;
        if !self.leads_to_synced(&link)? {
            return Ok(());
        }
        let unsynced = self.path.iter().find(|it| !it.is_synced);
        link.through = unsynced.map(|it| it.detail.name());
        if !link.is_visible() {
            let query = format!(
                "SELECT '', '{{}}'::text[], '' FROM {} WHERE {}",
                headers.from, headers.condition
            );
            self.found.push(Cascade {
                link,
                is_tolerable: false,
                query,
            });
            return Ok(());
        }
        let alias = format!("d{}", self.path.len());
        let from = format!("{} {}", headers.from, link.join(&alias, headers.alias));
        let mut condition = format!("{} AND {changes_detail}", headers.condition);
        for write in self.all {
            if write.finds_rows() && key.is_of(&write.table) {
                condition += &format!(" AND NOT {}", write.is_incoming(&alias));
            }
        }
        let details = Headers {
            alias: &alias,
            from,
            condition,
        };
        if !link.is_synced && self.path.len() < LONGEST_CHAIN {
            return self.follow_on(&link, effect, details);
        }
        let is_ring = self.path.iter().any(|it| it.key.id() == key.id());
        let can_be_found = match effect {
            Effect::Deletes => false,
            Effect::Sets => link.keeps_identity(),
            Effect::SetsEqual => !link.detail.identity().is_empty(),
        };
        let is_tolerable = can_be_found && !is_ring && link.is_synced && link.through.is_none();
        let mut columns = link.describe_row(&alias);
        if is_tolerable {
            columns += &format!(", {}", link.identity_class(&alias));
        }
        let (from, condition) = (&details.from, &details.condition);
        let query = format!("SELECT {columns} FROM {from} WHERE {condition}");
        self.found.push(Cascade {
            link: link.clone(),
            is_tolerable,
            query,
        });
        if is_tolerable {
            self.follow_on(&link, effect, details)?;
        }
        Ok(())
    }

    /// Follows the actions that fire in turn, as the link has this effect on its `details`.
    fn follow_on(&mut self, link: &DetailKey, effect: Effect, details: Headers) -> Result<()> {
        self.path.push(link.clone());
        for next in &link.detail.actions {
            let is_set = next.pairs.iter().any(|it| link.sets(&it.to));
            let effect = match (effect, next.on_delete, next.on_update) {
                (Effect::Deletes, Action::None, _) => continue,
                (Effect::Deletes, Action::Cascade, _) => Effect::Deletes,
                (Effect::Deletes, ..) => Effect::Sets,
                (.., on_update) if on_update == Action::None || !is_set => continue,
                (.., Action::AsDelete) => Effect::Deletes,
                _ => Effect::Sets,
            };
            self.follow(next, effect, details.clone(), "true")?;
        }
        self.path.pop();
        Ok(())
    }

    /// Whether the link's table is synced, or any chain of actions leads from it to one that is.
    fn leads_to_synced(&self, link: &DetailKey) -> Result<bool> {
        let mut visited = BTreeSet::new();
        let mut ahead = vec![link.clone()];
        while let Some(link) = ahead.pop() {
            if link.is_synced {
                return Ok(true);
            } else if visited.insert(link.detail.oid) {
                for next in &link.detail.actions {
                    ahead.push((self.describe)(next)?);
                }
            }
        }
        Ok(false)
    }
}

impl DetailKey {
    pub(super) fn columns(&self) -> impl Iterator<Item = &String> {
        self.key.pairs.iter().map(|pair| &pair.from)
    }

    /// Whether the key's action sets this column of the detail.
    pub(super) fn sets(&self, column: &str) -> bool {
        self.columns().any(|name| name == column)
    }

    pub(super) fn is_visible(&self) -> bool {
        self.detail.is_readable && !self.detail.row_security
    }

    fn keeps_identity(&self) -> bool {
        let identity = self.detail.identity();
        !identity.is_empty() && !identity.iter().any(|attribute| self.sets(&attribute.name))
    }

    /// The clause that joins the details, under the alias `detail`, to the rows `header`.
    pub(super) fn join(&self, detail: &str, header: &str) -> String {
        let refers = refers(&self.key.pairs, detail, header);
        format!("JOIN {} {detail} ON {refers}", self.detail.own_rows())
    }

    /// Selects a detail's key as JSON, the texts of the columns that tell it from other details,
    /// and its [`Self::reference`].
    pub(super) fn describe_row(&self, alias: &str) -> String {
        let mut names = Vec::from_iter(self.detail.identity().into_iter().map(|it| &it.name));
        let identity = texts(alias, names.iter().copied());
        if names.is_empty() {
            names.extend(self.columns());
        }
        let shown = list(names.iter().map(|it| format!("{alias}.{}", identifier(it))));
        let reference = self.reference(alias);
        format!("(SELECT to_json(key.*)::text FROM (SELECT {shown}) key), {identity}, {reference}")
    }

    /// Texts that tell the details apart, and stay the same after any action has given the key an
    /// equal value.
    pub(super) fn identity_class(&self, alias: &str) -> String {
        let parts = self.detail.identity().into_iter().map(|attribute| {
            let value = format!("{alias}.{}", identifier(&attribute.name));
            let may_be_set =
                self.sets(&attribute.name) || (attribute.is_cascaded && attribute.is_hashable);
            let class = if !may_be_set || attribute.has_one_form() {
                value
            } else if attribute.item_type == "numeric" && !attribute.is_array {
                // A numeric's hash leaves the sign out.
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
        let mut cause = if self.is_visible() {
            format!(
                "the action of the foreign key {key} would change or delete the row {row} \
                 of {table} (column {columns}), and the cycle has no such event"
            )
        } else {
            format!(
                "the action of the foreign key {key} could change or delete rows of {table} \
                 (column {columns}) that the role may not see, for lack of SELECT or BYPASSRLS"
            )
        };
        if let Some(through) = &self.through {
            cause += &format!("; the action gets there through {through}");
        }
        let remedy = make_deferrable(&self.key.name, &table, RefusalKind::Reference);
        let refusal = Refusal::because(cause).with_remedy(remedy);
        refusal.of_kind(RefusalKind::Reference)
    }
}

fn texts<'a>(alias: &str, columns: impl Iterator<Item = &'a String>) -> String {
    let text = |column: &String| format!("{alias}.{}::text COLLATE \"C\"", identifier(column));
    format!("ARRAY[{}]::text[]", list(columns.map(text)))
}
