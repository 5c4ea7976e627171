//! Keeps unchanged rows out of a full comparison's sort, by scanning the mirror while the table is
//! being read.
//!
//! Invariant: each entry that the scan has passed either was met by its unchanged row, or is among
//! the candidates as [`candidate::GONE`], which its row overrules if it comes. So the diff decides
//! just as it would without.
//!
//! The prefilter needs rows that come in about the order of their keys, and otherwise gives up.

use super::diff::{MirrorRows, MirrorScan, Rules, candidate};
use super::digest::{Digest, MirrorEntry};
use super::earlier::EarlierSchemas;
use super::sort::Sorter;
use crate::error::{Kind, Result};

/// A row that is out of place must not draw the scan far forward.
const MAX_PASSED_A_ROW: usize = 4;
/// The prefilter gives up when the rows that it could not drop outnumber the others by this many.
const PATIENCE: i64 = 4096;

pub(crate) struct Prefilter<'a, M: MirrorRows> {
    mirror: &'a M,
    schemas: EarlierSchemas<'a, M>,
    scan: MirrorScan<M::Bytes>,
    next: Option<(M::Bytes, M::Bytes)>,
    /// The greatest key that was passed while the table was being read.
    frontier: Option<M::Bytes>,
    scanned: Digest,
    credit: i64,
}

impl<'a, M: MirrorRows> Prefilter<'a, M> {
    pub(crate) fn new(mirror: &'a M, rules: &'a Rules<'a>) -> Result<Self> {
        let mut scan = mirror.scan();
        Ok(Self {
            mirror,
            schemas: EarlierSchemas::new(mirror, rules),
            next: scan.next().transpose()?,
            scan,
            frontier: None,
            scanned: Digest::default(),
            credit: if rules.may_drop_unchanged() {
                PATIENCE
            } else {
                0
            },
        })
    }

    /// Whether the row is as it was published, and need not be a candidate.
    #[inline]
    pub(crate) fn drops(
        &mut self,
        key: &[u8],
        image: &[u8],
        candidates: &mut Sorter,
    ) -> Result<bool> {
        if self.credit <= 0 {
            return Ok(false);
        }
        for _ in 0..=MAX_PASSED_A_ROW {
            let Some((passed, entry)) = self.next_up_to(Some(key))? else {
                break;
            };
            let is_unchanged = *passed == *key
                && self
                    .schemas
                    .is_unchanged(MirrorEntry::parse(&entry), image)?;
            let passed = self.frontier.insert(passed);
            if is_unchanged {
                self.credit += 1;
                return Ok(true);
            }
            candidates.push(passed, [&[candidate::GONE], &[]])?;
        }
        self.credit -= 1;
        Ok(false)
    }

    pub(super) fn has_passed(&self, key: &[u8]) -> bool {
        self.frontier
            .as_deref()
            .is_some_and(|frontier| key <= frontier)
    }

    /// The next key and entry, unless that key is beyond `last`.
    #[inline]
    pub(super) fn next_up_to(
        &mut self,
        last: Option<&[u8]>,
    ) -> Result<Option<(M::Bytes, M::Bytes)>> {
        let Some((key, entry)) = self
            .next
            .take_if(|(key, _)| last.is_none_or(|last| **key <= *last))
        else {
            return Ok(None);
        };
        self.scanned
            .replace(None, Some(MirrorEntry::parse(&entry).checksum(&key)));
        self.next = self.scan.next().transpose()?;
        Ok(Some((key, entry)))
    }

    /// Call when every entry has been passed.
    pub(super) fn check_sum(&self) -> Result<()> {
        if self.scanned != self.mirror.digest() {
            return Err(Kind::Damaged.error("the mirror's rows do not add up to its checksum"));
        }
        Ok(())
    }
}
