//! Which registers and flags hold a value that is needed, and how many of its bits.

use regraft_ir::BinaryOperator::{AddWithCarry, SubtractWithBorrow};
use regraft_ir::{Extension, Flags, Operand, Operation, Register, RegisterSet, Role, Width};

use super::graph::{Action, Callee, DESTINATION, Exit, Graph, Item, Place, result};
use super::interfaces::View;

/// By each register's index, how much of it is needed.
#[derive(Clone, PartialEq)]
pub struct Demand([Option<Width>; 256]);

/// The flags that an operation reads, and those that it replaces.
fn flags(operation: Operation) -> (RegisterSet, RegisterSet) {
    let written = |flags| match flags {
        Flags::Keep => RegisterSet::NONE,
        Flags::Set | Flags::Clobber => RegisterSet::FLAGS,
        Flags::SetExceptCarry => RegisterSet::FLAGS - Register::CARRY,
    };
    match operation {
        Operation::Binary { operator: AddWithCarry | SubtractWithBorrow, flags, .. } => {
            (Register::CARRY.into(), written(flags))
        }
        Operation::Binary { flags, .. } | Operation::Unary { flags, .. } => (RegisterSet::NONE, written(flags)),
        Operation::Compare { .. } | Operation::FloatCompare { .. } => (RegisterSet::NONE, RegisterSet::FLAGS),
        Operation::Select { condition, .. } | Operation::Branch(regraft_ir::Test::Flags(condition)) => {
            (condition.flags(), RegisterSet::NONE)
        }
        _ => (RegisterSet::NONE, RegisterSet::NONE),
    }
}

impl Demand {
    const NONE: Self = Self([None; 256]);

    pub fn of(&self, register: Register) -> Option<Width> {
        self.0[usize::from(register.index())]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Register, Width)> {
        (0..=u8::MAX).zip(&self.0).filter_map(|(index, &width)| Some((Register::from_index(index), width?)))
    }

    pub fn among(&self, registers: RegisterSet) -> RegisterSet {
        registers.iter().filter(|&register| self.of(register).is_some()).fold(RegisterSet::NONE, RegisterSet::with)
    }

    fn need(&mut self, register: Register, width: Width) {
        let known = &mut self.0[usize::from(register.index())];
        *known = (*known).max(Some(width));
    }

    fn need_all(&mut self, registers: RegisterSet) {
        registers.iter().for_each(|register| self.need(register, Width::W64));
    }

    fn forget(&mut self, registers: impl IntoIterator<Item = Register>) {
        registers.into_iter().for_each(|register| self.0[usize::from(register.index())] = None);
    }

    /// Goes back over an action, and says whether it has to be done.
    fn step_back(&mut self, action: Action, view: &View<'_>) -> bool {
        match action {
            Action::Do(operation, place) => return self.operation(operation, place),
            Action::Call(call) => {
                self.forget(call.clobbers.iter());
                self.need_all(view.read_by(&call));
                if call.callee == Callee::Pointer {
                    self.need(DESTINATION, Width::W64);
                }
                if call.arguments.is_none() {
                    self.need(view.stack_pointer(), Width::W64);
                }
            }
            Action::MoveStack => self.need(view.stack_pointer(), Width::W64),
        }
        true
    }

    fn operation(&mut self, mut operation: Operation, place: Option<Place>) -> bool {
        let (reads, writes) = flags(operation);
        let result = result(operation);
        let wanted = result.and_then(|(register, _)| self.of(register));
        let has_effect = match operation {
            // A load that nothing uses may be of a volatile variable.
            Operation::Extend { from: Operand::Memory(_), .. } => !matches!(place, Some(Place::Frame(_))),
            Operation::Move { to, .. } => matches!(to, Operand::Memory(_)),
            Operation::CompareExchange { .. } | Operation::Fence(_) | Operation::Branch(_) => true,
            _ => false,
        };
        if !has_effect && wanted.is_none() && self.among(writes).is_empty() {
            return false;
        }
        match result {
            Some((_, Role::WritePart(part))) if wanted > Some(part) => {}
            _ => self.forget(result.map(|(register, _)| register)),
        }
        self.forget(writes.iter());
        self.need_all(reads);
        let most = match operation {
            Operation::Move { to: Operand::Register(_), from: Operand::Register(_), .. }
            | Operation::Extend { from: Operand::Register(_), extension: Extension { signed: false, .. }, .. } => {
                wanted
            }
            _ => None,
        };
        operation.visit_registers(|&mut register, role| {
            if let Role::Read(width) = role {
                self.need(register, most.map_or(width, |most| most.min(width)));
            }
        });
        true
    }
}

pub struct Demands<'a> {
    graph: &'a Graph,
    view: &'a View<'a>,
    /// What is needed at the start of each node.
    pub at_starts: Vec<Demand>,
}

impl<'a> Demands<'a> {
    pub fn solve(graph: &'a Graph, view: &'a View<'a>) -> Self {
        let mut this = Self { graph, view, at_starts: vec![Demand::NONE; graph.nodes.len()] };
        let (mut order, predecessors) = (graph.reverse_postorder(), graph.predecessors());
        order.reverse();
        graph.visit_until_stable(&order, &mut |node, is_stale| {
            let mut demand = this.at_end(node);
            graph.nodes[node].items.iter().rev().for_each(|item| _ = demand.step_back(item.action, view));
            if demand != this.at_starts[node] {
                this.at_starts[node] = demand;
                predecessors[node].iter().for_each(|&before| is_stale[before] = true);
            }
        });
        this
    }

    fn at_end(&self, node: usize) -> Demand {
        let (mut demand, node) = (Demand::NONE, &self.graph.nodes[node]);
        for next in node.exit.successors() {
            std::iter::zip(&mut demand.0, &self.at_starts[next].0).for_each(|(own, &other)| *own = other.max(*own));
        }
        match node.exit {
            Exit::Branch(test, _) => _ = demand.operation(Operation::Branch(test), None),
            Exit::Return => demand.need_all(self.view.own.outputs),
            Exit::Dispatch { .. } => demand.need(DESTINATION, Width::W64),
            Exit::Go(_) | Exit::Trap(_) => {}
        }
        demand
    }

    /// The items of a node that have to be done, last first, each with what is needed after it.
    pub fn needed(&self, node: usize) -> Vec<(&'a Item, Demand)> {
        let mut demand = self.at_end(node);
        let step = |item: &'a Item| Some((item, demand.clone())).filter(|_| demand.step_back(item.action, self.view));
        self.graph.nodes[node].items.iter().rev().filter_map(step).collect()
    }

    pub fn all_needed(&self) -> impl Iterator<Item = (&'a Item, Demand)> {
        self.graph.reverse_postorder().into_iter().flat_map(|node| self.needed(node))
    }
}
