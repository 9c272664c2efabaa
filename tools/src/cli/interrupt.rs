//! Catching Ctrl-C and other requests to end, for commands that must clean up first.

use std::process::ExitCode;
use std::sync::atomic::{AtomicI32, Ordering};

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: i32) {
    CAUGHT.store(signal, Ordering::Relaxed);
}

pub(super) extern "C" fn nothing(_: i32) {}

/// Like [`catch`], but a signal that is ignored stays so, for a launched command to inherit.
pub(super) fn catch_for_command() {
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().for_each(|signal| handle_unless_ignored(signal, note));
}

/// From now on, a request to end is only noted. Ctrl-Z is refused, since a process that we trace would soon stop too.
pub fn catch() {
    [libc::SIGINT, libc::SIGTERM].into_iter().for_each(|signal| handle(signal, note));
    handle_unless_ignored(libc::SIGHUP, note);
    handle_unless_ignored(libc::SIGTSTP, refuse_suspension);
}

extern "C" fn refuse_suspension(_: i32) {
    const MESSAGE: &str = "warning: regraft cannot be suspended, as that would hold up its target; Ctrl-C ends it\n";
    // SAFETY: `write` is safe in a handler and reads only the text. The interrupted code gets its `errno` back.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        *libc::__errno_location() = errno;
    }
}

pub fn has_come() -> bool {
    CAUGHT.load(Ordering::Relaxed) != 0
}

/// The signal that came since the last call, if one did.
pub fn take() -> Option<i32> {
    Some(CAUGHT.swap(0, Ordering::Relaxed)).filter(|&signal| signal != 0)
}

/// Ignores a signal, in a way that launched commands do not inherit.
pub(super) fn disregard(signal: i32) {
    handle_unless_ignored(signal, nothing);
}

/// `handler` must be safe to run at any instant.
pub(super) fn handle(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: each of our handlers only stores to an atomic or makes a system call.
    unsafe { libc::signal(signal, handler as libc::sighandler_t) };
}

fn handle_unless_ignored(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: ignoring a signal installs no handler.
    if unsafe { libc::signal(signal, libc::SIG_IGN) } != libc::SIG_IGN {
        handle(signal, handler);
    }
}

/// Ends as a launched command did, but without a core dump.
pub(super) fn die_of(signal: i32) -> ExitCode {
    // SAFETY: the calls take plain numbers, and the default action runs no code of ours.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128u8.wrapping_add(signal as u8))
}
