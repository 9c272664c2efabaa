//! A copy that runs, made from a process or from a dump.

use std::ops::Deref;
use std::time::Duration;

use regraft_injector::ProcessId;
use regraft_injector::reflect::{Record, RunOptions, Twin};
use regraft_injector::requests::{
    EndCopy, FillCopy, KeepCopy, PrepareCopy, PrepareHeir, ReviewCopy, RunCopy, StartCopy, Started,
};

use crate::error::{Error, Result};
use crate::process::live::{Process, System};

/// How a running copy is connected to the world. By default it is not.
#[derive(Clone, Debug, Default)]
pub struct ReflectOptions(pub(super) RunOptions);

impl ReflectOptions {
    /// Gives each listening TCP or Unix socket a private [twin](Reflection::twins).
    pub fn listen(mut self, listens: bool) -> Self {
        self.0.listens = listens;
        self
    }

    /// Leaves a descriptor shared with the original, so that what the copy reads or writes there is real.
    pub fn share_descriptor(mut self, descriptor: i32) -> Self {
        self.0.shared.push(descriptor);
        self
    }
}

/// A running copy of a process, with all its memory and threads, that cannot reach the original or anything else.
///
/// It is a [`Process`] like any other. It ends when this is dropped, or when this process dies.
///
/// ```no_run
/// let original = regraft::live::System::local().open(4242)?;
/// let copy = original.reflect(&regraft::reflect::ReflectOptions::default())?;
/// let released = copy.call(copy.export("malloc_trim")?, &[0])?;
/// for denial in copy.end()?.denials {
///     println!("{} {}", denial.call, denial.subject);
/// }
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Debug)]
pub struct Reflection {
    process: Process,
    pause: Duration,
    twins: Vec<Twin>,
    cut_off: Vec<(i32, String)>,
    warnings: Vec<String>,
    is_ours: bool,
}

/// What a copy has been kept from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyReport {
    /// The number and the old target of each descriptor that no longer leads there.
    pub cut_off: Vec<(i32, String)>,
    /// The system calls that were swallowed or refused.
    pub denials: Vec<Denial>,
    /// It was ended so that the original would not run out of memory.
    pub ran_out_of_memory: bool,
}

/// Something that a copy tried, which would have reached outside.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// The system call's name.
    pub call: String,
    /// The path or the address, if it has one.
    pub subject: String,
    /// How often it tried. For `write`, how many bytes were swallowed.
    pub count: u64,
}

impl Process {
    /// Makes a running copy. This process stops only while the kernel copies its page tables.
    ///
    /// Where the copy cannot be isolated, the error is [`Denied`](crate::ErrorKind::Denied).
    pub fn reflect(&self, options: &ReflectOptions) -> Result<Reflection> {
        let started = self.ask("reflect", RunCopy { process: self.id(), options: options.0.clone() })?;
        Ok(Reflection::new(self.system(), started))
    }
}

impl Reflection {
    fn new(system: &System, started: Started) -> Self {
        let Started { copy, pause, twins, cut_off, warnings } = started;
        Self { process: Process::new(system.clone(), copy), pause, twins, cut_off, warnings, is_ours: true }
    }

    /// How long the original was stopped.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// The sockets that [`ReflectOptions::listen`] asked for.
    pub fn twins(&self) -> &[Twin] {
        &self.twins
    }

    /// What the user should know, such as that memory is too short for the copy to last.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What it has been kept from so far.
    pub fn report(&self) -> Result<CopyReport> {
        self.ask("review", ReviewCopy { copy: self.id() }).map(|record| self.report_of(record))
    }

    /// Ends it, with all the processes that it has started.
    pub fn end(mut self) -> Result<CopyReport> {
        self.is_ours = false;
        self.ask("end", EndCopy { copy: self.id() }).map(|record| self.report_of(record))
    }

    /// Lets it outlive this process, still isolated. It lasts until it ends by itself or is killed.
    pub fn keep(mut self) -> Result<Process> {
        self.is_ours = false;
        self.ask("keep", KeepCopy { copy: self.id() }).map(|()| self.process.clone())
    }

    fn report_of(&self, record: Record) -> CopyReport {
        let denial = |((call, subject), count)| Denial { call, subject, count };
        let denials = record.denied.into_iter().map(denial).collect();
        CopyReport { cut_off: self.cut_off.clone(), denials, ran_out_of_memory: record.ran_out_of_memory }
    }
}

impl Deref for Reflection {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Reflection {
    fn drop(&mut self) {
        if self.is_ours {
            _ = self.ask("end", EndCopy { copy: self.id() });
        }
    }
}

#[cfg(feature = "diagnosis")]
impl super::Snapshot {
    /// Makes a running copy from one of regraft's core files, on a system of the same architecture.
    ///
    /// The programs, libraries and files that the process had open must be at their old paths there. The copy runs as
    /// our user, with no capabilities, and is isolated as any copy is.
    pub fn resume(&self, system: &System, options: &ReflectOptions) -> Result<Reflection> {
        let attempt = format!("cannot resume {self}{}", system.whereabouts());
        if !self.is_core_file() {
            return Err(Error::invalid("a held copy must be dumped first").during(attempt));
        }
        let state = self.state().clone();
        let copy = match self.inheritance()? {
            Some(inheritance) => system.ask(&attempt, PrepareHeir { state, inheritance })?,
            None => system.ask(&attempt, PrepareCopy { state })?,
        };
        if let Err(error) = self.fill(system, copy) {
            _ = system.ask(&attempt, EndCopy { copy });
            return Err(error.during(attempt));
        }
        Ok(Reflection::new(system, system.ask(&attempt, StartCopy { copy, options: options.0.clone() })?))
    }

    fn fill(&self, system: &System, copy: ProcessId) -> Result<()> {
        /// How many pieces cross in one round trip.
        const BATCH: usize = 32;
        let send = |batch: &mut Vec<FillCopy>| {
            let replies = system.injector().ask_all(batch.drain(..));
            replies.into_iter().try_for_each(|reply| reply.map_err(Error::of_injector))
        };
        let mut batch = Vec::new();
        self.each_piece(&self.state().saved(&|_| true), &mut |address, bytes| {
            batch.push(FillCopy { copy, address, bytes: bytes.to_vec() });
            if batch.len() == BATCH { send(&mut batch) } else { Ok(()) }
        })?;
        send(&mut batch)
    }
}
