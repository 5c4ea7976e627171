//! Reads each row that the topics have, or have deleted, back from an API.
//!
//! An API has no snapshot. So the topics are folded to the subscriber's position, and a key that has
//! had an event since is in flight.
//!
//! Invariant: it only reads, both the API and the position.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::client::{Client, Reply, Request};
use super::destination::Destination;
use super::route::Route;
use super::store::stored_position;
use crate::apply::feed::{Feed, Folded, Unapplied};
use crate::apply::mutation::identity;
use crate::apply::position::Position;
use crate::apply::published::table_names;
use crate::apply::request::{self, unpublished};
use crate::config::{TableName, TablePattern};
use crate::error::{Error, Kind, Result};
use crate::event::wire::row_of_key;
use crate::observe::{Observer, Phase};
use crate::stop;
use crate::target::{Contents, EventRow, TableMapping};

const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// A running `apply` stores its position within about this time.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);
/// What an answer may have beyond twice the row.
const SPARE_ANSWER_BYTES: usize = 1 << 20;
/// The memory for rows that differ. Further ones are only counted.
const SUSPECT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) missing: u64,
    pub(crate) extra: u64,
    pub(crate) differing: u64,
}

pub(crate) enum Finding {
    Missing,
    Extra,
    /// In these fields.
    Differing(Vec<String>),
}

pub(crate) struct TableFindings {
    pub(crate) table: TableName,
    pub(crate) topic: String,
    pub(crate) rows: u64,
    pub(crate) in_flight: u64,
    /// Each with its key as JSON.
    pub(crate) findings: Vec<(String, Finding)>,
    /// The rows beyond those. Any that are in flight count too.
    pub(crate) unlisted: Tally,
}

pub(crate) struct Reconciled {
    pub(crate) tables: Vec<TableFindings>,
    /// The chosen tables whose routes have no `get`.
    pub(crate) unread: Vec<String>,
    /// The subscriber lacks cycles that had ended when this began.
    pub(crate) is_behind: bool,
    pub(crate) has_parked_rows: bool,
}

pub(crate) fn reconcile(
    destination: Destination,
    asked: &request::Request,
    wait: Option<Duration>,
    observer: &Arc<Observer>,
) -> Result<Reconciled> {
    let destination = Rc::new(destination);
    let routes = &destination.config.routes;
    let mut feed = Feed::new(&destination.config, destination.pace.timeout, observer)?;
    feed.read_checkpoint()?;
    let (position, is_behind) = await_subscriber(&destination, &mut feed, wait)?;
    let choice = feed.resolve(asked, &position.choice)?.or(&position.choice);
    feed.mappings.choice = choice.clone();
    let route_of = |table: &TableName| {
        routes
            .iter()
            .find(|it| it.table == *table && choice.takes(table))
    };
    let is_read = |table: &TableName| route_of(table).is_some_and(|it| it.get.is_some());
    let published = table_names(&feed.checkpoint);
    check_readable(&asked.choice.tables, &published, &is_read)?;
    let folded = if is_behind {
        Folded::latest(&mut feed, position.clone(), &is_read)?
    } else {
        feed.read_checkpoint()?;
        Folded::up_to(&mut feed, position.clone(), &is_read)?
    };

    let tables = folded.tables(observer);
    let mut reader = Reader {
        client: Client::new(&destination, observer)?,
        destination: &destination,
        tables: Vec::new(),
        open: HashMap::new(),
        asked: 0,
        suspects: Suspects::default(),
    };
    for mapping in tables.iter().map(Contents::mapping) {
        if let Some(config) = route_of(&mapping.source) {
            Route::check(config, mapping)?;
            reader.tables.push((mapping, Route::new(config, mapping)));
        }
    }
    for (place, table) in tables.iter().enumerate() {
        observer.enter(Phase::Diff, Some(&table.mapping().source.to_string()), None);
        table.each_chunk(&mut |rows| {
            rows.iter()
                .try_for_each(|row| reader.expect_row(place, *row))
        })?;
    }
    folded.each_deleted(&mut feed, &mut |place, _, key| {
        reader.expect_none(place, key)
    })?;
    while reader.client.open() > 0 {
        reader.take_answer()?;
    }

    let mut found = Vec::new();
    for (place, (table, (_, digest))) in tables.iter().zip(folded.digests()?).enumerate() {
        found.push(TableFindings {
            table: table.mapping().source.clone(),
            topic: table.topic.to_owned(),
            rows: digest.rows,
            in_flight: 0,
            findings: Vec::new(),
            unlisted: reader.suspects.unlisted.remove(&place).unwrap_or_default(),
        });
    }
    let mut suspects = reader.suspects.listed;
    suspects.sort_by(|a, b| (a.table, &a.key).cmp(&(b.table, &b.key)));
    suspects.dedup_by(|a, b| (a.table, &a.key) == (b.table, &b.key));
    let row_of = |it: &Suspect| identity(tables[it.table].mapping(), &it.key);
    let changed = changed_since(
        &mut feed,
        &folded.position,
        suspects.iter().map(row_of).collect(),
    )?;
    for suspect in suspects {
        let table = &mut found[suspect.table];
        if changed.contains(&row_of(&suspect)) {
            table.in_flight += 1;
        } else {
            let key = tables[suspect.table].mapping().show_key(&suspect.key);
            table.findings.push((key, suspect.finding));
        }
    }
    let unread = published
        .iter()
        .filter(|it| route_of(it).is_some() && !is_read(it));
    Ok(Reconciled {
        tables: found,
        unread: unread.map(ToString::to_string).collect(),
        is_behind,
        has_parked_rows: !position.parked.is_empty(),
    })
}

