//! A part of a document, or why it cannot be had, in a temporary file. Pure.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::avro::{put_bytes, put_long, take_long};
use crate::event::row::Fault;
use crate::event::unfit::Unfit;
use crate::source::BadRow;

/// Bytes in Avro. None at all stand for NULL.
pub(super) type Content<'a> = Result<&'a [u8], Flaw>;

/// What makes a bad row of every document that holds the part.
#[derive(Clone, Copy)]
pub(super) struct Flaw {
    pub(super) is_too_large: bool,
    /// Of the part's record.
    pub(super) field: usize,
    /// Tells one version of the part from the next.
    pub(super) digest: u64,
}

impl Flaw {
    pub(super) fn too_large(field: usize, bytes: &[u8]) -> Self {
        Self {
            is_too_large: true,
            field,
            digest: xxh3_64_with_seed(bytes, 0),
        }
    }

    /// The flaw of a part that goes on with `more`.
    pub(super) fn and(self, more: Content) -> Self {
        let digest = match more {
            Ok(bytes) => xxh3_64_with_seed(bytes, self.digest),
            Err(flaw) => xxh3_64_with_seed(&flaw.digest.to_le_bytes(), self.digest),
        };
        Self { digest, ..self }
    }

    pub(super) fn as_bad_row(self) -> BadRow {
        let cause = if self.is_too_large {
            Unfit::TooLarge
        } else {
            Unfit::Member
        };
        let fault = Fault::Unfit {
            field: self.field,
            cause,
            keyed: true,
        };
        BadRow {
            fault,
            digest: self.digest,
        }
    }
}

/// A flaw has a negative number in place of the length.
#[inline]
pub(super) fn put(out: &mut Vec<u8>, content: Content) {
    match content {
        Ok(bytes) => put_bytes(out, bytes),
        Err(flaw) => {
            put_long(out, -1 - i64::from(flaw.is_too_large));
            put_long(out, flaw.field as i64);
            put_long(out, flaw.digest as i64);
        }
    }
}

#[inline]
pub(super) fn take<'a>(input: &mut &'a [u8]) -> Option<Content<'a>> {
    Some(match take_long(input)? {
        length @ 0.. => Ok(input.split_off(..length as usize)?),
        kind => Err(Flaw {
            is_too_large: kind == -2,
            field: take_long(input)? as usize,
            digest: take_long(input)? as u64,
        }),
    })
}
