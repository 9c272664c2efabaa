//! Instruction sets. The rest of the reader knows one only through its [`InstructionSet`] table and its
//! [`Decoder`], so a new one is a folder that fills in both, and an arm in [`of`].

mod aarch64;
pub mod decode;
mod expand;
mod x86_64;

use object::elf::RelocationType;
use regraft_ir::{Address, Architecture, Component, ProcedureId, Span};

use decode::Decoder;

pub fn of(architecture: Architecture) -> &'static InstructionSet {
    match architecture {
        Architecture::X86_64 => &x86_64::INSTRUCTION_SET,
        Architecture::Aarch64 => &aarch64::INSTRUCTION_SET,
    }
}

pub struct InstructionSet {
    /// Makes a decoder for bytes that start at an address.
    pub decoder: for<'a> fn(Address, &'a [u8]) -> Box<dyn Decoder + 'a>,
    /// Whether the decoder reports a `constant` for each instruction with a number of more than 16 bits.
    pub reports_constants: bool,
    /// Whether a copy of a jump table is faster than landing on a jump at each old label.
    pub copies_jump_tables: bool,
    /// The DWARF column of the program counter.
    pub program_counter_column: u16,
    /// If return addresses may be signed, the bits that are not the signature.
    pub unsigned_address_bits: Option<u64>,
    pub patterns: Patterns,
    pub elf: ElfAbi,
    pub linux: LinuxAbi,
}

/// The first three arguments of a call, where they seem to be small constants.
pub type Arguments = [Option<u32>; 3];

/// Recognizes code by its bytes, where it is not known where instructions start.
pub struct Patterns {
    /// Visits the calls and jumps that start in some code, each with its target or with the slot that it goes through.
    pub for_each_call: fn(&CallSearch<'_>, &mut dyn FnMut(CallSite)),
    /// Guesses at a call's arguments from the bytes before it.
    pub constant_arguments: Option<fn(&[u8]) -> Arguments>,
    /// If the eight bytes before a return address end in a direct call, the distance from there to the callee.
    pub direct_call_distance: fn(u64) -> Option<i64>,
    pub ends_in_indirect_call: fn(u64) -> bool,
    /// Finds import stubs in code, where their unwind rules do not show them.
    pub possible_stubs: Option<StubSearch>,
    /// Whether some code starts as Microsoft's `__chkstk` does.
    pub is_stack_probe: fn(&[u8]) -> bool,
    /// See [`crate::hidden_user_of`].
    pub hidden_user_of: fn(&Component, &str) -> Option<ProcedureId>,
}

type StubSearch = fn(Address, &[u8]) -> Vec<Span>;

pub struct CallSearch<'a> {
    pub start: Address,
    pub code: &'a [u8],
    /// How much of `code` to search. A call that starts there may end in the rest.
    pub length: usize,
    /// Calls to other addresses are left out.
    pub targets: Span,
    /// Whether calls through slots are wanted too.
    pub has_slots: bool,
}

pub struct CallSite {
    pub at: Address,
    pub target: Address,
    /// `target` is then the slot that holds the callee's address.
    pub is_through_slot: bool,
}

/// The instruction set's supplement to ELF.
pub struct ElfAbi {
    pub no_relocation: RelocationType,
    pub relative: RelocationType,
    pub resolved: RelocationType,
    /// The relocations of the global offset table.
    pub slots: [RelocationType; 2],
    pub absolute: RelocationType,
    pub copy: RelocationType,
    pub thread_offset: RelocationType,
    /// If so, `ld -z mark-plt` keeps something else in the addend.
    pub slots_ignore_addend: bool,
    /// Whether every C library runs `DT_INIT` and `DT_FINI`, and not only the arrays.
    pub always_runs_init: bool,
    /// From the thread pointer to a program's thread-local storage, given the size and alignment of that.
    pub thread_storage_offset: fn(u64, u64) -> Option<u64>,
}

/// How Linux and its C libraries use the instruction set.
pub struct LinuxAbi {
    /// The names of the words in the kernel's general register set, with spaces between.
    pub register_names: &'static str,
    pub register_set_words: usize,
    pub register_set: SavedRegisters,
    /// Which word of that set is the thread pointer, if one is.
    pub thread_pointer_word: Option<usize>,
    /// The code that a signal handler returns to.
    pub signal_return: &'static [u8],
    /// From the stack pointer at that code to the interrupted registers.
    pub signal_frame_offset: u64,
    pub signal_frame: SavedRegisters,
    /// The offset of the program counter in `ucontext_t`.
    pub context_program_counter: i64,
    pub system_call: &'static [u8],
    /// The instruction that sets a system call's number.
    pub load_number: fn(u32) -> Vec<u8>,
    /// The instruction by which the function `syscall` makes its first argument the number.
    pub copy_number: &'static [u8],
    pub mlockall: u32,
    pub prctl: u32,
    pub seccomp: u32,
    /// The distance from the thread pointer to `errno`, if some code is musl's `__errno_location`.
    pub musl_errno_offset: fn(&[u8]) -> Option<i64>,
}

/// Where registers are in an array of words.
pub struct SavedRegisters {
    /// By DWARF column.
    pub general: &'static [usize],
    pub program_counter: usize,
}
