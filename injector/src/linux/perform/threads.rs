//! The threads of a process.

use std::time::Duration;

use super::perform;
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::isa::SystemCall;
use crate::linux::memory::Memory;
use crate::linux::process::{Process, is_alive};
use crate::linux::trace::{Holder, SavedPlace, Stopped, Threads, current_call, poll_until};
use crate::requests::{Call, ListThreads, MoveThreads, Resume, Suspend};
use crate::{Mapping, Pid, ProcessAddress};

perform!(ListThreads, |request, _| {
    let mut threads = Process::find(request.process)?.threads()?;
    threads.retain(|&thread| is_alive(thread));
    Ok(threads)
});

perform!(Suspend, |request, agent| {
    if let Some(holder) = agent.held.get_mut(&request.process) {
        holder.depth = holder.depth.saturating_add(1);
        return Ok(holder.depth);
    }
    let holder = Holder::spawn(move || {
        let mut threads = Threads::none(Process::find(request.process)?);
        threads.spared = request.spared;
        threads.stop_all().map(|()| threads)
    })?;
    agent.held.insert(request.process, holder);
    Ok(1)
});

perform!(Resume, |request, agent| {
    let holder = agent.held.get_mut(&request.process).ok_or_else(|| failure!(Other, "it is not suspended"))?;
    holder.depth -= 1;
    let depth = holder.depth;
    if depth == 0 {
        agent.held.remove(&request.process);
    }
    Ok(depth)
});

/// How long a process is given to have a thread that waits.
const LONGEST_SEARCH: Duration = Duration::from_secs(2);

perform!(Call, |request, agent| {
    if request.arguments.len() > 6 {
        return Err(failure!(Other, "a call may have at most six arguments"));
    }
    agent.with_threads(request.process, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        if !request.is_self_contained {
            let limit = if threads.is_held { Duration::ZERO } else { LONGEST_SEARCH };
            let message = "none of its threads waits for work, and a busy one may hold a lock that the call needs";
            let chosen = poll_until(limit, || stop_waiting_thread(threads, &memory, &mappings).transpose());
            let caller = chosen.ok_or_else(|| Error::new(ErrorKind::Busy, message))??;
            log::debug!("thread {caller} makes the call: it waits for work, so it holds no lock");
        }
        threads.borrow(&memory, &mappings)?.call_procedure(request.procedure, &request.arguments)
    })
});

/// Stops a thread that waits for work, and makes it the first stopped one.
fn stop_waiting_thread(threads: &mut Threads, memory: &Memory, mappings: &[Mapping]) -> Result<Option<Pid>> {
    if !threads.is_held {
        threads.release();
        let shows_wait = |&thread: &Pid| current_call(thread).is_some_and(|call| is_wait(&call));
        let candidates: Vec<_> = threads.process.threads()?.into_iter().filter(shows_wait).take(4).collect();
        threads.stop_some(&candidates, Duration::from_millis(500))?;
    }
    let is_safe = |thread: &Stopped| {
        // A short wait may end before the thread gets a processor to stop on. It has taken no lock since.
        (threads.is_at_rest
            || thread.interrupted_call(memory).or(thread.finished_call).is_some_and(|call| is_wait(&call)))
            && SavedPlace::all(thread, memory, mappings, &mut Vec::new()).is_empty()
    };
    let Some(chosen) = threads.stopped.iter().position(is_safe) else { return Ok(None) };
    threads.stopped.swap(0, chosen);
    let caller = threads.stopped[0].tracee.0;
    threads.keep_only(&[caller]);
    Ok(Some(caller))
}

/// A lock waits with the plain futex operation; a condition or a join does not.
fn is_wait(call: &SystemCall) -> bool {
    /// By name, since not every instruction set has them all.
    const WAITS: &str = "read readv recvfrom recvmsg accept accept4 poll ppoll select pselect6 epoll_wait epoll_pwait \
        epoll_pwait2 io_uring_enter nanosleep clock_nanosleep restart_syscall pause rt_sigsuspend rt_sigtimedwait \
        wait4 waitid";
    let operation = call.arguments[1] as i32 & libc::FUTEX_CMD_MASK;
    call.number == libc::SYS_futex && operation == libc::FUTEX_WAIT_BITSET
        || WAITS.split(' ').any(|it| it == call.name())
}

perform!(MoveThreads, |request, agent| {
    agent.with_threads(request.process, move |threads| {
        let (memory, mappings) = (threads.process.memory()?, threads.process.mappings()?);
        let moved =
            |place: ProcessAddress| request.from.contains(&place).then(|| request.to + (place - request.from.start));
        let (mut count, buffer) = (0, &mut Vec::new());
        threads.stop_all()?;
        for thread in &mut threads.stopped {
            for saved in SavedPlace::all(thread, &memory, &mappings, buffer) {
                count += moved(saved.value).map(|place| saved.set(&memory, place)).transpose()?.map_or(0, |()| 1);
            }
            let place = moved(thread.registers.program_counter());
            count += place.map(|place| thread.move_to(place)).transpose()?.map_or(0, |()| 1);
        }
        Ok(count)
    })
});
