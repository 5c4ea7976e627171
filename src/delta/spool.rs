//! An append-only list of records that moves to a temporary file once it outgrows its buffer.
//!
//! The file has no name, so a crash leaves nothing behind, and a small cycle touches no disk.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::stop;

const WRITE_BUFFER: usize = 512 * 1024;
const READ_BUFFER: usize = 128 * 1024;
const LENGTH_BYTES: usize = 4;

pub(crate) struct Spool {
    directory: PathBuf,
    file: Option<File>,
    on_disk: u64,
    tail: Vec<u8>,
}

impl Spool {
    pub(crate) fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            file: None,
            on_disk: 0,
            tail: Vec::new(),
        }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// The place of the next record.
    pub(crate) fn end(&self) -> u64 {
        self.on_disk + self.tail.len() as u64
    }

    /// Appends one record, made of these parts.
    #[inline]
    pub(crate) fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let length =
            u32::try_from(length).map_err(|_| Error::storage("a row is larger than 4 GB"))?;
        self.tail.extend_from_slice(&length.to_le_bytes());
        for part in parts {
            self.tail.extend_from_slice(part);
        }
        if self.tail.len() >= WRITE_BUFFER {
            self.flush().map_err(Error::storage)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.directory)?),
        };
        file.write_all_at(&self.tail, self.on_disk)?;
        self.on_disk += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }

    fn read_exact(&self, place: u64, out: &mut [u8]) -> Result<()> {
        let on_disk = self.on_disk.saturating_sub(place).min(out.len() as u64);
        let (from_file, from_tail) = out.split_at_mut(on_disk as usize);
        if let Some(file) = &self.file {
            file.read_exact_at(from_file, place)
                .map_err(Error::storage)?;
        }
        let start = place.saturating_sub(self.on_disk) as usize;
        from_tail.copy_from_slice(&self.tail[start..start + from_tail.len()]);
        Ok(())
    }

    pub(crate) fn record_at<'a>(&self, place: u64, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let mut length = [0; LENGTH_BYTES];
        self.read_exact(place, &mut length)?;
        buffer.resize(u32::from_le_bytes(length) as usize, 0);
        self.read_exact(place + LENGTH_BYTES as u64, buffer)?;
        Ok(buffer)
    }

    pub(crate) fn reader(&self, range: Range<u64>) -> SpoolReader<'_> {
        SpoolReader {
            spool: self,
            unread: range,
            buffer: Vec::new(),
            record: 0..0,
        }
    }

    /// Visits the records in a range, each with its place.
    pub(crate) fn each(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut reader = self.reader(range);
        while reader.advance()? {
            visit(reader.place(), reader.record())?;
        }
        Ok(())
    }
}

pub(crate) struct SpoolReader<'a> {
    spool: &'a Spool,
    unread: Range<u64>,
    buffer: Vec<u8>,
    record: Range<usize>,
}

impl SpoolReader<'_> {
    /// Moves to the next record, if there is one.
    #[inline]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        loop {
            let rest = &self.buffer[self.record.end..];
            let length = rest.first_chunk().copied().map_or(0, u32::from_le_bytes);
            let needed = LENGTH_BYTES + length as usize;
            if needed <= rest.len() {
                self.record = self.record.end + LENGTH_BYTES..self.record.end + needed;
                return Ok(true);
            }
            if self.unread.is_empty() {
                return Ok(false);
            }
            self.refill(needed)?;
        }
    }

    fn refill(&mut self, needed: usize) -> Result<()> {
        stop::check()?;
        let kept = self.buffer.len() - self.record.end;
        let more =
            (self.unread.end - self.unread.start).min((needed.max(READ_BUFFER) - kept) as u64);
        self.buffer.copy_within(self.record.end.., 0);
        self.buffer.resize(kept + more as usize, 0);
        self.spool
            .read_exact(self.unread.start, &mut self.buffer[kept..])?;
        self.unread.start += more;
        self.record = 0..0;
        Ok(())
    }

    #[inline]
    pub(crate) fn place(&self) -> u64 {
        self.next_place() - (LENGTH_BYTES + self.record.len()) as u64
    }

    #[inline]
    pub(crate) fn next_place(&self) -> u64 {
        self.unread.start - (self.buffer.len() - self.record.end) as u64
    }

    #[inline]
    pub(crate) fn record(&self) -> &[u8] {
        &self.buffer[self.record.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_from_file_and_buffer() {
        let mut random = fastrand::Rng::with_seed(5);
        let records: Vec<_> = (0..300u32)
            .map(|n| vec![n as u8; random.usize(0..300_000) >> random.u32(0..20)])
            .collect();
        let mut spool = Spool::new(&std::env::temp_dir());
        records
            .iter()
            .for_each(|record| spool.push(&[record]).unwrap());
        assert!(spool.on_disk > 0 && !spool.tail.is_empty());

        let mut seen = Vec::new();
        let visit = |place, record: &[u8]| {
            assert_eq!(spool.record_at(place, &mut Vec::new())?, record);
            seen.push(record.to_vec());
            Ok(())
        };
        spool.each(0..spool.end(), visit).unwrap();
        assert!(seen == records);
    }
}
