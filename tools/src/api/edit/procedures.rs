//! Copying procedures.

use crate::api::{Block, Procedure};
use crate::error::{Result, ensure};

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
}
