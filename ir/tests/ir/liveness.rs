use regraft_ir::analysis::{BlockLiveness, CallGraph, Liveness};
use regraft_ir::{Component, Id, ImportId, Operation, ProcedureId, Register, RegisterSet, Target};

use crate::samples::*;

fn solve(component: &Component, index: usize) -> BlockLiveness {
    let id = ProcedureId::new(index);
    Liveness::new(component, &CallGraph::new(component), RegisterSet::ALL).of(id, &component.procedures[id])
}

/// For each position of a block, whether the register is live there.
fn lifetime(component: &Component, procedure: usize, block: usize, register: Register) -> Vec<bool> {
    let (live, body) = (solve(component, procedure), component.procedures.values()[procedure].body());
    (0..=body.instructions(id(block)).len()).map(|at| live.live_at(body, id(block), at).contains(register)).collect()
}

#[test]
fn a_flag_lives_from_its_comparison_to_its_branch() {
    let component = component([graph(&[&[1, 1], &[]])]);
    assert_eq!(lifetime(&component, 0, 0, Register::ZERO), [false, true, false]);
    assert_eq!(lifetime(&component, 0, 0, Register::CARRY), [false; 3]);
}

#[test]
fn a_register_is_dead_only_until_it_is_overwritten_unless_it_is_scratch() {
    let component = component([body(&[(&[copy(RBX, 1), copy(R11, 1), Operation::Return], None, None)])]);
    assert_eq!(lifetime(&component, 0, 0, RBX), [false, true, true, true]);
    assert_eq!(lifetime(&component, 0, 0, R11), [false; 4]);
}

#[test]
fn a_value_lives_around_a_loops_back_edge() {
    let component = component([body(&[
        (&[copy(RAX, R11), copy(R11, 1)], None, block(1)),
        (&[COMPARE, BRANCH], block(0), block(2)),
        RETURN,
    ])]);
    assert_eq!(lifetime(&component, 0, 0, R11), [true, false, true]);
    assert_eq!(lifetime(&component, 0, 1, R11), [true; 3]);
    assert_eq!(lifetime(&component, 0, 2, R11), [false; 2]);
}

#[test]
fn what_a_table_target_or_a_landing_pad_reads_is_live() {
    let reader: Shape<'_> = (&[copy(RAX, R11), Operation::Return], None, None);
    let mut body = body(&[(&[], None, None), (&[], None, block(2)), RETURN, reader]);
    jump_through_table(&mut body, 0, &[block(2), block(1)]);
    call_with_landing_pad(&mut body, 1, 3);
    assert!(solve(&component([graph(&[&[]]), body]), 1).live_in(id(0)).contains(R11));
}

#[test]
fn what_a_callee_reads_is_live_at_its_calls_however_deep() {
    let calls = |callee| body(&[(&[Operation::Call], procedure(callee), block(1)), RETURN]);
    let component = component([calls(1), calls(2), body(&[(&[BRANCH], block(1), block(1)), RETURN])]);
    assert_eq!(solve(&component, 0).live_in(id(0)) & RegisterSet::FLAGS, Register::ZERO.into());
    assert!(!solve(&component, 0).live_in(id(1)).intersects(RegisterSet::FLAGS));
}

#[test]
fn what_a_caller_keeps_across_a_call_is_live_in_the_callee_and_its_tail_calls() {
    let caller = body(&[
        (&[copy(R11, 1), Operation::Call], procedure(1), block(1)),
        (&[copy(RAX, R11), Operation::Return], None, None),
    ]);
    let component =
        component([caller, body(&[(&[Operation::Jump], procedure(2), None)]), graph(&[&[]]), graph(&[&[]])]);
    assert_eq!([1, 2, 3].map(|index| solve(&component, index).live_in(id(0)).contains(R11)), [true, true, false]);
}

#[test]
fn an_import_follows_the_convention_and_an_unlifted_procedure_uses_everything() {
    let calls = |target| body(&[(&[Operation::Call], target, block(1)), RETURN]);
    let mut component = component([calls(Some(Target::Import(ImportId::new(0)))), calls(procedure(2))]);
    component.procedures.push(unlifted());
    let scratch = component.architecture.convention().scratch;
    assert_eq!(solve(&component, 0).live_in(id(0)), RegisterSet::ALL - scratch);
    assert_eq!(solve(&component, 1).live_in(id(0)), RegisterSet::ALL);
}

#[test]
fn a_leaf_that_strangers_call_keeps_the_registers_that_it_never_touches() {
    let mut component = component([]);
    let leaf = component.procedures.push(unlifted());
    component.lift(&[leaf]);
    assert_eq!(solve(&component, 0).live_in(id(0)) & (RegisterSet::FLAGS | R11), R11.into());
}
