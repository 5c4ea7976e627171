//! Sets flags, and deletes messages and the tracker's entries.
//!
//! Invariant: a row is read and then touched in one snapshot, and only if it reads as it did when
//! it was published. The server refuses to touch a row that was written since that snapshot began.

use super::failure::Answered;
use super::quote::{identifier, qualified};
use super::session::Session;
use super::tracker;
use super::values::types::MsType;
use crate::db::rowwise::syntax::flag;
use crate::db::rowwise::{Connection, Pending, SqlType, list};
use crate::error::Result;
use crate::plan::Table;
use crate::source::Acknowledgement;

/// Far below the 5,000 locks at which the server locks the whole table.
const ROWS_A_STATEMENT: usize = 500;

/// Returns how many rows it met.
pub(super) fn run(session: &Session, pending: &Pending<MsType>) -> Result<u64> {
    let statement = statement(pending.table, pending.how)?;
    let touch = |ack_tokens: &[String]| {
        if *pending.how == Acknowledgement::DeleteTracked {
            let ids = ack_tokens
                .iter()
                .filter_map(|id| Some(format!("'{}'", uuid::Uuid::try_parse(id).ok()?)));
            return session
                .run(&format!("{statement} AND id IN ({})", list(ids)))
                .map(|()| ack_tokens.len());
        }
        let keys = pending.unchanged(session, ack_tokens, "")?;
        session.run(&format!(
            "{statement} AND {}",
            pending.naming.condition(&keys)
        ))?;
        Ok(keys.len())
    };
    let mut met = 0;
    session.run("SET LOCK_TIMEOUT 1")?;
    for ack_tokens in pending.ack_tokens.chunks(ROWS_A_STATEMENT) {
        met += around_locks(session, ack_tokens, &touch)?;
    }
    session.run(super::session::GIVE_WAY)?;
    Ok(met as u64)
}

/// The statement ends in a condition, to which the rows' own is added.
pub(super) fn statement(table: &Table, how: &Acknowledgement) -> Result<String> {
    let name = qualified(&table.name);
    Ok(match how {
        Acknowledgement::DeleteTracked => format!("DELETE FROM {}", tracker::entries(table)),
        Acknowledgement::SetFlag { column, value } => {
            let value = flag(table, column, value, MsType::sql)?;
            let column = identifier(column);
            format!("UPDATE {name} SET {column} = {value} WHERE 1 = 1")
        }
        Acknowledgement::DeleteMessages => format!("DELETE FROM {name} WHERE 1 = 1"),
    })
}

/// A snapshot cannot skip a locked or newly written row, so work is halved until that is alone.
fn around_locks<T>(
    session: &Session,
    rows: &[T],
    work: &dyn Fn(&[T]) -> Answered<usize>,
) -> Result<usize> {
    session.begin_snapshot()?;
    let failure = match work(rows) {
        Ok(met) => return Ok(session.end("COMMIT").map(|()| met)?),
        Err(failure) if failure.may_be_of_a_lock() => failure,
        Err(failure) => return Err(failure.error),
    };
    session.end("ROLLBACK")?;
    if rows.len() > 1 {
        let halves = rows.chunks(rows.len().div_ceil(2));
        return halves.map(|half| around_locks(session, half, work)).sum();
    }
    tracing::info!("a published row is acknowledged later: {}", failure.error);
    Ok(0)
}
