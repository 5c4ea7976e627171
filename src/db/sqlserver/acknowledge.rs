//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is read and then touched in one snapshot, and only if it reads as it did when it was published. The
//! server refuses to touch a row that was written since that snapshot began.

use super::failure::Attempt;
use super::quote::{identifier, qualified};
use super::session::Session;
use super::values::types::MsType;
use super::{sql, tracker};
use crate::db::rowwise::ack_tokens::{self, Key, Naming};
use crate::db::rowwise::decoder::RowDecoder;
use crate::db::rowwise::list;
use crate::error::Result;
use crate::plan::Table;
use crate::source::Acknowledgement;

/// Far below the 5,000 locks at which the server locks the whole table.
const ROWS_A_STATEMENT: usize = 500;

/// Returns how many rows it met.
pub(super) fn run(
    session: &Session,
    table: &Table,
    how: &Acknowledgement,
    ack_tokens: &[String],
    max_event_bytes: usize,
) -> Result<u64> {
    let statement = statement(table, how)?;
    let mut met = 0;
    session.run("SET LOCK_TIMEOUT 1")?;
    if *how == Acknowledgement::DeleteTracked {
        for ids in ack_tokens.chunks(ROWS_A_STATEMENT) {
            met += around_locks(session, ids, &|ids| {
                let listed = list(ids.iter().filter_map(|id| Some(format!("'{}'", uuid::Uuid::try_parse(id).ok()?))));
                session.run(&format!("{statement} AND id IN ({listed})")).map(|()| ids.len())
            })?;
        }
    } else {
        let naming = Naming::<MsType>::of(table);
        let (read, versions) = ack_tokens::versions(how, ack_tokens);
        let columns = RowDecoder::<MsType>::new(table, read, max_event_bytes).columns;
        let select = format!("SELECT {columns} FROM {}", qualified(&table.name));
        let touch = |versions: &[(Key, u64)]| {
            let unchanged =
                naming.unchanged(versions, |rows, each| session.each(&format!("{select} WHERE {rows}"), each))?;
            let rows = naming.condition(unchanged.iter().copied());
            session.run(&format!("{statement} AND {rows}")).map(|()| unchanged.len())
        };
        for versions in versions.chunks(ROWS_A_STATEMENT) {
            met += around_locks(session, versions, &touch)?;
        }
    }
    session.run(super::session::GIVE_WAY)?;
    Ok(met as u64)
}

/// It ends in a condition, to which the rows' own is added.
pub(super) fn statement(table: &Table, how: &Acknowledgement) -> Result<String> {
    let name = qualified(&table.name);
    Ok(match how {
        Acknowledgement::DeleteTracked => format!("DELETE FROM {}", tracker::entries(table)),
        Acknowledgement::SetFlag { column, value } => {
            format!("UPDATE {name} SET {} = {} WHERE 1 = 1", identifier(column), sql::flag(table, column, value)?)
        }
        Acknowledgement::DeleteMessages => format!("DELETE FROM {name} WHERE 1 = 1"),
    })
}

/// A snapshot cannot skip a row that is locked or newly written. So the work is halved until such a row is alone.
fn around_locks<T>(session: &Session, rows: &[T], work: &dyn Fn(&[T]) -> Attempt<usize>) -> Result<usize> {
    session.begin_snapshot()?;
    let failure = match work(rows) {
        Ok(met) => return Ok(session.end("COMMIT").map(|()| met)?),
        Err(failure) if failure.may_be_of_a_lock() => failure,
        Err(failure) => return Err(failure.error),
    };
    session.end("ROLLBACK")?;
    if rows.len() > 1 {
        return rows.chunks(rows.len().div_ceil(2)).map(|half| around_locks(session, half, work)).sum();
    }
    tracing::info!("a published row is acknowledged later: {}", failure.error);
    Ok(0)
}
