//! The flow graph, and the dominators, loops and frequencies that follow from it.

use regraft_ir::analysis::{Dominators, FlowGraph, Frequencies, Loop, Loops};
use regraft_ir::{EdgeKind, Id, Operation};

use crate::samples::*;

#[test]
fn each_edge_between_own_blocks_appears_once_in_both_directions() {
    let mut body = body(&[(&[], None, None), (&[], None, block(2)), RETURN, RETURN]);
    jump_through_table(&mut body, 0, &[block(1), None, block(2), block(1), procedure(0)]);
    call_with_landing_pad(&mut body, 1, 3);
    let flow = FlowGraph::new(&body);
    assert_eq!([0, 1, 2].map(|from| indexes(flow.successors(id(from)).to_vec())), [vec![1, 2], vec![2, 3], vec![]]);
    assert_eq!([0, 2, 3].map(|to| indexes(flow.predecessors(id(to)).to_vec())), [vec![], vec![0, 1], vec![1]]);
}

#[test]
fn the_order_holds_unreachable_code_and_puts_blocks_before_their_successors() {
    let flow = FlowGraph::new(&graph(&[&[3, 2], &[], &[1], &[1], &[3]]));
    assert_eq!(flow.roots(), [id(0), id(4)]);
    let order = flow.reverse_postorder();
    assert_eq!(order.len(), 5);
    for (position, &block) in order.iter().enumerate() {
        assert!(flow.successors(block).iter().all(|next| order[position + 1..].contains(next)), "{order:?}");
    }
}

#[test]
fn a_join_is_dominated_by_its_fork_and_not_by_either_arm() {
    let dominators = Dominators::new(&FlowGraph::new(&graph(&[&[1, 2], &[3], &[3], &[4, 0], &[]])));
    let immediate = [0, 1, 2, 3, 4].map(|block| dominators.immediate(id(block)).map(Id::index));
    assert_eq!(immediate, [None, Some(0), Some(0), Some(0), Some(3)]);
    assert!(dominators.dominates(id(0), id(4)) && dominators.dominates(id(4), id(4)));
    assert!(!dominators.dominates(id(1), id(3)));
}

#[test]
fn what_a_second_entry_reaches_is_not_dominated_by_the_first() {
    let mut body = graph(&[&[1], &[2], &[]]);
    body.entries.push(id(1));
    let dominators = Dominators::new(&FlowGraph::new(&body));
    assert!(!dominators.dominates(id(0), id(2)));
    assert!(dominators.dominates(id(1), id(2)));
}

const NEST: &[&[usize]] = &[&[1], &[2], &[3, 2], &[4, 1], &[]];

#[test]
fn nested_loops_have_their_headers_and_depths() {
    let loops = Loops::new(&FlowGraph::new(&graph(NEST)));
    assert_eq!([0, 1, 2, 3, 4].map(|block| loops.depth(id(block))), [0, 1, 2, 1, 0]);
    assert_eq!(loops.innermost(id(3)), Some(Loop { header: id(1), depth: 1 }));
    assert_eq!(loops.innermost(id(2)), Some(Loop { header: id(2), depth: 2 }));
    assert_eq!(loops.innermost(id(4)), None);
    assert!(loops.is_back_edge(id(3), id(1)) && !loops.is_back_edge(id(1), id(2)));
}

#[test]
fn a_cycle_with_two_ways_in_is_one_loop() {
    let loops = Loops::new(&FlowGraph::new(&graph(&[&[1, 2], &[2], &[3, 1], &[]])));
    assert_eq!([0, 1, 2, 3].map(|block| loops.depth(id(block))), [0, 1, 1, 0]);
    assert_ne!(loops.is_header(id(1)), loops.is_header(id(2)));
}

#[test]
fn deeper_loops_are_guessed_hotter_and_dead_ends_cold() {
    let guess = |body| {
        let flow = FlowGraph::new(body);
        Frequencies::new(body, &flow, &Loops::new(&flow))
    };
    let nest = graph(NEST);
    let [outside, outer, inner] = [0, 1, 2].map(|block| guess(&nest).block(id(block)));
    assert!(outside < outer && outer < inner);

    let checked = body(&[(&[COMPARE, BRANCH], block(2), block(1)), (&[Operation::Trap], None, None), RETURN]);
    let [failing, passing] = [EdgeKind::Next, EdgeKind::Taken].map(|kind| guess(&checked).edge(&checked, id(0), kind));
    assert!(10.0 * failing < passing);
}
