//! Asks the server what some reads may reach, and what it hides of that.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{Cover, CoveredColumn, Filter, Mentions, Reached, Survey, UNFILTERED, subqueries};
use crate::config::{TableName, ident};
use crate::db::sqlserver::objects::{Object, ObjectId, is_among};
use crate::db::sqlserver::quote::{identifier, literal};
use crate::db::sqlserver::session::Session;
use crate::error::{Error, Kind, Result};
use crate::plan::TableEntry;

/// 1 or not, for a row of `sys.columns`. Before 2022, `UNMASK` is only for a whole database.
const MAY_UNMASK: &str = "
    CASE WHEN EXISTS (SELECT 1 FROM sys.fn_builtin_permissions('OBJECT') \
    WHERE permission_name = 'UNMASK')
         THEN HAS_PERMS_BY_NAME(QUOTENAME(OBJECT_SCHEMA_NAME(object_id)) + '.' + \
         QUOTENAME(OBJECT_NAME(object_id)),
                                'OBJECT', 'UNMASK', name, 'COLUMN')
         ELSE HAS_PERMS_BY_NAME(NULL, 'DATABASE', 'UNMASK') END";

/// Where a survey begins.
#[derive(Default)]
pub(crate) struct Reads {
    objects: Vec<Known>,
    /// In queries and conditions.
    mentions: Mentions,
}

impl Reads {
    pub(crate) fn new<'a>(
        objects: impl Iterator<Item = (&'a TableName, &'a Object)>,
        entries: &[TableEntry],
    ) -> Self {
        let mut mentions = Mentions::default();
        for TableEntry { settings, .. } in entries {
            mentions.add(&Mentions::of(settings.query.as_deref().or(Some(""))));
            mentions.add(&subqueries(settings.filter.as_deref()));
        }
        let known = |(name, object): (&TableName, &Object)| Known {
            id: object.id,
            name: name.clone(),
            has_definition: object.is_view,
        };
        let objects = objects.map(known).collect();
        Self { objects, mentions }
    }

    pub(crate) fn survey(&self, session: &Session, user: &str) -> Result<Survey> {
        let mut mentions = self.mentions.clone();
        let mut own_database = SurveyedDatabase::new(session, None);
        own_database.reach(self.objects.clone(), &mut mentions)?;
        let databases = follow(own_database, &mut mentions)?;

        let can_hide = can_hide(session)?;
        let mut survey = Survey::default();
        for mut database in databases {
            if can_hide && !database.find_hidden()? {
                survey
                    .closed
                    .push(database.name.ok_or_else(|| cannot_see(user))?);
            }
            survey.reached.extend(database.reached.into_values());
        }
        Ok(survey)
    }
}

/// Reaches whatever is mentioned, until nothing new is. Returns the databases on the way.
fn follow<'s>(
    own_database: SurveyedDatabase<'s>,
    mentions: &mut Mentions,
) -> Result<Vec<SurveyedDatabase<'s>>> {
    let session = own_database.session;
    let mut databases = vec![own_database];
    let mut followed = Mentions::default();
    while followed != *mentions {
        followed = mentions.clone();
        if followed.may_leave_its_database() {
            for (name,) in session
                .rows::<(String,)>("SELECT name FROM sys.databases WHERE name <> DB_NAME()")?
            {
                let is_new = databases
                    .iter()
                    .all(|database| database.name.as_ref() != Some(&name));
                // Where we have no access, the read fails by itself.
                if is_new && followed.has_database(&name) && session.holds(&has_access(&name))? {
                    databases.push(SurveyedDatabase::new(session, Some(name)));
                }
            }
        }
        for database in &mut databases {
            database.reach_mentioned(mentions)?;
        }
    }
    Ok(databases)
}

fn has_access(database: &str) -> String {
    format!("HAS_DBACCESS({}) = 1", literal(database))
}

fn cannot_see(user: &str) -> Error {
    Kind::Fatal.error(format!(
        "permission denied: the user {} cannot see whether row-level security hides rows, \
         which would look like deletes; run GRANT VIEW DEFINITION TO {}",
        ident(user),
        identifier(user)
    ))
}

