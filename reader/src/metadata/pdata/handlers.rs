//! Telling which kind of table a handler reads.
//!
//! Its name says so, if it has one. A handler from a static C library in a stripped file has none, and is known by the
//! tables of the procedures that use it: all must be well formed, and fit their code.

use regraft_ir::{Address, BlockId, Flow, Id};
use rustc_hash::FxHashMap;

use super::Part;
use super::tables::Tables;
use crate::image::Image;

/// How many of a handler's procedures are looked at.
const SAMPLE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Only where the `/GS` cookie is. The next three may be followed by the same.
    Cookie,
    Scopes,
    States,
    CompactStates,
    /// GCC's, as in ELF files.
    CallSites,
}

impl Kind {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "__GSHandlerCheck" => Self::Cookie,
            "__C_specific_handler" | "__C_specific_handler_noexcept" | "__GSHandlerCheck_SEH" => Self::Scopes,
            "__CxxFrameHandler" | "__CxxFrameHandler2" | "__CxxFrameHandler3" | "__GSHandlerCheck_EH" => Self::States,
            "__CxxFrameHandler4" | "__GSHandlerCheck_EH4" => Self::CompactStates,
            "__gxx_personality_seh0" | "__gcc_personality_seh0" | "rust_eh_personality" => Self::CallSites,
            _ => return None,
        })
    }
}

pub fn identify(image: &Image, parts: &[Part]) -> FxHashMap<Address, Kind> {
    let mut users: FxHashMap<Address, Vec<&Part>> = FxHashMap::default();
    for part in parts.iter().filter(|part| part.function == part.code.start) {
        let Some((handler, _)) = part.handler else { continue };
        let users = users.entry(handler).or_default();
        users.extend((users.len() < SAMPLE).then_some(part));
    }
    let identified = |(handler, users): (Address, Vec<&Part>)| {
        let kind = kind(image, handler, &users);
        log::debug!("the tables of the exception handler at {handler} are of the kind {kind:?}");
        Some((handler, kind?))
    };
    users.into_iter().filter_map(identified).collect()
}

fn kind(image: &Image, mut handler: Address, users: &[&Part]) -> Option<Kind> {
    let mut first = image.decoder(handler).decode(handler)?;
    // An incremental linker puts a jump before each procedure.
    if first.flow == Flow::Jump && image.symbols_at(handler).next().is_none() {
        handler = first.reference?;
        first = image.decoder(handler).decode(handler)?;
    }
    if first.flow == Flow::IndirectJump {
        return Kind::named(&image.imports[image.import_with_slot(first.reference?)?.index()].name);
    }
    if image.symbols_at(handler).next().is_some() {
        return image.symbols_at(handler).find_map(|symbol| Kind::named(&symbol.name));
    }
    if checks_only_cookie(image.bytes_at(handler)) {
        return Some(Kind::Cookie);
    }
    [Kind::States, Kind::Scopes, Kind::CallSites, Kind::CompactStates].into_iter().find(|&kind| {
        let is_telling = |&part: &&Part| {
            let mut block_at = |_| BlockId::new(0);
            let handling = Tables::new(image, std::slice::from_ref(part), &mut block_at).read(kind, part.handler?.1)?;
            Some(kind == Kind::States || !handling.sites.is_empty())
        };
        let verdicts: Option<Vec<bool>> = users.iter().map(is_telling).collect();
        verdicts.is_some_and(|verdicts| verdicts.contains(&true))
    })
}

/// The cookie's place is a single number, which looks like anything. So this handler is known by its code: it passes
/// the frame and its data to one procedure, and then says that the search goes on.
fn checks_only_cookie(code: &[u8]) -> bool {
    /// `sub rsp, 40; mov r8, [r9 + 56]; mov rcx, rdx; mov rdx, r9; call`
    const CALL: &[u8] = b"\x48\x83\xec\x28\x4d\x8b\x41\x38\x48\x8b\xca\x49\x8b\xd1\xe8";
    /// `mov eax, 1`
    const RESULT: &[u8] = b"\xb8\x01\0\0\0";
    code.strip_prefix(CALL).and_then(|rest| rest.get(4..)).is_some_and(|rest| rest.starts_with(RESULT))
}
