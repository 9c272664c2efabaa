//! Reading the components of a process, with their code as it is in memory.

use std::rc::Rc;

use regraft_injector::Mapping;
use regraft_injector::requests::{Examine, Examined, FamilyId, ListUnloaded, ReadMemory, Region, State};
use regraft_ir::stored::patch::{self, ATOMIC_SIZE, Patch, Stage};
use regraft_ir::{Address, Architecture, Component, Obstacle, Span};
use regraft_reader::{FileBytes, Input, ReadOptions};

use super::{LoadedComponent, Process, ProcessAddress};
use crate::engine::Member;
use crate::error::{Error, ErrorKind, Result, ensure};

/// A process as it was at one moment.
#[derive(Clone)]
pub(crate) struct Examination {
    pub process: Process,
    pub mappings: Vec<Mapping>,
    /// In the order of look-up, without the vDSO.
    pub components: Vec<LoadedComponent>,
    /// Each with its record, if that is whole.
    pub patches: Vec<(Region, Option<Patch>)>,
    /// Where those start whose components have been unloaded, and whose they are.
    pub unloaded: Vec<(ProcessAddress, FamilyId)>,
    is_main_known: bool,
    changed_code: Vec<(ProcessAddress, u64)>,
    /// Why no patch could be applied now.
    pub other_tracer: Option<regraft_injector::Error>,
}

impl Examination {
    pub fn of(process: &Process) -> Result<Self> {
        let Examined { mappings, components, patches, changed_code, other_tracer } =
            process.ask("read", Examine { process: process.id() })?;
        let mut components = LoadedComponent::in_order(components);
        components.retain(|component| !component.is_vdso());
        let is_patched = patches.iter().any(|(region, _)| region.state == State::Applied);
        let unloaded =
            if is_patched { process.ask("read", ListUnloaded { process: process.id() })? } else { Vec::new() };
        let patches =
            patches.into_iter().map(|(region, record)| (region, record.and_then(|record| Patch::decode(&record))));
        Ok(Self {
            process: process.clone(),
            is_main_known: components.first().is_some_and(LoadedComponent::is_main),
            mappings,
            components,
            patches: patches.collect(),
            unloaded,
            changed_code,
            other_tracer,
        })
    }

    /// The components as a program's members.
    pub fn members(self: &Rc<Self>, options: &ReadOptions) -> Result<Vec<Member>> {
        ensure!(!self.components.is_empty(), Read, "cannot read {}: it is not a 64-bit ELF program", self.process);
        self.check_main_is_known()?;
        let member = |(index, component): (usize, &LoadedComponent)| {
            let (this, options) = (Rc::clone(self), options.clone());
            let read = move || this.read(&this.components[index], &options);
            Member::loaded(component.path().to_owned(), index == 0, read)
        };
        Ok(self.components.iter().enumerate().map(member).collect())
    }

    /// A library must never stand in for the program.
    pub fn check_main_is_known(&self) -> Result<()> {
        ensure!(self.is_main_known, Read, "cannot read {}: its program is not mapped from a file", self.process);
        Ok(())
    }

    /// The patterns of `--component` that match one of its components, and those that do not.
    pub fn sort_patterns(&self, patterns: &[String]) -> (Vec<String>, Vec<String>) {
        patterns.iter().cloned().partition(|pattern| self.components.iter().any(|it| it.matches(pattern)))
    }

    /// The patches that are in a component now. One that was unloaded may have left a record behind.
    pub fn patches_in<'a>(&'a self, component: &'a LoadedComponent) -> impl Iterator<Item = &'a Patch> {
        // Changes are not seen in code that has been moved to anonymous memory.
        let is_anonymous = |it: &Mapping| it.protection.execute && it.inode == 0;
        let mut own = self.mappings.iter().filter(|it| (component.base()..component.0.end).contains(&it.start));
        let is_changed = self.changes_in(component).next().is_some() || own.any(is_anonymous);
        self.applied_to(component).filter(move |_| is_changed)
    }

    /// Like [`patches_in`](Self::patches_in), but one that changes only data counts too.
    pub fn has_patch_in(&self, component: &LoadedComponent) -> bool {
        self.applied_to(component).next().is_some()
    }

    pub fn is_program_unpatched(&self) -> bool {
        self.components.first().is_none_or(|program| !self.has_patch_in(program))
    }

    /// Whether it has the loader of glibc 2.35 or later, through which unwinders are told of new code.
    pub fn has_helpful_loader(&self) -> bool {
        let find = |components: &[LoadedComponent]| components.iter().find(|it| it.is_loader()).cloned();
        // The list may have been cut down to new libraries, but asking again takes a round trip.
        let loader = find(&self.components).or_else(|| find(&self.process.components().ok()?));
        // A loader with this name is of glibc 2.34 or later, and only an export tells 2.34 apart. Its file may have to
        // cross a link, so it is read only if the process has an unwinder.
        let has_unwinder = self.components.iter().any(|it| it.name().starts_with("libgcc_s"));
        loader.is_some_and(|loader| {
            (loader.name().starts_with("ld-linux") && !has_unwinder)
                || self.process.export_of(&loader, "__rseq_offset").is_ok()
        })
    }

    fn applied_to<'a>(&'a self, component: &'a LoadedComponent) -> impl Iterator<Item = &'a Patch> {
        let is_in =
            |region: &Region| region.state == State::Applied && self.unloaded.iter().all(|it| it.0 != region.start);
        let applied = self.patches.iter().filter(move |(region, _)| is_in(region));
        // A gate has the addresses of the process, and no hook.
        applied
            .filter_map(|(_, patch)| patch.as_ref())
            .filter(|patch| patch.bias == component.0.bias && patch.hook.0 != 0)
    }

