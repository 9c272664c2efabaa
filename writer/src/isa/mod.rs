//! The instruction sets: one interface, [`Machine`], and a folder for each.
//!
//! No method has a default, so a new instruction set does not compile until it has answered every question.

pub(crate) mod aarch64;
pub(crate) mod x86_64;

use object::elf::RelocationType;
use regraft_ir::{
    Address, Architecture, Counters, Flow, JumpTable, Operation, Register, RegisterSet, Shifted, Span, Target, Test,
};

use crate::assembler::Assembler;
use crate::error::{Encoded, Result, WriteError};

pub fn machine(architecture: Architecture) -> &'static dyn Machine {
    match architecture {
        Architecture::X86_64 => &x86_64::X86 { mapped: None },
        Architecture::Aarch64 => &aarch64::AARCH64,
    }
}

/// A direct jump, branch or call, without its destination. Only the instruction set interprets the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchForm(pub u32);

/// A way of writing an address into code. Only the instruction set interprets the number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldKind(pub u8);

/// The jumps that lead from old code to new.
#[derive(Clone, Copy)]
pub struct JumpSizes {
    pub long: u64,
    /// The size of a shorter jump, and how far it reaches either way. It leads to a long one.
    pub short: Option<(u64, u64)>,
    /// The bytes that change nothing before a jump. A short jump can end in one, and so share it with the next entry.
    pub prefixes: &'static [u8],
}

pub struct Constants {
    pub jump: BranchForm,
    pub call: BranchForm,
    pub jump_sizes: JumpSizes,
    /// Goes before a direct jump, so that an unwinder that reads the code does not take it for a tail call.
    pub inner_jump_mark: &'static [u8],
    /// The byte that fills gaps which never run.
    pub trap_byte: u8,
    /// Two registers that carry no argument, for a probe's own use. The flags are saved through the first.
    pub temporaries: [Register; 2],
    /// What must come before a jump that replaces some code, so that indirect branches may still land there.
    pub mark_before_jump: fn(&[u8]) -> &'static [u8],
    /// The offsets of the instructions in some code that a processor may get wrong at the end of a page.
    pub risky_at_page_end: fn(&[u8]) -> Vec<u32>,
    pub elf: ElfTypes,
    /// Matches a direct call, given the [`NEAR`] bytes before it and twice as many from its start on.
    pub recognise_find_object: fn(&[u8], &[u8]) -> Option<Call>,
}

/// Where `struct dl_find_object` has the address of `.eh_frame_hdr`.
const INDEX_FIELD: u32 = 32;
/// How far from a call of `_dl_find_object` the instructions that belong to it are looked for, in bytes.
pub const NEAR: usize = 32;

/// A call that may be that of `_dl_find_object`.
pub struct Call {
    /// From the call to its callee.
    pub distance: i64,
    /// Whether the code around it does as the unwinder does: it passes a structure on the stack, reads the address of
    /// `.eh_frame_hdr` from that, and compares the header's version with 1.
    pub is_typical: bool,
}

/// How ELF names the instruction set, and its relocations.
pub struct ElfTypes {
    pub architecture: object::Architecture,
    pub absolute_64: RelocationType,
    pub pc_relative_32: RelocationType,
    /// The loader adds the load bias.
    pub relative: RelocationType,
    pub jump_slot: RelocationType,
    /// The relocation that fills in the field at the start of some bytes, and its addend.
    pub of_field: fn(&[u8], FieldKind) -> (RelocationType, i64),
}

/// Where an instruction or a probe is put.
#[derive(Clone, Copy)]
pub struct Site {
    /// What holds a needed value just before.
    pub live: RegisterSet,
    /// Whether nothing is kept below the stack pointer.
    pub has_free_stack: bool,
}

/// Says what is live after an instruction. It is costly, and most instructions do not ask.
pub type LiveAfter<'a> = &'a dyn Fn() -> RegisterSet;

/// An instruction of the input that refers to something.
#[derive(Clone, Copy)]
pub struct Lifted<'a> {
    pub bytes: &'a [u8],
    pub target: Target,
    pub live: LiveAfter<'a>,
}

/// Jumps beyond a branch's reach. A veneer's *head* lies near the branch, and jumps to its *tail* near the destination.
/// The two together change no register or flag.
#[derive(Clone, Copy)]
pub struct Veneers {
    /// How far the longest branch goes either way.
    pub reach: u64,
    /// The kind of field that may lead to a veneer instead.
    pub branch: FieldKind,
    pub head_size: u64,
    /// Takes the head's own address and the tail's.
    pub head: fn(Address, Address) -> Option<Vec<u8>>,
    pub tail_size: u64,
    /// Takes the tail's own address and the destination.
    pub tail: fn(Address, Address) -> Option<Vec<u8>>,
}

impl Veneers {
    /// The reach to count on before veneers have taken their room.
    pub fn sure_reach(&self) -> u64 {
        self.reach - self.reach / 8
    }
}

