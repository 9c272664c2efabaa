//! Recording the threads of an x86-64 process, and making them again in a copy, perhaps on another processor.

use std::arch::x86_64::__cpuid_count;

use super::registers::MARKED;
use crate::linux::isa::{Registers, SYSTEM_CALL, number_to_reissue};
use crate::linux::memory::Memory;
use crate::requests::reflect::state::Processor;

const XSTATE: u32 = 0x202;
/// Beside the general registers: FXSAVE and XSAVE.
pub const REGISTER_SETS: &[u32] = &[2, XSTATE];

/// Makes a new thread issue the system call that the old one was in.
pub fn reissue_system_call(registers: &mut Registers, memory: &Memory) {
    if let Some(call) = registers.interrupted_call(|_| None) {
        let site = registers.program_counter().offset(-(SYSTEM_CALL.len() as i64));
        let number = number_to_reissue(call, site, memory, |number| vec![0xb8, number as u8, 0, 0, 0]);
        registers.0.rax = number.unwrap_or(-i64::from(libc::EINTR)) as u64;
        // A mark would be by another machine's clock.
        registers.0.eflags &= if registers.0.eflags & MARKED == MARKED { !MARKED } else { !0 };
        if number.is_some() {
            registers.set_program_counter(site);
        }
    }
    registers.0.orig_rax = u64::MAX;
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