fn check_readable(
    patterns: &[TablePattern],
    published: &[TableName],
    is_read: &dyn Fn(&TableName) -> bool,
) -> Result<()> {
    let no_get = |what: &dyn std::fmt::Display| {
        Kind::Config.error(format!(
            "{what} has no [[route]] with `get`, so nothing can be read back; add one, as in \
             get = \"GET /orders/{{id}}\""
        ))
    };
    for pattern in patterns {
        if !published.iter().any(|table| pattern.matches(table)) {
            return Err(Kind::Config.error(unpublished(pattern, published.iter(), "--table")));
        }
        if !published
            .iter()
            .any(|table| pattern.matches(table) && is_read(table))
        {
            return Err(no_get(pattern));
        }
    }
    if !published.iter().any(is_read) {
        return Err(no_get(&"each published table"));
    }
    Ok(())
}

/// Gives the subscriber's position, and whether it is still behind. Without `wait`, it waits up to
/// the timeout, and only while the position moves.
fn await_subscriber(
    destination: &Destination,
    feed: &mut Feed,
    wait: Option<Duration>,
) -> Result<(Position, bool)> {
    let wanted_lsn = feed.last_ended_lsn();
    let connector = feed.describe_own_topics()?.remove(&feed.names.state);
    let began = Instant::now();
    let (mut last, mut moved_at) = (None, began);
    loop {
        let Some(position) = stored_position(destination)? else {
            return Ok((Position::default(), true));
        };
        let is_current = connector
            .as_ref()
            .is_some_and(|it| it.id == position.connector)
            && position.lsn >= wanted_lsn
            && position.unloaded.is_empty()
            && position.sending.is_none();
        let progress = (position.lsn, position.sending.clone());
        if last.replace(progress.clone()) != Some(progress) {
            moved_at = Instant::now();
        }
        let is_deserted = wait.is_none() && moved_at.elapsed() >= SIGN_OF_LIFE;
        if is_current || is_deserted || began.elapsed() >= wait.unwrap_or(destination.pace.timeout)
        {
            return Ok((position, !is_current));
        }
        stop::sleep(LOOK_AGAIN)?;
    }
}

/// Those of the rows that have had an event since the position.
fn changed_since(feed: &mut Feed, position: &Position, rows: HashSet<u64>) -> Result<HashSet<u64>> {
    let mut changed = HashSet::new();
    if !rows.is_empty()
        && let Unapplied::Cycles(mut backlog) = feed.since(position)?
    {
        let (cycles, mut events) = backlog.in_order()?;
        for lsn in cycles.iter().flat_map(|it| it.first_lsn..=it.last_lsn) {
            let event = events.take(lsn)?;
            changed.extend(rows.get(&identity(&feed.mappings[event.mapping], event.body.key)));
        }
    }
    Ok(changed)
}

struct Suspect {
    table: usize,
    key: Vec<u8>,
    finding: Finding,
}

#[derive(Default)]
struct Suspects {
    listed: Vec<Suspect>,
    bytes: usize,
    /// By the place of their table.
    unlisted: HashMap<usize, Tally>,
}

impl Suspects {
    fn push(&mut self, suspect: Suspect) {
        if self.bytes >= SUSPECT_BYTES {
            let tally = self.unlisted.entry(suspect.table).or_default();
            match suspect.finding {
                Finding::Missing => tally.missing += 1,
                Finding::Extra => tally.extra += 1,
                Finding::Differing(_) => tally.differing += 1,
            }
            return;
        }
        self.bytes += size_of::<Suspect>() + suspect.key.len();
        if let Finding::Differing(fields) = &suspect.finding {
            self.bytes += fields
                .iter()
                .map(|it| size_of::<String>() + it.len())
                .sum::<usize>();
        }
        self.listed.push(suspect);
    }
}

