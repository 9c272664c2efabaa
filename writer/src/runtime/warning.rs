//! Saying that counts are lost.

use regraft_ir::Width::{W8, W32};

use super::os::System;
use super::routine::Routine;
use crate::codegen::{Place, Word};

impl<S: System> Routine<S> {
    /// Warns, unless the process has done so before. `error` is one of [`System::ERRORS`], or another number.
    pub fn warn_of_lost_counts(&self, error: Word<'_>) {
        self.when(!self.is_set(S::HAS_WARNED), || {
            self.state(S::HAS_WARNED).store(1);
            let (warning, path) = (self.state(S::WARNING), self.state(S::PATH));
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

    /// Searches a table whose entries have a number, their own size and a text. The last is for all other numbers.
    fn describe(&self, error: Word<'_>) -> Place<'_> {
        let mut table = Vec::new();
        for &(number, text) in S::ERRORS.iter().chain(&[(0, "it cannot be written and mapped")]) {
            let mut text = format!(": {text}{}", S::NEWLINE).into_bytes();
            text.resize((text.len() + 1).next_multiple_of(4), 0);
            table.extend([number as u32, 8 + text.len() as u32].into_iter().flat_map(u32::to_le_bytes).chain(text));
        }
        let entry = self.variable(self.constant(&table));
        self.repeat(|_, found| {
            let number = entry.at(0).load_low(W32);
            self.jump_if(number.equals(error), found);
            self.jump_if(number.equals(0), found);
            entry.advance(entry.at(4).load_low(W32));
        });
        entry.at(8)
    }
}
