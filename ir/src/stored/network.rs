//! A procedure's flow network, which derives the count of every block from the few arcs that have a counter.

use crate::Address;

/// Nodes are numbered in the order in which [`Network::arcs`] first names them.
pub type Node = u32;
pub const OUTSIDE: Node = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arc {
    pub from: Node,
    pub to: Node,
    pub is_counted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockArc {
    pub address: Address,
    pub size: u32,
    pub instructions: u32,
    pub arc: Arc,
}

/// As much flows into each node as out of it, and the arcs without a counter form no cycle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub entry: Arc,
    /// In address order.
    pub blocks: Vec<BlockArc>,
    /// Counted arcs that serve only to derive others.
    pub helpers: Vec<Arc>,
}

#[derive(Clone, Copy, Default)]
struct Junction {
    /// Known flow in, less known flow out.
    surplus: i64,
    unknown_arcs: u32,
    /// The exclusive or of their indexes, which is the index once only one is left.
    unknown_indexes: usize,
}

impl Network {
    /// The counted ones take consecutive counters in this order.
    pub fn arcs(&self) -> impl Iterator<Item = Arc> {
        let blocks = self.blocks.iter().map(|block| block.arc);
        std::iter::once(self.entry).chain(blocks).chain(self.helpers.iter().copied())
    }

    pub fn counters(&self) -> usize {
        self.arcs().filter(|arc| arc.is_counted).count()
    }

    /// The flow in each arc, given the values of the counters. `None` if the uncounted arcs form a cycle, or the
    /// values run out. A flow can be negative when a thread stopped, or was reset, between two counters.
    pub fn solve(&self, counters: &mut impl Iterator<Item = i64>) -> Option<Vec<i64>> {
        let arcs: Vec<Arc> = self.arcs().collect();
        let nodes = arcs.iter().map(|arc| arc.from.max(arc.to)).max()? as usize + 1;
        let (mut junctions, mut flows) = (vec![Junction::default(); nodes], vec![0; arcs.len()]);
        for (index, arc) in arcs.iter().enumerate() {
            if arc.is_counted {
                flows[index] = counters.next()?;
            }
            for (node, gain) in [(arc.to, flows[index]), (arc.from, flows[index].wrapping_neg())] {
                let junction = &mut junctions[node as usize];
                junction.surplus = junction.surplus.wrapping_add(gain);
                if !arc.is_counted {
                    junction.unknown_arcs += 1;
                    junction.unknown_indexes ^= index;
                }
            }
        }
        // Leaves are peeled towards the outside, which takes up whatever an unfinished run left over.
        for mut leaf in 1..nodes as Node {
            while leaf != OUTSIDE && junctions[leaf as usize].unknown_arcs == 1 {
                let Junction { surplus, unknown_indexes: index, .. } = std::mem::take(&mut junctions[leaf as usize]);
                let Arc { from, to, .. } = arcs[index];
                (flows[index], leaf) = if from == leaf { (surplus, to) } else { (surplus.wrapping_neg(), from) };
                let parent = &mut junctions[leaf as usize];
                parent.surplus = parent.surplus.wrapping_add(surplus);
                parent.unknown_arcs -= 1;
                parent.unknown_indexes ^= index;
            }
        }
        junctions.iter().all(|junction| junction.unknown_arcs == 0).then_some(flows)
    }
}
