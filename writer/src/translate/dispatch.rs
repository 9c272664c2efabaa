//! Indirect jumps within a procedure.
//!
//! Tables and labels keep their meaning: the code works out what would have been the original address, and a tree of
//! comparisons finds the block that stood there.

use regraft_ir::{Address, BinaryOperator, Condition, Flags, Memory, Operand, Operation, Register, Test, Width};

use super::convention;
use super::error::Reason;
use super::graph::{Action, DESTINATION, Exit, Graph, Item, Node, Place, SCRATCH};
use super::image::{Image, Referent};
use super::values::{State, Value};

const OFFSET: Register = SCRATCH[0];
const ANSWER: Register = SCRATCH[1];

/// Where a node may lead, given what is known at its end.
pub fn successors(node: &Node, state: &State, image: &mut Image<'_>) -> Vec<usize> {
    let Exit::Dispatch { cases, otherwise, .. } = &node.exit else { return node.successors() };
    let (may_stay, may_leave) = possibilities(state, image);
    let cases = cases.iter().map(|&(_, node)| node).filter(|_| may_stay);
    cases.chain(otherwise.filter(|_| may_leave)).collect()
}

/// Whether the jump may lead to a label, and whether it may be a tail call.
fn possibilities(state: &State, image: &mut Image<'_>) -> (bool, bool) {
    match state.get(DESTINATION) {
        Value::Past(_) => (true, false),
        Value::At(Place::Image(address)) if image.referent(address) == Ok(Referent::Label) => (true, false),
        Value::At(_) => (false, true),
        _ => (true, convention::is_as_on_entry(state, image.component.architecture)),
    }
}

/// Replaces the dispatch that ends a node.
pub fn expand(graph: &mut Graph, node: usize, state: &State, image: &mut Image<'_>) -> Result<(), Reason> {
    let Exit::Dispatch { cases, base, otherwise } = graph.nodes[node].exit.clone() else { return Ok(()) };
    let (may_stay, may_leave) = possibilities(state, image);
    let otherwise = otherwise.filter(|_| may_leave);
    let Some(&(lowest, _)) = cases.first().filter(|_| may_stay) else {
        graph.nodes[node].exit = Exit::Go(otherwise.ok_or(Reason::UnknownTargets)?);
        return Ok(());
    };
    let base = match (base, state.get(DESTINATION)) {
        (Some(base), _) | (None, Value::Past(base)) => Some(base),
        // Its tables are relative to data, which has moved by an unknown distance.
        (None, Value::Sum) if super::isa::of(image.component.architecture).has_tables_relative_to_data => {
            return Err(Reason::UnknownTargets);
        }
        (None, _) => None,
    };
    let mut tree = Tree { graph, lowest, otherwise };
    match base {
        Some(base) => {
            let address = Operation::AddressOf { width: Width::W64, to: OFFSET, of: Memory::TARGET };
            tree.push(node, address, Some(Place::Image(base)));
            tree.compute(node, OFFSET, BinaryOperator::Subtract, DESTINATION, OFFSET.into());
            tree.compute(node, OFFSET, BinaryOperator::Add, OFFSET, base.relative_to(lowest).into());
        }
        None => tree.compute(node, OFFSET, BinaryOperator::Subtract, DESTINATION, image.label_value(lowest).into()),
    }
    tree.search(node, &cases);
    Ok(())
}

struct Tree<'a> {
    graph: &'a mut Graph,
    lowest: Address,
    otherwise: Option<usize>,
}

impl Tree<'_> {
    fn push(&mut self, node: usize, operation: Operation, place: Option<Place>) {
        let node = &mut self.graph.nodes[node];
        node.items.push(Item { action: Action::Do(operation, place), at: node.at, is_vector: false });
    }

    fn compute(&mut self, node: usize, to: Register, operator: BinaryOperator, left: Register, right: Operand) {
        let (to, left) = (to.into(), left.into());
        self.push(node, Operation::Binary { operator, width: Width::W64, to, left, right, flags: Flags::Keep }, None);
    }

    fn new_node(&mut self, after: usize) -> usize {
        self.graph.add(self.graph.nodes[after].at, self.graph.nodes[after].rank)
    }

    fn branch(&mut self, node: usize, condition: Condition, case: Address, to: [usize; 2]) {
        self.compute(node, ANSWER, BinaryOperator::Holds(condition), OFFSET, case.relative_to(self.lowest).into());
        self.graph.nodes[node].exit =
            Exit::Branch(Test::Zero { register: ANSWER, width: Width::W32, is_zero: false }, to);
    }

    fn search(&mut self, node: usize, cases: &[(Address, usize)]) {
        if let &[(address, case)] = cases {
            let otherwise = self.otherwise.unwrap_or_else(|| {
                let trap = self.new_node(node);
                self.graph.nodes[trap].rank.is_cold = true;
                trap
            });
            return self.branch(node, Condition::Equal, address, [case, otherwise]);
        }
        let (below, rest) = cases.split_at(cases.len() / 2);
        let [lower, upper] = [below, rest].map(|half| {
            let next = self.new_node(node);
            self.search(next, half);
            next
        });
        self.branch(node, Condition::AboveOrEqual, rest[0].0, [upper, lower]);
    }
}
