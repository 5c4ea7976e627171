//! Which rows must follow which. Pure.
//!
//! A row gives some tokens and awaits others. It may go once every earlier row that gives one which
//! it awaits has been accepted.

use std::collections::{HashMap, HashSet};

use crate::apply::mutation::Mutation;
use crate::target::queue::{Blockers, QueueItem, Waiting};

/// A hash, with its [`Bond`] in the lowest bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Token(pub(super) u64);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Bond {
    /// Two versions of one row.
    Key,
    /// A header has a value, and a detail points at it.
    Header,
    /// A detail lets go of a value, and its header gives it up.
    Release,
    /// A row gives up a unique value, and another takes it.
    Unique,
    /// As `Header`, for events that lack the columns: any header may be the detail's.
    Table,
    /// The values are not known. Such rows keep their order, but one that is refused holds none up,
    /// since it may be they that clear its way.
    Guess,
}

impl Token {
    const BOND_BITS: u64 = 0b111;

    pub(super) fn new(bond: Bond, hash: u64) -> Self {
        Self(hash & !Self::BOND_BITS | bond as u64)
    }

    /// For rows that should not be on their way at the same time.
    pub(crate) fn guess(hash: u64) -> Self {
        Self::new(Bond::Guess, hash)
    }

    pub(super) fn is(self, bond: Bond) -> bool {
        self.0 & Self::BOND_BITS == bond as u64
    }
}

/// A mutation with its tokens, but for that of its key.
pub(crate) struct Parcel {
    pub(crate) mutation: Mutation,
    pub(super) gives: Vec<Token>,
    pub(super) awaits: Vec<Token>,
}

impl Parcel {
    pub(super) fn key(&self) -> Token {
        Token::new(Bond::Key, self.mutation.identity)
    }

    pub(crate) fn gives(&self) -> impl Iterator<Item = Token> {
        self.gives.iter().copied().chain([self.key()])
    }

    pub(crate) fn awaits(&self) -> impl Iterator<Item = Token> {
        self.awaits.iter().copied().chain([self.key()])
    }
}

impl QueueItem for Parcel {
    fn bytes(&self) -> usize {
        self.mutation.bytes() + size_of::<Token>() * (self.gives.len() + self.awaits.len())
    }
}

/// The tokens of rows that have not been accepted.
#[derive(Clone, Default)]
pub(crate) struct Holds(HashSet<Token>);

impl Blockers<Parcel> for Holds {
    fn add(&mut self, waiting: &Parcel) {
        self.0
            .extend(waiting.gives().filter(|it| !it.is(Bond::Guess)));
    }

    #[inline]
    fn blocks(&self, parcel: &Parcel) -> bool {
        !self.0.is_empty() && parcel.awaits().any(|token| self.0.contains(&token))
    }
}

/// Puts each row behind those that it awaits. A row that has replaced another stands in that one's
/// place, which may be before its new header. No two rows have one key.
pub(super) fn in_order(rows: Vec<Waiting<Parcel>>) -> Vec<Waiting<Parcel>> {
    // Where the rows form a ring, the second pass sees that a header's bond is not the one broken.
    let rows = sorted_by(rows, |token| !token.is(Bond::Guess));
    sorted_by(rows, |token| token.is(Bond::Header))
}

fn sorted_by(rows: Vec<Waiting<Parcel>>, counts: fn(Token) -> bool) -> Vec<Waiting<Parcel>> {
    let mut givers = HashMap::<Token, Vec<usize>>::new();
    for (place, row) in rows.iter().enumerate().rev() {
        for &token in row.item.gives.iter().filter(|token| counts(**token)) {
            givers.entry(token).or_default().push(place);
        }
    }
    let mut unvisited = Vec::from_iter(rows.into_iter().map(Some));
    let mut sorted = Vec::new();
    for first in 0..unvisited.len() {
        let mut path = Vec::from_iter(unvisited[first].take());
        while let Some(row) = path.last() {
            let mut awaited = row.item.awaits.iter();
            match awaited.find_map(|token| givers.get_mut(token)?.pop()) {
                Some(giver) => path.extend(unvisited[giver].take()),
                None => sorted.extend(path.pop()),
            }
        }
    }
    sorted
}
