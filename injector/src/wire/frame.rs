//! Messages on a stream: a kind, a size, and bytes that may be compressed.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{GREETING, HEARTBEAT, LONGEST_SILENCE, VERSION, broken};
use crate::error::Result;

/// Room for a patch that moves all of a very large program.
const LARGEST: usize = 512 << 20;
const COMPRESSED: u8 = 0x80;
/// LZ4 does no better, so a larger claim is a lie.
const BEST_RATIO: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Heartbeat,
    /// A request's name, a zero byte and its fields.
    Request,
    Piece,
    Reply,
    Failure,
}

const KINDS: [Kind; 5] = [Kind::Heartbeat, Kind::Request, Kind::Piece, Kind::Reply, Kind::Failure];

/// Reads the other side's first line.
pub fn read_greeting(input: &mut impl BufRead) -> Result<()> {
    let mut line = Vec::new();
    input.take(200).read_until(b'\n', &mut line).map_err(failure)?;
    let line = String::from_utf8_lossy(&line);
    match line.trim_end().strip_prefix(GREETING).and_then(|version| version.parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(other) => {
            Err(broken(format!("it speaks version {other} of the protocol, and this regraft speaks {VERSION}")))
        }
        None if line.is_empty() => Err(broken("it ended without a word")),
        None => Err(broken(format!(
            "it printed {:?} where regraft should speak; if that is a login banner, keep it off the standard output of \
             commands",
            line.trim_end()
        ))),
    }
}

/// The next message that is not a heartbeat. `None` at a clean end.
pub fn read(input: &mut impl BufRead) -> Result<Option<(Kind, Vec<u8>)>> {
    loop {
        if input.fill_buf().map_err(failure)?.is_empty() {
            return Ok(None);
        }
        let mut header = [0; 5];
        input.read_exact(&mut header).map_err(failure)?;
        let [tag, size @ ..] = header;
        let (kind, size) = (KINDS.get(usize::from(tag & !COMPRESSED)), u32::from_le_bytes(size) as usize);
        let &kind = kind.filter(|_| size <= LARGEST).ok_or_else(damaged)?;
        // Memory is spent only on bytes that have come.
        let mut bytes = Vec::new();
        if input.take(size as u64).read_to_end(&mut bytes).map_err(failure)? != size {
            return Err(failure(io::ErrorKind::UnexpectedEof.into()));
        }
        if tag & COMPRESSED != 0 {
            let (whole, packed) = lz4_flex::block::uncompressed_size(&bytes).map_err(|_| damaged())?;
            if whole > LARGEST.min(size * BEST_RATIO) {
                return Err(damaged());
            }
            bytes = lz4_flex::decompress(packed, whole).map_err(|_| damaged())?;
        }
        if kind != Kind::Heartbeat {
            return Ok(Some((kind, bytes)));
        }
    }
}

fn damaged() -> crate::Error {
    broken("it sent a damaged message")
}

fn failure(error: io::Error) -> crate::Error {
    broken(match error.kind() {
        io::ErrorKind::TimedOut => format!("it has been silent for {} seconds", LONGEST_SILENCE.as_secs()),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe => "the connection was lost".to_owned(),
        _ => error.to_string(),
    })
}

/// One direction of a link. It gives up on a silence.
pub struct Stream {
    file: File,
    pub patience: Duration,
    /// The most that one write can take without blocking, once `poll` has said that there is room.
    largest_write: usize,
}

