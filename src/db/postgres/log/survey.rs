//! What keeps the log from serving a table, and the statements that would put that right.
//!
//! Invariant: no statement that is advised can make an application's write fail. So none publishes
//! a table without a replica identity, or lists columns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use crate::config::ident;
use crate::db::catalogs::members;
use crate::db::postgres::session::Session;
use crate::db::sql::list;
use crate::error::Result;
use crate::plan::Table;
use crate::plan::catalog::{Member, RelationId};

/// Publications of whole schemas came with version 15.
const HAS_SCHEMAS: &str =
    "SELECT to_json(to_regclass('pg_publication_namespace') IS NOT NULL)::text";
const NO_SCHEMAS: &str = "(SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid)";

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::db::postgres) struct Survey {
    /// As SQL writes it.
    role: String,
    is_standby: bool,
    wal_level: String,
    may_replicate: bool,
    is_rds: bool,
    application: String,
    synchronous_standbys: String,
    /// Of the publication.
    name: String,
    publication: Option<Publication>,
    /// The relations with a primary key, which any new partition of theirs gets too.
    keyed: Vec<RelationId>,
    leaves: BTreeMap<RelationId, Leaf>,
    #[serde(default)]
    pub(in crate::db::postgres) has_schemas: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Publication {
    has_every_action: bool,
    has_every_table: bool,
    /// Differs after any change to it, even one that was taken back.
    version: String,
}

/// A relation that stores rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Leaf {
    /// The log has its changes under one of these: itself, or a table that it is a partition of.
    pub(super) names: Vec<RelationId>,
    pub(super) version: String,
    is_listed: bool,
    /// The publication has a filter or a list of columns for it.
    is_narrowed: bool,
    is_logged: bool,
    /// The columns that the log has of a deleted row.
    identity: Vec<String>,
}

impl Survey {
    pub(in crate::db::postgres) fn read(
        session: &Session,
        publication: &str,
        relations: &[RelationId],
    ) -> Result<Self> {
        let has_schemas = session.json(HAS_SCHEMAS, &[])?;
        let schemas = if has_schemas {
            "pg_publication_namespace"
        } else {
            NO_SCHEMAS
        };
        let query = include_str!("survey.sql").replace("{schemas}", schemas);
        let parameters = [
            (&publication as _, Type::TEXT),
            (&relations as _, Type::OID_ARRAY),
        ];
        let survey = session.json(&query, &parameters)?;
        Ok(Self {
            has_schemas,
            ..survey
        })
    }

    pub(super) fn publication_version(&self) -> &str {
        self.publication.as_ref().map_or("", |it| &it.version)
    }

