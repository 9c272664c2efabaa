//! A procedure: what is known of it before it is lifted, and its body once it is.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::{Access, Address, Body, Flow, Form, InstructionId, Obstacle, Operation, ProcedureId, Span, Target};

/// What the IR asks of a reader, since it has no decoder of its own.
pub trait Source: Send + Sync {
    fn lift(&self, procedure: ProcedureId) -> Body;
    /// The component's bytes from `address` to the end of their segment.
    fn bytes(&self, address: Address) -> &[u8];
    fn operation(&self, address: Address) -> Operation;
    /// All that the instruction at `address` does, if neutral operations can say it exactly.
    fn expansion(&self, address: Address) -> Option<Vec<crate::Step>>;
    /// Where the data holds addresses, unless the file does not tell.
    fn linkage(&self) -> Option<crate::Linkage>;
    /// The instruction at `address` in its own assembly language.
    fn disassemble(&self, address: Address) -> String;
    /// The memory that the instruction at `address` touches. `None` if that cannot be told.
    fn accesses(&self, address: Address) -> Option<Vec<Access>>;
    /// Whether the instruction at `address` takes the address of a page, to which later ones add an offset.
    fn takes_page_address(&self, address: Address) -> bool;
    /// Whether the procedure at `address` is a stack probe that reads scratch registers only to keep them.
    fn is_stack_probe(&self, address: Address) -> bool;
    /// Each word that starts in `slots` and that the loader points into the component, with the address that it gets.
    fn pointers(&self, slots: Span) -> Vec<(Address, Address)>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    Original,
    /// Made by regraft, in this run or in an earlier rewrite of the file.
    #[default]
    Added,
}

/// How an entry's original address can be reached, apart from the known [`Link`]s to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// In no known way.
    Linked,
    /// By an indirect jump of the procedure, or of another part of the same source function.
    Label,
    /// Through a pointer or an export, so from anywhere.
    Pointer,
}

/// A place where control comes in from outside.
#[derive(Clone, Debug)]
pub struct Entry {
    pub address: Address,
    pub exposure: Exposure,
    /// The bytes at or just after `address` that may be overwritten while the old code stays runnable.
    pub room: Span,
    /// How far `room` extends if the old code is never run again.
    pub last_resort_end: Address,
}

/// A direct call or jump to an entry of another procedure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub procedure: ProcedureId,
    pub entry: u32,
    pub is_call: bool,
}

/// What a writer has to do for a procedure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    #[default]
    None,
    /// Instructions were replaced. They are patched where they stand if each keeps its size.
    Replaced,
    Moved,
}

#[derive(Default)]
pub struct Procedure {
    /// The symbol as the file spells it.
    pub symbol: Option<Box<str>>,
    pub aliases: Vec<Box<str>>,
    /// The bytes that it is read from. Empty for one that was added in this run.
    pub span: Span,
    /// Its address in the original file, which differs from `span` after an earlier rewrite.
    pub address: Address,
    pub origin: Origin,
    /// The main entry is first; the others are in address order.
    pub entries: SmallVec<[Entry; 1]>,
    /// The original code's calls and jumps to other procedures, sorted. Edits do not update them.
    pub links: Vec<Link>,
    pub obstacle: Option<Obstacle>,
    pub change: Change,
    source: Option<(Arc<dyn Source>, ProcedureId)>,
    body: OnceLock<Box<Body>>,
    are_links_outdated: bool,
}

impl Procedure {
    /// A procedure that `source` lifts when its body is first wanted.
    pub fn unlifted(source: Arc<dyn Source>, id: ProcedureId, span: Span) -> Self {
        Self { span, address: span.start, origin: Origin::Original, source: Some((source, id)), ..Self::default() }
    }

    pub fn added(name: &str, body: Body) -> Self {
        let (symbol, body) = (Some(name.into()), Box::new(body).into());
        Self { symbol, body, change: Change::Moved, are_links_outdated: true, ..Self::default() }
    }

    /// Its symbol, or else a name made from its address.
    pub fn raw_name(&self) -> Cow<'_, str> {
        Self::name_from(self.symbol.as_deref(), self.address)
    }

    pub fn name_from(symbol: Option<&str>, address: Address) -> Cow<'_, str> {
        symbol.map_or_else(|| format!("sub_{:x}", address.0).into(), Cow::from)
    }

    /// Lifts the body if need be.
    pub fn body(&self) -> &Body {
        self.body.get_or_init(|| {
            let (source, id) = self.source.as_ref().expect("a procedure without a source is made with its body");
            Box::new(source.lift(*id))
        })
    }

    pub fn lifted_body(&self) -> Option<&Body> {
        self.body.get().map(Box::as_ref)
    }

    /// Opens the body for editing, unless the procedure cannot be moved.
    pub fn edit(&mut self) -> Result<&mut Body, Obstacle> {
        self.are_links_outdated = true;
        self.change_body(Change::Moved)
    }

    /// Like [`edit`](Self::edit), for probes: they neither add nor drop a call or a jump to another procedure.
    pub fn instrument(&mut self) -> Result<&mut Body, Obstacle> {
        self.change_body(Change::Moved)
    }

    /// Replaces one instruction. The procedure stays where it is if all its replacements keep their size.
    pub fn replace(
        &mut self,
        instruction: InstructionId,
        operation: Operation,
        target: Option<Target>,
    ) -> Result<(), Obstacle> {
        self.are_links_outdated = true;
        self.change_body(Change::Replaced)?.replace(instruction, operation, target);
        Ok(())
    }

    fn change_body(&mut self, change: Change) -> Result<&mut Body, Obstacle> {
        match &self.obstacle {
            // A patch in place needs no jump.
            Some(Obstacle::NoRoom(_)) if change == Change::Replaced => {}
            Some(obstacle) => return Err(obstacle.clone()),
            None => {}
        }
        self.change = self.change.max(change);
        self.body();
        Ok(self.body.get_mut().expect("the body was just lifted"))
    }

    /// Its direct calls and jumps to other procedures, after any edits. It lifts nothing.
    pub fn current_links(&self) -> Cow<'_, [Link]> {
        let Some(body) = self.lifted_body().filter(|_| self.are_links_outdated) else { return Cow::from(&self.links) };
        let mut links = Vec::new();
        let mut add = |target, is_call| {
            if let Some(Target::Procedure(procedure, entry)) = target {
                links.push(Link { procedure, entry, is_call });
            }
        };
        for block in body.code_blocks() {
            if body.flow(block) == Flow::Call {
                add(body.terminator(block).and_then(|call| body.target(call)), true);
            }
            body.for_each_edge(block, |edge| add(Some(edge.to), false));
        }
        links.sort_unstable();
        links.dedup();
        links.into()
    }

    pub fn source(&self) -> Option<&dyn Source> {
        self.source.as_ref().map(|(source, _)| source.as_ref())
    }

    /// What one of the body's instructions means.
    pub fn operation(&self, instruction: InstructionId) -> Operation {
        match self.body().form(instruction) {
            Form::Lifted { address, .. } => self.source().map_or(Operation::Native, |source| source.operation(address)),
            Form::Made(operation) => *operation,
            Form::Increment(counter) => Operation::Increment(counter),
        }
    }

    /// Whether code outside the component, or an indirect call, may enter it.
    pub fn has_unknown_callers(&self) -> bool {
        self.entries.iter().any(|entry| entry.exposure == Exposure::Pointer)
    }
}
