//! A thunk that keeps registers from a callee, for callers that count on more than the convention promises.

use regraft_ir::BinaryOperator::{Add, And, Subtract};
use regraft_ir::Condition::NotEqual;
use regraft_ir::{Architecture, Body, Memory, Operation, Register, RegisterSet, Target};

use super::{Frame, VectorUse, on_stack};

/// The widest vector registers that x86-64 callers use, if the processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VectorWidth {
    Xmm,
    Ymm,
    /// With the upper sixteen registers, and the masks.
    Zmm,
}

const VECTOR_SLOT: i64 = 64;
const FIRST_MASK: i64 = 32 * VECTOR_SLOT;
const WIDE_BYTES: i64 = FIRST_MASK + 8 * 8;
/// `xgetbv` changes the first three general registers. They wait in as many words, and its answer follows them.
const ANSWER: u8 = 3;

/// Calls `callee` with its own arguments, of which `stack_bytes` are on the stack, and keeps some registers from it.
pub fn preserving(
    architecture: Architecture,
    (kept, width): (RegisterSet, VectorWidth),
    callee: Target,
    stack_bytes: i64,
) -> Body {
    let convention = architecture.convention();
    let [_, spare] = crate::isa::machine(architecture).constants().temporaries;
    let mut preserved = convention.preserved.iter().copied().filter(|&register| register != convention.frame_pointer);
    let copying = [(); 2].map(|()| preserved.next().expect("each convention preserves several"));
    let saved = (kept & RegisterSet::GENERAL) | spare | RegisterSet::of(if stack_bytes > 0 { &copying } else { &[] });
    let mut frame = Frame::new(architecture);
    if width == VectorWidth::Xmm {
        frame.open(saved, 0, VectorUse::Low(kept & RegisterSet::VECTORS), 0);
        frame.save_vectors();
    } else {
        frame.open(saved, i64::from(ANSWER) + 1, VectorUse::Low(RegisterSet::NONE), WIDE_BYTES);
        frame.ask_for_widths();
        frame.transfer_widest((kept, width), spare, true);
    }
    if stack_bytes > 0 {
        frame.push_arguments((stack_bytes + 15) & !15, copying, spare);
    }
    frame.code.emit(Operation::Call, Some(callee));
    if stack_bytes > 0 {
        frame.set_stack_pointer();
    }
    if width == VectorWidth::Xmm {
        frame.restore_vectors();
    } else {
        frame.transfer_widest((kept, width), spare, false);
    }
    frame.restore_registers();
    frame.close();
    frame.code.emit(Operation::Return, None);
    frame.code.finish()
}

impl Frame {
    /// It goes downward, so it skips no guard page, and leaves the stack aligned for any vector.
    fn push_arguments(&mut self, bytes: i64, [rest, from]: [Register; 2], spare: Register) {
        let convention = self.architecture.convention();
        let (stack, first) = (convention.stack_pointer, self.stack_argument(0).displacement);
        self.code.offset(stack, stack, -(-bytes).rem_euclid(VECTOR_SLOT));
        self.code.copy(rest, bytes);
        let again = self.code.here();
        self.code.offset(stack, stack, -16);
        self.code.update(rest, Subtract, 16);
        self.code.copy(from, convention.frame_pointer);
        self.code.update(from, Add, rest);
        for offset in [8, 0] {
            self.code.copy(spare, Memory::at(from, first + offset));
            self.code.copy(Memory::at(stack, offset), spare);
        }
        self.code.jump_if(rest, NotEqual, 0, again);
    }

    /// Callers may choose their code by the processor, so wide registers may not exist.
    fn ask_for_widths(&mut self) {
        (0..ANSWER).for_each(|number| self.code.copy(self.word(number.into()), Register::general(number)));
        self.code.copy(Register::general(1), 0);
        self.code.encoded(&[0x0f, 0x01, 0xd0]); // xgetbv
        self.code.copy(self.word(ANSWER.into()), Register::general(0));
        (0..ANSWER).for_each(|number| self.code.copy(Register::general(number), self.word(number.into())));
    }

    fn transfer_widest(&mut self, (kept, widest): (RegisterSet, VectorWidth), spare: Register, is_store: bool) {
        let done = self.code.label();
        for (width, state) in [(VectorWidth::Zmm, 0xe6), (VectorWidth::Ymm, 0x06)] {
            if width <= widest {
                let narrower = self.code.label();
                self.code.copy(spare, self.word(ANSWER.into()));
                self.code.update(spare, And, state);
                self.code.jump_if(spare, NotEqual, state, narrower);
                self.transfer_at((kept, width), is_store);
                self.code.jump(done);
                self.code.bind(narrower);
            }
        }
        self.transfer_at((kept, VectorWidth::Xmm), is_store);
        self.code.bind(done);
    }

    fn transfer_at(&mut self, (kept, width): (RegisterSet, VectorWidth), is_store: bool) {
        let (movups, is_zmm) = (0x10 | u8::from(is_store), width == VectorWidth::Zmm);
        for number in (kept & RegisterSet::VECTORS).iter().map(Register::number).filter(|&it| it < 16 || is_zmm) {
            let (bit_3, bit_4) = (number >> 3 & 1, number >> 4);
            let opcode: &[u8] = match width {
                VectorWidth::Xmm => &[0x40 | bit_3 << 2, 0x0f, movups],
                VectorWidth::Ymm => &[0xc5, 0xfc ^ (bit_3 << 7), movups],
                VectorWidth::Zmm => &[0x62, 0xf1 ^ (bit_3 << 7 | bit_4 << 4), 0x7c, 0x48, movups],
            };
            on_stack(&mut self.code, opcode, number, VECTOR_SLOT * i64::from(number));
        }
        for number in (kept & RegisterSet::MASKS).iter().map(Register::number).filter(|&it| it < 8 && is_zmm) {
            let kmovq = [0xc4, 0xe1, 0xf8, 0x90 | u8::from(is_store)];
            on_stack(&mut self.code, &kmovq, number, FIRST_MASK + 8 * i64::from(number));
        }
    }
}
