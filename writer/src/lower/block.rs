//! Lowering one block and its instructions.

use regraft_ir::{BlockId, Counters, Flow, Form, Id, InstructionId, Operation, Origin, Span, Target};

use super::{Lowerer, RareCheck, label};
use crate::error::{Encoded, Unencodable};
use crate::isa::{BranchForm, Lifted, Site};

impl<'a> Lowerer<'a> {
    /// Whether a block has a branch target mark, or leads to one through nothing but added blocks.
    fn leads_to_mark(&self, block: BlockId) -> bool {
        let blocks = &self.body.blocks;
        let onward = |&block: &BlockId| blocks[block].next?.block().filter(|_| blocks[block].address().is_none());
        std::iter::successors(Some(block), onward).take(blocks.len()).any(|block| self.body.first_position(block) != 0)
    }

    /// Lowers a block, and says whether it runs on into `following`.
    pub(super) fn block(&mut self, block: BlockId, following: Option<BlockId>, is_landing_pad: bool) -> Encoded<bool> {
        let (body, content) = (self.body, &self.body.blocks[block]);
        let instructions = body.instructions(block);
        let following = following.map(Target::Block);
        let (mut next, has_dependencies) = (content.next, !body.address_dependencies.is_empty());
        let is_pointed_at = self.is_pointed_at && block == body.entries[0];
        // The unwinder may come to a landing pad from a call that forked.
        let is_checked = (is_landing_pad && self.shared.checks.is_some()) || is_pointed_at;
        let checked_position = is_checked.then(|| body.first_position(block));
        self.code.bind(label(block));
        self.code.set_frame(content.frame);
        for (position, &id) in instructions.iter().enumerate() {
            let (instruction, target) = (body.instruction(id), body.target(id));
            self.code.set_frame(instruction.frame);
            if checked_position == Some(position) {
                self.check_thread(block, position, false)?;
            }
            if instruction.flow != Flow::Next {
                self.update_cookie(block, id);
            }
            if self.maps_instructions {
                let old = body.original_bytes(id).filter(|old| self.procedure.span.contains(old.start));
                if let Some(old) = old {
                    self.code.note_instruction(old.start);
                }
                if self.live_instruction(block, position, old)? {
                    continue;
                }
            }
            if has_dependencies && self.begin_dependent(id)? {
                continue;
            }
            match (instruction.flow, target) {
                // A block keeps one instruction, and so an address of its own in the block map.
                (Flow::Jump, Some(to)) if Some(to) == following && position > 0 => next = following,
                (Flow::Jump, Some(to)) => self.jump(to, instruction.frame),
                (Flow::Call, Some(to)) => self.branch(self.machine.constants().call, to),
                (Flow::Branch, Some(to)) => {
                    let form = self.branch_form(id)?;
                    match (self.machine.inverted(form), next) {
                        (Some(inverted), Some(otherwise)) if Some(to) == following && next != following => {
                            self.branch(inverted, otherwise);
                            next = following;
                        }
                        _ => self.branch(form, to),
                    }
                }
                _ => self.instruction(block, position, id, target)?,
            }
            if has_dependencies {
                self.end_dependent(id);
            }
        }
        self.guard_return_address(block, following)?;
        if checked_position == Some(instructions.len()) {
            self.check_thread(block, instructions.len(), false)?;
        }
        if let Some(Target::Block(after)) = next.filter(|_| body.flow(block).is_call()) {
            let checks = self.shared.checks.as_ref();
            let is_checked = checks.is_some_and(|checks| checks.may_come_back_changed(body, block));
            // `longjmp` comes back by an indirect jump.
            let is_mark_next = !is_checked && next == following && body.first_position(after) != 0;
            if !is_mark_next && self.leads_to_mark(after) {
                self.machine.operation(&mut self.code, &Operation::BranchTarget, None)?;
            }
            if let Some(counters) = self.shared.component.changes.counters.as_ref().filter(|_| is_checked) {
                self.may_touch_memory(after, 0)?;
                let has_free_stack = !self.dependencies.reads_below_stack;
                let site = Site { live: (self.live)(after, 0), has_free_stack };
                let expects_cookie = has_free_stack && checks.is_some_and(|it| it.expects_cookie(body, block));
                match self.without_cookie(site).filter(|_| expects_cookie) {
                    Some(without_cookie) => {
                        self.machine.test_cookie(&mut self.code, None);
                        let start = self.code.here();
                        self.code.branch(without_cookie, start);
                        let (back, frame) = (self.code.here(), body.frame_at(block, instructions.len()));
                        self.rare_checks.push(RareCheck { start, back, frame, site });
                    }
                    None => self.machine.check_thread_again(&mut self.code, counters, site),
                }
            }
        }
        if let Some(to) = next.filter(|_| next != following) {
            let frame = body.frame_at(block, instructions.len());
            self.code.set_frame(frame);
            self.jump(to, frame);
        }
        Ok(next.is_some() && next == following)
    }

