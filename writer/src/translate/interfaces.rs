//! What each translated procedure takes and gives.
//!
//! Translated procedures pass each other exactly the source's registers and stack words that are needed, so they
//! need no signatures. Other code meets them through *glue*, and they meet it through a [`Prototype`].

use indexmap::{IndexMap, IndexSet};
use regraft_ir::{Architecture, Extension, Operand, Operation, ProcedureId, Register, RegisterSet, Signature, Width};

use super::convention::{self, FLOAT_ARGUMENTS, OPEN_BYTES, Prototype, Slot};
use super::demand::Demands;
use super::error::{Reason, Refusal};
use super::graph::{Action, Call, Callee, Graph, Place};
use super::image::Image;
use super::{Failure, Translator, isa, library};

const MOST_STACK_BYTES: i64 = 4096;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Interface {
    pub inputs: RegisterSet,
    pub outputs: RegisterSet,
    /// How much of its caller's stack it gets a copy of.
    pub stack_bytes: i64,
    /// The registers and the bytes of the stack in which some caller may pass something.
    offered: RegisterSet,
    offered_bytes: i64,
    /// The bytes that a caller may have copied a structure into.
    copied_bytes: i64,
    /// Whether other code may get the address of something in its frame.
    pub shares_frame: bool,
}

impl Interface {
    /// Each input's slot in the source, with the target's slot that passes it.
    pub fn parameters(&self, source: Architecture, target: Architecture) -> Vec<(Slot, Slot)> {
        let usual = source.convention().arguments.iter().copied().filter(|&register| self.inputs.contains(register));
        let others = (self.inputs - RegisterSet::of(source.convention().arguments)).iter();
        let words = (0..self.stack_bytes).step_by(8).map(Slot::Stack);
        let mut general = target.convention().arguments.iter().copied().chain([isa::of(target).spare]);
        let mut vectors = (0..FLOAT_ARGUMENTS).map(Register::vector);
        let mut stack = (0..).step_by(8).map(Slot::Stack);
        let carried = |slot| {
            let is_vector = matches!(slot, Slot::Register(register) if convention::is_vector(register));
            let register = if is_vector { vectors.next() } else { general.next() };
            Some((slot, register.map(Slot::Register).or_else(|| stack.next())?))
        };
        usual.chain(others).map(Slot::Register).chain(words).filter_map(carried).collect()
    }

    /// Each output with the register that carries it. That is the same for all procedures, and agrees with the C
    /// conventions, so a tail call can stay a jump.
    pub fn results(&self, source: Architecture) -> Result<Vec<(Register, Register)>, Reason> {
        let (isa, mut results) = (isa::of(source), Vec::new());
        for register in (self.outputs & RegisterSet::GENERAL).iter() {
            let carrier =
                (isa.general_carrier)(register.number()).ok_or(Reason::Uses("a calling convention of its own"))?;
            results.push((register, Register::general(carrier)));
        }
        // No convention returns anything in the others, but a register that is set in part is often copied whole.
        for register in (self.outputs - RegisterSet::GENERAL).iter() {
            let carrier = (isa.vector_carrier)(register.number(), RegisterSet::VECTORS.contains(register));
            results.extend(carrier.map(|carrier| (register, Register::vector(carrier))));
        }
        Ok(results)
    }
}

pub struct Interfaces {
    source: Architecture,
    pub own: IndexMap<ProcedureId, Interface>,
    /// For each procedure that has glue, what that glue expects.
    pub glue: IndexMap<ProcedureId, Prototype>,
    /// The [`open_prototype`] of each import.
    imports: Vec<Result<(Prototype, bool), Reason>>,
}

/// One procedure's view of the interfaces.
pub struct View<'a> {
    pub all: &'a Interfaces,
    pub own: Interface,
}

impl View<'_> {
    pub fn read_by(&self, call: &Call) -> RegisterSet {
        match call.callee {
            Callee::Own(id) => self.all.own[&id].inputs,
            _ => self.prototype(call).map_or(RegisterSet::NONE, |it| convention::registers(it.inputs(self.all.source))),
        }
    }

    pub fn stack_pointer(&self) -> Register {
        self.all.source.convention().stack_pointer
    }

    /// The registers, and the bytes of the stack, in which a call may pass something.
    fn offered(&self, call: &Call) -> (RegisterSet, i64) {
        let passed_on = if call.is_tail { self.own.offered_bytes } else { 0 };
        (call.fresh | (call.inherited & self.own.offered), call.stored.max(passed_on))
    }

    /// For a call of code that is not translated.
    pub fn prototype(&self, call: &Call) -> Result<Prototype, Reason> {
        let (mut prototype, is_open) = match call.callee {
            Callee::Import(import) => self.all.imports[import].clone()?,
            Callee::Own(_) | Callee::Pointer | Callee::Kernel => (Prototype::unknown(self.all.source), true),
        };
        let (registers, bytes) = self.offered(call);
        prototype.carries_spare &= call.callee == Callee::Pointer && registers.contains(isa::of(self.all.source).spare);
        Ok(if is_open { prototype.extended(self.all.source, registers, bytes) } else { prototype })
    }
}

