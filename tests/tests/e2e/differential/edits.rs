//! Random edits, through the public API, that change nothing of what a program does.

use fastrand::Rng;
use regraft::code::{Condition, EdgeKind, Flow, Operation, RegisterSet};
use regraft::prelude::*;
use regraft::{Result, Target};

/// Gives `None` if the block offers nothing to do it to.
type Edit = for<'p> fn(Block<'p>, &mut Rng) -> Option<Result<()>>;

const EDITS: [(&str, Edit); 11] = [
    ("split", split),
    ("reorder", reorder),
    ("align", |block, random| Some(block.set_alignment(1 << random.u32(..8)))),
    ("spoil a dead register", spoil_register),
    ("fork", fork),
    ("lengthen an edge", lengthen_edge),
    ("encode again", encode_again),
    ("call a copy", call_copy),
    ("redirect through a wrapper", wrap),
    ("split off", split_off),
    ("probe", probe),
];

/// Returns a line for each edit that was made.
pub fn apply(program: &Program, random: &mut Rng) -> Vec<String> {
    let mut journal = Vec::new();
    program.move_procedures();
    let mut procedures: Vec<_> = program.procedures().filter(|it| it.obstacle().is_none() && it.size() > 64).collect();
    random.shuffle(&mut procedures);
    for &procedure in &procedures {
        for _ in 0..random.usize(..40) {
            let (name, edit) = EDITS[random.usize(..EDITS.len())];
            let block = random.choice(procedure.blocks()).expect("a procedure has a block");
            let line = format!("{name}: {block:?}");
            if let Some(outcome) = edit(block, random) {
                outcome.unwrap_or_else(|error| panic!("{line}: {error}"));
                journal.push(line);
            }
        }
    }
    program.main_component().order_procedures(procedures).unwrap();
    journal
}

/// One before which code may go: it is no landing mark, and no part of an exclusive pair.
fn place<'p>(block: Block<'p>, random: &mut Rng) -> Option<Instruction<'p>> {
    let instruction = random.choice(block.instructions())?;
    (instruction.operation() != Operation::BranchTarget && !instruction.is_in_exclusive_pair()).then_some(instruction)
}

fn split(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    Some(block.split_before(place(block, random)?).map(drop))
}

fn reorder(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let mut order: Vec<_> = block.procedure().blocks().collect();
    random.shuffle(&mut order);
    Some(block.procedure().order_blocks(order))
}

/// This is harmless only if the analysis of liveness is right.
fn spoil_register(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let instruction = place(block, random)?;
    let (live, registers) = (instruction.live_before(), block.procedure().component().argument_registers());
    let dead = Vec::from_iter(registers.iter().copied().filter(|&register| !live.contains(register)));
    let (register, junk) = (random.choice(dead)?, random.i64(0..0x8000));
    Some(instruction.insert_before(Code::new().copy(register, junk)))
}

/// Where the flags are dead, adds a branch whose ways meet again.
fn fork(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let instruction = place(block, random)?;
    if RegisterSet::FLAGS.iter().any(|flag| instruction.live_before().contains(flag)) {
        return None;
    }
    let register = block.procedure().component().argument_registers()[0];
    let condition = random.choice([Condition::Equal, Condition::AboveOrEqual, Condition::Less])?;
    let branch = |rest| block.append(Code::new().compare(register, random.i64(0..100)).jump_if(condition, rest));
    Some(block.split_before(instruction).and_then(branch))
}

/// A long run of code puts short branches out of reach.
fn lengthen_edge(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let edge = random.choice(block.edges()).filter(|edge| matches!(edge.kind(), EdgeKind::Next | EdgeKind::Taken))?;
    let (register, length) = (block.procedure().component().result_register(), 1 << random.u32(..8));
    let code = (0..length).fold(Code::new(), |code, _| code.copy(register, register));
    (edge.to().is_some() && !block.procedure().has_exclusive_pairs()).then(|| edge.insert(code).map(drop))
}

/// An instruction's neutral operation must mean all that its bytes do.
fn encode_again(block: Block<'_>, _: &mut Rng) -> Option<Result<()>> {
    let is_plain = |it: &Instruction<'_>| {
        let touches_stack = it.writes().contains(block.procedure().component().stack_register());
        it.operation() != Operation::Native && it.flow() == Flow::Next && it.target().is_none() && !touches_stack
    };
    let plain: Vec<_> = block.instructions().filter(is_plain).collect();
    let replace = |it: &Instruction<'_>| it.replace(Code::new().operation(it.operation()));
    (!plain.is_empty() && block.is_movable()).then(|| plain.iter().try_for_each(replace))
}

fn callee(block: Block<'_>) -> Option<(Instruction<'_>, Procedure<'_>)> {
    let call = block.terminator().filter(|last| last.flow() == Flow::Call)?;
    let Target::Procedure(callee) = call.target()? else { return None };
    callee.obstacle().is_none().then_some((call, callee))
}

fn call_copy(block: Block<'_>, _: &mut Rng) -> Option<Result<()>> {
    let (call, callee) = callee(block)?;
    // One with computed jumps cannot be copied.
    Some(call.retarget(callee.copy(&format!("{}.copy", callee.name())).ok()?.procedure()))
}

fn wrap(block: Block<'_>, _: &mut Rng) -> Option<Result<()>> {
    let (_, callee) = callee(block)?;
    let wrapper = callee.component().add_procedure("wrapper", Code::new());
    Some(wrapper.and_then(|wrapper| wrapper.entry().append(Code::new().jump(callee.redirect(wrapper)?))))
}

fn split_off(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let (procedure, entries) = (block.procedure(), block.procedure().entries());
    let leaving = procedure.blocks().filter(|it| it.is_movable() && !entries.contains(it) && random.u32(..8) == 0);
    let leaving: Vec<_> = leaving.collect();
    (!leaving.is_empty()).then(|| procedure.split_off(&format!("{}.part", procedure.name()), &leaving).map(drop))
}

fn probe(block: Block<'_>, random: &mut Rng) -> Option<Result<()>> {
    let instruction = place(block, random)?;
    let site = match random.u32(..6) {
        0 => instruction.add_counter(At::Before),
        1 => instruction.add_flag(At::Before),
        2 => instruction.add_event(At::Before, (StackPointer,)),
        3 => block.add_counter(At::After),
        4 => random.choice(block.edges()).filter(|edge| edge.kind() == EdgeKind::Taken)?.add_counter(At::Before),
        _ => block.procedure().add_counter(if random.bool() { At::Entry } else { At::Exit }),
    };
    Some(site.map(drop))
}
