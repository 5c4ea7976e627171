//! The binary log, as the source of the keys that a snapshot must read.
//!
//! Invariant: each snapshot is bracketed. Its [`Horizon`] is read before it, and only what that
//! sees may be forgotten. The log's end is read after it, and the stream must get there before any
//! key is taken. Keys in between are read twice. Neither needs GTIDs. MariaDB could give a
//! snapshot's exact position, but only for one that is taken before its tables are locked.

mod access;
mod decoder;
mod horizon;
mod images;
mod key_part;
mod layout;
mod statement;
mod stream;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::history::Vitals;
use super::server::ServerFacts;
use super::session::Session;
use crate::config::TableName;
use crate::error::Result;
use crate::plan::Table;
use crate::source::advice::LogAccess;
use crate::source::log::{Bell, Followed, LONGEST_START, Logged};
use access::Access;
pub(super) use horizon::Bookmark;
use horizon::{Horizon, Position};
use layout::{Layout, Surveyor};
use stream::Stream;

/// Settings and privileges are asked for again after so long.
const ANSWERS_HOLD_FOR: Duration = Duration::from_secs(3);
/// A stream that begins while nothing is committing is trusted at once, which saves a sweep.
const TRIES_FOR_A_QUIET_START: usize = 50;
const NO_END: &str = "the server does not say where its binary log ends";
const SLOW_START: &str = "the log waits for a transaction that was committing or prepared when it \
    began to follow the table; end it, as found by SHOW PROCESSLIST or XA RECOVER";

#[derive(Default)]
pub(super) struct Binlog {
    /// `None` unless the log may be opened.
    bell: Option<Bell>,
    access: Option<(Instant, Result<Access, String>)>,
    survey: Option<Survey>,
    /// With a name for the server that it comes from.
    stream: Option<(String, Stream)>,
    /// By label, since when each table has been starting.
    starting: BTreeMap<String, Instant>,
}

/// What was read before a snapshot.
pub(super) struct Opening {
    horizon: Horizon,
    server: String,
    /// Where a stream must begin, if there is none.
    start: Option<Bookmark>,
    /// How far the stream had come.
    reached: Option<Position>,
}

/// The layouts of the followed tables.
struct Survey {
    at: Instant,
    /// [`Vitals::definitions`], and each table's label and fingerprint.
    of: (Option<u64>, Vec<(String, u64)>),
    layouts: Vec<Result<Arc<Layout>, String>>,
}

/// A snapshot, as the log must know it.
pub(super) struct View<'a> {
    pub(super) session: &'a Session,
    pub(super) server: &'a ServerFacts,
    pub(super) vitals: &'a Vitals,
}

impl Binlog {
    pub(super) fn allow(&mut self, bell: &Bell) {
        self.bell = Some(bell.clone());
    }

    fn access(&mut self, view: &View) -> Result<Result<Access, String>> {
        let known = self.access.take();
        let known = match known.filter(|(at, _)| at.elapsed() < ANSWERS_HOLD_FOR) {
            Some(known) => known,
            None => {
                let role = &view.server.account;
                let access = access::check(view.session, role, view.vitals)?;
                // A session keeps the global privileges that it began with.
                if access.as_ref().err() == Some(&access::denial(role)) {
                    view.session.retire();
                }
                (Instant::now(), access)
            }
        };
        if known.1.is_err() {
            self.stream = None;
        }
        Ok(self.access.insert(known).1.clone())
    }

    /// Opens a stream and closes it, since nothing else shows that the server would send one.
    pub(super) fn try_out(&mut self, view: &View) -> Result<LogAccess> {
        let end = match self.access(view)? {
            Ok(access) => access.end(view.session)?.ok_or_else(|| NO_END.to_owned()),
            Err(cause) => Err(cause),
        };
        let tried = match end {
            Ok(end) => {
                let (role, target) = (&view.server.account, end.position);
                Stream::open(view.session, role, end, Bell::default(), (&[], &[])).reach(target)?
            }
            Err(cause) => Err(cause),
        };
        Ok(tried.map_or_else(LogAccess::Denied, |()| LogAccess::Granted))
    }

