//! Ctrl-C and its kin, for commands that run until they are told to end.

use std::sync::atomic::{AtomicBool, Ordering};

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// From now on the first such signal is only noted. A second one ends the process.
pub fn catch() {
    extern "C" fn note(_: i32) {
        HAS_COME.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the structure is plain integers, and the handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            // As under `nohup`.
            if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                continue;
            }
            (action.sa_sigaction, action.sa_flags) =
                (note as *const () as usize, libc::SA_RESTART | libc::SA_RESETHAND);
            libc::sigaction(signal, &raw const action, std::ptr::null_mut());
        }
    }
}

pub fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}
