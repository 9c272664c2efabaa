//! Recognizing x86-64 calls, their arguments and their callees by their bytes.

use regraft_ir::{Address, Component, Procedure, ProcedureId};

use crate::isa::{Arguments, CallSearch, CallSite, Patterns};

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// The last bytes of the opcodes of a call and of a jump through a slot.
const THROUGH_SLOT: [u8; 2] = [0x15, 0x25];

pub const PATTERNS: Patterns = Patterns {
    for_each_call,
    constant_arguments: Some(constant_arguments),
    direct_call_distance: |before| ((before >> 24) as u8 == CALL).then_some(before as i64 >> 32),
    ends_in_indirect_call: |before| (2..=7).any(|size| indirect_call_size(before >> (64 - 8 * size)) == Some(size)),
    possible_stubs: None,
    // `sub rsp, 16; mov [rsp], r10; mov [rsp + 8], r11; xor r11, r11`
    is_stack_probe: |code| code.starts_with(b"\x48\x83\xec\x10\x4c\x89\x14\x24\x4c\x89\x5c\x24\x08\x4d\x33\xdb"),
    hidden_user_of,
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

/// The size of the `call` through a register or memory that the low bytes of `word` start with.
fn indirect_call_size(word: u64) -> Option<usize> {
    let parts = super::lengths::Parts::of(word);
    (word as u8 == 0xff && parts.modrm >> 3 & 7 == 2).then(|| parts.length())
}

/// A procedure that computes an import's address as position-independent code of the large model does. Such code adds
/// a 64-bit number to its own address to find the global offset table, and another to that to find a slot or a stub.
fn hidden_user_of(component: &Component, import: &str) -> Option<ProcedureId> {
    let tables = std::collections::BTreeSet::from_iter(component.procedures.values().iter().filter_map(table));
    let named = component.imports.values().iter().filter(|it| &*it.name == import);
    let places = named.flat_map(|it| it.stub.into_iter().chain([it.slot]));
    let offsets = Vec::from_iter(places.flat_map(|place| tables.iter().map(move |it| place.0.wrapping_sub(it.0))));
    let is_user = |procedure| !offsets.is_empty() && long_numbers(code(procedure)).any(|it| offsets.contains(&it));
    component.procedures.iter().find(|&(_, procedure)| is_user(procedure)).map(|(id, _)| id)
}

fn code(procedure: &Procedure) -> &[u8] {
    let bytes = procedure.source().map_or(&[][..], |source| source.bytes(procedure.span.start));
    &bytes[..bytes.len().min(procedure.span.size() as usize)]
}

/// The global offset table, if the procedure adds a `movabs` to the `lea` of an address just before that `lea`.
fn table(procedure: &Procedure) -> Option<Address> {
    let code = code(procedure);
    let (at, label) = code.windows(7).enumerate().find_map(|(at, bytes)| match *bytes {
        [0x48 | 0x4c, 0x8d, mode, low, 0xff, 0xff, 0xff] if mode & 0xc7 == 5 => {
            Some((at, (at + 7 + usize::from(low)).checked_sub(256)?))
        }
        _ => None,
    })?;
    Some(Address((procedure.span.start.0 + label as u64).wrapping_add(long_numbers(&code[at..]).next()?)))
}

/// The operands of what may be `movabs` instructions.
fn long_numbers(code: &[u8]) -> impl Iterator<Item = u64> {
    code.windows(10).filter_map(|bytes| match bytes {
        [0x48 | 0x49, 0xb8..=0xbf, number @ ..] => number.try_into().ok().map(u64::from_le_bytes),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder};

    use super::*;

    #[test]
    fn the_sizes_of_indirect_calls_are_the_decoders() {
        for (operand, index) in (0..=255).flat_map(|operand| [(operand, 0x24), (operand, 0x25)]) {
            let code = [0xff, operand, index, 0, 0, 0, 0, 0];
            let decoded = Decoder::new(64, &code, 0).decode();
            assert_eq!(
                indirect_call_size(u64::from_le_bytes(code)),
                (decoded.code() == Code::Call_rm64).then(|| decoded.len())
            );
        }
    }
}
