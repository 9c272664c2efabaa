//! The top of a tool's view.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use regraft_ir::{Id, Origin, ProcedureId};
use regraft_reader::{FileBytes, Input, ReadOptions};

use super::{Block, Component, Finished, Procedure, Unit};
use crate::api::instrument::Wishes;
use crate::api::tool::Options;
use crate::console;
use crate::engine::selection::Selection;
use crate::engine::{component_name, rewritten_file};
use crate::process::live::Examination;
use crate::{Error, ErrorKind, Result};

type Read = Box<dyn FnOnce() -> Result<Input>>;

/// A component, which is read when it is first needed.
pub(crate) struct Member {
    path: PathBuf,
    /// Whether it is chosen when no `--component` is given.
    is_default: bool,
    read: Cell<Option<Read>>,
    unit: OnceCell<Result<RefCell<Unit>>>,
}

impl Member {
    /// A file that was named.
    pub fn main(input: Input) -> Self {
        Self::loaded(input.component.path.clone(), true, || Ok(input))
    }

    /// One of a process.
    pub fn loaded(path: PathBuf, is_default: bool, read: impl FnOnce() -> Result<Input> + 'static) -> Self {
        Self { path, is_default, read: Cell::new(Some(Box::new(read))), unit: OnceCell::new() }
    }

    fn unit(&self) -> Result<&RefCell<Unit>, &Error> {
        let read = || self.read.take().expect("a member is read once")();
        self.unit.get_or_init(|| read().map(|input| RefCell::new(Unit::new(input)))).as_ref()
    }

    pub(crate) fn holds(&self, unit: &RefCell<Unit>) -> bool {
        matches!(self.unit.get(), Some(Ok(own)) if std::ptr::eq(own, unit))
    }

    /// Its unit, if it has been read.
    pub(crate) fn into_unit(self) -> Option<Unit> {
        Some(self.unit.into_inner()?.ok()?.into_inner())
    }
}

/// What a program needs to know of its tool and of where it will be written.
pub(crate) struct Setup {
    pub tool: String,
    pub options: Options,
    /// The data folder that a rewritten file remembers.
    pub folder: Option<PathBuf>,
    pub is_live: bool,
    pub read_options: ReadOptions,
    /// Gives an obstacle to each procedure that is marked as moved but cannot be. It may be called many times.
    pub settle: fn(&mut Input),
    /// The process that it was read from.
    pub process: Option<Rc<Examination>>,
    /// Threads may be anywhere in its code when the changes go in.
    pub is_running: bool,
}

impl Setup {
    pub fn for_process(self, examination: &Rc<Examination>, is_running: bool) -> Self {
        fn settle_unaided<const MAY_REDIRECT: bool>(input: &mut Input) {
            regraft_writer::spare_throwing_faults(&mut input.component, MAY_REDIRECT);
            regraft_writer::skip_unpatchable_live(&mut input.component);
        }
        let settle: fn(&mut Input) = match examination.has_helpful_loader() {
            true => |input| regraft_writer::skip_unpatchable_live(&mut input.component),
            false if examination.is_program_unpatched() => settle_unaided::<true>,
            false => settle_unaided::<false>,
        };
        Self { settle, is_live: true, process: Some(Rc::clone(examination)), is_running, ..self }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            tool: crate::api::tool::own_name(),
            options: Options::default(),
            folder: None,
            is_live: false,
            read_options: ReadOptions::default(),
            settle: |input| regraft_writer::skip_unpatchable(&mut input.component, &input.bytes),
            process: None,
            is_running: false,
        }
    }
}

/// What a tool works on: the files that were named, or a process's main program and libraries.
///
/// Iterating follows the command line's `--only`, `--skip`, `--at` and `--component`. A look-up by name ignores them.
///
/// ```
/// let program = regraft::Program::open("/usr/bin/bash")?;
/// let largest = program.procedures().max_by_key(|procedure| procedure.size()).unwrap();
/// println!("{} has {} blocks", largest.name(), largest.blocks().len());
/// # Ok::<(), regraft::Error>(())
/// ```
pub struct Program {
    pub(crate) members: Vec<Member>,
    /// The indexes of the chosen members.
    chosen: Vec<usize>,
    pub(crate) setup: Setup,
    pub(crate) wishes: RefCell<Wishes>,
}

