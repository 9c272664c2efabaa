//! What an instruction reads and writes.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::abi::linux;
use crate::{Architecture, BinaryOperator, Flags, Operand, Operation, Register, RegisterSet, Test, Width};

/// The effects of the instruction itself: those of a call leave out what the callee does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Effects {
    pub reads: RegisterSet,
    /// What may change, in whole or in part.
    pub writes: RegisterSet,
    /// The part of `writes` whose old value is always wholly lost.
    pub overwrites: RegisterSet,
    pub reads_memory: bool,
    pub writes_memory: bool,
}

impl Effects {
    pub const NONE: Self = Self {
        reads: RegisterSet::NONE,
        writes: RegisterSet::NONE,
        overwrites: RegisterSet::NONE,
        reads_memory: false,
        writes_memory: false,
    };

    /// Touches everything.
    pub const UNKNOWN: Self = Self {
        reads: RegisterSet::ALL,
        writes: RegisterSet::ALL,
        overwrites: RegisterSet::NONE,
        reads_memory: true,
        writes_memory: true,
    };

    /// What is live before the instruction, given what is live after it.
    #[inline]
    pub fn live_before(&self, after: RegisterSet) -> RegisterSet {
        (after - self.overwrites) | self.reads
    }

    /// The effects of an operation that was made, not lifted.
    pub fn of(operation: &Operation, architecture: Architecture) -> Self {
        let convention = architecture.convention();
        let stack = Self::NONE.read(convention.stack_pointer).overwrite(convention.stack_pointer);
        let link = match convention.link {
            Some(link) => Self::NONE.overwrite(link),
            None => Self { writes_memory: true, ..stack },
        };
        let none = Self::NONE;
        match *operation {
            Operation::Nothing | Operation::BranchTarget | Operation::Jump => none,
            Operation::Increment(_) | Operation::Flag(_) | Operation::Probe(_) => none,
            Operation::Move { width, to, from } => none.read(from).write(to, width),
            Operation::Extend { width, to, from, .. } => none.read(from).write(to.into(), width),
            Operation::AddressOf { width, to, of } => Self { reads: of.registers(), ..none }.write(to.into(), width),
            Operation::Binary { operator, width, to, left, right, flags } => {
                let effects = none.read(left).read(right).write(to, width);
                match operator {
                    BinaryOperator::AddWithCarry | BinaryOperator::SubtractWithBorrow => {
                        effects.read(Register::CARRY).flags(flags)
                    }
                    // A shift by nothing leaves the flags, and a rotation leaves most of them.
                    BinaryOperator::Shift(_) if flags != Flags::Keep => effects.flags(Flags::Clobber),
                    _ => effects.flags(flags),
                }
            }
            Operation::Unary { width, to, from, flags, .. } => none.read(from).write(to, width).flags(flags),
            Operation::Compare { left, right, .. } => none.read(left).read(right).flags(Flags::Set),
            Operation::Select { condition, width, to, then, otherwise } => {
                Self { reads: condition.flags(), ..none }.read(then).read(otherwise).write(to, width)
            }
            Operation::Push(from) => Self { writes_memory: true, ..stack.read(from) },
            Operation::Pop(to) => Self { reads_memory: true, ..stack.write(to, Width::W64) },
            Operation::Exchange { register, memory } => {
                none.read(register).read(memory).overwrite(register).write(memory.into(), Width::W64)
            }
            Operation::CompareExchange { width, old, memory, expected, new } => {
                let reads = none.read(expected).read(new).read(memory);
                reads.write(memory.into(), width).overwrite(old).flags(Flags::Clobber)
            }
            Operation::Fence(_) => Self { reads_memory: true, writes_memory: true, ..none },
            Operation::Deposit { to, from, .. } => Self { writes: to.into(), ..none.read(from) },
            Operation::Float { operator, to, operands, .. } => {
                Self { reads: RegisterSet::of(&operands[..operator.operand_count()]), writes: to.into(), ..none }
            }
            Operation::FloatCompare { left, right, .. } => none.read(left).read(right).flags(Flags::Set),
            Operation::ThreadIdentity(to) => none.overwrite(to),
            Operation::Branch(Test::Flags(condition)) => Self { reads: condition.flags(), ..none },
            Operation::Branch(Test::Zero { register, .. } | Test::Bit { register, .. }) => none.read(register),
            Operation::Link | Operation::Call => link,
            Operation::IndirectJump(to) => none.read(to),
            Operation::IndirectCall(to) => link.read(to),
            Operation::Return => match convention.link {
                Some(link) => none.read(link),
                None => Self { reads_memory: true, ..stack },
            },
            // Added code makes system calls only on Linux.
            Operation::SystemCall => {
                let calls = linux::system_calls(architecture);
                let reads = RegisterSet::of(&calls.arguments) | calls.number;
                Self { reads, writes: calls.clobbers, overwrites: calls.clobbers, ..Self::UNKNOWN }
            }
            // A signal handler may look at any register.
            Operation::Trap => Self { reads: RegisterSet::ALL - convention.scratch, ..none },
            Operation::Native => Self::UNKNOWN,
        }
    }

