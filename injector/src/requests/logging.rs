//! What a patch that records events would otherwise have to ask the kernel.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::Request;
use crate::agent::Agent;
use crate::error::Result;
use crate::host;
use crate::process::{Process, ProcessId, Status};

#[derive(Serialize, Deserialize)]
pub struct DescribeSurroundings {
    pub process: ProcessId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Surroundings {
    /// The process's id in its own namespace.
    pub own_id: u64,
    /// An address near the top of its initial stack.
    pub stack_top: u64,
    /// `AT_HWCAP2`.
    pub capabilities_2: u64,
    pub has_filter: bool,
    /// How much more it may map, if there is a limit.
    pub room_to_map: Option<u64>,
    /// How much more it may lock, if there is a limit.
    pub room_to_lock: Option<u64>,
    pub has_locked_memory: bool,
}

impl Request for DescribeSurroundings {
    type Reply = Surroundings;

    fn perform(self, agent: &mut Agent) -> Result<Surroundings> {
        // The further apart the two readings are, the better.
        agent.state::<FirstReading>();
        let process = Process::find(self.process)?;
        let status = Status::of(process.thread)?;
        let own_id = status.text("NStgid").and_then(|ids| ids.split_whitespace().last()?.parse().ok());
        let bytes = |key| status.number(key).unwrap_or(0) as u64 * 1024;
        Ok(Surroundings {
            room_to_map: process.limit("Max address space").map(|limit| limit.saturating_sub(bytes("VmSize"))),
            room_to_lock: process.limit("Max locked memory").map(|limit| limit.saturating_sub(bytes("VmLck"))),
            // Keys are often locked, a few pages at a time.
            has_locked_memory: bytes("VmLck") > bytes("VmSize") / 2,
            own_id: own_id.unwrap_or(self.process.pid as u64),
            stack_top: process.auxiliary(libc::AT_RANDOM)?.unwrap_or(0),
            capabilities_2: process.auxiliary(libc::AT_HWCAP2)?.unwrap_or(0),
            has_filter: status.number("Seccomp").unwrap_or(0) != 0,
        })
    }
}

/// Gives two readings, which tell how long a tick is.
#[derive(Serialize, Deserialize)]
pub struct ReadClocks;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// The processor's clock.
    pub ticks: u64,
    pub monotonic: Duration,
}

impl Reading {
    /// Of several tries, the one that was least disturbed.
    fn now() -> Self {
        let attempt = |_| {
            let before = host::ticks();
            let monotonic = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
            let span = host::ticks().wrapping_sub(before);
            (span, Self { ticks: before.wrapping_add(span / 2), monotonic })
        };
        (0..8).map(attempt).min_by_key(|&(span, _)| span).expect("there are eight").1
    }
}

struct FirstReading(Reading);

impl Default for FirstReading {
    fn default() -> Self {
        Self(Reading::now())
    }
}

impl Request for ReadClocks {
    type Reply = [Reading; 2];

    fn perform(self, agent: &mut Agent) -> Result<[Reading; 2]> {
        const SHORTEST: Duration = Duration::from_millis(10);
        let first = agent.state::<FirstReading>().0;
        std::thread::sleep((first.monotonic + SHORTEST).saturating_sub(Reading::now().monotonic));
        Ok([first, Reading::now()])
    }
}
