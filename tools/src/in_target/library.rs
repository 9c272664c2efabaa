//! What runs with a probe that is in a library.
//!
//! Such a probe was compiled to use the library's own statics, but results belong in the store of the component that
//! calls it. So its first word is the address of a *binding table* in that component. When the component starts, or else
//! at its first call, the pages of its store are mapped over the library's shared statics, and the settings get their
//! values. Results add up over components, so it does not matter which of them was bound last.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::descriptor::{Descriptor, MARGIN, SETTING};
use super::{guard, system};

type Logger = extern "C" fn(*const u64);

/// Its bindings follow it.
#[repr(C)]
pub(crate) struct BindingTable {
    pub is_bound: AtomicU64,
    pub logger: Option<Logger>,
    pub bindings: usize,
}

#[repr(C)]
pub(crate) struct Binding {
    pub key: u64,
    /// A setting's value, or the address of a shared static's value in the store.
    pub word: usize,
}

/// Tells a static from all others, and from one that another build gave another type.
pub(crate) fn key(name: &[u8], size: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name) ^ size
}

thread_local!(static LOGGER: Cell<Option<Logger>> = const { Cell::new(None) });

/// Records an event in the log of the component that called the running probe.
pub(super) fn append_event(list: *const u64) {
    LOGGER.get().inspect(|logger| logger(list));
}

/// Runs a probe that has `std`, and so can catch its own panic. The panic's message goes to standard error.
///
/// # Safety
/// `table` is the address of a binding table and its bindings.
pub unsafe fn run(table: u64, is_off: &AtomicBool, is_reentrant: bool, probe: impl FnOnce()) {
    // SAFETY: the caller vouches for the table.
    let table = unsafe { &*(table as *const BindingTable) };
    let bound = || {
        if table.is_bound.load(Acquire) == 0 {
            // SAFETY: as above.
            unsafe { bind(table) };
        }
        let outer = LOGGER.replace(table.logger);
        if catch_unwind(AssertUnwindSafe(probe)).is_err() {
            is_off.store(true, Relaxed);
            system::write_to_standard_error("regraft: a probe panicked, and is switched off\n");
        }
        LOGGER.set(outer);
    };
    guard::assume_thread_pointers();
    if !is_off.load(Relaxed) {
        keeping_errno(|| if is_reentrant { bound() } else { guard::guarded(bound) });
    }
}

#[inline(always)]
fn keeping_errno(inner: impl FnOnce()) {
    // SAFETY: the C library gives each thread a valid `errno`, and a cell has the layout of its value.
    let errno = unsafe { &*libc::__errno_location().cast::<Cell<i32>>() };
    let before = errno.get();
    inner();
    errno.set(before);
}

/// Binds when the component starts, before it can have forbidden the system calls that this takes.
///
/// # Safety
/// `table` is the address of a binding table and its bindings.
pub unsafe fn bind_early(table: u64) {
    // SAFETY: the caller vouches for the table.
    keeping_errno(|| unsafe { bind(&*(table as *const BindingTable)) });
}

/// Any number of threads may do this at once.
#[cold]
unsafe fn bind(table: &BindingTable) {
    unsafe extern "C" {
        static __start_regraft_probes: u8;
        static __stop_regraft_probes: u8;
    }
    let (start, end) = (&raw const __start_regraft_probes, &raw const __stop_regraft_probes);
    // SAFETY: the linker puts the library's descriptors between those symbols, and the bindings follow the table.
    let (descriptors, bindings) = unsafe {
        (
            std::slice::from_raw_parts(
                start.cast::<Descriptor>(),
                (end.addr() - start.addr()) / size_of::<Descriptor>(),
            ),
            std::slice::from_raw_parts(std::ptr::from_ref(table).add(1).cast::<Binding>(), table.bindings),
        )
    };
    for descriptor in descriptors {
        // SAFETY: a descriptor holds a string's address and length.
        let name = unsafe { std::slice::from_raw_parts(descriptor.name, descriptor.name_length) };
        let Some(binding) = bindings.iter().find(|binding| binding.key == key(name, descriptor.size)) else { continue };
        let (storage, margin) = (descriptor.address as usize, MARGIN as usize);
        if descriptor.kind == SETTING {
            // SAFETY: a setting's value is such a word.
            unsafe { &*((storage + margin) as *const AtomicU64) }.store(binding.word as u64, Relaxed);
        // SAFETY: a shared static has its pages to itself, and holds only atomic words.
        } else if !unsafe { map_again(binding.word - margin, storage, descriptor.size as usize + 2 * margin) } {
            system::write_to_standard_error(
                "regraft: a library's probe cannot reach the store, so its shared static is lost\n",
            );
        }
    }
    table.is_bound.store(1, Release);
}

/// Puts a second mapping of some shared pages in place of those at `to`.
unsafe fn map_again(from: usize, to: usize, size: usize) -> bool {
    // SAFETY: the caller gives up the pages at `to`. A call that fails may unmap its destination first, so the step
    // that can fail has none, and the next is not tried unless the pages have the size that statics are aligned to.
    unsafe {
        libc::sysconf(libc::_SC_PAGESIZE) == 4096 && {
            let second = libc::mremap(from as *mut _, 0, size, libc::MREMAP_MAYMOVE);
            second != libc::MAP_FAILED
                && libc::mremap(second, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to) != libc::MAP_FAILED
        }
    }
}
