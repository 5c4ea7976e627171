//! Decides which tables get their whole contents, where their events do not serve.
//!
//! Invariant: each load commits alone.

use super::feed::Folded;
use super::load::Load;
use super::published::table_names;
use super::session::Session;
use crate::config::TableName;
use crate::error::{Result, some_of};

pub(super) fn reload(session: &mut Session, cause: &str) -> Result<()> {
    let choice = &session.feed.mappings.choice.clone();
    let mut next = session.position.clone();
    // The load brings each row's last version.
    next.parked.clear();
    next.unpruned.clear();
    next.choose(choice, &table_names(&session.feed.checkpoint));
    let folded = Folded::latest(&mut session.feed, next, &|table| choice.takes(table))?;
    tracing::info!("{cause}; loading the topics to their ends as one cycle");
    let load = Load {
        // Rows that were there before our first cycle are not ours to remove.
        prunes: session.position.lsn > 0 || session.options.reload,
        next: folded.position.clone(),
        cycles: 1,
        counts: folded.rows()?,
        folded,
    };
    load.run(session, &|next, left_out| {
        next.note_all_loaded(left_out);
        next.note_loaded(&next.unloaded.clone());
    })?;
    session.options.reload = false;
    Ok(())
}

pub(super) fn load_returned_columns(session: &mut Session) -> Result<()> {
    let Some(column) = session.feed.returned_column(&session.position)? else {
        return Ok(());
    };
    if !session.position.parked.is_empty() {
        // The load would be refused for them.
        session.feed.warn_once(format!(
            "the values of {column} are loaded once no row is parked"
        ));
        return Ok(());
    }
    tracing::info!("{column} may have been published before; loading its values from the topics");
    let position = session.position.clone();
    let load = Load::in_place(session, &|table| position.follows(table), false)?;
    load.uncounted()
        .run(session, &|next, left_out| next.note_all_loaded(left_out))
}

/// The tables that were never written come first, and keep the rows that are not ours.
pub(super) fn load_chosen_tables(session: &mut Session) -> Result<()> {
    for prunes in [false, true] {
        let mut tables = session.position.unloaded.clone();
        // One change table may go by two spellings of its schema, and a job's copy outlasts both.
        let position = &session.position;
        let is_stale = |table: &TableName| {
            let name = position.choice.destination(table).table;
            let has_namesake = position.abandoned.iter().any(|it| it.table == name);
            position.is_abandoned(table) || (session.options.repeats_tables && has_namesake)
        };
        tables.retain(|table| is_stale(table) == prunes);
        if tables.is_empty() {
            continue;
        }
        let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
        let names = some_of(&names);
        tracing::info!("loading the newly chosen {names} from the topics");
        let load = Load::in_place(session, &|table| tables.contains(table), prunes)?;
        load.run(session, &|next, left_out| {
            next.left_out.extend(left_out);
            next.note_loaded(&tables);
        })?;
    }
    Ok(())
}
