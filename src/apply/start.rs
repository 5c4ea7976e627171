//! Where a subscriber begins, and the tables that it asks to get again.
//!
//! Invariant: only a sink that has never had a cycle skips any, so the option may stay in a command
//! line through every restart.

use super::load::Load;
use super::published::table_names;
use super::request::unpublished;
use super::session::{CountsByTable, Session};
use crate::config::TableName;
use crate::error::{Kind, Result};

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Start {
    /// With the rows that the tables have
    Start,
    /// After the connector's last cycle, without the rows that are there
    Now,
}

pub(super) fn skip_the_past(session: &mut Session) -> Result<()> {
    if session.options.from == Start::Start || session.position.has_begun() {
        return Ok(());
    }
    let start = session.position.clone();
    let (next, own_topics) = session
        .feed
        .at_last_cycle(start, "--from now needs a whole cycle")?;
    session.begin()?;
    session.position = next;
    session.position.topics.extend(own_topics);
    session.commit(0, CountsByTable::new())?;
    tracing::info!(lsn = session.position.lsn, "starting after the last cycle");
    Ok(())
}

/// `--reload --table T`, for a sink that is no copy, leaves the sink's choice as it is. If `T` is
/// all that it has chosen, that is a whole reload, which also gets past what stops the sink.
pub(super) fn take_repeated_tables(session: &mut Session) {
    let Session {
        options, position, ..
    } = session;
    let given = &mut options.request.choice;
    if !options.reload
        || !options.repeats_tables
        || given.tables.is_empty()
        || !position.has_begun()
    {
        return;
    }
    if given.tables != position.choice.tables {
        options.repeated = std::mem::take(&mut given.tables);
        options.reload = false;
    }
    *given = given.or(&position.choice);
}

/// Call once the sink has caught up, so that it misses none of these tables' events.
pub(super) fn repeat_tables(session: &mut Session) -> Result<()> {
    let patterns = session.options.repeated.clone();
    if patterns.is_empty() {
        return Ok(());
    }
    session.feed.read_checkpoint()?;
    let mut followed = table_names(&session.feed.checkpoint);
    let all = followed.clone();
    followed.retain(|table| session.position.follows(table));
    for pattern in &patterns {
        if !all.iter().any(|table| pattern.matches(table)) {
            return Err(Kind::Config.error(unpublished(pattern, all.iter(), "--table")));
        }
        if !followed.iter().any(|table| pattern.matches(table)) {
            return Err(Kind::Config.error(format!(
                "{pattern} is not among this subscriber's tables, so it cannot be repeated; \
                 to add it, name all of them with --table, and leave --reload out"
            )));
        }
    }
    let is_repeated =
        |table: &TableName| followed.contains(table) && patterns.iter().any(|it| it.matches(table));
    let load = Load::in_place(session, &is_repeated, true)?;
    load.run(session, &|next, left_out| next.left_out.extend(left_out))?;
    session.options.repeated.clear();
    Ok(())
}
