//! Method `flag`: the rows whose flag says pending.
//!
//! Invariant: a flag is set only after Kafka has committed, and only on the very version of the row that was
//! read. A row that was written or locked since stays pending. The flag is not published, so setting it is no event.

use super::Own;
use crate::source::Rows;

pub(super) fn nominate() -> Own {
    Own::Sees(Some(Rows::Pending))
}
