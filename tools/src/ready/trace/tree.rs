//! The calls of all threads, added up by procedure and by stack.

use std::io;

use rustc_hash::FxHashMap;

use super::{Step, Trace};

/// Recursion can make as many stacks as calls. Past this, a new stack's time counts as its caller's own.
const MOST_NODES: usize = 1 << 19;
const ROOT: u32 = 0;

/// Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub calls: u64,
    pub total: u64,
    /// Without that of traced callees.
    pub own: u64,
}

#[derive(Default)]
pub struct Node {
    pub procedure: u32,
    pub times: Times,
    callees: Vec<u32>,
}

pub struct CallTree {
    /// By procedure. A recursive call adds nothing to the total.
    pub procedures: Vec<Times>,
    /// Whether some stacks got no node.
    pub is_cut_short: bool,
    nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
}

/// A call that has not returned.
#[derive(Default)]
struct Open {
    node: Option<u32>,
    start: u64,
    in_callees: u64,
    /// The time meanwhile in calls with an unknown caller. Their nodes hang from the root, so this one's leaves it out.
    elsewhere: u64,
}

impl Times {
    fn add(&mut self, total: u64, own: u64) {
        *self =
            Self { calls: self.calls + 1, total: self.total.saturating_add(total), own: self.own.saturating_add(own) };
    }
}

impl CallTree {
    pub fn of(trace: &Trace) -> io::Result<Self> {
        let unknown_caller = trace.unknown_caller();
        let procedures = vec![Times::default(); unknown_caller as usize + 1];
        let mut depths = vec![0u32; procedures.len()];
        let mut this =
            Self { procedures, is_cut_short: false, nodes: vec![Node::default()], children: FxHashMap::default() };
        let mut stack = vec![Open { node: Some(ROOT), ..Open::default() }];
        for thread in &trace.threads {
            trace.walk(thread, |Step { is_call, procedure, nanoseconds, .. }| {
                let depth = &mut depths[procedure as usize];
                if is_call {
                    *depth += 1;
                    let caller = if procedure == unknown_caller { stack.first() } else { stack.last() };
                    let node = caller.and_then(|caller| this.child(caller.node?, procedure));
                    stack.push(Open { node, start: nanoseconds, ..Open::default() });
                } else if let [.., caller, call] = &mut stack[..] {
                    *depth -= 1;
                    let elapsed = nanoseconds - call.start;
                    let own = this.close(caller, call, elapsed, procedure == unknown_caller);
                    this.procedures[procedure as usize].add(if *depth == 0 { elapsed } else { 0 }, own);
                    stack.pop();
                }
                Ok(())
            })?;
        }
        this.procedures.pop();
        this.nodes[ROOT as usize].times.total = stack[0].in_callees.saturating_add(stack[0].elsewhere);
        Ok(this)
    }

    /// Adds a call's times to its node and its caller, and gives its own time.
    fn close(&mut self, caller: &mut Open, call: &Open, elapsed: u64, hangs_from_root: bool) -> u64 {
        let total = elapsed - call.elsewhere;
        let (own, inside) = (total - call.in_callees, if hangs_from_root { 0 } else { total });
        caller.in_callees = caller.in_callees.saturating_add(inside);
        caller.elsewhere = caller.elsewhere.saturating_add(elapsed - inside);
        match (call.node, caller.node) {
            (Some(node), _) => self.nodes[node as usize].times.add(total, own),
            (None, Some(caller)) => {
                let own = &mut self.nodes[caller as usize].times.own;
                *own = own.saturating_add(total);
            }
            (None, None) => {}
        }
        own
    }

    fn child(&mut self, parent: u32, procedure: u32) -> Option<u32> {
        if let Some(&child) = self.children.get(&(parent, procedure)) {
            return Some(child);
        }
        if self.nodes.len() >= MOST_NODES && parent != ROOT {
            self.is_cut_short = true;
            return None;
        }
        let child = self.nodes.len() as u32;
        self.nodes[parent as usize].callees.push(child);
        self.nodes.push(Node { procedure, ..Node::default() });
        self.children.insert((parent, procedure), child);
        Some(child)
    }

    /// The time of all threads in traced procedures.
    pub fn total(&self) -> u64 {
        self.nodes[ROOT as usize].times.total
    }

    /// Each node that took at least `least`, with its depth, before its callees. Those are in the order of `key`.
    pub fn walk<K: Ord>(&self, least: u64, key: impl Fn(&Node) -> K) -> impl Iterator<Item = (usize, &Node)> {
        let callees = move |of: &Node, depth: usize| {
            let all = of.callees.iter().rev().map(|&index| &self.nodes[index as usize]);
            let mut wanted: Vec<_> = all.filter(|child| child.times.total >= least).collect();
            wanted.sort_by_key(|child| key(child));
            wanted.into_iter().rev().map(move |child| (depth, child))
        };
        let mut pending: Vec<_> = callees(&self.nodes[ROOT as usize], 0).collect();
        std::iter::from_fn(move || {
            let (depth, next) = pending.pop()?;
            pending.extend(callees(next, depth + 1));
            Some((depth, next))
        })
    }
}
