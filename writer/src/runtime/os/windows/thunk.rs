//! Keeping every register from Windows' own code, which may change any part of a vector register.

use iced_x86::{Code, Instruction, MemoryOperand, Register as X86};
use regraft_ir::BinaryOperator::{And, Subtract};
use regraft_ir::Condition::Equal;
use regraft_ir::{Architecture, Body, Builder, Cfa, Memory, Operation, ProcedureId, Register, Target};

use super::kernel;
use crate::codegen::isa::x86_64::assemble;

const RAX: Register = Register::general(0);
const RDX: Register = Register::general(2);
const STACK: Register = Register::general(4);
const FRAME_POINTER: Register = Register::general(5);
/// With the callee's frame, it is smaller than a guard page.
const VECTOR_BYTES: i64 = 2752;

/// Calls a System V procedure from a stack of any alignment, and changes nothing but the flags.
pub fn keeping_all(callee: ProcedureId) -> Body {
    let (architecture, mut code) = (Architecture::X86_64, Builder::new(Architecture::X86_64));
    let saved: Vec<_> = architecture.general_registers().collect();
    saved.iter().for_each(|&register| code.save(register));
    let without_pointer = code.frame();
    code.copy(FRAME_POINTER, STACK);
    code.change_row(|row| row.cfa = Cfa::Offset(architecture.column(FRAME_POINTER), 8 + 8 * saved.len() as i32));
    code.update(STACK, Subtract, VECTOR_BYTES);
    code.update(STACK, And, -64);
    // `xsave` leaves most of its header as it is, and `xrstor` wants zeros there.
    (512..576).step_by(8).for_each(|offset| code.copy(Memory::at(STACK, offset), 0));
    transfer_vectors(&mut code, Code::Xsave64_mem, Code::Fxsave64_m512byte);
    code.emit(Operation::Call, Some(Target::Procedure(callee, 0)));
    transfer_vectors(&mut code, Code::Xrstor64_mem, Code::Fxrstor64_m512byte);
    code.copy(STACK, FRAME_POINTER);
    code.set_frame(without_pointer);
    saved.iter().rev().for_each(|&register| code.restore(register));
    code.emit(Operation::Return, None);
    code.finish()
}

fn transfer_vectors(code: &mut Builder, extended: Code, legacy: Code) {
    /// x87, SSE, AVX and AVX-512.
    const COMPONENTS: i64 = 0xe7;
    let on_stack = |opcode| assemble(Instruction::with1(opcode, MemoryOperand::with_base(X86::RSP)), |_| {});
    let [is_legacy, done] = std::array::from_fn(|_| code.label());
    code.copy(RAX, kernel::HAS_XSAVE);
    code.load_byte(RAX, Memory::at(RAX, 0));
    code.jump_if(RAX, Equal, 0, is_legacy);
    code.copy(RAX, COMPONENTS);
    code.copy(RDX, 0);
    code.encoded(&on_stack(extended));
    code.jump(done);
    code.bind(is_legacy);
    code.encoded(&on_stack(legacy));
    code.bind(done);
}
