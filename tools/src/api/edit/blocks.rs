//! Changing blocks, and their order.

use regraft_ir::{BlockId, EdgeKind, Target as Ir};

use super::Code;
use crate::api::{Block, Edge, Instruction, Procedure, Target};
use crate::error::{Error, Result, ensure};

impl<'p> Block<'p> {
    fn edit<T>(self, change: impl FnOnce(&mut regraft_ir::Body) -> T) -> Result<T> {
        self.procedure.component.state_mut().edit(self.procedure.id).map(change)
    }

    /// Puts code in place of all its instructions. If that can run off its end, the block goes on where it did.
    pub fn replace(self, code: Code<'p>) -> Result<()> {
        let first = self.procedure.body().first_position(self.id);
        self.splice(first..self.instructions().len(), &self.procedure.lower(code)?)
    }

    /// Adds code at its end, but before the jump, call or return there.
    pub fn append(self, code: Code<'p>) -> Result<()> {
        let last = self.procedure.body().last_position(self.id);
        self.splice(last..last, &self.procedure.lower(code)?)
    }

    /// Makes an instruction the first of a new block, which this one runs on into.
    pub fn split_before(self, instruction: Instruction<'p>) -> Result<Self> {
        let (block, position) = instruction.locate()?;
        ensure!(block == self, Invalid, "{instruction:?} is not in {self:?}");
        self.edit(|body| body.split_block(self.id, position)).map(|id| self.procedure.handle(id))
    }

    /// Adds an empty block after it in the order, with the stack as it is at this one's end. Nothing leads there yet.
    ///
    /// ```
    /// use regraft::{code::Condition, prelude::*};
    ///
    /// let program = Program::open("/usr/bin/bash")?;
    /// let bash = program.main_component();
    /// let (result, first) = (bash.result_register(), bash.argument_registers()[0]);
    /// let entry = bash.add_procedure("is_zero", Code::new())?.entry();
    /// let zero = entry.add_block()?;
    /// zero.replace(Code::new().copy(result, 1).ret())?;
    /// entry.append(Code::new().compare(first, 0).jump_if(Condition::Equal, zero).copy(result, 0).ret())?;
    /// assert!(entry.successors().contains(&zero));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn add_block(self) -> Result<Self> {
        self.edit(|body| {
            let frame = body.frame_at(self.id, body.instructions(self.id).len());
            let id = body.blocks.push(regraft_ir::Block::added(frame));
            let place = body.layout.iter().position(|&other| other == self.id).map_or(body.layout.len(), |at| at + 1);
            body.layout.insert(place, id);
            self.procedure.handle(id)
        })
    }

    /// Says where control goes when it runs off its end.
    pub fn set_next(self, next: impl Into<Target<'p>>) -> Result<()> {
        let (_, next) = self.procedure.lower(Code::new().jump(next))?[0];
        let body = self.procedure.body();
        if !body.flow(self.id).may_continue() {
            return Err(self.breaks("a block that cannot run off its end has no next"));
        }
        let now = regraft_ir::edit::frame_size(&body, body.frame_at(self.id, body.instructions(self.id).len()));
        regraft_ir::edit::check_arrival(&body, now, next).map_err(|rule| self.breaks(rule))?;
        drop(body);
        self.edit(|body| body.blocks[self.id].next = next)
    }

    /// Takes it out. By the time that the program is written, nothing may lead to it.
    pub fn remove(self) -> Result<()> {
        self.edit(|body| {
            body.layout.retain(|&other| other != self.id);
            body.blocks[self.id].next = None;
            (0..body.instructions(self.id).len()).rev().for_each(|position| _ = body.remove(self.id, position));
        })
    }

    /// Asks for its address to be a multiple of `bytes`, a power of two up to 128.
    pub fn set_alignment(self, bytes: u8) -> Result<()> {
        if !bytes.is_power_of_two() {
            return Err(self.breaks("an alignment is a power of two"));
        }
        self.procedure.rearrange(|body| body.blocks[self.id].alignment = bytes)
    }

    /// Whether it can be [moved](Self::move_to): it uses no jump table, has no part in catching exceptions, and
    /// holds no instruction that others know by its address.
    pub fn is_movable(self) -> bool {
        let body = self.procedure.body();
        let has_exceptions = body.unwind.as_ref().is_some_and(|unwind| unwind.personality.is_some());
        let stays = |&id: &regraft_ir::InstructionId| {
            matches!(body.target(id), Some(Ir::Table(_)))
                || (has_exceptions && body.instruction(id).flow.is_call())
                || body.has_address_dependency(id)
        };
        // Windows' handlers see every instruction.
        let is_listed = body.unwind.as_ref().is_some_and(|it| it.handler.is_some() || !it.long_jump_returns.is_empty());
        !is_listed && !body.instructions(self.id).iter().any(stays) && body.landing_pads().all(|pad| pad != self.id)
    }

    /// Moves its instructions to a new block of another procedure, and returns that. It still runs in the frame of the
    /// one that it came from, and whatever led to it leads there.
    pub fn move_to(self, procedure: Procedure<'p>) -> Result<Self> {
        Ok(self.procedure.move_blocks(&[self], procedure)?[0])
    }
}

