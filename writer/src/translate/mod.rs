//! Procedures of one instruction set as procedures of the other. `docs/translation.md` says what is kept.
//!
//! 1. `gather` makes a graph of each procedure's neutral operations.
//! 2. `resolve` finds the places that it names, and so the further procedures and the data that it needs.
//! 3. `interfaces` works out what the procedures pass each other.
//! 4. `select` tells the code generator what each operation computes.
//!
//! The result is a component of added procedures, which the writer lowers like any other.

mod adopt;
mod convention;
mod data;
mod demand;
mod dispatch;
mod error;
mod gather;
mod graph;
mod guesses;
mod image;
mod interfaces;
mod isa;
mod kernel;
mod library;
mod names;
mod resolve;
mod returns;
mod select;
mod values;

use indexmap::IndexMap;
use rayon::prelude::*;
use regraft_ir::{
    Address, Architecture, Builder, Component, Contents, Data, Id, Import, ImportId, Operation, Procedure, ProcedureId,
    Signature, Target,
};
use rustc_hash::FxHashMap;

pub use adopt::Binding;
use data::Statics;
use error::Refusal;
pub use error::{Reason, TranslateError};
use graph::{Action, Callee, Graph, Place};
pub use guesses::Guesses;
use image::Image;
use interfaces::Interfaces;
pub use kernel::system_call_stub;
pub use library::is_mathematical;
use names::{Named, Names};

#[derive(Default)]
pub struct Request {
    pub procedures: Vec<ProcedureId>,
    /// Those that are known, for any of the component's procedures.
    pub signatures: FxHashMap<ProcedureId, Signature>,
    pub import_signatures: FxHashMap<Box<str>, Signature>,
    pub probes: Option<ProbeRules>,
    /// Plain loads and stores need not keep the source's order between threads.
    pub relaxes_order: bool,
}

/// How probes differ. Their data is carried by other means, nothing unwinds through them, and their own machinery
/// asks for the thread pointer and makes a few system calls.
#[derive(Default)]
pub struct ProbeRules {
    /// The name to import each procedure under that is not requested.
    pub cuts: FxHashMap<ProcedureId, &'static str>,
    /// The name for all others that are not requested.
    pub other_cuts: &'static str,
    /// The procedures that take the place of imports.
    pub stand_ins: FxHashMap<Box<str>, ProcedureId>,
}

/// Code and data that need nothing but their imports.
pub struct Translation {
    /// Its imports have no stubs or slots. Only pointers in its data name them, and the word's bytes are an addend.
    pub component: Component,
    /// For each requested procedure, the one that the target's code calls.
    pub entries: Vec<ProcedureId>,
    /// The name, place and size of each variable that is used.
    pub variables: Vec<(Box<str>, Target, u64)>,
    pub weak_imports: Vec<Box<str>>,
    /// How many of the source's procedures it holds.
    pub translated: usize,
    pub guesses: Guesses,
}

pub fn translate(
    component: &Component,
    target: Architecture,
    request: &Request,
) -> Result<Translation, TranslateError> {
    if component.architecture == target {
        return Err(TranslateError::SameArchitecture(target));
    }
    let source = component.procedures.values().first().and_then(Procedure::source);
    let image = source.and_then(|source| Image::new(component, source, request)).ok_or(TranslateError::NoLinkage)?;
    let mut closure = Closure {
        statics: Statics::new(&image),
        image,
        graphs: IndexMap::new(),
        glued: request.procedures.iter().map(|&id| (id, false)).collect(),
        roots: request.procedures.iter().map(|&id| (id, id)).collect(),
        addresses: FxHashMap::default(),
    };
    let result = closure.gather().and_then(|()| closure.build(target, request));
    result.map_err(|(id, refusal)| closure.explain(id, refusal))
}

/// All that the requested procedures need.
struct Closure<'a> {
    image: Image<'a>,
    statics: Statics,
    graphs: IndexMap<ProcedureId, Graph>,
    /// The procedures that other code may call, and whether their address is taken.
    glued: IndexMap<ProcedureId, bool>,
    /// Each procedure that is needed, and a requested one that needs it.
    roots: IndexMap<ProcedureId, ProcedureId>,
    addresses: FxHashMap<Address, Named>,
}

