//! Waits, in words.

use regraft_injector::capture::{Awaited, Call, Futex, Role};
use regraft_injector::{Pid, ProcessAddress};

use super::files::{self, process_name};
use super::graph::{Graph, Node, Waker};
use super::view::words::list;
use super::{HeldLock, Wait, WaitKind};
use crate::text::numbers::quantity;

/// The variable at an address of a process.
pub type Symbols<'a> = &'a dyn Fn(Pid, ProcessAddress) -> Option<String>;

pub fn describe(graph: &Graph<'_>, node: &Node<'_>, symbols: Symbols<'_>) -> Option<Wait> {
    let (kind, call) = (node.kind?, node.thread.call.as_ref());
    let futex = node.futex();
    let mut wait = Wait {
        kind,
        description: "waits in the kernel outside any system call, as for a page".to_owned(),
        is_timed: call.is_some_and(|call| call.is_timed),
        address: futex.map(|futex| futex.address),
        symbol: futex.and_then(|futex| symbols(node.process.id.pid, futex.address)),
        threads: Vec::new(),
        processes: Vec::new(),
        descriptors: node.process.awaited_descriptors(node.thread).iter().map(|it| it.0).collect(),
    };
    for waker in node.awaited() {
        match waker {
            Waker::Thread(tid) => wait.threads.push(tid as u32),
            Waker::Process(pid) => wait.processes.push(pid as u32),
        }
    }
    if let Some(call) = call {
        let limit = if call.is_timed && kind != WaitKind::Sleep { ", with a time limit" } else { "" };
        wait.description = words(graph, node, call, &wait) + limit;
    }
    Some(wait)
}

/// The lock that a waiting thread shows another to hold, with the holder's process.
pub fn held_lock(graph: &Graph<'_>, wait: &Wait) -> Option<(Pid, HeldLock)> {
    let &tid = wait.threads.first().filter(|_| wait.kind != WaitKind::Join)?;
    let lock = HeldLock { kind: wait.kind, description: lock_name(wait), tid: Some(tid), descriptor: None };
    Some((graph.process_of(Waker::Thread(tid as Pid))?, lock))
}

fn lock_name(wait: &Wait) -> String {
    let noun = match wait.kind {
        WaitKind::Mutex => "mutex",
        WaitKind::ReadWriteLock => "read-write lock",
        WaitKind::Lock => "lock",
        _ => "condition or semaphore",
    };
    let name = wait.symbol.clone().unwrap_or_else(|| format!("at {:#x}", wait.address.unwrap_or_default()));
    format!("the {noun} {name}")
}

fn words(graph: &Graph<'_>, node: &Node<'_>, call: &Call, wait: &Wait) -> String {
    let processes = || list(wait.processes.iter().map(|&pid| process_name(graph.capture, pid as Pid)));
    match &call.awaited {
        Awaited::Futex(futex) => futex_in_words(graph, node, futex, wait),
        Awaited::Descriptors(_) => descriptors_in_words(graph, node, call),
        Awaited::FileLock { descriptor, wanted } => {
            let file = node.process.descriptor(*descriptor).map_or("a file", |descriptor| &descriptor.name);
            let holder = if wait.processes.is_empty() { "a process that is not seen".to_owned() } else { processes() };
            format!("waits for {}, held by {holder}", files::lock_in_words(wanted, file))
        }
        Awaited::Child(_) | Awaited::Vfork if wait.processes.is_empty() => "waits for a child".to_owned(),
        Awaited::Child(_) if wait.processes.len() > 1 => format!("waits for any of its children, {}", processes()),
        Awaited::Child(_) => format!("waits for its child, {}", processes()),
        Awaited::Vfork => format!("waits in vfork for {} to start a program or end", processes()),
        Awaited::Semaphores { id } => format!("waits for the System V semaphore set {id}"),
        Awaited::Path(path) => format!("waits in {} for {path}", call.name),
        _ if wait.kind == WaitKind::Signal => "waits for a signal".to_owned(),
        _ if wait.kind == WaitKind::Sleep => "sleeps".to_owned(),
        _ => format!("waits in {}", call.name),
    }
}

fn futex_in_words(graph: &Graph<'_>, node: &Node<'_>, futex: &Futex, wait: &Wait) -> String {
    let name = lock_name(wait);
    let thread = wait.threads.first().map(|&tid| match graph.process_of(Waker::Thread(tid as Pid)) {
        _ if tid as Pid == node.thread.tid => "itself".to_owned(),
        Some(pid) if pid != node.process.id.pid => format!("thread {tid} of {}", process_name(graph.capture, pid)),
        _ => format!("thread {tid}"),
    });
    match (wait.kind, thread, node.lost_owner, futex.role) {
        (WaitKind::Join, Some(thread), ..) => format!("waits for {thread} to end"),
        (_, Some(thread), ..) => format!("waits for {name}, held by {thread}"),
        (_, _, Some(owner), _) => {
            format!("waits for {name}, held by thread {owner}, which is no longer in the process")
        }
        (.., Role::ReadLocked { readers }) => {
            format!("waits for {name}, held by {} whom it does not name", quantity(readers as usize, "reader"))
        }
        (WaitKind::Condition, ..) => format!("waits on {name}"),
        _ => format!("waits for {name}, whose owner is not known"),
    }
}

fn descriptors_in_words(graph: &Graph<'_>, node: &Node<'_>, call: &Call) -> String {
    let awaited = node.process.awaited_descriptors(node.thread);
    let [(number, interest)] = awaited[..] else {
        return format!("waits for any of the descriptors {}", list(awaited.iter().map(|it| it.0)));
    };
    let file =
        node.process.descriptor(number).map(|it| format!(", {}", files::describe(graph.capture, node.process, it)));
    let is_transfer = ["read", "write", "recv", "send", "poll", "select"].iter().any(|word| call.name.contains(word));
    let purpose = match (is_transfer, interest.write) {
        (false, _) => &format!("in {} on", call.name),
        (true, true) => "to write",
        (true, false) => "to read",
    };
    format!("waits {purpose} descriptor {number}{}", file.unwrap_or_default())
}
