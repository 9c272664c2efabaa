//! The top of a tool's view.

use std::cell::RefMut;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use regraft_ir::stored::event_log::{self, LARGEST_LOG};
use regraft_reader::ReadOptions;

use super::{At, Block, Component, Instrument, Procedure};
use crate::engine::selection::Selection;
use crate::engine::{AddStore, Finished, Found, Member, Preferences, ProgramState, Setup, rewritten_file};
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::{Setting, Word};
use crate::text::formats;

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
    pub(super) state: ProgramState,
}

impl Program {
    /// Reads a program or a library, and chooses all of its procedures.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let input = regraft_reader::read_file(path.as_ref(), &ReadOptions::default());
        let member = Member::main(input.map_err(|error| Error::wrap(ErrorKind::Read, error))?);
        Self::new(vec![member], &[], &Selection::default(), Setup::default())
    }

    /// `members` are in the order in which a name is looked up, and `patterns` are those of `--component`.
    pub(crate) fn new(members: Vec<Member>, patterns: &[String], selection: &Selection, setup: Setup) -> Result<Self> {
        Ok(Self { state: ProgramState::new(members, patterns, selection, setup)? })
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.state.setup
    }

    pub(crate) fn preferences(&self) -> RefMut<'_, Preferences> {
        self.setup().preferences.borrow_mut()
    }

    fn read(&self, index: usize) -> Result<Component<'_>> {
        self.state.component(index).map(|state| Component { program: self, state })
    }

    pub(super) fn handle<'p>(&'p self, found: Found<'p>) -> Procedure<'p> {
        Component { program: self, state: found.state }.handle(found.id)
    }

    /// The chosen components.
    pub fn components(&self) -> impl ExactSizeIterator<Item = Component<'_>> {
        self.state.chosen.iter().map(|&index| self.read(index).expect("chosen components have been read"))
    }

    /// The first component, chosen or not, whose base name matches a glob, or that `ldd` shows under this name.
    pub fn component(&self, pattern: &str) -> Result<Component<'_>> {
        self.read(self.state.matching(pattern)?[0])
    }

    /// The first file, or a process's main program.
    pub fn main_component(&self) -> Component<'_> {
        self.read(0).expect("the first component is read at once")
    }

    /// Whether it is a process that is already running, so that a thread may start in the middle of a changed
    /// procedure. Nothing can then be inferred of one block from what another has done.
    pub fn is_running(&self) -> bool {
        self.setup().is_running
    }

    /// The chosen procedures, in address order.
    pub fn procedures(&self) -> impl Iterator<Item = Procedure<'_>> {
        self.components().flat_map(Component::procedures)
    }

    /// The blocks of the chosen procedures, which are lifted in parallel.
    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.components().map(Component::state).for_each(|state| state.input.component.lift(&state.chosen));
        self.procedures().flat_map(Procedure::blocks)
    }

    /// The procedure that runs under this name, symbol or alias. The name is not a glob.
    ///
    /// The first component that exports it wins, with its default version. Next come the other symbols of the main
    /// component, and then those of the rest. In a process, an ifunc's name means the implementation in use.
    /// `name@VERSION` chooses a version, and `name@0x1234` the procedure at an address.
    ///
    /// If that leaves several, as for an ifunc in a file, the error is [`Ambiguous`](ErrorKind::Ambiguous) and lists
    /// them. [`procedures_matching`](Self::procedures_matching) gives them all.
    ///
    /// If it cannot be changed, adding a probe to it is an error, where one that came from iterating is skipped.
    pub fn procedure(&self, name: &str) -> Result<Procedure<'_>> {
        self.state.procedure(name).map(|found| self.handle(found))
    }

    /// The procedures of every component whose name, symbol or alias matches a glob.
    pub fn procedures_matching(&self, pattern: &str) -> Vec<Procedure<'_>> {
        Vec::from_iter(
            self.state.readable().map(|state| Component { program: self, state }.procedures_matching(pattern)),
        )
        .concat()
    }

    /// Moves every chosen procedure to new code, changed or not, and lifts them in parallel.
    ///
    /// Changing a procedure moves it anyway. After this, [`Procedure::obstacle`] also knows which have no room.
    pub fn move_procedures(&self) {
        for component in self.components() {
            let chosen = component.state().chosen.clone();
            component.state_mut().move_procedures(chosen, self.setup());
        }
    }

    /// Counts how often each block of the chosen procedures runs, as `regraft count` does. The blocks are those that
    /// the last tool leaves, and each becomes a [`Site`](crate::Site) of the results.
    ///
    /// In a component without other probes, most counts are derived from a few counters. That is much cheaper than a
    /// counter in each block, and `regraft report` and `regraft optimize` can use the results too.
    ///
    /// ```
    /// use regraft::prelude::*;
    /// # let folder = tempfile::tempdir()?;
    /// # let (output, data) = (folder.path().join("true"), folder.path().join("data"));
    ///
    /// let program = Program::open("/usr/bin/true")?;
    /// program.count_blocks();
    /// program.write(&output)?;
    /// std::process::Command::new(&output).env("REGRAFT_DATA", &data).status()?;
    /// assert!(Results::open(&data)?.sites().any(|site| site.count() == 1));
    /// # Ok::<(), regraft::Error>(())
    /// ```
    pub fn count_blocks(&self) {
        self.move_procedures();
        self.preferences().counts_blocks = true;
    }

    /// Makes all threads share one set of counters. That saves memory, and needs slower, atomic increments.
    pub fn use_atomic_counters(&self) {
        self.preferences().atomic_counters = true;
    }

    /// Lets counters on AArch64 use the LSE atomics, which need ARMv8.1.
    pub fn use_lse(&self) {
        self.components().for_each(|component| component.state_mut().input.component.changes.has_lse = true);
    }

    /// Once every tool has run, chooses how each component's blocks are counted.
    fn plan_block_counts(&self) -> Result<()> {
        for component in self.components().filter(|_| self.preferences().counts_blocks) {
            if component.state().requests.is_empty() {
                let lines = component.block_lines();
                component.state_mut().counted_lines = Some(lines);
            } else {
                log::debug!("{component:?} has other probes, so each of its blocks gets a counter");
                let blocks = component.procedures().flat_map(Procedure::blocks);
                let mut original = blocks.filter(|block| block.address().is_some());
                original.try_for_each(|block| block.add_counter(At::Before).map(drop))?;
            }
        }
        Ok(())
    }

    /// Gives a [`setting!`](crate::setting) the value that probes will see.
    pub fn set<T: Word>(&self, setting: Setting<T>, value: T) {
        self.preferences().settings.push((setting.name, value.to_word()));
    }

    /// Takes probes from a copy of this tool that was built for the target's instruction set, as `--probes` does.
    pub fn take_probes_from(&self, tool: impl AsRef<Path>) {
        self.preferences().probes = Some(tool.as_ref().to_owned());
    }

    /// Sets how many bytes of events each component can record: 256 MiB by default, and 1 GiB at most. An event takes
    /// 8 bytes, and 8 more for each value. Only what is used takes memory or disk space.
    pub fn set_event_capacity(&self, bytes: u64) {
        self.preferences().event_capacity = Some(bytes.clamp(4 * event_log::GRAIN, LARGEST_LOG));
    }

    /// The value of one of the tool's [own options](crate::Tool::option). It is an error if that was not given.
    pub fn option<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        self.setup().options.get(name)
    }

    /// Whether one of the tool's own options or [switches](crate::Tool::switch) was given.
    pub fn has_option(&self, name: &str) -> bool {
        self.setup().options.has(name)
    }

    /// Puts in what the tools have asked for, and gives every component that has been read, changed or not.
    pub(crate) fn finish(self, add_store: AddStore<'_>) -> Result<Vec<Finished>> {
        self.plan_block_counts()?;
        self.state.finish(add_store)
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
        let Finished { input, libraries, .. } = &self.finish(&mut rewritten_file::add_store)?[0];
        let (path, failure) = (path.as_ref(), |error: anyhow::Error| Error::wrap(ErrorKind::Write, error));
        rewritten_file::link(input).and_then(|output| rewritten_file::save(output, input, path)).map_err(failure)?;
        libraries.iter().try_for_each(|library| rewritten_file::copy_beside(library, path).map(drop)).map_err(failure)
    }
}

formats!(Debug for Program, |it, f| f.debug_list().entries(it.state.ir.paths()).finish());
