//! Gives tables their whole contents, where there are no events to follow.
//!
//! The rows are staged in temporary tables. The target's own foreign keys order the tables, and each table is written
//! by one statement, which lets its rows refer to each other. A foreign key's action may change a row that is loaded
//! anyway, so the load is repeated until every table reads back equal. It may change no other row.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio_postgres::types::Type;

use super::PostgresTarget;
use super::cascade::Link;
use super::incoming::put_line;
use super::proof::{Disproof, no_effect};
use super::refusal::{Attempt, Failure, make_deferrable};
use super::relation::ForeignKey;
use super::statements::Statements;
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::list;
use crate::delta::order;
use crate::error::{Error, Result};
use crate::event::envelope::Op;
use crate::source::Stamp;
use crate::target::{Contents, Refusal, RefusalKind};

/// Pairs of places in `$1`, counted from 0: a detail, and its header.
const REFERENCES: &str = "
    SELECT coalesce(json_agg(json_build_array(detail.place - 1, header.place - 1)), '[]')::text
    FROM pg_constraint
    JOIN unnest($1::regclass[]) WITH ORDINALITY detail (relation, place) ON detail.relation = conrelid
    JOIN unnest($1::regclass[]) WITH ORDINALITY header (relation, place) ON header.relation = confrelid";

/// Each pass puts right what the actions of the one before have changed, which sets off fewer.
const MAX_PASSES: usize = 5;

pub(super) struct Staged<'a> {
    contents: &'a dyn Contents,
    pub(super) statements: Statements,
    rows: u64,
}

/// Details that are not loaded, as they were before the load.
struct Bystanders {
    link: Link,
    /// The temporary table that holds them.
    copy: String,
}

