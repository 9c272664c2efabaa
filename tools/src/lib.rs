//! Changes compiled programs without their source: files, commands and running processes.
//!
//! A [`Tool`] is a closure over a [`Program`], which has [`Component`]s, [`Procedure`]s, [`Block`]s and
//! [`Instruction`]s. It edits them or [adds probes](Instrument), and reads the [`Results`].

pub mod diagnose;

mod api;
mod cli;
mod count;
mod cover;
mod data;
mod edit;
mod error;
mod heap;
mod instrument;
mod live;
mod names;
mod optimize;
mod output_file;
mod probe;
mod reflect;
mod results;
mod selection;
mod tool;
mod trace;
mod translate;
mod view;

pub use api::{
    Access, Block, Component, Data, Edge, Export, Import, Instruction, Loop, Procedure, Program, SourceLine, Target,
};
pub use edit::{Code, ProcedureCopy};
pub use error::{Error, ErrorKind, Result};
pub use heap::{BlockGroup, Contents, Damage, Growth, HeapReport, Leak};
pub use instrument::{At, Instrument, values};
pub use live::{
    Allocation, ExitStatus, Launch, LoadedComponent, Patch, Process, ProcessAddress, ProcessInfo, Processes,
    Protection, System, Transport,
};
pub use probe::{Parameter, Word};

pub use reflect::{
    CopyReport, Denial, DumpOptions, Match, ReflectOptions, Reflected, Reflection, Snapshot, Twin, reflect_self,
};
pub use regraft_ir::{Address, Architecture};
pub use results::{ComponentResults, Event, Events, Results, Site, SiteId, ThreadEvents};
pub use tool::Tool;
pub use translate::Object;

/// What instructions do, in terms that fit every instruction set.
pub mod code {
    pub use regraft_ir::{
        Base, BinaryOperator, Comparison, Condition, EdgeKind, Extension, Fence, Flags, FloatOperator, Flow, Index,
        Memory, Operand, Operation, Register, RegisterSet, Relations, Rounding, Shift, Test, UnaryOperator, Width,
    };
}

/// All that most tools need.
pub mod prelude {
    pub use std::process::ExitCode;

    pub use crate::values::{
        Argument, BranchTaken, BranchTarget, FloatArgument, ReturnAddress, ReturnValue, StackPointer, ThisSite,
    };
    pub use crate::{At, Block, Code, Component, Instruction, Instrument, Procedure, Program, Results, SiteId, Tool};
}

/// For the binary and the fuzz targets. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::count::description::{Description, seal};
    pub use crate::count::{Start, instrument, leave_uncountable};
    pub use crate::data::counter_file::CounterFile;
    pub use crate::data::log::Log;
    pub use crate::names::demangle;
    pub use crate::reflect::check_core;
}
