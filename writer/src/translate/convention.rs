//! Where each instruction set's C convention puts arguments and results.

use regraft_ir::{Architecture, Register, RegisterSet, Scalar, Signature, Type, Width};

use super::error::Reason;
use super::isa;
pub(crate) use crate::codegen::{Slot, select::FLOAT_ARGUMENTS, stack_at_entry};

/// Where AArch64 keeps the stack protector's word.
pub const GUARD: &str = "__stack_chk_guard";
/// Where x86-64 keeps it in each thread's control block.
pub const THREAD_GUARD: i64 = 0x28;
/// How many bytes of the stack are taken to be arguments where nothing says how many are.
pub const OPEN_BYTES: i64 = 256;

/// The general and the vector registers, with the halves of those.
pub const REAL: RegisterSet = RegisterSet::GENERAL.union(RegisterSet::VECTORS).union(RegisterSet::UPPER_HALVES);

pub fn is_real(register: Register) -> bool {
    register < Register::FIRST_TEMPORARY && REAL.contains(register)
}

pub fn is_vector(register: Register) -> bool {
    is_real(register) && !RegisterSet::GENERAL.contains(register)
}

/// What a procedure gives back unchanged, apart from the stack pointer.
pub fn preserved(architecture: Architecture) -> RegisterSet {
    let convention = architecture.convention();
    let general = RegisterSet::of(convention.preserved);
    convention.link.map_or(general, |link| general | link) | isa::of(architecture).preserved_vectors()
}

pub fn clobbered(architecture: Architecture) -> RegisterSet {
    let general = architecture.general_registers().fold(RegisterSet::NONE, |set, register| set | register);
    (general | RegisterSet::VECTORS | RegisterSet::UPPER_HALVES | RegisterSet::FLAGS) - preserved(architecture)
}

pub fn results(architecture: Architecture) -> RegisterSet {
    (0..4).map(Register::vector).fold(RegisterSet::of(architecture.convention().results), RegisterSet::with)
}

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub offset: u64,
    pub scalar: Scalar,
    pub slot: Slot,
}

#[derive(Clone, Debug)]
pub enum Passing {
    Pieces(Vec<Piece>),
    /// The slot holds the value's address. For a result, it is an argument.
    Reference(Slot),
}

impl Passing {
    pub fn slots(&self) -> Vec<Slot> {
        match self {
            Self::Pieces(pieces) => pieces.iter().map(|piece| piece.slot).collect(),
            Self::Reference(slot) => vec![*slot],
        }
    }

    /// Whether both split the value in the same way.
    pub fn matches(&self, other: &Self) -> bool {
        let shape = |piece: &Piece| (piece.offset, piece.scalar);
        matches!((self, other), (Self::Pieces(own), Self::Pieces(other)) if own.iter().map(shape).eq(other.iter().map(shape)))
    }
}

/// A signature that may have several results, so that every register which could hold one is carried across.
#[derive(Clone, Debug, Default)]
pub struct Prototype {
    pub parameters: Vec<Type>,
    pub results: Vec<Type>,
    pub carries_spare: bool,
}

/// Where one convention puts the parts of a prototype.
pub struct Layout {
    pub parameters: Vec<Passing>,
    pub results: Vec<Passing>,
    pub stack_bytes: i64,
    words: usize,
    floats: u8,
}

const DOUBLE: Type = Type::Scalar(Scalar::Float(Width::W64));
const WORD: Type = Type::Scalar(Scalar::WORD);

impl Prototype {
    pub fn of(signature: &Signature) -> Result<Self, Reason> {
        const LARGEST: u64 = 4096;
        for kind in signature.parameters.iter().chain(&signature.result) {
            match *kind {
                Type::Unportable(what) => return Err(Reason::Signature(what)),
                Type::Aggregate { alignment: 17.., .. } => return Err(Reason::Signature("an over-aligned structure")),
                _ => {}
            }
        }
        if signature.parameters.iter().any(|kind| size(kind) > LARGEST) {
            return Err(Reason::TooManyArguments(LARGEST as i64));
        }
        let results = signature.result.iter().cloned().collect();
        Ok(Self { parameters: signature.parameters.clone(), results, carries_spare: false })
    }

