//! Copying procedures, and sending the calls of one thing to another.

use regraft_ir::Target as Ir;

use super::Code;
use crate::api::{Block, Export, Import, Procedure, Target};
use crate::error::{Result, bail, ensure};
use crate::in_target::Replacement;

/// A procedure's copy, with the map between their blocks.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let xmalloc = program.procedure("xmalloc")?;
/// let copy = xmalloc.copy("xmalloc_again")?;
/// assert_eq!(copy.to_copy(xmalloc.entry()), Some(copy.procedure().entry()));
/// assert_eq!(copy.to_original(copy.procedure().entry()), Some(xmalloc.entry()));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ProcedureCopy<'p> {
    original: Procedure<'p>,
    copy: Procedure<'p>,
    /// A block and its copy have one id, which is below this.
    blocks: usize,
}

impl<'p> ProcedureCopy<'p> {
    /// The new procedure.
    pub fn procedure(self) -> Procedure<'p> {
        self.copy
    }

    /// The copy of one of the original's blocks.
    pub fn to_copy(self, block: Block<'p>) -> Option<Block<'p>> {
        (block.procedure == self.original && block.index() < self.blocks).then(|| self.copy.handle(block.id))
    }

    /// The block that one of the copy's was made from.
    pub fn to_original(self, block: Block<'p>) -> Option<Block<'p>> {
        (block.procedure == self.copy && block.index() < self.blocks).then(|| self.original.handle(block.id))
    }
}

impl<'p> Procedure<'p> {
    /// Adds a procedure with the same code, and without its probes. Nothing calls that yet.
    pub fn copy(self, name: &str) -> Result<ProcedureCopy<'p>> {
        let copy = match &self.ir().obstacle {
            // Only the original needs a jump.
            None | Some(regraft_ir::Obstacle::NoRoom(_)) => self.ir().copy(name),
            Some(obstacle) => return Err(self.component.state().unmovable(self.id, obstacle)),
        };
        let has_labels = self.ir().entries.iter().any(|entry| entry.exposure == regraft_ir::Exposure::Label);
        ensure!(!has_labels, Invalid, "cannot copy '{self:?}': its computed jumps would lead to the original");
        let is_bound = self.body().address_dependencies.iter().any(|tie| tie.bound().next().is_some());
        ensure!(!is_bound, Invalid, "cannot copy '{self:?}': it depends on the addresses of its own code");
        let blocks = copy.body().blocks.len();
        let id = self.component.state_mut().push_procedure(copy);
        Ok(ProcedureCopy { original: self, copy: self.component.handle(id), blocks })
    }

    /// Makes every call of it go to something else, and returns a procedure that does what this one did.
    ///
    /// ```
    /// use regraft::prelude::*;
    ///
    /// let program = Program::open("/usr/bin/bash")?;
    /// let bash = program.main_component();
    /// let roomy = bash.add_procedure("roomy_xmalloc", Code::new().add(bash.argument_registers()[0], 64).ret())?;
    /// let original = bash.procedure("xmalloc")?.redirect(roomy)?;
    /// roomy.entry().terminator().unwrap().replace(Code::new().jump(original))?;
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<Self> {
        let to = to.into().to_callee(self.component)?;
        ensure!(to != Ir::Procedure(self.id, 0), Invalid, "'{self:?}' cannot be redirected to itself");
        let mut state = self.component.state_mut();
        let original = state.way_to_original(self.id)?;
        state.redirect_procedure(self.id, to).map(|()| self.component.handle(original))
    }

    /// Makes every call of it go to a [function in Rust](macro@crate::replacement), which can call the original.
    ///
    /// It fails if DWARF shows that the original has more parameters, or a float where the replacement has none.
    pub fn replace_with(self, replacement: Replacement) -> Result<()> {
        if self.component.state().has_other_parameters(self.id, replacement, self.component.program.setup()) {
            let name = replacement.routine.name;
            bail!(Invalid, "{name} does not have the parameters that DWARF gives '{self:?}'");
        }
        let mut state = self.component.state_mut();
        let original = Ir::Procedure(state.way_to_original(self.id)?, 0);
        let to = state.add_replacement(replacement, original);
        state.redirect_procedure(self.id, to)
    }
}

impl<'p> Import<'p> {
    /// Makes the component call, and take the address of, something else. The pointers to it that the loader stores in
    /// the component's data change too. Code that tools add still reaches the import itself.
    ///
    /// In a process, it fails if the linker has made the import's address a constant, as it does where code that is not
    /// position-independent takes that address. [`retarget`](crate::Instruction::retarget) still changes its calls.
    ///
    /// ```
    /// let program = regraft::Program::open("/usr/bin/bash")?;
    /// let bash = program.main_component();
    /// bash.import("getpid")?.redirect(bash.import("getppid")?)?;
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<()> {
        self.lead_to(to.into().to_callee(self.component)?)
    }

    /// Like [`redirect`](Self::redirect), to a [function in Rust](macro@crate::replacement) that can call the import.
    pub fn replace_with(self, replacement: Replacement) -> Result<()> {
        let original = Target::from(self).to_ir(self.component, None)?;
        let to = self.component.state_mut().add_replacement(replacement, original);
        self.lead_to(to)
    }

    fn lead_to(self, to: Ir) -> Result<()> {
        let name = self.name();
        self.component.state_mut().redirect_import(&name, to, self.component.program.setup())
    }
}

impl<'p> Export<'p> {
    /// Makes other components, and calls through pointers, reach something else. The component's own direct calls
    /// still reach the original, which is returned.
    pub fn redirect(self, to: impl Into<Target<'p>>) -> Result<Procedure<'p>> {
        let procedure = self.try_procedure()?;
        let mut calls = Vec::new();
        for caller in procedure.callers().into_iter().filter(|caller| !caller.is_added()) {
            calls.extend(
                caller.blocks().filter_map(Block::terminator).filter(|it| it.target() == Some(procedure.into())),
            );
        }
        let to = to.into().to_callee(self.component)?;
        let original = procedure.component.handle(procedure.component.state_mut().way_to_original(procedure.id)?);
        for call in calls {
            call.replace(Code::new().operation_on(call.operation(), original))?;
        }
        procedure.component.state_mut().redirect_procedure(procedure.id, to).map(|()| original)
    }
}
