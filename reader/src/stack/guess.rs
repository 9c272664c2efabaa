//! Steps up a stack where no rules help: in generated code, in assembly, or with registers unknown.

use regraft_ir::Architecture;

use super::{Registers, StackMemory};

/// How far above the stack pointer a return address is looked for.
const LARGEST_FRAME: u64 = 16 << 10;
/// How far above it a frame pointer is believed.
const FURTHEST_RECORD: u64 = 1 << 20;
const LARGEST_PROCEDURE: u64 = 1 << 20;

/// The registers that a signal interrupted, if the frame is about to return from its handler.
pub fn interrupted_by_signal(registers: &Registers, memory: &dyn StackMemory) -> Option<Registers> {
    // The code calls `rt_sigreturn`, whose frame holds the columns in this order, and then the program counter.
    let (code, offset, columns): (&[u8], _, Vec<u16>) = match registers.architecture {
        Architecture::X86_64 => {
            (b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 40, (8..16).chain([5, 4, 6, 3, 1, 0, 2, 7]).collect())
        }
        Architecture::Aarch64 => (b"\x68\x11\x80\xd2\x01\0\0\xd4", 312, (0..32).collect()),
    };
    let found = &mut [0; 16][..code.len()];
    if !memory.read(registers.program_counter, found) || found != code {
        return None;
    }
    let saved = |index: usize| memory.word(registers.stack_pointer().wrapping_add(offset + 8 * index as u64));
    let mut interrupted = Registers::few(registers.architecture, saved(columns.len())?, 0);
    columns.into_iter().enumerate().for_each(|(index, column)| interrupted.set(column, saved(index)));
    Some(interrupted)
}

/// The likely caller of a frame. `is_innermost` says that the frame has called nothing, so it may have saved nothing.
pub fn guess_caller(registers: &Registers, is_innermost: bool, memory: &dyn StackMemory) -> Option<Registers> {
    let (architecture, top) = (registers.architecture, registers.stack_pointer());
    let returning = |word: Option<u64>| {
        word.map(|word| registers.plain(word)).filter(|&address| follows_call(architecture, address, memory))
    };
    let caller = |address, stack_pointer, frame_pointer| {
        let mut caller = Registers::few(architecture, address, stack_pointer);
        caller.set(caller.frame_column(), frame_pointer);
        caller
    };
    let frame_pointer = registers.get(registers.frame_column());
    if is_innermost {
        let (address, popped) = match architecture {
            Architecture::X86_64 => (memory.word(top), 8),
            Architecture::Aarch64 => (registers.get(30), 0),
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
        Some(caller(
            address,
            slot.wrapping_add(8),
            frame_pointer.filter(|&record| record > slot).or(saved).or(frame_pointer),
        ))
    })
}

/// The eight bytes before a place in code.
fn code_before(address: u64, memory: &dyn StackMemory) -> Option<u64> {
    memory.is_code(address).then(|| memory.word(address.wrapping_sub(8)))?
}

/// Where the call before a return address leads, if it is a direct one.
fn direct_callee(architecture: Architecture, address: u64, memory: &dyn StackMemory) -> Option<u64> {
    let before = code_before(address, memory)? as i64;
    let distance = match architecture {
        Architecture::X86_64 => ((before >> 24) as u8 == 0xe8).then_some(before >> 32)?,
        Architecture::Aarch64 => (before as u64 >> 58 == 0b10_0101).then_some((before << 6 >> 38) * 4 - 4)?,
    };
    Some(address.wrapping_add_signed(distance)).filter(|&callee| memory.is_code(callee))
}

fn follows_call(architecture: Architecture, address: u64, memory: &dyn StackMemory) -> bool {
    let is_indirect = |before: u64| match architecture {
        Architecture::X86_64 => (2..=7).any(|size| indirect_call_size(&before.to_le_bytes()[8 - size..]) == Some(size)),
        // `blr`, with or without authentication.
        Architecture::Aarch64 => before >> 32 & 0xfeff_f000 == 0xd63f_0000,
    };
    direct_callee(architecture, address, memory).is_some() || code_before(address, memory).is_some_and(is_indirect)
}

/// The size of the `call` through a register or memory that `code` starts with.
fn indirect_call_size(code: &[u8]) -> Option<usize> {
    let &[0xff, operand, ref rest @ ..] = code else { return None };
    let (mode, base) = (operand >> 6, operand & 7);
    let has_index = mode != 3 && base == 4;
    let displacement = match mode {
        0 if base == 5 || (has_index && rest.first()? & 7 == 5) => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    (operand >> 3 & 7 == 2).then_some(2 + usize::from(has_index) + displacement)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder};

    use super::*;

    #[test]
    fn the_sizes_of_indirect_calls_are_the_decoders() {
        for (operand, index) in (0..=255).flat_map(|operand| [(operand, 0x24), (operand, 0x25)]) {
            let code = [0xff, operand, index, 0, 0, 0, 0];
            let decoded = Decoder::new(64, &code, 0).decode();
            assert_eq!(indirect_call_size(&code), (decoded.code() == Code::Call_rm64).then(|| decoded.len()));
        }
    }
}
