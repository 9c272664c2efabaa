//! Steps up a stack where no rules help: in generated code, in assembly, or with registers unknown.

use regraft_ir::Architecture;

use super::{Registers, StackMemory};
use crate::isa;

/// How far above the stack pointer a return address is looked for.
const LARGEST_FRAME: u64 = 16 << 10;
/// How far above it a frame pointer is believed.
const FURTHEST_RECORD: u64 = 1 << 20;
const LARGEST_PROCEDURE: u64 = 1 << 20;

/// The registers that a signal interrupted, if the frame is about to return from its handler.
pub fn interrupted_by_signal(registers: &Registers, memory: &dyn StackMemory) -> Option<Registers> {
    let abi = &isa::of(registers.architecture).linux;
    let found = &mut [0; 16][..abi.signal_return.len()];
    if !memory.read(registers.program_counter, found) || found != abi.signal_return {
        return None;
    }
    let frame = registers.stack_pointer().wrapping_add(abi.signal_frame_offset);
    Registers::saved(registers.architecture, &abi.signal_frame, &|index| {
        memory.word(frame.wrapping_add(8 * index as u64))
    })
}

/// The likely caller of a frame. `is_innermost` says that the frame has called nothing, so it may have saved nothing.
pub fn guess_caller(registers: &Registers, is_innermost: bool, memory: &dyn StackMemory) -> Option<Registers> {
    let (architecture, top) = (registers.architecture, registers.stack_pointer());
    let returning = |word: Option<u64>| {
        word.map(|word| registers.without_signature(word))
            .filter(|&address| follows_call(architecture, address, memory))
    };
    let caller = |address, stack_pointer, frame_pointer| {
        let mut caller = Registers::few(architecture, address, stack_pointer);
        caller.set(caller.frame_column(), frame_pointer);
        caller
    };
    let frame_pointer = registers.get(registers.frame_column());
    if is_innermost {
        let (address, popped) = match architecture.convention().link {
            Some(link) => (registers.get(architecture.column(link).0), 0),
            None => (memory.word(top), 8),
        };
        if let Some(address) = returning(address) {
            return Some(caller(address, top.wrapping_add(popped), frame_pointer));
        }
    }
    let record = frame_pointer.filter(|&record| record.wrapping_sub(top) < FURTHEST_RECORD && record % 8 == 0);
    // In a procedure that keeps no record, the frame pointer is a caller's, and following it would pass that by.
    let is_own = |record: &u64| {
        let callee = returning(memory.word(record.wrapping_add(8)))
            .and_then(|address| direct_callee(architecture, address, memory));
        callee.is_none_or(|callee| registers.program_counter.wrapping_sub(callee) < LARGEST_PROCEDURE)
    };
    let record = record.filter(is_own);
    let slots = (0..LARGEST_FRAME).step_by(8).map(|offset| top.wrapping_add(offset));
    record.map(|record| record.wrapping_add(8)).into_iter().chain(slots).find_map(|slot| {
        let address = returning(memory.word(slot))?;
        // A frame record has the caller's frame pointer just below the return address.
        let saved = memory.word(slot.wrapping_sub(8)).filter(|&saved| saved.wrapping_sub(slot) < FURTHEST_RECORD);
        let frame_pointer = frame_pointer.filter(|&record| record > slot).or(saved).or(frame_pointer);
        Some(caller(address, slot.wrapping_add(8), frame_pointer))
    })
}

/// The eight bytes before a place in code.
fn code_before(address: u64, memory: &dyn StackMemory) -> Option<u64> {
    memory.is_code(address).then(|| memory.word(address.wrapping_sub(8)))?
}

/// Where the call before a return address leads, if it is a direct one.
fn direct_callee(architecture: Architecture, address: u64, memory: &dyn StackMemory) -> Option<u64> {
    let distance = (isa::of(architecture).patterns.direct_call_distance)(code_before(address, memory)?)?;
    Some(address.wrapping_add_signed(distance)).filter(|&callee| memory.is_code(callee))
}

fn follows_call(architecture: Architecture, address: u64, memory: &dyn StackMemory) -> bool {
    let is_indirect = isa::of(architecture).patterns.ends_in_indirect_call;
    direct_callee(architecture, address, memory).is_some() || code_before(address, memory).is_some_and(is_indirect)
}
