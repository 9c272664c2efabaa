//! Keeping SVE's registers from added code on AArch64.
//!
//! Writing a NEON register clears the rest of the SVE register, and a system call clears that of all, with the
//! predicates. It also ends SME's streaming mode, where NEON is illegal. Any procedure may be called with such state,
//! and a file does not say what processor will run it, so the code asks the processor once.

use regraft_ir::{
    Architecture, BlockId, Body, Builder, Cfa, Component, Contents, Memory, Operation, Procedure, ProcedureId,
    Register, Target, Test, Width,
};

const AARCH64: Architecture = Architecture::Aarch64;
const X16: Register = Register::general(16);
const X17: Register = Register::general(17);
const FRAME: Register = Register::general(29);
const LINK: Register = Register::general(30);
const STACK: Register = Register::general(31);

/// The word that remembers the answer is 0 at first, and this if there is neither extension.
const NEITHER: i64 = 1;
/// Otherwise it has the processor's four bits for each, from these bits on.
const SVE_FIELD: u32 = 4;
const SME_FIELD: u32 = 8;

/// In units of a predicate. The first-fault register follows the sixteen.
const FIRST_FAULT_SLOT: u32 = 16;
/// In units of a vector.
const FIRST_VECTOR_SLOT: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Plain,
    Scalable,
    Streaming,
}

/// Adds a procedure that calls `callee` with its own arguments, and keeps every SVE register and the streaming mode.
/// It changes nothing that the callee does not. The callee gets nothing on the stack, and returns no vector.
fn keeping_scalable_state(component: &mut Component, name: &str, callee: ProcedureId) -> ProcedureId {
    const ANSWER: &str = "regraft_has_sve";
    let known = component.data.iter().find(|(_, data)| &*data.name == ANSWER).map(|(id, _)| id);
    let answer = known.unwrap_or_else(|| crate::codegen::add_data(component, ANSWER, Contents::Zeroed(8), 8));
    component.procedures.push(Procedure::added(name, wrapper(Target::Data(answer, 0), Target::Procedure(callee, 0))))
}

/// What to call in place of a probe's stub that saves vector registers, so that they are kept at their full width.
pub fn at_full_width(component: &mut Component, stub: ProcedureId) -> ProcedureId {
    match component.architecture {
        Architecture::X86_64 => stub,
        Architecture::Aarch64 => {
            let name = format!("{}.sve", component.procedures[stub].raw_name());
            keeping_scalable_state(component, &name, stub)
        }
    }
}

/// Adds a procedure that makes system calls for added code, where a system call destroys registers of the program.
pub fn system_call_maker(component: &mut Component) -> Option<Target> {
    let mut code = match component.architecture {
        Architecture::X86_64 => return None,
        Architecture::Aarch64 => Builder::new(AARCH64),
    };
    code.emit(Operation::SystemCall, None);
    code.emit(Operation::Return, None);
    let bare = component.procedures.push(Procedure::added("regraft_bare_system_call", code.finish()));
    Some(Target::Procedure(keeping_scalable_state(component, "regraft_system_call", bare), 0))
}

fn word(code: &mut Builder, word: u32) {
    code.encoded(&word.to_le_bytes());
}

/// `ubfx to, from, #first, #4`
fn field(code: &mut Builder, to: Register, from: Register, first: u32) {
    word(code, 0xd340_0000 | first << 16 | (first + 3) << 10 | u32::from(from.number()) << 5 | u32::from(to.number()));
}

/// These branches keep the flags.
fn jump_if_zero(code: &mut Builder, register: Register, is_zero: bool, to: BlockId) {
    code.emit(Operation::Branch(Test::Zero { register, width: Width::W64, is_zero }), Some(Target::Block(to)));
}

fn jump_if_even(code: &mut Builder, register: Register, to: BlockId) {
    code.emit(Operation::Branch(Test::Bit { register, bit: 0, is_set: false }), Some(Target::Block(to)));
}

