//! `regraft serve`.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, bail};

use super::{UsageError, interrupt};

pub fn run() -> Result<()> {
    if io::stdin().is_terminal() || io::stdout().is_terminal() {
        bail!(UsageError("`serve` is for --host and --via to start, without a terminal".into()));
    }
    let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    // Ctrl-C at the near side's terminal is for the near side, which then has us restore its targets.
    interrupt::handle(libc::SIGINT, interrupt::nothing);
    INPUT.store(input.as_raw_fd(), Ordering::Relaxed);
    [libc::SIGTERM, libc::SIGHUP].into_iter().for_each(|signal| interrupt::handle(signal, end_input));
    regraft_injector::serve(input, output).context("the client failed")
}

static INPUT: AtomicI32 = AtomicI32::new(-1);

/// The server then ends as it does when its link drops, and so restores its targets.
extern "C" fn end_input(_: i32) {
    // SAFETY: both calls are safe in a handler, and the descriptor stays valid for its owner.
    unsafe {
        libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC), INPUT.load(Ordering::Relaxed))
    };
}
