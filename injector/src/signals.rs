//! Our own signals.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

/// Keeps Ctrl-C and Ctrl-Z from a transport, which is still needed to restore the target and to fetch its results.
pub fn shield(transport: &mut Command) {
    for key in [Signal::SIGINT, Signal::SIGTSTP] {
        // SAFETY: ignoring a signal is safe between `fork` and `exec`, and installs no handler.
        unsafe { transport.pre_exec(move || Ok(signal(key, SigHandler::SigIgn).map(drop)?)) };
    }
}

/// In this thread, and in those that it starts.
pub fn block_all() {
    _ = SigSet::all().thread_block();
}
