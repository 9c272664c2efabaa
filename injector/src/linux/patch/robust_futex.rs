//! A word of a shared file that says when we have ended, however that happens.
//!
//! A thread of ours owns the word as a robust futex, so the kernel sets `FUTEX_OWNER_DIED` in it. Only the kernel
//! touches our mapping, so a target that shortens the file cannot end us.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use crate::error::Result;
use crate::linux::process::page_size;
use crate::linux::threading::{self, Sender};

const HEARTBEAT: Duration = Duration::from_millis(25);

/// `offset` is in the first page. The word at `heartbeat` is cleared often, to show that we are not stopped. Dropping
/// the result ends the thread.
pub fn own(file: &File, offset: u8, heartbeat: u8) -> Result<Sender<()>> {
    let (file, (ends_thread, end), (ready, is_ready)) = (file.try_clone()?, threading::channel(), threading::channel());
    threading::spawn(move || {
        let (size, access) = (page_size() as usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: this makes a new mapping, to which no reference is ever made.
        let page = unsafe { libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if page == libc::MAP_FAILED {
            return;
        }
        _ = file.write_all_at(&nix::unistd::gettid().as_raw().to_ne_bytes(), offset.into());
        // The head is the first entry, the distance from an entry to its futex, and a pending entry. The one entry
        // follows, and leads back.
        let mut list = [0usize; 4];
        let head = (&raw mut list).expose_provenance();
        let entry = head + 3 * size_of::<usize>();
        list = [entry, (page.expose_provenance() + usize::from(offset)).wrapping_sub(entry), 0, head];
        // SAFETY: the list outlives its registration, and this thread takes no robust mutex of the C library.
        unsafe { libc::syscall(libc::SYS_set_robust_list, &raw const list, entry - head) };
        _ = ready.send(());
        while end.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            _ = file.write_all_at(&[0; 4], heartbeat.into());
        }
        // SAFETY: a null list is an empty one, and nothing else uses the page.
        unsafe {
            libc::syscall(libc::SYS_set_robust_list, 0usize, entry - head);
            libc::munmap(page, size);
        }
    })?;
    // If the thread failed to register the futex, a waiter only takes longer to give up on us.
    _ = is_ready.recv();
    Ok(ends_thread)
}
