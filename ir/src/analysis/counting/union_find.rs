//! Sets of nodes that can be merged.

use crate::stored::network::Node;

/// Each node's parent. A set's root is its own parent.
#[derive(Clone)]
pub struct UnionFind(Vec<Node>);

impl UnionFind {
    pub fn new(nodes: usize) -> Self {
        Self((0..nodes as Node).collect())
    }

    /// The root of a node's set. It halves the path there, which keeps later searches short.
    pub fn find(&mut self, mut node: Node) -> Node {
        while self.0[node as usize] != node {
            self.0[node as usize] = self.0[self.0[node as usize] as usize];
            node = self.0[node as usize];
        }
        node
    }

    /// Merges two nodes' sets, and says whether they were apart.
    pub fn union(&mut self, one: Node, other: Node) -> bool {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other) as usize] = one.min(other);
        one != other
    }
}
