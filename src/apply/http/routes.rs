//! Writes rows to an existing API, each by the requests of its table's route.
//!
//! Invariant: sending a row again does no harm. A create that finds its row becomes an update, an
//! update that finds none a create, and a delete that finds none has succeeded. No row deletes a path
//! that another has taken.

use std::collections::HashMap;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::Guard;
use super::client::{ANSWER_BYTES, Client, Reply, Request, id_of};
use super::destination::Destination;
use super::route::{Path, Route};
use super::schedule::Schedule;
use crate::apply::mutation::Mutation;
use crate::apply::stepwise::{Owners, Parcel, Token};
use crate::config::{RouteConfig, Shape, TableName, Upsert};
use crate::error::{Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::envelope::Op;
use crate::target::queue::Reason;
use crate::target::{EventRow, Refusal, TableMapping};

/// A step ends with some connections idle, so it gives each of them this many rows.
const ROWS_A_CONNECTION: usize = 128;
const MAX_STEP_ROWS: usize = 4096;
/// Under `--rate`, a step takes about so long.
const STEP_SECONDS: f64 = 10.0;

pub(super) struct Routes {
    destination: Rc<Destination>,
    by_mapping: HashMap<(SchemaId, SchemaId), Rc<Route>>,
    /// The tables of whose unsendable deletes the log has told.
    warned: Vec<TableName>,
}

/// The request that a row is at.
enum Stage {
    /// The row has had another path, under which it must not stay.
    DeleteOld,
    Delete,
    Upsert,
    Create,
    /// The create was refused, perhaps only because it had been made before.
    UpdateInstead(Refusal),
    Update,
    CreateInstead,
}

enum Next {
    Send(Stage),
    End(Option<Refusal>),
}

impl Routes {
    pub(super) fn new(destination: &Rc<Destination>) -> Self {
        Self {
            destination: destination.clone(),
            by_mapping: HashMap::new(),
            warned: Vec::new(),
        }
    }

    pub(super) fn step_rows(&self) -> usize {
        let pace = &self.destination.pace;
        let by_rate = pace
            .rate
            .map_or(usize::MAX, |rate| (rate * STEP_SECONDS) as usize);
        (pace.concurrency * ROWS_A_CONNECTION)
            .min(by_rate)
            .clamp(1, MAX_STEP_ROWS)
    }

    pub(super) fn tables(&self) -> Vec<TableName> {
        let routes = self.destination.config.routes.iter();
        routes.map(|route| route.table.clone()).collect()
    }

    pub(super) fn check(&self, tables: &[&TableMapping]) -> Result<()> {
        tables
            .iter()
            .try_for_each(|it| Route::check(self.config(&it.source)?, it))
    }

    fn config(&self, table: &TableName) -> Result<&RouteConfig> {
        let mut routes = self.destination.config.routes.iter();
        routes.find(|route| route.table == *table).ok_or_else(|| {
            Kind::Config.error(format!(
                "--table chooses {table}, which has no [[route]]; add one, or leave the table out"
            ))
        })
    }

    fn route(&mut self, mapping: &TableMapping) -> Result<Rc<Route>> {
        if !self.by_mapping.contains_key(&mapping.ids) {
            let route = Route::new(self.config(&mapping.source)?, mapping);
            self.by_mapping.insert(mapping.ids, Rc::new(route));
        }
        Ok(self.by_mapping[&mapping.ids].clone())
    }

    pub(super) fn shared_places(&mut self, row: &Mutation) -> Result<[Option<u64>; 2]> {
        let route = self.route(&row.mapping)?;
        let errand = Errand {
            destination: &self.destination,
            epoch: "",
            route,
            row,
        };
        Ok(errand.shared_places())
    }

    /// `epoch` differs where events are numbered anew.
    pub(super) fn send(
        &mut self,
        client: &mut Client,
        epoch: &str,
        rows: &[&Parcel],
        owners: &mut Owners,
        guard: Guard,
    ) -> Result<Vec<Option<Reason>>> {
        let destination = self.destination.clone();
        let mut errands = Vec::new();
        for Parcel { mutation, .. } in rows {
            errands.push(Errand {
                destination: &destination,
                epoch,
                route: self.route(&mutation.mapping)?,
                row: mutation,
            });
        }
        let mut schedule = Schedule::new(rows, errands.iter().map(Errand::tokens).collect());
        let mut stages = HashMap::new();
        loop {
            let (place, next) = match client.has_room().then(|| schedule.start()).flatten() {
                Some(place) => (place, errands[place].first()),
                None if client.open() == 0 => return Ok(schedule.into_reasons()),
                None => {
                    let (place, reply) = client.next(guard)?;
                    let Some(stage) = stages.remove(&place) else {
                        continue;
                    };
                    let is_write = !matches!(stage, Stage::Delete | Stage::DeleteOld);
                    if is_write
                        && matches!(reply, Reply::Accepted(_))
                        && let [_, Some(written)] = errands[place].shared_places()
                    {
                        owners.note_written(written, errands[place].row)?;
                    }
                    (place, errands[place].after(stage, reply)?)
                }
            };
            let next = errands[place].sparing_others(next, owners)?;
            let refusal = match next {
                Next::End(refusal) => refusal,
                Next::Send(stage) => match errands[place].request(&stage)? {
                    Ok(request) => {
                        client.start(place, request)?;
                        stages.insert(place, stage);
                        continue;
                    }
                    Err(refusal) => self.unsendable(&errands[place], stage, refusal),
                },
            };
            schedule.end(place, refusal.map(Reason::Refused));
        }
    }

    /// What becomes of a row that its path cannot name.
    fn unsendable(&mut self, errand: &Errand, stage: Stage, refusal: Refusal) -> Option<Refusal> {
        let (row, table) = (errand.row, &errand.row.mapping.source);
        match stage {
            Stage::UpdateInstead(first) => Some(first),
            Stage::Delete if row.is_new || errand.was_never_sendable() => None,
            // No later event could correct a tombstone.
            Stage::Delete if row.is_loaded() => {
                if !self.warned.contains(table) {
                    self.warned.push(table.clone());
                    tracing::warn!(
                        "{row}: the row was deleted, and may stay in the target, as may others of \
                         its table: {}. A tombstone has only the key, so remove them there",
                        refusal.cause
                    );
                }
                None
            }
            _ => Some(refusal),
        }
    }
}

/// One row on its way.
struct Errand<'a> {
    destination: &'a Destination,
    epoch: &'a str,
    route: Rc<Route>,
    row: &'a Mutation,
}

