//! Rewriting a graph with what is known of its values, so that it names places instead of computing them.
//!
//! Saves of preserved registers vanish here: the translated procedure saves those of its own instruction set.

use std::collections::BTreeSet;

use regraft_ir::{Address, Base, Extension, Flags, Memory, Operand, Operation, Pointee, Register, Role, Width};

use super::error::{Reason, Refusal};
use super::graph::{Action, Call, Callee, DESTINATION, Exit, Graph, Item, Place, result};
use super::image::{Image, Referent};
use super::values::{self, State, Value};
use super::{convention, kernel};

/// Gives the addresses of the file that the procedure is seen to use, each with the instruction that does.
pub fn resolve(graph: &mut Graph, image: &mut Image<'_>) -> Result<Vec<(Address, Address)>, Refusal> {
    let architecture = image.component.architecture;
    let stack = architecture.convention().stack_pointer;
    let start = Operation::AddressOf { width: Width::W64, to: stack, of: Memory::TARGET };
    let action = Action::Do(start, Some(Place::Frame(convention::stack_at_entry(architecture))));
    let at = graph.nodes[0].at;
    graph.nodes[0].items.push(Item { action, at, is_vector: false });

    let states = values::solve(graph, image);
    let (used, stored, loaded, taken) = Default::default();
    let mut this = Resolver { image, used, stored, loaded, taken, has_unknown_pushes: false, fills_result: false };
    for (index, state) in states.into_iter().enumerate() {
        let items = std::mem::take(&mut graph.nodes[index].items);
        let Some(mut state) = state else {
            graph.nodes[index].exit = Exit::Trap(None);
            continue;
        };
        for item in items {
            let before = state.get(stack);
            let actions = this.action(item, &state).map_err(|reason| (item.at, reason))?;
            graph.nodes[index].items.extend(actions.into_iter().map(|action| Item { action, ..item }));
            state.step(item.action, this.image);
            match state.get(stack) {
                Value::At(Place::Frame(offset)) => graph.lowest_stack = graph.lowest_stack.min(offset),
                _ => graph.has_dynamic_frame = true,
            }
            let writes = |operation| result(operation).is_some_and(|(register, _)| register == stack);
            if matches!(item.action, Action::Do(operation, _) if writes(operation)) || before != state.get(stack) {
                graph.nodes[index].items.push(Item { action: Action::MoveStack, ..item });
            }
        }
        let at = graph.nodes[index].at;
        graph.nodes[index].exit = this.exit(&graph.nodes[index].exit, at, &state).map_err(|reason| (at, reason))?;
    }
    for node in &mut graph.nodes {
        node.items.retain(|item| graph.has_dynamic_frame || !matches!(item.action, Action::MoveStack));
        for item in &mut node.items {
            match &mut item.action {
                Action::Call(call) => this.measure_arguments(call),
                Action::Do(_, Some(Place::Image(address))) => this.used.push((*address, item.at)),
                Action::Do(..) | Action::MoveStack => {}
            }
        }
    }
    graph.fills_result = this.fills_result;
    Ok(this.used)
}

struct Resolver<'a, 'b> {
    image: &'a mut Image<'b>,
    used: Vec<(Address, Address)>,
    /// The words of the frame that are stored to and loaded from, and the places whose address is worked out.
    stored: BTreeSet<i64>,
    loaded: BTreeSet<i64>,
    taken: BTreeSet<i64>,
    /// Whether anything is stored relative to a stack pointer whose value is not known.
    has_unknown_pushes: bool,
    fills_result: bool,
}

impl Resolver<'_, '_> {
    fn exit(&mut self, exit: &Exit, at: Address, state: &State) -> Result<Exit, Reason> {
        let mut exit = state.narrowed(exit, self.image);
        match &mut exit {
            Exit::Return if !state.is_as_on_entry(self.image) => return Err(Reason::Unbalanced),
            Exit::Branch(test, _) => self.check(Operation::Branch(*test), state)?,
            Exit::Dispatch { cases, otherwise, .. } if cases.is_empty() => {
                return otherwise.map(Exit::Go).ok_or(Reason::UnknownTargets);
            }
            Exit::Dispatch { base, .. } => {
                match (*base, state.get(DESTINATION)) {
                    (None, Value::Past(start)) => *base = Some(start),
                    // Its tables are relative to data, which has moved by an unknown distance.
                    (None, Value::Sum) if self.image.isa.has_tables_relative_to_data => {
                        return Err(Reason::UnknownTargets);
                    }
                    _ => {}
                }
                self.used.extend(base.map(|base| (base, at)));
            }
            Exit::Go(_) | Exit::Return | Exit::Trap(_) => {}
        }
        Ok(exit)
    }

