//! The platform-neutral representation of programs. Internal to `regraft`: any release may change it.
//!
//! A [`Program`] is made of [`Component`]s, which hold [`Procedure`]s. A procedure's [`Body`] of
//! [`Block`]s and [`Instruction`]s is lifted when it is first asked for. Things refer to each other by id, through
//! [`Target`]s; only a linker turns those into addresses.

pub mod analysis;
pub mod text;

mod address;
mod architecture;
mod block;
mod body;
mod builder;
mod changes;
mod component;
mod edit;
mod effects;
mod exclusive;
mod expansion;
mod float;
mod format;
mod handler;
mod id;
mod idioms;
mod instruction;
mod jump_table;
mod linkage;
mod obstacle;
mod operation;
mod os;
mod probe;
mod procedure;
mod program;
mod register;
mod shared_effects;
pub mod stored;
mod target;
mod tie;
mod transplant;
mod unwind;
mod verify;

pub use address::{Address, Span};
pub use architecture::{Architecture, Convention};
pub use block::{Block, BlockKind};
pub use body::{Body, Edge, EdgeKind};
pub use builder::Builder;
pub use changes::{AddedImport, Changes, Counters, NeededVersion, PointerPatch, Sharing};
pub use component::{Component, Contents, Data, Export, Habits, Import};
pub use effects::Effects;
pub use expansion::{Role, Step};
pub use float::{FloatOperator, Relations, Rounding};
pub use format::Format;
pub use handler::{Handler, Piece, Resumption, Scope};
pub use id::{
    Arena, BlockId, CalleeId, CounterId, DataId, FrameId, Id, ImportId, InstructionId, ProbeId, ProcedureId, TableId,
};
pub use idioms::Idioms;
pub use instruction::{Flow, Form, Instruction};
pub use jump_table::{EntryFormat, JumpTable};
pub use linkage::{Linkage, Pointee, Scalar, Signature, Type, Variable};
pub use obstacle::Obstacle;
pub use operation::{
    Base, BinaryOperator, Comparison, Condition, Extension, Fence, Flags, Index, Memory, Operand, Operation, Shift,
    Test, UnaryOperator, Width,
};
pub use os::OperatingSystem;
pub use probe::{Access, Callee, ProbeCall, Shifted, Value};
pub use procedure::{Change, Entry, Exposure, Link, Origin, Procedure, Source};
pub use program::{Program, Read};
pub use register::{Register, RegisterSet};
pub use shared_effects::SharedEffects;
pub use target::Target;
pub use tie::Tie;
pub use transplant::Encoding;
pub use unwind::{CallSite, Cfa, Column, ExceptionTable, Frame, Pointer, Row, Rule, Unwind, UnwindTable};
pub use verify::{VerifyError, verify};
