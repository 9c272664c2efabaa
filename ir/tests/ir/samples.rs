//! Small x86-64 bodies and components, written in a line or two.

use std::sync::Arc;

use regraft_ir::{
    Address, Architecture, Block, BlockId, BlockKind, Body, CallSite, Comparison, Component, Condition, Effects, Entry,
    EntryFormat, Exposure, Extension, Flow, FrameId, FrameState, Id, JumpTable, Operand, Operation, Procedure,
    ProcedureId, Register, RegisterSet, Source, Span, Target, Test, Width,
};

pub const RAX: Register = Register::general(0);
pub const RBX: Register = Register::general(3);
/// The only general register that is scratch.
pub const R11: Register = Register::general(11);
pub const COMPARE: Operation = Operation::Compare {
    comparison: Comparison::Subtract,
    width: Width::W64,
    left: Operand::Register(RAX),
    right: Operand::Immediate(0),
};
pub const BRANCH: Operation = Operation::Branch(Test::Flags(Condition::Equal));

pub fn copy(to: Register, from: impl Into<Operand>) -> Operation {
    Operation::Move { width: Width::W64, to: to.into(), from: from.into() }
}

pub fn id(index: usize) -> BlockId {
    BlockId::new(index)
}

pub fn block(index: usize) -> Option<Target> {
    Some(Target::Block(id(index)))
}

pub fn procedure(index: usize) -> Option<Target> {
    Some(Target::Procedure(ProcedureId::new(index), 0))
}

pub fn indexes<I: Id>(ids: impl IntoIterator<Item = I>) -> Vec<usize> {
    ids.into_iter().map(Id::index).collect()
}

/// A block's operations, the target of the last one, and where it runs on to.
pub type Shape<'a> = (&'a [Operation], Option<Target>, Option<Target>);

pub const RETURN: Shape<'static> = (&[Operation::Return], None, None);

pub fn body(shapes: &[Shape<'_>]) -> Body {
    let mut body = Body::new(Architecture::X86_64, Address(0));
    for &(operations, target, next) in shapes {
        let block = body.push_block(Block::added(FrameId::default()));
        for (position, &operation) in operations.iter().enumerate() {
            body.insert(block, position, operation, target.filter(|_| position + 1 == operations.len()));
        }
        body.blocks[block].next = next;
    }
    body.entries.push(id(0));
    body
}

/// Each block's successors: none for a return, one for a jump, or a branch's next and taken blocks.
pub fn graph(successors: &[&[usize]]) -> Body {
    let shape = |successors: &&[usize]| -> Shape<'static> {
        match **successors {
            [] => RETURN,
            [to] => (&[Operation::Jump], block(to), None),
            [next, taken] => (&[COMPARE, BRANCH], block(taken), block(next)),
            _ => panic!("a block has at most two direct edges"),
        }
    };
    body(&successors.iter().map(shape).collect::<Vec<_>>())
}

/// Ends an empty block with a jump through a table.
pub fn jump_through_table(body: &mut Body, from: usize, targets: &[Option<Target>]) {
    let format = EntryFormat { extension: Extension::sign(Width::W32), shift: 0, base: Some(Address(0x2000)) };
    let table = body.tables.push(JumpTable { address: Address(0x2000), format, anchor: None, targets: targets.into() });
    body.insert(id(from), 0, Operation::IndirectJump(RAX.into()), Some(Target::Table(table)));
}

/// Ends an empty block with a call whose exceptions land in `pad`.
pub fn call_with_landing_pad(body: &mut Body, from: usize, pad: usize) {
    let frame =
        body.frames.push(FrameState { row: 0, call_site: Some(CallSite { landing_pad: Some(id(pad)), action: 0 }) });
    let call = body.make(Operation::Call, procedure(0), frame);
    body.append(id(from), call);
}

/// The procedures are named `f0`, `f1` and so on.
pub fn component(bodies: impl IntoIterator<Item = Body>) -> Component {
    let mut component = Component::new("sample".into(), Architecture::X86_64);
    for (index, body) in bodies.into_iter().enumerate() {
        component.procedures.push(Procedure::added(&format!("f{index}"), body));
    }
    component
}

/// Stands in for a reader: one block at 0x1000, of a branch target mark, `cpuid` and a return.
struct Reader;

impl Source for Reader {
    fn lift(&self, _: ProcedureId) -> Body {
        let frame = FrameId::default();
        let mut body = Body::new(Architecture::X86_64, Address(0x1000));
        let block = body.push_block(Block::original(BlockKind::Code, Address(0x1000), 7, frame));
        body.entries.push(block);
        let cpuid = Effects { reads: RAX.into(), writes: RegisterSet::of(&[RAX, RBX]), ..Effects::NONE };
        let parts = [
            (0x1000, 4, Flow::Next, Effects::NONE),
            (0x1004, 2, Flow::Next, cpuid),
            (0x1006, 1, Flow::Return, Effects::NONE),
        ];
        for (address, size, flow, effects) in parts {
            let instruction = body.lifted(Span::sized(Address(address), size), flow, effects.intern(), None, frame);
            body.append(block, instruction);
        }
        body.mark_branch_target(body.instructions(block)[0]);
        body
    }

    fn bytes(&self, address: Address) -> &[u8] {
        &[0xf3, 0x0f, 0x1e, 0xfa, 0x0f, 0xa2, 0xc3][(address - Address(0x1000)) as usize..]
    }

    fn operation(&self, address: Address) -> Operation {
        match self.bytes(address)[0] {
            0xf3 => Operation::BranchTarget,
            0xc3 => Operation::Return,
            _ => Operation::Native,
        }
    }

    fn disassemble(&self, _: Address) -> String {
        "cpuid".to_owned()
    }
}

pub fn unlifted() -> Procedure {
    let mut procedure = Procedure::unlifted(Arc::new(Reader), ProcedureId::new(0), Span::sized(Address(0x1000), 7));
    procedure.entries.push(Entry {
        address: procedure.address,
        exposure: Exposure::Pointer,
        room: procedure.span,
        last_resort_end: procedure.span.end,
    });
    procedure
}
