//! The catalog of the tables that the entries select.
//!
//! Invariant: no snapshot covers the server's catalog. So a [`Listing`] is taken before all else and again after the read,
//! which counts only if they are equal. It differs after any change to a table, a swap or a switch of partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dialect::DIALECT;
use super::objects::{self, Column, Index, Object, ObjectId, is_among};
use super::quote::{identifier, literal, qualified};
use super::server::Server;
use super::session::Session;
use super::sql::{self, Zone};
use super::tracker;
use super::values::moment::offset_text;
use super::values::types::MsType;
use crate::config::{TableName, ident};
use crate::error::{Kind, Result};
use crate::opaque::Opaque;
use crate::plan::Entry;
use crate::plan::catalog::{Attribute, Catalog, ForeignKey, Member, Relation, RelationKind, Storage};
use crate::plan::dialect::Dialect;

/// What the dialect needs of a catalog, beyond what fits any database.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Native {
    /// The tracker tables that we may read and empty.
    pub(super) trackers: BTreeSet<TableName>,
    /// By table: the columns whose values the server hides from us behind a mask.
    pub(super) masked: BTreeMap<TableName, Vec<String>>,
}

impl Native {
    pub(super) fn of(catalog: &Catalog) -> Self {
        catalog.native.read().unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Listed {
    pub(super) object: Object,
    /// Where its rows are stored.
    partitions: Vec<i64>,
}

pub(super) type Listing = BTreeMap<TableName, Listed>;

pub(super) fn ids(listing: &Listing) -> Vec<ObjectId> {
    listing.values().map(|listed| listed.object.id).collect()
}

/// `visible` has all objects.
pub(super) fn list(
    session: &Session,
    visible: &BTreeMap<TableName, Object>,
    is_wanted: impl Fn(&TableName) -> bool,
) -> Result<Listing> {
    let wanted = || visible.iter().filter(|(name, _)| is_wanted(name));
    let ids: Vec<_> = wanted().map(|(_, object)| object.id).collect();
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    let query = format!(
        "SELECT object_id, hobt_id FROM sys.partitions WHERE {} AND index_id <= 1 ORDER BY partition_number",
        is_among("object_id", &ids)
    );
    for (object, storage) in session.rows::<(ObjectId, i64)>(&query)? {
        partitions.entry(object).or_default().push(storage);
    }
    let listed = |(name, object): (&TableName, &Object)| {
        (name.clone(), Listed { object: object.clone(), partitions: partitions.remove(&object.id).unwrap_or_default() })
    };
    Ok(wanted().map(listed).collect())
}

pub(super) fn is_selected(entries: &[Entry], name: &TableName) -> bool {
    entries.iter().filter(|entry| entry.settings.query.is_none()).any(|Entry { settings, .. }| {
        let is_left_out = || DIALECT.is_internal(name) || settings.except.iter().any(|except| except.matches(name));
        settings.name.matches(name) && (settings.name.exact().is_some() || !is_left_out())
    })
}

pub(super) struct Reader<'a> {
    pub(super) session: &'a Session,
    pub(super) server: &'a Server,
    pub(super) connector: &'a str,
    pub(super) entries: &'a [Entry],
    pub(super) visible: &'a BTreeMap<TableName, Object>,
    pub(super) listing: &'a Listing,
}

impl Reader<'_> {
    pub(super) fn read(&self) -> Result<Catalog> {
        self.check_zones()?;
        let mut catalog = Catalog {
            dialect: &DIALECT,
            role: self.server.user.clone(),
            zone: offset_text(self.server.offset),
            relations: Vec::new(),
            queries: BTreeMap::new(),
            foreign_keys: self.foreign_keys()?,
            types: BTreeMap::new(),
            tracker_usable: false,
            native: Opaque::default(),
        };
        let mut native = Native::default();
        self.add_relations(&mut catalog, &mut native)?;
        if self.entries.iter().any(|entry| entry.needs.tracker) {
            self.add_trackers(&mut catalog, &mut native)?;
        }
        self.add_queries(&mut catalog)?;
        Ok(Catalog { tracker_usable: !native.trackers.is_empty(), native: Opaque::of(&native), ..catalog })
    }