impl Errand<'_> {
    fn url(&self, path: &Path, image: &[u8]) -> Result<reqwest::Url, Refusal> {
        let row = EventRow {
            image,
            ..self.row.row()
        };
        path.url(&self.destination.url, &self.row.mapping, row)
    }

    /// Hashes of the row's old and new URL.
    fn places(&self) -> [Option<u64>; 2] {
        let path = Some(self.route.address()).filter(|path| path.names_a_row());
        [self.row.before.as_deref(), Some(self.row.row().image)].map(|image| {
            let url = self.url(path?, image?).ok()?;
            Some(xxh3_64(url.as_str().as_bytes()))
        })
    }

    fn tokens(&self) -> Vec<Token> {
        self.places()
            .into_iter()
            .flatten()
            .map(Token::guess)
            .collect()
    }

    /// The places, if a row with another key could delete them.
    fn shared_places(&self) -> [Option<u64>; 2] {
        match &self.route.delete {
            Some(path) if !path.has_whole_key(&self.row.mapping) => self.places(),
            _ => [None; 2],
        }
    }

    /// Passes over the delete of a URL under which another row has been written meanwhile.
    fn sparing_others(&self, next: Next, owners: &Owners) -> Result<Next> {
        let is_taken =
            |place: Option<u64>| place.map_or(Ok(false), |it| owners.is_anothers(it, self.row));
        match next {
            Next::Send(Stage::DeleteOld) if is_taken(self.shared_places()[0])? => {
                self.sparing_others(self.main(), owners)
            }
            Next::Send(Stage::Delete) if is_taken(self.shared_places()[1])? => Ok(Next::End(None)),
            _ => Ok(next),
        }
    }

    /// Whether the deleted row could never have been written either.
    fn was_never_sendable(&self) -> bool {
        let Upsert::One(path) = &self.route.upsert else {
            return false;
        };
        let is_whole_row =
            self.destination.config.form.shape != Shape::Flat && !self.row.is_loaded();
        (is_whole_row || path.has_only_key(&self.row.mapping))
            && self.url(path, self.row.row().image).is_err()
    }

    fn first(&self) -> Next {
        let (Some(path), Some(before)) = (&self.route.delete, &self.row.before) else {
            return self.main();
        };
        match (self.url(path, before), self.url(path, self.row.row().image)) {
            (Ok(old), Ok(new)) if old != new => Next::Send(Stage::DeleteOld),
            (Ok(_), Err(_)) if self.row.op == Op::Delete => Next::Send(Stage::DeleteOld),
            _ => self.main(),
        }
    }

    fn main(&self) -> Next {
        Next::Send(match (self.row.op, &self.route.upsert) {
            (Op::Delete, _) if self.route.delete.is_none() => return Next::End(None),
            (Op::Delete, _) => Stage::Delete,
            (_, Upsert::One(_)) => Stage::Upsert,
            (Op::Create, _) => Stage::Create,
            // A load may well repeat a row, and a second create could make a second one.
            (Op::Read | Op::Update, _) => Stage::Update,
        })
    }

    fn after(&self, stage: Stage, reply: Reply) -> Result<Next> {
        Ok(match (stage, reply) {
            (Stage::DeleteOld, Reply::Accepted(_) | Reply::Absent(_)) => self.main(),
            (_, Reply::Accepted(_)) | (Stage::Delete, Reply::Absent(_)) => Next::End(None),
            (Stage::Create, Reply::Refused(refusal)) => Next::Send(Stage::UpdateInstead(refusal)),
            (Stage::Update, Reply::Absent(_)) => Next::Send(Stage::CreateInstead),
            (Stage::UpdateInstead(refusal), Reply::Absent(_)) | (_, Reply::Refused(refusal)) => {
                Next::End(Some(refusal))
            }
            (Stage::Upsert | Stage::Create | Stage::CreateInstead, Reply::Absent(error)) => {
                return Err(error.about(self.row));
            }
        })
    }

    fn request(&self, stage: &Stage) -> Result<Result<Request, Refusal>> {
        let Self { row, route, .. } = self;
        let is_delete = matches!(stage, Stage::Delete | Stage::DeleteOld);
        let path = match (stage, &route.upsert) {
            _ if is_delete => route.address(),
            (Stage::Create | Stage::CreateInstead, Upsert::Apart { create, .. }) => create,
            (_, Upsert::One(path) | Upsert::Apart { update: path, .. }) => path,
        };
        let old = row
            .before
            .as_deref()
            .filter(|_| matches!(stage, Stage::DeleteOld));
        let image = old.unwrap_or(row.row().image);
        let url = match self.url(path, image) {
            Ok(url) => url,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut body = Vec::new();
        if !is_delete {
            body = route
                .body(&row.mapping, image)
                .ok_or_else(|| row.undecodable())?;
        }
        // A server may remember that it has refused a key, so a parked row's next try has another.
        let numbers = [
            row.lsn,
            row.at,
            row.retries.into(),
            row.identity as i64,
            old.is_some().into(),
        ];
        let id = id_of(&[
            self.epoch.as_bytes(),
            self.destination.name.as_bytes(),
            numbers.map(i64::to_le_bytes).as_flattened(),
            path.shown.as_bytes(),
            url.path().as_bytes(),
            &body,
        ]);
        Ok(Ok(Request {
            method: path.method.clone(),
            url,
            body: body.into(),
            id,
            shown: path.shown.clone(),
            answer_bytes: ANSWER_BYTES,
        }))
    }
}
