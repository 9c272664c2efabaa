//! Keeping a procedure's [ties](AddressDependency). Each has a label, after those of the blocks, at the place that it depends on.

use regraft_ir::{Address, AddressDependency, BlockId, Body, Form, Id, InstructionId, Target};
use rustc_hash::FxHashMap;

use super::Lowerer;
use crate::assembler::Label;
use crate::error::Unencodable;

/// The length of `pacm`, and that of a direct call on x86-64.
const PREFIX_SIZE: usize = 4;
const CALL_SIZE: usize = 5;

#[derive(Clone, Copy)]
enum Role {
    States(Label),
    Calls(Label),
    Signs(Label),
    ExtendsStack,
    IsProbePoint(Label),
}

#[derive(Default)]
pub(super) struct Ties {
    roles: FxHashMap<InstructionId, Role>,
    /// Whether the code reads a return address again after the return.
    pub reads_below_stack: bool,
    /// Those that have been lowered, by their old addresses.
    pub probe_points: Vec<(Address, Label)>,
}

impl Ties {
    pub fn new(body: &Body) -> Self {
        let mut this = Self::default();
        for (&tie, label) in body.address_dependencies.iter().zip((body.blocks.len() as u32..).map(Label)) {
            let (user, place, role) = match tie {
                AddressDependency::ReturnAddress { user, call } => (Some(user), call, Role::Calls(label)),
                AddressDependency::Signature { user, signer } => (Some(user), signer, Role::Signs(label)),
                AddressDependency::StackExtension(call) => (None, call, Role::ExtendsStack),
                AddressDependency::ProbePoint(point) => (None, point, Role::IsProbePoint(label)),
            };
            // Several users may share one place.
            if let Role::Calls(label) | Role::Signs(label) = *this.roles.entry(place).or_insert(role) {
                this.roles.extend(user.map(|user| (user, Role::States(label))));
            }
            this.reads_below_stack |= matches!(tie, AddressDependency::ReturnAddress { .. });
        }
        this
    }
}

impl Lowerer<'_> {
    /// Does what must come before an instruction, and says whether it has lowered that too.
    #[cold]
    pub(super) fn begin_tied(&mut self, id: InstructionId) -> Result<bool, Unencodable> {
        // A tool that replaces an instruction says what it does.
        let (Some(&role), Form::Lifted { address, .. }) = (self.ties.roles.get(&id), self.body.form(id)) else {
            return Ok(false);
        };
        let bytes = self.bytes(id);
        match role {
            // In a running process, calls leave their old return addresses.
            Role::States(_) if self.recorder.is_some() => return Ok(false),
            Role::States(label) => {
                let place = Target::Block(BlockId::new(label.0 as usize));
                self.machine.restate(&mut self.code, bytes, place).ok_or_else(|| Unencodable::Bytes(bytes.to_vec()))?;
            }
            Role::Signs(label) => {
                self.code.put(&bytes[..PREFIX_SIZE]);
                self.code.bind(label);
                self.code.put(&bytes[PREFIX_SIZE..]);
            }
            Role::IsProbePoint(label) => {
                self.code.bind(label);
                self.ties.probe_points.push((address, label));
                return Ok(false);
            }
            Role::Calls(_) | Role::ExtendsStack => return Ok(false),
        }
        Ok(true)
    }

    /// Does what must come right after an instruction.
    #[cold]
    pub(super) fn end_tied(&mut self, id: InstructionId) {
        match self.ties.roles.get(&id) {
            Some(&Role::Calls(label)) => self.code.bind(label),
            Some(Role::ExtendsStack) => {
                let old = self.old_bytes(self.body.original_bytes(id).unwrap_or_default());
                self.code.put(old.get(CALL_SIZE..).unwrap_or_default());
            }
            Some(Role::States(_) | Role::Signs(_) | Role::IsProbePoint(_)) | None => {}
        }
    }
}
