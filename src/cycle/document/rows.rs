//! A member's rows, kept in a temporary file while the members within it are read.

use super::content::{self, Content, Flaw};
use crate::cycle::diff::Baseline;
use crate::delta::spool::Spool;
use crate::error::{Error, Kind, Result};
use crate::event::avro::{put_bytes, take_bytes};
use crate::event::row::Fault;
use crate::event::unfit::Unfit;
use crate::observe::Observer;
use crate::plan::document::Member;
use crate::source::{BadRow, Row};

/// The health checks hear of progress after so many.
const ROWS_A_STEP: u64 = 1024;

pub(super) struct MemberRows<'a> {
    observer: &'a Observer,
    spool: Spool,
    pub(super) count: u64,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) struct MemberRow<'a> {
    /// The reader's sort key, which begins with the member's link.
    pub(super) key: &'a [u8],
    pub(super) image: Content<'a>,
    /// The contents that have been joined to it so far.
    pub(super) joined: &'a [u8],
    /// All of that.
    pub(super) record: &'a [u8],
}

impl<'a> MemberRow<'a> {
    #[inline]
    pub(super) fn parse(record: &'a [u8]) -> Result<Self> {
        let mut rest = record;
        let mut parse = || Some((take_bytes(&mut rest)?, content::take(&mut rest)?));
        let (key, image) = parse().ok_or_else(Error::changed_file)?;
        Ok(Self {
            key,
            image,
            joined: rest,
            record,
        })
    }
}

impl<'a> MemberRows<'a> {
    pub(super) fn new(baseline: Baseline<'a>) -> Self {
        Self {
            observer: baseline.observer,
            spool: Spool::new(baseline.spill),
            count: 0,
            buffer: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, member: &Member, row: Row) -> Result<()> {
        let image = match row.image {
            Ok(image) => Ok(image),
            Err(bad_row) => match flaw(member, bad_row)? {
                Some(flaw) => Err(flaw),
                None => return Ok(()),
            },
        };
        self.buffer.clear();
        put_bytes(&mut self.buffer, row.key);
        content::put(&mut self.buffer, image);
        self.append(&[])
    }

    /// Adds a row of other [`MemberRows`], with one more content.
    #[inline]
    pub(super) fn push_joined(&mut self, record: &[u8], more: Content) -> Result<()> {
        self.buffer.clear();
        content::put(&mut self.buffer, more);
        self.append(record)
    }

    #[inline]
    fn append(&mut self, before_buffer: &[u8]) -> Result<()> {
        self.count += 1;
        if self.count.is_multiple_of(ROWS_A_STEP) {
            self.observer.made_progress();
        }
        self.spool.push(&[before_buffer, &self.buffer])
    }

    #[inline]
    pub(super) fn each(&self, mut visit: impl FnMut(MemberRow) -> Result<()>) -> Result<()> {
        let all = 0..self.spool.end();
        self.spool
            .each(all, |_, record| visit(MemberRow::parse(record)?))
    }
}

/// `None` for a row that is in no document.
fn flaw(member: &Member, BadRow { fault, digest }: BadRow) -> Result<Option<Flaw>> {
    match fault {
        // The table's own read refuses a NULL in its key, so this one is in the link.
        Fault::NullKey { .. } => Ok(None),
        Fault::Unfit {
            field,
            cause,
            keyed: true,
        } => Ok(Some(Flaw {
            is_too_large: cause == Unfit::TooLarge,
            field: member
                .embedded
                .iter()
                .position(|it| *it == field)
                .unwrap_or(0),
            digest,
        })),
        Fault::Unfit { .. } | Fault::LongKey => Err(Kind::Fatal.error(format!(
            "a row of {} has a key or a reference that cannot be published, so nothing tells \
             which document would lack it; correct the row, or list the column in `as_text`",
            member.reader.name
        ))),
    }
}