    fn call(&mut self, call: Call, state: &State) -> Result<Call, Reason> {
        let (architecture, convention) = (self.image.component.architecture, self.image.convention);
        let callee = match (call.callee, state.get(DESTINATION)) {
            (Callee::Pointer, Value::At(Place::Import(import))) => Callee::Import(import),
            (Callee::Pointer, Value::At(Place::Image(address))) => self.image.callee_at(address)?,
            (Callee::Kernel, _) => {
                let Value::Number(number) = state.get(self.image.component.system_calls().number) else {
                    return Err(Reason::SystemCall);
                };
                Callee::Import(self.image.import(kernel::name(architecture, number).ok_or(Reason::SystemCall)?))
            }
            (callee, _) => callee,
        };
        let arguments = match state.get(convention.stack_pointer) {
            _ if call.is_tail => Some(0),
            Value::At(Place::Frame(offset)) => Some(offset),
            _ => None,
        };
        self.fills_result |= state.get(convention.arguments[0]) == Value::InResult;
        let forwards_result = self.image.isa.result_address.is_some_and(|it| state.get(it) == Value::InResult);
        Ok(Call { callee, arguments, forwards_result, fresh: state.fresh, inherited: state.inherited, ..call })
    }

    /// Works out how much of the stack a call may pass, from the frame's stores.
    fn measure_arguments(&self, call: &mut Call) {
        let Some(start) = call.arguments else {
            call.stored = if self.has_unknown_pushes { convention::OPEN_BYTES } else { 0 };
            return;
        };
        // One word may be padding.
        for &word in self.stored.range(start..).take_while(|&&word| word < 0 || call.is_tail) {
            if word - start > call.stored + 8 {
                break;
            }
            call.stored = word - start + 8;
        }
        call.fills_stack =
            self.stored.contains(&start) && !self.loaded.contains(&start) && !self.taken.contains(&start);
        if self.image.isa.copies_structures && self.taken.contains(&start) {
            call.copied = -start;
        }
    }

