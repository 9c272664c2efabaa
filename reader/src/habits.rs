//! Signs of what a component will do to its own process, from its imports and from a search of its bytes.
//!
//! The search sees code that was not lifted too. A false sign only makes added code take a more careful way.

use std::path::Path;

use memchr::{memchr2_iter, memmem};
use regraft_ir::{Address, Architecture, OperatingSystem, ProcessTraits, Span};

use crate::image::Image;
use crate::{DynamicTables, FileBytes, ReadOptions, discover, elf};

const PR_SET_SECCOMP: u32 = 22;
const PR_SET_TSC: u32 = 26;
const PR_SET_NO_NEW_PRIVS: u32 = 38;
const PR_SET_MDWE: u32 = 65;
const SECCOMP_SET_MODE_STRICT: u32 = 0;
const SECCOMP_MODE_STRICT: u32 = 1;
const RLIMIT_AS: u32 = 9;
/// How many bytes may lie between setting a number and the call that takes it.
const NEAR: usize = 96;
/// How far into a function of the C library it sets the number of its system call.
const LONGEST_WRAPPER: u64 = 160;
/// `mov rax, rdi`, which the function `syscall` starts with.
const COPY_NUMBER: [u8; 3] = [0x48, 0x89, 0xf8];

/// A system call's number on x86-64, and on AArch64.
#[derive(Clone, Copy)]
struct Call(u32, u32);

const MLOCKALL: Call = Call(151, 230);
const PRCTL: Call = Call(157, 167);
const SECCOMP: Call = Call(317, 277);

/// Only a component that `manages_threads` can be making system calls without a C library's help.
pub fn of(image: &Image, manages_threads: bool) -> ProcessTraits {
    if image.os != OperatingSystem::Linux {
        return ProcessTraits::default();
    }
    let imports = |names: &[&str]| image.imports.iter().any(|import| names.contains(&&*import.name));
    // A C library makes every system call, but only for its callers.
    let has_only_ifuncs = image.imports.iter().all(|import| import.name.starts_with("ifunc_"));
    let is_static = manages_threads && image.entry.is_some() && has_only_ifuncs;
    let makes = |call| is_static && system_calls(image, &load_of(image, call)).next().is_some();
    // In a static program, a function of the C library is known by the system call in it.
    let calls_of = |name, load: &[u8]| match image.architecture {
        Architecture::X86_64 if is_static => calls_to_maker(image, load),
        Architecture::X86_64 | Architecture::Aarch64 => calls(image, name),
    };
    let (mut prctl, syscall) = (calls_of("prctl", &load_of(image, PRCTL)), calls_of("syscall", &COPY_NUMBER));
    let through_syscall = |call: Call| syscall.iter().filter(move |[number, ..]| *number == Some(call.0));
    prctl.extend(through_syscall(PRCTL).map(|&[_, option, value]| [option, value, None]));
    let may_limit = |names: [&str; 2], argument: usize| {
        let mut resources = names.into_iter().flat_map(|name| calls(image, name)).map(|call| call[argument]);
        // A 0 is more often left from an earlier call than meant.
        resources.any(|resource| resource.is_none_or(|it| it == RLIMIT_AS || it == 0))
    };
    ProcessTraits {
        filters_system_calls: imports(&["seccomp_load"])
            || prctl.iter().any(|call| matches!(call[0], Some(PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS | PR_SET_MDWE)))
            || (image.architecture == Architecture::Aarch64 && !prctl.is_empty())
            || through_syscall(PRCTL).chain(through_syscall(SECCOMP)).next().is_some()
            || makes(PRCTL)
            || makes(SECCOMP),
        locks_memory: imports(&["mlockall"]) || makes(MLOCKALL),
        limits_memory: may_limit(["setrlimit", "setrlimit64"], 0) || may_limit(["prlimit", "prlimit64"], 1),
        stops_clock: prctl
            .iter()
            .any(|call| matches!(call, [Some(PR_SET_TSC), ..] | [Some(PR_SET_SECCOMP), Some(SECCOMP_MODE_STRICT), _]))
            || through_syscall(SECCOMP).any(|call| matches!(call, [_, Some(SECCOMP_SET_MODE_STRICT), Some(0)])),
        clones: imports(&["clone", "__clone"]),
        has_unseen_library: imports(&["dlmopen"]),
    }
}

pub fn dlopen_calls(image: &Image) -> Vec<Address> {
    let is_wanted = image.os == OperatingSystem::Linux && image.is_dynamic_program;
    if is_wanted { sites_of_import(image, "dlopen") } else { Vec::new() }
}