    fn add_relations(&self, catalog: &mut Catalog, native: &mut Native) -> Result<()> {
        let ids = ids(self.listing);
        let mut columns = objects::columns(self.session, &ids)?;
        let mut indexes = objects::indexes(self.session, &ids)?;
        let filtered = self.filtered_tables()?;
        let rights = rights(self.session, self.listing.keys())?;
        for ((name, Listed { object, partitions }), rights) in self.listing.iter().zip(rights) {
            let columns = columns.remove(&object.id).unwrap_or_default();
            let indexes = indexes.remove(&object.id).unwrap_or_default();
            let kind = if object.is_view { RelationKind::View } else { RelationKind::Table };
            let mut attributes = Vec::new();
            for column in &columns {
                let may = |action| self.session.holds(&column_permission(name, &column.name, action));
                let is_flag = || self.entries.iter().any(|entry| entry.needs.flag() == Some(&column.name));
                attributes.push(Attribute {
                    not_null: column.is_required && !object.is_view,
                    selectable: rights.select || may("SELECT")?,
                    updatable: is_flag() && may("UPDATE")?,
                    indexed: indexes.iter().any(|index| index.columns[0] == column.id),
                    ..self.attribute(&column.name, &column.ms_type, catalog)
                });
                if column.is_masked && !self.session.holds(&column_permission(name, &column.name, "UNMASK"))? {
                    native.masked.entry(name.clone()).or_default().push(column.name.clone());
                }
            }
            let id = object.id.cast_unsigned();
            let version = format!("{} {partitions:?}", object.modified);
            catalog.relations.push(Relation {
                id,
                schema: name.schema.clone(),
                table: name.table.clone(),
                kind,
                selectable: attributes.iter().all(|attribute| attribute.selectable),
                attributes,
                unique: unique(indexes, &columns),
                members: vec![Member {
                    id,
                    quoted_name: qualified(name),
                    kind,
                    version,
                    seniority: 1,
                    ..Member::default()
                }],
                schema_usable: true,
                deletable: rights.delete,
                row_security: filtered.contains(&object.id),
                storage: Storage::default(),
            });
        }
        Ok(())
    }

    /// Notes its type in the catalog. When the server's clock changes its offset, the marks of local stamps are void.
    fn attribute(&self, name: &str, ms_type: &MsType, catalog: &mut Catalog) -> Attribute {
        catalog.types.entry(ms_type.id()).or_insert_with(|| Arc::new(ms_type.data_type()));
        let is_methods = self.entries.iter().any(|entry| entry.needs.column.as_ref().is_some_and(|it| it.name == name));
        let version = format!("{name} {}", if is_methods { self.server.offset } else { 0 });
        Attribute { name: name.to_owned(), type_id: ms_type.id(), selectable: true, version, ..Attribute::default() }
    }

    /// Those whose rows a security policy hides. Without `VIEW DEFINITION`, the server hides the policy too.
    fn filtered_tables(&self) -> Result<BTreeSet<ObjectId>> {
        if !self.session.holds("OBJECT_ID('sys.security_predicates') IS NOT NULL")? {
            return Ok(BTreeSet::new());
        }
        if !self.session.holds("HAS_PERMS_BY_NAME(NULL, 'DATABASE', 'VIEW DEFINITION') = 1")? {
            let user = &self.server.user;
            return Err(Kind::Fatal.error(format!(
                "permission denied: the user {} cannot see whether row-level security hides rows, which would look like \
                 deletes; run GRANT VIEW DEFINITION TO {}",
                ident(user),
                identifier(user)
            )));
        }
        let rows: Vec<(ObjectId,)> = self.session.rows(
            "SELECT r.target_object_id FROM sys.security_predicates r JOIN sys.security_policies p ON p.object_id = r.object_id
             WHERE p.is_enabled = 1 AND r.predicate_type_desc = 'FILTER'",
        )?;
        Ok(rows.into_iter().map(|(object,)| object).collect())
    }

