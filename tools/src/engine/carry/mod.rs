//! Carrying probes from a tool's executable, the *donor*, into a target.
//!
//! Code is lifted procedure by procedure (`extract`), and followed to all that it needs (`cargo`). Data has no known
//! bounds in a stripped file, so a section that is needed at all is carried whole. Both are then given the target's
//! ids, and a stub for each probe (`install`).

mod cargo;
mod donor;
mod extract;
mod install;
mod references;
mod switch;
mod translated;

use regraft_ir::{Address, DataId, Id, ImportId, Target};

pub(crate) use cargo::Cargo;
pub(crate) use donor::Donor;
pub(crate) use install::{Installer, PANICKED, place_in_store, statics_in_store};

const PAGE: u64 = 4096;

/// Why some code cannot be carried, to follow "it".
type Refusal = String;

/// Besides the donor's procedures, extracted code has only these targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outside {
    Data(Address),
    Panic,
    AppendEvent,
}

impl Outside {
    fn target(self) -> Target {
        match self {
            Self::Data(address) => Target::Data(DataId::new(0), address.0 as i32),
            Self::Panic => Target::Import(ImportId::new(0)),
            Self::AppendEvent => Target::Import(ImportId::new(1)),
        }
    }

    fn of(target: Target) -> Option<Self> {
        match target {
            Target::Data(_, address) => Some(Self::Data(Address(address as u64))),
            Target::Import(id) => Some(if id.index() == 0 { Self::Panic } else { Self::AppendEvent }),
            _ => None,
        }
    }
}
