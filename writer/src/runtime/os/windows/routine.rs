//! A builder with names for registers, calls of Windows, and strings.

use std::ops::{Deref, DerefMut};

use regraft_ir::{
    Architecture, BlockId, Body, Builder, Condition, Extension, Memory, Operand, OperatingSystem, Operation, Register,
    Target, Width,
};

use super::Plan;
use super::kernel::{Function, thread};
use crate::argument::Argument;

pub const STACK: Register = Register::general(4);
/// These survive calls: the address of the process's variables, and that of the thread's environment block.
pub const STATE: Register = Register::general(3);
pub const THREAD: Register = Register::general(6);
pub const A: Register = Register::general(12);
pub const B: Register = Register::general(13);
pub const C: Register = Register::general(14);
/// These do not.
pub const RESULT: Register = Register::general(0);
pub const T: Register = Register::general(10);
pub const U: Register = Register::general(11);

/// Calls Windows with arguments of mixed kinds.
macro_rules! call {
    ($routine:expr, $function:ident $(, $argument:expr)*) => {{
        let arguments = [$($crate::argument::Argument::from($argument)),*];
        $routine.call($crate::runtime::os::windows::kernel::Function::$function, &arguments)
    }};
}
pub(super) use call;

/// One of the process's variables.
pub fn variable(offset: i64) -> Memory {
    Memory::at(STATE, offset)
}

pub struct Routine<'a> {
    builder: Builder,
    pub plan: &'a Plan,
    texts: Vec<u8>,
}

impl Deref for Routine<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Routine<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a> Routine<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { builder: Builder::new(Architecture::X86_64), plan, texts: Vec::new() }
    }

    /// The body, and the strings that it refers to.
    pub fn finish(self) -> (Body, Vec<u8>) {
        (self.builder.finish(), self.texts)
    }

    /// A string in UTF-16.
    pub fn text(&mut self, text: &str) -> Target {
        let target = Target::Data(self.plan.texts, self.texts.len() as i32);
        self.texts.extend(text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes));
        target
    }

    pub fn load(&mut self, to: Register, argument: Argument) {
        argument.load(&mut self.builder, to, STATE);
    }

    pub fn load_narrow(&mut self, to: Register, from: impl Into<Operand>, extension: Extension) {
        self.emit(Operation::Extend { width: Width::W64, to, from: from.into(), extension }, None);
    }

    pub fn store_narrow(&mut self, to: Memory, from: impl Into<Operand>, width: Width) {
        self.emit(Operation::Move { width, to: to.into(), from: from.into() }, None);
    }

    pub fn last_error(&mut self, to: Register) {
        self.emit(
            Operation::Move { width: Width::W32, to: to.into(), from: Memory::at(THREAD, thread::LAST_ERROR).into() },
            None,
        );
    }

    /// The frame must have room for the arguments, which may use `T`, `U` and the registers that survive calls.
    pub fn call(&mut self, function: Function, arguments: &[Argument]) {
        let registers = OperatingSystem::Windows.convention(Architecture::X86_64).arguments;
        for (index, &argument) in arguments.iter().enumerate() {
            let register = registers.get(index).copied().unwrap_or(RESULT);
            self.load(register, argument);
            if register == RESULT {
                self.copy(Memory::at(STACK, 8 * index as i64), RESULT);
            }
        }
        let slot = Target::Data(self.plan.imports[function as usize], 0);
        self.emit(Operation::Move { width: Width::W64, to: RESULT.into(), from: Memory::TARGET.into() }, Some(slot));
        // `call rax; nop`. After a call that it can see, the linker would check the thread, and so come here again.
        self.encoded(&[0xff, 0xd0, 0x90]);
    }

    /// For a function that returns 32 bits, which are 0 if it failed.
    pub fn jump_if_false(&mut self, to: BlockId) {
        self.emit(Operation::Move { width: Width::W32, to: RESULT.into(), from: RESULT.into() }, None);
        self.jump_if(RESULT, Condition::Equal, 0, to);
    }

    /// Copies the UTF-16 string at `T` to `end` in units of `width`, and leaves `end` at the copy's terminator.
    pub fn append(&mut self, end: Register, width: Width) {
        let (again, fits, done) = (self.here(), self.label(), self.label());
        self.load_narrow(U, Memory::at(T, 0), Extension::zero(Width::W16));
        if width == Width::W8 {
            self.jump_if(U, Condition::Below, 0x7f, fits);
            self.copy(U, i64::from(b'?'));
        }
        self.bind(fits);
        self.store_narrow(Memory::at(end, 0), U, width);
        self.jump_if(U, Condition::Equal, 0, done);
        self.offset(T, T, 2);
        self.offset(end, end, width.bytes() as i64);
        self.jump(again);
        self.bind(done);
    }

    pub fn append_text(&mut self, end: Register, text: &str, width: Width) {
        let text = self.text(text);
        self.address_of(T, text);
        self.append(end, width);
    }
}
