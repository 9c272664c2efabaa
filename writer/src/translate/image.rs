//! The file that is translated from: what its addresses are, and what its procedures may change.

use indexmap::IndexSet;
use regraft_ir::{
    Address, Component, Convention, Flow, Id, Linkage, Pointee, ProcedureId, Register, RegisterSet, Source, Span,
    Target, Width,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::error::Reason;
use super::graph::{Call, Callee};
use super::returns::Returns;
use super::{ProbeRules, convention};
use crate::codegen::isa::{self, Isa};

/// What an address of the file refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Referent {
    Procedure(ProcedureId),
    /// A place within a procedure.
    Label,
    /// An import, and an offset from it.
    Import(usize, i64),
    Data,
}

pub struct Image<'a> {
    pub component: &'a Component,
    pub source: &'a dyn Source,
    pub isa: &'static Isa,
    pub convention: &'static Convention,
    pub linkage: Linkage,
    /// The names that the translated code leaves to the linker.
    pub imports: IndexSet<Box<str>>,
    pub probes: Option<&'a ProbeRules>,
    requested: FxHashSet<ProcedureId>,
    called: FxHashSet<ProcedureId>,
    stubs: FxHashMap<Address, Address>,
    clobbers: FxHashMap<ProcedureId, RegisterSet>,
    pub returns: Returns,
}

impl<'a> Image<'a> {
    pub fn new(component: &'a Component, source: &'a dyn Source, request: &'a super::Request) -> Option<Self> {
        let links = component.procedures.values().iter().flat_map(|procedure| &procedure.links);
        Some(Self {
            component,
            source,
            isa: isa::of(component.architecture),
            convention: component.architecture.convention(),
            linkage: source.linkage()?,
            imports: IndexSet::new(),
            probes: request.probes.as_ref(),
            requested: request.procedures.iter().copied().collect(),
            called: links.filter(|link| link.is_call && link.entry == 0).map(|link| link.procedure).collect(),
            stubs: component.imports.values().iter().filter_map(|import| Some((import.stub?, import.slot))).collect(),
            clobbers: FxHashMap::default(),
            returns: Returns::default(),
        })
    }

    /// Whether a jump to it is a tail call, rather than a jump to another part of the same function.
    pub fn is_function(&self, id: ProcedureId) -> bool {
        let procedure = &self.component.procedures[id];
        let is_cold = procedure.symbol.as_ref().is_some_and(|symbol| symbol.contains(".cold"));
        self.is_cut(id) || self.called.contains(&id) || (procedure.has_unknown_callers() && !is_cold)
    }

    /// Whether it becomes an import instead of being translated. See [`ProbeRules::cuts`].
    pub fn is_cut(&self, id: ProcedureId) -> bool {
        self.probes.is_some() && !self.requested.contains(&id)
    }

    fn procedure(&mut self, id: ProcedureId) -> Referent {
        match self.probes.filter(|_| self.is_cut(id)) {
            Some(rules) => Referent::Import(self.import(rules.cuts.get(&id).unwrap_or(&rules.other_cuts)), 0),
            None => Referent::Procedure(id),
        }
    }

    /// What an imported name stands for: a procedure that takes its place, or else an import of the translation.
    pub fn imported(&mut self, name: &str, offset: i64) -> Referent {
        match self.probes.and_then(|rules| rules.stand_ins.get(name)) {
            Some(&id) => self.procedure(id),
            None => Referent::Import(self.import(name), offset),
        }
    }

    pub fn import(&mut self, name: &str) -> usize {
        self.imports.get_index_of(name).unwrap_or_else(|| self.imports.insert_full(name.into()).0)
    }

    pub fn pointee(&self, slot: Address) -> Option<&Pointee> {
        let pointers = &self.linkage.pointers;
        pointers.binary_search_by_key(&slot, |&(slot, _)| slot).ok().map(|index| &pointers[index].1)
    }

    pub fn is_constant(&self, address: Address) -> bool {
        Span::search(&self.linkage.writable, address, |&span| span).is_none()
    }

