//! The code generator's front end for translation: it says what each of the source's operations computes.

mod flags;
mod glue;
mod operations;
mod procedure;

use std::ops::{Deref, DerefMut};

use regraft_ir::Architecture;

use crate::codegen::Convention;
use crate::codegen::select::Selector;
pub use glue::glue;
pub use procedure::procedure;

/// A selector that knows what is being translated.
struct Translator {
    selector: Selector,
    source: Architecture,
    target: Architecture,
}

impl Translator {
    fn new(source: Architecture, target: Architecture) -> Self {
        let mut selector = Selector::new(Convention::system_v(target));
        selector.code.aligns_loops = true;
        Self { selector, source, target }
    }
}

impl Deref for Translator {
    type Target = Selector;

    fn deref(&self) -> &Selector {
        &self.selector
    }
}

impl DerefMut for Translator {
    fn deref_mut(&mut self) -> &mut Selector {
        &mut self.selector
    }
}
