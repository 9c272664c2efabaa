//! Each rule of the verifier, broken alone.

use regraft_ir::{
    Architecture, BlockKind, Body, Builder, Condition, CounterId, DataId, FrameId, Id, ImportId, Operation,
    ProcedureId, TableId, Target, Unwind, verify,
};

use crate::samples::*;

#[track_caller]
fn assert_breaks(body: Body, rule: &str) {
    assert_eq!(verify(&component([body]), ProcedureId::new(0)).map_err(|error| error.rule), Err(rule));
}

/// A sound body of a jump and a return, after one edit.
fn edited(edit: impl FnOnce(&mut Body)) -> Body {
    let mut body = graph(&[&[1], &[]]);
    edit(&mut body);
    body
}

fn starting_with(operation: Operation, target: Option<Target>) -> Body {
    edited(|body| _ = body.insert(id(0), 0, operation, target))
}

#[test]
fn what_the_builder_makes_is_sound() {
    let mut builder = Builder::new(Architecture::X86_64);
    let (done, again) = (builder.label(), builder.here());
    builder.jump_if(RAX, Condition::Equal, 0, done);
    builder.emit(Operation::Call, procedure(0));
    builder.jump(again);
    builder.bind(done);
    builder.emit(Operation::Return, None);
    assert_eq!(verify(&component([builder.finish()]), ProcedureId::new(0)), Ok(()));
    assert_eq!(verify(&component([edited(|_| {})]), ProcedureId::new(0)), Ok(()));
}

#[test]
fn an_error_names_the_block_the_procedure_and_the_rule() {
    let error = verify(&component([edited(|body| _ = body.remove(id(1), 0))]), ProcedureId::new(0)).unwrap_err();
    assert_eq!(error.to_string(), "block1 of \"f0\" breaks a rule: a block that can run off its end says where to");
}

#[test]
fn the_layout_and_the_entries_are_checked() {
    assert_breaks(edited(|body| body.layout.push(id(9))), "a block in the layout exists");
    assert_breaks(edited(|body| body.layout.push(id(0))), "a block is in the layout once");
    assert_breaks(edited(|body| body.entries.clear()), "every entry has a block");
    let placed = "entries and landing pads are code blocks in the layout";
    assert_breaks(edited(|body| _ = body.layout.remove(0)), placed);
    let mut catching = body(&[(&[], None, None)]);
    call_with_landing_pad(&mut catching, 0, 9);
    assert_breaks(catching, placed);
}

#[test]
fn the_contents_of_blocks_are_checked() {
    let mut with_data = body(&[RETURN, RETURN]);
    with_data.blocks[id(1)].kind = BlockKind::Data;
    assert_breaks(with_data, "a data block holds no code");
    assert_breaks(starting_with(Operation::Return, None), "only a block's last instruction transfers control");
    assert_breaks(starting_with(Operation::Native, None), "a native instruction comes from bytes");
    let late_mark = body(&[(&[COMPARE, Operation::BranchTarget, Operation::Return], None, None)]);
    assert_breaks(late_mark, "a branch target mark is first");
    let increment = Operation::Increment(CounterId::new(0));
    assert_breaks(starting_with(increment, None), "a component that counts has counters");
}

#[test]
fn unwind_references_are_checked() {
    let mut frameless = body(&[(&[], None, block(0))]);
    let instruction = frameless.make(Operation::Nothing, None, FrameId::new(9));
    frameless.append(id(0), instruction);
    assert_breaks(frameless, "an instruction's frame exists");
    assert_breaks(edited(|body| body.unwind = Some(Unwind::default())), "a frame's unwind row exists");
}

#[test]
fn the_ways_out_of_a_block_are_checked() {
    let slot = Some(Target::ImportSlot(ImportId::new(0)));
    assert_breaks(body(&[(&[Operation::Jump], None, None)]), "a direct transfer leads to code");
    assert_breaks(body(&[(&[Operation::Call], slot, None)]), "a direct transfer leads to code");
    assert_breaks(body(&[(&[BRANCH], block(0), None)]), "a block that can run off its end says where to");
    assert_breaks(body(&[(&[Operation::Return], None, block(0))]), "a block that cannot run off its end has no next");
    assert_breaks(body(&[(&[], None, slot)]), "a block runs on into code");
    for (target, rule) in [(slot, "a table leads to code"), (block(9), "a target block is code in the layout")] {
        let mut body = body(&[(&[], None, None)]);
        jump_through_table(&mut body, 0, &[target]);
        assert_breaks(body, rule);
    }
}

#[test]
fn every_kind_of_target_must_exist() {
    for (target, rule) in [
        (Target::Block(id(9)), "a target block is code in the layout"),
        (Target::Procedure(ProcedureId::new(9), 0), "a target procedure exists"),
        (Target::Procedure(ProcedureId::new(0), 1), "a target entry exists"),
        (Target::Import(ImportId::new(0)), "an import has a stub"),
        (Target::ImportSlot(ImportId::new(0)), "a target import exists"),
        (Target::Data(DataId::new(0), 0), "target data exists"),
        (Target::Table(TableId::new(0)), "a target table exists"),
    ] {
        assert_breaks(starting_with(Operation::Nothing, Some(target)), rule);
    }
}
