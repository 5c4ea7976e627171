//! Tells a write that the target will not take from one that has failed. Pure.

use crate::db::mysql::failure::Failure;
use crate::error::{Error, Kind, Result};
use crate::target::{Obstacle, Refusal, Verdict};

pub(super) enum Setback {
    Refused(Refusal),
    Failed(Error),
}

pub(super) type Outcome<T = ()> = std::result::Result<T, Setback>;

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

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        let is_about_the_row = failure.error.kind == Kind::Fatal && !failure.is_denied_or_missing();
        let Some(refusal) = failure.refusal.filter(|_| is_about_the_row) else { return Self::Failed(failure.error) };
        let (obstacle, remedy) = match refusal.code {
            1062 | 1586 => (
                Obstacle::Collision,
                Some("if the values differ only in case or accents, give the column a binary collation"),
            ),
            1216 | 1217 | 1451 | 1452 => (Obstacle::Reference, None),
            _ => (Obstacle::Permanent, None),
        };
        Self::Refused(Refusal { obstacle, remedy: remedy.map(str::to_owned), ..Refusal::because(refusal.message) })
    }
}

pub(super) fn verdict(outcome: Outcome) -> Result<Verdict> {
    match outcome {
        Ok(()) => Ok(Ok(())),
        Err(Setback::Refused(refusal)) => Ok(Err(refusal)),
        Err(Setback::Failed(error)) => Err(error),
    }
}
