//! Choosing the bytes for the jumps of one procedure.
//!
//! The injector writes a page at a time, and may die between two. So whatever pages are written, the old code must
//! still run: a jump covers only bytes that are reached through it, and all that depends on it is in its page. *Late*
//! jumps cover more. They share one page, and are written once every other jump has made the old code unreachable.

use regraft_ir::patch::ATOMIC_SIZE;
use regraft_ir::{Address, BlockId, Span};

use super::survey::{Site, Survey};
use crate::machine::{JumpSizes, Machine};

/// How control comes to a place in the old code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Entry(u32),
    /// From a call or a system call.
    Return,
    LandingPad(BlockId),
}

#[derive(Clone, Copy, Debug)]
pub struct Jump {
    pub address: Address,
    pub way: Way,
    pub mark: &'static [u8],
    pub long: Span,
    /// A short jump at the site, if the long one had to go elsewhere.
    pub short: Option<Span>,
    pub is_late: bool,
}

/// By address.
pub struct Jumps(pub Vec<Jump>);

fn page(address: Address) -> u64 {
    address.0 / ATOMIC_SIZE
}

fn is_in_one_page(span: Span) -> bool {
    page(span.start) == page(span.end.offset(-1))
}

impl Jump {
    /// The bytes that it takes at its site.
    pub fn own(&self) -> Span {
        self.short.unwrap_or(self.long)
    }

    fn new(site: &Site, long: Span, short: Option<Span>) -> Self {
        let is_late = short.unwrap_or(long).end > site.ends[1];
        Self { address: site.address, way: site.way, mark: site.mark, long, short, is_late }
    }
}

impl Jumps {
    /// The error is a site for which no jump fits.
    pub(super) fn plan(survey: &Survey, machine: &dyn Machine) -> Result<Self, Address> {
        let mut planner = Planner { sizes: machine.jump_sizes(), free: survey.padding.clone() };
        let mut jumps: Vec<_> = survey.sites.iter().map(|site| planner.roomy(site)).collect();
        for site in &survey.sites {
            planner.take(Span::new(site.address, site.start + planner.sizes.long));
        }
        planner.free.sort_unstable();
        for (site, jump) in survey.sites.iter().zip(&mut jumps).filter(|(site, _)| site.is_needed) {
            *jump = Some(jump.or_else(|| planner.squeeze(site, 3)).ok_or(site.address)?);
        }
        let late: Vec<_> = jumps.iter().flatten().filter(|jump| jump.is_late).copied().collect();
        if let Some(apart) = late.iter().find(|jump| page(jump.address) != page(late[0].address)) {
            return Err(apart.address);
        }
        for (site, jump) in survey.sites.iter().zip(&mut jumps).filter(|(_, jump)| jump.is_none()) {
            *jump = planner.squeeze(site, 2);
            if jump.is_none() && !late.is_empty() {
                return Err(site.address);
            }
        }
        Ok(Self(jumps.into_iter().flatten().collect()))
    }

    pub fn at(&self, address: Address) -> Option<&Jump> {
        self.0.binary_search_by_key(&address, |jump| jump.address).ok().map(|index| &self.0[index])
    }

    /// Whether a jump is written over part of an instruction. No long jump that stands apart covers a call.
    pub fn cover(&self, instruction: Span) -> bool {
        let before = self.0.partition_point(|jump| jump.address < instruction.end).checked_sub(1);
        before.is_some_and(|index| self.0[index].own().overlaps(instruction))
    }
}

struct Planner {
    sizes: JumpSizes,
    /// Where a long jump that a short one leads to may go: filler, and what a jump in the same page has cut off.
    free: Vec<Span>,
}

impl Planner {
    fn roomy(&mut self, site: &Site) -> Option<Jump> {
        let long = Span::sized(site.start, self.sizes.long);
        (long.end <= site.ends[0] && is_in_one_page(long)).then(|| {
            let rest = Span::new(long.end, site.ends[0].min(long.end.align_up(ATOMIC_SIZE)));
            self.take(rest);
            self.free.push(rest);
            Jump::new(site, long, None)
        })
    }

    fn take(&mut self, taken: Span) {
        for index in 0..self.free.len() {
            let area = self.free[index];
            if area.overlaps(taken) {
                self.free[index].end = taken.start.max(area.start);
                self.free.extend((taken.end < area.end).then(|| Span::new(taken.end, area.end)));
            }
        }
    }

    /// Tries the first `rooms` of a site's rooms.
    fn squeeze(&mut self, site: &Site, rooms: usize) -> Option<Jump> {
        let long = Span::sized(site.start, self.sizes.long);
        let whole = site.ends[..rooms].iter().find_map(|&end| {
            if long.end <= end && is_in_one_page(long) {
                return Some(Jump::new(site, long, None));
            }
            let (size, reach) = self.sizes.short?;
            let short = Some(Span::sized(site.start, size)).filter(|short| short.end <= end)?;
            Some(Jump::new(site, self.slot(short, reach)?, Some(short)))
        });
        // The two halves of a jump across pages are written within a microsecond.
        whole.or_else(|| (long.end <= site.ends[1]).then(|| Jump::new(site, long, None)))
    }

    fn slot(&mut self, short: Span, reach: u64) -> Option<Span> {
        let own_page = Span::sized(Address(page(short.start) * ATOMIC_SIZE), ATOMIC_SIZE);
        let lowest = own_page.start.max(Address(short.end.0.saturating_sub(reach)));
        let slot = self.free.iter().find_map(|area| {
            let slot = Span::sized(area.start.max(lowest), self.sizes.long);
            (slot.end <= area.end.min(own_page.end) && slot.start <= short.end + reach).then_some(slot)
        })?;
        self.take(slot);
        Some(slot)
    }
}
