//! Turns the log's events into pending keys and gaps. No I/O.
//!
//! Invariant: an event that is not known to be harmless is a gap in every table. An XA transaction
//! logs its rows when it is prepared, so they are named again when it commits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::horizon::{Bookmark, Position, Transaction};
use super::images::{self, Bytes, Stored, TableMap, Write};
use super::layout::Layout;
use super::statement::{Effect, Statement};
use super::writes::{Interest, RowEvent, Written};
use crate::config::TableName;
use crate::db::pending::Pending;

/// The codes of events.
mod code {
    pub(super) const QUERY: u8 = 2;
    pub(super) const ROTATE: u8 = 4;
    pub(super) const FORMAT: u8 = 15;
    pub(super) const TABLE_MAP: u8 = 19;
    pub(super) const XA_PREPARE: u8 = 38;
    pub(super) const COMPRESSED_TRANSACTION: u8 = 40;
    pub(super) const MARIADB_GTID: u8 = 162;
    pub(super) const START_ENCRYPTION: u8 = 164;
    pub(super) const HEARTBEATS: [u8; 2] = [27, 41];
    pub(super) const MYSQL_GTIDS: [u8; 3] = [33, 34, 42];
    /// A stop, a commit, what only goes with a statement, remarks, and lists of ids.
    pub(super) const HARMLESS: [u8; 16] = [
        3, 5, 9, 11, 13, 14, 16, 17, 28, 29, 35, 36, 37, 160, 161, 163,
    ];
}

/// In MariaDB's first event of a transaction.
const IS_PREPARED_XA: u8 = 64;
/// The keys that are kept for XA transactions. Beyond them, a commit is a gap.
const MOST_XA_WRITES: usize = 20_000;

pub(super) struct Event<'a> {
    pub(super) code: u8,
    /// The low bits of the offset of its end. 0 if it has no place of its own in the log.
    pub(super) end: u32,
    pub(super) data: &'a [u8],
}

type XaWrites = Vec<(Arc<Layout>, Written)>;

struct Mapped {
    interests: Vec<Interest>,
    columns: Option<Vec<Stored>>,
}

pub(super) struct Decoder {
    pending: Arc<Pending<Transaction>>,
    layouts: Vec<Arc<Layout>>,
    /// By the table's name in lower case.
    interests: BTreeMap<TableName, Vec<Interest>>,
    /// The tables of the current transaction, by their numbers.
    mapped: HashMap<usize, Arc<Mapped>>,
    /// `None` until the server has begun to send.
    reached: Option<Position>,
    file: Bookmark,
    pub(super) transaction: Transaction,
    /// A compressed transaction has come, and none of its events yet.
    is_unpacking: bool,
    /// The writes of the current transaction, if it is XA and all of them are known.
    open_xa: Option<XaWrites>,
    ending_xa: Option<String>,
    prepared: BTreeMap<String, XaWrites>,
    /// What [`MOST_XA_WRITES`] limits.
    prepared_writes: usize,
    pub(super) has_met_xa: bool,
}

fn folded(schema: &[u8], table: &[u8]) -> TableName {
    let [schema, table] = [schema, table].map(|it| String::from_utf8_lossy(it).to_lowercase());
    TableName { schema, table }
}

impl Decoder {
    pub(super) fn new(pending: Arc<Pending<Transaction>>, start: Bookmark) -> Self {
        Self {
            pending,
            layouts: Vec::new(),
            interests: BTreeMap::new(),
            mapped: HashMap::new(),
            reached: None,
            transaction: Transaction {
                number: 0,
                position: start.position,
                commits: None,
            },
            file: start,
            is_unpacking: false,
            open_xa: None,
            ending_xa: None,
            prepared: BTreeMap::new(),
            prepared_writes: 0,
            has_met_xa: false,
        }
    }

    /// The layouts hold from the next transaction on.
    pub(super) fn set_layouts(&mut self, layouts: Vec<Arc<Layout>>) {
        self.interests.clear();
        for layout in &layouts {
            let headers = layout.headers.iter().enumerate();
            let headers = headers.map(|(place, header)| (Some(place), &header.name));
            for (header, name) in headers.chain([(None, &layout.name)]) {
                let name = folded(name.schema.as_bytes(), name.table.as_bytes());
                let layout = layout.clone();
                let interest = Interest { layout, header };
                self.interests.entry(name).or_default().push(interest);
            }
        }
        self.layouts = layouts;
        self.open_xa = None;
        self.prepared.clear();
        self.prepared_writes = 0;
    }

    /// Up to where all has been noted. Ask only when no event is at hand, since the events of a
    /// compressed transaction follow its own.
    pub(super) fn settle(&mut self) -> Option<Position> {
        if std::mem::take(&mut self.is_unpacking) {
            self.gap_everywhere();
        }
        self.reached
    }

