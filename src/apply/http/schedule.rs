//! Which of some rows may be on their way at the same time. Pure.
//!
//! Invariant: a row starts only when every earlier one that it awaits has been accepted.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::apply::stepwise::{Holds, Parcel, Token};
use crate::target::queue::{Blockers, Reason};

pub(super) struct Schedule<'a> {
    rows: &'a [&'a Parcel],
    /// For each row, the tokens of its old and new place in the API, which two keys may share.
    addresses: Vec<Vec<Token>>,
    /// By token, the rows that give it and have not ended.
    givers: HashMap<Token, BTreeSet<usize>>,
    unstarted: VecDeque<usize>,
    reasons: Vec<Option<Reason>>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(rows: &'a [&'a Parcel], addresses: Vec<Vec<Token>>) -> Self {
        let mut givers = HashMap::<_, BTreeSet<_>>::new();
        for (place, row) in rows.iter().enumerate() {
            for token in row.gives().chain(addresses[place].iter().copied()) {
                givers.entry(token).or_default().insert(place);
            }
        }
        Self {
            rows,
            addresses,
            givers,
            unstarted: (0..rows.len()).collect(),
            reasons: rows.iter().map(|_| None).collect(),
        }
    }

    /// The first row that may start now.
    pub(super) fn start(&mut self) -> Option<usize> {
        let is_free = |&place: &usize| {
            let mut awaited = self.rows[place]
                .awaits()
                .chain(self.addresses[place].iter().copied());
            let first_giver = |token| self.givers.get(&token)?.first().copied();
            awaited.all(|token| first_giver(token).is_none_or(|giver| giver >= place))
        };
        let first = self.unstarted.iter().position(is_free)?;
        self.unstarted.remove(first)
    }

    /// A row that has a reason to wait takes with it the later ones that depend on it.
    pub(super) fn end(&mut self, place: usize, reason: Option<Reason>) {
        self.release(place);
        if reason.is_none() {
            return;
        }
        self.reasons[place] = reason;
        let mut holds = Holds::default();
        holds.add(self.rows[place]);
        for later in std::mem::take(&mut self.unstarted) {
            if later > place && holds.blocks(self.rows[later]) {
                holds.add(self.rows[later]);
                self.reasons[later] = Some(Reason::Blocked);
                self.release(later);
            } else {
                self.unstarted.push_back(later);
            }
        }
    }

    fn release(&mut self, place: usize) {
        for token in self.rows[place]
            .gives()
            .chain(self.addresses[place].iter().copied())
        {
            self.givers.entry(token).or_default().remove(&place);
        }
    }

    pub(super) fn into_reasons(self) -> Vec<Option<Reason>> {
        self.reasons
    }
}
