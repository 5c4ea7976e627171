//! Gives tables their whole contents, where there are no events to follow.
//!
//! The rows are staged in temporary tables. The target's own foreign keys order the tables, and
//! each table is written by one statement, which lets its rows refer to each other. A foreign key's
//! action may change a row that is loaded anyway, so the load is repeated until every table reads
//! back equal. An action may change no other row.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio_postgres::types::Type;

use super::cascade::DetailKey;
use super::incoming::put_line;
use super::proof::{Proof, no_effect};
use super::relation::{ForeignKey, TargetAttribute};
use super::row_by_row;
use super::session::{WriteSession, make_deferrable};
use super::statements::WriteStatements;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::db::write::TableLoad;
use crate::delta::order;
use crate::error::{Error, Result};
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Contents, Refusal, RefusalKind, WriteResult, verdict};

/// Pairs of places in `$1`, counted from 0: a detail, and its header.
const REFERENCES: &str = "
    SELECT coalesce(json_agg(json_build_array(detail.place - 1, header.place - 1)), '[]')::text
    FROM pg_constraint
    JOIN unnest($1::regclass[]) WITH ORDINALITY detail (id, place) ON detail.id = conrelid
    JOIN unnest($1::regclass[]) WITH ORDINALITY header (id, place) ON header.id = confrelid";

/// Each pass puts right what the actions of the one before have changed, which sets off fewer.
const MAX_PASSES: usize = 5;
const THE_LOAD: &str = "the load of the topics";

/// One table's rows, in a temporary table.
pub(super) struct Staged<'a> {
    contents: &'a dyn Contents,
    pub(super) statements: WriteStatements,
    rows: u64,
}

impl Staged<'_> {
    fn copy_rows(&mut self, session: &WriteSession) -> Result<()> {
        let staging = &self.statements.rows;
        let columns: Vec<_> = self.statements.table.columns.iter().collect();
        let texts = list(columns.iter().map(|it| format!("c{} text", it.field)));
        session.script(&format!(
            "CREATE TABLE {staging} ({texts}, copy int8, n int8) ON COMMIT DROP"
        ))?;
        let contents = self.contents;
        let mapping = contents.mapping();
        contents.each_chunk(&mut |rows| {
            let mut lines = Vec::new();
            for row in rows {
                self.rows += 1;
                put_line(&mut lines, &self.statements.table, &columns, row.image)
                    .map_err(|refusal| refusal.into_error(about_row(contents, row.key)))?;
                lines.extend(format!("\t{}\t{}\n", mapping.copy(row.key), self.rows).as_bytes());
            }
            let copy = format!("COPY {staging} FROM STDIN");
            let copied = session.copy_in(&copy, std::iter::once(lines));
            copied.map_err(|error| error.into_error(contents.about()))?;
            Ok(())
        })?;
        session.script(&format!("ANALYZE {staging}")).map(drop)
    }

    /// The error that says how the table differs from the staged rows, if it does.
    fn difference(&self, session: &WriteSession, prunes: bool) -> Result<Option<Error>> {
        let mut proof = Proof::new(session, &self.statements, &[]);
        if let Err(refusal) = verdict(proof.check_written(&[]))? {
            return Ok(Some(self.refuses(refusal, proof.refused_row)));
        }
        let table = &self.statements.table;
        let count = format!("SELECT count(*)::text FROM {}", table.current_rows());
        let stored: u64 = session.json(&count, &[])?;
        let differs = stored < self.rows || (prunes && stored > self.rows);
        Ok(differs.then(|| self.refuses(no_effect(table), None)))
    }

    /// Names the table in the error, and the staged row with this number.
    fn refuses(&self, refusal: Refusal, row: Option<i64>) -> Error {
        let mut about = self.contents.about();
        let Some(wanted) = row else {
            return refusal.into_error(about);
        };
        let mut number = 0;
        let searched = self.contents.each_chunk(&mut |rows| {
            for row in rows {
                number += 1;
                if number == wanted {
                    about = about_row(self.contents, row.key);
                }
            }
            Ok(())
        });
        searched.err().unwrap_or_else(|| refusal.into_error(about))
    }
}

