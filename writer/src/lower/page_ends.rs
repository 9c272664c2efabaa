//! Instructions that must not lie in the last bytes of a page, because of a [fault](crate::isa::aarch64) in a processor.
//!
//! The linker moves a procedure up a little until none of them does, which costs nothing at run time. A procedure that
//! has too many for that is lowered again, without the sequences that make them risky.

use regraft_ir::Address;

use super::Fragment;

const PAGE: u64 = 4096;
const RISKY_END: u64 = 8;

impl Fragment {
    /// The first address from `start` on, with the same alignment, where the code is safe. `None` if there is none.
    pub fn safe_start(&self, start: Address) -> Option<Address> {
        let is_safe = |&start: &Address| {
            self.risky_offsets.iter().all(|&offset| (start + offset.into()).0 % PAGE < PAGE - RISKY_END)
        };
        (0..PAGE).step_by(self.alignment.max(4) as usize).map(|shift| start + shift).find(is_safe)
    }

    /// How far the linker may have to move it.
    pub fn most_shift(&self) -> u64 {
        PAGE.min(2 * self.risky_offsets.len() as u64 * self.alignment.max(4))
    }
}
