//! Orders changes that depend on each other in a ring, by giving up the weakest dependencies until
//! an order exists.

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

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct RingOrder {
    pub(super) members: Vec<usize>,
    /// A reference or a unique value was given up, so no order of single statements is valid.
    pub(super) is_broken: bool,
    /// Some dependency that was kept is on a member of a later stage.
    pub(super) goes_against_stages: bool,
}

/// `stages` has each member's stage.
pub(super) fn order(stages: &[u32], edges: Vec<RingEdge>) -> RingOrder {
    let mut order = RingOrder::default();
    order.append((0..stages.len()).collect(), edges, stages);
    order
}

impl RingOrder {
    /// `edges` are between positions in `members`, and join them all into one ring.
    fn append(&mut self, members: Vec<usize>, mut edges: Vec<RingEdge>, stages: &[u32]) {
        let Some(weakest) = edges.iter().map(|edge| edge.strength).min() else {
            return self.members.extend(members);
        };
        self.is_broken |= weakest >= Strength::Release;
        edges.retain(|edge| edge.strength > weakest);

        let mut graph = DiGraph::<(), ()>::new();
        for _ in &members {
            graph.add_node(());
        }
        graph.extend_with_edges(
            edges
                .iter()
                .map(|edge| (NodeIndex::new(edge.later), NodeIndex::new(edge.earlier))),
        );
        let rings = kosaraju_scc(&graph);

        let mut ring_of = vec![0; members.len()];
        let mut position_in_ring = vec![0; members.len()];
        for (number, ring) in rings.iter().enumerate() {
            for (position, member) in ring.iter().enumerate() {
                ring_of[member.index()] = number;
                position_in_ring[member.index()] = position;
            }
        }
        let mut inner_edges = vec![Vec::new(); rings.len()];
        for RingEdge {
            later,
            earlier,
            strength,
        } in edges
        {
            if ring_of[later] == ring_of[earlier] {
                let edge = RingEdge {
                    later: position_in_ring[later],
                    earlier: position_in_ring[earlier],
                    strength,
                };
                inner_edges[ring_of[later]].push(edge);
            } else {
                self.goes_against_stages |= stages[members[earlier]] > stages[members[later]];
            }
        }
        for (ring, edges) in rings.iter().zip(inner_edges) {
            self.append(
                ring.iter().map(|member| members[member.index()]).collect(),
                edges,
                stages,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edges(list: &[(usize, usize, Strength)]) -> Vec<RingEdge> {
        list.iter()
            .map(|&(later, earlier, strength)| RingEdge {
                later,
                earlier,
                strength,
            })
            .collect()
    }

    #[test]
    fn a_header_goes_before_the_details_that_its_action_takes_along() {
        let ring = edges(&[(0, 1, Strength::Header), (1, 0, Strength::Action)]);
        assert_eq!(
            order(&[1, 0], ring),
            RingOrder {
                members: vec![1, 0],
                ..RingOrder::default()
            }
        );
    }

    #[test]
    fn an_action_is_not_relied_on_where_something_weaker_can_be_given_up() {
        let ring = edges(&[
            (0, 1, Strength::Action),
            (1, 2, Strength::Rewritten),
            (2, 0, Strength::Unchanged),
        ]);
        let expected = RingOrder {
            members: vec![2, 1, 0],
            is_broken: false,
            goes_against_stages: true,
        };
        assert_eq!(order(&[0, 1, 1], ring), expected);
    }

    #[test]
    fn a_unique_value_is_given_up_before_it_is_taken_even_where_references_cannot_be_kept() {
        let ring = edges(&[
            (0, 1, Strength::Header),
            (1, 2, Strength::Unique),
            (2, 0, Strength::Unique),
        ]);
        assert_eq!(
            order(&[0; 3], ring),
            RingOrder {
                members: vec![0, 2, 1],
                is_broken: true,
                ..RingOrder::default()
            }
        );
    }
}
