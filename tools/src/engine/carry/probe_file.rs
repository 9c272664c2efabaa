//! A tool's executable, read as the source of its probes.

use std::cell::{OnceCell, RefCell};
use std::mem::offset_of;
use std::path::Path;
use std::rc::Rc;

use regraft_ir::{Address, Component, Contents, Flow, Id, ProcedureId, Source, Span, Target};
use regraft_reader::ReadOptions;
use rustc_hash::FxHashMap;

use super::extract::{Extract, extract};
use super::{PAGE, Refusal, references};
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::builtins::APPEND_EVENT;
use crate::in_target::descriptor::{self, Descriptor, MARGIN};

/// How long a chain of tail calls is followed.
const MOST_JUMPS: usize = 16;

pub struct Static {
    pub name: String,
    pub kind: u64,
    /// Its pages. The value starts a margin into them.
    pub span: Span,
    pub size: u64,
}

/// Data that is carried as a whole.
pub struct Region {
    pub name: &'static str,
    pub span: Span,
    /// The end of the bytes that the file holds. Zeros follow.
    pub filled: Address,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Static(usize),
    Region(usize),
}

pub struct ProbeFile {
    pub component: Component,
    /// The entry and the fingerprint of each routine, by name.
    pub routines: FxHashMap<String, (ProcedureId, u64)>,
    /// Sorted by name.
    pub statics: Vec<Static>,
    pub regions: Vec<Region>,
    extracts: RefCell<FxHashMap<ProcedureId, Result<Rc<Extract>, Refusal>>>,
    boundaries: OnceCell<Vec<Address>>,
}

impl ProbeFile {
    /// Reads a cross-built copy of the tool, or else the running one.
    pub fn read(copy: Option<&Path>) -> Result<Self> {
        let path = copy.unwrap_or(Path::new("/proc/self/exe"));
        let input = regraft_reader::read_file(path, &ReadOptions::default());
        let mut this = Self {
            component: input.map_err(|error| Error::wrap(ErrorKind::Read, error))?.component,
            routines: FxHashMap::default(),
            statics: Vec::new(),
            regions: Vec::new(),
            extracts: RefCell::default(),
            boundaries: OnceCell::new(),
        };
        let refused = |why| Error::new(ErrorKind::Probe, format!("cannot take probes from {}: {why}", path.display()));
        this.read_descriptors().map_err(refused)?;
        let (data, zeroed) = (this.section(".data"), this.section(".bss"));
        let variables = data.zip(zeroed).map(|(data, zeroed)| Region {
            name: ".data",
            span: Span::new(data.start, zeroed.end),
            filled: data.end,
        });
        let constant = |name| this.section(name).map(|span| Region { name, span, filled: span.end });
        this.regions =
            variables.into_iter().chain([".data.rel.ro", ".rodata", ".got"].into_iter().filter_map(constant)).collect();
        Ok(this)
    }

    fn read_descriptors(&mut self) -> Result<(), String> {
        let table = self.section(descriptor::SECTION).filter(|_| !self.component.procedures.is_empty());
        let table = table.ok_or("it is not a regraft tool, or has lost its section headers")?;
        if !self.component.is_position_independent {
            return Err("it is not position-independent".to_owned());
        }
        for start in (table.start.0..table.end.0).step_by(size_of::<Descriptor>()).map(Address) {
            let (kind, name, address, size) = self.descriptor(start).ok_or("its list of probes is damaged")?;
            if self.routines.contains_key(&name) || self.statics.iter().any(|other| other.name == name) {
                return Err(format!("it has two probes or statics named {name}"));
            }
            if kind == descriptor::ROUTINE {
                let procedure = self.procedure_at(address).ok_or_else(|| format!("{name} is not a procedure"))?;
                self.routines.insert(name, (procedure, size));
            } else if size < 1 << 30 {
                let span = Span::sized(address, (size + 2 * MARGIN).next_multiple_of(PAGE));
                self.statics
                    .insert(self.statics.partition_point(|it| it.name < name), Static { name, kind, span, size });
            } else {
                return Err(format!("{name} takes 1 GiB or more"));
            }
        }
        Ok(())
    }

