//! The data that translated code takes along.
//!
//! Code may reach any part of a section from an address in it, so sections are copied whole. A compiler may also fold
//! an index into an address, which then lies before or after its section, and perhaps in another. So sections that lie
//! close together are copied together, and keep their distances. Pointers to code and to imports are followed only in
//! the variables that are seen to be used; the others lead to a trap.

use indexmap::IndexSet;
use regraft_ir::{Address, Contents, Data, DataId, Id, Pointee, ProcedureId, Span, Target, Width};
use rustc_hash::FxHashSet;

use super::error::{LOADERS_TABLES, Reason};
use super::image::{Image, Referent};
use super::library::lists;

/// Sections that only the loader and the unwinder read.
const TABLES: &str = ".eh_frame* .gcc_except_table* .dyn* .got* .plt* .rel* .note* .gnu* .hash* .interp* \
    .init_array* .fini_array* segment*";
/// How far outside its section a folded address may lie.
const FURTHEST_OUTSIDE: u64 = 4096;
/// Joining sections writes out their zeros, so it stops at this size.
const LARGEST_JOINED: u64 = 256 << 20;

/// Sections that are copied together.
struct Region {
    name: Box<str>,
    span: Span,
    /// Each constant section, and each run of writable ones.
    parts: Vec<Span>,
    alignment: u64,
    is_code: bool,
}

impl Region {
    /// Where its copy starts, so that every section stays aligned.
    fn origin(&self) -> Address {
        Address(self.span.start.0 & !(self.alignment - 1))
    }

    fn pointers<'a>(&'a self, image: &'a Image<'_>) -> impl Iterator<Item = &'a (Address, Pointee)> {
        self.parts.iter().flat_map(|&part| pointers(part, image))
    }
}

fn distance(span: Span, address: Address) -> u64 {
    span.start.0.saturating_sub(address.0).max(address.0.saturating_add(1).saturating_sub(span.end.0))
}

#[derive(Default)]
pub struct Statics {
    /// All that could be copied.
    regions: Vec<Region>,
    /// The indexes of the regions that are copied, in the order of their data ids.
    copied: IndexSet<usize>,
    /// The starts of the variables that are used.
    used: FxHashSet<Address>,
    /// The slots in them that hold addresses.
    followed: FxHashSet<Address>,
    /// For probes: the data is left in the file, which is then the only piece of data.
    is_left: bool,
}

impl Statics {
    pub fn new(image: &Image<'_>) -> Self {
        let mut regions: Vec<Region> = Vec::new();
        for data in image.component.data.values().iter().filter(|data| !lists(TABLES, &data.name)) {
            let Contents::Original(span) = data.contents else { continue };
            let is_code = image.component.procedures.values().iter().any(|it| span.overlaps(it.span));
            let (name, alignment) = (data.name.clone(), 1 << span.start.0.trailing_zeros().min(12));
            let is_close = |last: Span| {
                distance(last, span.start) <= FURTHEST_OUTSIDE + 1 && span.end - last.start <= LARGEST_JOINED
            };
            let Some(last) = regions.last_mut().filter(|last| !is_code && !last.is_code && is_close(last.span)) else {
                regions.push(Region { name, span, parts: vec![span], alignment, is_code });
                continue;
            };
            (last.span.end, last.alignment) = (span.end.max(last.span.end), alignment.max(last.alignment));
            match last.parts.last_mut() {
                _ if image.is_constant(span.start) => last.parts.push(span),
                Some(part) if !image.is_constant(part.start) => part.end = last.span.end,
                _ => {
                    last.parts.push(span);
                    last.name = name;
                }
            }
        }
        Self { regions, is_left: image.probes.is_some(), ..Self::default() }
    }

    fn region(&self, address: Address) -> Result<usize, Reason> {
        let among_code = self.regions.iter().position(|it| it.is_code && it.span.contains(address));
        let is_near = |region: &Region| !region.is_code && distance(region.span, address) <= FURTHEST_OUTSIDE;
        match (among_code, self.regions.iter().position(is_near)) {
            (Some(index), _) => Ok(index),
            (None, Some(index)) if !self.regions[index + 1..].iter().any(is_near) => Ok(index),
            (None, Some(_)) => Err(Reason::Uses("an address that may belong to either of two sections")),
            (None, None) => Err(LOADERS_TABLES),
        }
    }

    /// The copy of some data that was [used](Self::note_use).
    pub fn target(&self, address: Address) -> Option<Target> {
        if self.is_left {
            return Some(Target::Data(DataId::new(0), address.0 as i32));
        }
        let region = self.region(address).ok()?;
        let offset = address.relative_to(self.regions[region].origin()) as i32;
        Some(Target::Data(DataId::new(self.copied.get_index_of(&region)?), offset))
    }

    pub fn count(&self) -> usize {
        self.copied.len() + usize::from(self.is_left)
    }

    /// Notes an address that code works out, and gives the procedures whose addresses are taken through it.
    pub fn note_use(&mut self, address: Address, image: &mut Image<'_>) -> Result<Vec<ProcedureId>, Reason> {
        let (mut pending, mut procedures) = (vec![address], Vec::new());
        while let Some(address) = pending.pop() {
            match image.referent(address)? {
                Referent::Procedure(id) => procedures.push(id),
                Referent::Label | Referent::Import(..) => {}
                Referent::Data if self.is_left => {}
                Referent::Data => {
                    let region = self.region(address)?;
                    self.copy(region, image);
                    let nearest = self.regions[region].parts.iter().min_by_key(|&&part| distance(part, address));
                    let extent = extent(address, *nearest.expect("a region has a section"), image);
                    if self.used.insert(extent.start) {
                        self.follow(extent, image, &mut pending)?;
                    }
                }
            }
        }
        Ok(procedures)
    }

