//! Where a fragment may start.
//!
//! Its body is aligned. Besides, a processor erratum may bar some instructions from the last bytes of a page. The
//! fragment then moves up a little until none of them is there, which costs nothing at run time. A procedure that has
//! too many for that is lowered again, without the sequences that make them risky.

use regraft_ir::{Address, Procedure};

const PROCEDURE_ALIGNMENT: u64 = 16;
const PAGE: u64 = 4096;
const RISKY_END: u64 = 8;

pub struct Placement {
    /// The body starts at a multiple of this.
    pub alignment: u64,
    body_start: u32,
    /// The offsets of the instructions that must not end a page.
    pub risky_offsets: Box<[u32]>,
}

impl Placement {
    pub(super) fn new(procedure: &Procedure, body_start: u32, risky_offsets: Vec<u32>) -> Self {
        let as_before = 1 << procedure.span.start.0.trailing_zeros().min(PROCEDURE_ALIGNMENT.ilog2());
        let blocks = procedure.body().blocks.values().iter();
        let alignment = blocks.map(|block| block.alignment.into()).fold(as_before, u64::max);
        Self { alignment, body_start, risky_offsets: risky_offsets.into() }
    }

    /// The first address from `free` on where the fragment may start.
    pub fn start(&self, free: Address) -> Address {
        let aligned = self.aligned_start(free);
        self.safe_start(aligned).unwrap_or(aligned)
    }

    pub(super) fn is_possible(&self) -> bool {
        self.safe_start(self.aligned_start(Address(0))).is_some()
    }

    /// How far the erratum may move it.
    pub fn most_shift(&self) -> u64 {
        PAGE.min(2 * self.risky_offsets.len() as u64 * self.alignment.max(4))
    }

    fn aligned_start(&self, free: Address) -> Address {
        let before_body = u64::from(self.body_start);
        Address((free + before_body).align_up(self.alignment).0 - before_body)
    }

    fn safe_start(&self, aligned: Address) -> Option<Address> {
        let is_safe = |&start: &Address| {
            self.risky_offsets.iter().all(|&offset| (start + offset.into()).0 % PAGE < PAGE - RISKY_END)
        };
        (0..PAGE).step_by(self.alignment.max(4) as usize).map(|shift| aligned + shift).find(is_safe)
    }
}
