//! Runs cycles: one for a scheduler, or for ever as one of several replicas.

mod alarm;
mod auditor;
pub(crate) mod connector;
mod slice_time;

use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128;

use super::Outcome;
use super::context::{Context, Logged};
use super::planning::holds::is_holdable;
use super::recover::standby::Standby;
use super::two_way::Peer;
use crate::config::Config;
use crate::error::{Error, Kind, Result};
use crate::kafka::client::KafkaSettings;
use crate::kafka::cluster::Cluster;
use crate::kafka::group::Membership;
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::{Names, TopicSpec};
use crate::mirror::StateDir;
use crate::observe::Observer;
use crate::observe::audit::Audit;
use crate::observe::lag::{Lag, Lags};
use crate::retry::{Attempt, Backoff, retry};
use crate::source::Source;
use alarm::{Alarm, Woken};
use auditor::Auditor;
use connector::Connector;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const ONCE_BACKOFF: Backoff = Backoff::Doubling {
    first: FIRST_PAUSE,
    longest: Duration::from_secs(1),
};
const FOR_EVER_BACKOFF: Backoff = Backoff::Doubling {
    first: FIRST_PAUSE,
    longest: Duration::from_secs(5),
};
/// A replica that was paused needs this long to learn that it has lost its place.
const PAUSE_WHEN_FENCED: Duration = Duration::from_secs(1);
/// With no `interval`, the database is left alone for at least four fifths of the time.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 4;
const LOOK_FOR_REQUESTS: Duration = Duration::from_secs(1);
/// A lasting failure is logged this often.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Driver {
    connector: Connector,
    kafka: KafkaSettings,
    auditor: Auditor,
    timeout: Duration,
    standby: Option<Standby>,
    alarm: Alarm,
}

impl Driver {
    pub(crate) fn new(
        source: Box<dyn Source>,
        peer: Option<Peer>,
        config: Arc<Config>,
        timeout: Duration,
        observer: Arc<Observer>,
    ) -> Result<Self> {
        let kafka = KafkaSettings::new(&config, timeout);
        let auditor = Auditor::start(config.clone(), timeout, observer.clone());
        let context = Context {
            names: Names::of(&config.name),
            state_dir: StateDir::lock(&config.state_dir)?,
            registry: Box::new(SchemaRegistry::of(&config, timeout)?),
            log: Box::new(Cluster::new(&kafka)?),
            config,
            observer,
            is_resident: false,
            woken: None,
            logged: Logged::default(),
        };
        Ok(Self {
            connector: Connector::new(source, peer, context),
            kafka,
            auditor,
            timeout,
            standby: None,
            alarm: Alarm::new(),
        })
    }

    /// One cycle, or as many as it takes to finish a load and to empty an outbox. It gives up after
    /// `timeout` without progress. Returns the tables that lag.
    pub(crate) fn once(
        &mut self,
        mut report: impl FnMut(&Audit) -> Result<()>,
    ) -> Result<Vec<Lag>> {
        loop {
            let Outcome { audit, backlog, .. } = self.cycle_within_timeout()?;
            self.connector.check_no_load_is_left()?;
            if !backlog {
                if let Some(leader) = &self.connector.leadership.leader {
                    leader.mirror.finish_compaction();
                }
                if audit.lagging.is_empty() {
                    self.connector.check_any_tables()?;
                }
                return report(&audit).map(|()| audit.lagging);
            }
            report(&audit)?;
        }
    }

    /// Cycles until stopped, waiting out whatever can pass.
    pub(crate) fn for_ever(&mut self) -> Result<()> {
        self.connector.leadership.context.is_resident = true;
        let mut membership = None;
        let ended = self.take_turns(&mut membership);
        membership.into_iter().for_each(Membership::hand_over);
        ended
    }

    fn take_turns(&mut self, membership: &mut Option<Membership>) -> Result<()> {
        loop {
            if let Some(pause) = self.turn_until_it_succeeds(membership)? {
                self.alarm.whole_cycle_in(pause);
            }
            self.connector.leadership.context.woken = match self.rest()? {
                Woken::ForWholeCycle => None,
                Woken::ForFamilies(waking) => Some(waking),
            };
        }
    }

    /// A request for a held table ends the pause. So does a failure to look for one, which the next
    /// cycle reports.
    fn rest(&mut self) -> Result<Woken> {
        loop {
            if let Some(woken) = self.alarm.wait(LOOK_FOR_REQUESTS)? {
                return Ok(woken);
            }
            let is_holding = !self.connector.holds.tables().is_empty();
            if is_holding && self.connector.follow_requests().unwrap_or(true) {
                return Ok(Woken::ForWholeCycle);
            }
        }
    }

    fn cycle_within_timeout(&mut self) -> Result<Outcome> {
        let observer = self.connector.context().observer.clone();
        let mut failing_since = None;
        retry(ONCE_BACKOFF, |retries| {
            let commits = observer.commits();
            let error = match self.cycle() {
                Ok(outcome) => return Ok(Attempt::Done(outcome)),
                Err(error) => error,
            };
            if observer.commits() != commits {
                failing_since = None;
            }
            let since = *failing_since.get_or_insert_with(|| observer.last_progress());
            let is_worth_retrying = error.kind.is_transient()
                && !matches!(error.kind, Kind::Fenced | Kind::Held | Kind::Storage);
            if !is_worth_retrying || since.elapsed() + retries.next_pause() >= self.timeout {
                return Err(self.give_up(error));
            }
            tracing::debug!("{error}");
            Ok(Attempt::Again)
        })
    }

