//! What the translator must know of each instruction set's C convention, and of what its compilers produce.

use regraft_ir::{Architecture, Register};

pub struct Isa {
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
}

/// The registers of x86-64 that pair with AArch64's first ones.
const PAIRED: [u8; 9] = [0, 2, 1, 6, 7, 8, 9, 10, 11];

static X86_64: Isa = Isa {
    result_address: None,
    spare: Register::general(10),
    copies_structures: true,
    passes_float_members: false,
    fills_registers_in_order: false,
    has_microsoft_convention: true,
    has_global_guard: false,
    inverts_borrow: false,
    has_outlined_code: false,
    has_tables_relative_to_data: true,
    wide_halves: 16,
    general_carrier: |number| PAIRED.iter().position(|&other| other == number).map(|place| place as u8),
    vector_carrier: |number, is_lower| match number {
        0..8 => Some(number + if is_lower { 0 } else { 16 }),
        // The upper half of `ymm0` or `ymm1`.
        16..18 => Some(number + if is_lower { 8 } else { 10 }),
        _ => None,
    },
};

static AARCH64: Isa = Isa {
    result_address: Some(Register::general(8)),
    spare: Register::general(8),
    copies_structures: false,
    passes_float_members: true,
    fills_registers_in_order: true,
    has_microsoft_convention: false,
    has_global_guard: true,
    inverts_borrow: true,
    has_outlined_code: true,
    has_tables_relative_to_data: false,
    wide_halves: 0,
    general_carrier: |number| PAIRED.get(usize::from(number)).copied(),
    vector_carrier: |number, is_lower| (number < 8).then(|| number + if is_lower { 0 } else { 8 }),
};

pub fn of(architecture: Architecture) -> &'static Isa {
    match architecture {
        Architecture::X86_64 => &X86_64,
        Architecture::Aarch64 => &AARCH64,
    }
}
