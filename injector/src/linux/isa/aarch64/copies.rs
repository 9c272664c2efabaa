//! Recording the threads of an AArch64 process, and making them again in a copy, perhaps on another processor.

use crate::linux::isa::{Registers, number_to_reissue};
use crate::linux::memory::Memory;
use crate::requests::reflect::state::Processor;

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

/// Makes a new thread issue the system call that the old one was in. The kernel has already wound it back.
pub fn reissue_system_call(registers: &mut Registers, memory: &Memory) {
    let site = registers.program_counter();
    let call = registers.interrupted_call(|at| memory.bytes(at, 4).ok()?.try_into().ok());
    let load = |number| (0xd280_0008 | (number as u32) << 5).to_le_bytes().to_vec();
    let call = call.filter(|call| call.number == libc::SYS_restart_syscall);
    match call.map(|call| number_to_reissue(call, site, memory, load)) {
        Some(Some(number)) => registers.0.regs[8] = number as u64,
        Some(None) => registers.end_call((-libc::EINTR).into()),
        None => {}
    }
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
