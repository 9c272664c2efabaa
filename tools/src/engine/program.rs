//! A program while tools work on it: its components, and which of them the command line chose.

use std::cell::RefCell;
use std::path::PathBuf;

use regraft_ir::{Id, Origin, ProcedureId, Read};
use regraft_reader::{FileBytes, Input};

use super::selection::Selection;
use super::{ComponentState, Setup, component_name};
use crate::error::{Error, Result};

/// How to read one of a program's components.
pub(crate) struct Member {
    path: PathBuf,
    /// Whether it is chosen when no `--component` is given.
    is_default: bool,
    read: Read<Input, Error>,
}

impl Member {
    /// A file that was named.
    pub fn main(input: Input) -> Self {
        Self::loaded(input.component.path.clone(), true, || Ok(input))
    }

    /// A component of a process.
    pub fn loaded(path: PathBuf, is_default: bool, read: impl FnOnce() -> Result<Input> + 'static) -> Self {
        Self { path, is_default, read: Box::new(read) }
    }
}

pub(crate) struct ProgramState {
    pub ir: regraft_ir::Program<RefCell<ComponentState>, Error>,
    /// The indexes of the chosen components.
    pub chosen: Vec<usize>,
    pub setup: Setup,
}

impl ProgramState {
    /// `members` are in the order in which a name is looked up, and `patterns` are those of `--component`.
    pub fn new(members: Vec<Member>, patterns: &[String], selection: &Selection, mut setup: Setup) -> Result<Self> {
        // The members were given the focus. Debug information is read without it.
        setup.read_options.focus = None;
        let chosen = (0..members.len()).filter(|&index| patterns.is_empty() && members[index].is_default).collect();
        let ir = regraft_ir::Program::new(members.into_iter().enumerate().map(|(index, Member { path, read, .. })| {
            (path, Box::new(move || Ok(RefCell::new(ComponentState::new(index, read()?)))) as Read<_, _>)
        }));
        let mut this = Self { ir, chosen, setup };
        for pattern in patterns {
            let matching = this.matching(pattern)?;
            this.chosen.extend(matching);
        }
        this.chosen.sort_by_cached_key(|&index| index as u64);
        this.chosen.dedup();
        this.component(0)?;
        this.choose_procedures(selection).map(|()| this)
    }

    fn choose_procedures(&self, selection: &Selection) -> Result<()> {
        let states = self.chosen.iter().map(|&index| Ok(self.component(index)?.borrow_mut()));
        let mut states = states.collect::<Result<Vec<_>>>()?;
        let procedures: Vec<_> = states.iter().map(|state| state.input.component.procedures.values()).collect();
        let chosen = selection.choose(&procedures)?;
        for (state, indexes) in states.iter_mut().zip(chosen) {
            let ids = indexes.into_iter().map(ProcedureId::new);
            state.chosen = ids.filter(|&id| state.procedure(id).origin == Origin::Original).collect();
        }
        Ok(())
    }

    pub fn component(&self, index: usize) -> Result<&RefCell<ComponentState>> {
        self.ir.component(index).map_err(Error::clone)
    }

    /// Every component that can be read, each as it is reached.
    pub fn readable(&self) -> impl Iterator<Item = &RefCell<ComponentState>> {
        (0..self.ir.paths().len()).filter_map(|index| {
            let is_new = !self.ir.is_read(index);
            self.component(index).inspect_err(|error| _ = is_new.then(|| log::warn!("{error}"))).ok()
        })
    }

    /// A component's file, without the search for its code.
    pub fn file_of(&self, index: usize) -> Option<FileBytes> {
        match &self.setup.process {
            Some(process) if !self.ir.is_read(index) => process.file(index).ok(),
            _ => Some(self.component(index).ok()?.borrow().input.bytes.clone()),
        }
    }

    /// The indexes of the components that a pattern of `--component` matches. There is at least one.
    pub fn matching(&self, pattern: &str) -> Result<Vec<usize>> {
        let by_path = self.ir.paths().enumerate().filter(|(_, path)| component_name::matches(pattern, path));
        let mut found = Vec::from_iter(by_path.map(|(index, _)| index));
        if found.is_empty() {
            // The path may be one of another machine, or of a container.
            let is_named = |file: FileBytes| component_name::has_soname(&file, pattern);
            found.extend((0..self.ir.paths().len()).filter(|&index| self.file_of(index).is_some_and(is_named)));
        }
        if found.is_empty() {
            return Err(component_name::no_match(pattern, self.ir.paths()));
        }
        Ok(found)
    }
}
