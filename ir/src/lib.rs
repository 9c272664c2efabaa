//! The platform-neutral representation of programs. Internal to `regraft`: any release may change it.
//!
//! A [`Program`] is made of [`Component`]s, which hold [`Procedure`]s. A procedure's [`Body`] of
//! [`Block`]s and [`Instruction`]s is lifted when it is first asked for. Things refer to each other by id, through
//! [`Target`]s; only a linker turns those into addresses.

pub mod abi;
pub mod analysis;
pub mod edit;
pub mod stored;
pub mod text;

mod address;
mod address_dependency;
mod block;
mod body;
mod builder;
mod changes;
mod component;
mod effects;
mod expansion;
mod float;
mod handler;
mod id;
mod instruction;
mod linkage;
mod obstacle;
mod operation;
mod probe;
mod procedure;
mod program;
mod target;
mod unwind;
mod verify;

pub use abi::{
    Architecture, Convention, Format, Idioms, OperatingSystem, Register, RegisterSet, SystemCallConvention, Unwinding,
};
pub use address::{Address, Span};
pub use address_dependency::AddressDependency;
pub use block::{Block, BlockKind};
pub use body::{Body, Edge, EdgeKind};
pub use builder::Builder;
pub use changes::{AddedImport, Changes, Counters, ElfChanges, NeededVersion, PeChanges, PointerPatch, Sharing};
pub use component::{Component, Contents, Data, ElfFacts, Export, Import, ProcessTraits};
pub use edit::Encoding;
pub use effects::{Effects, SharedEffects};
pub use expansion::{Role, Signal, Step};
pub use float::{FloatOperator, Relations, Rounding};
pub use handler::{Handler, Piece, Resumption, Scope};
pub use id::{
    Arena, BlockId, CalleeId, CounterId, DataId, FrameId, Id, ImportId, InstructionId, ProbeId, ProcedureId, TableId,
};
pub use instruction::{Flow, Form, Instruction};
pub use linkage::{Linkage, Pointee, Scalar, Signature, Type, Variable};
pub use obstacle::Obstacle;
pub use operation::{
    Base, BinaryOperator, Comparison, Condition, Extension, Fence, Flags, Index, Memory, Operand, Operation, Shift,
    Test, UnaryOperator, Width,
};
pub use probe::{Access, Callee, ProbeCall, Shifted, Value};
pub use procedure::{Change, Entry, Exposure, Link, Origin, Procedure, Source};
pub use program::{Program, Read};
pub use target::{EntryFormat, JumpTable, Target};
pub use unwind::{CallSite, Cfa, Column, ExceptionTable, FrameState, Pointer, Row, Rule, Unwind, UnwindTable};
pub use verify::{VerifyError, verify};
