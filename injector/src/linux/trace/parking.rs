//! Leaving a thread *parked*: in a stub that moves the rest of a stalled transfer, and returns the sum by itself.
//!
//! The stub has a mapping of its own, which starts with a record of the thread as the program knows it. Whichever
//! regraft stops the thread next puts it back from that, so nothing else ever sees a stopped thread in the stub.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BorrowContext, Borrowed, Filters, RemoteCalls, SavedPlace, Stopped, Tracee, imports, stub_area, time_out};
use crate::error::Result;
use crate::linux::isa::{self, Job, STUB_ENTRY, STUB_SIZE, SystemCall, mmap_arguments};
use crate::linux::memory::{Memory, bytes_of};
use crate::linux::process::{Process, Stat, Status, page_size};
use crate::linux::signals::signal_set;
use crate::requests::capture::Place;
use crate::{Mapping, Pid, ProcessAddress, Protection, wire};

pub const VERSION: u8 = 1;
const MAGIC: u64 = u64::from_le_bytes(*b"regraft0") + ((VERSION as u64) << 56);
/// Offsets in the mapping.
const CODE: u64 = 1024;
const BUFFERS: u64 = CODE + STUB_SIZE;
const END: u64 = BUFFERS + 16 * libc::UIO_MAXIOV as u64;
/// For signal handlers, if the thread's own stack has no room.
const STACK_SIZE: u64 = 256 << 10;
/// Neighbouring stubs show as one mapping. A larger one is a compiler's.
const LARGEST_MAPPING: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Parked {
    start: ProcessAddress,
    thread: Pid,
    /// The general set, with the count of bytes so far as the call's result.
    registers: Vec<u8>,
    stack_pointer: ProcessAddress,
    /// The program's own call.
    call: (i64, [u64; 6]),
    /// The stub's system call instruction.
    entry: ProcessAddress,
    /// The word that says where the stub goes on. A patch may move that place.
    return_slot: ProcessAddress,
    spare_stack: Option<ProcessAddress>,
    /// When this transfer was first parked, by [`time_out::now`].
    pub since: Duration,
}

/// Where a thread is that has stopped.
pub enum Position {
    Outside,
    /// It was in a stub's call, and has been put back.
    Unparked(Box<Stopped>),
    /// It has a few instructions of a stub left.
    Leaving,
}

impl Parked {
    /// The record of the stub that an address is in.
    fn around(address: ProcessAddress, memory: &Memory) -> Option<Self> {
        let start = possible_start(address).filter(|&start| memory.word(start).is_ok_and(|word| word == MAGIC))?;
        let record: Self = wire::decode(&memory.bytes(start + 8, CODE - 8).ok()?).ok()?;
        (record.start == start).then_some(record)
    }
}

fn possible_start(address: ProcessAddress) -> Option<ProcessAddress> {
    let start = address.align_down(4096);
    (CODE..BUFFERS).contains(&(address - start)).then_some(start)
}

/// Where a stub will go on, if a signal handler returns into one at this place.
pub fn place_after(place: ProcessAddress, memory: &Memory) -> Option<SavedPlace> {
    let slot = Parked::around(place, memory)?.return_slot;
    Some(SavedPlace { slot, value: ProcessAddress(memory.word(slot).ok()?) })
}

/// The place and the call that the program has, if a thread sleeps in a stub.
pub fn hidden_by(shown: Place, memory: &Memory) -> Option<(Place, (i64, [u64; 6]))> {
    let parked = Parked::around(shown.program_counter, memory)?;
    let program_counter = ProcessAddress(memory.word(parked.return_slot).ok()?);
    Some((Place { stack_pointer: parked.stack_pointer, program_counter }, parked.call))
}

/// For a thread in an interrupt stop or a group stop.
pub fn unpark(tracee: Tracee) -> Result<Position> {
    let current = tracee.registers()?;
    let place = current.program_counter();
    if possible_start(place).is_none_or(|start| tracee.peek(start).ok() != Some(MAGIC)) {
        return Ok(Position::Outside);
    }
    let memory = Memory::open(tracee.0)?;
    let Some(parked) = Parked::around(place, &memory) else { return Ok(Position::Outside) };
    let moved = if place == parked.entry || current.will_step_back() {
        Some(0)
    } else if place == parked.entry + isa::SYSTEM_CALL.len() as u64 {
        let result = current.result();
        (result > 0 || result == -i64::from(libc::EINTR)).then_some(result.max(0))
    } else {
        return Ok(Position::Leaving);
    };
    let onward = ProcessAddress(memory.word(parked.return_slot)?);
    tracee.set_register_set(libc::NT_PRSTATUS, &parked.registers)?;
    let mut thread = Stopped::new(tracee, tracee.registers()?);
    thread.registers.set_result(thread.registers.result() + moved.unwrap_or(0));
    thread.move_to(onward)?;
    if isa::FORGETS_SYSTEM_CALLS {
        // The stub's frame would look as if a handler had returned, if a later write were stopped at the same count.
        memory.write(parked.return_slot, &[0; 8])?;
    }
    thread.finished_call = moved.map(|_| SystemCall { number: parked.call.0, arguments: parked.call.1 });
    thread.parked = Some(parked);
    Ok(Position::Unparked(Box::new(thread)))
}

