//! The edges of a graph, listed by the node that they leave, in one allocation.

use std::marker::PhantomData;

use crate::{Arena, Id};

pub struct Adjacency<Node, Edge> {
    /// Where each node's edges start, and then where the last node's end.
    starts: Vec<u32>,
    edges: Vec<Edge>,
    node: PhantomData<Node>,
}

impl<Node: Id, Edge: Copy + Default> Adjacency<Node, Edge> {
    pub fn with_capacity(nodes: usize, edges: usize) -> Self {
        let mut starts = Vec::with_capacity(nodes + 1);
        starts.push(0);
        Self { starts, edges: Vec::with_capacity(edges), node: PhantomData }
    }

    /// Adds the next node, whose edges `add_edges` appends.
    pub fn push_node(&mut self, add_edges: impl FnOnce(&mut Vec<Edge>)) {
        add_edges(&mut self.edges);
        self.starts.push(self.edges.len() as u32);
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node> + use<Node, Edge> {
        (0..self.starts.len() - 1).map(Node::new)
    }

    pub fn of(&self, node: Node) -> &[Edge] {
        &self.edges[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    /// Appends the nodes that `root` leads to and that are not yet `seen`, each after those that it leads to.
    pub fn postorder(
        &self,
        root: Node,
        head: impl Fn(Edge) -> Node,
        seen: &mut Arena<Node, bool>,
        order: &mut Vec<Node>,
    ) {
        let mut visit = |node| (!std::mem::replace(&mut seen[node], true)).then(|| (node, self.of(node)));
        let mut path = smallvec::SmallVec::<[_; 32]>::from_iter(visit(root));
        while let Some((_, rest)) = path.last_mut() {
            match rest.split_off_last() {
                Some(&edge) => {
                    if let Some(next) = visit(head(edge)) {
                        path.push(next)
                    }
                }
                None => order.extend(path.pop().map(|(node, _)| node)),
            }
        }
    }

    /// `head` says where an edge leads, and `with_head` makes it lead elsewhere.
    pub fn reversed(&self, head: impl Fn(Edge) -> Node, with_head: impl Fn(Edge, Node) -> Edge) -> Self {
        let mut starts = vec![0u32; self.starts.len() + 1];
        self.edges.iter().for_each(|&edge| starts[head(edge).index() + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut edges = vec![Edge::default(); self.edges.len()];
        for from in self.nodes() {
            for &edge in self.of(from) {
                let place = &mut starts[head(edge).index() + 1];
                edges[*place as usize] = with_head(edge, from);
                *place += 1;
            }
        }
        starts.pop();
        Self { starts, edges, node: PhantomData }
    }
}
