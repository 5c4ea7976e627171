//! Knows which subjects are new, so that each of many new tables needs no look-up. Pure.
//!
//! Invariant: a subject counts as new only if a fresh list lacks it, and that list has shown that
//! it covers such names.

use std::collections::HashSet;
use std::time::{Duration, Instant};

/// A list costs about as much as this many look-ups.
const MISSES_BEFORE_A_LIST: u32 = 20;
const LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct NewSubjects {
    /// The look-ups in a row that have found nothing.
    misses: u32,
    list: Option<SubjectList>,
}

struct SubjectList {
    prefix: String,
    taken: HashSet<String>,
    made: Instant,
}

impl NewSubjects {
    /// Whether the subject is new. From now on it is not.
    pub(super) fn claim(&mut self, subject: &str) -> bool {
        if self
            .list
            .take_if(|it| it.made.elapsed() >= LIFETIME)
            .is_some()
        {
            self.misses = 0;
        }
        let list = self.list.as_mut();
        list.is_some_and(|it| subject.starts_with(&it.prefix) && it.taken.insert(subject.into()))
    }

    pub(super) fn note_hit(&mut self) {
        self.misses = 0;
    }

    /// Gives the prefix of the subjects to list, once that is worth a call.
    pub(super) fn note_miss<'a>(&mut self, subject: &'a str) -> Option<&'a str> {
        self.misses = self.misses.saturating_add(1);
        let prefix = subject.split_inclusive('.').next();
        prefix.filter(|_| self.misses == MISSES_BEFORE_A_LIST)
    }

    /// `registered` has the prefix, and was registered before the list was made.
    pub(super) fn adopt(&mut self, prefix: &str, mut taken: HashSet<String>, registered: &str) {
        taken.retain(|subject| subject.starts_with(prefix));
        self.list = taken.contains(registered).then(|| SubjectList {
            prefix: prefix.to_owned(),
            taken,
            made: Instant::now(),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_listing(names: &[&str]) -> NewSubjects {
        let mut subjects = NewSubjects::default();
        let prefixes = (0..2 * MISSES_BEFORE_A_LIST).filter_map(|_| subjects.note_miss("shop.a"));
        assert_eq!(Vec::from_iter(prefixes), ["shop."]);
        let taken = names.iter().map(|name| name.to_string()).collect();
        subjects.adopt("shop.", taken, "shop.a");
        subjects
    }

    #[test]
    fn only_what_a_proven_list_covers_and_lacks_is_new() {
        let mut subjects = after_listing(&["shop.a", "shop.b"]);
        let claims = ["shop.b", "shop.c", "shop.c", "depot.c"].map(|it| subjects.claim(it));
        assert_eq!(claims, [false, true, false, false]);
        assert!(!after_listing(&["shop.b"]).claim("shop.c"));
    }
}
