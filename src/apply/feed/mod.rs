//! What a subscriber reads: whole cycles in their order, or, where events are gone, whole tables.
//!
//! ```text
//!  cycles (END markers) ──count──▶ collector ──sort by source.lsn──▶ backlog
//! ```
//!
//! This file follows the connector's checkpoint, which says what topics and tables there are.

mod backlog;
mod collector;
mod cycles;
mod folded;
mod mappings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::choice::Choice;
use super::position::{Offsets, Position, offsets_at};
use super::published::{current_tables, table_names};
use super::request::{Catalog, Request};
use crate::checkpoint::Checkpoint;
use crate::config::{Config, Format, TableName, ident};
use crate::error::{Kind, Result};
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::Topics;
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::observe::Observer;
use crate::replay::{Ends, latest_checkpoint, read_checkpoint, recorded_ends};
use crate::retry::{Attempt, Backoff, retry};
pub(super) use backlog::{Backlog, FeedEvent};
pub(super) use collector::Unapplied;
pub(super) use cycles::EndedCycle;
pub(crate) use folded::FoldedTable;
pub(super) use folded::{Folded, IsWanted};
use mappings::Mappings;

const LOOK_FOR_END: Duration = Duration::from_millis(100);

pub(super) struct Feed {
    pub(super) checkpoint: Checkpoint,
    pub(super) mappings: Mappings,
    pub(super) names: Names,
    reader: TopicReader,
    observer: Arc<Observer>,
    timeout: Duration,
    kafka: KafkaSettings,
    checkpoint_read_at: Option<Instant>,
    warnings: BTreeSet<String>,
}

impl Feed {
    pub(super) fn new(
        config: &Arc<Config>,
        timeout: Duration,
        observer: &Arc<Observer>,
    ) -> Result<Self> {
        let kafka = KafkaSettings::new(config, timeout);
        Ok(Self {
            checkpoint: Checkpoint::default(),
            reader: TopicReader::new(&kafka, End::Stable)?,
            mappings: Mappings::new(SchemaRegistry::of(config, timeout)?, config.form),
            names: Names::of(&config.name),
            observer: observer.clone(),
            timeout,
            kafka,
            checkpoint_read_at: None,
            warnings: BTreeSet::new(),
        })
    }

    /// The state topic and the transaction topic.
    pub(super) fn describe_own_topics(&mut self) -> Result<Ends> {
        self.reader
            .describe(&[&self.names.state, &self.names.transaction])
    }

    fn describe_change_topics(&mut self) -> Result<Ends> {
        let topics: Vec<_> = self.checkpoint.topics.keys().map(String::as_str).collect();
        self.reader.describe(&topics)
    }

    pub(super) fn read_checkpoint(&mut self) -> Result<()> {
        self.checkpoint = public_part(latest_checkpoint(&mut self.reader, &self.names.state)?);
        self.checkpoint_read_at = Some(Instant::now());
        self.warn_of_missing_headers();
        self.checkpoint.check_form(self.kafka.config())
    }

    /// Has the next [`Self::since`] look for what brings no END, however fresh the checkpoint is.
    pub(super) fn look_around_next(&mut self) {
        self.checkpoint_read_at = None;
    }

    fn warn_of_missing_headers(&mut self) {
        for warning in self.mappings.choice.missing_headers(&self.checkpoint) {
            self.warn_once(warning);
        }
    }

    /// Whether a cycle has ended, so that the checkpoint names the connector's tables.
    pub(super) fn knows_tables(&self) -> bool {
        let has_ended = self.checkpoint.head.open.is_none() || self.last_ended_lsn() > 0;
        has_ended && !current_tables(&self.checkpoint).is_empty()
    }

    /// What a request means for the checkpoint's tables, and a sink that has the `stored` choice.
    pub(super) fn resolve(&mut self, request: &Request, stored: &Choice) -> Result<Choice> {
        if !request.needs_catalog() {
            return Ok(request.choice.clone());
        }
        let mut catalog = Catalog::new();
        for (label, (_, state)) in current_tables(&self.checkpoint) {
            let Ok(table) = label.parse() else { continue };
            let columns = if request.may_rename(&table) {
                self.mappings.columns(&self.checkpoint, state)?
            } else {
                Vec::new()
            };
            catalog.insert(table, columns);
        }
        let choice = request.resolve(&catalog, stored)?;
        choice.check_tables_apart(&catalog.keys().cloned().collect())?;
        for (table, columns) in &catalog {
            choice.check_columns_apart(table, columns)?;
        }
        Ok(choice)
    }

    /// Call before any mapping is made.
    pub(super) fn choose(&mut self, choice: Choice) {
        self.mappings.choice = choice;
        self.warn_of_missing_headers();
    }

