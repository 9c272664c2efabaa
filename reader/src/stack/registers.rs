//! The general registers of one frame, of which some may be unknown.

use regraft_ir::Architecture;

/// The names of the words in the kernel's general register set, and the DWARF column of each.
const X86_64: [(&str, Option<u16>); 23] = [
    ("r15", Some(15)),
    ("r14", Some(14)),
    ("r13", Some(13)),
    ("r12", Some(12)),
    ("rbp", Some(6)),
    ("rbx", Some(3)),
    ("r11", Some(11)),
    ("r10", Some(10)),
    ("r9", Some(9)),
    ("r8", Some(8)),
    ("rax", Some(0)),
    ("rcx", Some(2)),
    ("rdx", Some(1)),
    ("rsi", Some(4)),
    ("rdi", Some(5)),
    ("orig_rax", None),
    ("rip", None),
    ("cs", None),
    ("eflags", None),
    ("rsp", Some(7)),
    ("ss", None),
    ("fs_base", None),
    ("gs_base", None),
];

/// Return addresses on AArch64 may be signed in the bits above these.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub architecture: Architecture,
    pub program_counter: u64,
    /// By DWARF column.
    values: [Option<u64>; 32],
}

impl Registers {
    /// What the kernel shows of a thread without stopping it.
    pub fn few(architecture: Architecture, program_counter: u64, stack_pointer: u64) -> Self {
        let mut this = Self { architecture, program_counter, values: [None; 32] };
        this.set(this.stack_column(), Some(stack_pointer));
        this
    }

    /// Adds the arguments of the system call that the thread is in.
    pub fn in_call(mut self, arguments: [u64; 6]) -> Self {
        let columns = match self.architecture {
            Architecture::X86_64 => [5, 4, 1, 10, 8, 9],
            Architecture::Aarch64 => [0, 1, 2, 3, 4, 5],
        };
        columns.into_iter().zip(arguments).for_each(|(column, value)| self.set(column, Some(value)));
        self
    }

    /// From the kernel's general register set, as `ptrace` and core files give it.
    pub fn all(architecture: Architecture, words: &[u64]) -> Option<Self> {
        Some(match architecture {
            Architecture::X86_64 => {
                let mut this = Self::few(architecture, *words.get(16)?, *words.get(19)?);
                for (&(_, column), &word) in X86_64.iter().zip(words) {
                    column.inspect(|&column| this.set(column, Some(word)));
                }
                this
            }
            Architecture::Aarch64 => {
                Self { architecture, program_counter: *words.get(32)?, values: words.first_chunk()?.map(Some) }
            }
        })
    }

    /// The names of the words of that set.
    pub fn names(architecture: Architecture) -> Vec<String> {
        match architecture {
            Architecture::X86_64 => X86_64.map(|(name, _)| name.to_owned()).into(),
            Architecture::Aarch64 => {
                (0..31).map(|number| format!("x{number}")).chain(["sp", "pc", "pstate"].map(String::from)).collect()
            }
        }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(self.stack_column()).unwrap_or(0)
    }

    pub(super) fn get(&self, column: u16) -> Option<u64> {
        match (self.architecture, column) {
            (Architecture::X86_64, 16) => Some(self.program_counter),
            _ => *self.values.get(usize::from(column))?,
        }
    }

    pub(super) fn set(&mut self, column: u16, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(column)) {
            *place = value;
        }
    }

    pub(super) fn stack_column(&self) -> u16 {
        match self.architecture {
            Architecture::X86_64 => 7,
            Architecture::Aarch64 => 31,
        }
    }

    pub(super) fn frame_column(&self) -> u16 {
        match self.architecture {
            Architecture::X86_64 => 6,
            Architecture::Aarch64 => 29,
        }
    }

    /// A saved return address without its signature.
    pub(super) fn plain(&self, address: u64) -> u64 {
        match self.architecture {
            Architecture::X86_64 => address,
            Architecture::Aarch64 => address & ADDRESS_BITS,
        }
    }
}
