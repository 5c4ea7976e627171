//! What a delivery goes by. It is the same in every round.

use std::collections::BTreeSet;
use std::path::Path;

use super::restamps::Restamps;
use crate::checkpoint::sync::{RefusalId, SyncState};
use crate::config::{ConflictRule, Side};
use crate::cycle::two_way::likeness::Likeness;
use crate::plan::Plan;

#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// The receiver's.
    pub(crate) plan: &'a Plan,
    pub(crate) giver: Side,
    /// Without a rule, the receiver's rows are overwritten.
    pub(crate) conflict: Option<ConflictRule>,
    /// The tables whose rows are overwritten whatever the rule.
    pub(crate) overwritten: &'a BTreeSet<usize>,
    /// The tables that both sides have had a turn with before.
    pub(crate) exchanged: &'a BTreeSet<usize>,
    /// The rows that the receiver has refused before are not among the changes, and still wait.
    pub(crate) is_partial: bool,
    /// The receiver's refusals that have had their conflict record.
    pub(crate) recorded: &'a BTreeSet<RefusalId>,
    /// The source's and the peer's.
    pub(crate) restamps: [&'a Restamps; 2],
    pub(crate) state: &'a SyncState,
    pub(crate) likeness: Option<&'a Likeness>,
    pub(crate) spill: &'a Path,
}
