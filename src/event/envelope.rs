//! Writes and reads Debezium's envelope around two row images.
//!
//! Nearly all of an envelope is the same for every event of a table in a cycle, so those parts are
//! encoded once. The order of fields is that of [`super::schema::envelope`] and
//! `schemas/source*.avsc`.

use super::avro::{self, NULL, PRESENT, SchemaId, put_bytes, put_long, put_some_long};
use super::avro::{take_bytes, take_long, take_presence};
use super::layout::Layout;
use super::source_block::{LOG_FILE, SourceBlock, as_log_sequence, from_log_sequence};
use crate::config::TableName;

/// The most that framing, envelope, headers and Kafka's own fields add to key and images.
pub(crate) const OVERHEAD: usize = 1024;

/// The rest of `source`. SQL Server's is an `event_serial_no` of 1. PostgreSQL's `xmin`, `origin`
/// and `origin_lsn` are null, and have the same bytes as MySQL's `row` of 0 with its null `thread`
/// and `query`.
fn after_lsn(block: SourceBlock) -> &'static [u8] {
    if block == SourceBlock::SqlServer {
        &[PRESENT, 2]
    } else {
        &[NULL; 3]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Op {
    /// A row of an initial load or a resync.
    Read = b'r',
    Create = b'c',
    Update = b'u',
    Delete = b'd',
}

impl Op {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Read, Self::Create, Self::Update, Self::Delete]
            .into_iter()
            .find(|op| *op as u8 == byte)
    }
}

/// What all events of a cycle share.
pub(crate) struct CycleFacts<'a> {
    pub(crate) connector: &'a str,
    /// Debezium's name for the kind of database, such as `postgresql`.
    pub(crate) database_kind: &'a str,
    pub(crate) database: &'a str,
    pub(crate) cycle_number: i64,
    pub(crate) cycle_id: &'a str,
    /// The database's clock at the snapshot, and ours now, in microseconds.
    pub(crate) read_at: i64,
    pub(crate) published_at: i64,
}

/// An event's place in the connector's life, in its cycle, and among its table's events there.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Numbers {
    pub(crate) lsn: i64,
    pub(crate) total_order: i64,
    pub(crate) table_order: i64,
}

pub(crate) struct EnvelopeWriter {
    schema: SchemaId,
    block: SourceBlock,
    before_snapshot_flag: Vec<u8>,
    before_lsn: Vec<u8>,
    before_order: Vec<u8>,
    after_op: Vec<u8>,
}

impl EnvelopeWriter {
    pub(crate) fn new(
        schema: SchemaId,
        block: SourceBlock,
        table: &TableName,
        cycle: &CycleFacts,
    ) -> Self {
        let mut before_snapshot_flag = Vec::new();
        let version = env!("CARGO_PKG_VERSION");
        for text in [version, cycle.database_kind, cycle.connector] {
            put_bytes(&mut before_snapshot_flag, text.as_bytes());
        }
        put_long(&mut before_snapshot_flag, cycle.read_at / 1000);
        put_long(&mut before_snapshot_flag, 0); // `snapshot` is ["string", "null"]

        let mut before_lsn = Vec::new();
        let database = block.database(cycle.database, table);
        put_bytes(&mut before_lsn, database.as_bytes());
        before_lsn.push(NULL); // sequence
        put_some_long(&mut before_lsn, cycle.read_at);
        put_some_long(&mut before_lsn, cycle.read_at.saturating_mul(1000));
        if matches!(block, SourceBlock::MySql | SourceBlock::MariaDb) {
            before_lsn.push(PRESENT);
            put_bytes(&mut before_lsn, table.table.as_bytes());
            put_long(&mut before_lsn, 0); // server_id
            before_lsn.push(NULL); // gtid
            put_bytes(&mut before_lsn, LOG_FILE.as_bytes());
        } else {
            put_bytes(&mut before_lsn, table.schema.as_bytes());
            put_bytes(&mut before_lsn, table.table.as_bytes());
        }
        if block == SourceBlock::Usual {
            put_some_long(&mut before_lsn, cycle.cycle_number); // txId
            before_lsn.push(PRESENT);
        }

        let mut before_order = [after_lsn(block), &[PRESENT]].concat(); // then `transaction`
        put_bytes(&mut before_order, cycle.cycle_id.as_bytes());

        let mut after_op = Vec::new();
        let at = cycle.published_at;
        for time in [at / 1000, at, at.saturating_mul(1000)] {
            put_some_long(&mut after_op, time);
        }
        Self {
            schema,
            block,
            before_snapshot_flag,
            before_lsn,
            before_order,
            after_op,
        }
    }

