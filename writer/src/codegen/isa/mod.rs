//! All that the generator and the translator ask of an instruction set. Each one is a file here that fills in an [`Isa`].

mod aarch64;
pub mod x86_64;

use regalloc2::{Operand, VReg};
use regraft_ir::{Architecture, BinaryOperator, Register, RegisterSet, Signal, Width};

use super::select::Location;

/// The registers of x86-64 that pair with AArch64's first ones.
const PAIRED: [u8; 9] = [0, 2, 1, 6, 7, 8, 9, 10, 11];

/// Its groups are registers, instructions, what C compilers do, and native instructions.
pub struct Isa {
    /// How many vector registers there are.
    pub vector_registers: u8,
    /// The numbers of those whose low halves a callee must keep. They are never allocated.
    pub preserved_vectors: std::ops::Range<u8>,
    /// The general registers that have another job, apart from the stack pointer.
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

    /// Where a caller passes the address of a result that is too large for registers, unless as the first argument.
    pub result_address: Option<Register>,
    /// A register that is free on entry. It carries such an address through calls that have no signature.
    pub spare: Register,
    /// Whether a large structure is passed as a copy on the stack, rather than by its address.
    pub copies_structures: bool,
    /// Whether a structure of a few floats takes a vector register for each, rather than one for each word.
    pub passes_float_members: bool,
    /// Whether a register that an argument has skipped stays unused.
    pub fills_registers_in_order: bool,
    pub has_microsoft_convention: bool,
    /// Whether the stack protector's word is a variable, rather than part of each thread's control block.
    pub has_global_guard: bool,
    /// Whether a subtraction sets the carry when it does not borrow.
    pub inverts_borrow: bool,
    /// Whether compilers share the tails of procedures, as callees that follow no convention.
    pub has_outlined_code: bool,
    pub has_tables_relative_to_data: bool,
    /// What expansions add to a vector register's number to name its bits above the first 128.
    pub wide_halves: u8,
    /// The register of the other instruction set that returns a general one.
    pub general_carrier: fn(u8) -> Option<u8>,
    /// The same for the lower or the upper half of a vector register.
    pub vector_carrier: fn(u8, bool) -> Option<u8>,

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
    /// The constraint of each input, and then of each output.
    pub operands: &'static [fn(VReg) -> Operand],
    /// Takes a register for each operand.
    pub encode: fn(&[Register]) -> Vec<u8>,
}

pub fn of(architecture: Architecture) -> &'static Isa {
    match architecture {
        Architecture::X86_64 => &x86_64::ISA,
        Architecture::Aarch64 => &aarch64::ISA,
    }
}

pub(super) fn allocatable(architecture: Architecture) -> RegisterSet {
    let isa = of(architecture);
    let all = architecture.general_registers().chain((0..isa.vector_registers).map(Register::vector));
    all.fold(RegisterSet::NONE, RegisterSet::with) - isa.reserved - isa.preserved_vectors()
}

impl Isa {
    pub fn preserved_vectors(&self) -> RegisterSet {
        self.preserved_vectors.clone().map(Register::vector).fold(RegisterSet::NONE, RegisterSet::with)
    }
}
