//! The stubs through which probes and replacements are called, and the way back from a panic.
//!
//! A stub whose callee may panic keeps a *mark* in its frame: a word that depends on its own address, and after it
//! where to resume. A panic searches the stack upward for the mark, so it needs no unwinder and no thread-local state.

use regraft_ir::BinaryOperator::Xor;
use regraft_ir::Condition::{Equal, NotEqual};
use regraft_ir::{Architecture, BlockId, Body, Builder, Memory, Operation, ProcedureId, Register, RegisterSet, Target};

use super::{Frame, VectorUse};
use crate::codegen::isa;

/// A replacement's stub saves this many integer arguments, and after them as many floats.
pub const SAVED_ARGUMENTS: usize = 6;
const MARK: i64 = 0x7265_6772_6166_7421;
const MARK_WORDS: i64 = 2;

/// What a stub does after a panic.
#[derive(Clone, Copy)]
pub struct Recovery {
    /// The stub's own id.
    pub stub: ProcedureId,
    /// A zeroed word. Once it is set, the stub no longer calls its callee.
    pub is_off: Target,
    /// It is called with the addresses of the other two.
    pub on_panic: Target,
    pub counter: Target,
    pub message: Target,
}

/// Two registers that carry nothing into a call. A panic leaves the mark's address in the first.
fn spares(architecture: Architecture) -> [Register; 2] {
    match architecture {
        Architecture::X86_64 => [11, 10],
        Architecture::Aarch64 => [17, 16],
    }
    .map(Register::general)
}

fn scratch(architecture: Architecture, written: RegisterSet) -> RegisterSet {
    let convention = architecture.convention();
    ((written & RegisterSet::GENERAL) - RegisterSet::of(convention.preserved) - convention.stack_pointer)
        | RegisterSet::FLAGS
}

/// Where carried code goes in place of panicking.
pub fn panic(architecture: Architecture) -> Body {
    let ([place, word], [mark, _]) = (spares(architecture), crate::isa::machine(architecture).constants().temporaries);
    let mut code = Builder::new(architecture);
    code.emit(Operation::BranchTarget, None);
    code.offset(place, architecture.convention().stack_pointer, -8);
    code.copy(mark, MARK);
    let again = code.here();
    code.offset(place, place, 8);
    code.copy(word, Memory::at(place, 0));
    code.update(word, Xor, place);
    code.jump_if(word, NotEqual, mark, again);
    code.copy(word, Memory::at(place, 8));
    code.emit(Operation::IndirectJump(word.into()), None);
    code.finish()
}

/// A stub for a probe that changes the registers `written`, unless it needs none, and what a call then clobbers.
pub fn probe(
    architecture: Architecture,
    entry: Target,
    written: RegisterSet,
    vectors: VectorUse,
    recovery: Option<Recovery>,
) -> (Option<Body>, RegisterSet) {
    if recovery.is_none() && vectors == VectorUse::Low(RegisterSet::NONE) {
        return (None, scratch(architecture, written));
    }
    let convention = architecture.convention();
    let mut written = written | vectors.clobbers(architecture);
    let kept = recovery.map_or(RegisterSet::NONE, |_| written & RegisterSet::of(convention.preserved));
    let mut frame = Frame::new(architecture, kept, vectors, MARK_WORDS);
    let off = frame.open_unless_off(recovery);
    let (returned, inside) = (frame.code.label(), frame.code.frame());
    frame.call(entry, recovery);
    frame.code.bind(returned);
    frame.transfer_vectors(false);
    frame.close();
    frame.code.bind(off);
    frame.code.emit(Operation::Return, None);
    let Some(recovery) = recovery else { return (Some(frame.code.finish()), scratch(architecture, written)) };

    frame.code.set_frame(inside);
    let resume = frame.recover(recovery);
    frame.restore_registers();
    frame.code.jump(returned);
    written |= RegisterSet::of(&spares(architecture))
        | RegisterSet::of(&convention.arguments[..2])
        | crate::isa::machine(architecture).constants().temporaries[0];
    (Some(frame.finish_with_entry(resume)), scratch(architecture, written))
}

/// A stub for a probe in a library, which may change anything. Until the loader has filled the slot, it does nothing.
pub fn library_probe(architecture: Architecture, slot: Target) -> (Body, RegisterSet) {
    let [_, callee] = spares(architecture);
    let mut frame = Frame::new(architecture, RegisterSet::NONE, VectorUse::All, 0);
    let unloaded = frame.code.label();
    frame.code.address_of(callee, slot);
    frame.code.copy(callee, Memory::at(callee, 0));
    frame.code.jump_if(callee, Equal, 0, unloaded);
    frame.open();
    frame.code.emit(Operation::IndirectCall(callee.into()), None);
    frame.transfer_vectors(false);
    frame.close();
    frame.code.bind(unloaded);
    frame.code.emit(Operation::Return, None);
    (frame.code.finish(), scratch(architecture, RegisterSet::of(&Vec::from_iter(architecture.general_registers()))))
}

