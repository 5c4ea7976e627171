//! Sends rows through the queue to an outlet, and ends each step with a stored position.
//!
//! Invariant: between steps the queue has just the parked rows, one for each key, and each behind
//! those that it awaits.

use std::collections::HashSet;
use std::mem::take;

use super::Outlet;
use super::links::Links;
use super::owners::Owners;
use super::ties::{self, Bond, Holds, Parcel, Token};
use crate::apply::cycles::count_event;
use crate::apply::lot::Lot;
use crate::apply::mutation::Mutation;
use crate::apply::refusals::OnRefused;
use crate::apply::retries::RefusedCommit;
use crate::apply::session::{CountsByTable, Session};
use crate::apply::superseding::supersede_unsure;
use crate::error::{Kind, Result};
use crate::event::envelope::Op;
use crate::target::queue::{Queue, QueueItem, Reason, Waiting};

const BATCH_BYTES: usize = 4 << 20;
/// A step ends once so many of its rows wait, since it may hold the correction that frees them.
const MAX_HELD: usize = 500;

pub(super) struct Courier {
    pub(super) links: Links,
    pub(super) owners: Owners,
    queue: Queue<Parcel, Holds>,
    batch: Vec<Parcel>,
    batch_bytes: usize,
    step_rows: usize,
    step: Step,
    counts: CountsByTable,
    /// Amid a cycle, the number from which on events are known to be its own. Otherwise 0.
    pub(super) amid_from: i64,
}

/// What has come since the position was stored.
#[derive(Default)]
struct Step {
    keys: HashSet<Token>,
    /// The unique values of deleted rows. To the sink, the row that takes one may be the same row,
    /// which a repeated delete would remove.
    freed: HashSet<Token>,
    held: usize,
}

