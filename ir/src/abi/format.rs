//! The file formats, and the way that each describes stack frames.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Elf,
    Pe,
}

/// The kind of table from which a stack is unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unwinding {
    /// DWARF call frame information, which can describe any instruction.
    EhFrame,
    /// Windows' unwind codes, which describe a prologue and know an epilogue by its shape.
    Pdata,
}

impl Format {
    pub fn unwinding(self) -> Unwinding {
        match self {
            Self::Elf => Unwinding::EhFrame,
            Self::Pe => Unwinding::Pdata,
        }
    }
}
