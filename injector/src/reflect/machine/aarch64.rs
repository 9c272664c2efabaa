//! AArch64.

use super::LOOK_BACK;
use crate::ProcessAddress;
use crate::host::Registers;
use crate::memory::Memory;
use crate::reflect::state::{Processor, Thread};
use crate::reflect::timed_wait;

const TLS: u32 = 0x401;
const SVE: u32 = 0x405;
const AUTHENTICATION_MASKS: u32 = 0x406;
const STREAMING_SVE: u32 = 0x40b;
const ZA: u32 = 0x40c;
const ZT: u32 = 0x40d;
/// Beside the general registers. Those from 0x407 to 0x40a are pointer authentication's keys and memory tagging's
/// mode, and the last is FPMR.
pub const REGISTER_SETS: &[u32] =
    &[2, TLS, SVE, AUTHENTICATION_MASKS, 0x407, 0x408, 0x409, 0x40a, STREAMING_SVE, ZA, ZT, 0x40e];

const SVC: u32 = 0xd400_0001;

/// Makes the system calls that the stack lists, each as its number, six arguments and a gap.
pub const SCRIPT_RUNNER: &[u8] = &[
    0xe8, 0x03, 0xc1, 0xa8, // ldp x8, x0, [sp], 16
    0xe1, 0x0b, 0xc1, 0xa8, // ldp x1, x2, [sp], 16
    0xe3, 0x13, 0xc1, 0xa8, // ldp x3, x4, [sp], 16
    0xe5, 0x07, 0x41, 0xf8, // ldr x5, [sp], 16
    0x01, 0x00, 0x00, 0xd4, // svc 0
    0xfb, 0xff, 0xff, 0x17, // b to the start
];
pub const SCRIPT_SYSTEM_CALL: u64 = 16;

const fn load_number(call: i64) -> u32 {
    0xd280_0008 | (call as u32) << 5
}

/// Makes a `clone` whose child exits. The parent reaps it with the system call that is `distance` past the start.
pub fn clone_and_reap(distance: u64) -> Vec<u8> {
    const SKIP_TWO_UNLESS_ZERO: u32 = 0xb500_0060;
    const ALL_CHILDREN_TO_X2: u32 = 0xd2a8_0002;
    // The clone leaves x1 and x3 zero.
    let mut words = vec![
        SVC,
        SKIP_TWO_UNLESS_ZERO,
        load_number(libc::SYS_exit),
        SVC,
        ALL_CHILDREN_TO_X2,
        load_number(libc::SYS_wait4),
    ];
    words.push(0x1400_0000 | (distance as u32 / 4 - words.len() as u32));
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

pub fn jump_to(target: ProcessAddress) -> Vec<u8> {
    let code = [0x5800_0050u32, 0xd61f_0200]; // ldr x16, the word after these; br x16
    code.into_iter().flat_map(u32::to_le_bytes).chain(target.0.to_le_bytes()).collect()
}

pub fn thread_pointer(thread: &Thread) -> Option<ProcessAddress> {
    thread.register_set(TLS)?.first_chunk().map(|word| ProcessAddress(u64::from_le_bytes(*word)))
}

/// Makes a new thread issue the system call that the old one was in. The kernel has already wound it back.
pub fn reissue_system_call(registers: &mut Registers, memory: &Memory) {
    let site = registers.program_counter();
    let call = registers.interrupted_call(|at| memory.bytes(at, 4).ok()?.try_into().ok());
    if let Some(call) = call.filter(|call| call.number == libc::SYS_restart_syscall) {
        match timed_wait::number(call.arguments, memory, |number| loads(number, site, memory)) {
            Some(number) => registers.0.regs[8] = number as u64,
            None => (registers.0.pc, registers.0.regs[0]) = (site.0 + 4, -i64::from(libc::EINTR) as u64),
        }
    }
}

/// Whether the code just before a system call loads a number.
fn loads(number: i64, site: ProcessAddress, memory: &Memory) -> bool {
    let code = memory.bytes(site.offset(-(LOOK_BACK as i64)), LOOK_BACK).unwrap_or_default();
    code.as_chunks().0.contains(&load_number(number).to_le_bytes())
}

/// The line of `/proc/cpuinfo` that lists features.
pub const FEATURE_LIST: &str = "Features";

pub fn is_for_programs(feature: &str) -> bool {
    feature != "evtstrm"
}

pub fn register_layout() -> Vec<[u32; 3]> {
    Vec::new()
}

/// What to give a thread, whose register set is `present`, to make it `saved`. Writing a set that was not in use
/// would switch it on.
pub fn adapt_register_set(kind: u32, saved: &[u8], _: &Processor, present: Vec<u8>) -> Option<Vec<u8>> {
    const HEADER: u32 = 16;
    let size = match kind {
        AUTHENTICATION_MASKS => 0,
        SVE | STREAMING_SVE | ZA => {
            Some(u32::from_le_bytes(*saved.first_chunk()?)).filter(|&size| size > HEADER)? as usize
        }
        ZT if saved.iter().all(|&byte| byte == 0) => 0,
        _ => saved.len().min(present.len()),
    };
    saved.get(..size).filter(|bytes| !bytes.is_empty()).map(<[u8]>::to_vec)
}
