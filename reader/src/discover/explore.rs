//! Following the code of one procedure from its entries.

use regraft_ir::{Address, Flow, Obstacle, Operand, Operation, Span};

use super::jump_table::{Resolution, Resolver};
use super::mentions::Mentions;
use super::outline::RawDependency;
use super::reached::Reached;
use super::sweep::Sweeps;
use super::{Knowledge, Outline, Seed, dependencies, return_address};
use crate::isa::{Class, Decoded, Decoder};
use crate::limits::STEP;

/// Each round finds the tables that are reached through those of the round before.
const MOST_TABLE_ROUNDS: usize = 32;
/// As many as an interpreter has if each of 4,096 handlers can jump to any other.
const MOST_TABLE_EDGES: usize = 1 << 24;

pub fn procedure(known: &Knowledge<'_>, index: usize) -> Outline {
    let (seed, limit) = (&known.seeds[index], known.limits[index]);
    let mut explorer = Explorer::new(known, seed, limit);
    let roots = &known.roots[known.roots.partition_point(|&root| root < limit.start)..];
    roots.iter().take_while(|&&root| root < limit.end).for_each(|&root| explorer.add_root(root));
    if let Some(mapped) = seed.mapped(known.image) {
        // Blocks keep their identity through a second rewrite, even those that nothing reaches.
        for block in &mapped.blocks {
            explorer.start_block(limit.start + block.new_offset.into());
        }
    }
    explorer.read_unwind_record();
    let mut outline = explorer.run();
    outline.strays = outline.destinations().filter(|&(to, _)| !known.is_entry(to)).collect();
    outline
}

/// Explores bytes that may or may not be a procedure.
pub fn candidate(known: &Knowledge<'_>, limit: Span) -> Outline {
    Explorer::new(known, &Seed::unbounded(limit.start), limit).run()
}

struct Explorer<'a> {
    known: &'a Knowledge<'a>,
    decoder: Box<dyn Decoder + 'a>,
    reached: Reached,
    is_bounded: bool,
    /// Some path ends in a call, a trap or a jump out.
    has_dead_end: bool,
    pending: Vec<Address>,
    indirect_jumps: Vec<Address>,
    /// Calls with a landing pad: the span of their code, and the pad.
    landing_sites: Vec<(Span, Address)>,
    /// The instructions that authenticate a return address by where it was signed.
    authentications: Vec<Address>,
    mentions: Mentions<'a>,
    outline: Outline,
}

impl<'a> Explorer<'a> {
    fn new(known: &'a Knowledge<'a>, seed: &Seed, limit: Span) -> Self {
        let (image, is_bounded) = (known.image, seed.end.is_some());
        let expected_size = if is_bounded { limit.size() as usize } else { 0 };
        let mut this = Self {
            known,
            decoder: image.decoder(limit.start),
            reached: Reached::new(limit, expected_size),
            is_bounded,
            has_dead_end: false,
            pending: Vec::with_capacity(64),
            indirect_jumps: Vec::new(),
            landing_sites: Vec::new(),
            authentications: Vec::new(),
            mentions: Mentions::new(image),
            outline: Outline { entry: seed.entry, span: limit, ..Outline::default() },
        };
        this.outline.calls.reserve(expected_size / 32);
        this.add_root(seed.entry);
        this
    }

    fn obstruct(&mut self, obstacle: Obstacle) {
        self.outline.obstacle.get_or_insert(obstacle);
    }

    fn add_root(&mut self, address: Address) {
        if self.reached.limit.contains(address) {
            self.reached.add_root(address);
            self.pending.push(address);
        } else {
            self.obstruct(Obstacle::UnknownInstruction(address));
        }
    }

    fn start_block(&mut self, address: Address) {
        if self.reached.limit.contains(address) {
            self.reached.start_block(address);
            self.pending.push(address);
        }
    }

