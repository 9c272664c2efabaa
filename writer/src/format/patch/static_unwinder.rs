//! Unwinders that the loader cannot tell of new code.
//!
//! A static program calls its own copy of `_dl_find_object` directly, so that call is sent to the patch. With any other
//! C library, code that counts on throwing from the handler of a fault stays where the unwinder knows it.

use regraft_ir::{Address, Architecture, Body, Change, Component, Flow, Obstacle, Origin, ProcedureId, Span};

/// Where `struct dl_find_object` has the index of the unwind table.
const INDEX_FIELD: u32 = 32;
/// How far from the call the instructions that belong to it are looked for, in bytes.
const NEAR: usize = 32;

/// A static program's call of `_dl_find_object`.
#[derive(Clone, Copy, Debug)]
pub struct LookUp {
    pub call: Address,
    pub callee: Address,
}

impl LookUp {
    /// Without symbols it is known by its use: it fills a structure on the stack, whose index is read next. If that
    /// were another call, it would only take a detour.
    pub fn find(component: &Component) -> Option<Self> {
        let procedures = component.procedures.values();
        let first = procedures.iter().find(|procedure| procedure.source().is_some())?;
        if component.entry.is_none() || component.is_dynamic_program {
            return None;
        }
        let (start, code) = (first.span.start, first.source()?.bytes(first.span.start));
        let named = procedures.iter().find(|procedure| {
            procedure.symbol.iter().chain(&procedure.aliases).any(|name| &**name == "_dl_find_object")
        });
        let step = component.architecture.instruction_alignment() as usize;
        (NEAR..code.len().saturating_sub(2 * NEAR)).step_by(step).find_map(|offset| {
            let (before, from_call) = (&code[offset - NEAR..offset], &code[offset..offset + 2 * NEAR]);
            let (distance, is_typical) = match component.architecture {
                Architecture::X86_64 => x86_64_call(before, from_call),
                Architecture::Aarch64 => aarch64_call(before, from_call),
            }?;
            let call = start + offset as u64;
            let callee = call.offset(distance);
            let is_known = match named {
                Some(named) => named.span.start == callee,
                None => is_typical && procedures.iter().any(|procedure| procedure.span.start == callee),
            };
            is_known.then_some(Self { call, callee })
        })
    }

    /// The procedure that makes the call.
    pub(super) fn caller(self, component: &Component) -> Option<ProcedureId> {
        component.procedures.iter().find(|(_, procedure)| procedure.span.contains(self.call)).map(|(id, _)| id)
    }

    /// The call, with another callee.
    pub fn redirected(self, architecture: Architecture, to: Address) -> Vec<u8> {
        let distance = to.relative_to(self.call);
        match architecture {
            Architecture::X86_64 => [&[0xe8][..], &(distance as i32 - 5).to_le_bytes()].concat(),
            Architecture::Aarch64 => (0x9400_0000 | (distance >> 2) as u32 & 0x3ff_ffff).to_le_bytes().to_vec(),
        }
    }
}

/// For a direct call whose result is tested: how far it goes, and whether it is used as `_dl_find_object` is.
fn x86_64_call(before: &[u8], from_call: &[u8]) -> Option<(i64, bool)> {
    let [0xe8, a, b, c, d, 0x85, 0xc0, ref after @ ..] = *from_call else { return None };
    // `lea rsi, [rsp + offset]`, and later `mov` of 64 bits from the stack.
    let structure = before.windows(5).rfind(|it| it[..4] == [0x48, 0x8d, 0x74, 0x24]).map(|it| u32::from(it[4]));
    let loaded = |bytes: &[u8]| match *bytes {
        [0x48 | 0x4c, 0x8b, mode, 0x24, offset, ..] if mode & 0xc7 == 0x44 => Some(u32::from(offset)),
        [0x48 | 0x4c, 0x8b, mode, 0x24, a, b, c, d] if mode & 0xc7 == 0x84 => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    };
    let reads_index = structure.is_some_and(|it| after.windows(8).find_map(loaded) == Some(it + INDEX_FIELD));
    // `cmp byte [register], 1`
    let checks_version = after.windows(3).any(|it| it[0] == 0x80 && it[1] & 0xf8 == 0x38 && it[2] == 1);
    Some((i64::from(i32::from_le_bytes([a, b, c, d])) + 5, reads_index && checks_version))
}

fn aarch64_call(before: &[u8], from_call: &[u8]) -> Option<(i64, bool)> {
    let words = |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let call = from_call.first_chunk().copied().map(u32::from_le_bytes).filter(|word| word >> 26 == 0x25)?;
    let (immediate, after) = (|word: &u32| word >> 10 & 0xfff, words(&from_call[4..NEAR + 4]));
    // `add x1, sp, offset`, and later `ldr` of 64 bits from the stack.
    let structure = words(before).iter().rfind(|&word| word & 0xffc0_03ff == 0x9100_03e1).map(immediate);
    let loaded = after.iter().find(|&word| word & 0xffc0_03e0 == 0xf940_03e0).map(|word| 8 * immediate(word));
    // `ldrb` with no offset, and `cmp` with 1.
    let checks_version =
        [0x3940_0000, 0x7100_0400].iter().all(|wanted| after.iter().any(|word| word & 0xffff_fc00 == *wanted));
    let reads_index = structure.is_some_and(|it| loaded == Some(it + INDEX_FIELD));
    Some((i64::from((call << 6) as i32 >> 4), reads_index && checks_version))
}

/// Keeps tools away from the procedure whose call a patch will change.
pub fn reserve_look_up(component: &mut Component) {
    if let Some(caller) = LookUp::find(component).and_then(|look_up| look_up.caller(component)) {
        component.procedures[caller].obstacle.get_or_insert(Obstacle::UnwinderLookUp);
    }
}

/// For a process whose loader cannot help. Leaves everything in place if some procedure catches what a fault's handler
/// throws, since the fault may be in any callee. `may_redirect` says that no earlier patch has the [`LookUp`].
pub fn spare_throwing_faults(component: &mut Component, may_redirect: bool) {
    let moved: Vec<_> = component.moved().filter(|&id| component.procedures[id].origin == Origin::Original).collect();
    let is_built_so = component.procedures.values().iter().any(|it| it.obstacle == Some(Obstacle::FaultsThrow))
        || moved.iter().any(|&id| catches_faults(component.procedures[id].body()));
    if is_built_so && !(may_redirect && LookUp::find(component).is_some()) {
        for id in moved {
            let procedure = &mut component.procedures[id];
            (procedure.obstacle, procedure.change) = (Some(Obstacle::FaultsThrow), Change::None);
        }
    }
}

/// Whether a range of the table of call sites has a landing pad and no call, as with `-fnon-call-exceptions`.
fn catches_faults(body: &Body) -> bool {
    if body.landing_pads().next().is_none() {
        return false;
    }
    let describe = |&id: &_| {
        let (bytes, instruction): (Span, _) = (body.original_bytes(id)?, body.instruction(id));
        let pad = body.frames[instruction.frame].call_site.and_then(|site| site.landing_pad);
        Some((bytes.start, pad, instruction.flow.is_call() || instruction.flow == Flow::SystemCall))
    };
    let mut all: Vec<_> = body.code_blocks().flat_map(|block| body.instructions(block)).filter_map(describe).collect();
    all.sort_unstable_by_key(|&(address, ..)| address);
    all.chunk_by(|one, next| one.1 == next.1).any(|range| range[0].1.is_some() && !range.iter().any(|it| it.2))
}