impl Stream {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self { file: descriptor.into(), patience: LONGEST_SILENCE, largest_write: libc::PIPE_BUF }
    }

    /// For a pipe that nobody else has open, and that may so be made not to block.
    pub fn exclusive(descriptor: OwnedFd) -> Result<Self> {
        fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { largest_write: usize::MAX, ..Self::new(descriptor) })
    }

    /// Ends both directions of a socket, whoever else has inherited it.
    pub fn shut_down(&self) {
        // SAFETY: the call takes plain numbers.
        unsafe { libc::shutdown(self.file.as_raw_fd(), libc::SHUT_RDWR) };
    }

    fn when_ready<T>(&mut self, event: PollFlags, act: impl FnMut(&mut File) -> io::Result<T>) -> io::Result<T> {
        let (limit, mut act) = (PollTimeout::try_from(self.patience).unwrap_or(PollTimeout::NONE), act);
        loop {
            match poll(&mut [PollFd::new(self.file.as_fd(), event)], limit) {
                Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
                Ok(_) => match act(&mut self.file) {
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
        self.when_ready(PollFlags::POLLIN, |file| file.read(bytes))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(self.largest_write)];
        self.when_ready(PollFlags::POLLOUT, |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends messages. Dropping it closes the stream.
pub struct Sender {
    output: Arc<Mutex<Stream>>,
    _is_wanted: Option<mpsc::Sender<()>>,
}

impl Sender {
    /// A greeting that cannot be sent is no error yet: what the other side said before it left explains more.
    pub fn greet(mut output: Stream) -> Self {
        _ = output.write_all(super::greeting().as_bytes());
        Self { output: Arc::new(Mutex::new(output)), _is_wanted: None }
    }

    /// Sends heartbeats whenever `is_due` says so, until this is dropped.
    pub fn with_heartbeat(mut self, is_due: impl Fn() -> bool + Send + 'static) -> Result<Self> {
        let ((is_wanted, dropped), output) = (mpsc::channel(), Arc::downgrade(&self.output));
        std::thread::Builder::new().spawn(move || {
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
    let message = message(kind, bytes)?;
    output.lock().unwrap_or_else(PoisonError::into_inner).write_all(&message).map_err(failure)
}

fn message(kind: Kind, bytes: &[u8]) -> Result<Vec<u8>> {
    if bytes.len() > LARGEST {
        return Err(broken(format!("a message may have at most {} MiB", LARGEST >> 20)));
    }
    let packed = (bytes.len() > 512).then(|| lz4_flex::compress_prepend_size(bytes));
    let packed = packed.filter(|packed| packed.len() < bytes.len());
    let (tag, body) = packed.as_deref().map_or((kind as u8, bytes), |packed| (kind as u8 | COMPRESSED, packed));
    Ok([&[tag][..], &(body.len() as u32).to_le_bytes(), body].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_whole_and_heartbeats_are_passed_over() {
        let zeros = vec![0; 4 << 20];
        let sent = [(Kind::Piece, &zeros[..]), (Kind::Heartbeat, b""), (Kind::Reply, b"short")];
        let stream: Vec<u8> = sent.iter().flat_map(|&(kind, bytes)| message(kind, bytes).unwrap()).collect();
        assert!(stream.len() < zeros.len() / 100);
        let input = &mut &stream[..];
        assert_eq!(read(input).unwrap(), Some((Kind::Piece, zeros)));
        assert_eq!(read(input).unwrap(), Some((Kind::Reply, b"short".to_vec())));
        assert_eq!(read(input).unwrap(), None);
    }

    #[test]
    fn cut_oversized_and_lying_messages_are_refused() {
        let whole = message(Kind::Reply, &[7; 2000]).unwrap();
        assert!((1..whole.len()).all(|length| read(&mut &whole[..length]).is_err()));
        assert!(read(&mut &[3, 0xff, 0xff, 0xff, 0xff][..]).is_err());
        assert!(read(&mut &[3 | COMPRESSED, 5, 0, 0, 0, 0, 0, 0, 0x10, 0][..]).is_err());
    }

    #[test]
    fn a_stream_that_nobody_reads_or_writes_times_out() {
        let (_reader, writer) = io::pipe().unwrap();
        let mut unread = Stream { patience: Duration::from_millis(10), ..Stream::new(writer.into()) };
        assert_eq!(unread.write_all(&vec![0; 2 << 20]).unwrap_err().kind(), io::ErrorKind::TimedOut);
        let (reader, _writer) = io::pipe().unwrap();
        let stream = Stream { patience: Duration::from_millis(10), ..Stream::new(reader.into()) };
        assert!(read(&mut io::BufReader::new(stream)).unwrap_err().message.contains("silent"));
    }
}
