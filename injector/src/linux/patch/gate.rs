//! Making the loader wait for us when it loads or unloads a library, so that one which comes back is patched before it
//! runs.
//!
//! The gate is a patch of the empty procedure that the loader calls for debuggers. It needs no tracer, and it spins,
//! since a filter may forbid any system call. It opens for good when we end, are stopped for about a second, or do
//! not answer within several.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use regraft_ir::stored::patch::{Bytes, Edit, Patch, Stage};
use regraft_ir::{Address, Span};

use super::members::View;
use super::{Shared, apply};
use crate::error::{Result, failure};
use crate::linux::isa;
use crate::linux::memory::Memory;
use crate::linux::process::page_size;
use crate::linux::threading::{self, Sender};
use crate::linux::trace::Threads;
use crate::requests::{FamilyId, Image, Region, State};
use crate::{Mapping, ProcessAddress, space};

/// The 32-bit words of the shared page: how many calls have come, how many may go on, and our [robust futex](own_futex).
pub const ARRIVED: u8 = 0;
pub const SERVED: u8 = 4;
const OWNER: u8 = 8;
/// The last byte of that word, which is [`OPEN`] once all calls may go on.
pub const IS_OPEN: u8 = OWNER + 3;
pub const OPEN: u8 = 0x40;
/// Each spin adds one to this word, which we clear for as long as we run. The gate opens when it reaches this bit.
pub const SILENCE: u8 = 12;
pub const SILENCE_BIT: u8 = 25;
/// Set before we put probes back. That wipes out the traces of the unloading, and may leave results with us alone.
const HAS_UNLOADED: u8 = 16;
/// A spin takes between 3 and 40 ns, depending on the processor.
pub const MOST_SPINS: u32 = 1 << 28;
const MOST_LIBRARIES: usize = 4096;

pub struct Gate {
    shared: Shared,
    noticed: u32,
    _robust_futex: Sender<()>,
}

impl Gate {
    /// `hook` is the loader's `_dl_debug_state`.
    pub fn install(threads: &mut Threads, hook: ProcessAddress, family: FamilyId) -> Result<Self> {
        let (View { memory, mappings, .. }, page) = (View::of(threads.process)?, page_size());
        let start = space::near(&mappings, hook..hook, 3 * page, isa::REACH, 0)?;
        let (shared, code) = (start + page, start + 2 * page);
        let no_room = || failure!(Other, "its loader has no room for a hook");
        let (place, jump) = isa::jump_over_empty_procedure(&memory.bytes(hook, 16)?, hook, code).ok_or_else(no_room)?;
        let (old, new) = (memory.bytes(place, jump.len() as u64)?.into(), Bytes::from_vec(jump));
        let span = |at: ProcessAddress| Span::sized(Address(at.0), page);
        let patch = Patch {
            start: Address(start.0),
            zeroed: span(shared),
            shared: span(shared),
            code: span(code),
            edits: vec![Edit { address: Address(place.0), old, new, stage: Stage::Code, stands_for: None }],
            ..Patch::default()
        };
        let code = [isa::loader_gate(), &shared.0.to_ne_bytes()].concat();
        let image = Image { record: patch.encode().into(), code: code.into(), contents: Vec::new() };
        let shared = apply(threads, &image, family)?.shared.ok_or_else(no_room)?;
        Ok(Self { _robust_futex: own_futex(&shared.file)?, shared, noticed: 0 })
    }

    fn word(&self, offset: u8) -> u32 {
        let mut bytes = [0; 4];
        _ = self.shared.file.read_exact_at(&mut bytes, offset.into());
        u32::from_ne_bytes(bytes)
    }

    fn set(&self, offset: u8, value: u32) {
        _ = self.shared.file.write_all_at(&value.to_ne_bytes(), offset.into());
    }

    /// Whether a call has come since the last time. It waits until it is [served](Self::serve).
    pub fn has_new_call(&mut self) -> bool {
        let arrived = self.word(ARRIVED);
        std::mem::replace(&mut self.noticed, arrived) != arrived
    }

    pub fn serve(&self) {
        self.set(SERVED, self.noticed);
    }