    /// The error says why the stream cannot go on.
    pub(super) fn take(&mut self, event: &Event) -> Result<(), &'static str> {
        if code::HEARTBEATS.contains(&event.code) {
            return Ok(());
        }
        if event.end != 0 {
            self.settle();
        }
        self.is_unpacking = event.code == code::COMPRESSED_TRANSACTION;
        self.advance(event)?;
        if self.understand(event).is_none() {
            self.gap_everywhere();
        }
        Ok(())
    }

    fn advance(&mut self, event: &Event) -> Result<(), &'static str> {
        const WENT_BACK: &str = "it has been reset";
        let Some(reached) = &mut self.reached else {
            self.reached = (event.code == code::FORMAT).then_some(self.file.position);
            return Ok(());
        };
        if event.code == code::ROTATE {
            let name = String::from_utf8_lossy(event.data.get(8..).unwrap_or_default());
            // The server names a file again as it begins to send it, perhaps with a checksum.
            if !name.starts_with(&self.file.name) {
                let next = Bookmark::new(&name, 4).filter(|it| it.position.file > reached.file);
                self.file = next.ok_or(WENT_BACK)?;
                *reached = self.file.position;
            }
        } else if event.end != 0 {
            // A large transaction can take a file beyond the 32 bits of an event's offset.
            match i32::try_from(event.end.wrapping_sub(reached.offset as u32)) {
                Ok(step) => reached.offset += u64::from(step.cast_unsigned()),
                Err(_) if event.code == code::START_ENCRYPTION => {}
                Err(_) => return Err(WENT_BACK),
            }
        }
        Ok(())
    }

    fn understand(&mut self, &Event { code, data, .. }: &Event) -> Option<()> {
        match code {
            code::QUERY => self.take_statement(&Statement::parse(data)?)?,
            code::TABLE_MAP => self.map_table(&TableMap::parse(data)?),
            code::XA_PREPARE => self.prepare(Bytes(data).number(1)? == 1),
            code::MARIADB_GTID => {
                self.begin();
                if data.get(12)? & IS_PREPARED_XA != 0 {
                    self.open_xa = Some(Vec::new());
                }
            }
            code::ROTATE | code::FORMAT | code::START_ENCRYPTION => {}
            code::COMPRESSED_TRANSACTION => {}
            _ if code::MYSQL_GTIDS.contains(&code) => self.begin(),
            _ if code::HARMLESS.contains(&code) => {}
            _ => self.take_rows(code, data)?,
        }
        Some(())
    }

    fn begin(&mut self) {
        self.transaction = Transaction {
            number: self.transaction.number + 1,
            position: self.reached.unwrap_or_default(),
            commits: None,
        };
        self.mapped.clear();
        self.open_xa = None;
        self.ending_xa = None;
    }

    fn map_table(&mut self, map: &TableMap) {
        let interests = self.interests.get(&folded(map.schema, map.table));
        let mapped = Mapped {
            columns: interests.and_then(|_| map.columns()),
            interests: interests.cloned().unwrap_or_default(),
        };
        self.mapped.insert(map.number, Arc::new(mapped));
    }

    fn take_rows(&mut self, code: u8, data: &[u8]) -> Option<()> {
        let write = match code {
            23 | 30 | 166 | 169 => Write::Insert,
            24 | 31 | 167 | 170 => Write::Update,
            25 | 32 | 168 | 171 => Write::Delete,
            39 => Write::PartialUpdate,
            _ => return None,
        };
        let is_compressed = code >= 166;
        let mapped = self.mapped.get(&images::table_number(data)?)?.clone();
        let event = RowEvent {
            data,
            write,
            has_header: code >= 30,
            columns: mapped.columns.as_deref().filter(|_| !is_compressed),
        };
        for interest in &mapped.interests {
            event.writes(interest, &mut |it| self.note(&interest.layout, it));
        }
        Some(())
    }

    fn take_statement(&mut self, statement: &Statement) -> Option<()> {
        match statement.effect() {
            Effect::None => {}
            Effect::Unknown => return None,
            Effect::Defines => {
                for layout in self.layouts.clone() {
                    let mut headers = layout.headers.iter();
                    if statement.may_name(&layout.name)
                        || headers.any(|header| statement.may_name(&header.name))
                    {
                        self.note(&layout, Written::Gap);
                    }
                }
            }
            Effect::XaStart => self.open_xa = Some(Vec::new()),
            Effect::XaEnd(id) => self.ending_xa = Some(id),
            Effect::XaRollback(id) => _ = self.take_prepared(&id),
            Effect::XaCommit(id) => {
                self.has_met_xa = true;
                self.transaction.commits = Some(id.as_str().into());
                for (layout, written) in self.take_prepared(&id)? {
                    self.note(&layout, written);
                }
            }
        }
        Some(())
    }

    fn prepare(&mut self, is_also_commit: bool) {
        let writes = self.open_xa.take().filter(|_| !is_also_commit);
        if let Some((id, writes)) = self.ending_xa.take().zip(writes)
            && self.prepared_writes < MOST_XA_WRITES
        {
            self.prepared_writes += writes.len() + 1;
            self.prepared.insert(id, writes);
        }
    }

    fn take_prepared(&mut self, id: &str) -> Option<XaWrites> {
        let writes = self.prepared.remove(id)?;
        self.prepared_writes -= writes.len() + 1;
        Some(writes)
    }

    fn gap_everywhere(&mut self) {
        for layout in self.layouts.clone() {
            self.note(&layout, Written::Gap);
        }
    }

    fn note(&mut self, layout: &Arc<Layout>, written: Written) {
        let (table, transaction) = (&layout.label, &self.transaction);
        match &written {
            Written::Key { texts, may_be_gone } => {
                self.pending.push(table, transaction, texts, *may_be_gone);
            }
            Written::Gap => self.pending.push_gap(table, transaction),
        }
        self.open_xa.take_if(|it| it.len() >= MOST_XA_WRITES);
        if let Some(writes) = &mut self.open_xa {
            writes.push((layout.clone(), written));
        }
    }
}
