//! Looking at a procedure.

use std::cell::Ref;

use regraft_ir::text::Printer;
use regraft_ir::{Address, BlockId, Body, Id, Origin, ProcedureId, Span};

use super::{Block, Component, Instruction};
use crate::text::formats;
use crate::text::names::{demangle, printable};

/// A function of a component. Its text form, from `Display`, is the one that `regraft inspect` prints.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let xmalloc = program.procedure("xmalloc")?;
/// assert!(xmalloc.callers().contains(&program.procedure("main")?));
/// assert_eq!(xmalloc.entry().address(), xmalloc.address());
/// println!("{xmalloc}");
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Procedure<'p> {
    pub(crate) component: Component<'p>,
    pub(crate) id: ProcedureId,
}

impl<'p> Procedure<'p> {
    pub(crate) fn ir(self) -> Ref<'p, regraft_ir::Procedure> {
        Ref::map(self.component.state(), |state| state.procedure(self.id))
    }

    pub(crate) fn body(self) -> Ref<'p, Body> {
        Ref::map(self.ir(), regraft_ir::Procedure::body)
    }

    pub(crate) fn handle(self, id: BlockId) -> Block<'p> {
        Block { procedure: self, id }
    }

    pub(super) fn print<T>(self, print: impl FnOnce(&Printer<'_>) -> T) -> T {
        let show = |symbol: &str| printable(&demangle(symbol));
        print(&Printer::new(&self.component.state().input.component, self.id, &show))
    }

    /// The component that it is in.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its demangled name, or `sub_` and its address if it has no symbol.
    pub fn name(self) -> String {
        self.component.state().name(self.id)
    }

    /// Its symbol as the file spells it, and then its aliases.
    pub fn symbols(self) -> Vec<String> {
        let procedure = self.ir();
        procedure.symbol.iter().chain(&procedure.aliases).map(ToString::to_string).collect()
    }

    /// Its address in the original file, unless it was added in this run.
    pub fn address(self) -> Option<Address> {
        let procedure = self.ir();
        (!procedure.span.is_empty()).then_some(procedure.address)
    }

    /// How many bytes it took in the file that was read.
    pub fn size(self) -> u64 {
        self.ir().span.size()
    }

    /// Whether a tool made it, now or in an earlier rewrite.
    pub fn is_added(self) -> bool {
        self.ir().origin == Origin::Added
    }

    /// Whether it is a piece that the compiler split off another procedure, such as `main.cold`. A part is never
    /// called, so it has no entry or exit to probe: its exits are those of the procedure that jumps to it.
    pub fn is_part(self) -> bool {
        regraft_ir::edit::exits::is_part(&self.ir())
    }

    /// Whether any of its instructions may be [in an exclusive pair](Instruction::is_in_exclusive_pair).
    pub fn has_exclusive_pairs(self) -> bool {
        self.body().uses_monitor
    }

    /// Why it must stay as it is, if it must.
    pub fn obstacle(self) -> Option<String> {
        self.ir().obstacle.as_ref().map(ToString::to_string)
    }

    /// Leaves it as it is, without its probes, and lists it with this reason in the summary and the results.
    pub fn skip(self, reason: &str) {
        self.component.state_mut().skip(self.id, reason);
    }

    /// The block that a call comes to.
    pub fn entry(self) -> Block<'p> {
        self.handle(self.body().entries[0])
    }

    /// Every block that control can come to from outside, the [`entry`](Self::entry) first.
    pub fn entries(self) -> Vec<Block<'p>> {
        self.body().entries.iter().map(|&id| self.handle(id)).collect()
    }

    /// The blocks where exceptions land.
    pub fn landing_pads(self) -> Vec<Block<'p>> {
        sorted_once(self.body().landing_pads().collect()).map(|id| self.handle(id)).collect()
    }

    /// Its blocks of code, in the order in which they are written.
    pub fn blocks(self) -> impl ExactSizeIterator<Item = Block<'p>> + DoubleEndedIterator {
        Vec::from_iter(self.body().code_blocks()).into_iter().map(move |id| self.handle(id))
    }

    /// The block that holds an address of the original file.
    pub fn block_at(self, address: Address) -> Option<Block<'p>> {
        self.blocks()
            .find(|block| block.address().is_some_and(|start| Span::sized(start, block.size()).contains(address)))
    }

    /// The instructions of all its blocks.
    pub fn instructions(self) -> impl Iterator<Item = Instruction<'p>> {
        self.blocks().flat_map(Block::instructions)
    }

    /// The instruction that started at an address of the original file.
    pub fn instruction_at(self, address: Address) -> Option<Instruction<'p>> {
        self.block_at(address)?.instructions().find(|instruction| instruction.address() == Some(address))
    }

    /// The procedures of its component that call it or jump to it directly.
    pub fn callers(self) -> Vec<Self> {
        let calls = self.component.state_mut().call_graph();
        sorted_once(calls.callers(self.id).collect()).map(|id| self.component.handle(id)).collect()
    }

    /// The procedures of its component that it calls or jumps to directly.
    pub fn callees(self) -> Vec<Self> {
        let calls = self.component.state_mut().call_graph();
        sorted_once(calls.callees(self.id).collect()).map(|id| self.component.handle(id)).collect()
    }
}

fn sorted_once<I: Id + PartialEq>(mut ids: Vec<I>) -> impl Iterator<Item = I> {
    ids.sort_by_cached_key(|id| id.index() as u64);
    ids.dedup();
    ids.into_iter()
}

formats!(Debug for Procedure<'_>, |it, f| f.write_str(&printable(&it.name())));
formats!(Display for Procedure<'_>, |it, f| it.print(|printer| write!(f, "{printer}")));
