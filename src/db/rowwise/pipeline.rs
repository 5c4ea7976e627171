//! Fetches and encodes rows on its own thread, since the driver takes as long as the diff does.
//!
//! Invariant: rows arrive in order, few are held, and a read succeeds only if both threads have.

use std::panic::resume_unwind;
use std::sync::mpsc;
use std::thread;

use super::decoder::RowDecoder;
use super::{SqlType, Visit};
use crate::error::{Kind, Result};
use crate::source::{BadRow, EachRow, Row};

const BATCH_BYTES: usize = 128 << 10;
const WAITING_BATCHES: usize = 2;

/// A [`Row`] whose key and image follow each other in a [`RowBatch`].
struct BatchedRow {
    key_length: usize,
    image_length: Result<usize, BadRow>,
    is_expected: bool,
    writer: u64,
}

struct RowBatch {
    bytes: Vec<u8>,
    entries: Vec<BatchedRow>,
}

impl RowBatch {
    fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(2 * BATCH_BYTES),
            entries: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, row: Row) {
        let Row { key, image, .. } = row;
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(image.unwrap_or_default());
        self.entries.push(BatchedRow {
            key_length: key.len(),
            image_length: image.map(<[u8]>::len),
            is_expected: row.is_expected,
            writer: row.writer,
        });
    }

    fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(&self.entries[..]) >= BATCH_BYTES
    }

    fn each(&self, visit: EachRow) -> Result<()> {
        let mut bytes = &self.bytes[..];
        let mut take = |length: usize| bytes.split_off(..length).unwrap_or_default();
        for entry in &self.entries {
            visit(Row {
                key: take(entry.key_length),
                image: entry.image_length.map(&mut take),
                is_expected: entry.is_expected,
                writer: entry.writer,
                place: 0,
            })?;
        }
        Ok(())
    }
}

/// After an error of `visit`, the session that `fetch` uses must be dropped.
pub(crate) fn read<T: SqlType>(
    mut decoder: RowDecoder<T>,
    fetch: impl FnOnce(Visit<T>) -> Result<()> + Send,
    visit: EachRow,
) -> Result<()> {
    let (sender, receiver) = mpsc::sync_channel(WAITING_BATCHES);
    let has_ended = |_| Kind::Stopped.error("the read has ended");
    let send = move |batch: RowBatch| sender.send(batch).map_err(has_ended);
    thread::scope(|scope| {
        let fetcher = scope.spawn(move || {
            let mut batch = RowBatch::new();
            fetch(&mut |values| {
                batch.push(decoder.decode(values));
                if batch.is_full() {
                    send(std::mem::replace(&mut batch, RowBatch::new()))?;
                }
                Ok(())
            })?;
            send(batch)
        });
        let visited = receiver.into_iter().try_for_each(|batch| batch.each(visit));
        visited.and(fetcher.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
