//! The code generator's front end for translation. It walks a graph, with what each of the source's registers and
//! flags holds.

mod flags;
mod glue;
mod operations;

use std::cmp::Reverse;

use regraft_ir::BinaryOperator::{And, Subtract};
use regraft_ir::{Address, Condition, DataId, Id, Register, Target, Test, Width};

use super::demand::Demands;
use super::error::{LOADERS_TABLES, Reason, Refusal};
use super::graph::{Action, Call, Callee, DESTINATION, Exit, Graph, Place};
use super::image::Referent;
use super::interfaces::View;
use super::{Translator, convention};
use crate::codegen::select::{
    Constant, Destination, Fact, Filled, Held, Location, Selector, Start, Value, find, fits_in_registers,
};
use crate::codegen::{Area, Class, Code, Convention, Slot};
use flags::{FLAGS, Facts};
use glue::Bridge;
pub use glue::glue;

#[derive(Clone)]
struct State {
    registers: Vec<Value>,
    facts: Facts,
}

impl State {
    /// A register that was never written holds any value.
    fn new() -> Self {
        Self { registers: vec![Constant(0); 256], facts: Facts::default() }
    }

    fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register.index())]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.registers[usize::from(register.index())] = value;
    }
}

fn flag_place(register: Register) -> Option<usize> {
    FLAGS.iter().position(|&(flag, _)| flag == register)
}

pub fn procedure(graph: &Graph, view: &View<'_>, translator: &Translator<'_>) -> Result<Code, Refusal> {
    let mut selector = Selector::new(Convention::system_v(translator.target));
    selector.code.aligns_loops = true;
    selector.code.blocks.resize(graph.nodes.len(), Default::default());
    let (demands, predecessors) = (Demands::solve(graph, view), graph.predecessors());
    let starts = vec![None; graph.nodes.len()];
    let mut walker = Walker { selector, graph, view, translator, demands, predecessors, starts, state: State::new() };
    walker.enter();
    let mut layouts = Vec::new();
    for node in graph.reverse_postorder() {
        walker.node(node)?;
        layouts.push((graph.nodes[node].rank, Reverse(node), std::mem::take(&mut walker.selector.code.layout)));
    }
    layouts.sort_unstable();
    Ok(Code { layout: layouts.into_iter().flat_map(|(.., blocks)| blocks).collect(), ..walker.selector.code })
}

struct Walker<'a> {
    selector: Selector,
    graph: &'a Graph,
    view: &'a View<'a>,
    translator: &'a Translator<'a>,
    demands: Demands<'a>,
    predecessors: Vec<Vec<usize>>,
    /// The state at the start of each node that something has led to.
    starts: Vec<Option<State>>,
    state: State,
}