    /// Copies a region, and those that it points into.
    fn copy(&mut self, region: usize, image: &Image<'_>) {
        if self.copied.insert(region) {
            for (_, pointee) in Vec::from_iter(self.regions[region].pointers(image).cloned()) {
                if let Pointee::Own(address) = pointee
                    && image.procedure_around(address).is_none()
                    && let Ok(other) = self.region(address)
                {
                    self.copy(other, image);
                }
            }
        }
    }

    fn follow(&mut self, extent: Span, image: &mut Image<'_>, pending: &mut Vec<Address>) -> Result<(), Reason> {
        for (slot, pointee) in pointers(extent, image).to_vec() {
            self.followed.insert(slot);
            match pointee {
                Pointee::Own(address) => pending.push(address),
                Pointee::Import { name, .. } => _ = image.import(&name),
                Pointee::Opaque(what) => return Err(Reason::Uses(what)),
            }
        }
        if !image.component.is_position_independent {
            for slot in (extent.start.align_up(8).0..extent.end.0).step_by(8) {
                let Some(word) = image.read(Address(slot), Width::W64) else { break };
                if image.is_ambiguous(word) && image.referent(Address(word)) != Ok(Referent::Label) {
                    return Err(Reason::Ambiguous(Address(word)));
                }
            }
        }
        Ok(())
    }

    /// The named variables that are used, with their copies.
    pub fn variables<'a>(&'a self, image: &'a Image<'_>) -> impl Iterator<Item = (Box<str>, Target, u64)> {
        let own = image.linkage.variables.iter().filter(|variable| !variable.is_import);
        let used = own.filter(|variable| self.used.contains(&variable.span.start));
        used.filter_map(|it| Some((it.name.clone(), self.target(it.span.start)?, it.span.size())))
    }

    /// Makes the copies. `code` gives the new target of a procedure or an import, or with `None`, that of the trap.
    pub fn finish(&self, image: &mut Image<'_>, code: impl Fn(Option<Referent>) -> Target) -> Vec<Data> {
        let copy = |&region: &usize| {
            let region = &self.regions[region];
            let (name, alignment, origin) = (region.name.clone(), region.alignment, region.origin());
            if region.parts.iter().all(|part| image.source.bytes(part.start).is_empty()) {
                return Data { name, contents: Contents::Zeroed(region.span.end - origin), alignment };
            }
            let (mut bytes, mut targets) = (vec![0; (region.span.end - origin) as usize], Vec::new());
            for part in &region.parts {
                let stored = image.source.bytes(part.start);
                let size = stored.len().min(part.size() as usize);
                bytes[(part.start - origin) as usize..][..size].copy_from_slice(&stored[..size]);
            }
            for (slot, pointee) in Vec::from_iter(region.pointers(image).cloned()) {
                let (offset, is_followed) = ((slot - origin) as usize, self.followed.contains(&slot));
                let Some(word) = bytes.get_mut(offset..offset + 8) else { continue };
                word.fill(0);
                let target = match pointee {
                    Pointee::Own(address) if is_followed || image.procedure_around(address).is_none() => {
                        match image.referent(address) {
                            Ok(Referent::Data) => self.target(address).unwrap_or_else(|| code(None)),
                            Ok(Referent::Label) => {
                                word.copy_from_slice(&image.label_value(address).to_le_bytes());
                                continue;
                            }
                            Ok(import @ Referent::Import(_, addend)) if is_followed => {
                                word.copy_from_slice(&addend.to_le_bytes());
                                code(Some(import))
                            }
                            referent => code(referent.ok().filter(|_| is_followed)),
                        }
                    }
                    Pointee::Import { name, addend } if is_followed => {
                        word.copy_from_slice(&addend.to_le_bytes());
                        code(Some(Referent::Import(image.import(&name), addend)))
                    }
                    _ => code(None),
                };
                targets.push((offset as u32, target));
            }
            let is_constant = targets.is_empty() && region.parts.iter().all(|part| image.is_constant(part.start));
            let contents =
                if is_constant { Contents::Constant(bytes) } else { Contents::Variable { bytes, pointers: targets } };
            Data { name, contents, alignment }
        };
        let whole = Data { name: "file".into(), contents: Contents::Original(Span::default()), alignment: 1 };
        self.copied.iter().map(copy).chain(self.is_left.then_some(whole)).collect()
    }
}

fn pointers<'a>(span: Span, image: &'a Image<'_>) -> &'a [(Address, Pointee)] {
    let all = &image.linkage.pointers;
    &all[all.partition_point(|&(slot, _)| slot < span.start)..all.partition_point(|&(slot, _)| slot < span.end)]
}

/// The variable at an address, or else all that lies between its named neighbours.
fn extent(address: Address, region: Span, image: &Image<'_>) -> Span {
    let (variables, address) = (&image.linkage.variables, address.clamp(region.start, region.end.offset(-1)));
    let after = variables.partition_point(|variable| variable.span.start <= address);
    match after.checked_sub(1).map(|index| variables[index].span) {
        Some(span) if span.contains(address) => span,
        before => Span::new(
            before.map_or(region.start, |span| span.end.max(region.start)),
            variables.get(after).map_or(region.end, |next| next.span.start.min(region.end)),
        ),
    }
}