    /// For a procedure of which nothing is known: integers stay in order, and so do floating-point numbers.
    pub fn unknown(source: Architecture) -> Self {
        let results = [WORD, WORD, DOUBLE, DOUBLE, DOUBLE, DOUBLE].into();
        Self { parameters: Vec::new(), results, carries_spare: isa::of(source).result_address.is_some() }
    }

    /// Adds parameters until the source's convention uses these registers and this much of the stack.
    pub fn extended(mut self, source: Architecture, registers: RegisterSet, stack_bytes: i64) -> Self {
        let (layout, general) = (self.layout(source), source.convention().arguments);
        let floats = (0..FLOAT_ARGUMENTS).rfind(|&number| registers.contains(Register::vector(number)));
        let words = match (stack_bytes - layout.stack_bytes) / 8 {
            more @ 1.. => general.len() + more as usize,
            _ => general.iter().rposition(|&register| registers.contains(register)).map_or(0, |last| last + 1),
        };
        self.parameters.extend((layout.floats..floats.map_or(0, |last| last + 1)).map(|_| DOUBLE));
        self.parameters.extend((layout.words..words).map(|_| WORD));
        self
    }

    /// Whether a caller that knows nothing of it would pass everything in the right places.
    pub fn is_positional(&self) -> bool {
        let [one, other] = [Architecture::X86_64, Architecture::Aarch64].map(|architecture| self.layout(architecture));
        let own =
            std::iter::zip(one.parameters.iter().chain(&one.results), other.parameters.iter().chain(&other.results));
        let is_plain = |passing: &Passing| match passing {
            Passing::Pieces(pieces) => pieces.iter().all(|piece| {
                matches!(piece.slot, Slot::Register(_))
                    || (pieces.len() == 1 && matches!(piece.scalar, Scalar::Integer(_)))
            }),
            Passing::Reference(_) => false,
        };
        let is_aligned = |kind: &Type| matches!(kind, Type::Aggregate { alignment: 16, .. });
        own.into_iter().all(|(one, other)| one.matches(other) && is_plain(one) && is_plain(other))
            && !self.parameters.iter().any(is_aligned)
    }

    /// The slots that a caller fills.
    pub fn inputs(&self, architecture: Architecture) -> impl Iterator<Item = Slot> + use<> {
        let spare = self.carries_spare.then(|| Slot::Register(isa::of(architecture).spare));
        Vec::from_iter(self.layout(architecture).arguments()).into_iter().chain(spare)
    }

    pub fn layout(&self, architecture: Architecture) -> Layout {
        let convention = architecture.convention();
        let mut returned = Allocator { architecture, general: convention.results, words: 0, floats: 0, stack: 0 };
        let mut passed = Allocator { general: convention.arguments, ..returned };
        let isa = isa::of(architecture);
        let result = |kind| match split(kind, architecture) {
            Some(pieces) => returned.place(&pieces, kind),
            None => Passing::Reference(isa.result_address.map_or_else(|| passed.word(), Slot::Register)),
        };
        let results = self.results.iter().map(result).collect();
        let parameter = |kind| match split(kind, architecture) {
            Some(pieces) => passed.place(&pieces, kind),
            None if isa.copies_structures => passed.on_stack(&words(kind), kind),
            None => Passing::Reference(passed.word()),
        };
        let parameters = self.parameters.iter().map(parameter).collect();
        Layout { parameters, results, stack_bytes: passed.stack, words: passed.words, floats: passed.floats }
    }
}

impl Layout {
    pub fn arguments(&self) -> impl Iterator<Item = Slot> {
        let hidden = self.results.iter().filter(|result| matches!(result, Passing::Reference(_)));
        self.parameters.iter().chain(hidden).flat_map(Passing::slots)
    }

