//! The decoder against GNU binutils, which shares no code with it.

mod agreement;
mod binutils;
mod classes;
mod lifts;
mod model;

use regraft_ir::Address;

const START: Address = Address(0x40_0ff0);