    fn foreign_keys(&self) -> Result<Vec<ForeignKey>> {
        let keys = objects::foreign_keys(self.session, self.visible, &ids(self.listing))?;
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
        let tables = || self.visible.keys().filter(|name| **name == tracker::table(self.connector, &name.schema));
        let usable = tables().zip(rights(self.session, tables())?).filter(|(_, rights)| rights.select && rights.delete);
        native.trackers = usable.map(|(name, _)| name.clone()).collect();
        for trigger in tracker::triggers(self.session, self.connector, &ids(self.listing))?
            .into_iter()
            .filter(|it| !it.is_disabled)
        {
            if let Some(relation) = catalog.relations.iter_mut().find(|it| it.id == trigger.table.cast_unsigned()) {
                relation.members[0].version += &format!(" {} {}", trigger.id, trigger.modified.unwrap_or_default());
                relation.members[0].trackers.push(trigger.name);
            }
        }
        Ok(())
    }

    fn add_queries(&self, catalog: &mut Catalog) -> Result<()> {
        for entry in self.entries.iter().filter(|entry| entry.settings.query.is_some()) {
            let Some(name) = entry.settings.name.exact() else { continue };
            let columns = sql::from(name, &entry.settings)
                .and_then(|query| Ok(self.session.describe(&format!("SELECT TOP (0) * FROM {query}"))?));
            let columns = columns.map_err(|error| entry.in_table(name, error.about("`query`")))?;
            let attributes =
                columns.iter().map(|it| self.attribute(&it.column_name, &MsType::describe(it), catalog)).collect();
            catalog.queries.insert(name.clone(), attributes);
        }
        Ok(())
    }

    fn check_zones(&self) -> Result<()> {
        let zones: BTreeMap<_, _> =
            self.entries.iter().filter_map(|entry| Some((entry.needs.zone()?, entry))).collect();
        for (zone, entry) in zones.into_iter().filter(|(zone, _)| matches!(Zone::parse(zone), Zone::Named(_))) {
            match self.session.run(&format!("SELECT SYSUTCDATETIME() AT TIME ZONE {}", literal(zone))) {
                Err(failure) if !failure.error.kind.is_transient() => {
                    return Err(entry.in_entry(Kind::Config.error(format!(
                        "{}: the server does not know the timezone {zone:?}; write an offset such as \"+02:00\", \
                         or a name from sys.time_zone_info",
                        entry.settings.name
                    ))));
                }
                asked => asked?,
            }
        }
        Ok(())
    }
}

/// On a whole table.
struct Rights {
    select: bool,
    delete: bool,
}

fn rights<'a>(session: &Session, tables: impl Iterator<Item = &'a TableName>) -> Result<Vec<Rights>> {
    let may = |action: &str| format!("HAS_PERMS_BY_NAME(name, 'OBJECT', '{action}')");
    let mut rights = Vec::new();
    for tables in Vec::from_iter(tables).chunks(1000) {
        let names = tables.iter().enumerate().map(|(place, name)| format!("({place}, {})", literal(&qualified(name))));
        let rows: Vec<(Option<u8>, Option<u8>)> = session.rows(&format!(
            "SELECT {}, {} FROM (VALUES {}) t (place, name) ORDER BY place",
            may("SELECT"),
            may("DELETE"),
            crate::db::rowwise::list(names)
        ))?;
        rights.extend(
            rows.into_iter().map(|(select, delete)| Rights { select: select == Some(1), delete: delete == Some(1) }),
        );
    }
    Ok(rights)
}

/// A condition.
fn column_permission(table: &TableName, column: &str, action: &str) -> String {
    // The column's name takes no brackets here.
    let [table, column] = [&qualified(table), column].map(literal);
    format!("HAS_PERMS_BY_NAME({table}, 'OBJECT', '{action}', {column}, 'COLUMN') = 1")
}

/// The primary key first, and then the smallest.
fn unique(mut indexes: Vec<Index>, columns: &[Column]) -> Vec<Vec<String>> {
    indexes.sort_by_key(|index| (!index.is_primary, index.columns.len()));
    let name = |id: &i32| Some(columns.iter().find(|column| column.id == *id)?.name.clone());
    indexes
        .iter()
        .filter(|index| index.is_unique)
        .filter_map(|index| index.columns.iter().map(name).collect())
        .collect()
}
