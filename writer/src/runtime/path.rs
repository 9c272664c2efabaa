//! Putting the counter file's path together, and creating its folders.

use std::os::unix::ffi::OsStrExt;

use regraft_ir::Width;

use super::os::System;
use super::routine::Routine;
use crate::codegen::{Input, Place, Variable};

/// The variable that overrides the data folder.
pub const VARIABLE: &str = "REGRAFT_DATA";
/// In characters.
pub const LONGEST_FOLDER: i64 = 4096;
const LONGEST_NAME: usize = 256;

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
        let place = self.variable(self.state(S::PATH));
        self.repeat(|again, done| {
            place.advance(S::CHARACTER.bytes());
            let character = place.at(0).load_low(S::CHARACTER);
            self.jump_if(character.equals(0), done);
            self.block(|is_separator| {
                S::SEPARATORS.iter().for_each(|&separator| self.jump_if(character.equals(separator), is_separator));
                self.jump(again);
            });
            place.at(0).store_low(S::CHARACTER, 0);
            S::make_folder(self, self.state(S::PATH));
            place.at(0).store_low(S::CHARACTER, character);
        });
    }
}
