//! Data blocks: the sections of the original file, and what tools add.

use std::cell::Ref;

use regraft_ir::{Address, Contents, DataId, Span};

use super::{Component, Target};
use crate::engine::WORD;
use crate::error::{Error, Result, bail, ensure};
use crate::text::formats;

/// A block of data: a section of the original file, or one that a tool added.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let bash = program.main_component();
/// let table = bash.add_data("handlers", &[0; 16]);
/// table.set_pointer(0, bash.procedure("xmalloc")?)?;
/// table.write(8, &7u64.to_le_bytes())?;
/// assert!(table.is_added() && bash.data(".rodata")?.bytes().windows(8).any(|text| text == b"GNU bash"));
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Data<'p> {
    pub(crate) component: Component<'p>,
    pub(crate) id: DataId,
}

impl<'p> Data<'p> {
    pub(super) fn ir(self) -> Ref<'p, regraft_ir::Data> {
        Ref::map(self.component.state(), |state| &state.input.component.data[self.id])
    }

    fn span(self) -> Option<Span> {
        if let Contents::Original(span) = self.ir().contents { Some(span) } else { None }
    }

    /// The component that it is in.
    pub fn component(self) -> Component<'p> {
        self.component
    }

    /// Its name.
    pub fn name(self) -> String {
        self.ir().name.to_string()
    }

    /// Its address in the original file, unless it was added.
    pub fn address(self) -> Option<Address> {
        Some(self.span()?.start)
    }

    /// Whether a tool made it.
    pub fn is_added(self) -> bool {
        self.span().is_none()
    }

    /// Its size in bytes.
    pub fn size(self) -> usize {
        match &self.ir().contents {
            Contents::Original(span) => span.size() as usize,
            Contents::Constant(bytes) | Contents::Variable { bytes, .. } => bytes.len(),
            Contents::Zeroed(size) => *size as usize,
        }
    }

    /// What it holds before the loader or any code has changed it.
    pub fn bytes(self) -> Vec<u8> {
        let state = self.component.state();
        let mut bytes = vec![0; self.size()];
        let mut put =
            |offset: usize, new: &[u8]| std::iter::zip(&mut bytes[offset..], new).for_each(|(to, from)| *to = *from);
        match &self.ir().contents {
            Contents::Original(span) => {
                put(0, state.source().map_or(&[], |source| source.bytes(span.start)));
                let patches =
                    state.input.component.changes.data_patches.iter().filter(|(start, _)| span.contains(*start));
                patches.for_each(|(start, new)| put((*start - span.start) as usize, new));
            }
            Contents::Constant(own) | Contents::Variable { bytes: own, .. } => put(0, own),
            Contents::Zeroed(_) => {}
        }
        bytes
    }

    /// The words in which the loader or [`set_pointer`](Self::set_pointer) stores an address, by their offsets. In a
    /// file that is not position-independent, a pointer to its own code or data looks like any other number, and is
    /// not among them.
    ///
    /// ```
    /// use regraft::prelude::*;
    ///
    /// let program = Program::open("/usr/bin/bash")?;
    /// let constructors = program.main_component().data(".init_array")?;
    /// assert!(matches!(constructors.pointers()[0], (0, Target::Procedure(_))));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn pointers(self) -> Vec<(usize, Target<'p>)> {
        let stored = match &self.ir().contents {
            Contents::Original(span) => self.component.state().pointers_in(*span),
            Contents::Variable { pointers, .. } => pointers.iter().map(|&(at, to)| (at as usize, to)).collect(),
            Contents::Constant(_) | Contents::Zeroed(_) => Vec::new(),
        };
        let raise = |(offset, to)| Some((offset, Target::from_pointer(to, self.component)?));
        let mut pointers = Vec::from_iter(stored.into_iter().filter_map(raise));
        pointers.sort_by_cached_key(|&(offset, _)| offset as u64);
        pointers
    }

    /// Changes some of its bytes. Original data must be in the file, and not be code or a relocated address.
    pub fn write(self, offset: usize, new: &[u8]) -> Result<()> {
        self.check_range(offset, new.len())?;
        if let Some(span) = self.span() {
            let start = span.start + offset as u64;
            let patched = self.component.state_mut().patch_bytes(start, new);
            return patched.map_err(|why| Error::invalid(format!("cannot write {self:?} at {start}: {why}")));
        }
        match &mut self.component.state_mut().input.component.data[self.id].contents {
            Contents::Constant(bytes) => bytes[offset..][..new.len()].copy_from_slice(new),
            Contents::Variable { bytes, pointers } => {
                bytes[offset..][..new.len()].copy_from_slice(new);
                pointers.retain(|&(at, _)| at as usize + WORD <= offset || offset + new.len() <= at as usize);
            }
            Contents::Original(_) | Contents::Zeroed(_) => bail!(Invalid, "regraft's own data stays zero"),
        }
        Ok(())
    }

    /// Makes an aligned word hold an address when the program runs. The block is one from
    /// [`add_data`](Component::add_data), or original data of an ELF file, such as a table of virtual functions.
    pub fn set_pointer(self, offset: usize, to: impl Into<Target<'p>>) -> Result<()> {
        self.check_range(offset, WORD)?;
        let refused = |why| Error::invalid(format!("cannot put a pointer at offset {offset} of {self:?}: {why}"));
        let target = to.into().to_pointer(self.component)?;
        if let Some(span) = self.span() {
            return self.component.state_mut().patch_pointer(span.start + offset as u64, target).map_err(refused);
        }
        if !matches!(self.ir().contents, Contents::Variable { .. }) || !offset.is_multiple_of(WORD) {
            return Err(refused("that is not an aligned word of writable data"));
        }
        self.write(offset, &[0; WORD])?;
        let mut state = self.component.state_mut();
        if let Contents::Variable { pointers, .. } = &mut state.input.component.data[self.id].contents {
            pointers.push((offset as u32, target));
        }
        Ok(())
    }

    fn check_range(self, offset: usize, length: usize) -> Result<()> {
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.size());
        ensure!(fits, Invalid, "{self:?} has {} bytes, so none at {offset} and {length} on", self.size());
        Ok(())
    }
}

formats!(Debug for Data<'_>, |it, f| write!(f, "data {:?}", it.name()));