/// Whether the server has policies, masks and ciphers at all.
fn can_hide(session: &Session) -> Result<bool> {
    Ok(session.holds("OBJECT_ID('sys.security_predicates') IS NOT NULL")?)
}

/// The masked and encrypted columns of one table, without the columns that are computed from them.
pub(crate) fn covered_columns(session: &Session, table: ObjectId) -> Result<Vec<CoveredColumn>> {
    if !can_hide(session)? {
        return Ok(Vec::new());
    }
    let covers = SurveyedDatabase::new(session, None).covers(&[table])?;
    Ok(covers.into_iter().map(|(_, column)| column).collect())
}

#[derive(Clone)]
struct Known {
    id: ObjectId,
    name: TableName,
    has_definition: bool,
}

struct SurveyedDatabase<'s> {
    session: &'s Session,
    /// `None` for the URL's.
    name: Option<String>,
    /// The objects that are not reached so far, once they have been listed.
    others: Option<Vec<Known>>,
    reached: BTreeMap<ObjectId, Reached>,
}

impl<'s> SurveyedDatabase<'s> {
    fn new(session: &'s Session, name: Option<String>) -> Self {
        Self {
            session,
            name,
            others: None,
            reached: BTreeMap::new(),
        }
    }

    fn rows<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let Some(name) = &self.name else {
            return Ok(self.session.rows(query)?);
        };
        let batch = literal(&format!("USE {}; {query}", identifier(name)));
        Ok(self.session.rows(&format!("EXEC ({batch})"))?)
    }

    fn reach_mentioned(&mut self, mentions: &mut Mentions) -> Result<()> {
        let mut others = self.others.take().map_or_else(|| self.list(), Ok)?;
        others.retain(|object| !self.reached.contains_key(&object.id));
        let (mentioned, others) = others
            .into_iter()
            .partition(|object| mentions.has_object(&object.name));
        self.others = Some(others);
        self.reach(mentioned, mentions)
    }

    fn list(&self) -> Result<Vec<Known>> {
        let rows: Vec<(ObjectId, String, String, u8)> = self.rows(
            "SELECT o.object_id, s.name, o.name, CASE WHEN o.type = 'U' THEN 0 ELSE 1 END
             FROM sys.objects o WITH (NOLOCK) JOIN sys.schemas s WITH (NOLOCK) \
             ON s.schema_id = o.schema_id
             WHERE o.is_ms_shipped = 0 AND o.type IN ('U', 'V', 'FN', 'IF', 'TF', 'SN')",
        )?;
        let known = |(id, schema, table, kind)| Known {
            id,
            name: TableName { schema, table },
            has_definition: kind == 1,
        };
        Ok(rows.into_iter().map(known).collect())
    }

    /// Adds what the objects' definitions name to `mentions`.
    fn reach(&mut self, objects: Vec<Known>, mentions: &mut Mentions) -> Result<()> {
        let defined = objects.iter().filter(|object| object.has_definition);
        let definitions = self.definitions(&Vec::from_iter(defined.map(|object| object.id)))?;
        for object in objects {
            let text = definitions.get(&object.id).and_then(Option::as_deref);
            let definition = Mentions::of(if object.has_definition {
                text
            } else {
                Some("")
            });
            mentions.add(&definition);
            let reached = Reached {
                database: self.name.clone(),
                id: object.id,
                name: object.name,
                definition,
                filters: vec![],
                columns: vec![],
            };
            self.reached.insert(object.id, reached);
        }
        Ok(())
    }

    fn definitions(&self, ids: &[ObjectId]) -> Result<BTreeMap<ObjectId, Option<String>>> {
        if ids.is_empty() {
            return Ok(BTreeMap::new());
        }
        let among = is_among("object_id", ids);
        let rows = self.rows(&format!(
            "SELECT object_id, definition FROM sys.sql_modules WHERE {among};
             SELECT object_id, base_object_name FROM sys.synonyms WHERE {among}"
        ))?;
        Ok(rows.into_iter().collect())
    }

    /// Returns false without `VIEW DEFINITION`, since the server then hides its policies too.
    fn find_hidden(&mut self) -> Result<bool> {
        let may_see: Vec<(Option<u8>,)> =
            self.rows("SELECT HAS_PERMS_BY_NAME(NULL, 'DATABASE', 'VIEW DEFINITION')")?;
        if may_see != [(Some(1),)] {
            return Ok(false);
        }
        let ids = Vec::from_iter(self.reached.keys().copied());
        self.find_filters(&ids)?;
        for (id, column) in self.covers(&ids)? {
            self.reached
                .entry(id)
                .and_modify(|object| object.columns.push(column));
        }
        self.find_covered_computations()?;
        Ok(true)
    }

    fn find_filters(&mut self, ids: &[ObjectId]) -> Result<()> {
        let filters: Vec<(ObjectId, bool, Option<String>, String)> = self.rows(&format!(
            "SELECT r.target_object_id, p.is_enabled, p.modify_date, r.predicate_definition
             FROM sys.security_predicates r JOIN sys.security_policies p \
             ON p.object_id = r.object_id
             WHERE r.predicate_type_desc = 'FILTER' AND {} ORDER BY p.object_id",
            is_among("r.target_object_id", ids)
        ))?;
        if filters.is_empty() {
            return Ok(());
        }
        let exempting = self.functions_that_exempt_us()?;
        for (id, is_enabled, modified, predicate) in filters {
            let predicate = Mentions::of(Some(&predicate));
            let is_exempt = exempting
                .iter()
                .any(|function| predicate.has_object(function));
            if let Some(object) = self.reached.get_mut(&id) {
                object.filters.push(Filter {
                    hides_rows: is_enabled && !is_exempt,
                    modified,
                });
            }
        }
        Ok(())
    }

    fn functions_that_exempt_us(&self) -> Result<Vec<TableName>> {
        let rows = self.rows(&format!(
            "SELECT SCHEMA_NAME(schema_id), name FROM sys.objects WHERE type IN ('IF', 'FN')
             AND IS_ROLEMEMBER('{UNFILTERED}') = 1 \
             AND CHARINDEX('{UNFILTERED}', OBJECT_DEFINITION(object_id)) > 0"
        ))?;
        let name = |(schema, table)| TableName { schema, table };
        Ok(rows.into_iter().map(name).collect())
    }

    fn covers(&self, ids: &[ObjectId]) -> Result<Vec<(ObjectId, CoveredColumn)>> {
        let columns: Vec<(ObjectId, String, Option<i32>)> = self.rows(&format!(
            "SELECT object_id, name, encryption_type FROM sys.columns
             WHERE {} AND (encryption_type IS NOT NULL OR is_masked = 1)
               AND (encryption_type IS NOT NULL OR COALESCE({MAY_UNMASK}, 0) = 0) \
               ORDER BY column_id",
            is_among("object_id", ids)
        ))?;
        let covered = |(id, name, cipher): (_, _, Option<_>)| {
            let cover = cipher.map_or(Cover::Mask, |_| Cover::Cipher);
            (id, CoveredColumn { name, cover })
        };
        Ok(columns.into_iter().map(covered).collect())
    }

    /// A column that is computed from a masked one is masked too, and the catalog does not say so.
    fn find_covered_computations(&mut self) -> Result<()> {
        let covered = self.reached.values().filter(|it| !it.columns.is_empty());
        let covered: Vec<_> = covered.map(|object| object.id).collect();
        if covered.is_empty() {
            return Ok(());
        }
        let computed: Vec<(ObjectId, String, Option<String>)> = self.rows(&format!(
            "SELECT object_id, name, definition FROM sys.computed_columns WHERE {} \
             ORDER BY column_id",
            is_among("object_id", &covered)
        ))?;
        for (id, name, definition) in computed {
            let inputs = Mentions::of(definition.as_deref());
            if let Some(object) = self.reached.get_mut(&id)
                && let Some(input) = object.columns.iter().find(|it| inputs.has_word(&it.name))
            {
                let cover = input.cover;
                object.columns.push(CoveredColumn { name, cover });
            }
        }
        Ok(())
    }
}
