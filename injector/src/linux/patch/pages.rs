//! Writing edits a page at a time, and finding the pages that someone has written.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use regraft_ir::Address;
use regraft_ir::stored::patch::{self, ATOMIC_SIZE, Edit, STAGES, Stage};

use super::Decoded;
use crate::error::{Error, ErrorKind, Result, failure};
use crate::linux::memory::Memory;
use crate::linux::process::{Process, page_size};
use crate::linux::trace::Sleepers;
use crate::{Mapping, ProcessAddress};

/// The bytes before and after each write, by where it starts. The next process, and the undoing, mostly find the same
/// bytes, and then need not look at each edit.
pub type Rewrites = HashMap<Address, [Vec<u8>; 2]>;

/// A patch's edits, grouped into the writes that make them, in order.
pub struct Writes<'a> {
    bias: u64,
    groups: Vec<Vec<&'a Edit>>,
    rewrites: &'a RefCell<Rewrites>,
}

impl<'a> Writes<'a> {
    pub fn new(patch: &'a Decoded) -> Self {
        let mut groups = Vec::new();
        for stage in STAGES {
            let edits: Vec<_> = patch.edits.iter().filter(|edit| edit.stage == stage).collect();
            let is_together = |one: &&Edit, other: &&Edit| one.address.0 / ATOMIC_SIZE == other.address.0 / ATOMIC_SIZE;
            groups.extend(edits.chunk_by(is_together).map(<[_]>::to_vec));
        }
        Self { bias: patch.bias, groups, rewrites: &patch.rewrites }
    }

    /// Checks the old bytes, and has the kernel copy the pages now and not during the pause.
    pub fn prepare(&self, memory: &Memory) -> Result<()> {
        self.groups.iter().filter(|group| group[0].stage != Stage::Data).try_for_each(|group| {
            let (start, bytes) = self.read(memory, group)?;
            let first = bytes[0];
            self.rewrite(group, bytes, |_| memory.write(start, &[first]))
        })
    }

    pub fn apply(&self, memory: &Memory) -> Result<()> {
        self.groups.iter().try_for_each(|group| {
            let (start, bytes) = self.read(memory, group)?;
            self.rewrite(group, bytes, |new| memory.write(start, new))
        })
    }

    fn rewrite(&self, group: &[&Edit], found: Vec<u8>, take: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let mut rewrites = self.rewrites.borrow_mut();
        let [old, new] = rewrites.entry(group[0].address).or_default();
        if *old != found {
            self.check(group, &found)?;
            (*new, *old) = (found.clone(), found);
            group.iter().for_each(|edit| new[place(group, edit)].copy_from_slice(&edit.new));
        }
        take(new)
    }

    /// Passes over what is not ours: it was never written, was changed since, or was unmapped.
    pub fn undo(&self, memory: &Memory, sleepers: &Sleepers) -> Result<()> {
        for group in self.groups.iter().rev() {
            let (start, found) = match self.read(memory, group) {
                Err(error) if error.kind != ErrorKind::Gone => continue,
                other => other?,
            };
            sleepers.check()?;
            let rewrites = self.rewrites.borrow();
            let known = rewrites.get(&group[0].address).filter(|_| group[0].stage != Stage::Data);
            if let Some([old, _]) = known.filter(|[_, new]| *new == found) {
                memory.write(start, old)?;
                continue;
            }
            let mut bytes = found.clone();
            for edit in group {
                let own = &mut bytes[place(group, edit)];
                if own.iter().zip(edit.old.iter().zip(&edit.new)).all(|(now, (old, new))| now == old || now == new) {
                    own.copy_from_slice(&edit.old);
                }
            }
            if bytes != found {
                memory.write(start, &bytes)?;
            }
        }
        Ok(())
    }

    fn read(&self, memory: &Memory, group: &[&Edit]) -> Result<(ProcessAddress, Vec<u8>)> {
        let (start, end) = (group[0].address, group[group.len() - 1].span().end);
        let address = ProcessAddress::of(start, self.bias);
        Ok((address, memory.bytes(address, end - start)?))
    }

    fn check(&self, group: &[&Edit], bytes: &[u8]) -> Result<()> {
        let differs = |edit: &&&Edit| edit.stage != Stage::Data && bytes[place(group, edit)] != *edit.old;
        group.iter().find(differs).map_or(Ok(()), |edit| Err(not_as_read(ProcessAddress::of(edit.address, self.bias))))
    }
}

fn place(group: &[&Edit], edit: &Edit) -> std::ops::Range<usize> {
    let offset = (edit.address - group[0].address) as usize;
    offset..offset + edit.old.len()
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
