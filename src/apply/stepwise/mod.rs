//! Delivers to a sink that takes each row for good, and that knows no references, as an HTTP API.
//!
//! Such a sink gets again what came since its stored position. So the position is stored in steps,
//! also amid a cycle or a load, and a row that must wait is stored with it.
//!
//! Invariant: whatever the sink may have of a row, a restart sends that version or a later one. A
//! step has at most one event for each key, and a version that replaces a parked one is stored
//! before it is sent. Checked by `tests/it/http`, whose application keeps every version.

mod courier;
mod cycles;
mod links;
mod load;
mod load_order;
mod owners;
mod ties;

use std::time::Duration;

use super::mutation::Mutation;
use super::published::table_names;
use super::request::unpublished;
use super::session::Session;
use crate::config::{TableName, TablePattern};
use crate::error::{Kind, Result, some_of};
use crate::retry::Backoff;
use crate::target::TableMapping;
use crate::target::queue::Reason;
use courier::Courier;
pub(super) use cycles::send_cycles;
pub(super) use load::{resume_load, send_load};
pub(super) use owners::Owners;
pub(super) use ties::{Holds, Parcel, Token};

const BACKOFF: Backoff = Backoff::Doubling {
    first: Duration::from_secs(1),
    longest: Duration::from_secs(60),
};

pub(crate) trait Outlet {
    /// Sends the rows, none before an earlier one that it awaits has been accepted. Gives a reason
    /// for each that is not accepted.
    fn send(&mut self, rows: &[&Parcel], owners: &mut Owners) -> Result<Vec<Option<Reason>>>;
    /// Hashes of the row's place before and after its change, where another key can have it too.
    fn shared_places(&mut self, row: &Mutation) -> Result<[Option<u64>; 2]>;
    /// The most rows between two stored positions.
    fn step_rows(&self) -> usize;
    /// The only tables that it has a place for, if it does not take all.
    fn tables(&self) -> Option<Vec<TableName>>;
    /// Fails if it cannot take rows of these latest mappings.
    fn check(&mut self, tables: &[&TableMapping]) -> Result<()>;
}

/// Without `--table`, the outlet's tables are the choice. So one that is added later is loaded.
pub(super) fn choose_tables(session: &mut Session) -> Result<()> {
    let Some(outlet) = session.sink.outlet() else {
        return Ok(());
    };
    let choice = &mut session.options.request.choice;
    let Some(routed) = outlet.tables().filter(|_| choice.tables.is_empty()) else {
        return Ok(());
    };
    let as_pattern = |table: &TableName| table.to_string().parse::<TablePattern>().ok();
    choice.tables = routed.iter().filter_map(as_pattern).collect();
    choice.tables.sort_by_key(ToString::to_string);
    session.feed.read_checkpoint()?;
    let published = table_names(&session.feed.checkpoint);
    let is_unknown = |it: &&TablePattern| !published.iter().any(|table| it.matches(table));
    if let Some(unknown) = choice.tables.iter().find(is_unknown)
        && session.options.once
        && !published.is_empty()
    {
        return Err(Kind::Config.error(unpublished(unknown, published.iter(), "[[route]]")));
    }
    let unrouted = published.iter().filter(|table| !routed.contains(table));
    let unrouted = Vec::from_iter(unrouted.map(ToString::to_string));
    if !unrouted.is_empty() {
        tracing::info!("not sent, for lack of a [[route]]: {}", some_of(&unrouted));
    }
    Ok(())
}

/// Tries all parked rows. Gives the least pause before the next try, which grows with each.
pub(super) fn send_parked(session: &mut Session) -> Result<Duration> {
    let mut courier = Courier::new(session, 0)?;
    courier.retry(session, |_| true)?;
    courier.check_none_waits(session)?;
    Ok(BACKOFF.pause(courier.fewest_retries().saturating_sub(1), Duration::ZERO))
}
