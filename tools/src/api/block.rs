//! Looking at blocks and the edges between them.

use regraft_ir::{Address, BlockId, Id, Target};

use super::{Instruction, Procedure};
use crate::api::code::{EdgeKind, Flow};
use crate::text::formats;

/// A run of instructions that is entered only at its start and left only at its end. A call ends its block.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let entry = program.procedure("xmalloc")?.entry();
/// for successor in entry.successors() {
///     assert!(successor.predecessors().contains(&entry) && entry.dominates(successor));
/// }
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block<'p> {
    pub(crate) procedure: Procedure<'p>,
    pub(crate) id: BlockId,
}

/// One way out of a block. A call is not an edge, but the way on after it is.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let edges = program.procedure("main")?.blocks().flat_map(|block| block.edges());
/// let mut backward = edges.filter(|edge| edge.to().is_some_and(|to| to.dominates(edge.from())));
/// assert!(backward.all(|edge| edge.from().innermost_loop().is_some()));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Edge<'p> {
    pub(crate) from: Block<'p>,
    pub(crate) edge: regraft_ir::Edge,
}

impl<'p> Block<'p> {
    /// The procedure that it is in.
    pub fn procedure(self) -> Procedure<'p> {
        self.procedure
    }

    /// A small number that no other block of the procedure has, for side tables. Edits do not change it.
    pub fn index(self) -> usize {
        self.id.index()
    }

    /// Its address in the original file, unless it was added.
    pub fn address(self) -> Option<Address> {
        self.procedure.body().blocks[self.id].address()
    }

    /// How many bytes it took in the original file.
    pub fn size(self) -> u64 {
        self.procedure.body().blocks[self.id].size().into()
    }

    /// Whether a tool made it.
    pub fn is_added(self) -> bool {
        self.address().is_none()
    }

    /// Its instructions, in order.
    pub fn instructions(self) -> impl ExactSizeIterator<Item = Instruction<'p>> + DoubleEndedIterator {
        self.procedure.body().instructions(self.id).to_vec().into_iter().map(move |id| Instruction::new(self, id))
    }

    /// Its last instruction, if that does more than go on to the next one.
    pub fn terminator(self) -> Option<Instruction<'p>> {
        self.procedure.body().terminator(self.id).map(|id| Instruction::new(self, id))
    }

    /// How control leaves it.
    pub fn flow(self) -> Flow {
        Flow::from_ir(self.procedure.body().flow(self.id))
    }

    /// Its known ways out, each once. A call that never returns has none.
    pub fn edges(self) -> Vec<Edge<'p>> {
        let (body, mut edges) = (self.procedure.body(), Vec::new());
        body.for_each_edge(self.id, |edge| {
            let edge = Edge { from: self, edge };
            if !body.is_unexpected(self.id, edge.edge) && !edges.contains(&edge) {
                edges.push(edge);
            }
        });
        edges
    }
}

impl<'p> Edge<'p> {
    /// What makes control go this way.
    pub fn kind(self) -> EdgeKind {
        EdgeKind::from_ir(self.edge.kind)
    }

    /// The block that it leaves.
    pub fn from(self) -> Block<'p> {
        self.from
    }

    /// The block that it leads to, which may be another procedure's. An edge to an import has none.
    pub fn to(self) -> Option<Block<'p>> {
        let procedure = self.from.procedure;
        match self.edge.to {
            Target::Block(id) => Some(procedure.handle(id)),
            Target::Procedure(id, entry) => {
                let other: Procedure<'p> = procedure.component.handle(id);
                let was_read = other.ir().obstacle != Some(regraft_ir::Obstacle::OutOfFocus);
                was_read.then(|| other.entries().get(entry as usize).copied())?
            }
            _ => None,
        }
    }
}

identified_by!(Edge<'_>, |it| (it.from, it.kind(), it.edge.to));

formats!(Debug for Edge<'_>, |it, f| {
    f.debug_struct("Edge").field("kind", &it.kind()).field("from", &it.from).field("to", &it.to()).finish()
});
formats!(Debug for Block<'_>, |it, f| write!(f, "{} of '{:?}'", it.id, it.procedure));
formats!(Display for Block<'_>, |it, f| f.write_str(&it.procedure.print(|printer| printer.block(it.id))));