    /// The slots that a callee fills.
    pub fn returned(&self) -> impl Iterator<Item = Slot> {
        self.results.iter().filter(|result| matches!(result, Passing::Pieces(_))).flat_map(Passing::slots)
    }
}

pub fn registers(slots: impl Iterator<Item = Slot>) -> RegisterSet {
    slots.fold(RegisterSet::NONE, |set, slot| if let Slot::Register(register) = slot { set | register } else { set })
}

pub fn size(kind: &Type) -> u64 {
    if let Type::Aggregate { size, .. } = *kind { size } else { 8 }
}

fn words(kind: &Type) -> Vec<(u64, Scalar)> {
    match *kind {
        Type::Scalar(scalar) => vec![(0, scalar)],
        _ => (0..size(kind)).step_by(8).map(|offset| (offset, Scalar::WORD)).collect(),
    }
}

/// The pieces in which a value goes into registers, unless it never does.
fn split(kind: &Type, architecture: Architecture) -> Option<Vec<(u64, Scalar)>> {
    let Type::Aggregate { size, fields, .. } = kind else { return Some(words(kind)) };
    let by_members = isa::of(architecture).passes_float_members;
    if let Some(&(_, first @ Scalar::Float(width))) = fields.first().filter(|_| by_members) {
        let members: Vec<_> =
            (0..*size).step_by(width.bytes() as usize).take(5).map(|offset| (offset, first)).collect();
        if members.len() <= 4
            && fields.iter().all(|&(_, field)| field == first)
            && members.iter().all(|member| fields.contains(member))
        {
            return Some(members);
        }
    }
    let class = |(offset, word)| {
        let mut within = fields.iter().filter(|&&(place, _)| place & !7 == offset);
        let is_float = !by_members && within.all(|(_, field)| matches!(field, Scalar::Float(_)));
        (offset, if is_float { Scalar::Float(Width::W64) } else { word })
    };
    (*size <= 16).then(|| words(kind).into_iter().map(class).collect())
}

#[derive(Clone, Copy)]
struct Allocator {
    architecture: Architecture,
    general: &'static [Register],
    words: usize,
    floats: u8,
    stack: i64,
}

impl Allocator {
    fn word(&mut self) -> Slot {
        self.place(&[(0, Scalar::WORD)], &WORD).slots()[0]
    }

    fn place(&mut self, pieces: &[(u64, Scalar)], kind: &Type) -> Passing {
        let floats = pieces.iter().filter(|(_, scalar)| matches!(scalar, Scalar::Float(_))).count();
        let in_order = isa::of(self.architecture).fills_registers_in_order;
        if in_order && floats == 0 && matches!(kind, Type::Aggregate { alignment: 16, .. }) {
            self.words = self.words.next_multiple_of(2);
        }
        if self.words + pieces.len() - floats > self.general.len() || self.floats + floats as u8 > FLOAT_ARGUMENTS {
            match floats {
                _ if !in_order => {}
                0 => self.words = self.general.len(),
                _ => self.floats = FLOAT_ARGUMENTS,
            }
            return self.on_stack(&words(kind), kind);
        }
        let piece = |&(offset, scalar): &(u64, Scalar)| {
            let register = if let Scalar::Float(_) = scalar {
                self.floats += 1;
                Register::vector(self.floats - 1)
            } else {
                self.words += 1;
                self.general[self.words - 1]
            };
            Piece { offset, scalar, slot: Slot::Register(register) }
        };
        Passing::Pieces(pieces.iter().map(piece).collect())
    }

    fn on_stack(&mut self, words: &[(u64, Scalar)], kind: &Type) -> Passing {
        let start =
            if matches!(kind, Type::Aggregate { alignment: 16, .. }) { (self.stack + 15) & !15 } else { self.stack };
        self.stack = start + 8 * words.len() as i64;
        let piece =
            |&(offset, scalar): &(u64, Scalar)| Piece { offset, scalar, slot: Slot::Stack(start + offset as i64) };
        Passing::Pieces(words.iter().map(piece).collect())
    }
}
