//! Adding a translation to a component of its instruction set.

use regraft_ir::{Address, Component, Contents, DataId, Id, ProcedureId, Target};

use super::{TranslateError, Translation};

/// What stands for one of a translation's imports.
#[derive(Clone, Copy, Debug)]
pub enum Binding {
    At(Target),
    /// A word that holds its address.
    Slot(Target),
}

impl Translation {
    /// Takes a binding for each import, and gives the new ids of the entries. A failure changes nothing.
    /// `carried` says where data that was left in the source's file is now.
    pub fn add_to(
        self,
        component: &mut Component,
        bindings: &[Binding],
        carried: Option<&dyn Fn(Address) -> Target>,
    ) -> Result<Vec<ProcedureId>, TranslateError> {
        let (first_procedure, first_data) = (component.procedures.len(), component.data.len());
        let first_slot = self.component.data.len() - bindings.len();
        let renumbered = |id: ProcedureId| ProcedureId::new(first_procedure + id.index());
        let moved = |target| match target {
            Target::Procedure(id, entry) => Target::Procedure(renumbered(id), entry),
            Target::Data(id, address) if let (0, Some(carried)) = (id.index(), carried) => {
                carried(Address(address as u64))
            }
            Target::Data(id, offset) => match id.index().checked_sub(first_slot).map(|import| bindings[import]) {
                Some(Binding::Slot(slot)) => slot,
                _ => Target::Data(DataId::new(first_data + id.index()), offset),
            },
            other => other,
        };

        let Component { mut procedures, mut data, imports, .. } = self.component;
        for (index, data) in data.values_mut().iter_mut().enumerate() {
            if let Contents::Original(_) = data.contents {
                data.contents = Contents::Zeroed(0);
            }
            let Contents::Variable { bytes, pointers } = &mut data.contents else { continue };
            for (offset, target) in std::mem::take(pointers) {
                let Target::Import(import) = target else {
                    pointers.push((offset, moved(target)));
                    continue;
                };
                match bindings[import.index()] {
                    Binding::Slot(_) if index >= first_slot => {}
                    Binding::At(place) if bytes[offset as usize..][..8] == [0; 8] => pointers.push((offset, place)),
                    _ => return Err(TranslateError::PointerToImport(imports[import].name.to_string())),
                }
            }
        }
        for procedure in procedures.values_mut() {
            let body = procedure.edit().expect("an added procedure has no obstacle");
            for id in body.layout.iter().flat_map(|&block| body.instructions(block)).copied().collect::<Vec<_>>() {
                if let Some(target) = body.target(id) {
                    body.retarget(id, moved(target));
                }
            }
        }
        procedures.into_values().for_each(|procedure| _ = component.procedures.push(procedure));
        data.into_values().for_each(|data| _ = component.data.push(data));
        Ok(self.entries.into_iter().map(renumbered).collect())
    }
}
