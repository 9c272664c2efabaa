//! What a process's components name among their dynamic symbols, as far as their memory shows.

use crate::Mapping;
use crate::linux::memory::Memory;

/// Only glibc has it.
const C_LIBRARY: &str = "gnu_get_libc_release";

/// Says whether one component has a name.
type Names<'a> = &'a dyn Fn(&str) -> bool;

/// Whether a component other than glibc has this name. `None` if the process has no dynamic glibc, and so may hold any
/// procedure without naming it.
pub fn has(name: &str, mappings: &[Mapping], memory: &Memory) -> Option<bool> {
    any_component(mappings, memory, &|names| names(name))
}

/// As [`has`], with a test that may ask a component for several names.
pub fn any_component(mappings: &[Mapping], memory: &Memory, test: &dyn Fn(Names<'_>) -> bool) -> Option<bool> {
    let (mut has_c_library, mut is_named) = (false, false);
    for bytes in mappings.iter().filter_map(|mapping| start_of_component(mapping, memory)) {
        let names = |name: &str| memchr::memmem::find(&bytes, format!("\0{name}\0").as_bytes()).is_some();
        if names(C_LIBRARY) {
            has_c_library = true;
        } else {
            is_named |= test(&names);
        }
    }
    (has_c_library || is_named).then_some(is_named)
}

/// A component's dynamic strings are near its start.
fn start_of_component(mapping: &Mapping, memory: &Memory) -> Option<Vec<u8>> {
    const LATEST_STRINGS: u64 = 16 << 20;
    let is_component = mapping.inode != 0
        && mapping.offset == 0
        && !mapping.is_shared
        && mapping.protection.read
        && !mapping.name.starts_with(b"/dev/")
        && memory.bytes(mapping.start, 4).is_ok_and(|bytes| bytes == b"\x7fELF");
    is_component.then(|| memory.bytes(mapping.start, mapping.size().min(LATEST_STRINGS)).ok())?
}
