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
mod error;
mod gather;
mod graph;
mod guesses;
mod image;
mod interfaces;
mod kernel;
mod library;
mod resolve;
mod returns;
mod select;
mod values;

use indexmap::IndexMap;
use regraft_ir::{
    Address, Architecture, Component, Contents, Id, Import, ImportId, Procedure, ProcedureId, Signature, Target,
};
use rustc_hash::FxHashMap;

use crate::codegen::{Builder, Convention, add_data, isa};
use crate::parallel;
pub use adopt::Binding;
use data::Statics;
use error::Refusal;
pub use error::{Reason, TranslateError};
use graph::{Action, Graph, Place};
pub use guesses::Guesses;
use image::{Image, Referent};
use interfaces::Interfaces;
pub use kernel::system_call_stub;
pub use library::is_mathematical;

#[derive(Default)]
pub struct Request {
    pub procedures: Vec<ProcedureId>,
    /// The signatures that are known, for any of the component's procedures.
    pub signatures: FxHashMap<ProcedureId, Signature>,
    pub import_signatures: FxHashMap<Box<str>, Signature>,
    pub probes: Option<ProbeRules>,
    /// Plain loads and stores need not keep the source's order between threads.
    pub relaxes_order: bool,
    /// The user vouches that imported variables have one layout on both instruction sets.
    pub assumes_scalars: bool,
}

/// The rules for translating a tool's probes. Their data is copied by other means, nothing unwinds through them, and
/// their support code may read the thread pointer and make a few system calls.
#[derive(Default)]
pub struct ProbeRules {
    /// A procedure that is not requested is *cut*: it becomes an import, under the name that this gives.
    pub cuts: FxHashMap<ProcedureId, &'static str>,
    /// The name of the import for every other cut procedure.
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
    let mut translator = Translator {
        request,
        source: component.architecture,
        target,
        statics: Statics::new(&image),
        image,
        graphs: IndexMap::new(),
        glued: request.procedures.iter().map(|&id| (id, false)).collect(),
        roots: request.procedures.iter().map(|&id| (id, id)).collect(),
        referents: FxHashMap::default(),
        guard: None,
    };
    let translation = translator.run().map_err(|(id, refusal)| translator.explain(id, refusal))?;
    match guesses::imported_variable(&translator).filter(|_| !request.assumes_scalars && request.probes.is_none()) {
        Some(name) => Err(TranslateError::ImportedVariable(name.into())),
        None => Ok(translation),
    }
}

/// A refusal, and the procedure that it is about.
type Failure = (ProcedureId, Refusal);

/// All that the requested procedures need.
///
/// The result's procedures are the translated ones, then their glue, then a trap. Its data is the copied sections, then
/// a word for each import.
struct Translator<'a> {
    request: &'a Request,
    source: Architecture,
    target: Architecture,
    image: Image<'a>,
    statics: Statics,
    graphs: IndexMap<ProcedureId, Graph>,
    /// The procedures that other code may call, and whether their address is taken.
    glued: IndexMap<ProcedureId, bool>,
    /// Each procedure that is needed, and a requested one that needs it.
    roots: IndexMap<ProcedureId, ProcedureId>,
    /// What is at each address that the code names.
    referents: FxHashMap<Address, Referent>,
    /// The import that holds the stack protector's word, if the target has one and the code uses it.
    guard: Option<usize>,
}

