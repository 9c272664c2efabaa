//! How much memory is in use outside the heap.

use std::collections::BTreeMap;

use regraft_injector::reflect::{Backing, State};

use super::walk::{Heap, Ranges, is_anonymous_region};

pub const ANONYMOUS: &str = "anonymous memory";
const STACKS: &str = "stacks";

/// In bytes, by what it is: anonymous memory, stacks, or the name of a mapping that the process can write to.
pub fn sizes(state: &State, heap: &Heap, stacks: &Ranges) -> BTreeMap<String, u64> {
    let heap: Ranges = [&heap.walked, &heap.unwalked, &heap.mapped].into_iter().flat_map(|it| &it.0).cloned().collect();
    let mut sizes = BTreeMap::new();
    for region in state.regions.iter().filter(|it| matches!(it.backing, Backing::Zeros | Backing::ChangedFile)) {
        let name = match &region.mapping.name[..] {
            b"[stack]" => STACKS.into(),
            _ if is_anonymous_region(region) => ANONYMOUS.into(),
            name => String::from_utf8_lossy(name),
        };
        for part in &region.saved {
            let addresses = part.start.0..part.end.0;
            let outside = (part.end - part.start) - heap.overlap(addresses.clone());
            let in_stacks = stacks.overlap(addresses).min(outside);
            *sizes.entry(STACKS.to_owned()).or_default() += in_stacks;
            *sizes.entry(name.to_string()).or_default() += outside - in_stacks;
        }
    }
    sizes
}