    fn action(&mut self, Item { action, at, .. }: Item, state: &State) -> Result<Vec<Action>, Reason> {
        let (mut operation, place) = match action {
            Action::Do(operation, place) => (operation, place),
            Action::Call(call) => return Ok(vec![Action::Call(self.call(call, state)?)]),
            Action::MoveStack => return Ok(Vec::new()),
        };
        let stack = self.image.convention.stack_pointer;
        let value = state.result(operation, place, self.image);
        let to = result(operation).filter(|&(_, role)| role == Role::Write).map(|(register, _)| register);
        let constant = |width, to: Register, value: i64| {
            Ok(vec![Action::Do(Operation::Move { width, to: to.into(), from: value.into() }, None)])
        };
        match (value, to) {
            (Value::At(Place::Page(_)) | Value::Saved(_), Some(to)) => return constant(Width::W64, to, 0),
            (Value::At(known), Some(to)) => {
                if let (Place::Frame(offset), false) = (known, to == stack) {
                    self.taken.insert(offset);
                }
                let address =
                    Action::Do(Operation::AddressOf { width: Width::W64, to, of: Memory::TARGET }, Some(known));
                let sets_flags =
                    matches!(operation, Operation::Binary { flags: Flags::Set | Flags::SetExceptCarry, .. });
                return Ok(if sets_flags { vec![Action::Do(operation, None), address] } else { vec![address] });
            }
            _ => {}
        }

        let (memory, is_access) = match &mut operation {
            Operation::Extend { from: Operand::Memory(memory), .. }
            | Operation::Move { to: Operand::Memory(memory), .. }
            | Operation::CompareExchange { memory, .. } => (memory, true),
            Operation::AddressOf { of, .. } => (of, false),
            _ => {
                if value != Value::Mixed {
                    self.check(operation, state)?;
                }
                return Ok(vec![Action::Do(operation, None)]);
            }
        };
        let (original, mut place) = (*memory, place);
        match (state.base(original, place, self.image), original.base) {
            (Value::At(known), _) => {
                (*memory, place) = (Memory { index: original.index, ..Memory::TARGET }, Some(known));
            }
            (_, Base::Thread) => return Err(Reason::Uses("thread-local storage")),
            (_, Base::Target) => return Err(Reason::Uses("data that is not within one section of the file")),
            _ if self.image.is_ambiguous(original.displacement as u64) => {
                return Err(Reason::Ambiguous(Address(original.displacement as u64)));
            }
            (base, _) => {
                self.fills_result |= base == Value::InResult && is_access;
                if let (Value::Past(address), true) = (base, is_access) {
                    let near = address.offset(original.displacement);
                    let is_inside = self.image.section_name(near) == self.image.section_name(address);
                    self.used.extend(is_inside.then_some((near, at)));
                }
                place = None;
            }
        }

        let is_exact = original.index.is_none();
        let is_pop = matches!(self.image.source.operation(at), Operation::Pop(_));
        match (operation, place) {
            (Operation::Move { from, .. }, Some(Place::Frame(offset))) if is_exact => {
                if matches!(state.operand(from), Value::Saved(_)) {
                    return Ok(Vec::new());
                }
                self.stored.insert(offset & !7);
                if state.operand(from).is_partial() {
                    return Ok(vec![Action::Do(operation, place)]);
                }
            }
            (Operation::Move { .. }, None) => self.has_unknown_pushes |= original.base == Base::Register(stack),
            (Operation::Extend { .. }, Some(Place::Frame(offset)))
                if (convention::stack_at_entry(self.image.component.architecture)..0).contains(&offset) && is_exact =>
            {
                return Err(Reason::Uses("its return address"));
            }
            // A pop may only be dropping an argument.
            (Operation::Extend { .. }, Some(Place::Frame(offset))) if !is_pop => _ = self.loaded.insert(offset & !7),
            (Operation::Extend { width, to, extension, .. }, Some(Place::Image(address))) if is_exact => {
                if let Some(value) = self.literal(address, extension)? {
                    return constant(width, to, value);
                }
            }
            _ => {}
        }
        self.check(operation, state)?;
        Ok(vec![Action::Do(operation, place)])
    }

    /// What a load of constant data gives.
    fn literal(&mut self, address: Address, extension: Extension) -> Result<Option<i64>, Reason> {
        let last = address + (extension.from.bytes() - 1);
        let pointee = [address, last].iter().find_map(|byte| self.image.pointee(Address(byte.0 & !7)));
        if let Some(&Pointee::Opaque(what)) = pointee {
            return Err(Reason::Uses(what));
        }
        let is_plain_constant = pointee.is_none() && self.image.is_constant(address);
        if !is_plain_constant || matches!(self.image.referent(address)?, Referent::Import(..)) {
            return Ok(None);
        }
        match self.image.read(address, extension.from) {
            Some(value) if extension.from == Width::W64 && self.image.is_ambiguous(value) => {
                Err(Reason::Ambiguous(Address(value)))
            }
            value => Ok(value.map(|value| extension.apply(value) as i64)),
        }
    }

    /// Refuses an operation that computes with something whose translated value differs.
    fn check(&self, mut operation: Operation, state: &State) -> Result<(), Reason> {
        let link = self.image.convention.link;
        let mut problem = None;
        operation.visit_registers(|&mut register, role| match state.get(register) {
            _ if !matches!(role, Role::Read(_)) => {}
            value if value.is_partial() => problem = Some(Reason::Uses("the page of an address that is not known")),
            Value::Saved(saved) if Some(saved) == link => problem = Some(Reason::Uses("its return address")),
            _ => {}
        });
        if let Operation::Move { from: Operand::Immediate(number), .. }
        | Operation::Binary { right: Operand::Immediate(number), .. }
        | Operation::Compare { right: Operand::Immediate(number), .. } = operation
            && link.is_none()
            && self.image.is_ambiguous(number as u64)
        {
            problem = Some(Reason::Ambiguous(Address(number as u64)));
        }
        problem.map_or(Ok(()), Err)
    }
}
