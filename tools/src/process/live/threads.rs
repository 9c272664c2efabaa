//! The threads of a process.

use std::ops::Range;

use regraft_injector::requests::{Call, ListThreads, MoveThreads, Resume, Suspend};

use super::{Process, ProcessAddress, Protection};
use crate::error::{Error, Result};

impl Process {
    /// The ids of its threads.
    pub fn thread_ids(&self) -> Result<Vec<u32>> {
        let threads = self.ask("list the threads of", ListThreads { process: self.id() })?;
        Ok(threads.into_iter().map(|thread| thread as u32).collect())
    }

    /// Stops all its threads, and says how many suspensions are now in force. Each needs a [`resume`](Self::resume).
    /// They all end when the system is dropped or regraft dies.
    ///
    /// In the [current](Self::current) process the calling thread goes on, and would wait for ever for a lock that a
    /// stopped one holds.
    pub fn suspend(&self) -> Result<u32> {
        // SAFETY: the call has no arguments and cannot fail.
        let spared = self.is_current.then(|| unsafe { libc::gettid() });
        self.ask("suspend", Suspend { process: self.id(), spared })
    }

    /// Ends one suspension, and says how many are left. The threads run when none is.
    pub fn resume(&self) -> Result<u32> {
        self.ask("resume", Resume { process: self.id() })
    }

    /// Calls a procedure with at most six integer or pointer arguments, and waits for its result.
    ///
    /// It borrows a thread that is waiting for work, such as in `poll` or on a condition, and so holds no lock of the
    /// C library. If there is none within two seconds, the error is [`Busy`](crate::ErrorKind::Busy). A procedure that
    /// faults is abandoned, and the thread goes on as before.
    ///
    /// ```
    /// let process = regraft::live::Process::current()?;
    /// assert_eq!(process.call(process.export("labs")?, &[-7i64 as u64])?, 7);
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn call(&self, procedure: ProcessAddress, arguments: &[u64]) -> Result<u64> {
        self.make_call(procedure, arguments, false)
    }

    /// Like [`call`](Self::call), for a procedure that takes no lock. It borrows any thread, wherever that is.
    pub fn call_lock_free(&self, procedure: ProcessAddress, arguments: &[u64]) -> Result<u64> {
        self.make_call(procedure, arguments, true)
    }

    fn make_call(&self, procedure: ProcessAddress, arguments: &[u64], is_self_contained: bool) -> Result<u64> {
        let request = Call { process: self.id(), procedure, arguments: arguments.to_vec(), is_self_contained };
        self.ask(format_args!("call {procedure} in"), request)
    }

    /// Starts a detached thread that runs `procedure(argument)` with signals blocked. The process's own
    /// `pthread_create` makes it, so it may use the C library.
    pub fn start_thread(&self, procedure: ProcessAddress, argument: u64) -> Result<()> {
        let (create, detach) = (self.export("pthread_create")?, self.export("pthread_detach")?);
        let handle = self.allocate(8, Protection::ReadWrite)?;
        let started = self.call(create, &[handle.address().0, 0, procedure.0, argument]).and_then(|failure| {
            if failure as i32 != 0 {
                let cause = std::io::Error::from_raw_os_error(failure as i32);
                return Err(Error::from(cause).during(format_args!("cannot start a thread in {self}")));
            }
            let bytes = self.read(handle.address(), 8)?;
            self.call(detach, &[u64::from_le_bytes(std::array::from_fn(|index| bytes[index]))])
        });
        let freed = self.free(handle);
        started.and(freed)
    }

    /// Moves each thread that is running in `from`, or that a signal interrupted there, to the same offset from `to`.
    /// Says how many there were.
    pub fn move_threads(&self, from: Range<ProcessAddress>, to: ProcessAddress) -> Result<u32> {
        self.ask("move the threads of", MoveThreads { process: self.id(), from, to })
    }
}
