//! A builder that knows the component's runtime, and the steps that are the same on every system.

use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;

use regraft_ir::Width::W8;
use regraft_ir::{Component, ProcedureId, Target, Width};

use super::Storage;
use super::os::System;
use crate::codegen::{Builder, Convention, Input, Place, Predicate, Variable, Word};

pub struct Routine<S> {
    builder: Builder,
    pub plan: S,
}

impl<S> Deref for Routine<S> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<S: System> Routine<S> {
    /// Adds a procedure with this convention and this many parameters.
    pub fn add(
        component: &mut Component,
        plan: &S,
        name: &str,
        (convention, parameters): (Convention, usize),
        build: impl FnOnce(&Self),
    ) -> ProcedureId {
        let routine = Self { builder: Builder::for_component(component, convention, parameters), plan: plan.clone() };
        build(&routine);
        routine.builder.add_to(component, name)
    }

    pub fn storage(&self) -> &Storage {
        self.plan.storage()
    }

    /// One of the process's variables.
    pub fn state(&self, offset: i64) -> Place<'_> {
        self.place(Target::Data(self.storage().state, offset as i32))
    }

    /// Whether one of the process's variables is not 0.
    pub fn is_set(&self, offset: i64) -> Predicate {
        self.state(offset).load().differs_from(0)
    }

    /// A slot's first word counts the threads whose counts are lost.
    pub fn note_loss(&self, slot: Place<'_>) {
        slot.store(slot.load() + 1);
    }

    /// The counter file's header and description, and their size.
    pub fn preamble(&self) -> (Place<'_>, u64) {
        let Storage { preamble, header, .. } = *self.storage();
        (self.place(Target::Data(preamble, 0)), regraft_ir::stored::counter_file::HEADER_SIZE + header.description_size)
    }
}

/// The variable that overrides the data folder.
pub const VARIABLE: &str = "REGRAFT_DATA";
/// In characters.
pub const LONGEST_FOLDER: i64 = 4096;
const LONGEST_NAME: usize = 256;

/// The variables that every system has. Its own lie before these, and from [`BUFFER_END`] on.
const HAS_WARNED: i64 = 1024;
/// The counter file's path: two folders and a name in bytes, or one folder and a name in wide characters.
pub const PATH: i64 = HAS_WARNED + 8;
/// For reading files, and for the warning.
pub const BUFFER: i64 = PATH + 2 * LONGEST_FOLDER + 1024;
pub const BUFFER_END: i64 = BUFFER + 2 * LONGEST_FOLDER + 1024;

/// The counter file's path, and the warning that names it.
impl<S: System> Routine<S> {
    /// Text in the characters of a path.
    pub fn path_text(&self, text: impl AsRef<[u8]>) -> Place<'_> {
        self.constant(&S::encode(text.as_ref()))
    }

    /// The folder that was chosen when the component was rewritten, or else one in the working folder.
    pub fn default_folder(&self) -> Place<'_> {
        let folder = self.storage().folder.as_ref().map_or(&b"regraft.data"[..], |it| it.as_os_str().as_bytes());
        self.path_text(&folder[..folder.len().min(LONGEST_FOLDER as usize)])
    }

    /// Copies a string whose characters are `from` wide to `end`, and leaves that at the copy's terminator.
    pub fn append_as(&self, end: Variable<'_>, text: impl Input, from: Width, to: Width) {
        let text = self.variable(text);
        self.repeat(|_, done| {
            let character = text.at(0).load_low(from);
            let narrowed = if to < from { self.choose(character.below(0x7f), character, b'?') } else { character };
            end.at(0).store_low(to, narrowed);
            self.jump_if(character.equals(0), done);
            text.advance(from.bytes());
            end.advance(to.bytes());
        });
    }

    pub fn append_to_path(&self, end: Variable<'_>, text: impl Input) {
        self.append_as(end, text, S::CHARACTER, S::CHARACTER);
    }

    pub fn append_file_name(&self, end: Variable<'_>) {
        let name = self.storage().file_name.as_bytes();
        self.append_to_path(end, self.path_text([&S::SEPARATORS[..1], &name[..name.len().min(LONGEST_NAME)]].concat()));
    }

    /// Creates every folder of the path. Opening the file tells whether that worked.
    pub fn create_folders(&self) {
        let place = self.variable(self.state(PATH));
        self.repeat(|again, done| {
            place.advance(S::CHARACTER.bytes());
            let character = place.at(0).load_low(S::CHARACTER);
            self.jump_if(character.equals(0), done);
            self.block(|is_separator| {
                S::SEPARATORS.iter().for_each(|&separator| self.jump_if(character.equals(separator), is_separator));
                self.jump(again);
            });
            place.at(0).store_low(S::CHARACTER, 0);
            S::make_folder(self, self.state(PATH));
            place.at(0).store_low(S::CHARACTER, character);
        });
    }

    /// Warns, unless the process has done so before. `error` is one of [`System::ERRORS`], or another number.
    pub fn warn_of_lost_counts(&self, error: Word<'_>) {
        self.when(!self.is_set(HAS_WARNED), || {
            self.state(HAS_WARNED).store(1);
            let (warning, path) = (self.state(BUFFER), self.state(PATH));
            let end = self.variable(warning);
            self.append_as(end, self.string("regraft: cannot record counts"), W8, W8);
            self.when(path.load_low(S::CHARACTER).differs_from(0), || {
                self.append_as(end, self.string(" in "), W8, W8);
                self.append_as(end, path, S::CHARACTER, W8);
            });
            self.append_as(end, self.describe(error), W8, W8);
            S::write_to_standard_error(self, warning, end - warning);
        });
    }

    fn describe(&self, error: Word<'_>) -> Word<'_> {
        let line = |text| self.string(format!(": {text}{}", S::NEWLINE));
        let unknown = line("it cannot be written and mapped").address();
        S::ERRORS.iter().fold(unknown, |other, &(number, text)| self.choose(error.equals(number), line(text), other))
    }
}
