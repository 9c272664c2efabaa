//! All that the generator asks of an instruction set. Each one is a file here that fills in an [`Isa`].

mod aarch64;
pub mod x86_64;

use regraft_ir::{Architecture, BinaryOperator, Register, RegisterSet, Signal, Width};

use super::select::Location;

pub struct Isa {
    /// The general registers that may be allocated have numbers below this.
    pub general_registers: u8,
    /// The same for the vector registers.
    pub vector_registers: u8,
    /// The numbers of those whose low halves a callee must keep. They are never allocated.
    pub preserved_vectors: std::ops::Range<u8>,
    /// The general registers that have another job.
    pub reserved: RegisterSet,
    /// Holds where an indirect call leads. It carries no argument, and a jump through it may land on any entry.
    pub call_destination: Register,
    /// Tells a variadic callee how many vector registers may hold arguments.
    pub vector_count: Option<Register>,
    /// The registers, apart from arguments, that a short hand-tuned procedure may change.
    pub temporaries: RegisterSet,
    /// Whether registers are saved by pushing them, rather than by storing them in a frame.
    pub pushes_registers: bool,
    /// Whether profilers expect each procedure that calls to link its frame to its caller's.
    pub chains_frames: bool,
    pub trap_signal: Signal,

    /// Whether most instructions put their result in their first operand.
    pub overwrites_operand: bool,
    /// Whether arithmetic can take an operand from memory.
    pub has_memory_operands: bool,
    /// Whether an instruction, other than a shift, can hold a constant.
    pub fits_immediate: fn(BinaryOperator, Width, i64) -> bool,
    /// Whether a store can hold a constant.
    pub stores_immediate: fn(i64) -> bool,
    /// Whether one load or store of this width can name a location.
    pub is_addressable: fn(Width, &Location) -> bool,
    /// The shifts with which one instruction adds an index to a base.
    pub index_shifts: &'static [u8],
    /// The only register that can hold the count of a shift.
    pub shift_count: Option<Register>,
    /// The only registers for the low and the high half of a wide product or dividend.
    pub wide_pair: Option<[Register; 2]>,
    /// The only register for the expected and the old value of a compare-and-exchange.
    pub exchange_register: Option<Register>,
    /// How much of a register is written when a condition becomes 1 or 0.
    pub condition_width: Width,
    pub has_parity: bool,
    /// Whether only a store and a later load can be seen out of order.
    pub orders_memory: bool,
    /// Whether a float that is too large converts to the nearest integer, rather than to the lowest.
    pub saturates: bool,
    /// Whether an unsigned integer converts to a float.
    pub converts_unsigned: bool,

    /// Reads the clock that all cores share: whole, or as its low and its high 32 bits.
    pub ticks: Native,
    /// Reads how many ticks make a second.
    pub tick_frequency: Option<Native>,
    /// Reads the thread pointer without following it.
    pub thread_pointer: Native,
    /// Atomically adds its first input to the word at its second, and gives what was there.
    pub fetch_add: Native,
    /// Calls its input, which need not be marked as a branch target. Lowering does not see that this is a call.
    pub opaque_call: Native,
}

/// An instruction, or a fixed sequence of them, that no neutral operation stands for.
#[derive(Debug)]
pub struct Native {
    pub name: &'static str,
    pub operands: &'static [Role],
    /// Takes a register for each operand.
    pub encode: fn(&[Register]) -> Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Input,
    /// An input that is read after an output has been written.
    LateInput,
    Output,
    OutputIn(Register),
    /// An output in the register of the first operand.
    Overwrite,
}

pub fn of(architecture: Architecture) -> &'static Isa {
    match architecture {
        Architecture::X86_64 => &x86_64::ISA,
        Architecture::Aarch64 => &aarch64::ISA,
    }
}

impl Isa {
    pub(super) fn allocatable(&self) -> RegisterSet {
        let general = (0..self.general_registers).map(Register::general);
        let all = general.chain((0..self.vector_registers).map(Register::vector));
        all.fold(RegisterSet::NONE, RegisterSet::with) - self.reserved - self.preserved_vectors()
    }

    pub fn preserved_vectors(&self) -> RegisterSet {
        self.preserved_vectors.clone().map(Register::vector).fold(RegisterSet::NONE, RegisterSet::with)
    }
}