    pub(super) fn leaves<'a>(
        &'a self,
        table: &'a Table,
    ) -> impl Iterator<Item = (&'a Member, &'a Leaf)> {
        members(table).filter_map(|member| Some((member, self.leaves.get(&member.id)?)))
    }

    /// What keeps our role from any table's log.
    pub(in crate::db::postgres) fn server_obstacle(&self) -> Option<String> {
        let role = &self.role;
        let mut causes = Vec::new();
        if self.is_standby {
            return Some("this is a standby; connect to the primary".to_owned());
        }
        if self.wal_level != "logical" {
            let level = &self.wal_level;
            causes.push(format!(
                "wal_level is {level}; set it to logical, and restart the server"
            ));
        }
        if !self.may_replicate {
            let grant = match self.is_rds {
                true => format!("GRANT rds_replication TO {role}"),
                false => format!("ALTER ROLE {role} REPLICATION"),
            };
            causes.push(format!(
                "the role may not read the log, which shows every table of the database; if it \
                 should, run {grant}"
            ));
        }
        if names_standby(&self.synchronous_standbys, &self.application) {
            causes.push(
                "synchronous_standby_names would take the connector for a standby, which keeps \
                 no copy; list the standbys there by their own names"
                    .to_owned(),
            );
        }
        (!causes.is_empty()).then(|| causes.join(". Also, "))
    }

    /// What keeps the log from serving this table.
    pub(super) fn obstacle(&self, table: &Table) -> Option<String> {
        let unlisted = || self.advice_to_list(&[table]);
        self.server_obstacle()
            .or_else(|| self.own_obstacle(table))
            .or_else(|| self.publication_obstacle())
            .or_else(unlisted)
    }

    /// All that [`Self::obstacle`] would say of the tables in turn, with one statement for them all.
    pub(in crate::db::postgres) fn warnings(&self, tables: &[&Table]) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut fit = Vec::new();
        for &table in tables {
            match self.own_obstacle(table) {
                Some(cause) => {
                    warnings.push(format!("{} is read by snapshot: {cause}", table.name))
                }
                None => fit.push(table),
            }
        }
        let shared = [
            self.server_obstacle(),
            self.publication_obstacle(),
            self.advice_to_list(&fit),
        ];
        let warn = |cause| format!("method log falls back on snapshot: {cause}");
        warnings.extend(shared.into_iter().flatten().map(warn));
        warnings
    }

    fn publication_obstacle(&self) -> Option<String> {
        let name = ident(&self.name);
        self.publication
            .as_ref()
            .filter(|it| !it.has_every_action)?;
        Some(format!(
            "the publication {name} leaves out some kinds of change; name another as \
             source.publication, or, if all its tables have a replica identity, run \
             ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate')"
        ))
    }

    fn own_obstacle(&self, table: &Table) -> Option<String> {
        let relation = table.source.relation.as_ref();
        let Some(relation) = relation.filter(|it| it.is_table() && it.is_stored()) else {
            return Some("the log has only ordinary tables; choose another method".to_owned());
        };
        if table.key_fields().is_empty() {
            return Some("it has no key; give it a primary key".to_owned());
        }
        if relation.storage.hides_writers || relation.storage.is_compressed {
            return Some("the log does not know its storage; choose another method".to_owned());
        }
        let is_in_key = |name: &String| table.key_columns().any(|it| it.name == *name);
        let mut attributes = relation.attributes.iter();
        if let Some(column) = attributes.find(|it| it.generated && is_in_key(&it.name)) {
            let column = ident(&column.name);
            return Some(format!(
                "the log lacks its generated column {column}; choose another `key`"
            ));
        }
        self.leaves(table).find_map(|(member, leaf)| {
            let name = &member.quoted_name;
            if !leaf.is_logged {
                Some(format!("{name} is unlogged; choose another method"))
            } else if !table
                .key_columns()
                .all(|it| leaf.identity.contains(&it.name))
            {
                Some(format!(
                    "the replica identity of {name} does not have the key's columns; make them \
                     its primary key, or run ALTER TABLE {name} REPLICA IDENTITY USING INDEX with \
                     a unique index on them"
                ))
            } else if leaf.is_narrowed {
                Some(format!(
                    "the publication {} has a row filter or a column list for {name}; add the \
                     table without them, or name another as source.publication",
                    ident(&self.name)
                ))
            } else {
                None
            }
        })
    }

    /// For tables without an obstacle of their own.
    fn advice_to_list(&self, tables: &[&Table]) -> Option<String> {
        if self
            .publication
            .as_ref()
            .is_some_and(|it| it.has_every_table)
        {
            return None;
        }
        let mut unlisted = Vec::new();
        for table in tables {
            let mut relation = table.source.relation.iter();
            let is_listed_by_root =
                relation.any(|it| !it.has_children() && self.keyed.contains(&it.id));
            let leaves = self.leaves(table).filter(|(_, leaf)| !leaf.is_listed);
            let mut names = leaves.map(|(member, _)| format!("ONLY {}", member.quoted_name));
            // By its root, a table is published with its later partitions too.
            if !is_listed_by_root {
                unlisted.extend(names);
            } else if names.next().is_some() || self.publication.is_none() {
                unlisted.push(format!("ONLY {}", table.name));
            }
        }
        if unlisted.is_empty() {
            return None;
        }
        unlisted.sort();
        unlisted.dedup();
        let (name, unlisted) = (ident(&self.name), list(unlisted));
        Some(match self.publication {
            None => format!(
                "there is no publication {name}; as the tables' owner, run \
                 CREATE PUBLICATION {name} FOR TABLE {unlisted}"
            ),
            Some(_) => format!(
                "the publication {name} lacks tables; as their owner, run \
                 ALTER PUBLICATION {name} ADD TABLE {unlisted}"
            ),
        })
    }
}

/// Whether a connection of this application would count towards the setting's standbys.
fn names_standby(setting: &str, application: &str) -> bool {
    let setting = setting.to_lowercase();
    let application = application.to_lowercase();
    let mut names = setting
        .split([',', '(', ')'])
        .map(|it| it.trim().trim_matches('"'));
    names.any(|name| name == "*" || (!name.is_empty() && name == application))
}