    /// Must come before the snapshot, whose first vitals the view has. `None` without a log.
    pub(super) fn before_snapshot(&mut self, view: &View) -> Result<Option<Opening>> {
        if self.bell.is_none() {
            return Ok(None);
        }
        let Ok(access) = self.access(view)? else {
            return Ok(None);
        };
        let View {
            session, vitals, ..
        } = view;
        let info = &view.server.info;
        // Writes that came from elsewhere, and were not logged, are as good as another server.
        let unlogged = (!access.has_imports).then_some(vitals.imported);
        let server = format!("{} {} {unlogged:?}", info.cluster, info.incarnation);
        self.stream.take_if(|(of, _)| *of != server);
        let progress = match self.stream.as_ref().map(|(_, stream)| stream.progress()) {
            Some(Err(cause)) => {
                self.lose(&cause);
                None
            }
            progress => progress.and_then(Result::ok),
        };
        let (start, horizon) = match (&vitals.visible, &progress) {
            (Some(visible), _) => {
                let has_met_xa = progress.iter().any(|it| it.has_met_xa);
                let horizon = Horizon::Visible {
                    through: visible.position,
                    prepared: has_met_xa.then(|| access::prepared(session)).transpose()?,
                };
                (Some(visible.clone()), horizon)
            }
            (None, _) if session.is_mariadb => return Ok(None),
            (None, Some(progress)) => {
                let horizon = Horizon::Counted {
                    received: progress.transactions,
                    committing: access::committing(session, vitals.has_only_ids)?,
                };
                (None, horizon)
            }
            (None, None) => start_on_mysql(view, &access)?,
        };
        Ok(Some(Opening {
            horizon,
            server,
            start,
            reached: progress.and_then(|it| it.reached),
        }))
    }

    fn lose(&mut self, cause: &str) {
        tracing::warn!("lost our place in the binary log, so its tables are swept: {cause}");
        self.stream = None;
    }

    /// The view has the vitals from after the snapshot.
    pub(super) fn read(
        &mut self,
        view: &View,
        opening: Option<&Opening>,
        tables: &[Followed],
    ) -> Result<Vec<Logged>> {
        let earlier = std::mem::take(&mut self.starting);
        if tables.is_empty() {
            self.stream = None;
            return Ok(Vec::new());
        }
        let access = match self.access(view)? {
            Ok(access) => access,
            Err(cause) => return Ok(vec![Logged::Unavailable(cause); tables.len()]),
        };
        let mut surveyed = self.layouts(view, tables)?;
        for (layout, Followed { table, .. }) in surveyed.iter_mut().zip(tables) {
            let headers = layout.iter().flat_map(|it| &it.headers).map(|it| &it.name);
            let passes = |name: &TableName| access.check_database(&name.schema);
            let passed = [&table.name]
                .into_iter()
                .chain(headers)
                .try_for_each(passes);
            if let Err(cause) = passed {
                *layout = Err(cause);
            }
        }
        let served = tables.iter().zip(&surveyed);
        let served = served.filter_map(|(table, it)| Some((*table, it.clone().ok()?)));
        let (served, layouts): (Vec<_>, Vec<_>) = served.unzip();
        let taken = match opening {
            Some(opening) => self.take(view, opening, &access, (&served, &layouts))?,
            None => Vec::new(),
        };
        let mut taken = taken.into_iter();
        let answer = |layout: Result<_, String>| match layout {
            Ok(_) => taken.next().unwrap_or(Logged::Starting),
            Err(cause) => Logged::Unavailable(cause),
        };
        let mut logged = Vec::from_iter(surveyed.into_iter().map(answer));
        for (Followed { table, .. }, logged) in tables.iter().zip(&mut logged) {
            let Logged::Starting = logged else { continue };
            let since = earlier
                .get(&table.label)
                .copied()
                .unwrap_or_else(Instant::now);
            self.starting.insert(table.label.clone(), since);
            if self.stream.is_some() && since.elapsed() >= LONGEST_START {
                *logged = Logged::Unavailable(SLOW_START.to_owned());
            }
        }
        Ok(logged)
    }

