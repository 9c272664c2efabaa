//! The near end of a link.

use std::io::BufReader;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::unistd::{ForkResult, fork};

use super::server;
use super::stream::{Sender, Stream};
use crate::Pid;
use crate::error::{Context, Error, Result};
use crate::linux::trace::{Tracee, wait_until};
use crate::requests::{LARGEST_PIECE, Sink};
use crate::wire::frame::{self, Kind};
use crate::wire::{self, LONGEST_SILENCE, broken};

/// Someone may be typing a password.
const LONGEST_LOGIN: Duration = Duration::from_secs(120);
/// How long a server is given to restore its targets and end.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(10);

pub struct Link {
    name: String,
    sender: Option<Sender>,
    input: BufReader<Stream>,
    far_end: FarEnd,
    is_greeted: bool,
    /// Once a message is lost, no later one can be matched to its request.
    failure: Option<Error>,
}

enum FarEnd {
    Transport(Child),
    Helper(Pid),
}

impl Link {
    /// How many requests may be sent before a reply is read.
    pub const WINDOW: usize = server::LONGEST_QUEUE;

    pub fn start(mut transport: Command, name: &str) -> Result<Self> {
        let program = transport.get_program().display().to_string();
        crate::linux::signals::shield(&mut transport);
        let child = transport.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| broken(format!("cannot start {program}: {error}")).caused_by(error))?;
        let (output, input) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let sender = Sender::greet(Stream::exclusive(output.into())?).with_heartbeat(|| true)?;
        Ok(Self::new(name, sender, input.into(), FarEnd::Transport(child)))
    }

    /// To a forked copy of this process. Nothing here runs on a thread of its own, as those may all be stopped.
    pub fn to_helper() -> Result<Self> {
        let (near, far) = UnixStream::pair()?;
        // SAFETY: the child only allocates and starts threads, which glibc and musl allow after a fork, and takes none
        // of this program's locks. It never returns.
        match unsafe { fork() }.context("cannot start a helper process")? {
            ForkResult::Child => help(far),
            ForkResult::Parent { child } => {
                // SAFETY: this only tells Yama, if it is there, who may trace us.
                unsafe { libc::prctl(libc::PR_SET_PTRACER, child.as_raw() as libc::c_ulong) };
                let sender = Sender::greet(Stream::new(near.try_clone()?.into()));
                Ok(Self::new("regraft's helper process", sender, near.into(), FarEnd::Helper(child.as_raw())))
            }
        }
    }

    fn new(name: &str, sender: Sender, input: OwnedFd, far_end: FarEnd) -> Self {
        let (name, input) = (name.to_owned(), BufReader::new(Stream::new(input)));
        Self { name, sender: Some(sender), input, far_end, is_greeted: false, failure: None }
    }

    pub fn send(&mut self, name: &str, fields: &[u8]) -> Result<()> {
        let bytes = [name.as_bytes(), &[0], fields].concat();
        self.guarded(|link| {
            let sent = link.sender.as_ref().map_or(Ok(()), |sender| sender.send(Kind::Request, &bytes));
            sent.or_else(|error| link.await_greeting().and(Err(error)))
        })
    }

    /// The far side still answers what it has been sent, and then ends. So no reply is waited for in vain.
    pub fn end_requests(&mut self) {
        self.sender = None;
    }

    /// `decode` gets the reply. If it fails, the link counts as broken.
    pub fn receive(&mut self, sink: Sink<'_>, decode: Sink<'_>) -> Result<()> {
        self.guarded(|link| {
            link.await_greeting()?;
            let mut taken = Ok(());
            loop {
                match frame::read(&mut link.input)?.ok_or_else(|| broken("the connection was lost"))? {
                    (Kind::Piece, piece) if piece.len() <= LARGEST_PIECE => taken = taken.and_then(|()| sink(&piece)),
                    (Kind::Reply, reply) => return decode(&reply).map(|()| taken),
                    (Kind::Failure, error) => return Ok(Err(wire::decode(&error)?)),
                    _ => return Err(wire::damaged()),
                }
            }
        })?
    }

    /// The first request does not wait for this, which saves a round trip.
    fn await_greeting(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_greeted, true) {
            return Ok(());
        }
        self.input.get_mut().time_limit = LONGEST_LOGIN;
        let heard = frame::read_greeting(&mut self.input);
        self.input.get_mut().time_limit = LONGEST_SILENCE;
        heard.map_err(|error| {
            let cure = "the far side needs this version of regraft in its PATH or named by --remote-command: copy a \
                        static build there, or run `cargo install regraft`";
            broken(format!("{error}. Once the transport works, {cure}"))
        })
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let outcome = work(self).context(format!("cannot talk to regraft through {}", self.name));
        outcome.inspect_err(|error| (self.failure, self.sender) = (Some(error.clone()), None))
    }
}

/// The helper's whole life.
fn help(stream: UnixStream) -> ! {
    let own = stream.as_raw_fd() as u32;
    // SAFETY: the descriptors that close belong to code that will never run again in this process. It must not keep
    // the program's files and connections open, nor run its signal handlers.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, own.saturating_sub(1), 0);
        libc::syscall(libc::SYS_close_range, own + 1, u32::MAX, 0);
    }
    crate::linux::signals::block_all();
    // Another thread may have held the logger's lock at the fork.
    log::set_max_level(log::LevelFilter::Off);
    // The parent sends no heartbeats, since its end is sure to close the stream.
    let serve = || server::serve_until_silent(stream.try_clone()?.into(), stream.into(), Duration::MAX);
    _ = std::panic::catch_unwind(serve);
    // SAFETY: it ends the process without the program's exit handlers.
    unsafe { libc::_exit(0) }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.sender = None;
        match &mut self.far_end {
            FarEnd::Transport(child) => {
                let limit = if self.failure.is_some() { Duration::from_millis(200) } else { LONGEST_SHUTDOWN };
                if !wait_until(limit, &mut || matches!(child.try_wait(), Ok(Some(_)))) {
                    _ = child.kill().and_then(|()| child.wait());
                }
            }
            FarEnd::Helper(pid) => {
                self.input.get_ref().shut_down();
                Tracee(*pid).wait();
                Tracee(*pid).reap();
            }
        }
    }
}
