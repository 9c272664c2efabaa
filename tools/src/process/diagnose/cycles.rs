//! Finding the cycles of a graph in linear time, with Kosaraju's two searches. Nodes are numbered from 0, and `edges`
//! has the successors of each.

use std::collections::HashSet;

/// The strongly connected components that have a cycle and lead to no other cycle. Each is in the order of a
/// depth-first search from its lowest node.
pub fn final_cycles(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let (mut cycles, mut leads_to_cycle) = (Vec::new(), vec![false; edges.len()]);
    let mut unseen = HashSet::from_iter(0..edges.len());
    // A component comes after those that it leads to, so a search from it finds nothing else.
    for root in finishing_order_against(edges).into_iter().rev() {
        let component = search(edges, root, &mut unseen);
        let Some(&lowest) = component.iter().min() else { continue };
        let is_behind = component.iter().flat_map(|&from| &edges[from]).any(|&to| leads_to_cycle[to]);
        let is_cycle = component.len() > 1 || edges[root].contains(&root);
        component.iter().for_each(|&member| leads_to_cycle[member] = is_behind || is_cycle);
        if is_cycle && !is_behind {
            cycles.push(search(edges, lowest, &mut HashSet::from_iter(component)));
        }
    }
    cycles
}

/// Takes out of `unseen` all that can be reached through it, depth first.
fn search(edges: &[Vec<usize>], start: usize, unseen: &mut HashSet<usize>) -> Vec<usize> {
    let (mut found, mut pending) = (Vec::new(), vec![start]);
    while let Some(node) = pending.pop() {
        if unseen.remove(&node) {
            found.push(node);
            pending.extend(&edges[node]);
        }
    }
    found
}

/// The nodes as a depth-first search against the edges is done with them.
fn finishing_order_against(edges: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut predecessors) = (Vec::new(), vec![Vec::new(); edges.len()]);
    (0..edges.len()).for_each(|from| edges[from].iter().for_each(|&to| predecessors[to].push(from)));
    let mut is_seen = vec![false; edges.len()];
    let mut pending = Vec::from_iter((0..edges.len()).map(|node| (node, false)));
    while let Some((node, is_finished)) = pending.pop() {
        if is_finished {
            order.push(node);
        } else if !std::mem::replace(&mut is_seen[node], true) {
            pending.push((node, true));
            pending.extend(predecessors[node].iter().map(|&from| (from, false)));
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_that_only_waits_behind_another_is_left_out() {
        let edges = [vec![1], vec![0, 2], vec![5], vec![5], vec![3, 7], vec![4], vec![6], vec![]];
        let mut cycles = final_cycles(&edges);
        cycles.sort();
        assert_eq!(cycles, [vec![3, 5, 4], vec![6]]);
    }

    #[test]
    fn every_graph_of_four_nodes_has_the_cycles_that_the_definition_gives() {
        for bits in 0..1u32 << 16 {
            let edges = [0, 1, 2, 3].map(|from| Vec::from_iter((0..4).filter(|to| bits >> (4 * from + to) & 1 != 0)));
            let reaches = |from: usize, to| {
                edges[from].iter().any(|&next| search(&edges, next, &mut HashSet::from_iter(0..4)).contains(&to))
            };
            let is_final = |node| (0..4).all(|it| !reaches(node, it) || !reaches(it, it) || reaches(it, node));
            let mut found = final_cycles(&edges).concat();
            found.sort();
            assert_eq!(
                found,
                Vec::from_iter((0..4).filter(|&node| reaches(node, node) && is_final(node))),
                "{edges:?}"
            );
        }
    }
}
