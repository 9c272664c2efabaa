//! The quick test that the running thread holds the slot which its GS base leads to.
//!
//! It runs whenever control comes from unchanged code, and may run on a tiny stack. So its registers are chosen by hand:
//! it saves one, and only on the paths that need it.

use iced_x86::{Code, Instruction, MemoryOperand, Register as X86};
use regraft_ir::BinaryOperator::Subtract;
use regraft_ir::Condition::{self, AboveOrEqual, Below, Equal, NotEqual};
use regraft_ir::stored::counter_file::claim;
use regraft_ir::{
    Base, BlockId, Body, Builder, Comparison, Memory, Operand, Operation, ProcedureId, Register, Target, Test, Width,
};

use super::super::{Plan, state, wiped};
use super::{field, glibc};
use crate::codegen::isa::x86_64::{READ_GS_BASE, assemble};

const RAX: Register = Register::general(0);
const RCX: Register = Register::general(1);
const STACK_POINTER: Register = Register::general(4);
const R11: Register = Register::general(11);

/// How much of another stack is taken to be around the place where the thread was seen.
const OTHER_STACK: i64 = 32 << 10;

/// A call that has returned is on the stack that it was made on, so only an entry needs to look at that.
pub fn check(plan: &Plan, attach: ProcedureId, is_entry: bool) -> Body {
    let mut builder = Builder::new(plan.architecture);
    let (code, base_less_entry) = (&mut builder, Target::Data(plan.wiped, wiped::BASE_LESS_ENTRY as i32));
    // An instruction on `r11` and a word of the thread's slot.
    let with_claim = |code: &mut Builder, opcode, word| {
        let place = MemoryOperand::with_base(X86::RIP);
        let instruction = match opcode {
            Code::Mov_rm64_r64 => Instruction::with2(opcode, place, X86::R11),
            Code::Cmp_r32_rm32 => Instruction::with2(opcode, X86::R11D, place),
            _ => Instruction::with2(opcode, X86::R11, place),
        };
        let bytes = assemble(instruction, |it| it.set_segment_prefix(X86::GS));
        code.encoded_for(&bytes, Some(Target::Data(plan.slot, field(plan, word) as i32)));
    };
    let load_depth = |code: &mut Builder| {
        code.emit(Operation::ThreadIdentity(R11), None);
        code.update(R11, Subtract, STACK_POINTER);
    };
    let [elsewhere, passed, failed, unclaimed, slowly] = std::array::from_fn(|_| code.label());
    // `rdgsbase` may be unknown to the kernel until this is set.
    compare(code, Memory::TARGET, 0, base_less_entry);
    branch(code, Equal, unclaimed);
    code.save(R11);
    let with_saved = code.frame();
    code.encoded(&(READ_GS_BASE.encode)(&[R11]));
    code.update(R11, Subtract, thread_word(glibc::PENDING));
    compare(code, R11, Memory::TARGET, base_less_entry);
    branch(code, NotEqual, failed);
    code.emit(Operation::Move { width: Width::W32, to: R11.into(), from: thread_word(glibc::ID).into() }, None);
    with_claim(code, Code::Cmp_r32_rm32, claim::HOLDER);
    branch(code, NotEqual, failed);
    if is_entry {
        load_depth(code);
        with_claim(code, Code::Sub_r64_rm64, claim::STACK_TOP);
        with_claim(code, Code::Cmp_r64_rm64, claim::STACK_SIZE);
        branch(code, AboveOrEqual, elsewhere);
    }
    code.bind(passed);
    code.restore(R11);
    code.emit(Operation::Return, None);

    code.set_frame(with_saved);
    if is_entry {
        code.bind(elsewhere);
        load_depth(code);
        with_claim(code, Code::Sub_r64_rm64, claim::OTHER_STACK_TOP);
        code.jump_if(R11, Below, OTHER_STACK, passed);
        [RAX, RCX].into_iter().for_each(|register| code.save(register));
        code.copy(RAX, regraft_ir::abi::linux::GETTID.number(plan.architecture));
        code.emit(Operation::SystemCall, None);
        code.copy(R11, RAX);
        [RCX, RAX].into_iter().for_each(|register| code.restore(register));
        with_claim(code, Code::Cmp_r32_rm32, claim::HOLDER);
        branch(code, NotEqual, failed);
        load_depth(code);
        code.offset(R11, R11, -OTHER_STACK / 2);
        with_claim(code, Code::Mov_rm64_r64, claim::OTHER_STACK_TOP);
        code.jump(passed);
    }
    code.bind(failed);
    code.restore(R11);
    code.bind(unclaimed);
    compare(code, Memory::TARGET, 0, Target::Data(plan.storage.state, state::ENDED_CHECKS as i32));
    branch(code, Equal, slowly);
    code.emit(Operation::Return, None);
    code.bind(slowly);
    code.emit(Operation::Jump, Some(Target::Procedure(attach, 0)));
    builder.finish()
}

fn thread_word(offset: i64) -> Memory {
    Memory { base: Base::Thread, index: None, displacement: offset }
}

fn compare(code: &mut Builder, left: impl Into<Operand>, right: impl Into<Operand>, target: Target) {
    let (left, right) = (left.into(), right.into());
    code.emit(Operation::Compare { comparison: Comparison::Subtract, width: Width::W64, left, right }, Some(target));
}

fn branch(code: &mut Builder, condition: Condition, to: BlockId) {
    code.emit(Operation::Branch(Test::Flags(condition)), Some(Target::Block(to)));
}
