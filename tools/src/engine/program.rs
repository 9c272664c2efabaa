//! A program while tools work on it: its components, which of them are chosen, and what the engine is told of it.

use std::any::Any;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use regraft_injector::ProcessAddress;
use regraft_ir::{Id, Origin, ProcedureId, Read};
use regraft_reader::{FileBytes, Input, ReadOptions};

use super::selection::Selection;
use super::{ComponentState, component_name};
use crate::error::{Error, Result};
use crate::store::results::Options;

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
        // The focus only limits which code the members read. It must not limit the debug information.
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

/// What the engine asks of the process that a program was read from. A component is named by its index in the program.
pub(crate) trait LiveProcess: Any {
    /// A component's file, which may be on another machine or in a container.
    fn file(&self, component: usize) -> Result<FileBytes>;
    /// What the loader has added to the addresses in a component's file.
    fn bias(&self, component: usize) -> u64;
    fn component_at(&self, address: ProcessAddress) -> Option<usize>;
    fn read_word(&self, address: ProcessAddress) -> Result<u64>;
    /// What the loader binds a name to.
    fn export(&self, name: &str) -> Result<ProcessAddress>;
    /// The implementation that an ifunc's resolver chooses.
    fn resolve(&self, resolver: ProcessAddress) -> Result<ProcessAddress>;
    /// Its `AT_HWCAP2`.
    fn capabilities_2(&self) -> Result<u64>;
}

/// Where a program came from, which tool works on it, and where its results will go.
pub(crate) struct Setup {
    pub tool: String,
    pub options: Options,
    /// The data folder that a rewritten file remembers.
    pub folder: Option<PathBuf>,
    pub read_options: ReadOptions,
    /// Gives an obstacle to each procedure that is marked as moved but cannot be. It may be called many times.
    pub skip_unpatchable: fn(&mut Input),
    /// `None` for files.
    pub process: Option<Rc<dyn LiveProcess>>,
    /// Threads may be anywhere in its code when the changes go in.
    pub is_running: bool,
    pub preferences: RefCell<Preferences>,
}

impl Setup {
    pub fn is_live(&self) -> bool {
        self.process.is_some()
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            tool: own_name(),
            options: Options::default(),
            folder: None,
            read_options: ReadOptions::default(),
            skip_unpatchable: |input| regraft_writer::skip_unpatchable(&mut input.component, &input.bytes),
            process: None,
            is_running: false,
            preferences: RefCell::default(),
        }
    }
}

/// The base name of the running program.
pub(crate) fn own_name() -> String {
    let name = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    name.unwrap_or_else(|| "tool".to_owned())
}

/// What tools have chosen for all components.
#[derive(Default)]
pub(crate) struct Preferences {
    pub counts_blocks: bool,
    pub atomic_counters: bool,
    pub event_capacity: Option<u64>,
    /// The last value of a name counts.
    pub settings: Vec<(&'static str, u64)>,
    /// A cross-built copy of the tool.
    pub probes: Option<PathBuf>,
}