    /// Writes the cookie before a call, a tail call or a return, if threads have counters of their own.
    fn update_cookie(&mut self, block: BlockId, id: InstructionId) {
        let (body, instruction) = (self.body, self.body.instruction(id));
        let Some(checks) = &self.shared.checks else { return };
        // A return that is used as a jump may have data below the stack pointer.
        let is_leaving = || self.has_frame(instruction.frame) == Some(false);
        // Added code may run before its thread has been checked.
        let is_checked = self.procedure.origin == Origin::Original;
        let is_by_pointer = || matches!(body.target(id), None | Some(Target::Data(..)));
        let transfer = match instruction.flow {
            Flow::Return if checks.sets_cookie[self.id] && is_leaving() => Operation::Return,
            Flow::IndirectJump if self.names_tail_calls && is_by_pointer() && is_leaving() => {
                let Operation::IndirectJump(callee) = self.procedure.operation(id) else { return };
                Operation::IndirectJump(callee)
            }
            _ if !checks.expects_cookie(body, block) => return,
            Flow::IndirectCall if is_checked => self.procedure.operation(id),
            _ => Operation::Call,
        };
        self.machine.set_cookie(&mut self.code, transfer, body.target(id));
    }

    #[inline]
    pub(super) fn branch(&mut self, form: BranchForm, to: Target) {
        match to {
            Target::Block(block) => self.code.branch(form, label(block)),
            _ => self.machine.far_branch(&mut self.code, form, to),
        }
    }

    fn branch_form(&self, id: InstructionId) -> Encoded<BranchForm> {
        if let Form::Made(&operation @ Operation::Branch(test)) = self.body.form(id) {
            return self.machine.branch_form(test).ok_or(Unencodable::Operation(operation));
        }
        self.machine.lifted_branch_form(self.bytes(id)).ok_or_else(|| Unencodable::Bytes(self.bytes(id).to_vec()))
    }

    #[inline]
    pub(super) fn bytes(&self, id: InstructionId) -> &'a [u8] {
        if let Some(encoding) = self.body.encoding(id) {
            return &encoding.bytes;
        }
        self.old_bytes(self.body.original_bytes(id).unwrap_or_default())
    }

    #[inline]
    pub(super) fn old_bytes(&self, span: Span) -> &'a [u8] {
        &self.original[(span.start - self.procedure.span.start) as usize..][..span.size() as usize]
    }

    /// The place that lies `offset` bytes past the first counter.
    fn in_store(&self, offset: usize) -> (&'a Counters, Target) {
        let counters = self.shared.component.changes.counters.as_ref().expect("the verifier saw counters");
        (counters, Target::Data(counters.first.0, counters.first.1 + offset as i32))
    }

    /// Lowers anything but a direct transfer.
    #[inline]
    fn instruction(&mut self, block: BlockId, position: usize, id: InstructionId, target: Option<Target>) -> Encoded {
        let (body, live) = (self.body, self.live);
        let live_after = || live(block, position + 1);
        let made = match body.form(id) {
            Form::Made(operation) if body.encoding(id).is_none() => Some(operation),
            Form::Increment(counter) => Some(&Operation::Increment(counter)),
            Form::Made(_) | Form::Lifted { .. } => None,
        };
        match (made, target) {
            (None, None) => self.code.put(self.bytes(id)),
            (None, Some(target @ Target::Table(table))) => {
                let lifted = Lifted { bytes: self.bytes(id), target, live: &live_after };
                let copied =
                    self.machine.use_table(&mut self.code, lifted, body.instruction(id).flow, &body.tables[table]);
                copied.ok_or_else(|| Unencodable::Bytes(lifted.bytes.to_vec()))?;
            }
            (None, Some(target)) => {
                let bytes = self.bytes(id);
                let atomic = self.shared.has_earlier_slots.then(|| self.machine.as_atomic_increment(bytes)).flatten();
                let bytes = atomic.as_deref().unwrap_or(bytes);
                self.machine.relocate(&mut self.code, Lifted { bytes, target, live: &live_after })?;
            }
            (Some(&Operation::Probe(probe)), _) => {
                self.may_touch_memory(block, position)?;
                let call = &body.probes[probe];
                self.probe(self.shared.component.changes.callees[call.callee], &call.values, live_after())?;
            }
            (Some(&Operation::Increment(counter)), _) => {
                self.may_touch_memory(block, position)?;
                let (counters, place) = self.in_store(8 * counter.index());
                let site = Site { live: live_after(), has_free_stack: false };
                self.machine.increment(&mut self.code, counters, place, site);
            }
            (Some(&Operation::Flag(offset)), _) => {
                self.may_touch_memory(block, position)?;
                let (_, place) = self.in_store(offset as usize);
                self.machine.flag(&mut self.code, place, &live_after);
            }
            (Some(operation), _) => {
                let (effects, start) = (body.instruction(id).effects, self.code.bytes.len() as u64);
                self.machine.operation(&mut self.code, operation, target)?;
                // An operation that takes several instructions may save registers on the stack.
                let is_several = self.code.bytes.len() as u64 - start > 2 * body.architecture.instruction_alignment();
                if effects.reads_memory || effects.writes_memory || is_several {
                    self.may_touch_memory(block, position)?;
                }
            }
        }
        Ok(())
    }
}
