//! The order of a table's first unique index, along which the table can be read in ranges.
//!
//! Invariant: a range's lower condition is the very opposite of the upper one of the range before
//! it. So ranges cover each row once, however the server compares, and short statements together
//! select just what one would have.

use super::connection::Connection;
use super::syntax::{Statements, Syntax};
use super::{SqlType, list};
use crate::checkpoint::load::KeyBound;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::plan::column::{Column, Conversion};
use crate::source::{Read, Rows};

/// A few milliseconds of a server's time.
pub(crate) const ROWS_A_SHORT_STATEMENT: u64 = 4096;

/// Which of a table's statements are cut into short ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Division {
    None,
    /// Statements that give many rows. A short statement's rows fit the network's buffers unless
    /// they are wide, so it ends, and lets go of its locks, even if we do not go on.
    LongResults,
    /// Also statements that only pass over many rows.
    LongScans,
}

pub(super) struct KeyOrder<'a, T> {
    columns: Vec<(&'a Column, T)>,
}

impl<'a, T: SqlType> KeyOrder<'a, T> {
    /// `None` unless the index is within the key, so that no key is in two ranges. A bound goes
    /// into the checkpoint, so no column may be hashed.
    pub(super) fn of(table: &'a Table) -> Option<Self> {
        let index = table.source.relation.as_ref()?.unique.first()?;
        let ordered = |name: &String| {
            let column = table.key_columns().find(|column| column.name == *name)?;
            let sql_type = T::of(&column.data_type);
            let is_hashed = matches!(column.conversion, Conversion::Hashed(_));
            (sql_type.has_ranges() && !is_hashed).then_some((column, sql_type))
        };
        Some(Self {
            columns: index.iter().map(ordered).collect::<Option<_>>()?,
        })
    }

    /// Differs whenever the order may.
    pub(super) fn identity(&self) -> String {
        let describe = |(column, _): &(&Column, T)| {
            let name = T::identifier(&column.name);
            let data_type = &column.data_type;
            format!("{name} {} {}", data_type.declared, data_type.signature)
        };
        list(self.columns.iter().map(describe))
    }

    /// The rows beyond one key, up to and including another.
    pub(super) fn rows_between(
        &self,
        after: Option<&KeyBound>,
        through: Option<&KeyBound>,
    ) -> Result<Rows> {
        if after.is_none() && through.is_none() {
            return Ok(Rows::All);
        }
        let lower = after.map(|bound| self.compare(bound, ">", ">"));
        let upper = through.map(|bound| self.compare(bound, "<", "<="));
        let Some(conditions) = lower.into_iter().chain(upper).collect::<Option<Vec<_>>>() else {
            return Err(Kind::Fatal.error(
                "its load stands at a key that it cannot have; run `strandline resync` for it",
            ));
        };
        Ok(Rows::Described(format!("({})", conditions.join(" AND "))))
    }

    /// Fetches a read of all rows, or of a range, in short parts, and any other as it is.
    pub(super) fn in_parts(
        &self,
        session: &impl Connection<Type = T>,
        statements: &Statements<impl Syntax>,
        read: Read,
        mut fetch: impl FnMut(Read) -> Result<()>,
    ) -> Result<()> {
        let (rows, expected) = match read {
            Read::Images { rows, expected } if matches!(rows, Rows::All | Rows::Described(_)) => {
                (rows, expected)
            }
            _ => return fetch(read),
        };
        let mut after = None;
        loop {
            let rest = rows.clone().and(self.rows_between(after.as_ref(), None)?);
            let through = self.key_within(session, statements, &rest, ROWS_A_SHORT_STATEMENT)?;
            let part = rows
                .clone()
                .and(self.rows_between(after.as_ref(), through.as_ref())?);
            fetch(Read::Images {
                rows: &part,
                expected,
            })?;
            if through.is_none() {
                return Ok(());
            }
            after = through;
        }
    }

    /// The key at this place in the range, from 1. `None` beyond its end, or for one without text.
    pub(super) fn key_within(
        &self,
        session: &impl Connection<Type = T>,
        statements: &Statements<impl Syntax>,
        range: &Rows,
        place: u64,
    ) -> Result<Option<KeyBound>> {
        let columns = self.columns.iter();
        let value =
            |(column, sql_type): &(&Column, T)| sql_type.selection(&column.name, None).value;
        let keys = statements.select_unfiltered(&list(columns.clone().map(value)), range)?;
        let names = list(columns.map(|(column, _)| T::identifier(&column.name)));
        let one_row = statements.syntax.one_row(place - 1);
        let mut key = None;
        session.stream(&format!("{keys} ORDER BY {names} {one_row}"), &mut |row| {
            let text = |((_, sql_type), value): (&(&Column, T), _)| {
                Some(sql_type.text(value).ok()?.into_owned())
            };
            key = self.columns.iter().zip(row).map(text).collect();
            Ok(())
        })?;
        Ok(key)
    }

    /// A condition. Not every server has comparisons of rows, or uses an index for them.
    fn compare(&self, bound: &KeyBound, strictly: &str, at_last: &str) -> Option<String> {
        let mut condition = None;
        for ((column, sql_type), text) in self.columns.iter().zip(bound).rev() {
            let name = T::identifier(&column.name);
            let value = sql_type.bound(text)?;
            condition = Some(match condition {
                None => format!("{name} {at_last} {value}"),
                Some(rest) => {
                    format!("({name} {strictly} {value} OR ({name} = {value} AND {rest}))")
                }
            });
        }
        condition
    }
}
