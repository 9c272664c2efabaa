use regraft_ir::analysis::CallGraph;
use regraft_ir::{Arena, Body, Id, Link, Operation, ProcedureId};

use crate::samples::*;

fn calls(callee: usize) -> Body {
    body(&[(&[Operation::Call], procedure(callee), block(1)), RETURN])
}

fn jumps_to(other: usize) -> Body {
    body(&[(&[Operation::Jump], procedure(other), None)])
}

#[test]
fn calls_and_jumps_link_procedures_both_ways() {
    let graph = CallGraph::new(&component([calls(2), jumps_to(2), body(&[RETURN])]));
    let mut callers = indexes(graph.callers(ProcedureId::new(2)));
    callers.sort();
    assert_eq!(callers, [0, 1]);
    assert_eq!(indexes(graph.callees(ProcedureId::new(0))), [2]);
    assert_eq!(graph.callees(ProcedureId::new(2)).count(), 0);
}

#[test]
fn an_unlifted_procedure_gives_its_links_and_stays_unlifted() {
    let mut component = component([body(&[RETURN])]);
    let caller = component.procedures.push(unlifted());
    component.procedures[caller].links.push(Link { procedure: ProcedureId::new(0), entry: 0, is_call: true });
    assert_eq!(indexes(CallGraph::new(&component).callees(caller)), [0]);
    assert!(component.procedures[caller].lifted_body().is_none());
}

#[test]
fn only_a_cycle_with_a_call_in_it_is_recursion() {
    let graph = CallGraph::new(&component([calls(0), calls(2), jumps_to(1), jumps_to(4), jumps_to(3), calls(0)]));
    assert_eq!(graph.recursive().values(), [true, true, true, false, false, false]);
}

#[test]
fn marks_spread_through_jumps_and_through_calls_on_request() {
    let graph = CallGraph::new(&component([body(&[RETURN]), jumps_to(0), calls(1), body(&[RETURN])]));
    for (through_calls, expected) in [(false, [true, true, false, false]), (true, [true, true, true, false])] {
        let mut marks = Arena::from(vec![true, false, false, false]);
        graph.spread_to_callers(&mut marks, through_calls);
        assert_eq!(marks.values(), expected);
    }
}
