//! The waits that may be idleness, or may be for a lock that cannot be seen into.

use regraft_injector::Pid;
use regraft_injector::capture::ProcessFacts;

use super::WaitKind;
use super::chains::ChainFinder;
use super::evidence::Evidence;
use super::graph::{Node, Waker};
use super::purpose::{Purpose, purpose};

/// Those of one process. `stuck` is sorted, and has all that no thread could ever wake.
pub fn threads(evidence: &Evidence<'_>, finder: &ChainFinder<'_>, stuck: &[Waker], process: &ProcessFacts) -> Vec<Pid> {
    let own = Waker::Process(process.id.pid);
    let purpose = |node: &Node<'_>| {
        let walk = evidence.walk(node.thread.tid).filter(|_| node.kind == Some(WaitKind::Condition));
        walk.map_or(Purpose::Unknown, purpose)
    };
    let nodes = Vec::from_iter(finder.graph.threads_of(own).into_iter().map(|node| (node, purpose(node))));
    let is_timed = |node: &Node<'_>| node.thread.call.as_ref().is_some_and(|call| call.is_timed);
    // A pool has several threads on one object. A cycle of objects that serve as locks takes two, or two processes.
    let awaited = |wanted: Purpose| {
        let waiters = nodes.iter().filter(|&&(node, purpose)| purpose == wanted && !is_timed(node));
        // A condition of glibc's has two futexes, in one word.
        Vec::from_iter(waiters.filter_map(|(node, _)| node.futex()).map(|futex| futex.address.0 / 8))
    };
    let (semaphores, conditions) = (awaited(Purpose::Semaphore), awaited(Purpose::Condition));
    let differ = |objects: &[u64]| objects.iter().any(|object| *object != objects[0]);
    // One thread alone may hold the semaphore that it waits for, unless it is there for a signal handler to post.
    let has_semaphores = differ(&semaphores) || semaphores.len() == 1 && !process.handles_signals;
    let is_beyond_waking = !process.handles_signals && stuck.binary_search(&own).is_ok();
    let is_unclear = |&(node, purpose): &(&Node<'_>, Purpose)| match (node.kind, purpose) {
        (None, _) => node.thread.state == 'S' && node.thread.place.is_none() && !node.thread.gaps.is_empty(),
        // A runtime may wake a thread now and then to try its lock again.
        (_, Purpose::Runtime) => true,
        _ if !finder.steady.contains(&node.thread.tid) => false,
        _ if node.awaits_latch => true,
        // A lock of the program's own may have a time limit, and try again.
        (Some(WaitKind::Condition), Purpose::Unknown | Purpose::Barrier) => true,
        _ if is_timed(node) => false,
        (Some(WaitKind::Semaphore), _) => true,
        (Some(WaitKind::Condition), _) if is_beyond_waking => true,
        (_, Purpose::Condition) => differ(&conditions),
        (_, Purpose::Semaphore) => has_semaphores || node.futex().is_some_and(|futex| futex.is_shared),
        _ => false,
    };
    nodes.into_iter().filter(is_unclear).map(|(node, _)| node.thread.tid).collect()
}
