//! What it takes to lift code out of its file: where the data holds addresses, and what procedures take and give.

use crate::{Address, Extension, Span, Width};

/// What a word holds once the file is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pointee {
    Own(Address),
    Import {
        name: Box<str>,
        addend: i64,
    },
    /// A description of something that only the loader can work out.
    Opaque(&'static str),
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Box<str>,
    pub span: Span,
    /// It belongs to a library, and the loader copies it here.
    pub is_import: bool,
}

/// Each list is sorted by address.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    pub pointers: Vec<(Address, Pointee)>,
    /// The slots of those pointers whose relocation only adds the load bias to what the file has there.
    pub packed: Vec<Address>,
    pub variables: Vec<Variable>,
    /// Memory that may change while the program runs.
    pub writable: Vec<Span>,
    /// Imports that may be missing.
    pub weak_imports: Vec<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Integer(Extension),
    Float(Width),
}

impl Scalar {
    pub const WORD: Self = Self::Integer(Extension::NONE);

    pub fn width(self) -> Width {
        match self {
            Self::Integer(extension) => extension.from,
            Self::Float(width) => width,
        }
    }
}

/// As much of a C type as calling conventions ask about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Scalar(Scalar),
    /// The fields are all its scalars, with their offsets. They may be left out if it has more than 32 bytes.
    Aggregate {
        size: u64,
        alignment: u64,
        fields: Vec<(u64, Scalar)>,
    },
    /// A description of a type whose form differs between instruction sets, or is not known.
    Unportable(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Option<Type>,
    /// More arguments may follow.
    pub is_variadic: bool,
}
