//! x86-64.

use std::arch::x86_64::__cpuid_count;

use super::LOOK_BACK;
use crate::ProcessAddress;
use crate::host::{Registers, SYSTEM_CALL};
use crate::memory::Memory;
use crate::reflect::state::{Processor, Thread};
use crate::reflect::timed_wait;

const XSTATE: u32 = 0x202;
/// Beside the general registers: FXSAVE and XSAVE.
pub const REGISTER_SETS: &[u32] = &[2, XSTATE];

/// Makes the system calls that the stack lists, each as its number and six arguments.
pub const SCRIPT_RUNNER: &[u8] = &[
    0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, // pop rax, rdi, rsi, rdx, r10, r8 and r9
    0x0f, 0x05, // syscall
    0xeb, 0xf2, // jmp to the start
];
pub const SCRIPT_SYSTEM_CALL: u64 = 10;

/// Makes a `clone` whose child exits. The parent reaps it with the system call that is `distance` past the start.
pub fn clone_and_reap(distance: u64) -> Vec<u8> {
    let mut code = vec![
        0x0f,
        0x05, // syscall
        0x31,
        0xff,
        0x85,
        0xc0,
        0x75,
        0x04, // xor edi, edi; test eax, eax; jnz over the next line
        0xb0,
        libc::SYS_exit as u8,
        0x0f,
        0x05, // mov al, exit; syscall
        0x89,
        0xc7,
        0x31,
        0xf6,
        0x45,
        0x31,
        0xd2, // mov edi, eax; xor esi, esi; xor r10d, r10d
        0xba,
        0,
        0,
        0,
        0x40, // mov edx, __WALL
        0xb8,
        libc::SYS_wait4 as u8,
        0,
        0,
        0,    // mov eax, wait4
        0xe9, // jmp
    ];
    code.extend((distance as u32 - (code.len() as u32 + 4)).to_le_bytes());
    code
}

pub fn jump_to(target: ProcessAddress) -> Vec<u8> {
    [&[0x48, 0xb8][..], &target.0.to_le_bytes(), &[0xff, 0xe0]].concat() // mov rax, target; jmp rax
}

pub fn thread_pointer(thread: &Thread) -> Option<ProcessAddress> {
    const FS_BASE: usize = 21;
    let word = thread.register_set(Thread::GENERAL_REGISTERS)?.as_chunks().0.get(FS_BASE)?;
    Some(ProcessAddress(u64::from_le_bytes(*word)))
}

/// Makes a new thread issue the system call that the old one was in.
pub fn reissue_system_call(registers: &mut Registers, memory: &Memory) {
    if let Some(call) = registers.interrupted_call(|_| None) {
        let site = registers.program_counter().offset(-(SYSTEM_CALL.len() as i64));
        let number = if call.number == libc::SYS_restart_syscall {
            timed_wait::number(call.arguments, memory, |number| loads(number, site, memory))
        } else {
            Some(call.number)
        };
        registers.0.rax = number.unwrap_or(-i64::from(libc::EINTR)) as u64;
        if number.is_some() {
            registers.set_program_counter(site);
        }
    }
    registers.0.orig_rax = u64::MAX;
}

/// Whether the code just before a system call loads a number.
fn loads(number: i64, site: ProcessAddress, memory: &Memory) -> bool {
    let code = memory.bytes(site.offset(-(LOOK_BACK as i64)), LOOK_BACK).unwrap_or_default();
    code.windows(5).any(|bytes| bytes == [0xb8, number as u8, 0, 0, 0])
}

/// The line of `/proc/cpuinfo` that lists features.
pub const FEATURE_LIST: &str = "flags";

/// Most flags concern only the kernel.
pub fn is_for_programs(feature: &str) -> bool {
    const FAMILIES: &str = "sse ssse avx amx fma bmi xsave movdir sha_ vaes vpclmul apx";
    const OTHERS: &str = "pni popcnt aes pclmulqdq f16c abm adx movbe cx16 gfni rdrand rdseed rdtscp rdpid rtm \
        lahf_lm fsgsbase clflushopt clwb waitpkg serialize xop tbm ospke";
    feature != "xsaves"
        && (FAMILIES.split(' ').any(|family| feature.starts_with(family))
            || OTHERS.split(' ').any(|name| name == feature))
}

pub fn register_layout() -> Vec<[u32; 3]> {
    const LEAF: u32 = 0xd;
    if !is_x86_feature_detected!("xsave") {
        return Vec::new();
    }
    let present = __cpuid_count(LEAF, 0).eax;
    let place = |part| [part, __cpuid_count(LEAF, part).ebx, __cpuid_count(LEAF, part).eax];
    (2..32).filter(|part| present & 1 << part != 0).map(place).collect()
}

/// What to give a thread, whose register set is `present`, to make it `saved`. Makers lay XSAVE out differently.
pub fn adapt_register_set(kind: u32, saved: &[u8], from: &Processor, mut present: Vec<u8>) -> Option<Vec<u8>> {
    /// The FXSAVE area, and the header that says which parts are in use.
    const COMMON: usize = 576;
    if kind != XSTATE {
        return Some(saved.to_vec());
    }
    present.get_mut(..COMMON)?.copy_from_slice(saved.get(..COMMON)?);
    for [part, offset, size] in register_layout().into_iter().map(|place| place.map(|number| number as usize)) {
        let old = from.register_layout.iter().find(|place| place[0] as usize == part);
        let old = old.and_then(|place| saved.get(place[1] as usize..)?.get(..size));
        if let (Some(new), Some(old)) = (present.get_mut(offset..offset + size), old) {
            new.copy_from_slice(old);
        }
    }
    Some(present)
}
