//! Messages on a stream: a kind, a size, and bytes that may be compressed.

use std::io::{self, BufRead, Read};

use super::{GREETING, LONGEST_SILENCE, VERSION, broken, damaged};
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
pub fn read_greeting(input: &mut dyn BufRead) -> Result<()> {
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
pub fn read(input: &mut dyn BufRead) -> Result<Option<(Kind, Vec<u8>)>> {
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

pub fn failure(error: io::Error) -> crate::Error {
    broken(match error.kind() {
        io::ErrorKind::TimedOut => format!("it has been silent for {} seconds", LONGEST_SILENCE.as_secs()),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe => "the connection was lost".to_owned(),
        _ => error.to_string(),
    })
}

pub fn message(kind: Kind, bytes: &[u8]) -> Result<Vec<u8>> {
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
}