/// Whether a thread might be cancelled, or a signal's handler might throw. The stub has no unwind rules, so the cleanups
/// of its callers would not run.
pub fn may_be_unwound(process: &Process, memory: &Memory) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    /// A blocked thread has no faults. The last two are the C library's own.
    const NEVER_COME: [i32; 8] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, 32, 33];
    let (Ok(status), Ok(mappings)) = (Status::of(process.thread), process.mappings()) else { return true };
    let handled = status.bits("SigCgt") & !signal_set(&NEVER_COME);
    let may_call = |name| imports::has(name, &mappings, memory).unwrap_or(true);
    status.number("Threads") != Some(1) && may_call("pthread_cancel")
        || handled != 0 && may_call("_Unwind_RaiseException")
}

/// Fails if some filters would not let a thread be parked.
pub fn check(filters: &Filters) -> Result<()> {
    let mapping = mmap_arguments(ProcessAddress(0), size(), Protection::CODE, libc::MAP_PRIVATE, None);
    filters.check(&SystemCall::new(libc::SYS_mmap, &mapping), 0)?;
    filters.check(&isa::LAST_CALL_OF_STUB, 0)
}

fn size() -> u64 {
    END.next_multiple_of(page_size())
}

/// Sets a thread up to move `buffers`, once it is let go. `rest` gives the call for that, from the addresses of a
/// vector and of a message header that list them.
pub fn park(
    thread: &mut Stopped,
    context: BorrowContext<'_>,
    original: SystemCall,
    buffers: &[(u64, u64)],
    rest: impl FnOnce(ProcessAddress, ProcessAddress) -> SystemCall,
) -> Result<()> {
    let memory = context.memory;
    let (start, spare_stack) = match &thread.parked {
        Some(earlier) => (earlier.start, earlier.spare_stack),
        None => make_room(thread, context)?,
    };
    let (tracee, stack_pointer) = (thread.tracee, thread.registers.stack_pointer());
    // A read writes to its header, so that is on the stack.
    let header = [0, 0, start.0 + BUFFERS, buffers.len() as u64, 0, 0, 0];
    let room = size_of_val(&header) as i64 + i64::from(isa::ARCHITECTURE.convention().red_zone);
    let header_place = spare_stack.unwrap_or(stack_pointer).offset(-room).align_down(16);
    let stub = isa::stub(tracee, &thread.registers, tracee.signal_mask()?, Job::Transfer, header_place)?;
    tracee.set_registers(&thread.registers)?;
    let record = Parked {
        start,
        thread: tracee.0,
        registers: tracee.register_set(libc::NT_PRSTATUS)?,
        stack_pointer,
        call: (original.number, original.arguments),
        entry: start + CODE + STUB_ENTRY,
        return_slot: isa::return_slot(&stub, start + CODE),
        spare_stack,
        since: thread.parked.as_ref().map_or_else(time_out::now, |earlier| earlier.since),
    };
    let mut contents = [&MAGIC.to_le_bytes()[..], &wire::encode(&record)].concat();
    contents.resize(CODE as usize, 0);
    contents.extend(&stub.code);
    contents.resize(BUFFERS as usize, 0);
    buffers.iter().for_each(|&(address, size)| contents.extend(bytes_of(&[address, size])));
    memory.write(start, &contents)?;
    memory.write(header_place, &bytes_of(&header))?;
    memory.write(stub.stack_pointer, &stub.stack)?;
    // A signal would have ended the call, so the stub must not wait after its handler.
    if !tracee.has_signal_that_matters() {
        log::debug!("thread {} is left in a stub at {start} to finish its {}", tracee.0, original.name());
        let call = rest(start + BUFFERS, header_place);
        thread.registers = thread.registers.for_system_call(record.entry, stub.stack_pointer, call);
        tracee.set_registers(&thread.registers)?;
    }
    Ok(())
}

/// Gives the stub's mapping, and the top of a stack if the thread's own will not do.
fn make_room(thread: &mut Stopped, context: BorrowContext<'_>) -> Result<(ProcessAddress, Option<ProcessAddress>)> {
    let BorrowContext { memory, mappings, overrides_seccomp } = context;
    check(&Filters::of(thread.tracee, overrides_seccomp)?)?;
    let needs_stack = stub_area::spare_stack(thread, memory, mappings)?.is_some();
    if let Some(free) = find_free(thread, memory, mappings).filter(|_| !needs_stack) {
        return Ok((free, None));
    }
    let borrowed = Borrowed::new(thread, context, Job::SystemCall)?;
    let map = |size, protection| borrowed.map(ProcessAddress(0), size, protection, libc::MAP_PRIVATE, None);
    let start = map(size(), Protection::CODE)?;
    let stack = needs_stack.then(|| map(STACK_SIZE, Protection::DATA)).transpose()?;
    Ok((start, stack.map(|bottom| bottom + STACK_SIZE)))
}

/// A stub cannot unmap itself, so we reuse one that this thread has left, or whose own thread has ended. One that a
/// fiber used may still be returned to, and is never reused.
fn find_free(thread: &Stopped, memory: &Memory, mappings: &[Mapping]) -> Option<ProcessAddress> {
    let interrupted = SavedPlace::all(thread, memory, mappings, &mut Vec::new());
    let is_free = |earlier: Parked| {
        earlier.spare_stack.is_none()
            && (earlier.thread == thread.tracee.0 || Stat::of(earlier.thread).is_err())
            && !interrupted.iter().any(|place| possible_start(place.value) == Some(earlier.start))
    };
    let is_anonymous_code = |it: &&Mapping| it.name.is_empty() && it.protection == Protection::CODE;
    mappings.iter().filter(|it| is_anonymous_code(it) && it.size() <= LARGEST_MAPPING).find_map(|mapping| {
        let mut pages = (mapping.start.0..mapping.end.0).step_by(page_size() as usize).map(ProcessAddress);
        pages.find(|&page| Parked::around(page + CODE, memory).is_some_and(is_free))
    })
}
