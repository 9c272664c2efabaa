//! Writing a new body from neutral operations, one after another.

use crate::{
    Address, Architecture, BinaryOperator, Block, BlockId, Body, Cfa, Comparison, Condition, Effects, Encoding, Flags,
    Flow, FrameId, FrameState, Memory, Operand, Operation, Register, Row, Rule, Target, Test, Unwind, Width,
};

/// Operations are 64 bits wide unless they say otherwise. Pushes and pops keep the unwind rules right, provided that
/// the stack has one depth wherever paths meet.
pub struct Builder {
    body: Body,
    current: BlockId,
    frame: FrameId,
    rows: Vec<Row>,
    opened_after_transfer: Option<BlockId>,
}

impl Builder {
    pub fn new(architecture: Architecture) -> Self {
        let mut body = Body::new(architecture, Address(0));
        let frame = FrameId::default();
        let current = body.push_block(Block::added(frame));
        body.entries.push(current);
        Self { body, current, frame, rows: vec![Row::at_entry(architecture)], opened_after_transfer: None }
    }

    pub fn finish(mut self) -> Body {
        if self.is_unreachable() {
            self.body.layout.pop();
        }
        self.body.unwind = Some(Unwind { rows: self.rows.into_iter().map(Into::into).collect(), ..Unwind::default() });
        self.body
    }

    /// A block that is placed later, by [`bind`](Self::bind).
    pub fn label(&mut self) -> BlockId {
        self.body.blocks.push(Block::added(self.frame))
    }

    /// Continues in `label`, which the code so far runs on into.
    pub fn bind(&mut self, label: BlockId) {
        if self.is_unreachable() {
            self.body.layout.pop();
        } else if self.body.flow(self.current).may_continue() {
            self.body.blocks[self.current].next = Some(Target::Block(label));
        }
        self.body.blocks[label].frame = self.frame;
        self.body.layout.push(label);
        self.current = label;
    }

    /// A label that is bound at once.
    pub fn here(&mut self) -> BlockId {
        let label = self.label();
        self.bind(label);
        label
    }

    /// Whether the current block is the empty one that was opened after a jump or a return.
    fn is_unreachable(&self) -> bool {
        self.opened_after_transfer == Some(self.current) && self.body.instructions(self.current).is_empty()
    }

    pub fn emit(&mut self, operation: Operation, target: Option<Target>) {
        let instruction = self.body.make(operation, target, self.frame);
        self.body.append(self.current, instruction);
        let flow = Flow::of(&operation);
        if flow.ends_block() {
            let next = self.here();
            self.opened_after_transfer = (!flow.may_continue()).then_some(next);
        }
    }

    pub fn copy(&mut self, to: impl Into<Operand>, from: impl Into<Operand>) {
        self.emit(Operation::Move { width: Width::W64, to: to.into(), from: from.into() }, None);
    }

    pub fn address_of(&mut self, to: Register, target: Target) {
        self.emit(Operation::AddressOf { width: Width::W64, to, of: Memory::TARGET }, Some(target));
    }

    /// `to = base + displacement`, keeping the flags.
    pub fn offset(&mut self, to: Register, base: Register, displacement: i64) {
        self.emit(Operation::AddressOf { width: Width::W64, to, of: Memory::at(base, displacement) }, None);
    }

    /// `to = to OPERATOR right`.
    pub fn update(&mut self, to: Register, operator: BinaryOperator, right: impl Into<Operand>) {
        let (to, right) = (to.into(), right.into());
        self.emit(Operation::Binary { operator, width: Width::W64, to, left: to, right, flags: Flags::Clobber }, None);
    }

    pub fn jump(&mut self, to: BlockId) {
        self.emit(Operation::Jump, Some(Target::Block(to)));
    }

    pub fn jump_if(&mut self, left: Register, condition: Condition, right: impl Into<Operand>, to: BlockId) {
        let (left, right) = (left.into(), right.into());
        self.emit(Operation::Compare { comparison: Comparison::Subtract, width: Width::W64, left, right }, None);
        self.emit(Operation::Branch(Test::Flags(condition)), Some(Target::Block(to)));
    }

    /// Pushes a register, and tells the unwinder that the caller's value is there.
    pub fn save(&mut self, register: Register) {
        let column = self.body.architecture.column(register);
        self.emit(Operation::Push(register.into()), None);
        self.move_stack(1, |row, depth| row.set(column, Some(Rule::SavedAt(-depth))));
    }

    pub fn restore(&mut self, register: Register) {
        let column = self.body.architecture.column(register);
        self.emit(Operation::Pop(register.into()), None);
        self.move_stack(-1, |row, _| row.set(column, None));
    }

    /// Pushes a value that is not the caller's.
    pub fn push(&mut self, register: Register) {
        self.emit(Operation::Push(register.into()), None);
        self.move_stack(1, |_, _| {});
    }

    pub fn pop(&mut self, register: Register) {
        self.emit(Operation::Pop(register.into()), None);
        self.move_stack(-1, |_, _| {});
    }

    /// Adds an instruction that no operation stands for. Control goes on after it.
    pub fn encoded(&mut self, bytes: &[u8]) {
        self.encoded_for(bytes, None);
    }

    /// Like [`encoded`](Self::encoded), for an instruction whose relative operand must lead to `target`.
    pub fn encoded_for(&mut self, bytes: &[u8], target: Option<Target>) {
        let encoding = Encoding { bytes: bytes.into(), address: None, takes_page_address: false };
        let instruction =
            self.body.encoded(encoding, (Operation::Native, Flow::Next, Effects::UNKNOWN.intern()), target, self.frame);
        self.body.append(self.current, instruction);
    }

    /// The unwinder's view here.
    pub fn frame(&self) -> FrameId {
        self.frame
    }

    /// Goes back to an earlier view, for code that is reached from there.
    pub fn set_frame(&mut self, frame: FrameId) {
        self.frame = frame;
    }

    fn move_stack(&mut self, slots: i32, adjust: impl FnOnce(&mut Row, i32)) {
        let architecture = self.body.architecture;
        let convention = architecture.convention();
        self.change_row(|row| match row.cfa {
            Cfa::Offset(column, depth) if column == architecture.stack_pointer_column() => {
                let depth = depth + slots * convention.stack_slot;
                row.cfa = Cfa::Offset(column, depth);
                adjust(row, depth);
            }
            _ => {}
        });
    }

    /// Changes the unwind rules from here on.
    pub fn change_row(&mut self, change: impl FnOnce(&mut Row)) {
        let mut row = self.rows[self.body.frames[self.frame].row as usize].clone();
        change(&mut row);
        self.rows.push(row);
        self.frame = self.body.frames.push(FrameState { row: self.rows.len() as u32 - 1, call_site: None });
    }
}
