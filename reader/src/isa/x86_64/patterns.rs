//! Recognizing x86-64 calls and their arguments by their bytes.

use crate::isa::{Arguments, CallSearch, CallSite, Patterns};

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The last bytes of the opcodes of a call and of a jump through a slot.
const THROUGH_SLOT: [u8; 2] = [0x15, 0x25];

pub const PATTERNS: Patterns = Patterns {
    for_each_call,
    constant_arguments: Some(constant_arguments),
    direct_call_distance: |before| ((before >> 24) as u8 == CALL).then_some(before as i64 >> 32),
    ends_in_indirect_call: |before| {
        (2..=7).any(|size| indirect_call_size(&before.to_le_bytes()[8 - size..]) == Some(size))
    },
    possible_stubs: None,
    // `sub rsp, 16; mov [rsp], r10; mov [rsp + 8], r11; xor r11, r11`
    is_stack_probe: |code| code.starts_with(b"\x48\x83\xec\x10\x4c\x89\x14\x24\x4c\x89\x5c\x24\x08\x4d\x33\xdb"),
    hidden_user_of: super::large_model::user_of,
};

fn for_each_call(search: &CallSearch<'_>, visit: &mut dyn FnMut(CallSite)) {
    let kinds = [([CALL, JUMP], false)].into_iter().chain(search.has_slots.then_some((THROUGH_SLOT, true)));
    for ([call, jump], is_through_slot) in kinds {
        for offset in memchr::memchr2_iter(call, jump, &search.code[..search.length]) {
            let Some(&distance) = search.code[offset + 1..].first_chunk() else { break };
            let at = search.start + offset as u64;
            let target = at.offset(5 + i64::from(i32::from_le_bytes(distance)));
            if search.targets.contains(target) {
                visit(CallSite { at, target, is_through_slot });
            }
        }
    }
}

/// Looks for a `mov` to `edi`, `esi` and `edx`, or an `xor` that clears one of the last two. The `xor` for `edi` looks
/// like a negative displacement.
fn constant_arguments(before: &[u8]) -> Arguments {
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