    fn read_unwind_record(&mut self) {
        let (image, limit) = (self.known.image, self.reached.limit);
        let pads = image.unwind.format.landing_pads(image, limit);
        self.outline.obstacle = self.outline.obstacle.take().or(pads.obstacle);
        self.outline.unknown_pads = pads.are_unknown.then(|| pads.base.unwrap_or(limit.start));
        self.outline.has_finally = pads.has_finally;
        pads.entries.into_iter().for_each(|pad| self.add_root(pad));
        for (code, pad) in pads.sites.iter().filter_map(|site| Some((site.code, site.landing_pad?))) {
            if limit.contains(pad) {
                self.start_block(pad);
                self.landing_sites.push((code, pad));
            } else {
                self.outline.jumps.push(pad);
                self.outline.distant_pads.push((pad, code.start));
            }
        }
        self.outline.distant_pads.sort_unstable();
        self.outline.distant_pads.dedup_by_key(|&mut (pad, _)| pad);
    }

    fn run(mut self) -> Outline {
        self.follow_pending();
        // The unwinder restores the registers that calls keep, so a landing pad is reached like a return address.
        for (code, pad) in std::mem::take(&mut self.landing_sites) {
            let last = self.reached.running_into(code.end).next();
            self.reached.add_edge(last.unwrap_or(pad), pad);
        }
        if !self.indirect_jumps.is_empty() {
            self.follow_tables();
        }
        _ = self.known.image.work.spend(STEP * self.reached.instruction_count);
        let mut outline = self.outline;
        outline.blocks = self.reached.blocks();
        outline.instruction_count = self.reached.instruction_count;
        if !self.is_bounded {
            let end = outline.blocks.iter().map(|block| outline.block_span(block).end).max();
            outline.span.end = end.unwrap_or(outline.span.start + 1).min(outline.span.end);
            // What follows a call that never returns may be anything.
            outline.wants_second_look |= !outline.calls.is_empty();
        }
        outline.note_gaps(self.decoder.as_mut());
        outline.data_loads = Vec::new();
        dependencies::of_return_addresses(self.known.image, self.decoder.as_mut(), &self.reached, &mut outline);
        dependencies::of_signatures(self.decoder.as_mut(), &self.reached, &self.authentications, &mut outline);
        outline.wants_second_look |= outline.addresses.read.iter().any(|&read| outline.block_around(read).is_some());
        // A loop with no way out may be a trap for speculation, behind a call that returns elsewhere.
        outline.may_return |= outline.obstacle.is_some() || !self.has_dead_end;
        for list in [&mut outline.jumps, &mut outline.labels, &mut outline.data_references] {
            list.sort_unstable();
            list.dedup();
        }
        outline.calls.sort_unstable();
        outline.calls.dedup();
        outline.calls.shrink_to_fit();
        outline
    }

    /// A table's proof must hold for all paths, so every jump is resolved again until no new path appears.
    fn follow_tables(&mut self) {
        let (mut edges, mut sweeps) = (self.reached.index_edges(), Sweeps::default());
        // A table is given to the jumps that are not understood only once no other jump turns up for it.
        let mut takes_unused_tables = false;
        for _ in 0..MOST_TABLE_ROUNDS {
            let mut resolver =
                Resolver::new(self.known, &self.reached, self.decoder.as_mut(), &self.outline, &mut sweeps);
            let jumps = self.indirect_jumps.clone();
            let Some(mut resolutions) = resolver.resolve_all(&jumps, MOST_TABLE_EDGES) else { break };
            let open = Vec::from_iter(resolutions.iter_mut().filter(|it| matches!(it, Resolution::Open)));
            let unexplained = if open.is_empty() { Vec::new() } else { resolver.targets_of_unused_tables() };
            if takes_unused_tables && !unexplained.is_empty() {
                let edges = open.len() * unexplained.len();
                if edges > MOST_TABLE_EDGES || self.known.image.work.spend(edges).is_err() {
                    break;
                }
                open.into_iter().for_each(|resolution| *resolution = Resolution::Lands(unexplained.clone()));
            }
            let findings = resolver.findings;
            let limit = self.reached.limit;
            for (&jump, resolution) in jumps.iter().zip(&resolutions) {
                let mut last = None;
                let is_new = |&target: &Address| last.replace(target) != Some(target) && limit.contains(target);
                for target in resolution.targets(&findings.tables).filter(is_new) {
                    self.branch(jump, target);
                }
            }
            self.follow_pending();
            let before = std::mem::replace(&mut edges, self.reached.index_edges());
            if before == edges && jumps.len() == self.indirect_jumps.len() {
                if !unexplained.is_empty() && !std::mem::replace(&mut takes_unused_tables, true) {
                    continue;
                }
                let outline = &mut self.outline;
                for (&jump, resolution) in jumps.iter().zip(resolutions) {
                    resolution.record(jump, &findings.tables, outline);
                }
                let used = findings.tables.iter().flat_map(|table| table.used_targets());
                // Cases that cannot happen lead just past the procedure's end.
                let leaves =
                    |&target: &Address| !limit.contains(target) && (target != limit.end || self.known.is_entry(target));
                outline.jumps.extend(used.filter(leaves));
                outline.label_tables = crate::spans::merged(findings.label_tables);
                outline.tables = findings.tables;
                outline.relies_on_registers = findings.relies_on_registers;
                outline.wants_second_look |= findings.wants_second_look;
                return;
            }
        }
        Resolution::Unknown.record(self.indirect_jumps[0], &[], &mut self.outline);
    }