impl Translator<'_> {
    fn add_graph(&mut self, id: ProcedureId, root: ProcedureId) -> Result<(), Refusal> {
        let image = &mut self.image;
        let mut graph = gather::graph(image, id)?;
        for (address, at) in resolve::resolve(&mut graph, image)? {
            self.referents.insert(address, image.referent(address).map_err(|reason| (at, reason))?);
            for taken in self.statics.note_use(address, image).map_err(|reason| (at, reason))? {
                self.glued.insert(taken, true);
                self.roots.entry(taken).or_insert(root);
            }
        }
        graph.own_callees().for_each(|callee| _ = self.roots.entry(callee).or_insert(root));
        self.graphs.insert(id, graph);
        Ok(())
    }

    fn run(&mut self) -> Result<Translation, Failure> {
        while let Some((&id, &root)) = self.roots.get_index(self.graphs.len()) {
            self.add_graph(id, root).map_err(|refusal| (id, refusal))?;
        }
        let mut items = self.graphs.values().flat_map(|graph| &graph.nodes).flat_map(|node| &node.items);
        let has_guard = items.any(|item| matches!(item.action, Action::Do(_, Some(Place::Guard))));
        self.guard = (has_guard && isa::of(self.target).has_global_guard).then(|| self.image.import(convention::GUARD));
        let interfaces = Interfaces::solve(self)?;
        // Probes meet other code only through regraft's own stubs, which pass words.
        let guesses =
            if self.request.probes.is_some() { Guesses::default() } else { Guesses::find(self, &interfaces)? };

        let bodies = self.graphs.keys().map(|&id| (id, false));
        let jobs: Vec<_> = bodies.chain(self.glued.keys().map(|&id| (id, true))).collect();
        let procedures = parallel::map(&jobs, |&(id, is_glue)| self.generate(&interfaces, id, is_glue));

        let mut component = Component::new(self.image.component.path.clone(), self.target);
        component.is_position_independent = true;
        component.procedures = procedures.into_iter().collect::<Result<_, _>>()?;
        // The pointers in copied data that no translated code is seen to use lead here.
        let trap = Builder::new(Convention::system_v(self.target), 0);
        trap.trap();
        let trap = trap.add_to(&mut component, "regraft.not_translated");
        let glue: FxHashMap<_, _> = self.glued.keys().map(|&id| (id, self.glue(id))).collect();
        let pointee = |referent| match referent {
            Some(Referent::Procedure(id)) => Target::Procedure(glue[&id], 0),
            Some(Referent::Import(import, _)) => Target::Import(ImportId::new(import)),
            _ => Target::Procedure(trap, 0),
        };
        component.data = self.statics.finish(&mut self.image, pointee).into();
        for name in &self.image.imports {
            let import = component.imports.push(Import { name: name.clone(), slot: Address(0), stub: None });
            let contents = Contents::Variable { bytes: vec![0; 8], pointers: vec![(0, Target::Import(import))] };
            add_data(&mut component, name, contents, 8);
        }
        Ok(Translation {
            component,
            entries: self.request.procedures.iter().map(|id| glue[id]).collect(),
            variables: self.statics.variables(&self.image).collect(),
            weak_imports: self.image.linkage.weak_imports.clone(),
            translated: self.graphs.len(),
            guesses,
        })
    }

    /// The translation of a procedure, or its glue.
    fn generate(&self, interfaces: &Interfaces, id: ProcedureId, is_glue: bool) -> Result<Procedure, Failure> {
        let code = match is_glue {
            true => select::glue(self, interfaces, id).map_err(|reason| self.refuse(id, reason))?,
            false => select::procedure(&self.graphs[&id], &interfaces.view(id), self).map_err(|it| (id, it))?,
        };
        let body = code.into_body().map_err(|error| self.refuse(id, Reason::Allocation(error)))?;
        let name = self.image.component.procedures[id].raw_name();
        Ok(Procedure::added(&if is_glue { name.into_owned() } else { format!("{name}.body") }, body))
    }

    fn body(&self, id: ProcedureId) -> Target {
        Target::Procedure(ProcedureId::new(self.graphs.get_index_of(&id).expect("every callee has a graph")), 0)
    }

    fn glue(&self, id: ProcedureId) -> ProcedureId {
        ProcedureId::new(self.graphs.len() + self.glued.get_index_of(&id).expect("it is requested or pointed at"))
    }

    /// For a reason that is about a whole procedure.
    fn refuse(&self, id: ProcedureId, reason: Reason) -> Failure {
        (id, (self.image.component.procedures[id].span.start, reason))
    }

    fn explain(&self, id: ProcedureId, (address, reason): Refusal) -> TranslateError {
        let name = |id: ProcedureId| self.image.component.procedures[id].raw_name().into_owned();
        let root = self.roots.get(&id).filter(|&&root| root != id).map(|&root| name(root));
        let instruction = self.image.source.disassemble(address);
        TranslateError::Instruction { procedure: name(id), root, address, instruction, reason }
    }
}
