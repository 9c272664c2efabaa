//! The memory of a process.

use serde_bytes::ByteBuf;

use super::perform;
use crate::error::failure;
use crate::linux::isa;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::RemoteCalls;
use crate::requests::{Allocate, Free, LARGEST_PIECE, ReadMemory, WriteMemory};
use crate::{ProcessAddress, space};

perform!(ReadMemory, |request, _| {
    let size = request.size.min(LARGEST_PIECE as u64);
    Process::find(request.process)?.memory()?.bytes(request.address, size).map(ByteBuf::from)
});

perform!(WriteMemory, |request, _| {
    let memory = Process::find(request.process)?.memory()?;
    memory.bytes(request.address, request.bytes.len() as u64)?;
    memory.write(request.address, &request.bytes)
});

perform!(Allocate, |request, agent| {
    let size = request.size.checked_next_multiple_of(page_size()).filter(|&size| size != 0);
    let size = size.ok_or_else(|| failure!(Other, "{} bytes is no possible size", request.size))?;
    agent.with_threads(request.process, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        let (place, flags) = match request.near {
            Some(near) => (space::near(&mappings, near..near, size, isa::REACH, 0)?, libc::MAP_FIXED_NOREPLACE),
            None => (ProcessAddress(0), 0),
        };
        let thread = threads.borrow(&memory, &mappings)?;
        let start = thread.map(place, size, request.protection, libc::MAP_PRIVATE | flags, None)?;
        Ok(start..start + size)
    })
});

perform!(Free, |request, agent| {
    agent.with_threads(request.process, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        threads.borrow(&memory, &mappings)?.unmap(request.pages.start, request.pages.end - request.pages.start)
    })
});
