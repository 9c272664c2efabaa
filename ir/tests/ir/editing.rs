use regraft_ir::{
    Address, Architecture, Body, Builder, Change, EdgeKind, Flow, Form, Id, Obstacle, Operation, ProcedureId, Span,
    verify,
};

use crate::samples::*;

fn verified(body: Body) -> Body {
    assert_eq!(verify(&component([body.clone()]), ProcedureId::new(0)), Ok(()));
    body
}

fn successors(body: &Body, from: usize) -> Vec<(EdgeKind, usize)> {
    let mut edges = Vec::new();
    body.for_each_edge(id(from), |edge| edges.push((edge.kind, edge.to.block().unwrap().index())));
    edges
}

#[test]
fn inserting_and_removing_keep_ids_and_other_blocks() {
    let mut body = graph(&[&[1, 1], &[]]);
    let (first, second) = (body.instructions(id(0)).to_vec(), body.instructions(id(1)).to_vec());
    let new = body.insert(id(0), 1, Operation::Nothing, None);
    assert_eq!(body.instructions(id(0)), [first[0], new, first[1]]);
    assert_eq!(body.remove(id(0), 0), first[0]);
    assert_eq!(body.instructions(id(0)), [new, first[1]]);
    assert_eq!(verified(body).instructions(id(1)), second);
}

#[test]
fn positions_lie_between_the_mark_and_the_terminator() {
    let lifted = unlifted().body().clone();
    assert_eq!((lifted.first_position(id(0)), lifted.last_position(id(0))), (1, 2));
    let plain = body(&[(&[COMPARE], None, block(0))]);
    assert_eq!((plain.first_position(id(0)), plain.last_position(id(0))), (0, 1));
}

#[test]
fn a_replacement_keeps_its_id_and_bytes_and_needs_no_room_for_a_jump() {
    let mut procedure = unlifted();
    procedure.obstacle = Some(Obstacle::NoRoom(procedure.address));
    let cpuid = procedure.body().instructions(id(0))[1];
    assert!(procedure.edit().is_err());
    procedure.replace(cpuid, copy(RAX, 0), None).unwrap();
    assert_eq!(procedure.change, Change::Replaced);
    assert_eq!(procedure.body().form(cpuid), Form::Made(&copy(RAX, 0)));
    assert_eq!(procedure.body().original_bytes(cpuid), Some(Span::sized(Address(0x1004), 2)));
}

#[test]
fn a_procedure_is_lifted_when_first_edited_unless_it_has_an_obstacle() {
    let mut procedure = unlifted();
    procedure.obstacle = Some(Obstacle::MayBeData);
    assert_eq!(procedure.edit().err(), Some(Obstacle::MayBeData));
    assert!(procedure.lifted_body().is_none() && procedure.change == Change::None);
    procedure.obstacle = None;
    procedure.edit().unwrap();
    assert!(procedure.lifted_body().is_some() && procedure.change == Change::Moved);
}

#[test]
fn a_split_block_shares_out_its_original_bytes() {
    let mut body = unlifted().body().clone();
    let tail = body.split_block(id(0), 1);
    let body = verified(body);
    let place = |block| (body.blocks[block].address(), body.blocks[block].size());
    assert_eq!([place(id(0)), place(tail)], [(Some(Address(0x1000)), 4), (Some(Address(0x1004)), 3)]);
    assert_eq!(successors(&body, 0), [(EdgeKind::Next, 1)]);
    assert_eq!(body.flow(tail), Flow::Return);
}

#[test]
fn growing_one_half_of_a_split_block_leaves_the_other_alone() {
    let mut body = unlifted().body().clone();
    let tail = body.split_block(id(0), 1);
    let before = body.instructions(tail).to_vec();
    body.insert(id(0), 1, Operation::Nothing, None);
    assert_eq!(verified(body).instructions(tail), before);
}

#[test]
fn a_split_edge_passes_through_the_new_block() {
    let mut body = graph(&[&[1, 2], &[], &[]]);
    assert_eq!(body.split_edge(id(0), EdgeKind::Taken), Some(id(3)));
    assert_eq!(body.split_edge(id(0), EdgeKind::Next), Some(id(4)));
    let body = verified(body);
    assert_eq!(successors(&body, 0), [(EdgeKind::Next, 4), (EdgeKind::Taken, 3)]);
    assert_eq!([successors(&body, 3), successors(&body, 4)], [[(EdgeKind::Next, 2)], [(EdgeKind::Next, 1)]]);
}

#[test]
fn an_edge_that_is_absent_or_indirect_is_not_split() {
    let mut body = body(&[(&[], None, None), (&[Operation::Call], procedure(0), block(2)), RETURN]);
    jump_through_table(&mut body, 0, &[block(1)]);
    for kind in [EdgeKind::Next, EdgeKind::Taken, EdgeKind::Table, EdgeKind::Exception] {
        assert_eq!(body.split_edge(id(0), kind), None, "{kind:?}");
    }
    assert_eq!(body.split_edge(id(1), EdgeKind::Taken), None, "a call is no edge");
    assert_eq!(body.blocks.len(), 3);
}

#[test]
fn a_loop_does_not_pass_through_a_split_entry() {
    let mut body = graph(&[&[1, 0], &[]]);
    let entry = body.split_entry(0);
    body.place_added_blocks(2);
    assert_eq!(body.entries, [entry]);
    assert_eq!(successors(&body, 0), [(EdgeKind::Next, 1), (EdgeKind::Taken, 0)]);
    assert_eq!(indexes(verified(body).layout), [2, 0, 1]);
}

#[test]
fn added_blocks_go_where_they_need_no_jump_or_else_last() {
    let mut body = graph(&[&[1, 3], &[2, 1], &[], &[]]);
    let added = [(1, EdgeKind::Taken), (0, EdgeKind::Taken), (1, EdgeKind::Next)];
    let [back, forward, onward] = added.map(|(from, kind)| body.split_edge(id(from), kind).unwrap());
    body.place_added_blocks(4);
    assert_eq!(verified(body).layout, [id(0), id(1), onward, id(2), forward, id(3), back]);
}

#[test]
fn a_new_instruction_takes_the_unwind_rules_of_its_place() {
    let mut builder = Builder::new(Architecture::X86_64);
    builder.save(RBX);
    builder.restore(RBX);
    builder.emit(Operation::Return, None);
    let mut body = builder.finish();
    let frames: Vec<_> = body.instructions(id(0)).iter().map(|&id| body.instruction(id).frame).collect();
    assert_ne!(frames[0], frames[1]);
    for position in (0..3).rev() {
        let new = body.insert(id(0), position, Operation::Nothing, None);
        assert_eq!(body.instruction(new).frame, frames[position]);
    }
}