impl<'p> Edge<'p> {
    /// Puts a new block with this code on a branch's edge, or on the way on from a block.
    pub fn insert(self, code: Code<'p>) -> Result<Block<'p>> {
        let (from, steps) = (self.from, self.from.procedure.lower(code)?);
        if matches!(self.edge.kind, EdgeKind::Table | EdgeKind::Exception) || !from.edges().contains(&self) {
            return Err(from.breaks("code goes on a direct edge that still exists"));
        }
        let between = from.edit(|body| body.split_edge(from.id, self.edge.kind))?.expect("the edge is direct");
        let between = from.procedure.handle(between);
        between.splice(0..0, &steps).map(|()| between)
    }
}

impl<'p> Procedure<'p> {
    /// Makes a change that only speed depends on, so that the procedure may still be skipped.
    fn rearrange(self, change: impl FnOnce(&mut regraft_ir::Body)) -> Result<()> {
        let mut state = self.component.state_mut();
        state.touch(self.id)?;
        _ = state.input.component.procedures[self.id].edit().map(change);
        Ok(())
    }

    fn own_blocks(self, blocks: impl IntoIterator<Item = Block<'p>>) -> Result<Vec<BlockId>> {
        let own = |block: Block<'p>| {
            ensure!(block.procedure == self, Invalid, "{block:?} is not in '{self:?}'");
            Ok(block.id)
        };
        blocks.into_iter().map(own).collect()
    }

    /// Gives each path through an [exclusive pair](Self::has_exclusive_pairs) its own copy of the pair's blocks, with
    /// the same addresses, so that probes after the pair can tell the paths apart.
    pub fn separate_exclusive_paths(self) -> Result<()> {
        self.component.state_mut().cache.graphs.remove(&self.id);
        self.rearrange(regraft_ir::Body::separate_exclusive_paths)
    }

    /// Writes these blocks first, in this order. The others follow in their old order. Jumps are added and dropped, and
    /// branches turned round, to suit.
    pub fn order_blocks(self, order: impl IntoIterator<Item = Block<'p>>) -> Result<()> {
        let mut ranks = vec![u64::MAX; self.body().blocks.len()];
        for (rank, id) in self.own_blocks(order)?.into_iter().enumerate().rev() {
            ranks[self.handle(id).index()] = rank as u64;
        }
        self.rearrange(|body| {
            let fixed = body.fixed_blocks();
            body.layout[fixed..].sort_by_cached_key(|&id| ranks[regraft_ir::Id::index(id)]);
        })
    }

    /// [Moves](Block::move_to) blocks to a new procedure, as a compiler does with those that seldom run.
    pub fn split_off(self, name: &str, blocks: &[Block<'p>]) -> Result<Self> {
        self.check_movable(blocks)?;
        let part = self.component.add_procedure(name, Code::new())?;
        let placeholder = part.entry();
        let first = self.move_blocks(blocks, part)?[0];
        placeholder.remove()?;
        first.edit(|body| body.entries[0] = first.id).map(|()| part)
    }

    fn check_movable(self, blocks: &[Block<'p>]) -> Result<()> {
        self.own_blocks(blocks.iter().copied())?;
        match blocks.iter().find(|block| !block.is_movable()) {
            Some(block) => Err(block.breaks(
                "a block that uses a jump table, handles exceptions or is known by its address stays in its procedure",
            )),
            None if blocks.is_empty() => Err(Error::invalid(format!("no block of '{self:?}' was given to move"))),
            None => self.component.state_mut().edit(self.id).map(drop),
        }
    }

    fn move_blocks(self, blocks: &[Block<'p>], to: Self) -> Result<Vec<Block<'p>>> {
        self.check_movable(blocks)?;
        if self.component.own(to)? == self.id {
            return Ok(blocks.to_vec());
        }
        let ids = Vec::from_iter(blocks.iter().map(|block| block.id));
        let mut state = self.component.state_mut();
        state.edit(to.id)?;
        let moved = regraft_ir::edit::move_blocks(&mut state.input.component, &ids, self.id, to.id);
        Ok(moved.into_iter().map(|id| to.handle(id)).collect())
    }
}
