//! Writes with the triggers off, and does the work of the foreign keys, which are triggers too.
//!
//! Invariant: after the write, no detail that it touched or left is without its header, and each
//! new header is locked as the server would lock it. Only details that are not synced are deleted
//! or reset; the others have changes of their own.

use std::collections::BTreeSet;
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier as identifier;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::batches::JointWrite;
use super::changed::ChangedColumns;
use super::relation::{ColumnPair, Oid, refers};
use super::session::WriteSession;
use super::statements::WriteStatements;
use super::triggers::VARIABLE;
use crate::config::TableName;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::error::Result;
use crate::event::envelope::Op;
use crate::target::{Refusal, RefusalKind, WriteResult};

/// The foreign keys from and to one table.
#[derive(Deserialize)]
pub(super) struct References {
    /// We may see, lock and change all that they need, and none is of a kind that only the server
    /// can enforce.
    pub(super) are_enforceable: bool,
    pub(super) keys: Vec<Reference>,
}

/// Its names are as SQL writes them.
#[derive(Deserialize)]
pub(super) struct Reference {
    name: String,
    detail: String,
    header: String,
    /// For a `FROM` clause.
    pub(super) detail_rows: String,
    header_rows: String,
    pub(super) detail_family: Vec<Oid>,
    is_outgoing: bool,
    pub(super) is_incoming: bool,
    pub(super) is_visible: bool,
    /// `ON DELETE CASCADE`.
    cascades: bool,
    /// The assignments of `ON DELETE SET`.
    resets: Option<String>,
    pub(super) pairs: Vec<ColumnPair>,
    /// The header's columns, as a table would declare them.
    referred_types: String,
}

impl References {
    pub(super) fn read(session: &WriteSession, table: &TableName) -> Result<Self> {
        session.json(
            include_str!("references.sql"),
            &[(&table.sql(), Type::TEXT)],
        )
    }
}

/// Runs `work`, which is the joint write. After a refusal, the caller must roll back.
pub(super) fn without_triggers<T>(
    joint: &JointWrite,
    changed: &[Option<ChangedColumns>],
    work: impl FnOnce() -> WriteResult<T>,
) -> WriteResult<T> {
    let session = joint.session;
    let mut references = Vec::new();
    for write in joint.writes {
        references.push(enforceable(joint, &write.table.name)?);
    }
    let mut leaving = Vec::new();
    let mut arriving = Vec::new();
    for ((write, changed), references) in joint.writes.iter().zip(changed).zip(&references) {
        for key in &references.keys {
            let rows_that_set = |column: fn(&ColumnPair) -> &String| match changed {
                Some(changed) => changed.rows_that_set(&write.table, key.pairs.iter().map(column)),
                None => "true".to_owned(),
            };
            if key.is_incoming && write.finds_rows() {
                let values = key.referred_values(joint, write, &rows_that_set(|pair| &pair.to))?;
                leaving.extend(values.map(|values| (key, write.op, values)));
            }
            if key.is_outgoing && write.op != Op::Delete {
                arriving.push((key, write, rows_that_set(|pair| &pair.from)));
            }
        }
    }

    let role = "SELECT to_json(current_setting('session_replication_role'))::text";
    let role: String = session.json(role, &[])?;
    session.script("SET LOCAL session_replication_role = replica")?;
    let done = work()?;
    session.script(&format!("SET LOCAL session_replication_role = {role}"))?;

    for (key, op, values) in &leaving {
        if *op == Op::Delete && !session.is_synced(&key.detail_family) {
            key.act(session, values)?;
        }
    }
    for (key, _, values) in &leaving {
        key.check_details(session, values)?;
    }
    for (key, write, rows) in arriving {
        key.lock_headers(joint, write, &rows)?;
    }
    Ok(done)
}

