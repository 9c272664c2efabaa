//! A copy that runs.

use std::ops::Deref;
use std::time::Duration;

use regraft_injector::reflect::{Record, RunOptions};
use regraft_injector::requests::{EndCopy, KeepCopy, ReviewCopy, RunCopy, Started};

use crate::error::Result;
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

/// A listening socket that only the copy has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Twin {
    /// The socket's number, in both processes.
    pub descriptor: i32,
    /// Where the original listens.
    pub original: String,
    /// Where the copy listens: a port on loopback, or a path. Only our user and root can connect.
    pub address: String,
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
    pub(super) fn new(system: &System, started: Started) -> Self {
        let Started { copy, pause, twins, cut_off, warnings } = started;
        let twins =
            twins.into_iter().map(|it| Twin { descriptor: it.descriptor, original: it.original, address: it.address });
        let process = Process::new(system.clone(), copy);
        Self { process, pause, twins: twins.collect(), cut_off, warnings, is_ours: true }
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
        let denials =
            record.denied.into_iter().map(|((call, subject), count)| Denial { call, subject, count }).collect();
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
