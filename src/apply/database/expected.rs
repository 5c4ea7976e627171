//! What a target should hold, while `apply` may be writing it.
//!
//! A target says how far it has come, in the very snapshot in which it is read. So once it has
//! caught up with the cycles that had ended when we began, the topics are folded to just that
//! point, and no row is in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::read_position;
use crate::apply::feed::{Feed, Folded};
use crate::apply::published::table_names;
use crate::apply::request::Request;
use crate::config::{Config, TableName};
use crate::error::Result;
use crate::observe::Observer;
use crate::stop;
use crate::target::Target;

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// A running `apply` shows itself within this time.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

pub(crate) struct Expected {
    pub(crate) folded: Folded,
    /// All of the connector's tables, chosen or not.
    pub(crate) published: Vec<TableName>,
    /// The target lacks cycles that have ended, and is compared with what they will make of it.
    pub(crate) is_behind: bool,
}

impl Expected {
    pub(crate) fn has_parked_rows(&self) -> bool {
        !self.folded.position.parked.is_empty()
    }
}

/// An option that `asked` lacks is taken from the choice that the target was last written with.
/// Leaves the target's snapshot open. Without `wait`, it waits up to `timeout`, and only while the
/// target moves.
pub(crate) fn expected(
    config: &Arc<Config>,
    target: &mut dyn Target,
    asked: &Request,
    timeout: Duration,
    wait: Option<Duration>,
    observer: &Arc<Observer>,
) -> Result<Expected> {
    let mut feed = Feed::new(config, timeout, observer)?;
    feed.mappings.with_json_columns = true;
    feed.read_checkpoint()?;
    let wanted_lsn = feed.last_ended_lsn();
    let own_topics = feed.describe_own_topics()?;
    let connector = own_topics.get(&feed.names.state).map(|state| &state.id);

    let started = Instant::now();
    let mut moved_at = started;
    let mut last_lsn = None;
    let (folded, is_behind) = loop {
        let stored = target.begin_reading(&feed.destinations())?;
        let position = read_position(stored, &config.name)?;
        let choice = feed.resolve(asked, &position.choice)?.or(&position.choice);
        let has_same_choice =
            std::mem::replace(&mut feed.mappings.choice, choice.clone()) == choice;
        let is_wanted = &|table: &TableName| choice.takes(table);
        let is_current = Some(&position.connector) == connector && position.lsn >= wanted_lsn;
        let is_behind = !is_current || !position.unloaded.is_empty();
        if has_same_choice && !is_behind {
            feed.read_checkpoint()?;
            let folded = Folded::up_to(&mut feed, position, is_wanted)?;
            break (folded, is_behind);
        }
        if last_lsn.replace(position.lsn) != Some(position.lsn) || target.is_being_written()? {
            moved_at = Instant::now();
        }
        let is_deserted = wait.is_none() && moved_at.elapsed() >= SIGN_OF_LIFE;
        if has_same_choice && (is_deserted || started.elapsed() >= wait.unwrap_or(timeout)) {
            let folded = Folded::latest(&mut feed, position, is_wanted)?;
            break (folded, is_behind);
        }
        let verdict = target.commit(None)?;
        verdict.map_err(|refusal| refusal.into_error("the comparison"))?;
        stop::sleep(LOOK_AGAIN)?;
    };
    let published = table_names(&feed.checkpoint);
    Ok(Expected {
        folded,
        published,
        is_behind,
    })
}
