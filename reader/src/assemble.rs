//! Putting what was found together as a component.

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use regraft_ir::{
    Address, Component, Contents, Data, Flow, Id, Link, Obstacle, Procedure, ProcedureId, Source, Span, Target,
};

use crate::discover::{Found, Outline, last_instruction};
use crate::image::{Image, SymbolKind};
use crate::lift::Lifter;

/// The ways to start a thread, or to change its segment bases, behind the C library's back.
const THREAD_IMPORTS: [&str; 4] = ["clone", "__clone", "arch_prctl", "__arch_prctl"];

pub fn component(path: &Path, mut image: Image, mut found: Found) -> Component {
    let mut component = Component::new(path.to_owned(), image.architecture);
    component.os = image.os;
    component.format = image.format;
    component.is_position_independent = image.is_position_independent;
    component.is_dynamic_program = image.is_dynamic_program;
    component.manages_threads = found.procedures.iter().any(|procedure| procedure.outline.manages_threads)
        || image.imports_any(&THREAD_IMPORTS);
    (component.entry, component.initializer, component.finalizer) = (image.entry, image.initializer, image.finalizer);
    (image.system().note_process_traits)(&image, &mut component);
    component.elf.init_function = image.init_function;
    component.imports = image.imports.clone().into();
    component.exports = std::mem::take(&mut image.exports);
    component.padding = std::mem::take(&mut found.padding);
    component.elf.pinned_metadata = std::mem::take(&mut found.pinned_metadata);
    component.earlier_jumps = image.block_maps.iter().flat_map(|map| &map.jumps).copied().collect();
    component.elf.unwind_table = std::mem::take(&mut image.unwind.table);
    let regions = regions(&image);
    let spans = regions.iter().map(|&(_, span)| span).collect();
    let data = |(name, span)| Data { name, contents: Contents::Original(span), alignment: 1 };
    component.data = regions.into_iter().map(data).collect();

    let calls = Vec::from_iter(found.procedures.iter_mut().map(|found| std::mem::take(&mut found.outline.calls)));
    let lifter = Arc::new(Lifter::new(image, found, spans));
    let procedures =
        calls.into_par_iter().enumerate().map(|(index, calls)| procedure(&lifter, ProcedureId::new(index), calls));
    component.procedures = procedures.collect::<Vec<_>>().into();
    component.label_pointers =
        lifter.found.label_pointers.iter().map(|&(word, label)| (word, lifter.destination(label))).collect();
    name_resolved_procedures(&lifter, &mut component);
    if log::log_enabled!(log::Level::Debug) {
        log_obstacles(&component);
    }
    component
}

fn log_obstacles(component: &Component) {
    for procedure in component.procedures.values() {
        if let Some(obstacle) = procedure.obstacle.as_ref().filter(|&it| *it != Obstacle::OutOfFocus) {
            log::debug!("{}: {:?} stays in place: {obstacle}", component.path.display(), procedure.raw_name());
        }
    }
}

/// The sections, and the parts of segments that they leave out.
fn regions(image: &Image) -> Vec<(Box<str>, Span)> {
    let mut regions = Vec::new();
    let mut sections = image.sections.iter().peekable();
    for (number, segment) in image.segments.iter().enumerate() {
        let mut covered = segment.span.start;
        while covered < segment.span.end {
            let next = sections.peek().map_or(segment.span.end, |(_, span)| span.start.min(segment.span.end));
            let region = sections.next_if(|_| next <= covered).cloned();
            let (name, span) = region.unwrap_or_else(|| (format!("segment{number}").into(), Span::new(covered, next)));
            covered = span.end;
            regions.push((name, span));
        }
    }
    regions
}

/// Lifting needs no list of `calls`, so they were taken out of the outline.
fn procedure(lifter: &Arc<Lifter>, id: ProcedureId, calls: Vec<(Address, bool)>) -> Procedure {
    let (image, found) = (&lifter.image, &lifter.found.procedures[id.index()]);
    let mut procedure = Procedure::unlifted(Arc::clone(lifter) as Arc<dyn Source>, id, found.outline.span);
    let mut names = image.symbols_at(found.seed.entry).filter_map(|symbol| symbol.procedure_name().map(Box::from));
    match found.seed.mapped(image) {
        Some(mapped) => {
            (procedure.symbol, procedure.address, procedure.origin) =
                (mapped.symbol.clone(), mapped.address, mapped.origin)
        }
        None => (procedure.symbol, procedure.aliases) = (names.next(), names.collect()),
    }

    procedure.entries = found.entries.clone();
    procedure.obstacle = found.obstacle.clone();
    let link = |(to, is_call)| match lifter.destination(to) {
        Target::Procedure(procedure, entry) if procedure != id || is_call => Some(Link { procedure, entry, is_call }),
        _ => None,
    };
    let destinations = calls.iter().map(|&(to, _)| (to, true)).chain(found.outline.destinations());
    procedure.links.reserve_exact(destinations.size_hint().0);
    procedure.links.extend(destinations.filter_map(link));
    procedure.links.sort_unstable();
    procedure.links.dedup();
    procedure
}

/// The name of an indirect function means its implementations: whatever its resolver takes the address of. If the
/// resolver may find others, as that of `time` does in the vDSO, its own are only `NAME.fallback`.
fn name_resolved_procedures(lifter: &Lifter, component: &mut Component) {
    /// Each name is copied for each implementation.
    const MOST_NAMES: usize = 16;
    for found in &lifter.found.procedures {
        let names = lifter.image.symbols_at(found.seed.entry).filter(|symbol| symbol.kind == SymbolKind::Resolver);
        for resolver in names.take(MOST_NAMES) {
            let uses = &found.outline.addresses;
            let suffix = if looks_elsewhere(&lifter.image, &found.outline) { ".fallback" } else { "" };
            let name = Box::from(format!("{}{suffix}", resolver.name));
            for &address in uses.taken.iter().chain(&uses.constants) {
                let Target::Procedure(id, 0) = lifter.destination(address) else { continue };
                let implementation = &mut component.procedures[id];
                if implementation.symbol.is_none() {
                    implementation.symbol = Some(Box::clone(&name));
                } else if !implementation.symbol.iter().chain(&implementation.aliases).any(|known| *known == name) {
                    implementation.aliases.push(Box::clone(&name));
                }
            }
        }
    }
}

/// Whether a resolver looks a symbol up, or calls something unknown, as glibc's do to ask the loader.
fn looks_elsewhere(image: &Image, resolver: &Outline) -> bool {
    let decoder = &mut *image.decoder(resolver.entry);
    let blocks = resolver.blocks.iter().filter(|_| image.work.spend(1).is_ok());
    blocks.filter_map(|block| last_instruction(decoder, resolver.block_span(block))).any(|last| {
        match last.reference.and_then(|to| image.import_called_at(to)) {
            Some(import) => matches!(&*import.name, "dlsym" | "dlvsym"),
            None => last.flow == Flow::IndirectCall,
        }
    })
}
