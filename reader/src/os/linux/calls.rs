//! Finds the calls of a few functions, and their arguments, by searching a component's bytes.
//!
//! The search also sees code that was not lifted. It passes over the code once for all the functions, in parallel.

use memchr::memmem;
use regraft_ir::{Address, Span};

use crate::image::Image;
use crate::isa::{Arguments, CallSearch};
use crate::parallel;

/// How many bytes may lie between setting a number and the call that takes it.
const NEAR: usize = 96;
/// How far into a function of the C library it sets the number of its system call.
const LONGEST_WRAPPER: u64 = 160;
const BYTES_AT_ONCE: usize = 256 << 10;

/// How a function is recognized.
#[derive(Default)]
pub struct Callee {
    /// Where it may start.
    entries: Vec<Span>,
    /// The slot that it is called through, if it has no stub.
    slot: Option<Address>,
    /// System calls that may be inlined copies of it.
    inlined: Vec<Address>,
}

impl Callee {
    pub fn imported(image: &Image, name: &str) -> Self {
        let Some(import) = image.imports.iter().find(|import| &*import.name == name) else { return Self::default() };
        let entries = Vec::from_iter(import.stub.map(|stub| Span::sized(stub, 1)));
        Self { entries, slot: import.stub.is_none().then_some(import.slot), inlined: Vec::new() }
    }

    /// In a static program, a function of the C library is known by the instruction that sets its system call's number.
    pub fn linked_in(image: &Image, load: &[u8]) -> Self {
        let inlined = system_calls(image, load);
        let wrapper = |&at: &Address| Span::new(Address(at.0.saturating_sub(LONGEST_WRAPPER)), at + 1);
        Self { entries: inlined.iter().map(wrapper).collect(), slot: None, inlined }
    }
}

fn code(image: &Image) -> impl Iterator<Item = (Address, &[u8])> {
    image.code.iter().map(|span| {
        let bytes = image.bytes_at(span.start);
        (span.start, &bytes[..bytes.len().min(span.size() as usize)])
    })
}

/// Where `load` is soon followed by a system call.
pub fn system_calls(image: &Image, load: &[u8]) -> Vec<Address> {
    let call = image.isa().linux.system_call;
    let mut sites = Vec::new();
    for (start, bytes) in code(image) {
        let is_called = |&at: &usize| memmem::find(&bytes[at..bytes.len().min(at + NEAR)], call).is_some();
        sites.extend(memmem::find_iter(bytes, load).filter(is_called).map(|at| start + at as u64));
    }
    sites
}

/// For each callee, the calls and jumps that may lead to it.
pub fn sites<const N: usize>(image: &Image, callees: [Callee; N]) -> [Vec<Address>; N] {
    let slots = callees.iter().filter_map(|callee| Some(Span::sized(callee.slot?, 1)));
    let has_slots = slots.clone().next().is_some();
    let all = callees.iter().flat_map(|callee| &callee.entries).copied().chain(slots);
    let mut searches = Vec::new();
    if let Some(targets) = all.reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end))) {
        for (start, bytes) in code(image) {
            searches.extend((0..bytes.len()).step_by(BYTES_AT_ONCE).map(|offset| {
                let (start, code) = (start + offset as u64, &bytes[offset..]);
                CallSearch { start, code, length: code.len().min(BYTES_AT_ONCE), targets, has_slots }
            }));
        }
    }
    let found = parallel::gather(searches.len(), &|index, found| {
        (image.isa().patterns.for_each_call)(&searches[index], &mut |site| {
            let is_called = |callee: &Callee| match site.is_through_slot {
                true => callee.slot == Some(site.target),
                false => callee.entries.iter().any(|span| span.contains(site.target)),
            };
            found.extend((0..N).filter(|&number| is_called(&callees[number])).map(|number| (number, site.at)));
        });
    });
    std::array::from_fn(|wanted| {
        let calls = found.iter().filter(|&&(number, _)| number == wanted).map(|(_, at)| at);
        calls.chain(&callees[wanted].inlined).copied().collect()
    })
}

pub fn arguments(image: &Image, site: Address, guess: fn(&[u8]) -> Arguments) -> Arguments {
    let before = code(image).find_map(|(start, bytes)| bytes.get(..site.0.checked_sub(start.0)? as usize));
    guess(before.map_or(&[], |bytes| &bytes[bytes.len().saturating_sub(NEAR)..]))
}