impl Walker<'_> {
    fn enter(&mut self) {
        let Translator { source, target, .. } = *self.translator;
        let parameters = self.view.own.parameters(source, target);
        let passed = self.selector.enter(parameters.iter().map(|&(_, carrier)| carrier));
        for (slot, carrier) in parameters {
            match slot {
                Slot::Register(register) => self.state.set(register, find(&passed, carrier)),
                Slot::Stack(offset) => {
                    let location = self.in_frame(offset);
                    self.selector.store(Width::W64, location, find(&passed, carrier));
                }
            }
        }
        self.selector.code.frame.red_zone = self.graph.has_dynamic_frame.then(|| source.convention().red_zone.into());
        self.starts[0] = Some(self.state.clone());
    }

    /// A place in the source's frame. The new frame grows to hold it.
    fn in_frame(&mut self, offset: i64) -> Location {
        let (lowest, red_zone) = (self.graph.lowest_stack, i64::from(self.translator.source.convention().red_zone));
        let needs = &mut self.selector.code.frame.source;
        *needs = needs.start.min(if offset < lowest { lowest - red_zone } else { lowest })..self.view.own.stack_bytes;
        Location::at(Start::Area(Area::Source), offset)
    }

    fn node(&mut self, index: usize) -> Result<(), Refusal> {
        let node = &self.graph.nodes[index];
        self.selector.continue_in(index);
        self.state = self.starts[index].clone().expect("a node comes after one that leads to it");
        self.starts[index].take_if(|_| self.predecessors[index].len() <= 1);
        for (item, after) in self.demands.needed(index).into_iter().rev() {
            let refusal = |reason| (item.at, reason);
            match item.action {
                Action::Do(it, place) => self.operation(it, place, item.is_vector, &after).map_err(refusal)?,
                Action::Call(call) if self.call(&call).map_err(refusal)? => return Ok(()),
                Action::Call(_) => {}
                Action::MoveStack => self.selector.move_stack(self.state.get(self.view.stack_pointer())),
            }
        }
        self.exit(index).map_err(|reason| (node.at, reason))
    }

    fn exit(&mut self, index: usize) -> Result<(), Reason> {
        match self.graph.nodes[index].exit {
            Exit::Go(next) => self.go(next)?,
            Exit::Branch(test, both) => {
                let fact = self.test(test)?;
                let is_forward = self.graph.nodes[both[0]].rank > self.graph.nodes[index].rank;
                for (next, edge) in std::iter::zip(both, self.selector.branch(fact, is_forward)) {
                    self.selector.continue_in(edge);
                    self.go(next)?;
                }
            }
            Exit::Return => {
                let results = self.view.own.results(self.translator.source)?;
                let results =
                    results.into_iter().map(|(register, carrier)| (Slot::Register(carrier), self.state.get(register)));
                self.selector.leave(&results.collect());
            }
            Exit::Trap(Some(signal)) => self.selector.raise(signal),
            Exit::Trap(None) => self.selector.trap(),
            Exit::Dispatch { ref cases, base, otherwise } => {
                let lowest = cases[0].0;
                let origin = match base {
                    Some(base) => self.start(Place::Image(base))?.offset(lowest.relative_to(base)),
                    None => Location::at(Start::Value(Constant(self.translator.image.label_value(lowest))), 0),
                };
                let (origin, missed) = (self.selector.address(Width::W64, origin), self.selector.code.add_block());
                let offset = self.selector.binary(Subtract, Width::W64, self.state.get(DESTINATION), origin);
                self.search(cases, offset, lowest, missed)?;
                self.selector.code.blocks[missed].is_out_of_line = true;
                self.selector.continue_in(missed);
                match otherwise {
                    Some(next) => self.go(next)?,
                    None => self.selector.trap(),
                }
            }
        }
        Ok(())
    }

    /// A tree of comparisons, which finds the case that stood at an offset from `lowest`.
    fn search(
        &mut self,
        cases: &[(Address, usize)],
        offset: Value,
        lowest: Address,
        missed: usize,
    ) -> Result<(), Reason> {
        let (below, rest) = cases.split_at(cases.len() / 2);
        let condition = if below.is_empty() { Condition::Equal } else { Condition::AboveOrEqual };
        let fact = Fact::compares(Width::W64, offset, condition, Constant(rest[0].0.relative_to(lowest)));
        let [taken, onward] = self.selector.branch(fact, false);
        self.selector.continue_in(onward);
        if below.is_empty() {
            self.selector.jump(missed, Vec::new())
        } else {
            self.search(below, offset, lowest, missed)?
        }
        self.selector.continue_in(taken);
        if below.is_empty() { self.go(rest[0].1) } else { self.search(rest, offset, lowest, missed) }
    }

    /// Where paths meet, what is needed is passed as arguments, and a flag as 1 or 0.
    fn go(&mut self, next: usize) -> Result<(), Reason> {
        let mut arguments = Vec::new();
        if self.predecessors[next].len() == 1 {
            self.starts[next] = Some(self.state.clone());
        } else {
            let mut start = self.starts[next].is_none().then(State::new);
            for (register, width) in self.demands.at_starts[next].iter() {
                let class = if convention::is_vector(register) { Class::Float } else { Class::Int };
                let value = match flag_place(register) {
                    Some(place) => self.selector.bit(self.state.facts[place].ok_or(Reason::UnknownFlags)?),
                    None => self.state.get(register),
                };
                arguments.push(self.selector.register(class, width, value));
                let Some(start) = &mut start else { continue };
                let parameter = self.selector.add_parameter(next, class);
                match flag_place(register) {
                    Some(place) => start.facts[place] = Some(self.selector.is_set(Width::W32, Held(parameter))),
                    None => start.set(register, Held(parameter)),
                }
            }
            self.starts[next] = self.starts[next].take().or(start);
        }
        self.selector.jump(next, arguments);
        Ok(())
    }

    fn condition(&mut self, condition: Condition) -> Result<Fact, Reason> {
        self.selector.condition(&self.state.facts, condition).ok_or(Reason::UnknownFlags)
    }

    fn test(&mut self, test: Test) -> Result<Fact, Reason> {
        let (width, value, is_set) = match test {
            Test::Flags(condition) => return self.condition(condition),
            Test::Zero { register, width, is_zero } => (width, self.state.get(register), !is_zero),
            Test::Bit { register, bit, is_set } => {
                let width = if bit < 32 { Width::W32 } else { Width::W64 };
                (width, self.selector.binary(And, width, self.state.get(register), Constant(1 << bit)), is_set)
            }
        };
        let fact = self.selector.is_set(width, value);
        Ok(if is_set { fact } else { fact.negated() })
    }

    fn argument(&mut self, call: &Call, slot: Slot) -> Value {
        let location = match (slot, call.arguments) {
            (Slot::Register(register), _) => return self.state.get(register),
            (Slot::Stack(offset), Some(start)) => self.in_frame(start + offset),
            (Slot::Stack(offset), None) => {
                Location::at(Start::Value(self.state.get(self.view.stack_pointer())), offset)
            }
        };
        self.selector.load_word(location)
    }

    /// Says whether it has left the procedure, by a tail call.
    fn call(&mut self, call: &Call) -> Result<bool, Reason> {
        let Translator { source, target, .. } = *self.translator;
        let may_jump = call.is_tail && (self.view.own.outputs - call.clobbers).is_empty();
        let results = if let Callee::Own(id) = call.callee {
            let (interface, callee) = (&self.view.all.own[&id], self.translator.body(id));
            let parameters = interface.parameters(source, target).into_iter();
            let arguments = parameters.map(|(slot, carrier)| (carrier, self.argument(call, slot))).collect();
            if may_jump && fits_in_registers(&arguments) {
                self.selector.tail_call(Destination::Direct(callee), &arguments);
                return Ok(true);
            }
            self.selector.call_own(callee, &arguments, &interface.results(source)?)
        } else {
            let prototype = self.view.prototype(call)?;
            let bridge = Bridge::new(&prototype, source, target);
            let passed: Filled = prototype.inputs(source).map(|slot| (slot, self.argument(call, slot))).collect();
            let arguments = self.selector.carry_in(&bridge, &passed);
            let destination = Destination::Foreign(match call.callee {
                Callee::Import(import) => {
                    self.start(Place::Import(import)).map(|at| self.selector.address(Width::W64, at))?
                }
                _ => self.state.get(DESTINATION),
            });
            if may_jump && bridge.allows_jump(&arguments) {
                self.selector.tail_call(destination, &arguments);
                return Ok(true);
            }
            let returned =
                self.selector.call(Convention::system_v(target), destination, &arguments, bridge.inner.returned());
            self.selector.carry_out(&bridge, [&passed, &arguments, &returned])
        };
        call.clobbers.iter().for_each(|register| self.state.set(register, find(&results, Slot::Register(register))));
        self.state.facts = Facts::default();
        Ok(false)
    }

    /// Where a place of the source is in the translated component.
    fn start(&mut self, place: Place) -> Result<Location, Reason> {
        let Translator { image, statics, referents, guard, .. } = self.translator;
        let mut imported = |import: usize| {
            let slot = Target::Data(DataId::new(statics.count() + import), 0);
            Start::Value(self.selector.load_word(Location::at(Start::Target(slot), 0)))
        };
        let (start, displacement) = match (place, *guard) {
            (Place::Frame(offset), _) => return Ok(self.in_frame(offset)),
            (Place::Import(import), _) | (Place::Guard, Some(import)) => (imported(import), 0),
            (Place::Guard, None) => (Start::Value(self.selector.thread()), convention::THREAD_GUARD),
            (Place::Page(_), _) => return Err(Reason::Uses("the page of an address that is not known")),
            (Place::Image(address), _) => match referents[&address] {
                Referent::Procedure(id) => (Start::Target(Target::Procedure(self.translator.glue(id), 0)), 0),
                Referent::Label => (Start::Value(Constant(image.label_value(address))), 0),
                Referent::Import(import, offset) => (imported(import), offset),
                Referent::Data => (Start::Target(statics.target(address).ok_or(LOADERS_TABLES)?), 0),
            },
        };
        Ok(Location::at(start, displacement))
    }
}