    fn descriptor(&self, start: Address) -> Option<(u64, String, Address, u64)> {
        let word = |offset: usize| Some(u64::from_le_bytes(*self.source().bytes(start + offset as u64).first_chunk()?));
        let pointer = |offset: usize| self.pointer(start + offset as u64);
        let name = self.source().bytes(pointer(offset_of!(Descriptor, name))?);
        let name =
            String::from_utf8_lossy(name.get(..word(offset_of!(Descriptor, name_length))? as usize)?).into_owned();
        let address = pointer(offset_of!(Descriptor, address))?;
        Some((word(offset_of!(Descriptor, kind))?, name, address, word(offset_of!(Descriptor, size))?))
    }

    pub fn source(&self) -> &dyn Source {
        self.component.procedures.values()[0].source().expect("a procedure that was read has a source")
    }

    pub fn section(&self, name: &str) -> Option<Span> {
        let data = self.component.data.values().iter().find(|data| &*data.name == name)?;
        if let Contents::Original(span) = data.contents { Some(span) } else { None }
    }

    pub fn pointer(&self, slot: Address) -> Option<Address> {
        Some(self.source().pointers(Span::sized(slot, 1)).first()?.1)
    }

    pub fn procedure_at(&self, entry: Address) -> Option<ProcedureId> {
        let procedures = self.component.procedures.values();
        procedures.binary_search_by_key(&entry, |procedure| procedure.span.start).ok().map(ProcedureId::new)
    }

    /// Whether any of its code can record an event.
    pub fn may_emit(&self) -> bool {
        let Some(&(logger, _)) = self.routines.get(APPEND_EVENT) else { return false };
        let procedures = &self.component.procedures;
        let pointers = self.source().pointers(self.component.image());
        // One pointer is its descriptor's. Another is the linker's, for calls.
        pointers.iter().filter(|&&(_, value)| value == procedures[logger].span.start).count() > 1
            || procedures.values().iter().flat_map(|caller| &caller.links).any(|link| link.procedure == logger)
    }

    /// What an address belongs to. The address just past a region does too.
    pub fn owner(&self, address: Address) -> Option<Owner> {
        let region = |holds: &dyn Fn(Span) -> bool| self.regions.iter().position(|region| holds(region.span));
        let region = || region(&|span| span.contains(address)).or_else(|| region(&|span| span.end == address));
        let own = self.statics.iter().position(|it| it.span.contains(address));
        own.map(Owner::Static).or_else(|| region().map(Owner::Region))
    }

    /// An address of some data in a page.
    pub fn data_in_page(&self, page: Address) -> Option<Address> {
        let region = self.regions.iter().find(|region| region.span.overlaps(Span::sized(page, PAGE)))?;
        Some(region.span.start.max(page))
    }

    /// The stored pointers from an address up to the next one that anything refers to: those of one object, unless
    /// something refers to its middle.
    pub fn pointers_of_object(&self, address: Address) -> Vec<Address> {
        let Some(Owner::Region(region)) = self.owner(address) else { return Vec::new() };
        let (source, rest) = (self.source(), Span::new(address, self.regions[region].filled));
        if self.regions[region].name == ".rodata" || rest.is_empty() {
            return Vec::new();
        }
        let boundaries = self.boundaries.get_or_init(|| references::all(self));
        let next = boundaries.get(boundaries.partition_point(|&other| other <= address));
        let end = next.map_or(rest.end, |&end| end.min(rest.end));
        source.pointers(Span::new(address, end)).into_iter().map(|(_, value)| value).collect()
    }

    /// Whether a procedure has no way back to its caller, which is how a panic is known without symbols.
    pub fn never_returns(&self, id: ProcedureId) -> bool {
        self.never_returns_within(id, MOST_JUMPS)
    }

    fn never_returns_within(&self, id: ProcedureId, jumps: usize) -> bool {
        let body = self.component.procedures[id].body();
        body.code_blocks().all(|block| {
            let (flow, mut stays) = (body.flow(block), true);
            body.for_each_edge(block, |edge| {
                stays &= match edge.to {
                    Target::Block(_) => true,
                    _ if flow.is_call() || flow == Flow::Trap => true,
                    Target::Procedure(other, _) => jumps != 0 && self.never_returns_within(other, jumps - 1),
                    _ => false,
                }
            });
            stays && flow != Flow::Return && !(body.jumps_anywhere(block) && body.entries.len() == 1)
        })
    }

    pub fn extract(&self, id: ProcedureId) -> Result<Rc<Extract>, Refusal> {
        self.extracts.borrow_mut().entry(id).or_insert_with(|| extract(self, id).map(Rc::new)).clone()
    }
}
