//! Which procedures call, or jump to, which.

use rayon::prelude::*;

use super::adjacency::Adjacency;
use crate::{Arena, Component, ProcedureId};

/// One end of a link, and whether that is a call.
type End = (ProcedureId, bool);

/// Direct calls and jumps only. It lifts nothing.
pub struct CallGraph {
    callees: Adjacency<ProcedureId, End>,
    callers: Adjacency<ProcedureId, End>,
}

impl CallGraph {
    pub fn new(component: &Component) -> Self {
        let links: Vec<_> = component.procedures.values().par_iter().map(|it| it.current_links()).collect();
        let mut callees = Adjacency::with_capacity(links.len(), links.iter().map(|it| it.len()).sum());
        for links in &links {
            callees.push_node(|ends| ends.extend(links.iter().map(|link| (link.procedure, link.is_call))));
        }
        Self { callers: callees.reversed(|(to, _)| to, |(_, is_call), from| (from, is_call)), callees }
    }

    /// The procedures that call or jump to this one, some perhaps more than once.
    pub fn callers(&self, procedure: ProcedureId) -> impl Iterator<Item = ProcedureId> {
        self.callers.of(procedure).iter().map(|&(caller, _)| caller)
    }

    pub fn callees(&self, procedure: ProcedureId) -> impl Iterator<Item = ProcedureId> {
        self.callees.of(procedure).iter().map(|&(callee, _)| callee)
    }

    /// Which procedures can be active twice in one thread, through direct calls alone.
    pub fn recursive(&self) -> Arena<ProcedureId, bool> {
        // Kosaraju's algorithm: each search backwards finds one group, whose members all lead to each other.
        let (mut seen, mut finished) = (Arena::filled(self.callees.nodes().len(), false), Vec::new());
        self.callees.nodes().for_each(|root| self.callees.postorder(root, |(to, _)| to, &mut seen, &mut finished));
        let mut leaders = Arena::<ProcedureId, Option<ProcedureId>>::filled(finished.len(), None);
        let mut has_call = Arena::<ProcedureId, bool>::filled(finished.len(), false);
        let mut pending = Vec::new();
        for &leader in finished.iter().rev() {
            pending.extend((*leaders[leader].get_or_insert(leader) == leader).then_some(leader));
            while let Some(member) = pending.pop() {
                for &(caller, is_call) in self.callers.of(member) {
                    pending.extend(leaders[caller].is_none().then_some(caller));
                    has_call[leader] |= (*leaders[caller].get_or_insert(leader) == leader) && is_call;
                }
            }
        }
        leaders.into_values().map(|leader| leader.is_some_and(|leader| has_call[leader])).collect()
    }

    /// Marks every procedure that leads to a marked one: through jumps, and through calls too if `through_calls`.
    pub fn spread_to_callers(&self, marks: &mut Arena<ProcedureId, bool>, through_calls: bool) {
        let mut pending: Vec<_> = marks.iter().filter(|&(_, &is_marked)| is_marked).map(|(id, _)| id).collect();
        while let Some(callee) = pending.pop() {
            for &(caller, is_call) in self.callers.of(callee) {
                if (through_calls || !is_call) && !std::mem::replace(&mut marks[caller], true) {
                    pending.push(caller);
                }
            }
        }
    }
}
