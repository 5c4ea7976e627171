//! Orders changes that depend on each other in a ring.
//!
//! Invariant: a dependency is given up only if it closes a ring with its equals and with the
//! stronger ones that are kept.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::dependency::Strength;

/// `later` depends on `earlier`. Both are positions among the ring's members.
#[derive(Debug, Clone, Copy)]
pub(super) struct RingEdge {
    pub(super) later: usize,
    pub(super) earlier: usize,
    pub(super) strength: Strength,
}

pub(super) struct RingOrder {
    pub(super) members: Vec<usize>,
    /// The members between which a reference or a unique value was given up, so that no order of
    /// single statements is valid.
    pub(super) broken: BTreeSet<usize>,
    /// Some dependency that was kept is on a member of a later stage.
    pub(super) goes_against_stages: bool,
}

/// `stages` has each member's stage. The members of a broken ring stay side by side.
pub(super) fn order(stages: &[u32], edges: Vec<RingEdge>) -> RingOrder {
    let members = stages.len();
    let binding = edges.iter().filter(|it| it.strength >= Strength::Release);
    let group_of = places(members, binding.clone());
    let is_inner = |edge: &&RingEdge| group_of[edge.later] == group_of[edge.earlier];
    let broken = BTreeSet::from_iter(binding.filter(is_inner).map(|edge| edge.later));

    let (inner, outer): (Vec<RingEdge>, Vec<_>) = edges.iter().partition(is_inner);
    let between_groups = outer.into_iter().map(|edge| RingEdge {
        later: group_of[edge.later],
        earlier: group_of[edge.earlier],
        ..edge
    });
    let of_group = without_rings(members, between_groups.collect());
    let within_group = without_rings(members, inner);
    let place = |member: usize| (of_group[group_of[member]], within_group[member]);
    let mut ordered = Vec::from_iter(0..members);
    ordered.sort_by_key(|&member| place(member));
    let mut kept = edges
        .iter()
        .filter(|it| place(it.earlier) < place(it.later));
    RingOrder {
        members: ordered,
        broken,
        goes_against_stages: kept.any(|it| stages[it.earlier] > stages[it.later]),
    }
}

/// Each node's place in an order that keeps as many of the edges as the invariant asks.
fn without_rings(nodes: usize, mut edges: Vec<RingEdge>) -> Vec<usize> {
    edges.sort_by_key(|edge| Reverse(edge.strength));
    let mut kept = Vec::<RingEdge>::new();
    for equals in edges.chunk_by(|first, second| first.strength == second.strength) {
        // The reverse of a stronger edge is lost anyway, and must not take its equals along.
        let reversed = HashSet::<_>::from_iter(kept.iter().map(|it| (it.earlier, it.later)));
        let mut equals = equals.to_vec();
        equals.retain(|it| !reversed.contains(&(it.later, it.earlier)));
        let place = places(nodes, kept.iter().chain(&equals));
        equals.retain(|it| place[it.later] != place[it.earlier]);
        kept.extend(equals);
    }
    places(nodes, kept.iter())
}

/// Each node's place after all that it depends on. The nodes of a ring share one.
fn places<'a>(nodes: usize, edges: impl Iterator<Item = &'a RingEdge>) -> Vec<usize> {
    let graph = graph(nodes, edges.map(|edge| (edge.later, edge.earlier)));
    let mut places = vec![0; nodes];
    for (place, ring) in kosaraju_scc(&graph).into_iter().enumerate() {
        for node in ring {
            places[node.index()] = place;
        }
    }
    places
}

pub(super) fn graph(nodes: usize, edges: impl Iterator<Item = (usize, usize)>) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    for _ in 0..nodes {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
    graph
}

#[cfg(test)]
mod tests {
    use super::Strength::{Action, Header, Rewritten, Unchanged, Unique};
    use super::*;

    fn edges(ring: &[(usize, usize, Strength)]) -> Vec<RingEdge> {
        let edge = |&(later, earlier, strength): &_| RingEdge {
            later,
            earlier,
            strength,
        };
        ring.iter().map(edge).collect()
    }

    /// The order, whether the ring is broken, and whether the order goes against the stages.
    fn ordered(stages: &[u32], ring: &[(usize, usize, Strength)]) -> (Vec<usize>, bool, bool) {
        let order = order(stages, edges(ring));
        (
            order.members,
            !order.broken.is_empty(),
            order.goes_against_stages,
        )
    }

    #[test]
    fn a_header_goes_before_the_details_that_its_action_takes_along() {
        let ring = [(0, 1, Header), (1, 0, Action)];
        assert_eq!(ordered(&[1, 0], &ring), (vec![1, 0], false, false));
    }

    #[test]
    fn an_action_is_not_relied_on_where_something_weaker_can_be_given_up() {
        let ring = [(0, 1, Action), (1, 2, Rewritten), (2, 0, Unchanged)];
        assert_eq!(ordered(&[0, 1, 1], &ring), (vec![2, 1, 0], false, true));
    }

    #[test]
    fn a_weak_dependency_is_kept_if_its_ring_is_opened_by_what_must_be_given_up_anyway() {
        let ring = [
            (1, 0, Header),
            (0, 1, Action),
            (2, 0, Unchanged),
            (1, 2, Unchanged),
        ];
        assert_eq!(ordered(&[0; 3], &ring), (vec![0, 2, 1], false, false));
    }

    #[test]
    fn details_that_follow_one_header_keep_their_own_order() {
        for (first, second) in [(1, 2), (2, 1)] {
            let ring = [
                (1, 0, Header),
                (2, 0, Header),
                (0, 1, Action),
                (0, 2, Action),
                (second, first, Action),
            ];
            assert_eq!(ordered(&[0; 3], &ring).0, [0, first, second]);
        }
    }

    #[test]
    fn a_member_that_only_weak_dependencies_tie_to_a_broken_ring_is_not_broken() {
        let ring = [
            (0, 1, Unique),
            (1, 0, Unique),
            (0, 2, Header),
            (2, 1, Unchanged),
        ];
        assert_eq!(order(&[0; 3], edges(&ring)).broken, [0, 1].into());
    }

    #[test]
    fn a_unique_value_is_given_up_before_it_is_taken_even_where_references_cannot_be_kept() {
        let ring = [(0, 1, Header), (1, 2, Unique), (2, 0, Unique)];
        assert_eq!(ordered(&[0; 3], &ring), (vec![0, 2, 1], true, false));
    }
}