/// Those of an ELF library. Most have none of the imports that matter, and are not read.
pub fn habits_of_library(file: FileBytes) -> ProcessTraits {
    let is_telling = |tables: DynamicTables<'_>| {
        ["prctl", "syscall", "seccomp_load", "mlockall", "clone"]
            .iter()
            .any(|name| tables.mentions(name) && tables.definition(name).is_none())
    };
    let image = DynamicTables::parse(&file).is_some_and(is_telling);
    let image = image.then(|| elf::read(Path::new(""), file, &ReadOptions::default(), &mut Vec::new()).ok()).flatten();
    image.map_or_else(ProcessTraits::default, |mut image| {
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

/// `mov eax, number` or `mov x8, number`.
fn load_of(image: &Image, Call(on_x86_64, on_aarch64): Call) -> Vec<u8> {
    match image.architecture {
        Architecture::X86_64 => [&[0xb8][..], &on_x86_64.to_le_bytes()].concat(),
        Architecture::Aarch64 => (0xd280_0008 | on_aarch64 << 5).to_le_bytes().into(),
    }
}

/// Where `load` is soon followed by a system call.
fn system_calls(image: &Image, load: &[u8]) -> impl Iterator<Item = Address> {
    let call: &[u8] = match image.architecture {
        Architecture::X86_64 => &[0x0f, 0x05],
        Architecture::Aarch64 => &[0x01, 0x00, 0x00, 0xd4],
    };
    code(image).flat_map(move |(start, bytes)| {
        let is_called = move |&at: &usize| memmem::find(&bytes[at..bytes.len().min(at + NEAR)], call).is_some();
        memmem::find_iter(bytes, load).filter(is_called).map(move |at| start + at as u64)
    })
}

/// The arguments of the x86-64 calls to any function that makes a system call after `load`, or has it inline.
fn calls_to_maker(image: &Image, load: &[u8]) -> Vec<Arguments> {
    let makers = Vec::from_iter(system_calls(image, load));
    let wrapper = |at: Address| Span::new(Address(at.0.saturating_sub(LONGEST_WRAPPER)), at + 1);
    let calls = sites(image, [0xe8, 0xe9], |callee| makers.iter().any(|&at| wrapper(at).contains(callee)));
    calls.iter().chain(&makers).map(|&site| arguments(image, site)).collect()
}

fn calls(image: &Image, name: &str) -> Vec<Arguments> {
    match image.architecture {
        Architecture::X86_64 => sites_of_import(image, name).into_iter().map(|site| arguments(image, site)).collect(),
        // Little depends on the answer there, since increments are always atomic.
        Architecture::Aarch64 => image.imports.iter().filter(|it| &*it.name == name).map(|_| [None; 3]).collect(),
    }
}

fn sites_of_import(image: &Image, name: &str) -> Vec<Address> {
    let Some(import) = image.imports.iter().find(|import| &*import.name == name) else { return Vec::new() };
    let (callee, opcodes) = import.stub.map_or((import.slot, [0x15, 0x25]), |stub| (stub, [0xe8, 0xe9]));
    sites(image, opcodes, |target| target == callee)
}

/// The calls and jumps whose target is wanted. On x86-64, their opcodes end in one of `opcodes`.
fn sites(image: &Image, [call, jump]: [u8; 2], is_wanted: impl Fn(Address) -> bool) -> Vec<Address> {
    let mut sites = Vec::new();
    for (start, bytes) in code(image) {
        let mut note = |at: usize, distance: i64| {
            sites.extend(is_wanted(start.offset(at as i64 + distance)).then_some(start + at as u64));
        };
        match image.architecture {
            Architecture::X86_64 => memchr2_iter(call, jump, bytes)
                .filter_map(|at| Some((at, i32::from_le_bytes(*bytes[at + 1..].first_chunk()?))))
                .for_each(|(at, distance)| note(at, 5 + i64::from(distance))),
            // `b` and `bl`.
            Architecture::Aarch64 => (bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word)).enumerate())
                .filter(|(_, word)| word >> 26 & 0x1f == 5)
                .for_each(|(index, word)| note(4 * index, i64::from(word << 6 >> 4))),
        }
    }
    sites
}

/// The first three of a call, where they seem to be small constants.
type Arguments = [Option<u32>; 3];

fn arguments(image: &Image, site: Address) -> Arguments {
    let within = code(image).find_map(|(start, bytes)| bytes.get(..site.0.checked_sub(start.0)? as usize));
    let before = within.map_or(&[][..], |bytes| &bytes[bytes.len().saturating_sub(NEAR)..]);
    // `mov` to `edi`, `esi` and `edx`, or `xor` of the last two. That of the first looks like a negative displacement.
    [7, 6, 2].map(|register: u8| {
        (0..before.len()).rev().find_map(|at| match before[at..] {
            [0x31, operands, ..] if register != 7 && operands == 0xc0 | register << 3 | register => Some(0),
            [opcode, low, high @ 0..4, 0, 0, ..] if opcode == 0xb8 | register => {
                Some(u16::from_le_bytes([low, high]).into())
            }
            _ => None,
        })
    })
}