    pub fn read(&self, address: Address, width: Width) -> Option<u64> {
        let bytes = self.source.bytes(address).get(..width.bytes() as usize)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn section_name(&self, address: Address) -> Option<&str> {
        let Target::Data(id, _) = self.component.original_target(address)? else { return None };
        Some(&self.component.data[id].name)
    }

    /// Whether a plain number could be an address of the file.
    pub fn is_ambiguous(&self, number: u64) -> bool {
        !self.component.is_position_independent && self.component.original_target(Address(number)).is_some()
    }

    /// The number that translated code uses as a label's address. Only jumps read it, and no real address equals it.
    pub fn label_value(&self, label: Address) -> i64 {
        label.0 as i64 | i64::from(self.component.is_position_independent) << 62
    }

    pub fn procedure_around(&self, address: Address) -> Option<ProcedureId> {
        let procedures = self.component.procedures.values();
        let after =
            procedures.partition_point(|procedure| !procedure.span.is_empty() && procedure.span.start <= address);
        after.checked_sub(1).filter(|&index| procedures[index].span.contains(address)).map(ProcedureId::new)
    }

    pub fn referent(&mut self, address: Address) -> Result<Referent, Reason> {
        if let Some(id) = self.procedure_around(address) {
            let procedure = &self.component.procedures[id];
            if procedure.entries.first().is_some_and(|entry| entry.address == address) {
                return Ok(self.procedure(id));
            }
            let code = procedure.body().blocks.values().iter().filter(|block| block.is_code());
            let mut spans = code.filter_map(|block| Some(Span::sized(block.address()?, block.size().into())));
            if spans.any(|span| span.contains(address)) {
                return Ok(Referent::Label);
            }
        }
        if let Some(&slot) = self.stubs.get(&address) {
            return match self.pointee(slot).cloned() {
                Some(Pointee::Own(address)) if !self.stubs.contains_key(&address) => self.referent(address),
                Some(Pointee::Import { name, addend }) => Ok(self.imported(&name, addend)),
                Some(Pointee::Opaque(what)) => Err(Reason::Uses(what)),
                _ => Err(Reason::Uses("a procedure that is chosen when the program starts")),
            };
        }
        let variable = Span::search(&self.linkage.variables, address, |variable| variable.span);
        Ok(match variable.map(|index| self.linkage.variables[index].clone()) {
            Some(copy) if copy.is_import => {
                Referent::Import(self.import(&copy.name), address.relative_to(copy.span.start))
            }
            _ => Referent::Data,
        })
    }

    pub fn callee_at(&mut self, address: Address) -> Result<Callee, Reason> {
        match self.referent(address)? {
            Referent::Procedure(id) => Ok(Callee::Own(id)),
            Referent::Import(import, 0) => Ok(Callee::Import(import)),
            Referent::Import(..) | Referent::Label | Referent::Data => Err(Reason::UnknownCode),
        }
    }

    /// A direct call, or one through a pointer.
    pub fn call(&mut self, target: Option<Target>, is_tail: bool) -> Result<Call, Reason> {
        let callee = match target {
            Some(target) => self.callee_at(self.component.original_address(target).ok_or(Reason::UnknownCode)?)?,
            None => Callee::Pointer,
        };
        let clobbers = match (target, callee) {
            (Some(Target::Procedure(..)), Callee::Own(id)) => self.clobbers(id),
            _ => convention::clobbered(self.component.architecture),
        };
        Ok(Call { callee, clobbers, is_tail, ..Call::default() })
    }

    /// What a procedure really changes. Its callers may keep values in the other scratch registers.
    fn clobbers(&mut self, id: ProcedureId) -> RegisterSet {
        let all = convention::clobbered(self.component.architecture);
        *self.clobbers.entry(id).or_insert_with(|| {
            let (mut written, mut seen, mut next) = (RegisterSet::FLAGS, IndexSet::from([id]), 0);
            while let Some(&id) = seen.get_index(next) {
                let procedure = &self.component.procedures[id];
                let body = procedure.body();
                for block in body.code_blocks() {
                    body.instructions(block).iter().for_each(|&id| written |= body.instruction(id).effects.writes);
                    let target = body.terminator(block).and_then(|last| body.target(last));
                    let jumps_out = body.jumps_anywhere(block) && procedure.entries.len() <= 1;
                    if matches!(target, Some(Target::Import(_))) || body.flow(block) == Flow::IndirectCall || jumps_out
                    {
                        return all;
                    }
                    if body.jumps_anywhere(block) {
                        written |= convention::results(body.architecture);
                    }
                }
                seen.extend(procedure.links.iter().map(|link| link.procedure));
                next += 1;
            }
            for vector in (written & RegisterSet::VECTORS).iter() {
                for number in [vector.number(), vector.number() | self.isa.wide_halves] {
                    written |= RegisterSet::of(&[Register::vector(number), Register::upper_half(number)]);
                }
            }
            written & all
        })
    }
}