    fn follow_pending(&mut self) {
        while let Some(start) = self.pending.pop() {
            if !self.reached.has_instruction(start) {
                self.follow(start);
            }
        }
    }

    #[inline]
    fn branch(&mut self, from: Address, to: Address) {
        if self.reached.limit.contains(to) {
            self.reached.add_edge(from, to);
            self.pending.push(to);
        } else {
            self.has_dead_end = true;
            self.outline.jumps.push(to);
        }
    }

    /// Follows one path for as long as it runs straight on through new instructions.
    fn follow(&mut self, mut at: Address) {
        let mut follows_call = false;
        loop {
            let mut lengths = [0; 32];
            let count = self.decoder.plain_run(at, self.mentions.addresses, &mut lengths);
            for &length in &lengths[..count] {
                let next = at + length.into();
                // The last one takes the long way.
                if next >= self.reached.limit.end {
                    break;
                }
                self.reached.add_instruction(at, length, false, true);
                if self.reached.has_instruction(next) {
                    return self.reached.join(next);
                }
                (at, follows_call) = (next, false);
            }
            let Some(decoded) = self.decoder.decode(at) else {
                (self.outline.may_be_junk, self.outline.wants_second_look) = (true, true);
                return self.obstruct(Obstacle::UnknownInstruction(at));
            };
            let next = at + decoded.length.into();
            if follows_call && decoded.flow == Flow::Return && decoded.length == 1 && self.extends_stack(at) {
                return self.start_block(next);
            }
            if decoded.class != Class::Ordinary {
                self.note_class(at, &decoded, follows_call);
            }
            let (ends_block, continues) = match decoded.flow {
                Flow::Next => (false, true),
                _ => self.transfer(at, &decoded, next, follows_call),
            };
            if !matches!(decoded.flow, Flow::Jump | Flow::Branch | Flow::Call) {
                self.mentions.note(self.decoder.as_mut(), at, &decoded, &mut self.outline);
            }
            self.reached.add_instruction(at, decoded.length, ends_block, continues);
            follows_call = decoded.flow.is_call() || (follows_call && decoded.class == Class::Filler);
            self.has_dead_end |= if continues { next >= self.reached.limit.end } else { decoded.flow != Flow::Jump };
            if !continues {
                return;
            }
            if next >= self.reached.limit.end {
                // After a call or a system call, the end of the procedure means that it is not expected back.
                if !follows_call && decoded.flow != Flow::Trap && (decoded.flow != Flow::SystemCall || self.is_bounded)
                {
                    self.outline.jumps.push(next);
                }
                self.outline.may_return |= decoded.flow != Flow::Call && decoded.flow != Flow::Trap;
                return;
            }
            if ends_block {
                self.reached.start_block(next);
            }
            if self.reached.has_instruction(next) {
                return self.reached.join(next);
            }
            at = next;
        }
    }

