//! What registers are known to hold: places in the frame, addresses of the file, and the caller's own values.

use std::collections::BTreeMap;

use regraft_ir::{
    Address, Base, BinaryOperator, Comparison, Condition, Extension, Memory, Operand, Operation, Pointee, Register,
    RegisterSet, Role, Test, Width,
};

use super::convention;
use super::graph::{Action, DESTINATION, Exit, Graph, Node, Place};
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
    /// A register that is missing has an unknown value.
    registers: BTreeMap<Register, Value>,
    /// Words of the frame that no pointer reaches: saved registers, and spills of values that are tracked.
    slots: BTreeMap<i64, Value>,
    /// As in a [`Call`](super::graph::Call).
    pub fresh: RegisterSet,
    pub inherited: RegisterSet,
}

/// Says whether `own` changed.
fn join_maps<K: Ord + Copy>(own: &mut BTreeMap<K, Value>, other: &BTreeMap<K, Value>) -> bool {
    let value = |map: &BTreeMap<K, Value>, key| map.get(key).copied().unwrap_or(Value::Unknown);
    let joined = own.keys().chain(other.keys()).map(|key| (*key, value(own, key).join(value(other, key))));
    let joined: BTreeMap<K, Value> = joined.filter(|&(_, value)| value != Value::Unknown).collect();
    std::mem::replace(own, joined) != *own
}

impl State {
    fn at_entry(image: &Image<'_>) -> Self {
        let saved = convention::preserved(image.component.architecture).iter();
        let result = super::isa::of(image.component.architecture).result_address.map(|it| (it, Value::InResult));
        let registers = saved.map(|register| (register, Value::Saved(register))).chain(result).collect();
        Self { registers, slots: BTreeMap::new(), fresh: RegisterSet::NONE, inherited: RegisterSet::ALL }
    }

    fn join(&mut self, other: &Self) -> bool {
        let before = (self.fresh, self.inherited);
        self.fresh |= other.fresh;
        self.inherited |= other.inherited;
        join_maps(&mut self.registers, &other.registers)
            | join_maps(&mut self.slots, &other.slots)
            | (before != (self.fresh, self.inherited))
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers.get(&register).copied().unwrap_or(Value::Unknown)
    }

    fn set(&mut self, register: Register, value: Value) {
        _ = match value {
            Value::Unknown => self.registers.remove(&register),
            _ => self.registers.insert(register, value),
        };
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
            Value::At(Place::Frame(offset)) => self.slots.get(&offset).copied().unwrap_or(Value::Unknown),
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
                    state.set(register, known);
                }
            }
        }
        state
    }

    pub fn step(&mut self, action: Action, image: &mut Image<'_>) {
        match action {
            Action::Do(Operation::Move { width, to: Operand::Memory(to), from }, place) => {
                let (Value::At(Place::Frame(offset)), None) = (self.base(to, place, image), to.index) else { return };
                self.slots.retain(|&slot, _| {
                    slot.saturating_add(8) <= offset || offset.saturating_add(width.bytes() as i64) <= slot
                });
                let value = self.operand(from);
                if width == Width::W64 && (value.is_partial() || matches!(value, Value::Saved(_) | Value::InResult)) {
                    self.slots.insert(offset, value);
                }
            }
            Action::Do(mut operation, place) => {
                let value = self.result(operation, place, image);
                operation.visit_registers(|&mut register, role| {
                    if matches!(role, Role::Write | Role::WritePart(_)) {
                        self.set(register, value);
                        if convention::is_real(register) {
                            self.fresh |= register;
                            self.inherited -= register;
                        }
                    }
                });
            }
            Action::Call(call) => {
                let architecture = image.component.architecture;
                self.registers.retain(|&it, _| convention::is_real(it) && !call.clobbers.contains(it));
                if let Some(link) = architecture.convention().link.filter(|_| !call.is_tail) {
                    self.registers.remove(&link);
                }
                self.fresh = (self.fresh - call.clobbers) | (convention::results(architecture) & call.clobbers);
                self.inherited -= call.clobbers;
            }
            Action::MoveStack => {}
        }
    }
}

/// The state at the start of each node that can be reached.
pub fn solve(graph: &Graph, image: &mut Image<'_>) -> Vec<Option<State>> {
    let order = graph.reverse_postorder();
    let mut states = vec![None; graph.nodes.len()];
    let mut is_stale = vec![false; graph.nodes.len()];
    (states[0], is_stale[0]) = (Some(State::at_entry(image)), true);
    while is_stale.contains(&true) {
        for &index in &order {
            if !std::mem::take(&mut is_stale[index]) {
                continue;
            }
            let (node, Some(mut state)) = (&graph.nodes[index], states[index].clone()) else { continue };
            node.items.iter().for_each(|item| state.step(item.action, image));
            let successors = super::dispatch::successors(node, &state, image);
            state.registers.retain(|&register, _| convention::is_real(register) || register == DESTINATION);
            for next in successors {
                let state = state.on_edge(node, next);
                is_stale[next] |= match &mut states[next] {
                    Some(known) => known.join(&state),
                    unknown => unknown.replace(state).is_none(),
                };
            }
        }
    }
    states
}
