//! The catalog of the tables that the entries select.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::concealment::{Concealed, Survey};
use super::dialect::DIALECT;
use super::listing::{self, Listed, Listing};
use super::objects::{self, Object, Sort};
use super::quote::{enclosed, literal, qualified};
use super::server::ServerFacts;
use super::session::Session;
use super::syntax::Zone;
use super::tracker;
use super::values::moment::offset_text;
use super::values::types::MsType;
use crate::config::TableName;
use crate::db::catalogs::{self, unknown_zone};
use crate::db::rowwise::Connection;
use crate::db::sql::{joined, list};
use crate::error::Result;
use crate::opaque::Opaque;
use crate::plan::TableEntry;
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Member, Relation, RelationKind};

/// What the dialect needs of a catalog, beyond what fits any database.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Native {
    /// The tracker tables that we may read and empty.
    pub(super) trackers: BTreeSet<TableName>,
    /// The tables whose trigger names a key's columns outright, and so fails after a renaming.
    pub(super) brittle_triggers: BTreeSet<TableName>,
    pub(super) memory_optimized: BTreeSet<TableName>,
    /// For each table, view and query of which something is hidden.
    pub(super) hidden: BTreeMap<TableName, Concealed>,
}

impl Native {
    pub(super) fn of(catalog: &Catalog) -> Self {
        catalog.native.read().unwrap_or_default()
    }
}

pub(super) struct CatalogReader<'a> {
    pub(super) session: &'a Session,
    pub(super) server: &'a ServerFacts,
    pub(super) connector: &'a str,
    pub(super) entries: &'a [TableEntry],
    pub(super) visible: &'a BTreeMap<TableName, Object>,
    pub(super) listing: &'a Listing,
    pub(super) survey: &'a Survey,
}

