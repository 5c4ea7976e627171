//! Reads an outbox's oldest rows, and tells the new ones from those that were published.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::capture;
use crate::capture::outbox::{MAX_ROWS, Message, OutboxHistory, ack_token};
use crate::checkpoint::outbox::{OutboxState, SentVersions, Version, stored_bytes};
use crate::config::Config;
use crate::cycle::diff::Baseline;
use crate::cycle::diff::bad_rows::BadRows;
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::kafka::topics;
use crate::observe::Phase;
use crate::plan::Outbox;
use crate::prehashed::PrehashedSet;
use crate::source::{Read, Rows, Snapshot, Stamp};

/// SQL Server may find no plan for a longer list.
const IDS_A_LIST: usize = 5000;

#[derive(Default)]
pub(crate) struct OutboxRead {
    /// The rows that were published before and are still there.
    pub(super) lingering: SentVersions,
    /// The new rows' ids, their versions in the same order, and where their images are.
    pub(crate) ids: Vec<String>,
    pub(super) versions: Vec<Version>,
    pub(super) images: Range<u64>,
    /// One for each row, new or lingering.
    pub(crate) ack_tokens: Vec<String>,
    /// By aggregate type.
    pub(super) topics: BTreeMap<String, String>,
    pub(super) cluster: String,
    /// When the outbox was read, unless it may have more rows than were taken.
    pub(super) emptied_at: Option<Stamp>,
    /// The next cycle should follow at once.
    pub(crate) backlog: bool,
    pub(crate) took: Duration,
}

/// `None` if `every` puts the outbox off.
pub(crate) fn read(
    snapshot: &mut dyn Snapshot,
    baseline: Baseline,
    outbox: &Outbox,
    spool: &mut Spool,
) -> Result<Option<OutboxRead>> {
    let started = Instant::now();
    let table = &outbox.table;
    let info = &snapshot.info().clone();
    let unread = OutboxState::default();
    let state = baseline.checkpoint.outboxes.get(&table.label);
    let state = state.unwrap_or(&unread);
    let is_early = |every| {
        state.read_at != 0
            && !capture::has_passed(state.read_at, capture::micros(every), info.clock)
    };
    if outbox.every().is_some_and(is_early) {
        return Ok(None);
    }
    baseline
        .observer
        .enter(Phase::Read, Some(&table.label), None);
    let server = &baseline.checkpoint.head.server;
    let history = OutboxHistory {
        outbox: table,
        state,
        server,
        snapshot: info,
    };
    let mut read = OutboxRead {
        images: spool.end()..spool.end(),
        ..OutboxRead::default()
    };

    // Rows that we have deleted need not be looked for, unless the server may have undone that.
    let is_same_server = server.cluster == info.cluster && server.incarnation == info.incarnation;
    let has_deleted_all = is_same_server && baseline.emptied_outboxes.contains(&table.label);
    let sought = match has_deleted_all {
        true => Vec::new(),
        false => Vec::from_iter(state.sent.keys().cloned()),
    };
    for ids in sought.chunks(IDS_A_LIST) {
        let listed = Rows::Listed(ids.to_vec());
        each_row(snapshot, baseline.config, outbox, &listed, |row| {
            if history.holds(row.message.id, row.version) {
                let id = row.message.id.to_owned();
                read.lingering.insert(id, Some(row.version));
                read.ack_tokens.push(row.ack_token);
            }
            Ok(())
        })?;
    }

    let most_bytes = topics::max_bytes(baseline.config) / 8 * 7;
    let mut bytes: usize = read.lingering.keys().map(|id| stored_bytes(id)).sum();
    let mut seen = PrehashedSet::default();
    let mut is_full = false;
    let oldest = capture::nominate(table, None, info, None).rows;
    let oldest = oldest.unwrap_or(Rows::All);
    each_row(snapshot, baseline.config, outbox, &oldest, |row| {
        let id = row.message.id;
        let aggregate_type = row.message.aggregate_type;
        if !seen.insert(xxh3_128(id.as_bytes())) {
            return Err(Kind::Fatal.error(format!(
                "two rows have the id {id}; make it the primary key"
            )));
        }
        let is_published = history.holds(id, row.version);
        if read.lingering.contains_key(id) || (is_full && !is_published) {
            return Ok(());
        }
        bytes += stored_bytes(id);
        read.ack_tokens.push(row.ack_token);
        is_full = bytes >= most_bytes || read.ack_tokens.len() >= MAX_ROWS;
        if is_published {
            read.lingering.insert(id.to_owned(), Some(row.version));
            return Ok(());
        }
        read.ids.push(id.to_owned());
        read.versions.push(row.version);
        if !read.topics.contains_key(aggregate_type) {
            read.topics
                .insert(aggregate_type.to_owned(), outbox.topic(aggregate_type));
        }
        spool.push(&[row.image])
    })?;
    read.images.end = spool.end();
    let has_more = is_full || seen.len() >= MAX_ROWS;
    Ok(Some(OutboxRead {
        cluster: info.cluster.clone(),
        emptied_at: (!has_more).then_some(info.clock),
        // Published rows that fill a whole read get one more try. They may be locked for long.
        backlog: has_more && (!read.ids.is_empty() || state.draining),
        took: started.elapsed(),
        ..read
    }))
}

struct OutboxRow<'a> {
    message: Message<'a>,
    version: Version,
    ack_token: String,
    /// What the message was cut from.
    image: &'a [u8],
}

fn each_row(
    snapshot: &mut dyn Snapshot,
    config: &Config,
    outbox: &Outbox,
    rows: &Rows,
    mut visit: impl FnMut(OutboxRow) -> Result<()>,
) -> Result<()> {
    let mut bad_rows = BadRows::of_outbox(config, outbox);
    snapshot.read(&outbox.table, Read::Messages(rows), &mut |row| {
        let image = match row.image {
            Ok(image) => image,
            Err(bad_row) => return bad_rows.unfit(bad_row, row.key).map(drop),
        };
        let message = message(outbox, image)?;
        let writer = row.writer;
        let digest = xxh3_64(outbox.table.output.value.layout.split(image).0);
        visit(OutboxRow {
            ack_token: ack_token(message.id, writer, row.place),
            message,
            version: Version { writer, digest },
            image,
        })
    })
}

pub(super) fn message<'a>(outbox: &Outbox, image: &'a [u8]) -> Result<Message<'a>> {
    let layout = &outbox.table.output.value.layout;
    Message::parse(layout, layout.split(image).0).ok_or_else(Error::changed_file)
}
