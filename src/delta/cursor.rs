//! Finds ascending keys in the mirror: by a scan where they lie close, and otherwise by look-ups.
//!
//! Invariant: a key costs at most one look-up and a few scanned rows, whatever the mirror's size.

use super::diff::{MirrorRows, MirrorScan};
use crate::error::Result;

/// A scan is tried once for this many keys.
const KEYS_A_TRIAL: u64 = 512;
/// A look-up costs about as much as scanning this many rows.
const ROWS_A_LOOK_UP: u64 = 24;
/// What a scan may pass over before it has found anything.
const FIRST_CREDIT: u64 = 8 * ROWS_A_LOOK_UP;
const MAX_CREDIT: u64 = KEYS_A_TRIAL * ROWS_A_LOOK_UP;

pub(super) struct MirrorCursor<'a, M: MirrorRows> {
    mirror: &'a M,
    keys: u64,
    scanning: Option<Scanning<M::Bytes>>,
}

struct Scanning<Bytes> {
    scan: MirrorScan<Bytes>,
    next: Option<(Bytes, Bytes)>,
    /// How many more rows the scan may pass over before look-ups would have been cheaper.
    credit: u64,
}

impl<'a, M: MirrorRows> MirrorCursor<'a, M> {
    pub(super) fn new(mirror: &'a M) -> Self {
        Self {
            mirror,
            keys: 0,
            scanning: None,
        }
    }

    #[inline]
    pub(super) fn get(&mut self, key: &[u8]) -> Result<Option<M::Bytes>> {
        self.keys += 1;
        if self.scanning.is_none() && self.keys.is_multiple_of(KEYS_A_TRIAL) {
            let mut scan = self.mirror.scan_from(key);
            self.scanning = Some(Scanning {
                next: scan.next().transpose()?,
                scan,
                credit: FIRST_CREDIT,
            });
        }
        let Some(Scanning { scan, next, credit }) = &mut self.scanning else {
            return self.mirror.get(key);
        };
        *credit = MAX_CREDIT.min(*credit + ROWS_A_LOOK_UP);
        while let Some((found, entry)) = next.take_if(|(found, _)| **found <= *key) {
            *next = scan.next().transpose()?;
            if *found == *key {
                return Ok(Some(entry));
            }
            *credit -= 1;
            if *credit == 0 {
                self.scanning = None;
                return self.mirror.get(key);
            }
        }
        Ok(None)
    }
}
