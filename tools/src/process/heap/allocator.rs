//! Noticing another allocator than glibc's. glibc's heap is then nearly empty, and must not be reported as free of leaks.

use regraft_injector::{Mapping, ProcessAddress};

use super::arenas::Arena;
use super::{read_words, words};
use crate::process::reflect::Snapshot;

/// Why the blocks of a process are not in these arenas, if they are not.
pub fn why_not_glibc(snapshot: &Snapshot, arenas: &[Arena]) -> Option<String> {
    // Go's linker puts its note right after the program headers.
    const GO_BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
    let headers = snapshot.state().auxiliary(libc::AT_PHDR).map(|at| ProcessAddress(at).align_down(4096));
    let page = headers.and_then(|start| snapshot.read(start, 4096).ok()).unwrap_or_default();
    if let Some(other) = other_malloc(snapshot, arenas) {
        Some(format!("its malloc is that of {other}"))
    } else if memchr::memmem::find(&page, GO_BUILD_ID_NOTE).is_some() {
        Some("it is a Go program, which has an allocator of its own".to_owned())
    } else {
        let cause = "it has no heap in a layout of glibc's that regraft knows, so it uses another allocator or none";
        arenas.is_empty().then(|| cause.to_owned())
    }
}

/// The name of a component that exports `malloc`, and is neither the one with the arena nor the loader.
fn other_malloc(snapshot: &Snapshot, arenas: &[Arena]) -> Option<String> {
    let state = snapshot.state();
    let homes = arenas.iter().filter_map(|it| state.region_at(ProcessAddress(it.addresses.start)));
    let glibc: Vec<_> = homes.map(|region| &region.mapping.name).collect();
    let headers = state.regions.iter().map(|region| &region.mapping).filter(|it| it.offset == 0 && it.inode != 0);
    let others = headers.filter(|it| !glibc.contains(&&it.name));
    let name = |mapping: &Mapping| mapping.path().file_name().unwrap_or_default().display().to_string();
    let is_glibcs =
        |name: &str| ["ld-linux", "ld-2.", "libc.so", "libc-2."].iter().any(|start| name.starts_with(start));
    // One that only wraps `malloc`, as a profiler does, leaves the blocks to glibc.
    let is_busy = arenas.iter().map(|arena| arena.system_bytes).fold(0, u64::saturating_add) > 1 << 20;
    let is_allocator = |name: &str| !is_busy || ["alloc", "scudo", "san."].iter().any(|part| name.contains(part));
    let mut suspects = others.filter(|it| !is_glibcs(&name(it)) && is_allocator(&name(it)));
    suspects.find(|it| exports_malloc(snapshot, it) == Some(true)).map(name)
}

/// Looks in the component's GNU hash table, where it is loaded, since its file may be far away or gone.
fn exports_malloc(snapshot: &Snapshot, first: &Mapping) -> Option<bool> {
    const NAME: &[u8] = b"malloc\0";
    const GNU_HASH: u64 = 0x6fff_fef5;
    const STRINGS: u64 = 5;
    const SYMBOLS: u64 = 6;
    const LONGEST_CHAIN: u64 = 64;
    let (bias, entries) = dynamic_section(snapshot, first)?;
    // glibc has added the bias to these, and musl has not.
    let table = |tag| {
        entries.iter().find(|entry| entry[0] == tag).map(|&[_, at]| if at < bias { at.wrapping_add(bias) } else { at })
    };
    let (hashes, strings, symbols) =
        (ProcessAddress(table(GNU_HASH)?), ProcessAddress(table(STRINGS)?), table(SYMBOLS)?);
    let half = |address| Some(u64::from(u32::from_le_bytes(snapshot.read(address, 4).ok()?.try_into().ok()?)));
    let [counts, filter] = read_words(snapshot, hashes.0)?;
    let (bucket_count, first_hashed) = (u64::from(counts as u32), counts >> 32);
    let buckets = hashes + 16 + 8 * u64::from(filter as u32);
    let hash = NAME[..6].iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    let start = half(buckets + 4 * u64::from(hash).checked_rem(bucket_count)?)?;
    for index in start..start + LONGEST_CHAIN {
        let other = half(buckets + 4 * (bucket_count + index.checked_sub(first_hashed)?))?;
        if other | 1 == u64::from(hash | 1) {
            let [symbol] = read_words(snapshot, symbols.wrapping_add(24 * index))?;
            let is_defined = symbol >> 48 != 0;
            return Some(is_defined && snapshot.read(strings + u64::from(symbol as u32), NAME.len()).ok()? == NAME);
        }
        if other & 1 != 0 {
            break;
        }
    }
    Some(false)
}

/// The component's bias, and the tag and value of each entry.
fn dynamic_section(snapshot: &Snapshot, first: &Mapping) -> Option<(u64, Vec<[u64; 2]>)> {
    let page = snapshot.read(first.start, 4096).ok().filter(|page| page.starts_with(b"\x7fELF"))?;
    let fields: Vec<u64> = words(first.start, &page).map(|(_, word)| word).collect();
    let headers = fields.get(fields[4] as usize / 8..)?.as_chunks::<7>().0.get(..usize::from(fields[7] as u16))?;
    let header = |kind| headers.iter().find(|header| header[0] as u32 == kind);
    let (bias, dynamic) = (first.start.0.wrapping_sub(header(libc::PT_LOAD)?[2]), header(libc::PT_DYNAMIC)?);
    let bytes = snapshot.read(ProcessAddress(bias) + dynamic[2], dynamic[4].min(4096) as usize).ok()?;
    Some((bias, words(first.start, &bytes).map(|(_, word)| word).collect::<Vec<_>>().as_chunks().0.to_vec()))
}
