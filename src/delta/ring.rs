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

#[derive(Default)]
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

pub(super) fn graph(nodes: usize, edges: impl Iterator<Item = (usize, usize)>) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    for _ in 0..nodes {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
    graph
}

impl RingOrder {
    /// `edges` are between positions in `members`, and join them all into one ring.
    fn append(&mut self, members: Vec<usize>, mut edges: Vec<RingEdge>, stages: &[u32]) {
        let Some(weakest) = edges.iter().map(|edge| edge.strength).min() else {
            return self.members.extend(members);
        };
        self.is_broken |= weakest >= Strength::Release;
        edges.retain(|edge| edge.strength > weakest);

        let ends = edges.iter().map(|edge| (edge.later, edge.earlier));
        let rings = kosaraju_scc(&graph(members.len(), ends));

        let mut ring_of = vec![0; members.len()];
        let mut position_in_ring = vec![0; members.len()];
        for (number, ring) in rings.iter().enumerate() {
            for (position, member) in ring.iter().enumerate() {
                ring_of[member.index()] = number;
                position_in_ring[member.index()] = position;
            }
        }
        let mut inner_edges = vec![Vec::new(); rings.len()];
        for mut edge in edges {
            let RingEdge { later, earlier, .. } = edge;
            if ring_of[later] == ring_of[earlier] {
                edge.later = position_in_ring[later];
                edge.earlier = position_in_ring[earlier];
                inner_edges[ring_of[later]].push(edge);
            } else {
                self.goes_against_stages |= stages[members[earlier]] > stages[members[later]];
            }
        }
        for (ring, edges) in rings.iter().zip(inner_edges) {
            let members = ring.iter().map(|member| members[member.index()]);
            self.append(members.collect(), edges, stages);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Strength::{Action, Header, Rewritten, Unchanged, Unique};
    use super::*;

    /// The order, whether the ring is broken, and whether the order goes against the stages.
    fn ordered(stages: &[u32], ring: &[(usize, usize, Strength)]) -> (Vec<usize>, bool, bool) {
        let edge = |&(later, earlier, strength): &_| RingEdge {
            later,
            earlier,
            strength,
        };
        let order = order(stages, ring.iter().map(edge).collect());
        (order.members, order.is_broken, order.goes_against_stages)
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
    fn a_unique_value_is_given_up_before_it_is_taken_even_where_references_cannot_be_kept() {
        let ring = [(0, 1, Header), (1, 2, Unique), (2, 0, Unique)];
        assert_eq!(ordered(&[0; 3], &ring), (vec![0, 2, 1], true, false));
    }
}