fn wrapper(answer: Target, callee: Target) -> Body {
    let mut code = Builder::new(AARCH64);
    let [slow, known, not_streaming, plain] = [(); 4].map(|()| code.label());
    code.emit(Operation::BranchTarget, None);
    code.push(X16);
    let pushed = code.frame();
    code.address_of(X16, answer);
    code.copy(X16, Memory::at(X16, 0));
    jump_if_even(&mut code, X16, slow);
    code.pop(X16);
    code.emit(Operation::Jump, Some(callee));

    code.set_frame(pushed);
    code.bind(slow);
    code.pop(X16);
    code.save(LINK);
    code.save(FRAME);
    code.copy(FRAME, STACK);
    code.change_row(|row| row.cfa = Cfa::Offset(AARCH64.column(FRAME), 32));
    code.push(X16);
    code.push(X17);
    let inside = code.frame();
    code.address_of(X16, answer);
    code.copy(X16, Memory::at(X16, 0));
    jump_if_zero(&mut code, X16, false, known);
    ask_processor(&mut code, answer);
    code.bind(known);
    field(&mut code, X17, X16, SME_FIELD);
    jump_if_zero(&mut code, X17, true, not_streaming);
    word(&mut code, 0xd53b_4251); // mrs x17, svcr
    jump_if_even(&mut code, X17, not_streaming);
    call(&mut code, Mode::Streaming, callee);

    code.set_frame(inside);
    code.bind(not_streaming);
    field(&mut code, X17, X16, SVE_FIELD);
    jump_if_zero(&mut code, X17, true, plain);
    call(&mut code, Mode::Scalable, callee);

    code.set_frame(inside);
    code.bind(plain);
    call(&mut code, Mode::Plain, callee);
    code.finish()
}

/// Leaves the answer in x16 too. Linux emulates these reads, and shows only what it lets programs use.
fn ask_processor(code: &mut Builder, answer: Target) {
    let store = code.label();
    word(code, 0xd538_0410); // mrs x16, id_aa64pfr0_el1
    field(code, X16, X16, 32);
    word(code, 0xd538_0431); // mrs x17, id_aa64pfr1_el1
    field(code, X17, X17, 24);
    word(code, 0xaa10_03f0 | SVE_FIELD << 10); // orr x16, xzr, x16, lsl #SVE_FIELD
    word(code, 0xaa11_0210 | SME_FIELD << 10); // orr x16, x16, x17, lsl #SME_FIELD
    jump_if_zero(code, X16, false, store);
    code.copy(X16, NEITHER);
    code.bind(store);
    code.address_of(X17, answer);
    code.copy(Memory::at(X17, 0), X16);
}

/// Makes the call, and returns.
fn call(code: &mut Builder, mode: Mode, callee: Target) {
    // A push leaves half of its slot free.
    let (own_x16, own_x17, status) = (Memory::at(FRAME, -16), Memory::at(FRAME, -32), Memory::at(FRAME, -24));
    if mode != Mode::Plain {
        for vectors in [32, FIRST_VECTOR_SLOT] {
            word(code, 0x043f_501f | (vectors.wrapping_neg() & 0x3f) << 5); // addvl sp, sp, #-vectors
        }
        transfer_all(code, STORE);
    }
    match mode {
        Mode::Plain => {}
        Mode::Scalable => {
            word(code, 0x2519_f000); // rdffr p0.b
            transfer(code, STORE, 0, FIRST_FAULT_SLOT);
        }
        // A change of mode resets the floating-point status.
        Mode::Streaming => {
            word(code, 0xd53b_4431); // mrs x17, fpsr
            code.copy(status, X17);
            word(code, 0xd503_427f); // smstop sm
        }
    }
    code.emit(Operation::Call, Some(callee));
    match mode {
        Mode::Plain => {}
        Mode::Scalable => {
            transfer(code, LOAD, 0, FIRST_FAULT_SLOT);
            word(code, 0x2528_9000); // wrffr p0.b
        }
        Mode::Streaming => {
            word(code, 0xd503_437f); // smstart sm
            code.copy(X17, status);
            word(code, 0xd51b_4431); // msr fpsr, x17
        }
    }
    if mode != Mode::Plain {
        transfer_all(code, LOAD);
    }
    code.copy(X16, own_x16);
    code.copy(X17, own_x17);
    code.copy(STACK, FRAME);
    code.change_row(|row| row.cfa = Cfa::Offset(AARCH64.column(STACK), 32));
    code.restore(FRAME);
    code.restore(LINK);
    code.emit(Operation::Return, None);
}

/// `str` and `ldr` of a predicate at `[sp, #slot, mul vl]`.
const STORE: u32 = 0xe580_03e0;
const LOAD: u32 = 0x8580_03e0;
const OF_VECTOR: u32 = 0x4000;

fn transfer(code: &mut Builder, opcode: u32, register: u32, slot: u32) {
    word(code, opcode | (slot >> 3) << 16 | (slot & 7) << 10 | register);
}

fn transfer_all(code: &mut Builder, opcode: u32) {
    (0..16).for_each(|number| transfer(code, opcode, number, number));
    (0..32).for_each(|number| transfer(code, opcode | OF_VECTOR, number, FIRST_VECTOR_SLOT + number));
}
