//! The memory of a process.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{LARGEST_PIECE, Request};
use crate::agent::Agent;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Process, ProcessId, page_size};
use crate::{ProcessAddress, Protection, host, space};

#[derive(Serialize, Deserialize)]
pub struct ReadMemory {
    pub process: ProcessId,
    pub address: ProcessAddress,
    /// At most [`LARGEST_PIECE`].
    pub size: u64,
}

impl Request for ReadMemory {
    type Reply = ByteBuf;

    fn perform(self, _: &mut Agent) -> Result<ByteBuf> {
        let size = self.size.min(LARGEST_PIECE as u64);
        Process::find(self.process)?.memory()?.bytes(self.address, size).map(ByteBuf::from)
    }
}

/// Writes all or nothing, unless the process unmaps the memory meanwhile.
#[derive(Serialize, Deserialize)]
pub struct WriteMemory {
    pub process: ProcessId,
    pub address: ProcessAddress,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Request for WriteMemory {
    type Reply = ();

    fn perform(self, _: &mut Agent) -> Result<()> {
        let memory = Process::find(self.process)?.memory()?;
        memory.bytes(self.address, self.bytes.len() as u64)?;
        memory.write(self.address, &self.bytes)
    }
}

/// Maps zeroed pages.
#[derive(Serialize, Deserialize)]
pub struct Allocate {
    pub process: ProcessId,
    pub size: u64,
    pub protection: Protection,
    /// A direct jump must reach from here to all of them.
    pub near: Option<ProcessAddress>,
}

impl Request for Allocate {
    type Reply = Range<ProcessAddress>;

    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        let size = self.size.checked_next_multiple_of(page_size()).filter(|&size| size != 0);
        let size =
            size.ok_or_else(|| Error::new(ErrorKind::Other, format!("{} bytes is no possible size", self.size)))?;
        agent.with_threads(self.process, move |threads| {
            let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
            let (place, flags) = match self.near {
                Some(near) => (space::near(&mappings, near..near, size, host::REACH, 0)?, libc::MAP_FIXED_NOREPLACE),
                None => (ProcessAddress(0), 0),
            };
            let mut thread = threads.borrow(&memory, &mappings)?;
            let start = thread.map(place, size, self.protection, libc::MAP_PRIVATE | flags, None)?;
            Ok(start..start + size)
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Free {
    pub process: ProcessId,
    pub pages: Range<ProcessAddress>,
}

impl Request for Free {
    type Reply = ();

    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.with_threads(self.process, move |threads| {
            let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
            threads.borrow(&memory, &mappings)?.unmap(self.pages.start, self.pages.end - self.pages.start)
        })
    }
}
