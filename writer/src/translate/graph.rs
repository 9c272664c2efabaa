//! A procedure as translation sees it: simple operations on the source's registers, with its cold parts joined in.
//!
//! Only an `Extend` loads, and only a `Move` stores. Pushes and pops are spelled out.

use regraft_ir::{Address, Operation, ProcedureId, Register, RegisterSet, Role, Signal, Test};

/// Holds where an indirect call or jump leads. That is the last step of its instruction, so any temporary will do.
pub const DESTINATION: Register = Register::FIRST_TEMPORARY;

/// The register that an operation writes, and how.
pub fn result(mut operation: Operation) -> Option<(Register, Role)> {
    let mut result = None;
    operation.visit_registers(|&mut register, role| result = Some((register, role)));
    result.filter(|(_, role)| !matches!(role, Role::Read(_)))
}

/// What [`Base::Target`](regraft_ir::Base) stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Image(Address),
    /// The start of a page, which later instructions add the rest of an address to.
    Page(Address),
    /// An offset from the caller's stack pointer. Arguments are at 0 and above.
    Frame(i64),
    /// An index into the list of imports.
    Import(usize),
    /// The word that stack protectors copy and check.
    Guard,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Callee {
    Own(ProcedureId),
    Import(usize),
    /// Whatever [`DESTINATION`] holds.
    #[default]
    Pointer,
    /// A system call, until its number is known.
    Kernel,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    pub callee: Callee,
    /// What the code around the call must expect it to change.
    pub clobbers: RegisterSet,
    /// The registers that may have been written since a call last clobbered them.
    pub fresh: RegisterSet,
    /// The registers that may still be as they were on entry.
    pub inherited: RegisterSet,
    /// Where in the frame its arguments start, unless only the stack pointer knows.
    pub arguments: Option<i64>,
    /// How many bytes from there on may be arguments: those that were stored, and those that may have been copied.
    pub stored: i64,
    pub copied: i64,
    /// Whether the first such word is stored and never loaded, as no variable is.
    pub fills_stack: bool,
    /// Whether it passes on the address of the procedure's own result as that of the callee's.
    pub forwards_result: bool,
    pub is_tail: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Do(Operation, Option<Place>),
    Call(Call),
    /// The source's stack pointer has changed, in a procedure whose frame has no fixed size.
    MoveStack,
}

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub action: Action,
    /// The instruction that it came from.
    pub at: Address,
    /// Whether that instruction uses a vector register.
    pub is_vector: bool,
}

#[derive(Clone, Debug)]
pub enum Exit {
    Go(usize),
    /// To the first node if the test holds.
    Branch(Test, [usize; 2]),
    /// To the case whose address [`DESTINATION`] holds, or else to a node that makes a tail call. Tables and labels keep
    /// their meaning: the code works out what would have been the original address, from any `base`.
    Dispatch {
        cases: Vec<(Address, usize)>,
        base: Option<Address>,
        otherwise: Option<usize>,
    },
    Return,
    /// With the signal that the source would get, unless the source never gets here.
    Trap(Option<Signal>),
}

impl Exit {
    pub fn successors(&self) -> Vec<usize> {
        match self {
            Self::Go(to) => vec![*to],
            Self::Branch(_, both) => both.to_vec(),
            Self::Dispatch { cases, otherwise, .. } => cases.iter().map(|&(_, to)| to).chain(*otherwise).collect(),
            Self::Return | Self::Trap(_) => Vec::new(),
        }
    }
}

/// A node's place in the layout: lower ranks come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub is_cold: bool,
    pub block: Address,
    pub step: u32,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub items: Vec<Item>,
    pub exit: Exit,
    /// The instruction that the exit came from.
    pub at: Address,
    pub rank: Rank,
}

/// Node 0 is the entry, and nothing leads back to it.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The lowest value that the stack pointer is known to take.
    pub lowest_stack: i64,
    pub has_dynamic_frame: bool,
    /// Whether it is seen to fill in a result whose address its caller passed.
    pub fills_result: bool,
}

impl Graph {
    pub fn add(&mut self, at: Address, rank: Rank) -> usize {
        self.nodes.push(Node { items: Vec::new(), exit: Exit::Trap(None), at, rank });
        self.nodes.len() - 1
    }

    /// The reachable nodes, each after some node that leads to it.
    pub fn reverse_postorder(&self) -> Vec<usize> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut path = vec![(0, self.nodes[0].exit.successors())];
        while let Some((_, rest)) = path.last_mut() {
            match rest.pop() {
                Some(next) if std::mem::replace(&mut is_seen[next], true) => {}
                Some(next) => path.push((next, self.nodes[next].exit.successors())),
                None => order.extend(path.pop().map(|(node, _)| node)),
            }
        }
        order.reverse();
        order
    }

    /// For each node, the reachable nodes that lead to it.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.nodes.len()];
        for node in self.reverse_postorder() {
            self.nodes[node].exit.successors().into_iter().for_each(|next| predecessors[next].push(node));
        }
        predecessors
    }

    /// Visits each node of `order`, and then again those that a visit marks as stale.
    pub fn visit_until_stable(&self, order: &[usize], visit: &mut dyn FnMut(usize, &mut [bool])) {
        let mut is_stale = vec![true; self.nodes.len()];
        while order.iter().any(|&node| is_stale[node]) {
            for &node in order {
                if std::mem::take(&mut is_stale[node]) {
                    visit(node, &mut is_stale);
                }
            }
        }
    }

    pub fn own_callees(&self) -> impl Iterator<Item = ProcedureId> {
        self.calls().filter_map(|(_, call)| if let Callee::Own(id) = call.callee { Some(id) } else { None })
    }

    pub fn calls(&self) -> impl Iterator<Item = (Address, &Call)> {
        self.nodes.iter().flat_map(|node| &node.items).filter_map(|item| match &item.action {
            Action::Call(call) => Some((item.at, call)),
            Action::Do(..) | Action::MoveStack => None,
        })
    }
}