impl Closure<'_> {
    fn gather(&mut self) -> Result<(), (ProcedureId, Refusal)> {
        while let Some((&id, &root)) = self.roots.get_index(self.graphs.len()) {
            let graph = self.graph(id, root).map_err(|refusal| (id, refusal))?;
            self.graphs.insert(id, graph);
        }
        Ok(())
    }

    fn graph(&mut self, id: ProcedureId, root: ProcedureId) -> Result<Graph, Refusal> {
        let image = &mut self.image;
        let mut graph = gather::graph(image, id)?;
        for (address, at) in resolve::resolve(&mut graph, image)? {
            let thing = image.thing(address).map_err(|reason| (at, reason))?;
            let named =
                Named { thing, is_constant: image.is_constant(address), label_value: image.label_value(address) };
            self.addresses.insert(address, named);
            for taken in self.statics.note_use(address, image).map_err(|reason| (at, reason))? {
                self.glued.insert(taken, true);
                self.roots.entry(taken).or_insert(root);
            }
        }
        for (_, call) in graph.calls() {
            if let Callee::Own(callee) = call.callee {
                self.roots.entry(callee).or_insert(root);
            }
        }
        Ok(graph)
    }

    fn build(&mut self, target: Architecture, request: &Request) -> Result<Translation, (ProcedureId, Refusal)> {
        let (original, source) = (self.image.component, self.image.component.architecture);
        let mut items = self.graphs.values().flat_map(|graph| &graph.nodes).flat_map(|node| &node.items);
        let has_guard = items.any(|item| matches!(item.action, Action::Do(_, Some(Place::Guard))));
        let guard = (has_guard && isa::of(target).has_global_guard).then(|| self.image.import(convention::GUARD));
        let interfaces = Interfaces::solve(&self.graphs, &self.glued, &self.image, request)?;
        // Probes meet other code only through regraft's own stubs, which pass words.
        let guesses = match request.probes {
            Some(_) => Guesses::default(),
            None => Guesses::find(&self.graphs, &interfaces, &self.image, request)?,
        };
        let names = Names {
            source,
            target,
            keeps_order: crate::codegen::isa::of(source).orders_memory && !request.relaxes_order,
            graphs: &self.graphs,
            glued: &self.glued,
            statics: &self.statics,
            addresses: &self.addresses,
            guard,
        };

        let bodies = self.graphs.keys().map(|&id| (id, false));
        let jobs: Vec<_> = bodies.chain(self.glued.keys().map(|&id| (id, true))).collect();
        let make = |&(id, is_glue): &(ProcedureId, bool)| {
            let (name, at_start) =
                (original.procedures[id].raw_name(), |reason| (original.procedures[id].span.start, reason));
            let code = match is_glue {
                true => select::glue([source, target], &interfaces.glue[&id], names.body(id), &interfaces.own[&id])
                    .map_err(at_start),
                false => select::procedure(&self.graphs[&id], &interfaces.view(id), &names),
            };
            let body = code
                .and_then(|code| code.into_body().map_err(|error| at_start(Reason::Allocation(error.to_string()))))
                .map_err(|refusal| (id, refusal))?;
            Ok(Procedure::added(&if is_glue { name.into_owned() } else { format!("{name}.body") }, body))
        };
        // Collected in order first, so that the error does not depend on which thread was quickest.
        let procedures: Vec<_> = jobs.par_iter().map(make).collect();

        let mut component = Component::new(original.path.clone(), target);
        component.is_position_independent = true;
        component.procedures = procedures.into_iter().collect::<Result<_, _>>()?;
        component.procedures.push(left_behind(target));
        component.data = self.statics.finish(&mut self.image, |thing| names.pointee(thing)).into();
        for name in &self.image.imports {
            let import = component.imports.push(Import { name: name.clone(), slot: Address(0), stub: None });
            component.data.push(slot(name, import));
        }
        Ok(Translation {
            component,
            entries: request
                .procedures
                .iter()
                .filter_map(|id| self.glued.get_index_of(id))
                .map(|index| ProcedureId::new(self.graphs.len() + index))
                .collect(),
            variables: self.statics.variables(&self.image).collect(),
            weak_imports: self.image.linkage.weak_imports.clone(),
            translated: self.graphs.len(),
            guesses,
        })
    }

    fn explain(&self, id: ProcedureId, (address, reason): Refusal) -> TranslateError {
        let name = |id: ProcedureId| self.image.component.procedures[id].raw_name().into_owned();
        let root = self.roots.get(&id).filter(|&&root| root != id).map(|&root| name(root));
        let instruction = self.image.source.disassemble(address);
        TranslateError::Instruction { procedure: name(id), root, address, instruction, reason }
    }
}

fn slot(name: &str, import: ImportId) -> Data {
    let contents = Contents::Variable { bytes: vec![0; 8], pointers: vec![(0, Target::Import(import))] };
    Data { name: name.into(), contents, alignment: 8 }
}

/// Where the pointers lead that no translated code is seen to use.
fn left_behind(architecture: Architecture) -> Procedure {
    let mut builder = Builder::new(architecture);
    let again = builder.here();
    builder.emit(Operation::Trap, None);
    builder.jump(again);
    Procedure::added("regraft.not_translated", builder.finish())
}
