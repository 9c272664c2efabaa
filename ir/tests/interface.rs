//! What the file tests in the writer's package cannot show: ids, lazy lifting, and bodies that no text stands for.

use regraft_ir::analysis::CallGraph;
use regraft_ir::text::{Printer, parse};
use regraft_ir::{
    Address, Architecture, Arena, BlockId, Body, Builder, Change, Component, Condition, Form, FrameId, Id, Obstacle,
    Operation, ProbeId, Procedure, ProcedureId, Register, Span, Target, Unwind, verify,
};

const SAMPLE: &str = "\
architecture x86-64
procedure leaf at 0x1000
block0 at 0x1000, size 7, entry 0:
  0x1000 branch_target
  0x1004 native `cpuid` reads(rax) writes(rax rbx)
  0x1006 return
procedure jumping at 0x1010
block0, entry 0:
  jump @leaf
procedure calling at 0x1020
block0, entry 0:
  call @jumping
";

fn sample() -> Component {
    parse(SAMPLE).unwrap()
}

fn leaf() -> Procedure {
    sample().procedures.into_values().next().unwrap()
}

fn broken_rule(body: Body) -> Option<&'static str> {
    let mut component = sample();
    let id = component.procedures.push(Procedure::added("new", body));
    verify(&component, id).err().map(|error| error.rule)
}

#[test]
fn edits_keep_ids_and_other_blocks() {
    let (mut body, head) = (leaf().body().clone(), BlockId::default());
    let old = body.instructions(head).to_vec();
    let tail = body.split_block(head, 2);
    let new = body.insert(head, 2, Operation::Nothing, None);
    assert_eq!(body.remove(head, 1), old[1]);
    assert_eq!(body.instructions(head), [old[0], new]);
    assert_eq!(body.instructions(tail), [old[2]]);
    assert_eq!(broken_rule(body), None);
}

#[test]
fn positions_lie_between_the_mark_and_the_terminator() {
    let (mut body, head) = (leaf().body().clone(), BlockId::default());
    assert_eq!((body.first_position(head), body.last_position(head)), (1, 2));
    let tail = body.split_block(head, 1);
    body.split_block(tail, 1);
    assert_eq!((body.first_position(tail), body.last_position(tail)), (0, 1));
}

#[test]
fn a_replacement_keeps_its_id_and_bytes_and_needs_no_room_for_a_jump() {
    let mut procedure = leaf();
    procedure.obstacle = Some(Obstacle::NoRoom(procedure.address));
    let cpuid = procedure.body().instructions(BlockId::default())[1];
    assert!(procedure.edit().is_err());
    procedure.replace(cpuid, Operation::Nothing, None).unwrap();
    assert_eq!(procedure.change, Change::Replaced);
    assert_eq!(procedure.body().form(cpuid), Form::Made(&Operation::Nothing));
    assert_eq!(procedure.body().original_bytes(cpuid), Some(Span::sized(Address(0x1004), 2)));
}

#[test]
fn a_procedure_is_lifted_when_first_edited_unless_it_has_an_obstacle() {
    let mut procedure = leaf();
    procedure.obstacle = Some(Obstacle::MayBeData);
    assert_eq!(procedure.edit().err(), Some(Obstacle::MayBeData));
    assert!(procedure.lifted_body().is_none() && procedure.change == Change::None);
    procedure.obstacle = None;
    procedure.edit().unwrap();
    assert!(procedure.lifted_body().is_some() && procedure.change == Change::Moved);
}

#[test]
fn marks_spread_through_jumps_and_through_calls_on_request_and_nothing_is_lifted() {
    let component = sample();
    for (through_calls, expected) in [(false, [true, true, false]), (true, [true, true, true])] {
        let mut marks = Arena::from(vec![true, false, false]);
        CallGraph::new(&component).spread_to_callers(&mut marks, through_calls);
        assert_eq!(marks.values(), expected);
    }
    assert!(component.procedures.values().iter().all(|procedure| procedure.lifted_body().is_none()));
}

#[test]
fn the_builder_makes_sound_blocks_with_unwind_rules_that_new_instructions_take() {
    let (mut builder, rbx) = (Builder::new(Architecture::X86_64), Register::general(3));
    builder.save(rbx);
    let (done, again) = (builder.label(), builder.here());
    builder.jump_if(rbx, Condition::Equal, 0, done);
    builder.emit(Operation::Call, Some(Target::Procedure(ProcedureId::default(), 0)));
    builder.jump(again);
    builder.bind(done);
    builder.restore(rbx);
    builder.emit(Operation::Return, None);
    let mut body = builder.finish();
    let frames: Vec<_> = body.instructions(done).iter().map(|&id| body.instruction(id).frame).collect();
    assert_ne!(body.row(frames[0]), body.row(frames[1]));
    for position in [1, 0] {
        let new = body.insert(done, position, Operation::Nothing, None);
        assert_eq!(body.instruction(new).frame, frames[position]);
    }
    assert_eq!(broken_rule(body), None);
}

#[test]
fn the_verifier_finds_dangling_ids() {
    let after = |edit: fn(&mut Body, BlockId)| {
        let mut body = leaf().body().clone();
        edit(&mut body, BlockId::default());
        broken_rule(body).unwrap()
    };
    assert_eq!(after(|body, _| body.layout.push(BlockId::new(9))), "a block in the layout exists");
    let without_frame = after(|body, block| body.set_frame(body.instructions(block)[0], FrameId::new(9)));
    assert_eq!(without_frame, "an instruction's frame exists");
    assert_eq!(after(|body, _| body.unwind = Some(Unwind::default())), "a frame's unwind row exists");
    let without_call = after(|body, block| _ = body.insert(block, 1, Operation::Probe(ProbeId::new(9)), None));
    assert_eq!(without_call, "a probe's call exists");
}

#[test]
fn every_printed_name_passes_through_the_callers_function() {
    let text = "\
architecture x86-64
procedure f, added
  alias g
block0, entry 0:
  push [data(d)]
  push [slot(s)]
  branch @f if less
  next import(i)
";
    let component = parse(text).unwrap();
    let printed = Printer::new(&component, ProcedureId::default(), &str::to_uppercase).to_string();
    assert_eq!(printed.replace(|letter: char| !letter.is_uppercase(), ""), "FGDSFI");
}
