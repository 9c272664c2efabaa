//! The memory of a process.

use serde_bytes::ByteBuf;

use super::Perform;
use crate::error::{Error, ErrorKind, Result};
use crate::linux::agent::Agent;
use crate::linux::isa;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::RemoteCalls;
use crate::requests::{Allocate, Free, LARGEST_PIECE, ReadMemory, WriteMemory};
use crate::{ProcessAddress, space};

impl Perform for ReadMemory {
    fn perform(self, _: &mut Agent) -> Result<ByteBuf> {
        let size = self.size.min(LARGEST_PIECE as u64);
        Process::find(self.process)?.memory()?.bytes(self.address, size).map(ByteBuf::from)
    }
}

impl Perform for WriteMemory {
    fn perform(self, _: &mut Agent) -> Result<()> {
        let memory = Process::find(self.process)?.memory()?;
        memory.bytes(self.address, self.bytes.len() as u64)?;
        memory.write(self.address, &self.bytes)
    }
}

impl Perform for Allocate {
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        let size = self.size.checked_next_multiple_of(page_size()).filter(|&size| size != 0);
        let size =
            size.ok_or_else(|| Error::new(ErrorKind::Other, format!("{} bytes is no possible size", self.size)))?;
        agent.with_threads(self.process, move |threads| {
            let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
            let (place, flags) = match self.near {
                Some(near) => (space::near(&mappings, near..near, size, isa::REACH, 0)?, libc::MAP_FIXED_NOREPLACE),
                None => (ProcessAddress(0), 0),
            };
            let thread = threads.borrow(&memory, &mappings)?;
            let start = thread.map(place, size, self.protection, libc::MAP_PRIVATE | flags, None)?;
            Ok(start..start + size)
        })
    }
}

impl Perform for Free {
    fn perform(self, agent: &mut Agent) -> Result<()> {
        agent.with_threads(self.process, move |threads| {
            let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
            threads.borrow(&memory, &mappings)?.unmap(self.pages.start, self.pages.end - self.pages.start)
        })
    }
}
