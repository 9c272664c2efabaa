//! Sending the calls of one thing to another.

use regraft_ir::Target as Ir;

use super::Code;
use crate::api::{Export, Import, Procedure, Target};
use crate::error::{Result, bail, ensure};
use crate::in_target::Replacement;

impl<'p> Procedure<'p> {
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
        let calls =
            procedure.callers().into_iter().filter(|caller| !caller.is_added()).flat_map(Procedure::instructions);
        let calls: Vec<_> =
            calls.filter(|it| it.ir_flow().ends_block() && it.target() == Some(procedure.into())).collect();
        let to = to.into().to_callee(self.component)?;
        let original = procedure.component.handle(procedure.component.state_mut().way_to_original(procedure.id)?);
        for call in calls {
            call.replace(Code::new().operation_on(call.operation(), original))?;
        }
        procedure.component.state_mut().redirect_procedure(procedure.id, to).map(|()| original)
    }
}
