//! The order of a procedure's blocks that lets the commonest edges run straight on.

use std::cmp::Reverse;

pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Whether it needs no jump if its blocks are neighbours. One through a table always does.
    pub may_run_on: bool,
}

/// Blocks are numbered in their old order.
pub struct Graph {
    pub counts: Vec<u64>,
    /// The edges between the procedure's own blocks.
    pub edges: Vec<Edge>,
    pub entry: usize,
    /// Whether each block's count is the sum of its edges in, and of its edges out.
    pub is_closed: Vec<[bool; 2]>,
}

impl Graph {
    /// The blocks that ran, the entry first.
    pub fn hot_order(&self) -> Vec<usize> {
        let weights = self.weights();
        let mut edges: Vec<_> = self.edges.iter().zip(weights).filter(|&(_, weight)| weight != 0).collect();
        edges.sort_by_key(|&(edge, weight)| (Reverse(weight), edge.to != edge.from + 1));

        let count = self.counts.len();
        let (mut next, mut is_head) = (vec![None; count], vec![true; count]);
        // For the first or last block of a chain, the block at its other end.
        let mut other_end = Vec::from_iter(0..count);
        for &(&Edge { from, to, may_run_on }, _) in &edges {
            if may_run_on && next[from].is_none() && is_head[to] && to != self.entry && other_end[from] != to {
                let (head, tail) = (other_end[from], other_end[to]);
                (other_end[head], other_end[tail]) = (tail, head);
                (next[from], is_head[to]) = (Some(to), false);
            }
        }
        // The hottest chains share the fewest lines of the cache with the others.
        let chain = |head: usize| Vec::from_iter(std::iter::successors(Some(head), |&block| next[block]));
        let heads = (0..count).filter(|&block| is_head[block] && (self.counts[block] != 0 || block == self.entry));
        let mut chains: Vec<_> = heads.map(chain).collect();
        chains.sort_by_cached_key(|chain| {
            let runs: u128 = chain.iter().map(|&block| u128::from(self.counts[block])).sum();
            (chain[0] != self.entry, Reverse(runs / chain.len() as u128))
        });
        chains.concat()
    }

    /// How often each edge was taken. Most follow from the blocks' counts, and the rest are guessed.
    fn weights(&self) -> Vec<u64> {
        // A block has a side for its edges in and one for its edges out, and each edge is on two sides.
        let sides_of = |edge: &Edge| [2 * edge.to, 2 * edge.from + 1];
        let mut unknown = vec![Vec::new(); 2 * self.counts.len()];
        for (index, edge) in self.edges.iter().enumerate() {
            sides_of(edge).into_iter().for_each(|side| unknown[side].push(index));
        }
        let mut unknown_counts: Vec<usize> = unknown.iter().map(Vec::len).collect();
        let mut rest: Vec<u64> = self.counts.iter().flat_map(|&count| [count; 2]).collect();
        let mut weights = vec![None; self.edges.len()];
        let mut pending: Vec<usize> = (0..rest.len()).collect();
        let mut guesses = 0..self.edges.len();
        loop {
            let (edge, is_guess) = match pending.pop() {
                Some(side) if rest[side] == 0 || (unknown_counts[side] == 1 && self.is_closed[side / 2][side % 2]) => {
                    let Some(edge) = unknown[side].pop() else { continue };
                    pending.push(side);
                    (edge, false)
                }
                Some(_) => continue,
                None => match guesses.next() {
                    Some(edge) => (edge, true),
                    None => return weights.into_iter().flatten().collect(),
                },
            };
            if weights[edge].is_none() {
                let sides = sides_of(&self.edges[edge]);
                let most = rest[sides[0]].min(rest[sides[1]]);
                let has_rivals = sides.iter().all(|&side| unknown_counts[side] > 1);
                let weight = if is_guess && has_rivals { most.div_ceil(2) } else { most };
                weights[edge] = Some(weight);
                for side in sides {
                    (rest[side], unknown_counts[side]) = (rest[side] - weight, unknown_counts[side] - 1);
                    pending.push(side);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(counts: &[u64], edges: &[(usize, usize)]) -> Graph {
        let is_closed = (0..counts.len()).map(|block| [block != 0, edges.iter().any(|&(from, _)| from == block)]);
        let edges = edges.iter().map(|&(from, to)| Edge { from, to, may_run_on: true }).collect();
        Graph { counts: counts.to_vec(), edges, entry: 0, is_closed: is_closed.collect() }
    }

    #[test]
    fn the_commoner_arm_runs_straight_on_and_one_that_never_ran_is_left_out() {
        let diamond = [(0, 1), (0, 2), (1, 3), (2, 3)];
        assert_eq!(graph(&[10, 1, 9, 10], &diamond).hot_order(), [0, 2, 3, 1]);
        assert_eq!(graph(&[10, 9, 1, 10], &diamond).hot_order(), [0, 1, 3, 2]);
        assert_eq!(graph(&[10, 0, 10, 10], &diamond).hot_order(), [0, 2, 3]);
    }

    #[test]
    fn edges_follow_from_blocks() {
        let skipping_loop = graph(&[2, 100, 30, 100, 2], &[(0, 1), (1, 2), (1, 3), (2, 3), (3, 1), (3, 4)]);
        assert_eq!(skipping_loop.weights(), [2, 30, 70, 30, 98, 2]);
    }

    #[test]
    fn every_block_that_ran_is_placed_once_whatever_the_counts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let counts: Vec<_> = (0..random.usize(1..12)).map(|_| random.u64(..4) * random.u64(..1000)).collect();
            let edges: Vec<_> = (0..20).map(|_| (random.usize(..counts.len()), random.usize(..counts.len()))).collect();
            let mut order = graph(&counts, &edges).hot_order();
            assert_eq!(order[0], 0);
            order.sort_unstable();
            assert_eq!(order, Vec::from_iter((0..counts.len()).filter(|&block| block == 0 || counts[block] != 0)));
        }
    }
}
