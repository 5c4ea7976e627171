//! The one loop that tries something again.
//!
//! Invariant: a stop signal ends every pause at once, and no attempt follows it.
//! Each attempt decides for itself whether another is worth it, because most deadlines run from the
//! last progress rather than from the first attempt.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::stop;

/// How long to pause between attempts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Backoff {
    Fixed(Duration),
    Doubling {
        first: Duration,
        longest: Duration,
    },
    /// A quarter of the time spent so far, so that pausing adds little to a wait of any length.
    Proportional {
        shortest: Duration,
        longest: Duration,
    },
}

impl Backoff {
    /// The pause after an attempt that follows so many failed ones, which began so long ago.
    pub(crate) fn pause(self, failures: u32, elapsed: Duration) -> Duration {
        match self {
            Self::Fixed(pause) => pause,
            Self::Doubling { first, longest } => first
                .saturating_mul(2_u32.saturating_pow(failures))
                .min(longest),
            Self::Proportional { shortest, longest } => (elapsed / 4).clamp(shortest, longest),
        }
    }
}

/// What came of an attempt that does not give up. An attempt that gives up returns an error.
pub(crate) enum Attempt<T> {
    Done(T),
    Again,
    /// Again, after a pause of at least this.
    AgainAfter(Duration),
}

/// What has gone before an attempt.
pub(crate) struct Retries {
    backoff: Backoff,
    started: Instant,
    count: u32,
}

impl Retries {
    /// How many attempts have failed.
    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// Since the first attempt began.
    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The pause that follows if this attempt fails.
    pub(crate) fn next_pause(&self) -> Duration {
        self.backoff.pause(self.count, self.elapsed())
    }
}

/// Makes attempts until one is done or gives up.
pub(crate) fn retry<T>(
    backoff: Backoff,
    mut attempt: impl FnMut(&Retries) -> Result<Attempt<T>>,
) -> Result<T> {
    let mut retries = Retries {
        backoff,
        started: Instant::now(),
        count: 0,
    };
    loop {
        let pause = match attempt(&retries)? {
            Attempt::Done(value) => return Ok(value),
            Attempt::Again => retries.next_pause(),
            Attempt::AgainAfter(shortest) => retries.next_pause().max(shortest),
        };
        stop::sleep(pause)?;
        retries.count = retries.count.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Kind;

    #[test]
    fn pauses_double_up_to_the_longest_however_long_an_outage_lasts() {
        let backoff = Backoff::Doubling {
            first: Duration::from_millis(50),
            longest: Duration::from_secs(1),
        };
        let pause = |count| {
            Retries {
                backoff,
                started: Instant::now(),
                count,
            }
            .next_pause()
            .as_millis()
        };
        assert_eq!(
            [0, 1, 4, 5, 32, u32::MAX].map(pause),
            [50, 100, 800, 1000, 1000, 1000]
        );
    }

    #[test]
    fn an_attempt_may_lengthen_its_pause_and_give_up() {
        let pause = Duration::from_millis(20);
        let outcome = retry::<()>(Backoff::Fixed(Duration::ZERO), |retries| {
            match retries.count() {
                0 => Ok(Attempt::AgainAfter(pause)),
                1 => Ok(Attempt::Again),
                count => {
                    assert!(retries.elapsed() >= pause);
                    Err(Kind::Kafka.error(count))
                }
            }
        });
        assert_eq!(outcome.unwrap_err().message, "2");
    }
}
