//! What the catalog says about a table, and about the foreign keys that act when its rows change.
//!
//! Invariant: nothing is remembered beyond a transaction. A trigger or a type that is changed while
//! `apply` runs would otherwise escape its proof.

use std::collections::HashMap;
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;
use serde::Deserialize;
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::fit::Fit;
use super::table::PgTable;
use crate::config::TableName;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::session::Session;
use crate::db::text::decimal_places;
use crate::error::{Kind, Result};
use crate::event::original::{Original, Spelling};

pub(super) type Oid = u32;

/// The most decimal places of a second, in any of the types for times.
const MOST_PLACES: usize = 6;

#[derive(Deserialize)]
pub(crate) struct TargetRelation {
    schema: String,
    table: String,
    pub(super) oid: Oid,
    pub(super) comment: Option<String>,
    /// The table, its partitions, and the tables that it is a partition of.
    pub(super) family: Vec<Oid>,
    /// The schema and name of each table that inherits from this one, at any depth.
    pub(super) children: Vec<(String, String)>,
    pub(super) is_table: bool,
    pub(super) is_partitioned: bool,
    pub(super) is_readable: bool,
    /// Row-level security may hide rows from us.
    pub(super) row_security: bool,
    has_rules: bool,
    /// Users' triggers that fire for our writes.
    pub(super) has_triggers: bool,
    pub(super) attributes: Vec<TargetAttribute>,
    /// The primary key first.
    pub(super) unique: Vec<UniqueIndex>,
    /// The foreign keys that refer to it and have an action.
    pub(super) actions: Vec<Rc<ForeignKey>>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct TargetAttribute {
    pub(super) name: String,
    pub(super) comment: Option<String>,
    /// The type without its modifier, and with it.
    pub(super) bare_type: String,
    pub(super) full_type: String,
    /// `pg_type.typname` under any domain; of an array, that of its items.
    pub(super) item_type: String,
    pub(super) is_array: bool,
    /// The column's own, or its domain's; -1 if there is none.
    modifier: i32,
    pub(super) delimiter: u8,
    /// The type's own equality operator.
    pub(super) equals: String,
    /// A foreign key sets the column `ON UPDATE CASCADE`.
    pub(super) is_cascaded: bool,
    pub(super) is_hashable: bool,
    /// Its collation holds unequal texts equal.
    is_nondeterministic: bool,
    pub(super) not_null: bool,
    pub(super) is_always_identity: bool,
    pub(super) is_generated: bool,
    /// How the column stores the values of the field that it has been matched with.
    #[serde(skip)]
    pub(super) fit: Fit,
}

#[derive(Deserialize)]
pub(super) struct UniqueIndex {
    pub(super) quoted_name: String,
    /// The constraint's name, if it is the primary key.
    pub(super) primary_key: Option<String>,
    pub(super) columns: Vec<String>,
    pub(super) is_immediate: bool,
    pub(super) predicate: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct ForeignKey {
    pub(super) name: String,
    pub(super) detail: Oid,
    pub(super) on_delete: Action,
    pub(super) on_update: Action,
    pub(super) pairs: Vec<ColumnPair>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum Action {
    #[serde(rename = "a", alias = "r")]
    None,
    #[serde(rename = "c")]
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    #[serde(rename = "n", alias = "d")]
    Reset,
    /// An update may set off the `ON DELETE` action.
    #[serde(rename = "as delete")]
    AsDelete,
}

#[derive(Deserialize)]
pub(super) struct ColumnPair {
    pub(super) from: String,
    pub(super) to: String,
    /// Takes the header's value on its left.
    pub(super) equals: String,
    /// The header's collation, where the detail has another.
    pub(super) collation: Option<String>,
}

/// A condition: the row `detail` refers to the row `header`.
pub(super) fn refers(pairs: &[ColumnPair], detail: &str, header: &str) -> String {
    let equalities = pairs.iter().map(|pair| {
        let [to, from] = [&pair.to, &pair.from].map(|name| identifier(name));
        let is_equal = format!("{header}.{to} {} {detail}.{from}", pair.equals);
        match &pair.collation {
            Some(collation) => format!("{is_equal} COLLATE {collation}"),
            None => is_equal,
        }
    });
    Vec::from_iter(equalities).join(" AND ")
}

impl ForeignKey {
    /// Whether the key's details are rows of this table.
    pub(super) fn is_of(&self, table: &PgTable) -> bool {
        table.relation.family.contains(&self.detail)
    }

    /// Tells the key from all others.
    pub(super) fn id(&self) -> (Oid, &str) {
        (self.detail, &self.name)
    }
}

impl TargetAttribute {
    /// Whether the column stores the original as it is, for all that its type tells. Otherwise it
    /// takes the published value.
    pub(super) fn holds(&self, original: Original) -> bool {
        let is_time =
            ["time", "timetz", "timestamp", "timestamptz"].contains(&self.item_type.as_str());
        let places = usize::try_from(self.modifier).unwrap_or(MOST_PLACES);
        match original.spelling {
            Spelling::Postgres => true,
            Spelling::Finer => !is_time || decimal_places(original.text) <= places,
            Spelling::MySql | Spelling::SqlServer => false,
        }
    }

    /// Whether it may hold two values equal that a column of the source's type tells apart. Events
    /// do not name the source's collation.
    pub(super) fn may_merge(&self, source_type: &str) -> bool {
        let is_converted =
            matches!(self.fit, Fit::SameAs(_) | Fit::SameMembers) && source_type != self.bare_type;
        let is_strict =
            self.has_one_form() || ["text", "varchar"].contains(&self.item_type.as_str());
        self.is_nondeterministic || (is_converted && !is_strict)
    }

    /// Whether equal values of its type surely have the same text.
    pub(super) fn has_one_form(&self) -> bool {
        ["int2", "int4", "int8", "uuid"].contains(&self.item_type.as_str())
    }
}

impl TargetRelation {
    pub(super) fn name(&self) -> TableName {
        TableName {
            schema: self.schema.clone(),
            table: self.table.clone(),
        }
    }

    /// The rows that a foreign key of this table covers, for a `FROM` clause.
    pub(super) fn own_rows(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", self.name().sql())
    }

    /// Whether `COPY` writes the relation as an `INSERT` would.
    pub(super) fn takes_copy(&self) -> bool {
        self.is_table && !self.row_security && !self.has_rules
    }

    /// Columns that tell its rows apart; none if it has no such index.
    pub(super) fn identity(&self) -> Vec<&TargetAttribute> {
        let named = |name: &String| self.attributes.iter().find(|it| it.name == *name);
        let required = |name| named(name).filter(|attribute| attribute.not_null);
        let mut whole = self.unique.iter().filter(|index| index.predicate.is_none());
        let found = whole.find_map(|index| index.columns.iter().map(required).collect());
        found.unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct TargetCatalog {
    /// Planning it takes longer than running it.
    statement: Option<Statement>,
    by_oid: HashMap<Oid, Rc<TargetRelation>>,
}

impl TargetCatalog {
    pub(super) fn by_oid(&mut self, session: &Session, oid: Oid) -> Result<Rc<TargetRelation>> {
        if let Some(relation) = self.by_oid.get(&oid) {
            return Ok(relation.clone());
        }
        self.describe(session, None, Some(oid))?
            .ok_or_else(|| Kind::Conflict.error("a table was dropped meanwhile"))
    }

    /// Always asks the server, by the name as SQL or else by the oid.
    pub(super) fn describe(
        &mut self,
        session: &Session,
        name: Option<&str>,
        oid: Option<Oid>,
    ) -> Result<Option<Rc<TargetRelation>>> {
        let statement = match &self.statement {
            Some(statement) => statement,
            None => {
                let sql = include_str!("relation.sql");
                let prepared = session.client.prepare_typed(sql, &[Type::TEXT, Type::OID]);
                self.statement.insert(session.wait(prepared)?)
            }
        };
        let Some(row) = session.wait(session.client.query_opt(statement, &[&name, &oid]))? else {
            return Ok(None);
        };
        let relation: Rc<TargetRelation> = serde_json::from_str(row.get(0)).map_err(|cause| {
            Kind::Fatal.error(format!("PostgreSQL gave an unexpected answer: {cause}"))
        })?;
        self.by_oid.insert(relation.oid, relation.clone());
        Ok(Some(relation))
    }
}