fn about_row(contents: &dyn Contents, key: &[u8]) -> String {
    let key = contents.mapping().show_key(key);
    format!("{}, key {key}", contents.about())
}

pub(super) struct StagedLoad<'a> {
    session: &'a WriteSession,
    tables: Vec<Staged<'a>>,
    prunes: bool,
}

impl<'a> StagedLoad<'a> {
    pub(super) fn stage(
        session: &'a WriteSession,
        loads: &[TableLoad<'a, TargetAttribute>],
        prunes: bool,
        at: Stamp,
    ) -> Result<Self> {
        let mut tables = Vec::new();
        for (table, contents) in loads {
            if prunes && table.relation.row_security {
                return Err(no_effect(table).into_error(contents.about()));
            }
            let statements = WriteStatements {
                table: table.clone(),
                op: Op::Read,
                at,
                rows: format!("pg_temp.incoming{}", tables.len()),
                changes_keys: false,
                is_one_snapshot: false,
            };
            let mut staged = Staged {
                contents: *contents,
                statements,
                rows: 0,
            };
            staged.copy_rows(session)?;
            let mut proof = Proof::new(session, &staged.statements, &[]);
            let fit = proof.check_fit(&Vec::from_iter(&table.columns));
            verdict(fit)?.map_err(|it| staged.refuses(it, proof.refused_row))?;
            tables.push(staged);
        }
        Ok(Self {
            session,
            tables,
            prunes,
        })
    }

    pub(super) fn run(&self) -> Result<()> {
        let unloaded = self.copy_unloaded_details()?;
        let groups = self.headers_first()?;
        for pass in 1.. {
            self.write_all(&groups)?;
            for (link, copy) in &unloaded {
                self.check_unchanged(link, copy)?;
            }
            let differs = |it: &Staged| it.difference(self.session, self.prunes).transpose();
            match self.tables.iter().find_map(differs).transpose()? {
                None => break,
                Some(error) if pass == MAX_PASSES => return Err(error),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// The tables of one group refer to each other.
    fn headers_first(&self) -> Result<Vec<Vec<&Staged<'a>>>> {
        let name = |staged: &Staged| staged.statements.table.name.sql();
        let names: Vec<_> = self.tables.iter().map(name).collect();
        let parameters = [(&names as _, Type::TEXT_ARRAY)];
        let pairs: Vec<_> = self.session.json(REFERENCES, &parameters)?;
        let tables = |group: &Vec<usize>| group.iter().map(|&it| &self.tables[it]).collect();
        let groups = order::headers_first(names.len(), pairs.into_iter());
        Ok(groups.iter().map(tables).collect())
    }

    /// Tries the gentlest way first: table by table; then row by row; and what is left, all in one
    /// statement.
    fn write_all(&self, groups: &[Vec<&Staged>]) -> Result<()> {
        let session = self.session;
        let mut about = THE_LOAD.to_owned();
        let in_order = session.all_or_nothing(|| self.write_in_order(groups, &mut about));
        let Err(refusal) = verdict(in_order)? else {
            return Ok(());
        };
        let refusal = self.put_down_to_action(refusal);
        if refusal.kind == RefusalKind::Permanent || session.history {
            return Err(refusal.into_error(about));
        }

        let tables = groups.concat();
        let stuck = row_by_row::write(session, &tables, self.prunes)?;
        let at_once = |reinserts| {
            let steps = steps_of_all(&tables, self.prunes, reinserts);
            verdict(session.all_or_nothing(|| session.run_steps(&steps, &[])))
        };
        let Err(refusal) = at_once(false)? else {
            return Ok(());
        };
        if at_once(true)?.is_ok() {
            return Ok(());
        }
        let refusal = self.put_down_to_action(refusal);
        match stuck.iter().find(|(.., it)| it.remedy == refusal.remedy) {
            Some((table, row, _)) => Err(table.refuses(refusal, *row)),
            None => Err(refusal.into_error(THE_LOAD)),
        }
    }

    /// As in a cycle: deletes, details first; then all else; then the deletes that a surviving row
    /// held back. `about` is kept naming the table that is being written.
    fn write_in_order(&self, groups: &[Vec<&Staged>], about: &mut String) -> WriteResult {
        let session = self.session;
        let prune = |group: &[&Staged]| {
            let steps: Vec<_> = group.iter().map(|it| it.statements.prune()).collect();
            session.all_or_nothing(|| session.run_steps(&steps, &[]))
        };
        let mut held_back = Vec::new();
        for group in groups.iter().rev() {
            if self.prunes && verdict(prune(group))?.is_err() {
                held_back.push(group);
            }
        }
        for group in groups {
            *about = group[0].contents.about();
            let steps: Vec<_> = group.iter().flat_map(|it| it.statements.steps()).collect();
            session.run_steps(&steps, &[])?;
        }
        for group in held_back {
            *about = group[0].contents.about();
            prune(group)?;
        }
        Ok(())
    }

    /// Copies the details that an action could reach and that are not loaded. Gives each link with
    /// its copy's name.
    fn copy_unloaded_details(&self) -> Result<Vec<(DetailKey, String)>> {
        let mut copies = Vec::new();
        let mut seen = BTreeSet::new();
        for header in &self.tables {
            let table = &header.statements.table;
            let actions = &table.relation.actions;
            if actions.is_empty() || !self.session.holds(&table.has_rows(), &[])? {
                continue;
            }
            for key in actions {
                let mut all = self.tables.iter().map(|staged| &staged.statements);
                let loaded = all.find(|it| key.is_of(&it.table));
                if !seen.insert(key.id()) || (loaded.is_some() && self.prunes) {
                    continue;
                }
                let link = self.session.link(key)?;
                if !link.is_visible() {
                    return Err(header.refuses(link.refusal(""), None));
                }
                let is_loaded = loaded.map_or("false".to_owned(), |it| it.is_incoming("d"));
                let copy = format!("pg_temp.unloaded{}", copies.len());
                self.session.script(&format!(
                    "CREATE TEMPORARY TABLE {copy} (key, identity, reference) ON COMMIT DROP
                     AS SELECT {} FROM {} d WHERE NOT {is_loaded}",
                    link.describe_row("d"),
                    link.detail.own_rows(),
                ))?;
                copies.push((link, copy));
            }
        }
        Ok(copies)
    }

    fn check_unchanged(&self, link: &DetailKey, copy: &str) -> Result<()> {
        let row = link.describe_row("d");
        let table = link.detail.own_rows();
        let changed = format!("TABLE {copy} EXCEPT ALL SELECT {row} FROM {table} d LIMIT 1");
        match self.session.query(&changed, &[])?.first() {
            Some(row) => Err(link.refusal(row.get(0)).into_error(THE_LOAD)),
            None => Ok(()),
        }
    }

    /// A NULL that a foreign key's action has written is no fault of the rows, and another order
    /// may avoid it.
    fn put_down_to_action(&self, refusal: Refusal) -> Refusal {
        let Some((table, column)) = refusal.nulled.as_deref() else {
            return refusal;
        };
        let relations = || self.tables.iter().map(|it| &it.statements.table.relation);
        let detail = relations().find(|it| it.name() == *table).map(|it| it.oid);
        let writes_it = |key: &&Rc<ForeignKey>| {
            detail == Some(key.detail) && key.pairs.iter().any(|pair| pair.from == *column)
        };
        let Some(key) = relations().flat_map(|it| &it.actions).find(writes_it) else {
            return refusal;
        };
        let remedy = make_deferrable(&key.name, table, RefusalKind::Reference);
        refusal.with_remedy(remedy).of_kind(RefusalKind::Reference)
    }
}

/// `headers_first` holds every table. With `reinserts`, changed rows are deleted and inserted where
/// they may be.
fn steps_of_all(headers_first: &[&Staged], prunes: bool, reinserts: bool) -> Vec<String> {
    let mut deletes = Vec::new();
    let mut writes = Vec::new();
    for Staged { statements, .. } in headers_first {
        if prunes {
            deletes.push(statements.prune());
        }
        if reinserts && let Some([delete, insert]) = statements.delete_and_insert() {
            deletes.push(delete);
            writes.push(insert);
        } else {
            writes.extend(statements.steps());
        }
    }
    [deletes, writes].concat()
}
