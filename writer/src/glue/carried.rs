//! Fitting code that was compiled elsewhere, such as a tool's probes, into a component.

use regraft_ir::{
    Architecture, Body, Component, EdgeKind, Effects, Encoding, Flow, InstructionId, OperatingSystem, Operation,
    Register, Span, Target,
};

/// Turns each system call into a call of the [`system_call_maker`](super::system_call_maker).
pub fn leave_system_calls_to(maker: Target, body: &mut Body) {
    let link = body.architecture.convention().link.expect("only AArch64 needs this");
    for block in Vec::from_iter(body.code_blocks().filter(|&block| body.flow(block) == Flow::SystemCall)) {
        let call = body.terminator(block).expect("it ends its block");
        body.insert(block, body.instructions(block).len() - 1, Operation::Push(link.into()), None);
        body.replace(call, Operation::Call, Some(maker));
        if let Some(after) = body.split_edge(block, EdgeKind::Next) {
            body.insert(after, 0, Operation::Pop(link.into()), None);
        }
    }
}

/// Makes an instruction that reads Linux's thread pointer into `register` read that of `os`.
pub fn adapt_thread_read(body: &mut Body, os: OperatingSystem, id: InstructionId, register: Register) {
    let number = register.number();
    let bytes = match os {
        OperatingSystem::Linux => return,
        // mov register, gs:[0x30]
        OperatingSystem::Windows => [0x65, 0x48 | (number >> 3) << 2, 0x8b, 4 | (number & 7) << 3, 0x25, 0x30, 0, 0, 0],
    };
    let (block, position) = body.find(id, body.entries[0]).expect("it is in a block");
    let (encoding, frame) =
        (Encoding { bytes: bytes[..].into(), address: None, takes_page_address: false }, body.instruction(id).frame);
    let read = body.encoded(encoding, (Operation::Native, Flow::Next, Effects::UNKNOWN.intern()), None, frame);
    body.remove(block, position);
    body.place(block, position, read);
}

/// The part of an import's stub that a jump may overwrite. The rest is filled with traps where instructions vary in
/// length, since half an instruction after the jump would hide the next stubs from a later rewrite.
pub fn room_in_stub(component: &mut Component, stub: Span) -> Span {
    let (jump_size, trap) = match component.architecture {
        Architecture::X86_64 => (5, 0xcc),
        Architecture::Aarch64 => return stub,
    };
    let room = Span::sized(stub.start, jump_size);
    component.changes.data_patches.push((room.end, vec![trap; (stub.end - room.end) as usize]));
    room
}
