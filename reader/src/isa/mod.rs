//! Instruction sets. The rest of the reader knows one only through its [`InstructionSet`] table and its
//! [`Decoder`], so a new one is a folder that fills in both, and an arm in [`of`].

mod aarch64;
mod expand;
mod x86_64;

use object::elf::RelocationType;
use regraft_ir::{Access, Address, Architecture, Component, Flow, Operation, ProcedureId, SharedEffects, Span};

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

/// What finding code needs to know about an instruction, beyond its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// Does nothing, and is what assemblers and linkers align code with.
    Filler,
    /// A trap that linkers fill gaps with.
    TrapFiller,
    /// [`Operation::BranchTarget`].
    BranchTarget,
    /// Puts its `reference` in a register, without reading from there.
    TakesAddress,
    /// Like `TakesAddress`, for the start of a page: a later instruction adds the rest.
    TakesPage,
    /// Valid, but compilers do not emit it for user programs, so it suggests data.
    Unlikely,
    /// Depends on its address in a way that no writer can keep.
    Unmovable,
    /// Uses or sets the register that per-thread counters are found through.
    ManagesThreads,
    /// AArch64's `pacm` and the instruction after it, which signs the return address with its own.
    SignsWithAddress,
    /// The same, with one that authenticates it. `x16` holds the address of the one that signed.
    AuthenticatesWithAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoded {
    pub length: u8,
    pub flow: Flow,
    pub class: Class,
    /// The address that it names relative to its own: a direct transfer's destination, or an operand. It becomes
    /// the instruction's target.
    pub reference: Option<Address>,
    /// A constant that could be an address, if the component is not position-independent.
    pub constant: Option<Address>,
}

/// Decodes the instructions of one run of bytes, in any order. `None` means bytes that are no instruction.
pub trait Decoder {
    fn decode(&mut self, address: Address) -> Option<Decoded>;

    /// The fast path. It fills in the lengths of some plain instructions from `address` on, and says how many. Those
    /// are `Ordinary`, go on to the next, and have no `reference`, and no `constant` among `addresses`.
    fn plain_run(&mut self, address: Address, addresses: Span, lengths: &mut [u8]) -> usize;

    fn decode_with_effects(&mut self, address: Address) -> Option<(Decoded, SharedEffects)>;

    /// An operand that stands for the `reference` is [`Memory::TARGET`](regraft_ir::Memory::TARGET).
    fn operation(&mut self, address: Address) -> Operation;

    fn expansion(&mut self, address: Address) -> Option<Vec<regraft_ir::Step>>;

    /// The memory that it touches. `None` if addresses and widths cannot describe that.
    fn accesses(&mut self, address: Address) -> Option<Vec<Access>>;

    fn disassemble(&mut self, address: Address) -> String;
}

impl dyn Decoder + '_ {
    /// The instructions that start in a span, each with its address, up to any bytes that are none.
    pub fn straight_through(&mut self, span: Span) -> impl Iterator<Item = (Address, Decoded)> {
        let mut next = span.start;
        std::iter::from_fn(move || {
            let (at, decoded) = (next, (next < span.end).then(|| self.decode(next))??);
            next += decoded.length.into();
            Some((at, decoded))
        })
    }
}