    fn read(mut self, operand: impl Into<Operand>) -> Self {
        let operand = operand.into();
        self.reads |= operand.registers();
        self.reads_memory |= matches!(operand, Operand::Memory(_));
        self
    }

    fn overwrite(mut self, registers: impl Into<RegisterSet>) -> Self {
        let registers = registers.into();
        self.writes |= registers;
        self.overwrites |= registers;
        self
    }

    fn write(mut self, operand: Operand, width: Width) -> Self {
        match operand {
            Operand::Register(register) if width >= Width::W32 => return self.overwrite(register),
            Operand::Memory(memory) => {
                self.reads |= memory.registers();
                self.writes_memory = true;
            }
            _ => self.writes |= operand.registers(),
        }
        self
    }

    fn flags(self, flags: Flags) -> Self {
        match flags {
            Flags::Keep => self,
            Flags::Set => self.overwrite(RegisterSet::FLAGS),
            Flags::SetExceptCarry => self.overwrite(RegisterSet::FLAGS - Register::CARRY),
            Flags::Clobber => Self { writes: self.writes | RegisterSet::FLAGS, ..self },
        }
    }
}

/// The number of an [`Effects`] that lasts as long as the process. Millions of instructions have a few thousand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SharedEffects(u32);

type Numbers = FxHashMap<Effects, SharedEffects>;

/// The effects with the first numbers. The second stands in for any new ones once the numbers have run out.
const RESERVED: [Effects; 2] =
    [Effects::NONE, Effects { reads: Effects::UNKNOWN.reads.with(Register::MONITOR), ..Effects::UNKNOWN }];

static ALL: LazyLock<boxcar::Vec<Effects>> = LazyLock::new(|| RESERVED.into_iter().collect());
static NUMBERS: LazyLock<Mutex<Numbers>> =
    LazyLock::new(|| Mutex::new(RESERVED.into_iter().zip((0..).map(SharedEffects)).collect()));

thread_local!(static NUMBERS_HERE: RefCell<Numbers> = RefCell::default());

impl SharedEffects {
    pub const NONE: Self = Self(0);
    const WORST: Self = Self(1);
    pub(crate) const BITS: u32 = 22;

    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    /// `number` must come from [`number`](Self::number).
    #[inline]
    pub fn with_number(number: u32) -> Self {
        Self(number)
    }

    #[inline]
    pub fn get(self) -> &'static Effects {
        &ALL[self.0 as usize]
    }
}

impl Effects {
    pub fn intern(self) -> SharedEffects {
        NUMBERS_HERE.with_borrow_mut(|here| *here.entry(self).or_insert_with(|| self.find_number()))
    }

    fn find_number(self) -> SharedEffects {
        let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        if numbers.len() >= 1 << SharedEffects::BITS {
            return numbers.get(&self).copied().unwrap_or(SharedEffects::WORST);
        }
        *numbers.entry(self).or_insert_with(|| SharedEffects(ALL.push(self) as u32))
    }
}

impl Deref for SharedEffects {
    type Target = Effects;

    #[inline]
    fn deref(&self) -> &Effects {
        self.get()
    }
}

impl fmt::Debug for SharedEffects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
