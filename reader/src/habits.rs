//! Signs of what a component will do to its own process, from its imports and from a search of its bytes.
//!
//! The search sees code that was not lifted too. A false sign only makes added code take a more careful way.

use memchr::memmem;
use regraft_ir::{Address, Architecture, Habits, Platform};

use crate::image::Image;

const PR_SET_SECCOMP: u32 = 22;
const PR_SET_NO_NEW_PRIVS: u32 = 38;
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
    Habits {
        filters_system_calls: imports(&["seccomp_load"])
            || passes(image, "prctl", &[PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS])
            || passes(image, "syscall", &[PRCTL.0, SECCOMP.0])
            || makes(PRCTL)
            || makes(SECCOMP),
        locks_memory: imports(&["mlockall"]) || makes(MLOCKALL),
        sets_limits: imports(&["setrlimit", "setrlimit64", "prlimit", "prlimit64"]),
        clones: imports(&["clone", "__clone"]),
    }
}

/// Each place where the code has these bytes, with the bytes that follow.
fn after<'a>(image: &'a Image, pattern: &'a [u8]) -> impl Iterator<Item = (Address, &'a [u8])> {
    image.code.iter().flat_map(move |span| {
        let bytes = image.bytes_at(span.start);
        let bytes = &bytes[..bytes.len().min(span.size() as usize)];
        memmem::find_iter(bytes, pattern).map(|at| (span.start + at as u64, &bytes[at..bytes.len().min(at + NEAR)]))
    })
}

fn makes_system_call(image: &Image, Call(on_x86_64, on_aarch64): Call) -> bool {
    let (load, call): (Vec<u8>, &[u8]) = match image.architecture {
        // `mov eax, number` and `syscall`.
        Architecture::X86_64 => ([&[0xb8][..], &on_x86_64.to_le_bytes()].concat(), &[0x0f, 0x05]),
        // `mov x8, number` and `svc 0`.
        Architecture::Aarch64 => ((0xd280_0008 | on_aarch64 << 5).to_le_bytes().into(), &[0x01, 0x00, 0x00, 0xd4]),
    };
    after(image, &load).any(|(_, following)| memmem::find(following, call).is_some())
}

/// Whether an import is called soon after one of these numbers is made the first argument.
fn passes(image: &Image, name: &str, numbers: &[u32]) -> bool {
    let Some(import) = image.imports.iter().find(|import| &*import.name == name) else { return false };
    match image.architecture {
        Architecture::X86_64 => numbers.iter().any(|number| {
            let load = [&[0xbf][..], &number.to_le_bytes()].concat();
            after(image, &load).any(|(start, following)| {
                following.array_windows().zip(4..).any(|(&distance, end)| {
                    let target = start.offset(end + i64::from(i32::from_le_bytes(distance)));
                    target == import.slot || Some(target) == import.stub
                })
            })
        }),
        // Little depends on the answer there, since increments are always atomic.
        Architecture::Aarch64 => name == "prctl",
    }
}
