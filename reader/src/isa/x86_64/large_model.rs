//! Finding the uses of an import in position-independent code of x86-64's large model.
//!
//! Such code adds a 64-bit number to its own address to find the global offset table, and another to that to find a
//! slot or a stub. No instruction names the import.

use regraft_ir::{Address, Component, Procedure, ProcedureId};

/// A procedure that computes the address of the import in that way.
pub fn user_of(component: &Component, import: &str) -> Option<ProcedureId> {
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
