//! From registers and memory to named frames. All stacks are walked first, so that each file is then searched once.

mod names;
mod space;
mod walk;

pub use names::Names;
pub use space::{FileCache, Space};
pub use walk::{RawFrame, Walk};
