//! Keeps the sink told of its tables' columns, which events alone do not show.
//!
//! Invariant: a column is dropped only at the connector's last event, when none can bring it back.

use std::collections::BTreeSet;
use std::mem::take;

use super::session::{CountsByTable, Session};
use crate::config::TableName;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Columns {
    /// The places of the table mappings that the sink has been told of.
    announced: BTreeSet<usize>,
    /// Those that it was last told are their tables' latest.
    settled: BTreeSet<usize>,
    /// The source's tables of which the sink has columns to drop.
    with_surplus: BTreeSet<TableName>,
}

impl Columns {
    /// Whether the sink is about to be told of a table's latest columns.
    pub(super) fn are_about_to_change(&self, session: &mut Session) -> Result<bool> {
        if session.position.lsn != session.feed.checkpoint.head.lsn {
            return Ok(false);
        }
        let followed = session.feed.followed(&session.position)?;
        Ok(followed.iter().any(|place| !self.settled.contains(place)))
    }

    /// Tells the sink of the tables' present columns, once it has reached the checkpoint.
    pub(super) fn announce(&mut self, session: &mut Session) -> Result<()> {
        let last_lsn = session.feed.checkpoint.head.lsn;
        if session.position.lsn < last_lsn {
            return Ok(());
        }
        let followed = BTreeSet::from_iter(session.feed.followed(&session.position)?);
        let is_latest = session.position.lsn == last_lsn;
        let known = if is_latest {
            &self.settled
        } else {
            &self.announced
        };
        let tables = session.feed.mappings.at(followed.difference(known));
        if !tables.is_empty() {
            let standing = (&session.position, &session.feed.destinations());
            let with_surplus = session.sink.announce(standing, &tables, is_latest)?;
            self.with_surplus.extend(with_surplus);
        }
        self.announced.extend(&followed);
        if is_latest {
            self.settled = followed;
        }
        Ok(())
    }

    /// Drops the columns that are no longer published. While a load is due or has rows parked, one
    /// of them may be the only one with the values of a renamed column.
    pub(super) fn drop_surplus(&mut self, session: &mut Session) -> Result<()> {
        if self.with_surplus.is_empty()
            || session.position.lsn != session.feed.checkpoint.head.lsn
            || session.feed.returned_column(&session.position)?.is_some()
        {
            return Ok(());
        }
        let parked = BTreeSet::from_iter(session.position.parked.iter().map(|row| &row.table));
        let with_surplus: BTreeSet<_>;
        (self.with_surplus, with_surplus) = take(&mut self.with_surplus)
            .into_iter()
            .partition(|table| parked.contains(table));
        if with_surplus.is_empty() {
            return Ok(());
        }
        let mut places = session.feed.followed(&session.position)?;
        places.retain(|&place| with_surplus.contains(&session.feed.mappings[place].source));
        // The note commits first, since on some servers a drop commits by itself.
        session.begin()?;
        for table in session.feed.mappings.at(&places) {
            session.position.note_drop(table);
        }
        session.commit(0, CountsByTable::new())?;
        let standing = (&session.position, &session.feed.destinations());
        session
            .sink
            .drop_surplus(standing, &session.feed.mappings.at(&places))
    }
}
