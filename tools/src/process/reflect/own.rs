//! A process that copies itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use regraft_injector::ProcessAddress;

use super::{ReflectOptions, Reflection};

use crate::error::Result;
use crate::process::live::Process;

const UNDECIDED: u32 = 0;
/// The agent writes this, into the copy alone.
const IN_COPY: u32 = 1;
const IN_ORIGINAL: u32 = 2;

/// Which of the two processes [`reflect_self`] has returned in.
#[derive(Debug)]
pub enum Reflected {
    /// The one that called, which owns the copy.
    Original(Box<Reflection>),
    /// The copy.
    Copy,
}

/// Makes a running copy of this process, and returns in both, as `fork` does. Unlike a fork, the copy has all the
/// threads, so it may use any lock; and it is isolated.
///
/// For a copy that does not run, take a [`snapshot`](Process::snapshot) of [`Process::current`].
///
/// ```
/// use regraft::live::ExitStatus;
/// use regraft::reflect::{ReflectOptions, Reflected};
///
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let worker = std::thread::spawn(move || receiver.iter().sum());
/// sender.send(40).unwrap();
/// match regraft::reflect::reflect_self(&ReflectOptions::default())? {
///     Reflected::Copy => {
///         sender.send(2).unwrap();
///         drop(sender);
///         std::process::exit(worker.join().unwrap());
///     }
///     Reflected::Original(copy) => assert_eq!(copy.wait()?, ExitStatus::Exited(42)),
/// }
/// drop(sender);
/// assert_eq!(worker.join().unwrap(), 40);
/// # Ok::<(), regraft::Error>(())
/// ```
pub fn reflect_self(options: &ReflectOptions) -> Result<Reflected> {
    let (process, sign, mut options) = (Process::current()?, Arc::new(AtomicU32::new(UNDECIDED)), options.clone());
    options.0.sign = Some(ProcessAddress(sign.as_ptr().expose_provenance() as u64));
    // Another thread asks, since the answer never comes in the copy.
    let requester = std::thread::Builder::new().spawn({
        let (process, sign) = (process.clone(), sign.clone());
        move || {
            let copy = process.reflect(&options);
            _ = sign.compare_exchange(UNDECIDED, IN_ORIGINAL, Ordering::Release, Ordering::Relaxed);
            futex(&sign, libc::FUTEX_WAKE, 1);
            copy
        }
    })?;
    loop {
        match sign.load(Ordering::Acquire) {
            UNDECIDED => futex(&sign, libc::FUTEX_WAIT, UNDECIDED),
            IN_COPY => {
                // Dropping it would end the helper process, which belongs to the original.
                std::mem::forget(process);
                return Ok(Reflected::Copy);
            }
            _ => {
                let copy = requester.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                return Ok(Reflected::Original(Box::new(copy)));
            }
        }
    }
}

/// A wait is issued anew in the copy, and so sees the word that was changed there.
fn futex(word: &AtomicU32, operation: i32, value: u32) {
    // SAFETY: the word outlives the call, and there is no time-out to read.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, 0usize) };
}
