//! The code generator's front end for translation: it says what each of the source's operations computes.

mod flags;
mod glue;
mod operations;
mod procedure;

use regraft_ir::Architecture;

use crate::codegen::Convention;
use crate::codegen::select::Selector;
pub use glue::glue;
pub use procedure::procedure;

fn selector(target: Architecture) -> Selector {
    let mut selector = Selector::new(Convention::system_v(target));
    selector.code.aligns_loops = true;
    selector
}