impl Program {
    /// Reads a program or a library, and chooses all of its procedures.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let input = regraft_reader::read_file(path.as_ref(), &ReadOptions::default());
        let member = Member::main(input.map_err(|error| Error::new(ErrorKind::Read, error))?);
        Self::new(vec![member], &[], &Selection::default(), Setup::default())
    }

    /// `members` are in the order in which a name is looked up, and `patterns` are those of `--component`.
    pub(crate) fn new(members: Vec<Member>, patterns: &[String], selection: &Selection, setup: Setup) -> Result<Self> {
        let mut this = Self { members, chosen: Vec::new(), setup, wishes: RefCell::default() };
        for pattern in patterns {
            let matching = this.members_matching(pattern)?;
            this.chosen.extend(matching);
        }
        if patterns.is_empty() {
            this.chosen = (0..this.members.len()).filter(|&index| this.members[index].is_default).collect();
        }
        this.chosen.sort_unstable();
        this.chosen.dedup();

        this.read(0)?;
        let components = this.chosen.iter().map(|&index| this.read(index)).collect::<Result<Vec<_>>>()?;
        let mut units: Vec<_> = components.iter().map(|component| component.unit_mut()).collect();
        let procedures: Vec<_> = units.iter().map(|unit| unit.input.component.procedures.values()).collect();
        let chosen = selection.choose(&procedures).map_err(Error::not_found)?;
        for (unit, indexes) in units.iter_mut().zip(chosen) {
            let ids = indexes.into_iter().map(ProcedureId::new);
            unit.chosen = ids.filter(|&id| unit.procedure(id).origin == Origin::Original).collect();
        }
        drop(units);
        Ok(this)
    }

    /// A member's file, without the search for its code.
    pub(crate) fn file_of(&self, index: usize) -> Option<FileBytes> {
        match (self.members[index].unit.get(), &self.setup.process) {
            (None, Some(examination)) => examination.process.file_of(&examination.components[index]).ok(),
            _ => self.read(index).ok().map(|component| component.unit().input.bytes.clone()),
        }
    }

    /// Their indexes. There is at least one.
    fn members_matching(&self, pattern: &str) -> Result<Vec<usize>> {
        let all = 0..self.members.len();
        let by_path = |&index: &usize| component_name::matches(pattern, &self.members[index].path);
        // The file may be on another machine, or in a container.
        let by_file =
            |&index: &usize| self.file_of(index).is_some_and(|file| component_name::has_soname(&file, pattern));
        let mut found = Vec::from_iter(all.clone().filter(by_path));
        if found.is_empty() {
            found.extend(all.filter(by_file));
        }
        if found.is_empty() { Err(self.no_component(pattern)) } else { Ok(found) }
    }

    pub(crate) fn read(&self, index: usize) -> Result<Component<'_>> {
        let unit = self.members[index].unit().map_err(|error| Error::new(error.kind(), error))?;
        Ok(Component { program: self, unit })
    }

    /// Every component that can be read, each as it is reached.
    pub(crate) fn readable(&self) -> impl Iterator<Item = Component<'_>> {
        (0..self.members.len()).filter_map(|index| {
            let is_new = self.members[index].unit.get().is_none();
            self.read(index).inspect_err(|error| _ = is_new.then(|| console::warn(&error.to_string()))).ok()
        })
    }

    fn no_component(&self, pattern: &str) -> Error {
        let names = self.members.iter().map(|member| member.path.file_name().unwrap_or_default().to_string_lossy());
        Error::not_found(format!("'{pattern}' matches no component; there are {}", Vec::from_iter(names).join(", ")))
    }

    /// The chosen components.
    pub fn components(&self) -> impl ExactSizeIterator<Item = Component<'_>> {
        self.chosen.iter().map(|&index| self.read(index).expect("chosen components have been read"))
    }

    /// The first component, chosen or not, whose base name matches a glob, or that `ldd` shows under this name.
    pub fn component(&self, pattern: &str) -> Result<Component<'_>> {
        self.read(self.members_matching(pattern)?[0])
    }

    /// The first file, or a process's main program.
    pub fn main_component(&self) -> Component<'_> {
        self.read(0).expect("the first member is read at once")
    }

    /// Whether it is a process that is already running, so that a thread may start in the middle of a changed
    /// procedure. Nothing can then be inferred of one block from what another has done.
    pub fn is_running(&self) -> bool {
        self.setup.is_running
    }

    /// The chosen procedures, in address order.
    pub fn procedures(&self) -> impl Iterator<Item = Procedure<'_>> {
        self.components().flat_map(Component::procedures)
    }

    /// The blocks of the chosen procedures, which are lifted in parallel.
    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.components().for_each(Component::lift_chosen);
        self.procedures().flat_map(Procedure::blocks)
    }

    /// The procedures of every component whose name, symbol or alias matches a glob.
    pub fn procedures_matching(&self, pattern: &str) -> Vec<Procedure<'_>> {
        self.readable().flat_map(|component| component.procedures_matching(pattern)).collect()
    }

    /// Moves every chosen procedure to new code, changed or not, and lifts them in parallel.
    ///
    /// Changing a procedure moves it anyway. After this, [`Procedure::obstacle`] also knows which have no room.
    pub fn move_procedures(&self) {
        for component in self.components() {
            let chosen = component.unit().chosen.clone();
            component.move_all(chosen);
        }
    }

    /// The value of one of the tool's [own options](crate::Tool::option). It is an error if that was not given.
    pub fn option<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        self.setup.options.get(name)
    }

    /// Whether one of the tool's own options or [switches](crate::Tool::switch) was given.
    pub fn has_option(&self, name: &str) -> bool {
        self.setup.options.has(name)
    }

    /// Verifies the main component and writes it to a file, which appears whole or not at all. A library of probes is
    /// copied beside it.
    ///
    /// ```
    /// use regraft::prelude::*;
    ///
    /// let program = Program::open("/usr/bin/true")?;
    /// program.move_procedures();
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("true");
    /// program.write(&path)?;
    /// assert!(std::process::Command::new(&path).status()?.success());
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn write(self, path: impl AsRef<Path>) -> Result<()> {
        let (Finished { input, libraries, .. }, path) =
            (&self.finish(&mut rewritten_file::add_store)?[0], path.as_ref());
        rewritten_file::link(input)
            .and_then(|output| rewritten_file::save(output, input, path))
            .and_then(|()| {
                libraries.iter().try_for_each(|library| rewritten_file::copy_beside(library, path).map(drop))
            })
            .map_err(|error| Error::new(ErrorKind::Write, error))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.members.iter().map(|member| &member.path)).finish()
    }
}
