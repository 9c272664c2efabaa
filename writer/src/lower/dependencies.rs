//! Keeping a procedure's [`AddressDependency`]s. Each has a label, after those of the blocks, at the place that it
//! depends on.

use regraft_ir::{AddressDependency, BlockId, Body, Form, Id, InstructionId, Target};
use rustc_hash::FxHashMap;

use super::Lowerer;
use crate::assembler::Label;
use crate::error::Unencodable;

#[derive(Clone, Copy)]
enum Role {
    /// It computes the label's address.
    TakesAddress(Label),
    /// It is a call that returns to the label.
    Calls(Label),
    /// It signs the return address with the label's.
    Signs(Label),
    ExtendsStack,
}

#[derive(Default)]
pub(super) struct Dependencies {
    roles: FxHashMap<InstructionId, Role>,
    /// Whether the code reads a return address again after the return.
    pub reads_below_stack: bool,
}

impl Dependencies {
    pub fn new(body: &Body) -> Self {
        let mut this = Self::default();
        for (&dependency, label) in body.address_dependencies.iter().zip((body.blocks.len() as u32..).map(Label)) {
            let (user, place, role) = match dependency {
                AddressDependency::ReturnAddress { user, call } => (Some(user), call, Role::Calls(label)),
                AddressDependency::Signature { user, signer } => (Some(user), signer, Role::Signs(label)),
                AddressDependency::StackExtension(call) => (None, call, Role::ExtendsStack),
                // The table of USDT notes follows it through the map of instructions.
                AddressDependency::ProbePoint(_) => continue,
            };
            // Several users may share one place.
            if let Role::Calls(label) | Role::Signs(label) = *this.roles.entry(place).or_insert(role) {
                this.roles.extend(user.map(|user| (user, Role::TakesAddress(label))));
            }
            this.reads_below_stack |= matches!(dependency, AddressDependency::ReturnAddress { .. });
        }
        this
    }
}

impl Lowerer<'_> {
    /// Does what must come before an instruction, and says whether it has lowered that too.
    #[cold]
    pub(super) fn begin_dependent(&mut self, id: InstructionId) -> Result<bool, Unencodable> {
        // A tool that replaces an instruction says what it does.
        let (Some(&role), Form::Lifted { .. }) = (self.dependencies.roles.get(&id), self.body.form(id)) else {
            return Ok(false);
        };
        let bytes = self.bytes(id);
        match role {
            // In a running process, calls leave their old return addresses.
            Role::TakesAddress(_) if self.recorder.is_some() => return Ok(false),
            Role::TakesAddress(label) => {
                let place = Target::Block(BlockId::new(label.0 as usize));
                self.machine.restate(&mut self.code, bytes, place).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))?;
            }
            Role::Signs(label) => {
                let (prefix, signer) = bytes.split_at(self.body.architecture.instruction_alignment() as usize);
                self.code.put(prefix);
                self.code.bind(label);
                self.code.put(signer);
            }
            Role::Calls(_) | Role::ExtendsStack => return Ok(false),
        }
        Ok(true)
    }

    /// Does what must come right after an instruction.
    #[cold]
    pub(super) fn end_dependent(&mut self, id: InstructionId) {
        match self.dependencies.roles.get(&id) {
            Some(&Role::Calls(label)) => self.code.bind(label),
            Some(Role::ExtendsStack) => {
                let old = self.old_bytes(self.body.original_bytes(id).unwrap_or_default());
                let call_size = self.machine.branch_size(self.machine.constants().call, 0);
                self.code.put(old.get(usize::from(call_size)..).unwrap_or_default());
            }
            Some(Role::TakesAddress(_) | Role::Signs(_)) | None => {}
        }
    }
}