impl Courier {
    /// For at most so many rows, beside the parked ones.
    pub(super) fn new(session: &mut Session, rows: u64) -> Result<Self> {
        session.feed.read_checkpoint()?;
        let latest = session.feed.followed(&session.position)?;
        let mut step_rows = 1;
        if let Some(outlet) = session.sink.outlet() {
            outlet.check(&session.feed.mappings.at(&latest))?;
            step_rows = outlet.step_rows();
        }
        let writes = rows + session.position.parked.len() as u64;
        let mut courier = Self {
            owners: Owners::new(&session.position.owners, writes)?,
            links: Links::new(&session.feed.checkpoint, &session.position.choice)?,
            queue: Queue::new(usize::MAX, Holds::default()),
            batch: Vec::new(),
            batch_bytes: 0,
            step_rows,
            step: Step::default(),
            counts: CountsByTable::new(),
            amid_from: 0,
        };
        let (lot, _) = session.lot(&session.position.parked.clone())?;
        let has_caught_up = session.position.lsn == session.feed.checkpoint.head.lsn;
        for Waiting { item, reason } in lot.into_rows() {
            // The target may have lost a column together with the source.
            let mut mappings = latest.iter().map(|&place| &session.feed.mappings[place]);
            let mapping = mappings.find(|it| has_caught_up && it.source == item.mapping.source);
            let item = courier
                .links
                .wrap(mapping.and_then(|it| item.under(it)).unwrap_or(item));
            courier.queue.hold(Waiting { item, reason });
        }
        Ok(courier)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Mutation> {
        self.queue.waiting().iter().map(|it| &it.item.mutation)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.waiting().is_empty()
    }

    /// Of the rows that were refused.
    pub(super) fn fewest_retries(&self) -> u32 {
        let refused = self
            .queue
            .waiting()
            .iter()
            .filter(|it| it.refusal().is_some());
        refused
            .map(|it| it.item.mutation.retries)
            .min()
            .unwrap_or(0)
    }

    /// Whether the step must end before this row. No clock decides that, so a restart makes the same
    /// steps and batches.
    #[inline]
    pub(super) fn must_end_step(&self, next: &Parcel) -> bool {
        let Step { keys, freed, held } = &self.step;
        keys.len() >= self.step_rows
            || *held >= MAX_HELD
            || self.queue.is_half_full()
            || keys.contains(&next.key())
            || next.awaits.iter().any(|token| freed.contains(token))
    }

    /// `place` is that of the row's mapping.
    #[inline]
    pub(super) fn push(&mut self, session: &mut Session, place: usize, row: Parcel) -> Result<()> {
        count_event(&mut self.counts, place, row.mutation.op);
        if row.mutation.op == Op::Delete {
            let freed = row.gives().filter(|token| token.is(Bond::Unique));
            self.step.freed.extend(freed);
        }
        self.step.keys.insert(row.key());
        self.step.held += usize::from(self.queue.blocks(&row));
        self.batch_bytes += row.bytes();
        self.batch.push(row);
        if self.batch_bytes >= BATCH_BYTES {
            self.flush(session)?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, session: &mut Session) -> Result<()> {
        self.batch_bytes = 0;
        let batch = take(&mut self.batch);
        self.queue
            .send_apart(batch, &mut |rows| send(session, &mut self.owners, rows))
    }

    /// Sends what is left of the step, and stores the session's position, which must be past it.
    pub(super) fn end_step(&mut self, session: &mut Session, cycles: u64) -> Result<()> {
        self.flush(session)?;
        self.step.keys.clear();
        self.step.freed.clear();
        self.step.held = 0;
        if self.lot().is_overfull() {
            // The way may be clear by now. A row's second version has not been stored, and waits.
            let mut keys = self.maybe_orphaned();
            self.count_retries(|_| true);
            let is_first = |it: &Waiting<Parcel>| keys.insert(it.item.key());
            self.queue
                .retry_apart(is_first, &mut |rows| send(session, &mut self.owners, rows))?;
        }
        let has_replaced = self.supersede();
        self.store(session, cycles)?;
        if has_replaced {
            self.retry(session, |_| false)?;
        }
        Ok(())
    }

    /// Says whether any row has replaced another.
    fn supersede(&mut self) -> bool {
        let waiting = self.queue.take_waiting();
        let count = waiting.len();
        let unwrapped = waiting.into_iter().map(|Waiting { item, reason }| Waiting {
            item: item.mutation,
            reason,
        });
        let wrap = |Waiting { item, reason }| Waiting {
            item: self.links.wrap(item),
            reason,
        };
        let mut rows = Vec::from_iter(supersede_unsure(unwrapped).into_iter().map(wrap));
        let has_replaced = rows.len() < count;
        if has_replaced {
            rows = ties::in_order(rows);
        }
        rows.into_iter().for_each(|row| self.queue.hold(row));
        has_replaced
    }

    /// Between steps, tries the rows that never were, and those of the refused that are chosen.
    pub(super) fn retry(
        &mut self,
        session: &mut Session,
        is_chosen: impl Fn(&Mutation) -> bool,
    ) -> Result<()> {
        let orphans = self.maybe_orphaned();
        let is_due = |it: &Waiting<Parcel>| match it.refusal() {
            None => !orphans.contains(&it.item.key()),
            Some(_) => is_chosen(&it.item.mutation),
        };
        let mut has_sent = false;
        // A row that is accepted may clear the way for one before it.
        loop {
            let count = self.queue.waiting().len();
            self.count_retries(&is_chosen);
            self.queue.retry_apart(is_due, &mut |rows| {
                has_sent |= !rows.is_empty();
                send(session, &mut self.owners, rows)
            })?;
            if self.queue.waiting().len() == count {
                break;
            }
        }
        if has_sent {
            self.store(session, 0)?;
        }
        Ok(())
    }

    /// The keys of the untried details whose header this cycle may have cancelled. If it has, the
    /// rest of the cycle replaces them.
    fn maybe_orphaned(&self) -> HashSet<Token> {
        let rows = self.queue.waiting().iter();
        let given = HashSet::<_>::from_iter(rows.clone().flat_map(|it| it.item.gives()));
        let is_lacking = |token: Token| token.is(Bond::Header) && !given.contains(&token);
        rows.filter(|it| it.refusal().is_none() && it.item.mutation.lsn < self.amid_from)
            .filter(|it| it.item.awaits().any(is_lacking))
            .map(|it| it.item.key())
            .collect()
    }

    fn count_retries(&mut self, is_chosen: impl Fn(&Mutation) -> bool) {
        for mut row in self.queue.take_waiting() {
            if row.refusal().is_some() && is_chosen(&row.item.mutation) {
                row.item.mutation.retries = row.item.mutation.retries.saturating_add(1);
            }
            self.queue.hold(row);
        }
    }

    fn lot(&self) -> Lot {
        let mut lot = Lot::default();
        for row in self.queue.waiting() {
            lot.park(Waiting {
                item: row.item.mutation.clone(),
                reason: row
                    .refusal()
                    .cloned()
                    .map_or(Reason::Blocked, Reason::Refused),
            });
        }
        lot
    }

    fn store(&mut self, session: &mut Session, cycles: u64) -> Result<()> {
        let lot = self.lot();
        if lot.is_overfull() {
            return Err(lot.overflow());
        }
        let mut places = Vec::new();
        for row in self.waiting() {
            places.extend(outlet(session)?.shared_places(row)?.into_iter().flatten());
        }
        session.position.owners = self.owners.to_stored(&places)?;
        let stored = session.commit_parking(&lot, cycles, take(&mut self.counts))?;
        stored.map_err(RefusedCommit::into_error)
    }

    /// Unless rows are to be parked, fails with the reason why one waits.
    pub(super) fn check_none_waits(&self, session: &Session) -> Result<()> {
        let waiting = self.queue.waiting();
        let refused = waiting
            .iter()
            .find_map(|it| Some((&it.item.mutation, it.refusal()?)));
        let (OnRefused::Stop, Some((row, refusal))) = (session.options.on_refused, refused) else {
            return Ok(());
        };
        let remedy = refusal.remedy.as_ref().map(|it| format!(" ({it})"));
        Err(Kind::Fatal.error(format!(
            "{row}: the target refuses it: {}. Correct the target or the row in the source{}, and \
             run `strandline apply` again; --on-refused park goes on without the row, and \
             `strandline parked` lists all that wait",
            refusal.cause,
            remedy.unwrap_or_default()
        )))
    }
}

fn send(
    session: &mut Session,
    owners: &mut Owners,
    rows: &[&Parcel],
) -> Result<Vec<Option<Reason>>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    outlet(session)?.send(rows, owners)
}

pub(super) fn outlet<'a>(session: &'a mut Session) -> Result<&'a mut dyn Outlet> {
    let no_outlet = || Kind::Fatal.error("this sink takes rows only in transactions");
    session.sink.outlet().ok_or_else(no_outlet)
}
