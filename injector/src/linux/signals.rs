//! Our own signals.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};

/// Keeps Ctrl-C and Ctrl-Z from a transport, which is still needed to restore the target and to fetch its results.
pub fn shield(transport: &mut Command) {
    for key in [Signal::SIGINT, Signal::SIGTSTP] {
        // SAFETY: ignoring a signal is safe between `fork` and `exec`, and installs no handler.
        unsafe { transport.pre_exec(move || Ok(signal(key, SigHandler::SigIgn).map(drop)?)) };
    }
}

/// Some signals as the kernel's bit set.
pub const fn signal_set(signals: &[i32]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | signal_set(rest),
    }
}

pub const IGNORED_BY_DEFAULT: u64 = signal_set(&[libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]);

/// Blocks every signal in this thread, and in the threads that it starts.
pub fn block_all() {
    _ = SigSet::all().thread_block();
}

/// The count of [`Deferral`]s, above a bit that says that a signal is being obeyed and the set of those that wait.
static STATE: AtomicU64 = AtomicU64::new(0);
const ONE_DEFERRAL: u64 = 1 << 33;
const OBEYING: u64 = 1 << 32;
const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const SUSPENDING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

/// From now on, a signal that would suspend or end this process waits for as long as a target's thread is stopped.
/// A second one that would end it does so at once. This sets handlers, so it is for a program's `main`.
pub fn defer_during_pauses() {
    for key in ENDING.into_iter().chain(SUSPENDING) {
        // SAFETY: ignoring a signal installs no handler, and ours uses only an atomic and system calls.
        unsafe {
            if !matches!(signal(key, SigHandler::SigIgn), Ok(SigHandler::SigIgn)) {
                _ = signal(key, SigHandler::Handler(obey_or_defer));
            }
        }
    }
}

extern "C" fn obey_or_defer(number: i32) {
    let Ok(key) = Signal::try_from(number) else { return };
    let (bit, errno) = (1 << number, nix::errno::Errno::last_raw());
    let note = |state| Some(if state < OBEYING { OBEYING } else { state | bit });
    let before = STATE.fetch_update(SeqCst, SeqCst, note).unwrap_or_default();
    if before < OBEYING || ENDING.contains(&key) && (before & bit != 0 || before < ONE_DEFERRAL) {
        // SAFETY: as in `defer_during_pauses`.
        unsafe {
            _ = signal(key, SigHandler::SigDfl);
            _ = SigSet::from(key).thread_unblock();
            _ = raise(key);
            _ = signal(key, SigHandler::Handler(obey_or_defer));
        }
        // Like the kernel, forget the suspensions that came before the process was continued.
        STATE.fetch_and(!(ONE_DEFERRAL - 1), SeqCst);
    }
    nix::errno::Errno::set_raw(errno);
}

/// The signals of [`defer_during_pauses`] wait while one exists.
pub(crate) struct Deferral(());

impl Deferral {
    pub fn begin() -> Self {
        let enter = |state: u64| (state & OBEYING == 0).then_some(state + ONE_DEFERRAL);
        while STATE.fetch_update(SeqCst, SeqCst, enter).is_err() {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        Self(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        let leave =
            |state: u64| Some(state.checked_sub(ONE_DEFERRAL).filter(|&rest| rest >= ONE_DEFERRAL).unwrap_or(0));
        let before = STATE.fetch_update(SeqCst, SeqCst, leave).unwrap_or_default();
        let is_due = |&key: &Signal| before < 2 * ONE_DEFERRAL && before & 1 << key as i32 != 0;
        for key in ENDING.into_iter().chain(SUSPENDING).filter(is_due) {
            _ = nix::sys::signal::kill(nix::unistd::getpid(), key);
        }
    }
}
