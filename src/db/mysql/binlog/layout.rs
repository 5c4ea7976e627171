//! What the reader must know of a table: where its key is, and whose writes cascade into it.
//!
//! Invariant: the log has no event for a foreign key's action. So every table from which one can
//! reach a followed table is among its [`Layout::headers`], or the table is not followed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::key_part::KeyPart;
use crate::config::{TableName, ident};
use crate::db::catalogs::relation_is;
use crate::db::mysql::columns;
use crate::db::mysql::foreign_keys::{self, ForeignKey};
use crate::db::mysql::quote::{account, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::{SqlType, is_same_name};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::Relation;

/// MariaDB logs a delete from such a table as an update.
const VERSIONED: &str = "WITH SYSTEM VERSIONING";
const OLD_TIMES: &str = "/* mariadb-5.3 */";

#[derive(Debug, PartialEq)]
pub(super) struct Layout {
    pub(super) label: String,
    pub(super) name: TableName,
    pub(super) key: Vec<KeyPart>,
    pub(super) updates_can_delete: bool,
    pub(super) headers: Vec<Header>,
}

/// The writes to a table that cascade into the followed one, perhaps through others.
#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub(super) name: TableName,
    pub(super) on_delete: bool,
    pub(super) on_any_update: bool,
    /// The places of the columns whose change does.
    pub(super) on_update_of: Vec<usize>,
}

/// The same while it is being found out. Columns go by their names in lower case.
#[derive(Clone, Default, PartialEq)]
struct Reach {
    on_delete: bool,
    on_update_of: BTreeSet<String>,
}

/// A layout, or why the table can have none.
pub(super) type Surveyed = Result<Layout, String>;

/// Asks the catalog, once for each database and each table.
pub(super) struct Surveyor<'a> {
    session: &'a Session,
    role: &'a str,
    databases: BTreeMap<String, Database>,
    definitions: BTreeMap<TableName, String>,
}

struct Database {
    /// By table and column, the latter in lower case.
    places: BTreeMap<(String, String), usize>,
    foreign_keys: Vec<ForeignKey>,
}

impl<'a> Surveyor<'a> {
    pub(super) fn new(session: &'a Session, role: &'a str) -> Self {
        Self {
            session,
            role,
            databases: BTreeMap::new(),
            definitions: BTreeMap::new(),
        }
    }

    pub(super) fn survey(&mut self, table: &Table) -> Result<Surveyed> {
        if !relation_is(table, Relation::is_table) || table.lacks_snapshots() {
            let cause = "only an InnoDB table's rows can be followed; use snapshot or timestamp";
            return Ok(Err(cause.to_owned()));
        }
        let reaches = self.reaches(&table.name)?;
        for name in [&table.name].into_iter().chain(reaches.keys()) {
            if let Some(cause) = self.objection(name)? {
                return Ok(Err(cause));
            }
        }
        let mut key = Vec::new();
        for column in table.key_columns() {
            let place = self.place(&table.name, &column.name)?;
            let my_type = MyType::of(&column.data_type);
            let Some(part) = place.and_then(|place| KeyPart::new(place, &my_type)) else {
                return Ok(Err(format!(
                    "the log does not tell the values of its key column {}, of type {}; \
                     choose another `key`, or another method",
                    ident(&column.name),
                    my_type.declared
                )));
            };
            key.push(part);
        }
        let headers = reaches.into_iter().map(|(name, it)| self.header(name, &it));
        Ok(Ok(Layout {
            headers: headers.collect::<Result<_>>()?,
            label: table.label.clone(),
            name: table.name.clone(),
            key,
            updates_can_delete: self.definition(&table.name)?.contains(VERSIONED),
        }))
    }

    fn objection(&mut self, name: &TableName) -> Result<Option<String>> {
        let role = account(self.role);
        let definition = self.definition(name)?;
        let table = qualified(name);
        Ok(if definition.is_empty() {
            Some(format!(
                "cascades are not logged, and the foreign keys of {name} are hidden; \
                 run GRANT SELECT ON {table} TO {role}"
            ))
        } else if definition.contains(OLD_TIMES) {
            Some(format!(
                "{name} stores times in the form of MariaDB 5.3; run ALTER TABLE {table} FORCE"
            ))
        } else {
            None
        })
    }

    /// Follows the foreign keys that have actions, from details to headers.
    fn reaches(&mut self, followed: &TableName) -> Result<BTreeMap<TableName, Reach>> {
        let mut reaches = BTreeMap::<_, Reach>::new();
        // Every write to the followed table itself matters.
        let mut details = vec![(followed.clone(), None::<Reach>)];
        while let Some((detail, reach)) = details.pop() {
            let definition = self.definition(&detail)?.to_owned();
            let keys = &self.database(&detail.schema)?.foreign_keys;
            // Two tables that are taken for one, as their names differ by case, only cost sweeps.
            let is_of_detail = |key: &&ForeignKey| is_same_name(&key.detail.table, &detail.table);
            for key in keys.iter().filter(is_of_detail) {
                let actions = key.actions(&definition);
                let delete_matters = reach.as_ref().is_none_or(|it| it.on_delete);
                let update_matters = reach.as_ref().is_none_or(|it| {
                    let mut columns = key.from.iter();
                    columns.any(|name| it.on_update_of.contains(&name.to_lowercase()))
                });
                let known = reaches.get(&key.header).cloned().unwrap_or_default();
                let mut found = known.clone();
                found.on_delete |= match actions.clears_on_delete {
                    true => update_matters,
                    false => actions.on_delete && delete_matters,
                };
                if actions.on_update && update_matters {
                    let columns = key.to.iter().map(|name| name.to_lowercase());
                    found.on_update_of.extend(columns);
                }
                if found != known {
                    reaches.insert(key.header.clone(), found.clone());
                    details.push((key.header.clone(), Some(found)));
                }
            }
        }
        Ok(reaches)
    }

    fn header(&mut self, name: TableName, reach: &Reach) -> Result<Header> {
        let places = reach.on_update_of.iter().map(|it| self.place(&name, it));
        let places: Option<Vec<_>> = places.collect::<Result<_>>()?;
        let updates_can_delete = self.definition(&name)?.contains(VERSIONED);
        Ok(Header {
            name,
            on_delete: reach.on_delete,
            on_any_update: places.is_none() || (reach.on_delete && updates_can_delete),
            on_update_of: places.unwrap_or_default(),
        })
    }

    fn place(&mut self, table: &TableName, column: &str) -> Result<Option<usize>> {
        let places = &self.database(&table.schema)?.places;
        let name = (table.table.clone(), column.to_lowercase());
        Ok(places.get(&name).copied())
    }

    fn definition(&mut self, name: &TableName) -> Result<&str> {
        Ok(match self.definitions.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(foreign_keys::definition(self.session, name)?),
        })
    }

    fn database(&mut self, name: &str) -> Result<&Database> {
        Ok(match self.databases.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Database {
                places: columns::places(self.session, name)?,
                foreign_keys: foreign_keys::read(self.session, Some(name))?,
            }),
        })
    }
}
