//! Posts events in batches, one request at a time and in their order.
//!
//! Invariant: a body holds nothing but its events, and only they decide where it ends. So it is the
//! same after a restart, and so is its id.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use reqwest::Method;
use serde_json::json;

use super::Guard;
use super::client::{ANSWER_BYTES, Client, Reply, Request, id_of};
use super::destination::Destination;
use crate::apply::mutation::Mutation;
use crate::apply::stepwise::{Holds, Parcel};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::event::wire::{JsonType, exact_header};
use crate::target::queue::{Blockers, Reason};
use crate::target::{Refusal, TableMapping};

/// Many servers take 1 MB by default. One event may be larger.
const BODY_BYTES: usize = 1_000_000;
const REQUESTS_A_STEP: usize = 32;
const MAX_STEP_ROWS: usize = 100_000;

pub(super) struct Webhook {
    destination: Rc<Destination>,
    /// What stands before a body's events.
    head: String,
    forms: HashMap<(SchemaId, SchemaId), EventForm>,
}

/// Some events as a request.
struct Batch {
    events: usize,
    request: Request,
}

/// What the events of one mapping have in common.
struct EventForm {
    key: JsonType,
    row: JsonType,
    before_lsn: String,
}

impl Webhook {
    pub(super) fn new(destination: &Rc<Destination>) -> Self {
        Self {
            destination: destination.clone(),
            head: format!(
                r#"{{"connector":{},"events":["#,
                json!(destination.config.name)
            ),
            forms: HashMap::new(),
        }
    }

    pub(super) fn step_rows(&self) -> usize {
        (self.destination.pace.batch * REQUESTS_A_STEP).min(MAX_STEP_ROWS)
    }

    /// `epoch` differs where events are numbered anew. A batch that is refused is halved, until the
    /// refused event is found.
    pub(super) fn send(
        &mut self,
        client: &mut Client,
        epoch: &str,
        rows: &[&Parcel],
        guard: Guard,
    ) -> Result<Vec<Option<Reason>>> {
        let mut reasons = Vec::from_iter(rows.iter().map(|_| None));
        let mut unsent = VecDeque::from_iter(0..rows.len());
        let mut holds = Holds::default();
        let mut most = self.destination.pace.batch;
        let mut prepared = None;
        let mut has_probed = false;
        while !unsent.is_empty() {
            let places = unsent.make_contiguous();
            let batch = match prepared.take() {
                Some(batch) => batch,
                None => self.batch(epoch, rows, places, most)?,
            };
            let count = batch.events;
            client.start(0, batch.request)?;
            most = (2 * most).min(self.destination.pace.batch);
            if count < places.len() {
                prepared = Some(self.batch(epoch, rows, &places[count..], most)?);
            }
            let refusal = match client.next(guard)?.1 {
                Reply::Accepted(_) => {
                    unsent.drain(..count);
                    continue;
                }
                Reply::Absent(error) => return Err(error),
                Reply::Refused(refusal) => refusal,
            };
            prepared = None;
            most = count.div_ceil(2);
            if count > 1 {
                continue;
            }
            if !std::mem::replace(&mut has_probed, true) {
                self.probe(client, epoch, guard)?;
            }
            let refused = places[0];
            holds.add(rows[refused]);
            reasons[refused] = Some(Reason::Refused(refusal));
            unsent.pop_front();
            unsent.retain(|&place| {
                let is_blocked = holds.blocks(rows[place]);
                if is_blocked {
                    holds.add(rows[place]);
                    reasons[place] = Some(Reason::Blocked);
                }
                !is_blocked
            });
        }
        Ok(reasons)
    }

    /// Many receivers answer a wrong signature as they do a wrong event. That must not park them all.
    fn probe(&mut self, client: &mut Client, epoch: &str, guard: Guard) -> Result<()> {
        client.start(0, self.batch(epoch, &[], &[], 0)?.request)?;
        match client.next(guard)?.1 {
            Reply::Accepted(_) => Ok(()),
            Reply::Absent(error) => Err(error),
            Reply::Refused(Refusal { cause, .. }) => Err(Kind::Fatal.error(format!(
                "the target at {} refuses even a batch without events, so no row is at fault: \
                 {cause}; check the URL of --target, and `secret` under [target]",
                self.destination.origin
            ))),
        }
    }

    /// A request with the first of the rows at `places`.
    fn batch(
        &mut self,
        epoch: &str,
        rows: &[&Parcel],
        places: &[usize],
        most: usize,
    ) -> Result<Batch> {
        let mut body = Vec::with_capacity((places.len().min(most) * 512).min(BODY_BYTES));
        body.extend_from_slice(self.head.as_bytes());
        let (mut count, mut retries) = (0, 0_u64);
        for &place in places.iter().take(most) {
            let (event, end) = (&rows[place].mutation, body.len());
            if count > 0 {
                body.push(b',');
            }
            let form = self.forms.entry(event.mapping.ids);
            let form = form.or_insert_with(|| EventForm::of(&event.mapping));
            form.put(&mut body, event)
                .ok_or_else(|| event.undecodable())?;
            if count > 0 && body.len() + "]}".len() > BODY_BYTES {
                body.truncate(end);
                break;
            }
            count += 1;
            retries += u64::from(event.retries);
        }
        body.extend_from_slice(b"]}");
        let name = self.destination.name.as_bytes();
        Ok(Batch {
            events: count,
            request: Request {
                method: Method::POST,
                url: self.destination.url.clone(),
                id: id_of(&[epoch.as_bytes(), name, &retries.to_le_bytes(), &body]),
                body: body.into(),
                shown: "a POST of events".into(),
                answer_bytes: ANSWER_BYTES,
            },
        })
    }
}

impl EventForm {
    fn of(mapping: &TableMapping) -> Self {
        let [schema, table] = [&mapping.table.schema, &mapping.table.table].map(|it| json!(it));
        Self {
            key: JsonType::of_layout(&mapping.key),
            row: JsonType::of_layout(&mapping.row),
            before_lsn: format!(r#","source":{{"schema":{schema},"table":{table},"lsn":"#),
        }
    }

    /// `None` if the event is malformed.
    #[inline]
    fn put(&self, out: &mut Vec<u8>, event: &Mutation) -> Option<()> {
        let mut row = event.row();
        let [before, after] = match event.op {
            Op::Delete => [Some(row.image), None],
            _ => [event.before.as_deref(), Some(row.image)],
        };
        out.extend_from_slice(br#"{"op":""#);
        out.push(event.op as u8);
        out.extend_from_slice(br#"","key":"#);
        self.key.put(out, &mut row.key)?;
        for (label, image) in [(r#","before":"#, before), (r#","after":"#, after)] {
            out.extend_from_slice(label.as_bytes());
            match image {
                Some(mut image) => self.row.put(out, &mut image)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        let layout = &event.mapping.row;
        if let Some(exact) = exact_header(layout, layout.split(row.image).1) {
            out.extend_from_slice(br#","exact":"#);
            out.extend_from_slice(&exact);
        }
        let mut digits = itoa::Buffer::new();
        let numbers = [
            (self.before_lsn.as_str(), event.lsn),
            (r#","ts_ms":"#, event.at / 1000),
            (r#","ts_us":"#, event.at),
        ];
        for (label, number) in numbers {
            out.extend_from_slice(label.as_bytes());
            out.extend_from_slice(digits.format(number).as_bytes());
        }
        out.extend_from_slice(b"}}");
        Some(())
    }
}
