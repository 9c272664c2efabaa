//! What registers are known to hold: places in the frame, addresses of the file, and the caller's own values.

use regraft_ir::{
    Address, Base, BinaryOperator, Comparison, Condition, Extension, Memory, Operand, Operation, Pointee, Register,
    RegisterSet, Test, Width,
};
use rustc_hash::FxHashMap;

use super::convention::{self, Slot};
use super::graph::{Action, DESTINATION, Exit, Graph, Node, Place, result};
use super::image::{Image, Referent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    /// What a register that must be preserved held on entry.
    Saved(Register),
    At(Place),
    /// An address of the file, plus something unknown.
    Past(Address),
    Number(i64),
    /// A place in the result, if AArch64's caller passed the address of one.
    InResult,
    /// The sum of two unknown values.
    Sum,
    /// A page on some paths, and something else on others.
    Mixed,
}

impl Value {
    /// Whether it means nothing without the instruction that completes it.
    pub fn is_partial(self) -> bool {
        matches!(self, Self::At(Place::Page(_)) | Self::Mixed)
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            _ if self.is_partial() || other.is_partial() => Self::Mixed,
            _ => Self::Unknown,
        }
    }

    fn plus(self, offset: i64, image: &Image<'_>) -> Self {
        match self {
            // Sections do not keep their distances.
            Self::At(Place::Image(address))
                if image.section_name(address) != image.section_name(address.offset(offset)) =>
            {
                Self::Past(address)
            }
            Self::At(Place::Image(address) | Place::Page(address)) => Self::At(Place::Image(address.offset(offset))),
            Self::At(Place::Frame(place)) => Self::At(Place::Frame(place.wrapping_add(offset))),
            Self::At(_) if offset == 0 => self,
            Self::Past(_) | Self::InResult => self,
            _ => Self::Unknown,
        }
    }

    fn sum(self, other: Self) -> Self {
        match (self, other) {
            (Self::At(Place::Image(address)), _) | (_, Self::At(Place::Image(address))) => Self::Past(address),
            _ => Self::Sum,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct State {
    /// The registers, and the words of the frame that no pointer reaches: saved registers, and spills of values that are
    /// tracked. What is missing has an unknown value.
    known: FxHashMap<Slot, Value>,
    /// As in a [`Call`](super::graph::Call).
    pub fresh: RegisterSet,
    pub inherited: RegisterSet,
}

impl State {
    fn at_entry(image: &Image<'_>) -> Self {
        let saved = convention::preserved(image.component.architecture).iter();
        let result = image.isa.result_address.map(|it| (Slot::Register(it), Value::InResult));
        let known = saved.map(|register| (Slot::Register(register), Value::Saved(register))).chain(result).collect();
        Self { known, fresh: RegisterSet::NONE, inherited: RegisterSet::ALL }
    }

    /// Says whether it changed.
    fn join(&mut self, other: &Self) -> bool {
        let (fresh, inherited) = (self.fresh | other.fresh, self.inherited | other.inherited);
        let mut joined = Self { known: FxHashMap::default(), fresh, inherited };
        for &slot in self.known.keys().chain(other.known.keys()) {
            joined.set(slot, self.at(slot).join(other.at(slot)));
        }
        std::mem::replace(self, joined) != *self
    }

    fn at(&self, slot: Slot) -> Value {
        self.known.get(&slot).copied().unwrap_or(Value::Unknown)
    }

    pub fn get(&self, register: Register) -> Value {
        self.at(Slot::Register(register))
    }

    fn set(&mut self, slot: Slot, value: Value) {
        _ = if value == Value::Unknown { self.known.remove(&slot) } else { self.known.insert(slot, value) };
    }

    fn forget(&mut self, is_lost: &dyn Fn(Register) -> bool) {
        self.known.retain(|slot, _| !matches!(*slot, Slot::Register(register) if is_lost(register)));
    }

    pub fn operand(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => self.get(register),
            Operand::Immediate(number) => Value::Number(number),
            _ => Value::Unknown,
        }
    }

    /// The address of a memory operand, without its index.
    pub fn base(&self, memory: Memory, place: Option<Place>, image: &Image<'_>) -> Value {
        match (memory.base, place) {
            (Base::Target, Some(place @ Place::Page(_))) => Value::At(place),
            (Base::Target, Some(place)) => Value::At(place).plus(memory.displacement, image),
            (Base::Thread, _) if memory.displacement == convention::THREAD_GUARD && memory.index.is_none() => {
                Value::At(Place::Guard)
            }
            _ if image.is_ambiguous(memory.displacement as u64) && memory.base == Base::None => {
                Value::At(Place::Image(Address(memory.displacement as u64)))
            }
            (Base::Register(base), _) => self.get(base).plus(memory.displacement, image),
            _ => Value::Unknown,
        }
    }

    fn load(&self, memory: Memory, place: Option<Place>, image: &mut Image<'_>) -> Value {
        match self.base(memory, place, image) {
            _ if memory.index.is_some() => Value::Unknown,
            Value::At(Place::Frame(offset)) => self.at(Slot::Stack(offset)),
            Value::At(Place::Image(slot)) => {
                let is_table = image.section_name(slot).is_some_and(|name| name.starts_with(".got"));
                match image.pointee(slot).cloned() {
                    _ if !is_table && !image.is_constant(slot) => Value::Unknown,
                    Some(Pointee::Own(address)) => Value::At(Place::Image(address)),
                    Some(Pointee::Import { name, .. }) if &*name == convention::GUARD => Value::At(Place::Guard),
                    Some(Pointee::Import { name, addend: 0 }) => Value::At(match image.imported(&name, 0) {
                        Referent::Procedure(id) => Place::Image(image.component.procedures[id].span.start),
                        Referent::Import(import, _) => Place::Import(import),
                        Referent::Label | Referent::Data => return Value::Unknown,
                    }),
                    None if is_table => match image.read(slot, Width::W64) {
                        Some(address) if image.is_ambiguous(address) => Value::At(Place::Image(Address(address))),
                        _ => Value::Unknown,
                    },
                    _ => Value::Unknown,
                }
            }
            _ => Value::Unknown,
        }
    }

    /// The value that an operation gives its register.
    pub fn result(&self, operation: Operation, place: Option<Place>, image: &mut Image<'_>) -> Value {
        use BinaryOperator::{Add, And, Or, Subtract};
        const WIDE: Width = Width::W64;
        match operation {
            Operation::Extend { from: Operand::Memory(from), extension: Extension { from: WIDE, .. }, .. } => {
                self.load(from, place, image)
            }
            Operation::Move { width: Width::W32, from: Operand::Immediate(number), .. } => {
                Value::Number(number & 0xffff_ffff)
            }
            Operation::Move { width: WIDE, from, .. }
            | Operation::Extend { from, extension: Extension { from: WIDE, .. }, .. } => self.operand(from),
            Operation::AddressOf { width: WIDE, of, .. } => match (self.base(of, place, image), of.index) {
                (base, None) => base,
                (base, Some(index)) => {
                    base.sum(if index.shift == 0 { self.get(index.register) } else { Value::Unknown })
                }
            },
            Operation::Binary { operator, width: WIDE, left, right, .. } => {
                match (operator, self.operand(left), self.operand(right)) {
                    (Add, Value::Number(left), Value::Number(right)) => Value::Number(left.wrapping_add(right)),
                    (Add, value, Value::Number(offset)) | (Add, Value::Number(offset), value) => {
                        value.plus(offset, image)
                    }
                    (Subtract, value, Value::Number(offset)) => value.plus(offset.wrapping_neg(), image),
                    (And, Value::Number(left), Value::Number(right)) => Value::Number(left & right),
                    (Or, Value::Number(left), Value::Number(right)) => Value::Number(left | right),
                    (Add, left, right) => left.sum(right),
                    _ => Value::Unknown,
                }
            }
            _ => Value::Unknown,
        }
    }

    /// An exit without the ways that this state rules out: an indirect jump may be known to stay, or to be a tail call.
    pub fn narrowed(&self, exit: &Exit, image: &mut Image<'_>) -> Exit {
        let Exit::Dispatch { cases, base, otherwise } = exit else { return exit.clone() };
        let (may_stay, may_leave) = match self.get(DESTINATION) {
            Value::Past(_) => (true, false),
            Value::At(Place::Image(address)) if image.referent(address) == Ok(Referent::Label) => (true, false),
            Value::At(_) => (false, true),
            _ => (true, self.is_as_on_entry(image)),
        };
        let cases = if may_stay { cases.clone() } else { Vec::new() };
        Exit::Dispatch { cases, base: *base, otherwise: otherwise.filter(|_| may_leave) }
    }

    pub fn is_as_on_entry(&self, image: &Image<'_>) -> bool {
        let architecture = image.component.architecture;
        self.get(image.convention.stack_pointer) == Value::At(Place::Frame(convention::stack_at_entry(architecture)))
            && convention::preserved(architecture).iter().all(|register| self.get(register) == Value::Saved(register))
    }

    /// A loop that probes a large frame ends when the stack pointer equals a register, and then its value is known.
    fn on_edge(&self, node: &Node, next: usize) -> Self {
        let mut state = self.clone();
        if let Some(Action::Do(last, _)) = node.items.last().map(|item| item.action)
            && let Operation::Compare { comparison: Comparison::Subtract, width: Width::W64, left, right } = last
            && let Exit::Branch(Test::Flags(Condition::Equal), [equal, other])
            | Exit::Branch(Test::Flags(Condition::NotEqual), [other, equal]) = node.exit
            && next == equal
            && next != other
        {
            for (one, known) in [(left, self.operand(right)), (right, self.operand(left))] {
                if let (Operand::Register(register), Value::At(Place::Frame(_))) = (one, known) {
                    state.set(Slot::Register(register), known);
                }
            }
        }
        state
    }

    pub fn step(&mut self, action: Action, image: &mut Image<'_>) {
        match action {
            Action::Do(Operation::Move { width, to: Operand::Memory(to), from }, place) => {
                let (Value::At(Place::Frame(offset)), None) = (self.base(to, place, image), to.index) else { return };
                let touched = offset.saturating_sub(7)..offset.saturating_add(width.bytes() as i64);
                self.known.retain(|slot, _| !matches!(slot, Slot::Stack(start) if touched.contains(start)));
                let value = self.operand(from);
                if width == Width::W64 && (value.is_partial() || matches!(value, Value::Saved(_) | Value::InResult)) {
                    self.set(Slot::Stack(offset), value);
                }
            }
            Action::Do(operation, place) => {
                let value = self.result(operation, place, image);
                let Some((register, _)) = result(operation) else { return };
                self.set(Slot::Register(register), value);
                if convention::is_real(register) {
                    self.fresh |= register;
                    self.inherited -= register;
                }
            }
            Action::Call(call) => {
                let link = image.convention.link.filter(|_| !call.is_tail);
                self.forget(&|it| !convention::is_real(it) || call.clobbers.contains(it) || Some(it) == link);
                self.fresh =
                    (self.fresh - call.clobbers) | (convention::results(image.component.architecture) & call.clobbers);
                self.inherited -= call.clobbers;
            }
            Action::MoveStack => {}
        }
    }
}

/// The state at the start of each node that can be reached.
pub fn solve(graph: &Graph, image: &mut Image<'_>) -> Vec<Option<State>> {
    let mut states = vec![None; graph.nodes.len()];
    states[0] = Some(State::at_entry(image));
    graph.visit_until_stable(&graph.reverse_postorder(), &mut |index, is_stale| {
        let (node, Some(mut state)) = (&graph.nodes[index], states[index].clone()) else { return };
        node.items.iter().for_each(|item| state.step(item.action, image));
        let successors = state.narrowed(&node.exit, image).successors();
        state.forget(&|register| !convention::is_real(register) && register != DESTINATION);
        for next in successors {
            let state = state.on_edge(node, next);
            is_stale[next] |= match &mut states[next] {
                Some(known) => known.join(&state),
                unknown => unknown.replace(state).is_none(),
            };
        }
    });
    states
}
