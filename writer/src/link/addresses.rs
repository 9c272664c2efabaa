//! The address of everything that new code can refer to.

use regraft_ir::{Address, Arena, Component, Contents, Data, DataId, Id, ProcedureId, Span, Target};
use smallvec::SmallVec;

use crate::entries::file::EntryJump;
use crate::lower::{Entry, Fragment};

pub struct Addresses<'a> {
    pub(super) component: &'a Component,
    pub(super) code: Span,
    /// Where each moved procedure's fragment starts.
    pub starts: Arena<ProcedureId, Address>,
    /// Empty for a procedure that stays.
    pub entries: Arena<ProcedureId, SmallVec<[Entry<Address>; 1]>>,
    /// The copies of each moved procedure's jump tables.
    pub(super) tables: Arena<ProcedureId, Vec<Address>>,
    pub data: Arena<DataId, Address>,
}

impl<'a> Addresses<'a> {
    /// Places the fragments in order. Added data has no address yet.
    pub(super) fn of_code(component: &'a Component, fragments: &[Fragment], start: Address) -> Self {
        let count = component.procedures.len();
        let original = |data: &Data| if let Contents::Original(span) = data.contents { span.start } else { Address(0) };
        let mut this = Self {
            component,
            code: Span::new(start, start),
            starts: Arena::filled(count, Address(0)),
            entries: Arena::filled(count, SmallVec::new()),
            tables: Arena::filled(count, Vec::new()),
            data: component.data.values().iter().map(original).collect(),
        };
        for Fragment { procedure, code, outline, .. } in fragments {
            let start = outline.placement.start(this.code.end);
            let place = |it: &Entry<u32>| Entry { block: start + it.block.into(), stub: start + it.stub.into() };
            this.starts[*procedure] = start;
            this.entries[*procedure] = outline.entries.iter().map(place).collect();
            this.code.end = start + code.len() as u64;
        }
        this
    }

    /// Where moved code calls a moved or added procedure.
    pub fn procedure(&self, id: ProcedureId) -> Address {
        self.entries[id][0].block
    }

    /// Where the jump from an old entry leads.
    pub(super) fn entry(&self, jump: &EntryJump) -> Entry<Address> {
        self.entries[jump.procedure][jump.entry as usize]
    }

    /// The address that a fragment means by a target. For a table, it is how far the copy is from the original.
    #[inline]
    pub(super) fn resolve(&self, fragment: &Fragment, target: Target) -> Option<Address> {
        match target {
            Target::Block(block) => {
                Some(self.starts[fragment.procedure] + (*fragment.labels.get(block.index())?).into())
            }
            Target::Table(table) => {
                let original = self.component.procedures[fragment.procedure].body().tables[table].address;
                Some(Address(self.tables[fragment.procedure][table.index()] - original))
            }
            _ => self.address(target),
        }
    }

    /// The address of a target that means the same in every procedure.
    #[inline]
    pub(super) fn address(&self, target: Target) -> Option<Address> {
        let diverted = &self.component.changes.diverted_imports;
        match target {
            Target::Procedure(id, entry) if !self.entries[id].is_empty() => {
                Some(self.entries[id].get(entry as usize)?.block)
            }
            Target::Data(id, offset) => Some(self.data[id].offset(offset.into())),
            Target::Import(id) if let Some(&(_, to)) = diverted.iter().find(|it| it.0 == id) => self.address(to),
            _ => self.component.original_address(target),
        }
    }
}