impl CatalogReader<'_> {
    pub(super) fn read(&self) -> Result<Catalog> {
        self.check_zones()?;
        let zone = offset_text(self.server.offsets.present);
        let mut catalog = catalogs::empty(&DIALECT, self.server.user.clone(), zone);
        catalog.foreign_keys = self.foreign_keys()?;
        let mut native = Native {
            hidden: self.hidden(),
            ..Native::default()
        };
        for (name, listed) in self.listing {
            if listed.object.sort == Sort::MemoryOptimized {
                native.memory_optimized.insert(name.clone());
            }
        }
        self.add_relations(&mut catalog)?;
        if self.entries.iter().any(|entry| entry.needs.tracker) {
            self.add_trackers(&mut catalog, &mut native)?;
        }
        self.add_queries(&mut catalog)?;
        catalog.tracker_usable = !native.trackers.is_empty();
        catalog.native = Opaque::of(&native);
        Ok(catalog)
    }

    fn add_relations(&self, catalog: &mut Catalog) -> Result<()> {
        let rights = rights(self.session, self.listing.keys())?;
        for ((name, listed), rights) in self.listing.iter().zip(rights) {
            let Listed {
                object, definition, ..
            } = listed;
            let kind = match object.sort {
                _ if object.is_view => RelationKind::View,
                Sort::External => RelationKind::Foreign,
                Sort::Ordinary | Sort::History | Sort::MemoryOptimized => RelationKind::Table,
            };
            let mut attributes = Vec::new();
            for column in &definition.columns {
                let may = |action| {
                    self.session
                        .holds(&column_permission(name, &column.name, action))
                };
                let mut flags = self.entries.iter().filter_map(|entry| entry.needs.flag());
                let mut leading = definition.indexes.iter().map(|index| index.columns[0]);
                attributes.push(Attribute {
                    not_null: column.is_required && !object.is_view,
                    selectable: rights.select || may("SELECT")?,
                    updatable: flags.any(|flag| *flag == column.name) && may("UPDATE")?,
                    indexed: leading.any(|id| id == column.id),
                    ..self.attribute(&column.name, column.id, &column.ms_type, catalog)
                });
            }
            let member = Member {
                id: object.id.cast_unsigned(),
                quoted_name: qualified(name),
                kind,
                version: listed.version(),
                ..Member::default()
            };
            // `row_security` stays off: nobody is exempt from a policy, so the dialect judges that.
            catalog.relations.push(Relation {
                selectable: attributes.iter().all(|attribute| attribute.selectable),
                attributes,
                unique: definition.unique(),
                deletable: rights.delete,
                ..catalogs::relation(name, member)
            });
        }
        Ok(())
    }

    /// Notes the type in the catalog. A new offset of the clock voids the marks of local stamps.
    fn attribute(&self, name: &str, id: i32, ms_type: &MsType, catalog: &mut Catalog) -> Attribute {
        let known = catalog.types.entry(ms_type.id());
        known.or_insert_with(|| Arc::new(ms_type.data_type()));
        let mut columns = self.entries.iter().flat_map(|entry| &entry.needs.column);
        let is_methods = columns.any(|column| column.name == name);
        let offset = if is_methods {
            self.server.offsets.present
        } else {
            0
        };
        let version = format!("{id} {name} {offset}");
        Attribute {
            name: name.to_owned(),
            type_id: ms_type.id(),
            selectable: true,
            version,
            ..Attribute::default()
        }
    }

    fn hidden(&self) -> BTreeMap<TableName, Concealed> {
        let mut hidden = BTreeMap::new();
        let user = &self.server.user;
        for (name, listed) in self.listing {
            let all = self.entries.iter().map(|entry| &entry.settings);
            let own = all.filter(|settings| settings.name.matches(name));
            let filters = joined(own.filter_map(|settings| settings.filter.clone()), "\n");
            let id = Some(listed.object.id);
            let found = self.survey.hidden(id, None, Some(&filters), user);
            hidden.insert(name.clone(), found);
        }
        for (entry, name, query) in catalogs::queries(self.entries) {
            let filter = entry.settings.filter.as_deref();
            let found = self.survey.hidden(None, Some(query), filter, user);
            hidden.insert(name.clone(), found);
        }
        hidden.retain(|_, hidden| *hidden != Concealed::default());
        hidden
    }

    fn foreign_keys(&self) -> Result<Vec<ForeignKey>> {
        let keys = objects::foreign_keys(self.session, self.visible, &listing::ids(self.listing))?;
        let id = |name: &TableName| self.visible[name].id.cast_unsigned();
        let for_planning = |key: objects::ForeignKey| ForeignKey {
            detail: id(&key.detail),
            from: key.from,
            header: id(&key.header),
            header_name: key.header.to_string(),
            to: key.to,
            acts_on_update: key.on_update.acts(),
            clears_on_delete: key.on_delete.clears(),
            is_temporal: false,
        };
        Ok(keys.into_iter().map(for_planning).collect())
    }

    /// A trigger that was made anew may have missed writes, so it is part of the table's version.
    fn add_trackers(&self, catalog: &mut Catalog, native: &mut Native) -> Result<()> {
        let is_tracker = |name: &&TableName| **name == tracker::table(self.connector, &name.schema);
        let tables = || self.visible.keys().filter(is_tracker);
        let usable = tables()
            .zip(rights(self.session, tables())?)
            .filter(|(_, rights)| rights.select && rights.delete);
        native.trackers = usable.map(|(name, _)| name.clone()).collect();
        for trigger in tracker::triggers(self.session, self.connector, &listing::ids(self.listing))?
            .into_iter()
            .filter(|it| !it.is_disabled)
        {
            let id = trigger.table.cast_unsigned();
            if let Some(relation) = catalog.relations.iter_mut().find(|it| it.id == id) {
                relation.members[0].version +=
                    &format!(" {} {}", trigger.id, trigger.modified.unwrap_or_default());
                relation.members[0].trackers.push(trigger.name);
                if trigger.is_brittle {
                    native.brittle_triggers.insert(relation.name());
                }
            }
        }
        Ok(())
    }

    fn add_queries(&self, catalog: &mut Catalog) -> Result<()> {
        for (entry, name, query) in catalogs::queries(self.entries) {
            let query = enclosed(query).map(|query| format!("SELECT TOP (0) * FROM {query} t"));
            let columns = query.and_then(|query| Ok(self.session.describe(&query)?));
            let columns = columns.map_err(|error| entry.in_table(name, error.about("`query`")))?;
            let attributes = columns
                .iter()
                .map(|it| self.attribute(&it.column_name, 0, &MsType::describe(it), catalog))
                .collect();
            catalog.queries.insert(name.clone(), attributes);
        }
        Ok(())
    }

    fn check_zones(&self) -> Result<()> {
        const REMEDY: &str =
            "write an offset such as \"+02:00\", or a name from sys.time_zone_info";
        let zones = catalogs::zones(self.entries).into_iter();
        for (zone, entry) in zones.filter(|(zone, _)| matches!(Zone::parse(zone), Zone::Named(_))) {
            let query = format!("SELECT SYSUTCDATETIME() AT TIME ZONE {}", literal(zone));
            match self.session.run(&query) {
                Err(failure) if !failure.error.kind.is_transient() => {
                    return Err(unknown_zone(entry, "the server", zone, REMEDY));
                }
                asked => asked?,
            }
        }
        Ok(())
    }
}

/// Our permissions on a whole table.
struct Rights {
    select: bool,
    delete: bool,
}

fn rights<'a>(
    session: &Session,
    tables: impl Iterator<Item = &'a TableName>,
) -> Result<Vec<Rights>> {
    let may = |action: &str| format!("HAS_PERMS_BY_NAME(name, 'OBJECT', '{action}')");
    let columns = list(["SELECT", "DELETE"].map(may));
    let mut rights = Vec::new();
    for tables in Vec::from_iter(tables).chunks(1000) {
        let row = |(place, name): (usize, _)| format!("({place}, {})", literal(&qualified(name)));
        let names = list(tables.iter().copied().enumerate().map(row));
        let query =
            format!("SELECT {columns} FROM (VALUES {names}) t (place, name) ORDER BY place");
        for (select, delete) in session.rows::<(Option<u8>, Option<u8>)>(&query)? {
            rights.push(Rights {
                select: select == Some(1),
                delete: delete == Some(1),
            });
        }
    }
    Ok(rights)
}

/// A condition.
fn column_permission(table: &TableName, column: &str, action: &str) -> String {
    // The column's name takes no brackets here.
    let [table, column] = [&qualified(table), column].map(literal);
    format!("HAS_PERMS_BY_NAME({table}, 'OBJECT', '{action}', {column}, 'COLUMN') = 1")
}
