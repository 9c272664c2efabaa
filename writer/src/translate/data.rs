//! The data that translated code takes along.
//!
//! Code may reach any part of a section from an address in it, so sections are copied whole. Their pointers to code
//! and to imports are followed only in the variables that are seen to be used; the others lead to a trap.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use regraft_ir::{Address, Contents, Data, DataId, Id, Pointee, ProcedureId, Span, Target, Width};

use super::error::{LOADERS_TABLES, Reason};
use super::image::{Image, Referent};
use super::library::lists;

/// Sections that only the loader and the unwinder read.
const TABLES: &str = ".eh_frame* .gcc_except_table* .dyn* .got* .plt* .rel* .note* .gnu* .hash* .interp* \
    .init_array* .fini_array* segment*";
/// A compiler may fold an index into an address, and so name a place this far outside its section.
const FURTHEST_OUTSIDE: u64 = 4096;
/// Writable sections stay together, unless that writes out more zeros than this.
const LARGEST_JOINED: u64 = 1 << 20;

#[derive(Default)]
pub struct Statics {
    /// The runs of the file that could be copied, with their names.
    regions: Vec<(Box<str>, Span)>,
    /// The indexes of the regions that are copied, in the order of their data ids.
    copied: IndexSet<usize>,
    /// The starts of the variables that are used.
    used: BTreeSet<Address>,
    /// The slots in them that hold addresses.
    followed: BTreeSet<Address>,
    /// For probes: the data is left in the file, which is then the only piece of data.
    is_left: bool,
}

impl Statics {
    pub fn new(image: &Image<'_>) -> Self {
        let mut regions: Vec<(Box<str>, Span)> = Vec::new();
        for data in image.component.data.values().iter().filter(|data| !lists(TABLES, &data.name)) {
            let Contents::Original(span) = data.contents else { continue };
            let are_writable = |last: Span| !image.is_constant(last.start) && !image.is_constant(span.start);
            match regions.last_mut() {
                Some((_, last)) if are_writable(*last) && span.end - last.end <= LARGEST_JOINED => last.end = span.end,
                _ => regions.push((data.name.clone(), span)),
            }
        }
        Self { regions, is_left: image.probes.is_some(), ..Self::default() }
    }

    fn region(&self, address: Address) -> Option<usize> {
        let distance = |span: Span| {
            span.start.0.saturating_sub(address.0).max((address.0.saturating_add(1)).saturating_sub(span.end.0))
        };
        let nearest = (0..self.regions.len()).min_by_key(|&index| distance(self.regions[index].1))?;
        (distance(self.regions[nearest].1) <= FURTHEST_OUTSIDE).then_some(nearest)
    }

    /// The copy of some data that was [used](Self::note_use).
    pub fn target(&self, address: Address) -> Option<Target> {
        if self.is_left {
            return Some(Target::Data(DataId::new(0), address.0 as i32));
        }
        let region = self.region(address)?;
        let offset = address.relative_to(self.regions[region].1.start) as i32;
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
                    let region = self.region(address).ok_or(LOADERS_TABLES)?;
                    self.copy(region, image);
                    let extent = extent(address, self.regions[region].1, image);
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
            for (_, pointee) in pointers(self.regions[region].1, image) {
                if let &Pointee::Own(address) = pointee
                    && image.procedure_around(address).is_none()
                    && let Some(other) = self.region(address)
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
            let (name, span) = self.regions[region].clone();
            let (stored, size) = (image.source.bytes(span.start), span.size() as usize);
            let alignment = 1 << span.start.0.trailing_zeros().min(12);
            if stored.is_empty() {
                return Data { name, contents: Contents::Zeroed(span.size()), alignment };
            }
            let mut bytes = stored[..size.min(stored.len())].to_vec();
            bytes.resize(size, 0);
            let mut targets = Vec::new();
            for (slot, pointee) in pointers(span, image).to_vec() {
                let (offset, is_followed) = ((slot - span.start) as usize, self.followed.contains(&slot));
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
            let is_constant = targets.is_empty() && image.is_constant(span.start);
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
