//! Writing edits a page at a time, and finding the pages that someone has written.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use regraft_ir::Span;
use regraft_ir::stored::patch::{self, ATOMIC_SIZE, Edit, Patch, STAGES, Stage};

use super::Decoded;
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::process::{Process, page_size};
use crate::linux::threading::lock;
use crate::linux::trace::Sleepers;
use crate::{Mapping, ProcessAddress};

/// The edits of one stage in one page.
pub struct Write {
    stage: Stage,
    span: Span,
    /// Those of other stages may lie between them.
    edits: Range<usize>,
    /// The bytes before and after it. The next process, and the undoing, mostly find the same bytes, and then need not
    /// look at each edit.
    bytes: Mutex<[Vec<u8>; 2]>,
}

impl Write {
    /// In the order of writing.
    pub fn all(patch: &Patch) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for stage in STAGES {
            for (index, edit) in patch.edits.iter().enumerate().filter(|(_, edit)| edit.stage == stage) {
                match all.last_mut() {
                    Some(last)
                        if last.stage == stage && last.span.start.0 / ATOMIC_SIZE == edit.address.0 / ATOMIC_SIZE =>
                    {
                        (last.span.end, last.edits.end) = (edit.span().end, index + 1);
                    }
                    _ => all.push(Self { stage, span: edit.span(), edits: index..index + 1, bytes: Mutex::default() }),
                }
            }
        }
        all
    }

    /// Each with its place among the bytes that are written.
    fn edits<'a>(&'a self, patch: &'a Patch) -> impl Iterator<Item = (&'a Edit, Range<usize>)> {
        let offset = |address| (address - self.span.start) as usize;
        let own = patch.edits[self.edits.clone()].iter().filter(|edit| edit.stage == self.stage);
        own.map(move |edit| (edit, offset(edit.address)..offset(edit.span().end)))
    }
}

impl Decoded {
    /// Checks the old bytes, and has the kernel copy the pages now and not during the pause.
    pub fn prepare_edits(&self, memory: &Memory) -> Result<()> {
        let mut in_code = self.writes.iter().filter(|write| write.stage != Stage::Data);
        in_code.try_for_each(|write| self.rewrite(write, memory, |[old, _]| &old[..1]))
    }

    pub fn write_edits(&self, memory: &Memory) -> Result<()> {
        self.writes.iter().try_for_each(|write| self.rewrite(write, memory, |[_, new]| new))
    }

    /// `choose` says what to write, given the bytes before and after the edits.
    fn rewrite(&self, write: &Write, memory: &Memory, choose: fn(&[Vec<u8>; 2]) -> &[u8]) -> Result<()> {
        let start = ProcessAddress::of(write.span.start, self.bias);
        let (found, mut bytes) = (memory.bytes(start, write.span.size())?, lock(&write.bytes));
        if bytes[0] != found {
            let mut new = found.clone();
            for (edit, place) in write.edits(self) {
                if write.stage != Stage::Data && found[place.clone()] != *edit.old {
                    return Err(not_as_read(ProcessAddress::of(edit.address, self.bias)));
                }
                new[place].copy_from_slice(&edit.new);
            }
            *bytes = [found, new];
        }
        memory.write(start, choose(&bytes))
    }

    /// Passes over what is not ours: it was never written, was changed since, or was unmapped. Gives `false` if a page
    /// of code had none of its edits.
    pub fn undo_edits(&self, memory: &Memory, sleepers: &Sleepers) -> Result<bool> {
        let mut was_whole = true;
        for write in self.writes.iter().rev() {
            let start = ProcessAddress::of(write.span.start, self.bias);
            let found = match memory.bytes(start, write.span.size()) {
                Err(error) if error.kind != ErrorKind::Gone => continue,
                other => other?,
            };
            sleepers.check()?;
            let [old, new] = &*lock(&write.bytes);
            if write.stage != Stage::Data && *new == found {
                memory.write(start, old)?;
                continue;
            }
            let mut bytes = found.clone();
            for (edit, place) in write.edits(self) {
                let own = &mut bytes[place];
                if own.iter().zip(edit.old.iter().zip(&edit.new)).all(|(now, (old, new))| now == old || now == new) {
                    own.copy_from_slice(&edit.old);
                }
            }
            if bytes != found {
                memory.write(start, &bytes)?;
            } else if write.stage != Stage::Data {
                was_whole &= write.edits(self).all(|(edit, _)| edit.old == edit.new);
            }
        }
        Ok(was_whole)
    }
}

pub fn not_as_read(address: ProcessAddress) -> Error {
    failure!(
        Changed,
        "its code at {address} is not what was read; another regraft or a debugger may be changing it, so try again"
    )
}

/// The [digest](patch::digest) of each piece of [`ATOMIC_SIZE`] in the code of files that may no longer be the file's.
pub fn changed_code(process: &Process, memory: &Memory, mappings: &[Mapping]) -> Vec<(ProcessAddress, u64)> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const FILE_PAGE: u64 = 1 << 61;
    let (table, page) = (File::open(process.path("pagemap")), page_size());
    let mut pieces = Vec::new();
    for mapping in
        mappings.iter().filter(|mapping| mapping.protection.execute && mapping.inode != 0 && !mapping.is_shared)
    {
        let mut entries = vec![0; (mapping.size().min(4 << 30) / page * 8) as usize];
        let is_known =
            table.as_ref().is_ok_and(|table| table.read_exact_at(&mut entries, mapping.start.0 / page * 8).is_ok());
        for (&entry, index) in entries.as_chunks().0.iter().zip(0..) {
            let (entry, start) = (u64::from_ne_bytes(entry), mapping.start + index * page);
            if !is_known || (entry & PRESENT_OR_SWAPPED != 0 && entry & FILE_PAGE == 0) {
                let bytes = memory.bytes(start, page).unwrap_or_default();
                let chunks = bytes.chunks(ATOMIC_SIZE as usize).zip(0..);
                pieces.extend(chunks.map(|(bytes, index)| (start + index * ATOMIC_SIZE, patch::digest(bytes))));
            }
        }
    }
    pieces
}
