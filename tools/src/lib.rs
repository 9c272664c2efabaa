//! Changes compiled programs without their source: files, commands and running processes.
//!
//! A [`Tool`] is a closure over a [`Program`], which has [`Component`]s, [`Procedure`]s, [`Block`]s and
//! [`Instruction`]s. It edits them with new [`Code`] or [adds probes](Instrument), and reads the [`Results`].
//!
//! ```no_run
//! use regraft::prelude::*;
//!
//! regraft::shared!(static BYTES: Counter);
//!
//! #[regraft::probe]
//! fn on_malloc(size: u64) {
//!     BYTES.add(size);
//! }
//!
//! fn main() -> ExitCode {
//!     Tool::new(|program| program.procedure("malloc")?.add_call(At::Entry, on_malloc, (Argument(0),)))
//!         .report(|results| println!("{} bytes", results.read(&BYTES)))
//!         .main()
//! }
//! ```
//!
//! [`live`] controls processes without a command line, [`reflect`] copies them, and [`heap`] and [`diagnose`] find
//! what is wrong with them.
// Diagnosis uses parts of the other modules that nothing else does.
#![cfg_attr(not(feature = "diagnosis"), allow(dead_code, unused_imports))]

mod api;
mod cli;
mod engine;
mod error;
mod in_target;
mod output_file;
mod process;
mod store;
mod text;

pub use api::code;
#[cfg(feature = "diagnosis")]
pub use process::{diagnose, heap};
pub use process::{live, reflect};
pub use store::{note, profile};
pub use text::numbers;

pub use api::{
    Access, Architecture, At, Block, Code, Component, Data, Edge, Export, Import, Instruction, Instrument, Loop,
    Object, Procedure, ProcedureCopy, Program, SourceFunction, SourceLine, Target, Tool, values,
};
pub use error::{Error, ErrorKind, Result};
pub use in_target::{Counter, Flag, Maximum, Parameter, Probe, Replacement, Setting, Shareable, Shared, Word, emit};
/// Makes a function a probe, for [`Instrument::add_call`] to run inside the target.
///
/// Its parameters are [`Parameter`]s. It can use `core`, other functions, statics, [`shared!`] statics and [`emit`],
/// but no thread-local storage, heap or C library. It changes none of the program's state. If it panics, it is
/// switched off in that process and reported.
///
/// | Option | Effect |
/// |---|---|
/// | `reentrant` | It also runs in a signal handler that interrupted a probe. Otherwise that call is skipped and counted. |
/// | `library = "libNAME.so"` | It runs from that `cdylib`, which lies beside the tool, and can use `std`. |
///
/// ```
/// use regraft::prelude::*;
///
/// regraft::shared!(static LARGEST: Maximum);
///
/// #[regraft::probe]
/// fn on_allocation(size: u64) {
///     LARGEST.offer(size);
/// }
///
/// let program = Program::open("/usr/bin/bash")?;
/// program.procedure("xmalloc")?.add_call(At::Entry, on_allocation, (Argument(0),))?;
/// # Ok::<(), regraft::Error>(())
/// ```
///
/// The values must suit the parameters:
///
/// ```compile_fail,E0277
/// # use regraft::prelude::*;
/// #[regraft::probe]
/// fn on_allocation(size: u64) {}
///
/// Tool::new(|program| program.procedure("xmalloc")?.add_call(At::Entry, on_allocation, ("large",)));
/// ```
pub use regraft_macros::probe;
/// Makes a function a replacement, for [`Procedure::replace_with`] or [`Import::replace_with`].
///
/// Its first parameter is the original. Up to six integers, pointers and floats follow, which with its result must be
/// those of the original. It can use what a [probe](macro@probe) can. If it panics, the original gets that call and
/// all later ones.
///
/// ```
/// #[regraft::replacement]
/// fn roomy(malloc: impl Fn(usize) -> *mut u8, size: usize) -> *mut u8 {
///     malloc(size.saturating_add(64))
/// }
///
/// regraft::Program::open("/usr/bin/bash")?.procedure("xmalloc")?.replace_with(roomy)?;
/// # Ok::<(), regraft::Error>(())
/// ```
pub use regraft_macros::replacement;

pub use regraft_injector::ProcessAddress;
pub use regraft_ir::Address;
pub use store::results::{ComponentResults, Event, Events, Results, Site, SiteId, ThreadEvents};

/// Symbols as people read them.
pub mod names {
    pub use crate::text::json::json_string;
    pub use crate::text::names::{demangle, demangle_briefly, printable};
}

/// All that most tools need.
pub mod prelude {
    #[doc(no_inline)]
    pub use std::process::ExitCode;

    #[doc(no_inline)]
    pub use crate::values::{
        Argument, BranchTaken, BranchTarget, FloatArgument, ReturnAddress, ReturnValue, StackPointer, ThisSite,
    };
    pub use crate::{
        At, Block, Code, Component, Counter, Edge, Flag, Instruction, Instrument, Maximum, Procedure, Program, Results,
        SiteId, Target, Tool,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/tools.md")]
struct Guide;

/// For the binary, the macros and the fuzz targets. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub mod cli {
        pub use crate::cli::*;
    }

    pub use crate::engine::component_name;
    pub use crate::engine::count::{Start, instrument, leave_uncountable};
    pub use crate::in_target::guard::guarded;
    pub use crate::in_target::library::{bind_early as bind_library, run as in_library};
    pub use crate::in_target::{Saved, descriptor};
    pub use crate::output_file::PrivateFile;
    pub use crate::process::session::pending::reset;
    #[cfg(feature = "diagnosis")]
    pub use crate::process::{queries, reflect::core_file::check_core, reflect::core_file::is_core_file};
    pub use crate::store::count_description::Description;
    pub use crate::store::folder::{default as default_folder, or_default as folders_or_default};
    pub use crate::store::framing::seal;
    pub use crate::text::{dot, json, names::signal_name};
}