    fn changes_in(&self, component: &LoadedComponent) -> impl Iterator<Item = (ProcessAddress, u64)> {
        let range = component.base()..component.0.end;
        self.changed_code.iter().copied().filter(move |(address, _)| range.contains(address))
    }

    /// A component's file with the code that is in memory, less our patches and others' breakpoints; and where those
    /// breakpoints are.
    pub fn code_of(&self, component: &LoadedComponent) -> Result<(FileBytes, Vec<Address>)> {
        let (file, bias) = (self.process.file_of(component)?, component.0.bias);
        // A mapping's own offset may be one of another file, to which the program has moved its code.
        let segments = regraft_reader::segments_in_file(&file);
        let file_offset = |address: ProcessAddress| {
            let own = Mapping::at(&self.mappings, address).filter(|it| it.has_file_of(&component.0.first));
            let address_in_file = address.in_file(bias);
            let stated = || {
                let &(span, offset) = segments.iter().find(|(span, _)| span.contains(address_in_file))?;
                Some(offset.wrapping_add(address_in_file - span.start))
            };
            own.map(|it| it.offset.wrapping_add(address - it.start)).or_else(stated).map(|offset| offset as usize)
        };
        let in_file = |address| {
            let rest = file.get(file_offset(address)?..)?;
            Some(&rest[..rest.len().min(ATOMIC_SIZE as usize)])
        };
        let differs = |&(address, digest): &(ProcessAddress, u64)| {
            in_file(address).is_some_and(|old| patch::digest(old) != digest)
        };
        let differing: Vec<_> = self.changes_in(component).filter(differs).map(|(address, _)| address).collect();
        let ours: Vec<_> = self.patches_in(component).collect();

        if differing.is_empty() && ours.is_empty() {
            return Ok((file.clone(), Vec::new()));
        }
        let (mut new, mut breakpoints) = (file.to_vec(), Vec::new());
        let mut put = |address, piece: &[u8]| {
            let place = file_offset(address).and_then(|offset| new.get_mut(offset..));
            place.into_iter().flatten().zip(piece).for_each(|(byte, value)| *byte = *value);
        };
        let process = &self.process;
        let requests =
            differing.iter().map(|&address| ReadMemory { process: process.id(), address, size: ATOMIC_SIZE });
        for (&address, piece) in differing.iter().zip(process.system().injector().ask_all(requests)) {
            let mut piece = piece.map_err(|it| Error::of_injector(it).during(format_args!("cannot read {process}")))?;
            let original = in_file(address).unwrap_or_default();
            let found = lift_breakpoints(process.opened().isa, original, &mut piece);
            breakpoints.extend(found.into_iter().map(|offset| (address + offset as u64).in_file(bias)));
            put(address, &piece);
        }
        for edit in ours.iter().flat_map(|patch| &patch.edits).filter(|edit| edit.stage != Stage::Data) {
            put(ProcessAddress::of(edit.address, bias), &edit.old);
        }
        Ok((new.into(), breakpoints))
    }

    pub fn read(&self, component: &LoadedComponent, options: &ReadOptions) -> Result<Input> {
        let (bytes, breakpoints) = self.code_of(component)?;
        let mut input = regraft_reader::read_bytes(component.path(), bytes, options)
            .map_err(|error| Error::wrap(ErrorKind::Read, error))?;
        input.warnings.iter().for_each(|warning| log::warn!("{}: {warning}", component.path().display()));
        breakpoints.into_iter().for_each(|at| obstruct(&mut input.component, at, Obstacle::Breakpoint(at)));
        for patch in self.patches_in(component) {
            let places = patch.moves.iter().map(|it| it.old.start).chain(patch.edits.iter().map(|it| it.address));
            places.for_each(|address| obstruct(&mut input.component, address, Obstacle::AlreadyPatched));
        }
        regraft_writer::reserve_look_up(&mut input.component);
        Ok(input)
    }
}

/// Puts the file's bytes back under each breakpoint, and gives their offsets. Whoever set one knows it by its address.
fn lift_breakpoints(architecture: Architecture, file: &[u8], memory: &mut [u8]) -> Vec<usize> {
    let size = architecture.instruction_alignment() as usize;
    let is_breakpoint = |bytes: &[u8]| match architecture {
        Architecture::X86_64 => bytes == [0xcc],
        Architecture::Aarch64 => matches!(*bytes, [low, _, high, 0xd4] if low & 0x1f == 0 && high >> 5 == 1),
    };
    let is_same = |memory: &[u8], offset: usize| file.get(offset) == memory.get(offset);
    let mut found = Vec::new();
    for offset in (0..file.len().min(memory.len()) / size).map(|index| index * size) {
        let place = offset..offset + size;
        // Among other changes, the byte is more likely part of a new instruction.
        let is_alone = size > 1 || (is_same(memory, offset.wrapping_sub(1)) && is_same(memory, offset + 1));
        if is_breakpoint(&memory[place.clone()]) && memory[place.clone()] != file[place.clone()] && is_alone {
            memory[place.clone()].copy_from_slice(&file[place]);
            found.push(offset);
        }
    }
    found
}

fn obstruct(component: &mut Component, address: Address, obstacle: Obstacle) {
    let procedures = component.procedures.values_mut();
    if let Some(index) = Span::search(procedures, address, |procedure| procedure.span) {
        procedures[index].obstacle.get_or_insert(obstacle);
    }
}
