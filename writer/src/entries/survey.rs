//! Where control comes into the old code of a procedure, and how much may be written over there.

use regraft_ir::{Address, BlockId, Body, EdgeKind, Exposure, Flow, Procedure, Span, Target};

use super::live::Arrival;

/// A place that needs a jump to the new code.
pub struct JumpSite {
    pub address: Address,
    pub arrival: Arrival,
    /// Whether anything but the old code of moved procedures comes here.
    pub is_needed: bool,
    /// Nothing follows but a trap, as after a call that should not return.
    pub is_dead_end: bool,
    /// What must be written before the jump.
    pub mark: &'static [u8],
    /// Where the jump goes: after any branch target mark.
    pub start: Address,
    /// The ends of three rooms, cheapest first. The first covers no call. The second covers calls, which the new code
    /// must then emulate. The third also covers the targets of the old code's own branches.
    pub ends: [Address; 3],
}

pub struct Survey {
    /// By address.
    pub sites: Vec<JumpSite>,
    /// The targets of branches, where a jump may go but need not. By address.
    pub spares: Vec<JumpSite>,
    /// Filler in and after the procedure.
    pub padding: Vec<Span>,
}

/// Addresses that a jump may not simply be written across.
#[derive(Default)]
struct Limits {
    calls: Vec<Address>,
    /// System calls, and calls that cannot be emulated.
    immovable: Vec<Address>,
    branch_targets: Vec<Address>,
    /// Sites, return addresses, and where the code stops.
    ends: Vec<Address>,
}

/// The first of a sorted list that is at least `from`.
fn next(list: &[Address], from: Address) -> Address {
    list.get(list.partition_point(|&address| address < from)).copied().unwrap_or(Address(u64::MAX))
}

impl Survey {
    /// `body` is as it was lifted. `is_linked` says whether old code that still runs goes to an entry.
    pub fn new(procedure: &Procedure, body: &Body, padding: &[Span], is_linked: &dyn Fn(u32) -> bool) -> Self {
        let (span, machine) = (procedure.span, crate::isa::machine(body.architecture));
        let padding = padding[padding.partition_point(|gap| gap.start < span.start)..].iter();
        let padding: Vec<_> = padding.take_while(|gap| gap.start <= span.end).copied().collect();
        let bytes = |at: Address| procedure.source().map_or(&[][..], |source| source.bytes(at));
        let instruction =
            |block: BlockId, position: usize| body.original_bytes(*body.instructions(block).get(position)?);
        let start_of = |block: BlockId| instruction(block, 0).map(|bytes| bytes.start);

        let mut arrivals: Vec<(BlockId, Arrival, bool)> = Vec::new();
        for ((entry, &block), number) in procedure.entries.iter().zip(&body.entries).zip(0..) {
            arrivals.push((block, Arrival::Entry(number), entry.exposure != Exposure::Linked || is_linked(number)));
        }
        let (mut limits, mut targets) = (Limits::default(), Vec::new());
        let mut is_closed = body.blocks.values().iter().all(|block| block.is_code());
        let mut extents = padding.clone();
        for block in body.code_blocks() {
            let (Some(first), Some(last)) = (instruction(block, 0), body.instructions(block).last()) else { continue };
            let last_bytes = body.original_bytes(*last).unwrap_or(first);
            let (flow, onward) = (body.flow(block), body.blocks[block].next.and_then(Target::block));
            // Lifting drops the filler that ends a block.
            let end = onward
                .and_then(start_of)
                .filter(|&next| flow == Flow::Next && next > last_bytes.end && next - last_bytes.end < 64);
            extents.push(Span::new(first.start, end.unwrap_or(last_bytes.end)));
            if flow.is_call() || flow == Flow::SystemCall {
                let old = &bytes(last_bytes.start)[..last_bytes.size() as usize];
                let can_go = flow.is_call() && machine.can_emulate_call(old);
                (if can_go { &mut limits.calls } else { &mut limits.immovable }).push(last_bytes.start);
                limits.ends.push(last_bytes.end);
                arrivals.extend(onward.map(|onward| (onward, Arrival::Return, true)));
            }
            body.for_each_edge(block, |edge| match (edge.kind, edge.to) {
                (EdgeKind::Taken | EdgeKind::Table, Target::Block(to)) => {
                    limits.branch_targets.extend(start_of(to));
                    targets.push(to);
                }
                (EdgeKind::Table, Target::Data(..)) => is_closed = false,
                _ => {}
            });
        }
        arrivals.extend(body.landing_pads().map(|pad| (pad, Arrival::Block(pad), true)));

        extents.sort_unstable();
        for (index, extent) in extents.iter().enumerate() {
            match extents.get(index + 1) {
                Some(following) if following.start == extent.end => {}
                // Instructions that overlap have two meanings.
                Some(following) if following.start < extent.end => limits.ends.push(following.start),
                _ => limits.ends.push(extent.end),
            }
        }

        let mut sites: Vec<JumpSite> = Vec::with_capacity(arrivals.len());
        arrivals.sort_by_cached_key(|&(block, ..)| start_of(block).unwrap_or_default());
        for (block, arrival, is_needed) in arrivals {
            let Some(first) = instruction(block, 0) else { continue };
            if let Some(site) = sites.last_mut().filter(|site| site.address == first.start) {
                // A label often follows a call, and what comes after a call must not be skipped.
                site.arrival = if arrival == Arrival::Return { arrival } else { site.arrival };
                site.is_needed |= is_needed;
                continue;
            }
            let has_mark = body.first_position(block) != 0;
            let mark = if has_mark || arrival == Arrival::Return {
                &[]
            } else {
                (machine.constants().mark_before_jump)(bytes(first.start))
            };
            let start = if has_mark { first.end } else { first.start + mark.len() as u64 };
            let is_dead_end =
                arrival == Arrival::Return && body.instructions(block).len() == 1 && body.flow(block) == Flow::Trap;
            let is_needed = is_needed && !is_dead_end;
            let address = first.start;
            sites.push(JumpSite { address, arrival, is_needed, is_dead_end, mark, start, ends: [start; 3] });
        }
        limits.ends.extend(sites.iter().map(|site| site.address));
        limits.ends.extend(procedure.entries.iter().map(|entry| entry.address));
        let spare = |block: BlockId| {
            let address = start_of(block).filter(|_| body.first_position(block) == 0)?;
            let (arrival, start) = (Arrival::Block(block), address);
            let site =
                JumpSite { address, arrival, is_needed: false, is_dead_end: false, mark: &[], start, ends: [start; 3] };
            sites.binary_search_by_key(&address, |site| site.address).is_err().then_some(site)
        };
        targets.sort_by_cached_key(|&block| start_of(block).unwrap_or_default());
        targets.dedup();
        let mut spares: Vec<_> = targets.into_iter().filter_map(spare).collect();
        limits.measure(sites.iter_mut().chain(&mut spares), is_closed);
        Self { sites, spares, padding }
    }
}

impl Limits {
    /// `is_closed` says that every way into the old code is a site.
    fn measure<'a>(mut self, sites: impl Iterator<Item = &'a mut JumpSite>, is_closed: bool) {
        for list in [&mut self.calls, &mut self.immovable, &mut self.branch_targets, &mut self.ends] {
            list.sort_unstable();
        }
        for site in sites {
            let last = next(&self.ends, site.address + 1).min(next(&self.immovable, site.address));
            let run = last.min(next(&self.branch_targets, site.address + 1));
            let ends = [run.min(next(&self.calls, site.address)), run, if is_closed { last } else { run }];
            site.ends = ends.map(|end| end.max(site.start));
        }
    }
}
