//! Makes the options that choose and name tables the sink's own.
//!
//! Invariant: the sink has stored a choice before it gets any row under that choice.

use std::time::{Duration, Instant};

use super::loads;
use super::position::Position;
use super::published::table_names;
use super::session::{CountsByTable, Session};
use crate::config::ident;
use crate::error::{Kind, Result};
use crate::observe::Phase;
use crate::stop;

const LOOK_FOR_TABLES: Duration = Duration::from_millis(500);

/// Waits until the names in the options can be looked up. `false` if `--once` would have to wait.
pub(super) fn await_tables(session: &mut Session) -> Result<bool> {
    while session.options.request.needs_catalog() && !knows_tables(session)? {
        if session.options.once {
            return Ok(false);
        }
        stop::sleep(LOOK_FOR_TABLES)?;
    }
    Ok(true)
}

/// Until a cycle has ended, the sink lacks nothing, and no name can be looked up.
fn knows_tables(session: &mut Session) -> Result<bool> {
    let began = Instant::now();
    session.feed.read_checkpoint()?;
    if !session.feed.knows_tables() {
        session
            .feed
            .warn_once("no table is published yet, so there is nothing to apply".into());
        session.observer.caught_up(began);
        session.observer.enter(Phase::Idle, None, None);
    }
    Ok(session.feed.knows_tables())
}

/// Stores the options in the sink, and notes which tables must be loaded because of them.
pub(super) fn adopt(session: &mut Session) -> Result<()> {
    let choice = session
        .feed
        .resolve(&session.options.request, &session.position.choice)?;
    session.feed.choose(choice.clone());
    if !choice.is_default() || session.position.choice != choice {
        session.feed.read_checkpoint()?;
    }
    let published = table_names(&session.feed.checkpoint);
    for problem in choice.unmatched(&published) {
        // A service may be waiting for the table.
        if session.options.once {
            return Err(Kind::Config.error(problem));
        }
        session.feed.warn_once(problem);
    }
    if session.position.choice != choice {
        if session.applied.has_chosen {
            return Err(Kind::Fatal.error(
                "another `strandline apply` writes this target with another --table, \
                 --except, --schema, --rename or --soft-delete; a target takes one choice \
                 of a connector's tables, so give one process all of them",
            ));
        }
        if let Some(column) = &session.position.choice.soft_delete
            && session.position.lsn > 0
            && choice.soft_delete.as_ref() != Some(column)
        {
            // Without their mark, deleted rows would pass for live ones.
            if session.options.reload {
                return loads::reload(session, "--soft-delete has changed");
            }
            return Err(Kind::Config.error(format!(
                "this target has deleted rows that are only marked, in {0}; \
                 give --soft-delete {0} again, or --reload to remove them",
                ident(column)
            )));
        }
        let mut next = session.position.clone();
        next.choose(&choice, &published);
        if let Some(obstacle) = obstacle_to_renaming(session, &next)? {
            if session.options.reload {
                return loads::reload(session, "--rename has changed");
            }
            return Err(Kind::Config.error(obstacle));
        }
        session.begin()?;
        session.position = next;
        session.commit(0, CountsByTable::new())?;
    }
    session.applied.has_chosen = true;
    Ok(())
}

/// Why only a reload can give the columns the names that `next` has for them.
fn obstacle_to_renaming(session: &mut Session, next: &Position) -> Result<Option<String>> {
    if next.left_out == session.position.left_out {
        return Ok(None);
    }
    for place in session.feed.followed(next)? {
        let (table, old) = (&session.feed.mappings[place], &session.position.choice);
        let renamed = next.choice.columns_named_otherwise(old, &table.source);
        let fields = &session.feed.mappings.published(place).fields;
        let mut identifying = fields
            .iter()
            .filter(|it| !it.nullable || table.is_keyless());
        // A load finds its rows by these columns, so it cannot fill them.
        if let Some(field) = identifying.find(|it| renamed.contains(&it.column)) {
            return Ok(Some(format!(
                "--rename gives another name to column {} of {}, by which its rows are found; \
                 rename that column of {} likewise, and give --reload",
                ident(&field.column),
                table.source,
                table.table
            )));
        }
    }
    Ok((!next.parked.is_empty()).then(|| {
        "--rename gives a column another name, which cannot be loaded while rows are parked; \
         go on with the earlier options until `strandline parked` lists none, or give --reload"
            .to_owned()
    }))
}