/// Direct jumps, branches and calls.
pub trait Branches {
    fn branch_form(&self, test: Test) -> Option<BranchForm>;
    fn lifted_branch_form(&self, bytes: &[u8]) -> Option<BranchForm>;
    /// The branch that is taken exactly when this one is not.
    fn inverted(&self, form: BranchForm) -> Option<BranchForm>;
    /// The size of the shortest encoding that reaches `distance` bytes from its own start.
    fn branch_size(&self, form: BranchForm, distance: i64) -> u8;
    fn write_branch(&self, bytes: &mut Vec<u8>, form: BranchForm, size: u8, distance: i64);
    /// A branch out of the procedure.
    fn far_branch(&self, code: &mut Assembler, form: BranchForm, to: Target);
}

/// Calls whose old bytes a live patch has covered.
pub trait CallEmulation {
    /// Whether a call can be emulated: replaced by code elsewhere that leaves the same return address, and jumps.
    fn can_emulate_call(&self, bytes: &[u8]) -> bool;
    /// Stores `back` where a call would store its return address.
    fn leave_return_address(&self, code: &mut Assembler, back: Target);
    /// `slot` is what the call's memory operand refers to.
    fn emulate_indirect(&self, code: &mut Assembler, call: &[u8], slot: Option<Target>, back: Target) -> Option<()>;
}

/// Inline probes, and the parts of a probe's call that no neutral operation expresses.
pub trait Probes {
    fn increment(&self, code: &mut Assembler, counters: &Counters, counter: Target, site: Site);
    /// Whether an increment or a flag needs a register.
    fn counts_with_registers(&self) -> bool;
    /// Stores 1 in a byte, and keeps the flags.
    fn flag(&self, code: &mut Assembler, byte: Target, live: LiveAfter<'_>);
    /// Copies the flags to the first of a probe's temporaries.
    fn read_flags(&self, code: &mut Assembler, to: Register);
    fn write_flags(&self, code: &mut Assembler, from: Register);
    /// Turns the value of `shifted`'s register, in the second temporary, into a number of elements. It keeps the flags.
    fn count_elements(&self, code: &mut Assembler, shifted: Shifted, element_bytes: u8) -> Option<()>;
    /// Calls `counters.attach` unless the running thread is ready to count. It has no branch to relax.
    fn check_thread(&self, code: &mut Assembler, counters: &Counters, site: Site);
    /// The same after a call, where some thread is known to have been ready.
    fn check_thread_again(&self, code: &mut Assembler, counters: &Counters, site: Site);
    /// The branch that is taken if [`test_cookie`](Self::test_cookie) finds none. `None` if there are no cookies.
    fn without_cookie(&self) -> Option<BranchForm> {
        None
    }
    /// Looks for the cookie that names `old_entry`, or else for a return's. It changes the flags.
    fn test_cookie(&self, _: &mut Assembler, _old_entry: Option<Target>) {}
    /// Writes the cookie before a call, a tail call or a return. Where checks are cheap, it does nothing.
    fn set_cookie(&self, code: &mut Assembler, transfer: Operation, target: Option<Target>);
    /// The atomic form of an instruction, if that increments a counter of the thread's own.
    fn as_atomic_increment(&self, bytes: &[u8]) -> Option<Vec<u8>>;
}

pub trait Machine: Branches + CallEmulation + Probes + Sync {
    fn constants(&self) -> &'static Constants;

    /// `None` if branches reach as far as any other reference.
    fn veneers(&self) -> Option<Veneers>;
    /// Appends instructions that do nothing.
    fn fill(&self, bytes: &mut Vec<u8>, size: usize);

    /// Encodes any operation but a direct transfer or a probe.
    fn operation(&self, code: &mut Assembler, operation: &Operation, target: Option<Target>) -> Encoded;
    /// Copies an instruction, so that its operand is still at its target.
    fn relocate(&self, code: &mut Assembler, instruction: Lifted<'_>) -> Encoded;
    /// Copies an instruction that loads from or jumps through a table, so that it uses the table's copy.
    fn use_table(&self, code: &mut Assembler, instruction: Lifted<'_>, flow: Flow, table: &JumpTable) -> Option<()>;
    /// Copies an instruction that computes an address, or its last part, so that it computes that of `target`.
    fn restate(&self, code: &mut Assembler, bytes: &[u8], target: Target) -> Option<()>;

    /// Fills in the field at the start of `bytes`, which is at `place`. `None` if the value is out of reach.
    /// The value for a table is how far its copy is from it.
    fn fill_field(&self, bytes: &mut [u8], kind: FieldKind, place: Address, value: Address) -> Option<()>;
}

impl dyn Machine + '_ {
    /// The shortest encoding of a direct transfer.
    pub fn shortest_branch(&self, form: BranchForm, from: Address, to: Address) -> Vec<u8> {
        let (mut bytes, distance) = (Vec::new(), to.relative_to(from));
        self.write_branch(&mut bytes, form, self.branch_size(form, distance), distance);
        bytes
    }

    /// A jump that fills `place`.
    pub fn entry_jump(&self, place: Span, to: Address) -> Result<Vec<u8>> {
        let (mut bytes, form, distance) = (Vec::new(), self.constants().jump, to.relative_to(place.start));
        self.write_branch(&mut bytes, form, place.size() as u8, distance);
        let reach = self.veneers().map_or(i32::MAX as u64 - place.size(), |veneers| veneers.reach);
        if distance.unsigned_abs() <= reach { Ok(bytes) } else { Err(WriteError::OutOfReach("new code")) }
    }
}
