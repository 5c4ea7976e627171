//! What gives out a table's keys, and whether two sides can give out the same one. Pure.
//!
//! Invariant: two counters pass as apart only if no number is still to come from both.

use serde::Deserialize;

use crate::config::Side;
use crate::plan::Table;
use crate::plan::column::StampKind;

/// A sequence or `AUTO_INCREMENT` that fills a column of a key.
#[derive(Debug, Clone)]
pub(crate) struct KeyGenerator {
    pub(crate) column: String,
    /// The name as SQL writes it. `None` for `AUTO_INCREMENT`.
    pub(crate) sequence: Option<String>,
    pub(crate) counter: Counter,
    /// The lowest and the highest key so far, if the column holds the counter's own numbers.
    pub(crate) keys: Option<[i128; 2]>,
    /// Names the server, where its settings give the step of all its databases.
    pub(crate) server: Option<String>,
}

/// The numbers `next`, `next + step` and so on, within the bounds.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct Counter {
    pub(crate) next: i128,
    pub(crate) step: i128,
    pub(crate) least: i128,
    pub(crate) most: i128,
    /// It starts over at its other bound.
    pub(crate) cycles: bool,
}

impl KeyGenerator {
    /// The lowest and the highest number that has been used, or is about to be.
    pub(crate) fn used(&self) -> [i128; 2] {
        let next = self.counter.next;
        span([next; 2], self.keys.unwrap_or([next; 2]))
    }

    /// The names that a sequence has by custom if an application takes the table's keys from it,
    /// the likeliest first. `None` unless the key is one integer.
    pub(crate) fn customary_names(table: &Table) -> Option<(&str, [String; 5])> {
        let [field] = *table.key_fields() else {
            return None;
        };
        let key = &table.row.columns[field];
        let (name, column) = (&table.name.table, key.name.as_str());
        let names = [
            format!("{name}_{column}_seq"),
            format!("{name}_seq"),
            format!("{name}_sequence"),
            format!("seq_{name}"),
            format!("seq_{name}_{column}"),
        ];
        (key.data_type.stamp == Some(StampKind::Integer)).then_some((column, names))
    }
}

pub(super) fn span(first: [i128; 2], second: [i128; 2]) -> [i128; 2] {
    [first[0].min(second[0]), first[1].max(second[1])]
}

impl Counter {
    /// The lowest and the highest number that may still come.
    pub(crate) fn to_come(self) -> [i128; 2] {
        if self.cycles {
            [self.least, self.most]
        } else if self.step > 0 {
            [self.next, self.most]
        } else {
            [self.least, self.next]
        }
    }

    pub(super) fn may_meet(self, other: Self) -> bool {
        let (mut divisor, mut rest) = (self.step.unsigned_abs().max(1), other.step.unsigned_abs());
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        let ([low, high], [others_low, others_high]) = (self.to_come(), other.to_come());
        // A counter that starts over need not keep its remainder.
        let shares_numbers =
            self.cycles || other.cycles || self.next.abs_diff(other.next).is_multiple_of(divisor);
        low <= others_high && others_low <= high && shares_numbers
    }

    /// Counts in odd numbers for the source, and in even ones for the peer.
    pub(super) fn interleaved(self, side: Side) -> Self {
        let remainder = i128::from(side == Side::Source);
        let direction = self.step.signum();
        Self {
            next: self.next + direction * (self.next - remainder).rem_euclid(2),
            step: 2 * direction,
            cycles: false,
            ..self
        }
    }

    /// Skips ahead until it has left these numbers behind.
    pub(crate) fn beyond(self, [lowest, highest]: [i128; 2]) -> Self {
        let distance = if self.step > 0 {
            highest - self.next
        } else {
            self.next - lowest
        };
        let steps = distance.div_euclid(self.step.abs().max(1)) + 1;
        let next = self.next + self.step * steps.max(0);
        Self { next, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counter(next: i128, step: i128, most: i128) -> Counter {
        Counter {
            next,
            step,
            least: -999,
            most,
            cycles: false,
        }
    }

    #[test]
    fn counters_are_apart_by_their_steps_or_their_ranges() {
        assert!(counter(1, 1, 999).may_meet(counter(500, 1, 999)));
        assert!(counter(1, 4, 999).may_meet(counter(3, 6, 999)));
        assert!(!counter(1, 2, 999).may_meet(counter(2, 2, 999)));
        assert!(!counter(1, 1, 499).may_meet(counter(500, 1, 999)));
        assert!(!counter(1, 1, 999).may_meet(counter(-1, -1, 999)));
    }

    #[test]
    fn interleaved_counters_go_on_beyond_the_numbers_in_use() {
        let nexts = |from: Counter| Side::BOTH.map(|it| from.interleaved(it).beyond([-7, 40]).next);
        assert_eq!(nexts(counter(1, 1, 999)), [41, 42]);
        assert_eq!(nexts(counter(50, 5, 999)), [51, 50]);
        assert_eq!(nexts(counter(-1, -1, 999)), [-9, -8]);
    }
}