impl PostgresTarget {
    pub(super) fn load_tables(&mut self, tables: &[&dyn Contents], prunes: bool, at: Stamp) -> Result<()> {
        let mut staged = Vec::new();
        for (place, &contents) in tables.iter().enumerate() {
            self.follow_key(contents.mapping(), at)?;
            let table = self.table(contents.mapping())?;
            let rows = format!("pg_temp.incoming{place}");
            let statements = Statements { table, op: Op::Read, at, rows, changes_keys: false, is_one_snapshot: false };
            let rows =
                self.stage(contents, &statements, prunes).map_err(|failure| failure.into_error(contents.about()))?;
            let table = Staged { contents, statements, rows };
            let misfit =
                self.find_misfit(&table.statements, &[]).map_err(|failure| failure.into_error(contents.about()))?;
            misfit.map_or(Ok(()), |disproof| Err(self.name_row(&table, disproof)))?;
            staged.push(table);
        }
        let bystanders = self.copy_bystanders(&staged, prunes)?;
        let names: Vec<_> = staged.iter().map(|staged| staged.statements.table.relation.name().sql()).collect();
        let references: Vec<_> = self.session.json(REFERENCES, &[(&names, Type::TEXT_ARRAY)])?;
        let groups = order::headers_first(staged.len(), references.into_iter());
        let groups: Vec<Vec<_>> =
            groups.iter().map(|group| group.iter().map(|&place| &staged[place]).collect()).collect();

        for pass in 1.. {
            self.write_all(&groups, prunes)?;
            bystanders.iter().try_for_each(|bystanders| self.check_bystanders(bystanders))?;
            match self.first_difference(&staged, prunes)? {
                None => break,
                Some(error) if pass == MAX_PASSES => return Err(error),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Copies a table's rows to its temporary table, and gives their number.
    fn stage(&self, contents: &dyn Contents, statements: &Statements, prunes: bool) -> Attempt<u64> {
        let Statements { table, rows: staging, .. } = statements;
        if let Some(misfit) = &table.misfit {
            return Err(Refusal::because(misfit).into());
        } else if prunes && table.relation.row_security {
            return Err(no_effect(statements).into());
        }
        let columns: Vec<_> = table.columns.iter().collect();
        let definitions = list(columns.iter().map(|column| format!("c{} text", column.field)));
        self.session.script(&format!("CREATE TABLE {staging} ({definitions}, copy int8, n int8) ON COMMIT DROP"))?;

        let mapping = contents.mapping();
        let mut count = 0;
        contents.each_chunk(&mut |rows| {
            let mut lines = Vec::new();
            for row in rows {
                count += 1;
                let about_row = || format!("{}, key {}", contents.about(), mapping.show_key(row.key));
                put_line(&mut lines, mapping, &columns, row.image)
                    .map_err(|refusal| refusal.into_error(about_row()))?;
                lines.extend(format!("\t{}\t{count}\n", mapping.copy(row.key)).as_bytes());
            }
            let copied = self.copy(&format!("COPY {staging} FROM STDIN"), std::iter::once(lines));
            copied.map(drop).map_err(|failure| failure.into_error(contents.about()))
        })?;
        self.session.script(&format!("ANALYZE {staging}"))?;
        Ok(count)
    }

    /// Tries the gentlest way first: table by table; then row by row; and what is left, all in one statement.
    fn write_all(&self, groups: &[Vec<&Staged>], prunes: bool) -> Result<()> {
        let mut refused_table = None;
        let in_order = self.undone_if_refused(|| self.write_in_order(groups, prunes, &mut refused_table));
        match in_order.map_err(|failure| put_down_to_action(failure, groups)) {
            Err(Failure::Refused(refusal)) if refusal.kind != RefusalKind::Permanent && !self.settings.history => {}
            outcome => {
                let about = refused_table.map_or("the load".to_owned(), |staged| staged.contents.about());
                return outcome.map_err(|failure| failure.into_error(about));
            }
        }
        let tables = groups.concat();
        for table in &tables {
            self.session.script(&format!("CREATE INDEX ON {} (n)", table.statements.rows))?;
        }
        let stuck = self.write_piecemeal(&tables, prunes)?;
        let at_once =
            |reinserts| self.undone_if_refused(|| self.run_steps(&steps_of_all(&tables, prunes, reinserts), &[]));
        let refusal = match at_once(false).map_err(|failure| put_down_to_action(failure, groups)) {
            Ok(_) => return Ok(()),
            Err(Failure::Failed(error)) => return Err(error),
            Err(Failure::Refused(refusal)) => refusal,
        };
        match at_once(true) {
            Ok(_) => Ok(()),
            Err(Failure::Failed(error)) => Err(error),
            Err(Failure::Refused(_)) => Err(match stuck.iter().find(|stuck| stuck.refusal.remedy == refusal.remedy) {
                Some(stuck) => self.name_row(stuck.table, Disproof { refusal, row: stuck.row }),
                None => refusal.into_error("the load of the topics"),
            }),
        }
    }

    /// As in a cycle: deletes, details first; then all else; then the deletes that a surviving row held back.
    fn write_in_order<'a>(
        &self,
        groups: &[Vec<&'a Staged<'a>>],
        prunes: bool,
        current: &mut Option<&'a Staged<'a>>,
    ) -> Attempt {
        let prune = |group: &[&Staged]| {
            let steps: Vec<_> = group.iter().map(|staged| staged.statements.prune()).collect();
            self.undone_if_refused(|| self.run_steps(&steps, &[]))
        };
        let mut held_back = Vec::new();
        for group in groups.iter().rev().filter(|_| prunes) {
            match prune(group) {
                Err(Failure::Refused(_)) => held_back.push(group),
                outcome => _ = outcome?,
            }
        }
        for group in groups {
            *current = group.first().copied();
            self.run_steps(&group.iter().flat_map(|staged| staged.statements.steps()).collect::<Vec<_>>(), &[])?;
        }
        for group in held_back {
            *current = group.first().copied();
            prune(group)?;
        }
        Ok(())
    }

    fn first_difference(&self, tables: &[Staged], prunes: bool) -> Result<Option<Error>> {
        for staged in tables {
            let Staged { contents, statements, rows } = staged;
            let lost =
                self.find_lost_write(statements, &[], &[]).map_err(|failure| failure.into_error(contents.about()))?;
            if let Some(disproof) = lost {
                return Ok(Some(self.name_row(staged, disproof)));
            }
            let count = format!(
                "SELECT count(*)::text FROM {} t WHERE {}",
                statements.table.rows,
                statements.table.is_current("t")
            );
            let stored: u64 = self.session.json(&count, &[])?;
            if stored < *rows || (prunes && stored > *rows) {
                return Ok(Some(no_effect(statements).into_error(contents.about())));
            }
        }
        Ok(None)
    }

    fn name_row(&self, Staged { contents, .. }: &Staged, Disproof { refusal, row }: Disproof) -> Error {
        let mut about = contents.about();
        let mut number = 0;
        let searched = contents.each_chunk(&mut |rows| {
            for found in rows {
                number += 1;
                if Some(number) == row {
                    about += &format!(", key {}", contents.mapping().show_key(found.key));
                }
            }
            Ok(())
        });
        searched.err().unwrap_or_else(|| refusal.into_error(about))
    }

    fn copy_bystanders(&mut self, tables: &[Staged], prunes: bool) -> Result<Vec<Bystanders>> {
        let mut all = Vec::new();
        let mut seen = BTreeSet::new();
        for header in tables {
            let Statements { table, .. } = &header.statements;
            if table.relation.actions.is_empty() || self.has_no_rows(table)? {
                continue;
            }
            for key in table.relation.actions.iter().filter(|key| seen.insert((key.detail, &key.name))) {
                let loaded = tables.iter().find(|detail| detail.statements.table.relation.family.contains(&key.detail));
                if loaded.is_some() && prunes {
                    continue;
                }
                let link =
                    Link { key: key.clone(), detail: self.transaction.catalog.by_oid(&self.session, key.detail)? };
                if !link.is_visible() {
                    return Err(link.refusal("").into_error(header.contents.about()));
                }
                let is_loaded = loaded.map_or("false".to_owned(), |detail| detail.statements.is_incoming("d"));
                let copy = format!("pg_temp.bystanders{}", all.len());
                self.session.script(&format!(
                    "CREATE TEMPORARY TABLE {copy} (key, identity, reference) ON COMMIT DROP AS SELECT {} FROM {} d WHERE NOT {is_loaded}",
                    link.describe_row("d"),
                    link.detail.own_rows(),
                ))?;
                all.push(Bystanders { link, copy });
            }
        }
        Ok(all)
    }

    fn check_bystanders(&self, Bystanders { link, copy }: &Bystanders) -> Result<()> {
        let row = link.describe_row("d");
        let table = link.detail.own_rows();
        let changed =
            self.session.query(&format!("TABLE {copy} EXCEPT ALL SELECT {row} FROM {table} d LIMIT 1"), &[])?;
        changed.first().map_or(Ok(()), |row| Err(link.refusal(row.get(0)).into_error("the load of the topics")))
    }
}

/// A NULL that a foreign key's action has written is no fault of the rows, and another order may avoid it.
fn put_down_to_action(failure: Failure, groups: &[Vec<&Staged>]) -> Failure {
    let Failure::Refused(mut refusal) = failure else { return failure };
    let Some((table, column)) = refusal.nulled.take().map(|nulled| *nulled) else { return refusal.into() };
    let relations = || groups.iter().flatten().map(|staged| &staged.statements.table.relation);
    let detail = relations().find(|relation| relation.name() == table);
    let writes_it = |key: &&Rc<ForeignKey>| {
        detail.is_some_and(|detail| detail.oid == key.detail) && key.pairs.iter().any(|pair| pair.from == column)
    };
    if let Some(key) = relations().flat_map(|relation| &relation.actions).find(writes_it) {
        refusal.kind = RefusalKind::Reference;
        refusal.remedy = Some(make_deferrable(&key.name, &table, RefusalKind::Reference));
    }
    refusal.into()
}

/// `headers_first` holds every table. With `reinserts`, a changed row is deleted and inserted, which frees its unique
/// values at once; but never where that would lose a column of the target's own.
fn steps_of_all(headers_first: &[&Staged], prunes: bool, reinserts: bool) -> Vec<String> {
    let mut deletes = Vec::new();
    let mut writes = Vec::new();
    for Staged { statements, .. } in headers_first {
        deletes.extend(prunes.then(|| statements.prune()));
        if reinserts && !statements.table.keyless && !statements.table.has_columns_of_its_own() {
            let [delete, insert] = statements.delete_and_insert();
            deletes.push(delete);
            writes.push(insert);
        } else {
            writes.extend(statements.steps());
        }
    }
    [deletes, writes].concat()
}