    /// Whether the return at `at` and the call before it extend a split stack. They then become one instruction.
    #[cold]
    fn extends_stack(&mut self, at: Address) -> bool {
        let (image, decoder) = (self.known.image, self.decoder.as_mut());
        let Some(call) = dependencies::stack_extension(decoder, &self.reached, at) else { return false };
        if !self.reached.limit.contains(at + 1) {
            return false;
        }
        let callee = decoder.decode(call).filter(|decoded| decoded.flow == Flow::Call).and_then(|it| it.reference);
        let is_plain = callee.is_some() && !dependencies::resumes_with_variable_arguments(image, decoder, at + 1);
        if is_plain && self.reached.lengthen(call, at) {
            self.outline.dependencies.push(RawDependency::StackExtension(call));
            return true;
        }
        self.obstruct(Obstacle::ReturnAddressUsed(callee.unwrap_or(call)));
        self.add_root(at + 1);
        false
    }

    fn note_class(&mut self, at: Address, decoded: &Decoded, follows_call: bool) {
        match decoded.class {
            Class::Unlikely => self.outline.has_unlikely_instruction = true,
            // Text decodes well as fixed-width instructions, up to the zeros that end it. One byte is a breakpoint.
            Class::TrapFiller => self.outline.has_unlikely_instruction |= !follows_call && decoded.length > 1,
            Class::Unmovable => {
                self.outline.has_unlikely_instruction = true;
                self.obstruct(Obstacle::UnmovableInstruction(at));
            }
            Class::AuthenticatesWithAddress => self.authentications.push(at),
            Class::ManagesThreads => self.outline.manages_threads = true,
            _ => {}
        }
    }

    /// Says whether the instruction ends its block, and whether the next one can run after it.
    fn transfer(&mut self, at: Address, decoded: &Decoded, next: Address, follows_call: bool) -> (bool, bool) {
        let continues = match (decoded.flow, decoded.reference) {
            (Flow::Jump | Flow::Branch, Some(to)) => {
                self.branch(at, to);
                decoded.flow == Flow::Branch
            }
            (Flow::Call, Some(to)) if to == next && self.takes_return_address(next) => {
                self.outline.own_address_calls.push(at);
                let (image, uses) = (self.known.image, &mut self.outline.addresses);
                return_address::follow_own_address(image, self.decoder.as_mut(), next, uses);
                return (false, true);
            }
            (Flow::Call, Some(to)) => {
                self.outline.calls.push((to, next >= self.reached.limit.end));
                if self.is_bounded && to != self.outline.entry && self.reached.limit.contains(to) {
                    self.add_root(to);
                }
                !self.known.never_returns(to)
            }
            (Flow::IndirectCall, slot) => !slot.is_some_and(|slot| self.known.never_returns(slot)),
            (Flow::IndirectJump, Some(slot)) if self.known.image.import_with_slot(slot).is_some() => {
                self.outline.may_return |= !self.known.never_returns(slot);
                false
            }
            (Flow::IndirectJump, _) => {
                self.indirect_jumps.push(at);
                false
            }
            (Flow::Return, _) => {
                self.outline.may_return = true;
                false
            }
            // A breakpoint in the middle of code is resumed after; one that fills a gap is not.
            (Flow::Trap, _) => {
                let is_lone = self.decoder.decode(next).is_some_and(|following| following.class != Class::TrapFiller);
                decoded.class == Class::TrapFiller && self.is_bounded && is_lone && !follows_call && decoded.length == 1
            }
            (Flow::SystemCall, _) => !self.is_exit(at),
            _ => true,
        };
        (true, continues)
    }

    /// Whether the instructions just before a system call choose one that ends the thread.
    fn is_exit(&mut self, mut at: Address) -> bool {
        let (image, register) = (self.known.image, self.known.image.system_calls().number);
        let is_exit = |number| matches!(number, Operand::Immediate(it) if image.os.is_exit(image.architecture, it));
        while let Some(before) = self.reached.running_into(at).next().filter(|_| !self.reached.starts_block(at)) {
            at = before;
            if self.decoder.decode_with_effects(at).is_none_or(|(_, it)| it.writes.contains(register)) {
                return matches!(self.decoder.operation(at), Operation::Move { from, .. } if is_exit(from));
            }
        }
        false
    }

    /// Whether code that is called from just before it does so for the return address, and not to return.
    fn takes_return_address(&mut self, at: Address) -> bool {
        let has_link_register = self.known.image.convention().link.is_some();
        self.reached.limit.contains(at)
            && (has_link_register || matches!(self.decoder.operation(at), Operation::Pop(_)))
    }
}
