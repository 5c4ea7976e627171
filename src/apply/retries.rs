//! When, and with which checks, refused rows are tried again. Pure.

use std::time::Duration;

use super::refusals::OnRefused;
use crate::error::{Error, Kind};
use crate::target::Refusal;

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a try is this many times as long, so that cycles keep most of the time.
const PAUSE_FACTOR: u32 = 10;

pub(super) fn pause_after(attempt: Duration) -> Duration {
    LEAST_PAUSE.max(attempt * PAUSE_FACTOR)
}

/// How a transaction learns that the sink refuses a row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Checking {
    /// Some checks wait for the commit, which lets more through, but then names no row.
    #[default]
    AtCommit,
    EachWrite,
}

/// The sink has refused a transaction as a whole.
pub(super) struct RefusedCommit {
    pub(super) refusal: Refusal,
    pub(super) lsn: i64,
}

impl RefusedCommit {
    pub(super) fn into_error(self) -> Error {
        self.refusal
            .into_error(format!("the cycle that ends at source.lsn {}", self.lsn))
    }

    /// Where rows are parked, the work is done again in the way that finds the refused ones.
    pub(super) fn retried_with(self, checking: &mut Checking, policy: OnRefused) -> Error {
        if policy == OnRefused::Stop || *checking == Checking::EachWrite {
            return self.into_error();
        }
        *checking = Checking::EachWrite;
        Kind::Conflict.error(format!(
            "the target refuses the commit, so each write is now checked by itself: {}",
            self.refusal.cause
        ))
    }
}
