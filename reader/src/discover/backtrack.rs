//! The instructions that searches have walked back over. An interpreter's jumps all search the same code, so each
//! instruction is decoded, and its predecessors are found, only once.

use std::ops::Range;

use regraft_ir::{Address, Effects};
use rustc_hash::FxHashMap;

use super::reached::Reached;
use crate::isa::{Decoded, Decoder};

pub struct Node {
    pub address: Address,
    pub is_target: bool,
    pub is_root: bool,
    /// `None` if it cannot be decoded.
    pub instruction: Option<(Decoded, &'static Effects)>,
    predecessors: Option<Range<usize>>,
}

/// Nodes are known by their indexes.
#[derive(Default)]
pub struct Backtrack {
    pub nodes: Vec<Node>,
    /// The predecessors of all nodes, each one's together.
    pub edges: Vec<u32>,
    indexes: FxHashMap<Address, u32>,
}

impl Backtrack {
    pub fn node_at(&mut self, address: Address, reached: &Reached, decoder: &mut dyn Decoder) -> u32 {
        *self.indexes.entry(address).or_insert_with(|| {
            let (is_target, is_root) = (reached.is_target(address), reached.is_root(address));
            let instruction = decoder.decode_with_effects(address).map(|(decoded, effects)| (decoded, effects.get()));
            self.nodes.push(Node { address, is_target, is_root, instruction, predecessors: None });
            self.nodes.len() as u32 - 1
        })
    }

    /// A range of `edges`.
    #[inline]
    pub fn predecessors(&mut self, node: u32, reached: &Reached, decoder: &mut dyn Decoder) -> Range<usize> {
        if let Some(known) = &self.nodes[node as usize].predecessors {
            return known.clone();
        }
        let start = self.edges.len();
        for before in reached.predecessors(self.nodes[node as usize].address) {
            let before = self.node_at(before.address, reached, decoder);
            self.edges.push(before);
        }
        self.nodes[node as usize].predecessors.insert(start..self.edges.len()).clone()
    }
}

/// The nodes that one search has been to.
#[derive(Default)]
pub struct Seen(Vec<u64>);

impl Seen {
    /// Says whether it is new.
    #[inline]
    pub fn insert(&mut self, node: u32) -> bool {
        let (word, bit) = (node as usize / 64, 1 << (node % 64));
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }
}
