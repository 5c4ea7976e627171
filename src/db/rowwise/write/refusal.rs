//! Tells a write that the target will not take from one that has failed. Pure.

use crate::error::{Error, Result};
use crate::target::{Refusal, Verdict};

pub(crate) enum Setback {
    Refused(Refusal),
    Failed(Error),
}

pub(crate) type Outcome<T = ()> = std::result::Result<T, Setback>;

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(crate) fn verdict(outcome: Outcome) -> Result<Verdict> {
    match outcome {
        Ok(()) => Ok(Ok(())),
        Err(Setback::Refused(refusal)) => Ok(Err(refusal)),
        Err(Setback::Failed(error)) => Err(error),
    }
}