/// A table whose own triggers need not be off may share a statement with one whose triggers must.
fn enforceable(joint: &JointWrite, table: &TableName) -> WriteResult<Rc<References>> {
    let session = joint.session;
    if let Some(references) = session.silenced.get(table) {
        return Ok(references.clone());
    }
    let obstacle = if session.never_silenced.contains(table) {
        "triggers would not fire as they must"
    } else {
        let references = References::read(session, table)?;
        if references.are_enforceable {
            return Ok(references.into());
        }
        "constraints cannot be checked"
    };
    let names = joint.writes.iter().map(|write| &write.table.name);
    let silenced = names.filter(|name| session.silenced.contains_key(name));
    let silenced = list(BTreeSet::from_iter(silenced.map(TableName::to_string)));
    let refusal = Refusal::because(format!(
        "it goes only in one statement with rows of {table}, whose {obstacle} while the triggers \
         of {silenced} are off"
    ));
    let remedy = format!(
        "give the triggers of {silenced} the guard \
         WHEN (current_setting('{VARIABLE}', true) IS DISTINCT FROM 'on')"
    );
    Err(refusal.with_remedy(remedy).into())
}

impl Reference {
    /// As JSON, the values that these rows of the write have for details to refer to.
    fn referred_values(
        &self,
        joint: &JointWrite,
        write: &WriteStatements,
        rows: &str,
    ) -> WriteResult<Option<String>> {
        let columns = list(
            self.pairs
                .iter()
                .map(|it| format!("t.{}", identifier(&it.to))),
        );
        let found = format!("SELECT {columns} FROM {} WHERE {rows}", write.found());
        let query = format!("SELECT json_agg(referred.*)::text FROM ({found}) referred");
        Ok(joint.session.rows(&query, &joint.parameters)?[0].get(0))
    }

    /// The values `$1` as the rows `gone`, and a condition: the detail `d` refers to one of them,
    /// and has no header now.
    fn orphans(&self) -> [String; 2] {
        let gone = format!(
            "json_to_recordset($1::json) AS gone ({})",
            self.referred_types
        );
        let is_orphan = format!(
            "{} AND NOT EXISTS (SELECT FROM {} h WHERE {})",
            refers(&self.pairs, "d", "gone"),
            self.header_rows,
            refers(&self.pairs, "d", "h")
        );
        [gone, is_orphan]
    }

    /// The details' own triggers and foreign keys fire, as after a delete by the application.
    fn act(&self, session: &WriteSession, values: &String) -> WriteResult {
        let ([gone, is_orphan], details) = (self.orphans(), &self.detail_rows);
        let statement = match &self.resets {
            Some(resets) => {
                format!("UPDATE {details} d SET {resets} FROM {gone} WHERE {is_orphan}")
            }
            None if self.cascades => {
                format!("DELETE FROM {details} d USING {gone} WHERE {is_orphan}")
            }
            None => return Ok(()),
        };
        session.rows(&statement, &[(values, Type::TEXT)]).map(drop)
    }

    fn check_details(&self, session: &WriteSession, values: &String) -> WriteResult {
        let ([gone, is_orphan], details) = (self.orphans(), &self.detail_rows);
        let query = format!("SELECT FROM {gone}, {details} d WHERE {is_orphan} LIMIT 1");
        if session.rows(&query, &[(values, Type::TEXT)])?.is_empty() {
            return Ok(());
        }
        Err(self
            .violated(&format!("a row of {} still refers to it", self.detail))
            .into())
    }

    /// A reference with a NULL refers to nothing.
    fn lock_headers(&self, joint: &JointWrite, write: &WriteStatements, rows: &str) -> WriteResult {
        let is_set = |it: &ColumnPair| format!(" AND d.{} IS NOT NULL", identifier(&it.from));
        let query = format!(
            "SELECT FROM {} i JOIN {} d ON {} WHERE {rows}{}
             AND NOT EXISTS (SELECT FROM {} h WHERE {} FOR KEY SHARE OF h) LIMIT 1",
            write.rows,
            write.table.sql,
            write.has_key("d", "c"),
            String::from_iter(self.pairs.iter().map(is_set)),
            self.header_rows,
            refers(&self.pairs, "d", "h")
        );
        if joint.session.rows(&query, &joint.parameters)?.is_empty() {
            return Ok(());
        }
        Err(self
            .violated(&format!("it refers to a row that {} lacks", self.header))
            .into())
    }

    fn violated(&self, how: &str) -> Refusal {
        let cause = format!("by the foreign key {}, {how}", self.name);
        Refusal::because(cause).of_kind(RefusalKind::Reference)
    }
}
