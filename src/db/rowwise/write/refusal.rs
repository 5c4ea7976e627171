//! Tells a write that the target will not take from one that has failed. Pure.

use crate::error::Result;
use crate::target::Verdict;
pub(crate) use crate::target::{WriteError as Setback, WriteResult as Outcome};

pub(crate) fn verdict(outcome: Outcome) -> Result<Verdict> {
    match outcome {
        Ok(()) => Ok(Ok(())),
        Err(Setback::Refused(refusal)) => Ok(Err(refusal)),
        Err(Setback::Failed(error)) => Err(error),
    }
}
