//! A finished file: the input with some bytes changed, and more after it. Nothing is copied until it is written.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use regraft_ir::Address;

use crate::format::pe::DebugFile;

/// A gap this long is left as a hole.
const SMALLEST_HOLE: u64 = 1 << 20;

pub struct Output<'a> {
    input: &'a [u8],
    /// By offset. They take the place of the input's bytes, or follow them.
    pieces: Vec<(u64, Cow<'a, [u8]>)>,
    debug_file: Option<DebugFile>,
    /// Each says what the input had, and the output lacks.
    pub warnings: Vec<String>,
}

impl<'a> Output<'a> {
    /// `None` if two pieces overlap.
    pub(crate) fn new(input: &'a [u8], mut pieces: Vec<(u64, Cow<'a, [u8]>)>) -> Option<Self> {
        pieces.retain(|(_, bytes)| !bytes.is_empty());
        pieces.sort_by_cached_key(|&(offset, _)| Address(offset));
        let are_apart = pieces.windows(2).all(|pair| pair[0].0 + pair[0].1.len() as u64 <= pair[1].0);
        are_apart.then_some(Self { input, pieces, debug_file: None, warnings: Vec::new() })
    }

    pub(crate) fn whole(bytes: Vec<u8>, debug_file: Option<DebugFile>, warnings: Vec<String>) -> Self {
        Self { input: &[], pieces: vec![(0, bytes.into())], debug_file, warnings }
    }

    /// Whether the names of its code are in a file of their own: a PDB.
    pub fn has_debug_file(&self) -> bool {
        self.debug_file.is_some()
    }

    /// Makes this file, which will be called `own_name`, refer to its debug file as `name`, and returns that file.
    pub fn take_debug_file(&mut self, own_name: &[u8], name: &[u8]) -> Option<Vec<u8>> {
        Some(self.debug_file.take()?.finish(self.pieces[0].1.to_mut(), own_name, name))
    }

    pub fn write_to(&self, file: &mut File) -> io::Result<()> {
        let mut buffered = BufWriter::with_capacity(1 << 18, file);
        self.stream(&mut buffered)?;
        buffered.flush()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut cursor = io::Cursor::new(Vec::new());
        self.stream(&mut cursor).expect("writing to memory does not fail");
        cursor.into_inner()
    }

    fn stream(&self, out: &mut (impl Write + Seek)) -> io::Result<()> {
        let input_between = |start: u64, end: u64| {
            self.input.get(start as usize..self.input.len().min(end as usize)).unwrap_or_default()
        };
        let mut written = 0;
        for (offset, bytes) in &self.pieces {
            let kept = input_between(written, *offset);
            // The input has holes too, if it was rewritten before.
            for part in kept.chunks(SMALLEST_HOLE as usize) {
                let is_hole = part.iter().all(|&byte| byte == 0);
                if is_hole { write_zeros(out, part.len() as u64)? } else { out.write_all(part)? }
            }
            write_zeros(out, offset - written - kept.len() as u64)?;
            out.write_all(bytes)?;
            written = offset + bytes.len() as u64;
        }
        out.write_all(input_between(written, u64::MAX))
    }
}

/// It may only seek, so the file has its full length only once something follows the zeros.
fn write_zeros(out: &mut (impl Write + Seek), count: u64) -> io::Result<()> {
    if count != 0 && (count < SMALLEST_HOLE || out.seek(SeekFrom::Current(count as i64)).is_err()) {
        io::copy(&mut io::repeat(0).take(count), out)?;
    }
    Ok(())
}
