//! A pipe or a socket that carries [messages](frame), and gives up on a peer that has fallen silent.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, shutdown};

use crate::error::Result;
use crate::linux::threading;
use crate::wire::frame::{self, Kind};
use crate::wire::{self, HEARTBEAT, LONGEST_SILENCE};

/// One direction of a link. It gives up on a silence.
pub struct Stream {
    file: File,
    pub time_limit: Duration,
    /// The most that one write can take without blocking, once `poll` has said that there is room.
    largest_write: usize,
}

impl Stream {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self { file: descriptor.into(), time_limit: LONGEST_SILENCE, largest_write: libc::PIPE_BUF }
    }

    /// For a pipe that nobody else has open, and that may so be made not to block.
    pub fn exclusive(descriptor: OwnedFd) -> Result<Self> {
        fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { largest_write: usize::MAX, ..Self::new(descriptor) })
    }

    /// Ends both directions of a socket, whoever else has inherited it.
    pub fn shut_down(&self) {
        _ = shutdown(self.file.as_raw_fd(), Shutdown::Both);
    }

    fn when_ready(&mut self, event: PollFlags, act: &mut dyn FnMut(&File) -> io::Result<usize>) -> io::Result<usize> {
        let limit = PollTimeout::try_from(self.time_limit).unwrap_or(PollTimeout::NONE);
        loop {
            match poll(&mut [PollFd::new(self.file.as_fd(), event)], limit) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                Ok(_) => match act(&self.file) {
                    Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                    outcome => return outcome,
                },
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

impl Read for Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLIN, &mut |mut file| file.read(bytes))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(self.largest_write)];
        self.when_ready(PollFlags::POLLOUT, &mut |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends messages. Dropping it closes the stream.
pub struct Sender {
    output: Arc<Mutex<Stream>>,
    _is_wanted: Option<threading::Sender<()>>,
}

impl Sender {
    /// A greeting that cannot be sent is no error yet: what the other side said before it left explains more.
    pub fn greet(mut output: Stream) -> Self {
        _ = output.write_all(wire::greeting().as_bytes());
        Self { output: Arc::new(Mutex::new(output)), _is_wanted: None }
    }

    /// Sends heartbeats whenever `is_due` says so, until this is dropped.
    pub fn with_heartbeat(mut self, is_due: impl Fn() -> bool + Send + 'static) -> Result<Self> {
        let ((is_wanted, dropped), output) = (threading::channel(), Arc::downgrade(&self.output));
        threading::spawn(move || {
            while dropped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                if let Some(output) = output.upgrade().filter(|_| is_due()) {
                    _ = send(&output, Kind::Heartbeat, &[]);
                }
            }
        })?;
        self._is_wanted = Some(is_wanted);
        Ok(self)
    }

    pub fn send(&self, kind: Kind, bytes: &[u8]) -> Result<()> {
        send(&self.output, kind, bytes)
    }
}

fn send(output: &Mutex<Stream>, kind: Kind, bytes: &[u8]) -> Result<()> {
    let message = frame::message(kind, bytes)?;
    threading::lock(output).write_all(&message).map_err(frame::failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_nobody_reads_or_writes_times_out() {
        let (_reader, writer) = io::pipe().unwrap();
        let mut unread = Stream { time_limit: Duration::from_millis(10), ..Stream::new(writer.into()) };
        assert_eq!(unread.write_all(&vec![0; 2 << 20]).unwrap_err().kind(), io::ErrorKind::TimedOut);
        let (reader, _writer) = io::pipe().unwrap();
        let stream = Stream { time_limit: Duration::from_millis(10), ..Stream::new(reader.into()) };
        assert!(frame::read(&mut io::BufReader::new(stream)).unwrap_err().message.contains("silent"));
    }
}
