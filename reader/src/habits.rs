//! Signs of what a component will do to its own process, from its imports and from a search of its bytes.
//!
//! The search sees code that was not lifted too. A false sign only makes added code take a more careful way.

use std::path::Path;

use memchr::{memchr2_iter, memmem};
use regraft_ir::{Address, Architecture, Habits, Platform};

use crate::image::Image;
use crate::{DynamicTables, FileBytes, ReadOptions, discover, elf};

const PR_SET_SECCOMP: u32 = 22;
const PR_SET_TSC: u32 = 26;
const PR_SET_NO_NEW_PRIVS: u32 = 38;
const SECCOMP_MODE_STRICT: u32 = 1;
const RLIMIT_AS: u32 = 9;
/// How many bytes may lie between setting a number and the call that takes it.
const NEAR: usize = 96;

/// A system call's number on x86-64, and on AArch64.
#[derive(Clone, Copy)]
struct Call(u32, u32);

const MLOCKALL: Call = Call(151, 230);
const PRCTL: Call = Call(157, 167);
const SECCOMP: Call = Call(317, 277);

/// Only a component that `manages_threads` can be making system calls without a C library's help.
pub fn of(image: &Image, manages_threads: bool) -> Habits {
    if image.platform != Platform::Linux {
        return Habits::default();
    }
    let imports = |names: &[&str]| image.imports.iter().any(|import| names.contains(&&*import.name));
    // A C library makes every system call, but only for its callers.
    let is_static = manages_threads && image.entry.is_some() && image.imports.is_empty();
    let makes = |call| is_static && makes_system_call(image, call);
    let (prctl, syscall) = (calls(image, "prctl"), calls(image, "syscall"));
    let may_limit = |names: [&str; 2], argument: usize| {
        let mut resources = names.into_iter().flat_map(|name| calls(image, name)).map(|call| call[argument]);
        resources.any(|resource| resource.is_none_or(|it| it == RLIMIT_AS))
    };
    Habits {
        filters_system_calls: imports(&["seccomp_load"])
            || prctl.iter().any(|call| matches!(call, [Some(PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS), _]))
            || (image.architecture == Architecture::Aarch64 && !prctl.is_empty())
            || syscall.iter().any(|[number, _]| [Some(PRCTL.0), Some(SECCOMP.0)].contains(number))
            || makes(PRCTL)
            || makes(SECCOMP),
        locks_memory: imports(&["mlockall"]) || makes(MLOCKALL),
        limits_memory: may_limit(["setrlimit", "setrlimit64"], 0) || may_limit(["prlimit", "prlimit64"], 1),
        stops_clock: prctl
            .iter()
            .any(|call| matches!(call, [Some(PR_SET_TSC), _] | [Some(PR_SET_SECCOMP), Some(SECCOMP_MODE_STRICT)])),
        clones: imports(&["clone", "__clone"]),
    }
}

/// Those of an ELF library. Most have none of the imports that matter, and are not read.
pub fn habits_of_library(file: FileBytes) -> Habits {
    let is_telling = |tables: DynamicTables<'_>| {
        ["prctl", "seccomp_load", "mlockall"]
            .iter()
            .any(|name| tables.mentions(name) && tables.definition(name).is_none())
    };
    let image = DynamicTables::parse(&file).is_some_and(is_telling);
    let image = image.then(|| elf::read(Path::new(""), file, &ReadOptions::default(), &mut Vec::new()).ok()).flatten();
    image.map_or_else(Habits::default, |mut image| {
        discover::find_stubs(&mut image);
        of(&image, false)
    })
}

fn code(image: &Image) -> impl Iterator<Item = (Address, &[u8])> {
    image.code.iter().map(|span| {
        let bytes = image.bytes_at(span.start);
        (span.start, &bytes[..bytes.len().min(span.size() as usize)])
    })
}

fn makes_system_call(image: &Image, Call(on_x86_64, on_aarch64): Call) -> bool {
    let (load, call): (Vec<u8>, &[u8]) = match image.architecture {
        // `mov eax, number` and `syscall`.
        Architecture::X86_64 => ([&[0xb8][..], &on_x86_64.to_le_bytes()].concat(), &[0x0f, 0x05]),
        // `mov x8, number` and `svc 0`.
        Architecture::Aarch64 => ((0xd280_0008 | on_aarch64 << 5).to_le_bytes().into(), &[0x01, 0x00, 0x00, 0xd4]),
    };
    let is_called = |following: &[u8]| memmem::find(&following[..following.len().min(NEAR)], call).is_some();
    code(image).any(|(_, bytes)| memmem::find_iter(bytes, &load).any(|at| is_called(&bytes[at..])))
}

/// For each call of an import: its first two arguments, where they seem to be small constants.
fn calls(image: &Image, name: &str) -> Vec<[Option<u32>; 2]> {
    let Some(import) = image.imports.iter().find(|import| &*import.name == name) else { return Vec::new() };
    match image.architecture {
        Architecture::X86_64 => {
            // The last byte of the opcode of `call` and `jmp`: to a stub, or through a slot.
            let (callee, [call, jump]) = import.stub.map_or((import.slot, [0x15, 0x25]), |stub| (stub, [0xe8, 0xe9]));
            let sites = code(image).flat_map(|(start, bytes)| {
                let target = move |at: usize| {
                    let distance = i32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
                    Some(start.offset(at as i64 + 5 + i64::from(distance)))
                };
                let sites = memchr2_iter(call, jump, bytes).filter(move |&at| target(at) == Some(callee));
                sites.map(|at| &bytes[at.saturating_sub(NEAR)..at])
            });
            // `mov edi, number` and `mov esi, number`.
            sites.map(|before| [0xbf, 0xbe].map(|opcode| last_constant(before, opcode))).collect()
        }
        // Little depends on the answer there, since increments are always atomic.
        Architecture::Aarch64 => vec![[None; 2]],
    }
}

fn last_constant(code: &[u8], opcode: u8) -> Option<u32> {
    code.array_windows().rev().find_map(|&[first, number @ ..]: &[u8; 5]| {
        Some(u32::from_le_bytes(number)).filter(|&number| first == opcode && number < 1024)
    })
}