    /// The tables whose writes cascade into this one, as of the last [`Self::read`].
    pub(super) fn cascading_headers(&self, table: &Table) -> Vec<TableName> {
        let layouts = self
            .survey
            .iter()
            .flat_map(|it| it.layouts.iter().flatten());
        let own = layouts.filter(|it| it.label == table.label);
        let headers = own.flat_map(|it| &it.headers);
        headers.map(|it| it.name.clone()).collect()
    }

    fn layouts(
        &mut self,
        view: &View,
        tables: &[Followed],
    ) -> Result<Vec<Result<Arc<Layout>, String>>> {
        let identity =
            |it: &Followed| (it.table.label.clone(), it.table.source.fingerprints[0].hash);
        let of = (
            view.vitals.definitions,
            tables.iter().map(identity).collect(),
        );
        let is_current =
            |it: &Survey| it.of == of && of.0.is_some() && it.at.elapsed() < ANSWERS_HOLD_FOR;
        if let Some(survey) = self.survey.as_ref().filter(|it| is_current(it)) {
            return Ok(survey.layouts.clone());
        }
        let mut surveyor = Surveyor::new(view.session, &view.server.account);
        let survey = |Followed { table, .. }: &Followed| match surveyor.survey(table) {
            Ok(layout) => Ok(layout.map(Arc::new)),
            Err(error) => Err(table.at_fault(error)),
        };
        let layouts: Vec<_> = tables.iter().map(survey).collect::<Result<_>>()?;
        self.survey = Some(Survey {
            at: Instant::now(),
            of,
            layouts: layouts.clone(),
        });
        Ok(layouts)
    }

    fn take(
        &mut self,
        view: &View,
        opening: &Opening,
        access: &Access,
        (tables, layouts): (&[Followed], &[Arc<Layout>]),
    ) -> Result<Vec<Logged>> {
        if tables.is_empty() {
            self.stream = None;
            return Ok(Vec::new());
        }
        let stream = match (&mut self.stream, &opening.start, &self.bell) {
            (Some((_, stream)), ..) => stream,
            (none, Some(start), Some(bell)) => {
                let (role, start) = (&view.server.account, start.clone());
                let new = Stream::open(view.session, role, start, bell.clone(), (tables, layouts));
                &mut none.insert((opening.server.clone(), new)).1
            }
            _ => return Ok(Vec::new()),
        };
        stream.follow(tables, layouts);
        let reached = match end_after_snapshot(view, opening, access)? {
            Ok(end) => stream.reach(end)?,
            Err(cause) => Err(cause.to_owned()),
        };
        let Err(cause) = reached else {
            return Ok(stream.take(tables, &opening.horizon));
        };
        if stream.has_begun() {
            stream.wake_cycle();
            self.lose(&cause);
            return Ok(Vec::new());
        }
        self.stream = None;
        self.access = Some((Instant::now(), Err(cause.clone())));
        Ok(vec![Logged::Unavailable(cause); tables.len()])
    }
}

fn start_on_mysql(view: &View, access: &Access) -> Result<(Option<Bookmark>, Horizon)> {
    let mut tries = 0;
    loop {
        let end = access.end(view.session)?;
        let committing = access::committing(view.session, view.vitals.has_only_ids)?;
        tries += 1;
        if committing == 0 || tries == TRIES_FOR_A_QUIET_START {
            let received = 0;
            let horizon = Horizon::Counted {
                received,
                committing,
            };
            return Ok((end, horizon));
        }
    }
}

/// A position before which is all that the snapshot sees.
fn end_after_snapshot(
    view: &View,
    opening: &Opening,
    access: &Access,
) -> Result<Result<Position, &'static str>> {
    let visible = view.vitals.visible.as_ref().map(|it| it.position);
    if let Some(visible) = visible.filter(|it| Some(*it) >= opening.reached) {
        return Ok(Ok(visible));
    }
    Ok(match access.end(view.session)? {
        None => Err(NO_END),
        Some(end) if Some(end.position) < opening.reached => Err("it has been reset"),
        Some(end) => Ok(visible.unwrap_or(end.position)),
    })
}