impl Interfaces {
    pub fn solve(translator: &Translator<'_>) -> Result<Self, Failure> {
        let &Translator { ref graphs, ref glued, ref image, request, source, .. } = translator;
        let import = |name: &str| match (request.import_signatures.get(name), library::problem(name)) {
            (None, Some(problem)) => Err(Reason::Import { name: name.into(), problem }),
            (stated, _) => open_prototype(stated.cloned().or_else(|| library::signature(name)).as_ref(), source),
        };
        let mut this = Self {
            source,
            own: graphs.keys().map(|&id| (id, Interface::default())).collect(),
            glue: IndexMap::new(),
            imports: image.imports.iter().map(|name| import(name)).collect(),
        };
        for (&id, &is_taken) in glued {
            let (prototype, is_open) =
                open_prototype(request.signatures.get(&id), source).map_err(|reason| translator.refuse(id, reason))?;
            let prototype = if is_open { prototype.extended(source, RegisterSet::ALL, OPEN_BYTES) } else { prototype };
            let (layout, interface) = (prototype.layout(source), &mut this.own[&id]);
            interface.offered = convention::registers(layout.arguments());
            if is_taken && prototype.carries_spare {
                interface.offered |= isa::of(source).spare;
            }
            interface.offered_bytes = layout.stack_bytes;
            interface.outputs = convention::registers(layout.returned());
            this.glue.insert(id, prototype);
        }

        let mut callers: IndexMap<_, Vec<_>> = graphs.keys().map(|&id| (id, Vec::new())).collect();
        for (index, graph) in graphs.values().enumerate() {
            graph.own_callees().for_each(|id| callers[&id].push(index));
        }
        let mut is_stale = vec![true; graphs.len()];
        while let Some(index) = is_stale.iter().rposition(|&is_stale| is_stale) {
            is_stale[index] = false;
            for (id, interface) in this.examine(*graphs.keys().nth(index).expect("it has a place"), &graphs[index]) {
                let before = std::mem::replace(&mut this.own[&id], interface);
                if before != interface {
                    is_stale[graphs.get_index_of(&id).expect("every callee has a graph")] = true;
                }
                if (before.inputs, before.stack_bytes) != (interface.inputs, interface.stack_bytes) {
                    callers[&id].iter().for_each(|&caller| is_stale[caller] = true);
                }
            }
        }

        let has_pointer_calls = graphs.values().flat_map(Graph::calls).any(|(_, call)| call.callee == Callee::Pointer);
        for (&id, prototype) in &mut this.glue {
            let is_taken = glued[&id];
            let signature = request.signatures.get(&id).filter(|_| isa::of(source).has_microsoft_convention);
            if signature.is_some_and(|signature| follows_microsoft(signature, prototype, &this.own[&id])) {
                return Err(translator.refuse(id, Reason::Signature("a structure by Microsoft's calling convention")));
            }
            if prototype.carries_spare && !is_taken && fills_result(graphs, id) {
                let large = regraft_ir::Type::Aggregate { size: 64, alignment: 8, fields: Vec::new() };
                (prototype.results, prototype.carries_spare) = (vec![large], false);
            }
            if is_taken && has_pointer_calls && !prototype.is_positional() {
                return Err(translator.refuse(id, Reason::CalledThroughPointer));
            }
        }
        for (&id, graph) in graphs {
            this.check(id, graph, image).map_err(|refusal| (id, refusal))?;
        }
        Ok(this)
    }