    /// Returns what [`Self::turn`] does.
    fn turn_until_it_succeeds(
        &mut self,
        membership: &mut Option<Membership>,
    ) -> Result<Option<Duration>> {
        let mut last_message = String::new();
        let mut logged_at = Instant::now();
        retry(FOR_EVER_BACKOFF, |retries| match self.turn(membership) {
            Ok(pause) => {
                if retries.count() > 0 {
                    tracing::info!("running again");
                }
                Ok(Attempt::Done(pause))
            }
            Err(error) if error.kind.is_transient() => {
                self.connector.leadership.context.observer.failed(&error);
                self.connector.leadership.context.woken = None;
                if self.connector.leadership.leader.is_none() {
                    self.connector.release_logs();
                }
                if error.message != last_message || logged_at.elapsed() >= LOG_AGAIN_AFTER {
                    tracing::warn!("{error} (retrying)");
                    self.report_failure(&error);
                    last_message = error.message;
                    logged_at = Instant::now();
                }
                match error.kind {
                    Kind::Fenced => Ok(Attempt::AgainAfter(PAUSE_WHEN_FENCED)),
                    _ => Ok(Attempt::Again),
                }
            }
            Err(error) => Err(self.give_up(error)),
        })
    }

    fn cycle(&mut self) -> Result<Outcome> {
        let outcome = self.connector.cycle()?;
        // A cycle that `source.ready` turned away lists no tables, and has recovered none.
        if !outcome.audit.tables.is_empty() {
            self.connector.context().state_dir.note_failure(false);
            self.connector.erase_replaced_values()?;
        }
        Ok(outcome)
    }

    /// A cycle if this replica is the active one. Returns how long to pause before the next whole
    /// one, or `None` if its time stands.
    fn turn(&mut self, membership: &mut Option<Membership>) -> Result<Option<Duration>> {
        let member = match membership {
            Some(member) => member,
            None => membership.insert(self.join()?),
        };
        let joined = member.joined_at();
        if !member.is_active().inspect_err(|_| *membership = None)? {
            return self.stand_by(joined).map(Some);
        }
        self.standby = None;
        self.connector.allow_logs(&self.alarm.bell);
        let outcome = self.cycle()?;
        let is_woken = self.connector.context().woken.is_some();
        self.alarm.let_rest(outcome.rests, is_woken);
        if is_woken {
            self.alarm.note_planning(outcome.planning_time);
        }
        let audit = outcome.audit;
        let context = self.connector.context();
        // A log may wake many cycles a second.
        if audit.events > 0 && context.woken.is_some() {
            tracing::debug!(
                cycle = audit.cycle,
                events = audit.events,
                duration_ms = audit.duration_ms,
                "published"
            );
        } else if audit.events > 0 {
            tracing::info!(
                cycle = audit.cycle,
                events = audit.events,
                duration_ms = audit.duration_ms,
                "published"
            );
        }
        if outcome.backlog {
            return Ok(Some(Duration::ZERO));
        }
        let rest = DEFAULT_INTERVAL.max(outcome.read_time * REST_FACTOR);
        let pause = context.config.interval.unwrap_or(rest);
        Ok(context.woken.is_none().then_some(pause))
    }

    /// A replica checks its configuration first, so that it does not fail when it is needed.
    fn join(&mut self) -> Result<Membership> {
        let context = &mut self.connector.leadership.context;
        match self.connector.source.begin(Lags::new()) {
            Ok(Some((snapshot, _))) => snapshot.validate()?,
            Err(error) if !is_holdable(&context.config, &error) || error.tables.is_empty() => {
                return Err(error);
            }
            Ok(None) | Err(_) => {}
        }
        context.log.provide(&TopicSpec::own(&context.config))?;
        let identity = xxh3_128(context.state_dir.identity()?.as_bytes());
        Membership::join(&self.kafka, &format!("{identity:032x}"))
    }

    fn stand_by(&mut self, joined: Instant) -> Result<Duration> {
        /// Until then, the group has most likely not assigned the partition to anybody.
        const FIRST_ASSIGNMENT: Duration = Duration::from_secs(1);
        self.connector.resign();
        if joined.elapsed() < FIRST_ASSIGNMENT {
            return Ok(Duration::from_millis(5));
        }
        // A replica that cannot reach Kafka also has no assignment, and is not ready to take over.
        let context = &mut self.connector.leadership.context;
        context.log.provide(&[TopicSpec::state(&context.config)])?;
        if context.observer.stands_by() {
            let group = &context.names.identity;
            tracing::info!("standing by: another replica in the group {group} is active");
        }
        let standby = match &mut self.standby {
            Some(standby) => standby,
            None => self.standby.insert(Standby::new(&self.kafka)?),
        };
        standby.follow_if_due(context)?;
        Ok(Duration::from_millis(250))
    }

    fn report_failure(&self, error: &Error) {
        self.auditor.report_failure(error);
        self.connector.context().state_dir.note_failure(true);
    }

    fn give_up(&mut self, error: Error) -> Error {
        if error.kind != Kind::Stopped {
            self.connector.leadership.context.observer.failed(&error);
            self.report_failure(&error);
            self.auditor.finish();
        }
        error
    }
}