    pub fn note_unloading(&self) {
        self.set(HAS_UNLOADED, 1);
    }

    /// Whether a call has tired of waiting.
    pub fn is_open(&self) -> bool {
        self.word(OWNER) >> 24 != 0
    }

    pub fn open(&self) {
        self.set(OWNER, u32::from(OPEN) << 24);
    }
}

/// Starts a thread that clears [`SILENCE`], and owns [`OWNER`] as a robust futex. So the kernel opens the gate when we
/// end, however that happens. Only the kernel touches our mapping, so a target that shortens the file cannot end us.
/// Dropping the result ends the thread.
fn own_futex(file: &File) -> Result<Sender<()>> {
    const HEARTBEAT: Duration = Duration::from_millis(25);
    let (file, (ends_thread, end), (ready, is_ready)) = (file.try_clone()?, threading::channel(), threading::channel());
    threading::spawn(move || {
        let (size, access) = (page_size() as usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: this makes a new mapping, to which no reference is ever made.
        let page = unsafe { libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if page == libc::MAP_FAILED {
            return;
        }
        _ = file.write_all_at(&nix::unistd::gettid().as_raw().to_ne_bytes(), OWNER.into());
        // The head is the first entry, the distance from an entry to its futex, and a pending entry. The one entry
        // follows, and leads back.
        let mut list = [0usize; 4];
        let head = (&raw mut list).expose_provenance();
        let entry = head + 3 * size_of::<usize>();
        list = [entry, (page.expose_provenance() + usize::from(OWNER)).wrapping_sub(entry), 0, head];
        // SAFETY: the list outlives its registration, and this thread takes no robust mutex of the C library.
        unsafe { libc::syscall(libc::SYS_set_robust_list, &raw const list, entry - head) };
        _ = ready.send(());
        while end.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            _ = file.write_all_at(&[0; 4], SILENCE.into());
        }
        // SAFETY: a null list is an empty one, and nothing else uses the page.
        unsafe {
            libc::syscall(libc::SYS_set_robust_list, 0usize, entry - head);
            libc::munmap(page, size);
        }
    })?;
    // If the thread failed to register the futex, a waiter only takes longer to give up on us.
    _ = is_ready.recv();
    Ok(ends_thread)
}

/// Nobody would serve the gates of a copy. It must have shared pages of its own by now.
pub fn open_in_copy(memory: &Memory, mappings: &[Mapping]) -> Result<()> {
    for region in Region::all(memory, mappings).unwrap_or_default().iter().filter(|region| is_gate(region)) {
        memory.write(region.start + page_size() + u64::from(IS_OPEN), &[OPEN])?;
    }
    Ok(())
}

/// Whether a region is a gate, whose regraft saw a patched library go.
pub fn has_seen_unloading(memory: &Memory, region: &Region) -> bool {
    is_gate(region) && memory.word(region.start + page_size() + u64::from(HAS_UNLOADED)).is_ok_and(|word| word != 0)
}

/// Every other patch that has edits has a hook for the unwinder.
pub fn is_gate(region: &Region) -> bool {
    region.hook.0 == 0 && region.state == State::Applied
}

/// Whether the libraries with these biases all came with the program, and so are never unloaded. glibc lists itself
/// among those, and appends what `dlopen` loads. `record` is its `_r_debug`.
pub fn are_permanent(memory: &Memory, record: ProcessAddress, biases: &[u64]) -> bool {
    let [first, loader_bias, next] = [8, 32, 24];
    let follow = |word: ProcessAddress| memory.word(word).ok().filter(|&to| to != 0).map(ProcessAddress);
    let entries = std::iter::successors(follow(record + first), |&entry| follow(entry + next));
    let listed: Vec<_> = entries.take(MOST_LIBRARIES).filter_map(|entry| memory.word(entry).ok()).collect();
    let loader = listed.iter().position(|&bias| memory.word(record + loader_bias).is_ok_and(|it| it == bias));
    loader.is_some_and(|loader| biases.iter().all(|bias| listed[..=loader].contains(bias)))
}