    pub fn view(&self, id: ProcedureId) -> View<'_> {
        View { all: self, own: self.own[&id] }
    }

    /// One step of the analysis: adds what a procedure needs to its interface, and what it passes to its callees'.
    fn examine(&self, id: ProcedureId, graph: &Graph) -> IndexMap<ProcedureId, Interface> {
        let view = self.view(id);
        let (demands, count) = (Demands::solve(graph, &view), isa::of(self.source).vector_count);
        let mut grown = IndexMap::from([(id, view.own)]);
        let (mut bytes, mut shares_frame) = (0, graph.has_dynamic_frame);
        for (item, after) in demands.all_needed() {
            if let Action::Call(call) = item.action {
                let taken = match call.callee {
                    Callee::Own(callee) => {
                        let (registers, offered) = view.offered(&call);
                        let callee = grown.entry(callee).or_insert(self.own[&callee]);
                        let is_variadic = count.is_some_and(|count| callee.inputs.contains(count));
                        callee.outputs |= after.among(convention::REAL & call.clobbers);
                        callee.offered |= registers;
                        callee.offered_bytes = callee.offered_bytes.max(offered);
                        callee.copied_bytes = callee.copied_bytes.max(if is_variadic { 0 } else { call.copied });
                        callee.stack_bytes
                    }
                    _ => view.prototype(&call).map_or(0, |prototype| prototype.layout(self.source).stack_bytes),
                };
                bytes = bytes.max(if call.is_tail { taken } else { 0 });
            }
            if let Action::Do(operation, Some(Place::Frame(offset))) = item.action {
                let sets_stack = matches!(operation, Operation::AddressOf { to, .. } if to == view.stack_pointer());
                shares_frame |= matches!(operation, Operation::AddressOf { .. });
                bytes = bytes.max(match exact_access(operation) {
                    _ if offset < 0 || (sets_stack && graph.has_dynamic_frame) => 0,
                    Some(width) => offset.saturating_add(7 + width.bytes() as i64) & !7,
                    None => view.own.offered_bytes.max(view.own.copied_bytes),
                });
            }
        }
        let own = &mut grown[&id];
        own.inputs |= demands.at_starts[0].among(convention::REAL);
        (own.stack_bytes, own.shares_frame) = (own.stack_bytes.max(bytes.min(MOST_STACK_BYTES + 8)), shares_frame);
        grown
    }

    fn check(&self, id: ProcedureId, graph: &Graph, image: &Image<'_>) -> Result<(), Refusal> {
        let (view, start) = (self.view(id), graph.nodes[0].at);
        view.own.results(self.source).map_err(|reason| (start, reason))?;
        if view.own.stack_bytes > MOST_STACK_BYTES {
            return Err((start, Reason::TooManyArguments(MOST_STACK_BYTES)));
        }
        for (at, call) in graph.calls() {
            let Callee::Import(import) = call.callee else { continue };
            let (_, is_open) = self.imports[import].as_ref().map_err(|reason| (at, reason.clone()))?;
            let fills_vectors = (0..FLOAT_ARGUMENTS).all(|number| call.fresh.contains(Register::vector(number)));
            if *is_open && fills_vectors && call.fills_stack {
                let problem = "may get floating-point arguments on the stack here, which look like integers";
                return Err((at, Reason::Import { name: image.imports[import].clone(), problem }));
            }
        }
        Ok(())
    }
}

/// Whether x86-64 code needs one of Microsoft's argument registers that its signature does not fill. Only a structure
/// hides that convention from DWARF. Such code has no use for `rdi`, except to save it along with `xmm15`.
fn follows_microsoft(signature: &Signature, prototype: &Prototype, interface: &Interface) -> bool {
    let filled = convention::registers(prototype.layout(Architecture::X86_64).arguments());
    let microsofts = RegisterSet::of(regraft_ir::OperatingSystem::Windows.convention(Architecture::X86_64).arguments);
    let first = Architecture::X86_64.convention().arguments[0];
    signature.parameters.iter().chain(&signature.result).any(|kind| matches!(kind, regraft_ir::Type::Aggregate { .. }))
        && interface.inputs.intersects(microsofts - filled - interface.outputs)
        && (!(interface.inputs & filled).contains(first) || interface.inputs.contains(Register::vector(15)))
}

/// Whether a procedure, or one that it forwards the address to, fills in a result in memory.
fn fills_result(graphs: &IndexMap<ProcedureId, Graph>, id: ProcedureId) -> bool {
    let (mut seen, mut next) = (IndexSet::from([id]), 0);
    while let Some(graph) = seen.get_index(next).map(|id| &graphs[id]) {
        if graph.fills_result {
            return true;
        }
        let calls = graph.calls().filter(|(_, call)| call.forwards_result);
        seen.extend(calls.filter_map(|(_, call)| if let Callee::Own(id) = call.callee { Some(id) } else { None }));
        next += 1;
    }
    false
}

/// The width of a load or a store that has no index.
fn exact_access(operation: Operation) -> Option<Width> {
    match operation {
        Operation::Extend { from: Operand::Memory(at), extension: Extension { from: width, .. }, .. }
        | Operation::Move { to: Operand::Memory(at), width, .. } => at.index.is_none().then_some(width),
        _ => None,
    }
}

/// A prototype, and whether it is *open*: calls may pass more arguments than it has.
fn open_prototype(signature: Option<&Signature>, source: Architecture) -> Result<(Prototype, bool), Reason> {
    signature.map_or(Ok((Prototype::unknown(source), true)), |known| Ok((Prototype::of(known)?, known.is_variadic)))
}
