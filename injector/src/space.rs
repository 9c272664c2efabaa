//! Free addresses near code that must reach them.

use std::ops::Range;

use crate::error::{Result, failure};
use crate::{Mapping, ProcessAddress};

/// The usual `vm.mmap_min_addr`, and a multiple of every page size.
pub const GRAIN: u64 = 64 << 10;
/// What the main thread's stack is left to grow into.
const STACK_ROOM: u64 = 1 << 30;

/// The start of `size` free bytes, of which none but the first `distant` is further than `reach` from any of `code`.
///
/// It is as high in its gap as may be, since the heap grows from a gap's bottom.
pub fn near(
    mappings: &[Mapping],
    code: Range<ProcessAddress>,
    size: u64,
    reach: u64,
    distant: u64,
) -> Result<ProcessAddress> {
    let (lowest, highest) = (code.end.0.saturating_sub(reach + distant).max(GRAIN), code.start.0.saturating_add(reach));
    let bottoms = [0].into_iter().chain(mappings.iter().map(|mapping| mapping.end.0));
    let candidates = bottoms.zip(mappings).filter_map(|(bottom, above)| {
        let top = above.start.0.saturating_sub(if above.name == b"[stack]" { STACK_ROOM } else { 0 });
        let start = ProcessAddress(top.min(highest).checked_sub(size)?).align_down(GRAIN);
        (start.0 >= bottom.max(lowest)).then_some(start)
    });
    candidates.min_by_key(|start| start.0.abs_diff(code.start.0)).ok_or_else(|| {
        failure!(Other, "it has no {} KiB free within {} MiB of {}", size >> 10, reach >> 20, code.start)
    })
}

/// Whether [`near`] could have chosen a place, as far as the neighbours go.
pub fn is_free(mappings: &[Mapping], start: ProcessAddress, size: u64) -> bool {
    let above = mappings.get(mappings.partition_point(|mapping| mapping.end <= start));
    let room = |above: &Mapping| above.start.0.saturating_sub(if above.name == b"[stack]" { STACK_ROOM } else { 0 });
    start.0 >= GRAIN && above.is_some_and(|above| start.0.saturating_add(size) <= room(above))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"400000-500000 r-xp 0 0:0 1 /program\n900000-a00000 rw-p 0 0:0 0 [heap]\n\
        7f0000000000-7f0000100000 r-xp 0 0:0 2 /library\n7f0020000000-7f0020100000 rw-p 0 0:0 0 [stack]\n";

    fn place(code: Range<u64>, size: u64) -> Option<u64> {
        let code = ProcessAddress(code.start)..ProcessAddress(code.end);
        near(&crate::linux::maps::parse(MAPS), code, size, 1 << 30, 0).ok().map(|start| start.0)
    }

    #[test]
    fn the_place_is_just_below_the_code_or_else_leaves_the_heap_its_room() {
        assert_eq!(place(0x40_0000..0x50_0000, 0x1000), Some(0x3f_0000));
        assert_eq!(place(0x40_0000..0x50_0000, 0x80_0000), Some(0x3fc0_0000));
        assert_eq!(place(0x7f00_0000_0000..0x7f00_0010_0000, 0x1_0000), Some(0x7eff_ffff_0000));
        assert_eq!(place(0x40_0000..0x50_0000, 1 << 30), None);
    }
}