/// Calls `entry` with the address of its own arguments, and that of `original`. After a panic, that gets the call.
pub fn replacement(architecture: Architecture, entry: Target, original: Target, recovery: Option<Recovery>) -> Body {
    let (convention, count) = (architecture.convention(), SAVED_ARGUMENTS as i64);
    let (arguments, [spare, _]) = (&convention.arguments[..SAVED_ARGUMENTS], spares(architecture));
    let floats = (0..SAVED_ARGUMENTS as u8).map(Register::vector).fold(RegisterSet::NONE, RegisterSet::with);
    let kept = recovery.map_or(RegisterSet::NONE, |_| RegisterSet::of(convention.preserved));
    let vectors = VectorUse::Low(floats | isa::of(architecture).preserved_vectors());
    let mut frame = Frame::new(architecture, kept, vectors, MARK_WORDS + 2 * count);
    let (outside, off) = (frame.code.frame(), frame.open_unless_off(recovery));
    for (index, &argument) in (0..).zip(arguments) {
        let (word, float) = (frame.word(MARK_WORDS + index), frame.word(MARK_WORDS + count + index));
        frame.code.copy(word, argument);
        frame.code.copy(spare, Memory::at(convention.stack_pointer, 16 * index));
        frame.code.copy(float, spare);
    }
    frame.code.offset(arguments[0], convention.frame_pointer, frame.word(MARK_WORDS).displacement);
    frame.code.address_of(arguments[1], original);
    let inside = frame.code.frame();
    frame.call(entry, recovery);
    frame.close();
    frame.code.emit(Operation::Return, None);
    let Some(recovery) = recovery else { return frame.code.finish() };

    frame.code.set_frame(inside);
    let resume = frame.recover(recovery);
    frame.transfer_vectors(false);
    frame.restore_registers();
    for (index, &argument) in (0..).zip(arguments) {
        frame.code.copy(argument, frame.word(MARK_WORDS + index));
    }
    frame.close();
    frame.code.set_frame(outside);
    frame.code.bind(off);
    frame.code.emit(Operation::Jump, Some(original));
    frame.finish_with_entry(resume)
}

impl Frame {
    /// Gives the label that it jumps to instead, once the callee has been switched off.
    fn open_unless_off(&mut self, recovery: Option<Recovery>) -> BlockId {
        let ([spare, _], off) = (spares(self.architecture), self.code.label());
        if let Some(recovery) = recovery {
            self.code.address_of(spare, recovery.is_off);
            self.code.copy(spare, Memory::at(spare, 0));
            self.code.jump_if(spare, NotEqual, 0, off);
        }
        self.open();
        off
    }

    fn call(&mut self, entry: Target, recovery: Option<Recovery>) {
        let Some(recovery) = recovery else { return self.code.emit(Operation::Call, Some(entry)) };
        let ([place, word], mark) = (spares(self.architecture), self.word(0));
        self.code.offset(place, self.convention.frame_pointer, mark.displacement);
        self.code.copy(word, MARK);
        self.code.update(word, Xor, place);
        self.code.copy(mark, word);
        self.code.address_of(word, Target::Procedure(recovery.stub, 1));
        self.code.copy(self.word(1), word);
        self.code.emit(Operation::Call, Some(entry));
        self.code.copy(mark, 0);
    }

    /// Starts the code that a panic resumes at.
    fn recover(&mut self, recovery: Recovery) -> BlockId {
        let (convention, [place, word], mark) = (self.convention, spares(self.architecture), self.word(0));
        let resume = self.code.here();
        self.code.emit(Operation::BranchTarget, None);
        self.code.offset(convention.frame_pointer, place, -mark.displacement);
        self.set_stack_pointer();
        self.pop_shadow_stack(word);
        self.code.copy(mark, 0);
        self.code.address_of(word, recovery.is_off);
        self.code.copy(Memory::at(word, 0), place);
        self.code.address_of(convention.arguments[0], recovery.counter);
        self.code.address_of(convention.arguments[1], recovery.message);
        self.code.emit(Operation::Call, Some(recovery.on_panic));
        resume
    }

    /// Drops the calls that a panic has left from the shadow stack, if there is one, up to the stub's own.
    fn pop_shadow_stack(&mut self, top: Register) {
        let [own, _] = crate::isa::machine(self.architecture).constants().temporaries;
        let (convention, code, number) = (self.convention, &mut self.code, top.number());
        let (again, done) = (code.here(), code.label());
        match self.architecture {
            Architecture::X86_64 => {
                code.copy(top, 0);
                code.encoded(&[0xf3, 0x48 | number >> 3, 0x0f, 0x1e, 0xc8 | number & 7]); // rdsspq, or else a no-op
                code.jump_if(top, Equal, 0, done);
            }
            Architecture::Aarch64 => {
                code.copy(top, 1);
                code.encoded(&0xd503_251f_u32.to_le_bytes()); // chkfeat x16, or else a no-op
                code.jump_if(top, NotEqual, 0, done);
                code.encoded(&0xd53b_2530_u32.to_le_bytes()); // mrs x16, gcspr_el0
            }
        }
        code.copy(top, Memory::at(top, 0));
        code.copy(own, Memory::at(convention.frame_pointer, convention.stack_slot.into()));
        code.jump_if(top, Equal, own, done);
        match self.architecture {
            Architecture::X86_64 => {
                code.copy(top, 1);
                code.encoded(&[0xf3, 0x48 | number >> 3, 0x0f, 0xae, 0xe8 | number & 7]); // incsspq
            }
            Architecture::Aarch64 => code.encoded(&0xd52b_7730_u32.to_le_bytes()), // gcspopm x16
        }
        code.jump(again);
        code.bind(done);
    }

    fn finish_with_entry(self, resume: BlockId) -> Body {
        let mut body = self.code.finish();
        body.entries.push(resume);
        body
    }
}