    pub(super) fn warn_once(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    /// A JSON event's schema is in the checkpoint of its own transaction, which may become visible
    /// after the event. Returns whether there were any schemas to learn.
    fn learn_schemas(&mut self) -> Result<bool> {
        if self.mappings.form.format != Format::Json {
            return Ok(false);
        }
        let known = self.checkpoint.schemas.len();
        let end = TopicReader::new(&self.kafka, End::Written)?.end(&self.names.state)?;
        self.checkpoint = public_part(read_checkpoint(
            &mut self.reader,
            &self.names.state,
            0..end,
        )?);
        Ok(self.checkpoint.schemas.len() > known)
    }

    /// Moves a position to the end of the connector's last cycle. The offsets in the connector's own
    /// topics come apart. `need` says why it waits for that end.
    pub(super) fn at_last_cycle(
        &mut self,
        mut position: Position,
        need: &str,
    ) -> Result<(Position, BTreeMap<String, Offsets>)> {
        let mut own_topics = self.await_cycle_end(need)?;
        let state_topic = own_topics.remove(&self.names.state);
        position.connector = state_topic.map(|state| state.id).unwrap_or_default();
        position.lsn = self.checkpoint.head.lsn;
        position.topics = offsets_at(recorded_ends(&self.checkpoint));
        position.begin_version(self.checkpoint.head.server.clock);
        Ok((position, offsets_at(own_topics)))
    }

    /// Waits until the checkpoint stands at the end of a cycle, for as long as the connector goes
    /// on publishing. Returns the state and transaction topics as they were before it was read, so
    /// that no later END is stepped over.
    fn await_cycle_end(&mut self, need: &str) -> Result<Ends> {
        let mut last_sequence = None;
        let mut progress_at = Instant::now();
        retry(Backoff::Fixed(LOOK_FOR_END), |_| {
            let own_topics = self.describe_own_topics()?;
            self.read_checkpoint()?;
            let head = &self.checkpoint.head;
            let cause = if let Some(open) = &head.open {
                format!("cycle {} is published in part", open.id)
            } else if head.sequence == 0 || !own_topics.contains_key(&self.names.state) {
                format!("{} has no checkpoint", self.names.state)
            } else if let Some(table) = self.checkpoint.loading().next() {
                // The rows that the table's topic does not have yet would be taken for deleted.
                format!("{table} is being loaded in slices")
            } else {
                return Ok(Attempt::Done(own_topics));
            };
            let problem = format!("{need}, but {cause}");
            match last_sequence.replace(head.sequence) {
                None => tracing::info!("{problem}; waiting for the connector to end a cycle"),
                Some(last) if last != head.sequence => {
                    progress_at = Instant::now();
                    self.observer.made_progress();
                }
                Some(_) if progress_at.elapsed() >= self.timeout => {
                    let message = format!("{problem}; let `strandline run` end a cycle");
                    return Err(Kind::Held.error(message));
                }
                Some(_) => {}
            }
            Ok(Attempt::Again)
        })
    }

    pub(super) fn last_ended_lsn(&self) -> i64 {
        let head = &self.checkpoint.head;
        let open_events = head.open.iter().flat_map(|open| open.counts.values());
        head.lsn - open_events.sum::<i64>()
    }

    /// The sink's names for all published tables.
    pub(super) fn destinations(&self) -> BTreeSet<TableName> {
        let destination = |table: TableName| self.mappings.choice.destination(&table);
        BTreeSet::from_iter(table_names(&self.checkpoint).into_iter().map(destination))
    }

    /// The places of the present mappings of the tables whose events a sink gets.
    pub(super) fn followed(&mut self, position: &Position) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for (label, (_, state)) in current_tables(&self.checkpoint) {
            places.extend(self.mappings.of_table(&self.checkpoint, label, state)?);
        }
        places.retain(|&place| position.follows(&self.mappings[place].source));
        Ok(places)
    }

    /// Names a column that is published, and whose values the sink may lack.
    pub(super) fn returned_column(&mut self, position: &Position) -> Result<Option<String>> {
        for (label, columns) in &position.left_out {
            if let Some(&(_, state)) = current_tables(&self.checkpoint).get(label.as_str())
                && let Some(place) = self.mappings.of_table(&self.checkpoint, label, state)?
                && let row = self.mappings.published(place)
                && let Some(column) = columns.iter().find(|it| row.position(it).is_some())
            {
                return Ok(Some(format!("column {} of {label}", ident(column))));
            }
        }
        if position.kept.is_empty() {
            return Ok(None);
        }
        Ok(self.followed(position)?.into_iter().find_map(|place| {
            let table = &self.mappings[place];
            let column = ident(position.maybe_dropped(table)?);
            Some(format!("column {column} of {}", table.source))
        }))
    }
}

fn public_part(mut checkpoint: Checkpoint) -> Checkpoint {
    checkpoint.topics.retain(|_, topic| topic.is_public());
    checkpoint
}
