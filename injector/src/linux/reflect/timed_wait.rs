//! Which call a thread is in, when the kernel shows only `restart_syscall`.
//!
//! A wait with a time-out goes on through that call after any stop. What the kernel remembers of the wait is not
//! inherited, so a copy must issue it anew. The arguments are still in their registers, but the number is not, and
//! a C library may pass that to one instruction that serves all calls.

use crate::ProcessAddress;
use crate::linux::isa::POLL;
use crate::linux::memory::Memory;

/// Below this, a number is no address.
const LOWEST_ADDRESS: u64 = 4096;
const MOST_POLLED: u64 = 1 << 20;

/// The call that these are the arguments of. `is_loaded` says whether the code before it loads a number.
pub fn number(arguments: [u64; 6], memory: &Memory, is_loaded: impl Fn(i64) -> bool) -> Option<i64> {
    let fitting = fitting(arguments, |address| memory.word(ProcessAddress(address)).ok());
    fitting.iter().copied().find(|&number| is_loaded(number)).or(fitting.first().copied())
}

/// The waits that the kernel would have accepted these arguments for, the most demanding first.
fn fitting([first, second, third, fourth, ..]: [u64; 6], word: impl Fn(u64) -> Option<u64>) -> Vec<i64> {
    let is_time = |address: u64| {
        let nanoseconds = address.checked_add(8).and_then(&word);
        word(address).is_some_and(|seconds| seconds as i64 >= 0) && nanoseconds.is_some_and(|it| it < 1_000_000_000)
    };
    let is_mapped = |address: u64| address >= LOWEST_ADDRESS && word(address & !7).is_some();
    let is_clock = i32::try_from(first as i64).is_ok_and(|clock| clock < 16) || first >> 31 == 1 && !is_mapped(first);
    let is_futex_wait = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&(second as i32 & libc::FUTEX_CMD_MASK));
    let is_poll = second <= MOST_POLLED && (second == 0 || is_mapped(first)) && third as i32 != 0;
    let waits = [
        // With an absolute time it would be restarted under its own number.
        (libc::SYS_clock_nanosleep, is_clock && second as i32 == 0 && is_time(third)),
        (
            libc::SYS_futex,
            is_futex_wait && second >> 32 == 0 && first.is_multiple_of(4) && is_mapped(first) && is_time(fourth),
        ),
        (libc::SYS_nanosleep, is_time(first) && (second == 0 || is_mapped(second))),
    ];
    let poll = POLL.map(|number| (number, is_poll));
    waits.into_iter().chain(poll).filter_map(|(number, fits)| fits.then_some(number)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wait_is_told_by_its_arguments() {
        const TIME: u64 = 0x7f00_0000_1000;
        const OTHER: u64 = 0x7f00_0000_2000;
        let word = |address: u64| match address & !0xfff {
            TIME => Some(5),
            OTHER => Some(0x1_0000_0003),
            _ => None,
        };
        let first = |[a, b, c, d]: [u64; 4]| fitting([a, b, c, d, 0, 0], word).first().copied();
        assert_eq!(first([0, 0, TIME, TIME]), Some(libc::SYS_clock_nanosleep));
        assert_eq!(first([-6i64 as u64, 0, TIME, 0]), Some(libc::SYS_clock_nanosleep));
        assert_eq!(first([TIME, 0, 0, 0]), Some(libc::SYS_nanosleep));
        assert_eq!(first([TIME, OTHER, 7, 7]), Some(libc::SYS_nanosleep));
        assert_eq!(first([OTHER, 0x189, 0, TIME]), Some(libc::SYS_futex));
        assert_eq!(first([TIME, 0, 1, TIME]), Some(libc::SYS_futex));
        assert_eq!(first([OTHER, 9, 1000, 0]), POLL);
        assert_eq!(first([TIME, 1, u64::MAX, 0]), POLL);
        assert_eq!(first([0, 0, 1000, 0]), POLL);
        assert_eq!(first([1, 2, 3, 4]), None);
    }
}
