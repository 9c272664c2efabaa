//! What a patch that records events would otherwise have to ask the kernel.

use std::time::Duration;

use nix::time::ClockId;

use super::perform;
use crate::linux::agent::Agent;
use crate::linux::process::{Process, Status};
use crate::linux::{isa, kernel};
use crate::requests::{DescribeSurroundings, ReadClocks, Reading, Surroundings};

perform!(DescribeSurroundings, |request, agent| {
    // The further apart the two readings are, the better.
    first_reading(agent);
    let process = Process::find(request.process)?;
    let status = Status::of(process.thread)?;
    let bytes = |key| status.bytes(key);
    Ok(Surroundings {
        room_to_map: process.limit("Max address space").map(|limit| limit.saturating_sub(bytes("VmSize"))),
        room_to_lock: process.limit("Max locked memory").map(|limit| limit.saturating_sub(bytes("VmLck"))),
        // Programs often lock a few pages of secrets, which does not count.
        has_locked_memory: bytes("VmLck") > bytes("VmSize") / 2,
        own_id: status.ids("NStgid").last().unwrap_or(request.process.pid) as u64,
        stack_top: process.auxiliary(libc::AT_RANDOM)?.unwrap_or(0),
        capabilities_2: process.auxiliary(libc::AT_HWCAP2)?.unwrap_or(0),
        has_filter: status.number("Seccomp").unwrap_or(0) != 0,
    })
});

impl Reading {
    /// Of several tries, the one that was least disturbed.
    fn now() -> Self {
        let attempt = |_| {
            let before = isa::ticks();
            let monotonic = kernel::time(ClockId::CLOCK_MONOTONIC);
            let span = isa::ticks().wrapping_sub(before);
            (span, Self { ticks: before.wrapping_add(span / 2), monotonic })
        };
        (0..8).map(attempt).min_by_key(|&(span, _)| span).expect("there are eight").1
    }
}

fn first_reading(agent: &mut Agent) -> Reading {
    *agent.state::<Option<Reading>>().get_or_insert_with(Reading::now)
}

perform!(ReadClocks, |_, agent| {
    const SHORTEST: Duration = Duration::from_millis(10);
    let first = first_reading(agent);
    std::thread::sleep((first.monotonic + SHORTEST).saturating_sub(Reading::now().monotonic));
    Ok([first, Reading::now()])
});