/// A row that has been asked for.
struct Question {
    table: usize,
    key: Vec<u8>,
    /// The body that was sent for it, or `None` if it was deleted.
    body: Option<Vec<u8>>,
}

struct Reader<'a> {
    client: Client,
    destination: &'a Destination,
    tables: Vec<(&'a TableMapping, Route)>,
    open: HashMap<usize, Question>,
    asked: usize,
    suspects: Suspects,
}

impl Reader<'_> {
    fn expect_row(&mut self, table: usize, row: EventRow) -> Result<()> {
        let (mapping, route) = &self.tables[table];
        let body = route
            .body(mapping, row.image)
            .ok_or_else(Error::changed_file)?;
        self.ask(table, row, Some(body))
    }

    fn expect_none(&mut self, table: usize, key: &[u8]) -> Result<()> {
        let (mapping, route) = &self.tables[table];
        let mut image = Vec::new();
        // A path without the whole key may by now name another row.
        let names_key = route
            .get
            .as_ref()
            .is_some_and(|it| it.has_whole_key(mapping));
        if route.delete.is_none()
            || !names_key
            || row_of_key(&mut image, &mapping.row, &mapping.key, key).is_none()
        {
            return Ok(());
        }
        let row = EventRow {
            key,
            image: &image,
            replaces: None,
        };
        self.ask(table, row, None)
    }

    fn ask(&mut self, table: usize, row: EventRow, body: Option<Vec<u8>>) -> Result<()> {
        while !self.client.has_room() {
            self.take_answer()?;
        }
        let (mapping, route) = &self.tables[table];
        let Some(path) = &route.get else {
            return Ok(());
        };
        let key = row.key.to_vec();
        let Ok(url) = path.url(&self.destination.url, mapping, row) else {
            if body.is_some() {
                self.suspects.push(Suspect {
                    table,
                    key,
                    finding: Finding::Missing,
                });
            }
            return Ok(());
        };
        let request = Request {
            method: path.method.clone(),
            url,
            body: Bytes::new(),
            id: String::new(),
            shown: path.shown.clone(),
            answer_bytes: SPARE_ANSWER_BYTES + 2 * body.as_ref().map_or(0, Vec::len),
        };
        self.asked += 1;
        self.open.insert(self.asked, Question { table, key, body });
        self.client.start(self.asked, request)
    }

    fn take_answer(&mut self) -> Result<()> {
        let (tag, reply) = self.client.next(&mut || Ok(()))?;
        let Some(Question { table, key, body }) = self.open.remove(&tag) else {
            return Ok(());
        };
        let unreadable = |cause: &str| {
            let mapping = self.tables[table].0;
            Kind::Fatal.error(format!(
                "table {}, key {}: {cause}; correct the route's `get`",
                mapping.source,
                mapping.show_key(&key)
            ))
        };
        let finding = match (reply, body) {
            (Reply::Absent(_), None) => return Ok(()),
            (Reply::Absent(_), Some(_)) => Finding::Missing,
            (Reply::Refused(refusal), _) => return Err(unreadable(&refusal.cause)),
            (Reply::Accepted(_), None) => Finding::Extra,
            (Reply::Accepted(answer), Some(body)) => {
                let object = |json: &[u8]| serde_json::from_slice::<Map<String, Value>>(json).ok();
                let Some((ours, theirs)) = object(&body).zip(answer.as_deref().and_then(object))
                else {
                    return Err(unreadable(
                        "the answer is no JSON object, or is far larger than the row",
                    ));
                };
                let is_kept =
                    |name: &String| is_same(&ours[name], theirs.get(name).unwrap_or(&Value::Null));
                let fields = Vec::from_iter(ours.keys().filter(|name| !is_kept(name)).cloned());
                if fields.is_empty() {
                    return Ok(());
                }
                Finding::Differing(fields)
            }
        };
        self.suspects.push(Suspect {
            table,
            key,
            finding,
        });
        Ok(())
    }
}

/// An API may give a decimal back as a number, and an instant in another zone.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    let digits = |text: &str| match text.contains('.') && !text.contains(['e', 'E']) {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    match (ours, theirs) {
        _ if ours == theirs => true,
        (Value::Number(a), Value::Number(b)) => digits(&a.to_string()) == digits(&b.to_string()),
        (Value::String(text), Value::Number(number))
        | (Value::Number(number), Value::String(text)) => {
            digits(text) == digits(&number.to_string())
        }
        (Value::String(a), Value::String(b)) => {
            let [a, b] = [a, b].map(|text| text.parse::<jiff::Timestamp>().ok());
            a.is_some() && a == b
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && std::iter::zip(a, b).all(|(a, b)| is_same(a, b))
        }
        _ => false,
    }
}
