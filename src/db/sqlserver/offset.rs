//! The offset from UTC in which the server's clock wrote a stamp that has no `timezone`. Pure.
//!
//! Invariant: a bound is never later than a stamp from after it. The server tells only its present
//! offset. A new one voids the marks, so one sweep finds what is committed. What is stamped before
//! the change and commits after that sweep lies below the new offset's bound if the clocks went
//! forward, so the old offset serves until the bound has passed the change.

use crate::source::Stamp;

/// The most by which any zone's clocks go forward, in minutes.
const LARGEST_STEP: i16 = 120;
/// A bound this many microseconds behind the clock is that of a table whose marks are void.
const LONG_AGO: Stamp = 3_600_000_000;

/// In minutes.
#[derive(Debug, Clone, Copy)]
pub(super) struct UtcOffsets {
    pub(super) present: i16,
    /// The one before it, and a time by which it had ended.
    earlier: Option<(i16, Stamp)>,
}

impl UtcOffsets {
    /// `last` is what this process has seen before. `clock` was read after `present`.
    pub(super) fn after(last: Option<Self>, present: i16, clock: Stamp) -> Self {
        match last {
            Some(last) if last.present == present => last,
            _ => Self {
                present,
                earlier: last.map(|last| (last.present, clock)),
            },
        }
    }

    /// The least that has been in force since `bound`.
    pub(super) fn since(self, bound: Stamp) -> i16 {
        match self.earlier {
            Some((earlier, ended)) if bound < ended => earlier.min(self.present),
            _ => self.present,
        }
    }

    /// An open transaction may be from before a change that only an earlier process has seen.
    pub(super) fn for_open_transactions(self, bound: Stamp, clock: Stamp) -> Self {
        if clock - bound < LONG_AGO {
            return self;
        }
        Self {
            earlier: Some((self.present - LARGEST_STEP, clock)),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Stamp = 60_000_000;
    const CHANGE: Stamp = 1000 * MINUTE;

    /// Whether the bound passes a row that was stamped, at +01:00, a second before the change.
    fn finds_the_row(offsets: UtcOffsets, bound: Stamp) -> bool {
        let on_the_wall = |instant: Stamp, offset: i16| instant + Stamp::from(offset) * MINUTE;
        on_the_wall(CHANGE - MINUTE / 60, 60) >= on_the_wall(bound, offsets.since(bound))
    }

    #[test]
    fn a_stamp_from_before_the_clocks_went_forward_is_found_until_the_bound_has_passed_it() {
        let winter = UtcOffsets::after(None, 60, CHANGE - MINUTE);
        let summer = UtcOffsets::after(Some(winter), 120, CHANGE + 1);
        let later = UtcOffsets::after(Some(summer), 120, CHANGE + MINUTE);
        assert!(finds_the_row(later, CHANGE - MINUTE));
        assert_eq!(later.since(CHANGE + 1), 120);
        assert_eq!(
            UtcOffsets::after(Some(later), 60, 2 * CHANGE).since(CHANGE),
            60
        );
    }

    #[test]
    fn a_process_that_starts_after_the_change_still_finds_an_open_transaction() {
        let clock = CHANGE + MINUTE;
        let (offsets, bound) = (UtcOffsets::after(None, 120, clock), clock - LONG_AGO);
        assert!(!finds_the_row(offsets, bound));
        assert!(finds_the_row(
            offsets.for_open_transactions(bound, clock),
            bound
        ));
        assert_eq!(
            offsets.for_open_transactions(CHANGE, clock).since(CHANGE),
            120
        );
    }
}