    pub(crate) fn write(
        &self,
        out: &mut Vec<u8>,
        op: Op,
        images: [Option<&[u8]>; 2],
        numbers: Numbers,
    ) {
        avro::frame(out, self.schema);
        for image in images {
            out.push(if image.is_some() { PRESENT } else { NULL });
            out.extend_from_slice(image.unwrap_or_default());
        }
        out.extend_from_slice(&self.before_snapshot_flag);
        put_bytes(out, if op == Op::Read { b"true" } else { b"false" });
        out.extend_from_slice(&self.before_lsn);
        if self.block == SourceBlock::SqlServer {
            let text = as_log_sequence(numbers.lsn);
            for _change_and_commit in 0..2 {
                out.push(PRESENT);
                put_bytes(out, text.as_bytes());
            }
        } else {
            put_long(out, numbers.lsn);
        }
        out.extend_from_slice(&self.before_order);
        put_long(out, numbers.total_order);
        put_long(out, numbers.table_order);
        put_bytes(out, &[op as u8]);
        out.extend_from_slice(&self.after_op);
    }
}

/// Cuts `before` and `after` off the front of an unframed envelope.
pub(crate) fn take_images<'a>(
    layout: &Layout,
    datum: &mut &'a [u8],
) -> Option<[Option<&'a [u8]>; 2]> {
    let mut image = || {
        if take_presence(datum)? {
            layout.take(datum).map(Some)
        } else {
            Some(None)
        }
    };
    Some([image()?, image()?])
}

/// What a record says in every form, with its rows as they are written there.
pub(crate) struct RecordContents<'a> {
    pub(crate) op: Op,
    pub(crate) lsn: i64,
    /// The database's clock at the snapshot, in microseconds.
    pub(crate) read_at: i64,
    pub(crate) before: Option<&'a [u8]>,
    pub(crate) after: Option<&'a [u8]>,
}

pub(crate) struct Envelope<'a> {
    pub(crate) contents: RecordContents<'a>,
    pub(crate) schema: &'a [u8],
    pub(crate) table: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Reads an unframed envelope. `None` if it is not one that [`EnvelopeWriter`] has written.
    #[inline]
    pub(crate) fn read(layout: &Layout, mut datum: &'a [u8]) -> Option<Self> {
        let input = &mut datum;
        let [before, after] = take_images(layout, input)?;
        let null = |input: &mut &[u8]| (!take_presence(input)?).then_some(());
        let present = |input: &mut &[u8]| take_presence(input)?.then_some(());
        let long = |input: &mut &[u8]| present(input).and_then(|()| take_long(input));
        let text = |input: &mut &'a [u8]| present(input).and_then(|()| take_bytes(input));

        let _version = take_bytes(input)?;
        let _connector = take_bytes(input)?;
        let _name = take_bytes(input)?;
        let _ts_ms = take_long(input)?;
        let _branch = take_long(input)?;
        let _snapshot = take_bytes(input)?;
        let database = take_bytes(input)?;
        null(input)?; // sequence
        let read_at = long(input)?;
        let _ts_ns = long(input)?;
        let (schema, table, lsn) = match layout.source_block {
            SourceBlock::Usual => {
                let schema = take_bytes(input)?;
                let table = take_bytes(input)?;
                let _tx_id = long(input)?;
                (schema, table, long(input)?)
            }
            SourceBlock::MySql | SourceBlock::MariaDb => {
                let table = text(input)?;
                let _server_id = take_long(input)?;
                null(input)?; // gtid
                let _file = take_bytes(input)?;
                (database, table, take_long(input)?)
            }
            SourceBlock::SqlServer => {
                let schema = take_bytes(input)?;
                let table = take_bytes(input)?;
                let _change_lsn = text(input)?;
                let commit_lsn = str::from_utf8(text(input)?).ok()?;
                (schema, table, from_log_sequence(commit_lsn)?)
            }
        };
        *input = input.strip_prefix(after_lsn(layout.source_block))?;
        present(input)?;
        let _cycle = take_bytes(input)?;
        let _total_order = take_long(input)?;
        let _table_order = take_long(input)?;
        let op = Op::from_byte(*take_bytes(input)?.first()?)?;
        let contents = RecordContents {
            op,
            lsn,
            read_at,
            before,
            after,
        };
        Some(Self {
            contents,
            schema,
            table,
        })
    }
}
