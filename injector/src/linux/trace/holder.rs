//! Keeping threads stopped between requests.

use super::threads::{LONGEST_WAIT, Threads};
use crate::error::Result;
use crate::linux::threading::{self, Receiver, Sender};

/// Work on the threads of a process, which only the thread of ours that traces them can do.
pub type Job = Box<dyn FnOnce(&mut Threads) + Send>;

/// Hands work to the thread of ours that holds a process. Dropping it lets the process go.
pub struct Holder {
    jobs: Option<Sender<Job>>,
    /// Disconnects once the process has been let go.
    is_free: Receiver<()>,
    /// How many suspensions have yet to be resumed.
    pub depth: u32,
}

/// The holding thread's end.
pub struct Jobs {
    jobs: Receiver<Job>,
    _is_free: Sender<()>,
}

impl Holder {
    pub fn new() -> (Self, Jobs) {
        let ((sender, jobs), (_is_free, is_free)) = (threading::channel(), threading::channel());
        (Self { jobs: Some(sender), is_free, depth: 1 }, Jobs { jobs, _is_free })
    }

    /// Holds what `stop` gives, on a new thread.
    pub fn spawn(stop: impl FnOnce() -> Result<Threads> + Send + 'static) -> Result<Self> {
        let ((holder, jobs), (outcome, has_stopped)) = (Self::new(), threading::channel());
        threading::spawn(move || match stop() {
            // They are let go before `jobs` is dropped.
            Ok(mut threads) => {
                _ = outcome.send(Ok(()));
                jobs.serve(&mut threads);
            }
            Err(error) => _ = outcome.send(Err(error)),
        })?;
        has_stopped.recv()?.map(|()| holder)
    }

    /// The job is dropped if the holding thread has ended.
    pub fn submit(&self, job: Job) {
        _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.jobs = None;
        _ = self.is_free.recv();
    }
}

impl Jobs {
    /// Works until the holder is dropped, which then waits until this is dropped too.
    pub fn serve(&self, threads: &mut Threads) {
        threads.is_held = true;
        while let Ok(job) = self.jobs.recv() {
            // Stopping the spared thread as well is harmless while it waits for our answer.
            let spared = threads.spared;
            _ = threads.stop_some(spared.as_slice(), LONGEST_WAIT);
            job(threads);
            threads.let_go(&|thread| Some(thread) == spared);
        }
        threads.is_held = false;
    }
}
