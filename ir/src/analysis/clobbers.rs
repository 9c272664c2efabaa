//! The registers that a call may change, although the convention would let it change more.

use rustc_hash::FxHashSet;

use crate::{Component, Flow, RegisterSet, Target};

/// The search gives up after this many procedures.
const MOST_PROCEDURES: usize = 256;

/// General, vector and mask registers that the caller cannot count on.
#[derive(Clone, Copy, Debug)]
pub struct Clobbers {
    /// A compiler that looked at the callee must have taken these to change.
    pub certain: RegisterSet,
    /// The call changes no register outside these.
    pub possible: RegisterSet,
}

impl Clobbers {
    pub fn of(component: &Component, callee: Target) -> Self {
        let convention = component.convention();
        let general = component.architecture.general_registers().filter(|&register| Some(register) != convention.link);
        let all = (RegisterSet::of(&Vec::from_iter(general)) | RegisterSet::VECTORS | RegisterSet::MASKS)
            - RegisterSet::of(convention.preserved);
        let (mut seen, mut pending) = (FxHashSet::default(), vec![callee]);
        let (mut written, mut certain) = (RegisterSet::NONE, RegisterSet::NONE);
        while let Some(target) = pending.pop() {
            let body = match target {
                Target::Procedure(..) if seen.len() == MOST_PROCEDURES => {
                    return Self { certain: certain & all, possible: all };
                }
                Target::Procedure(id, _) if seen.insert(id) => component.procedures[id].body(),
                Target::Procedure(..) | Target::Block(_) => continue,
                _ => return Self { certain: all, possible: all },
            };
            for block in body.code_blocks() {
                let (flow, last) = (body.flow(block), body.terminator(block));
                for &id in body.instructions(block) {
                    let effects = body.instruction(id).effects.get();
                    // Compilers know that `vzeroupper` keeps the low halves.
                    let updated = effects.writes & effects.reads & RegisterSet::VECTORS;
                    written |= effects.writes;
                    certain |= if updated.iter().count() == 16 { effects.writes - updated } else { effects.writes };
                }
                if flow == Flow::IndirectCall || (body.jumps_anywhere(block) && body.entries.len() == 1) {
                    return Self { certain: all, possible: all };
                }
                pending.extend(last.filter(|_| flow == Flow::Call).and_then(|call| body.target(call)));
                body.for_each_edge(block, |edge| pending.extend((!body.is_unexpected(block, edge)).then_some(edge.to)));
            }
        }
        Self { certain: certain & all, possible: written & all }
    }
}
