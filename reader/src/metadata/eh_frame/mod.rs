//! `.eh_frame` and the exception tables that it points to.
//!
//! gimli supplies the constants and reads expressions. The records are parsed here, because a writer must know where
//! their relative fields are, and because gimli rejects AArch64's `B` and `G` augmentations.

mod exceptions;
mod fields;
mod records;
mod rules;

pub use exceptions::{CallSites, Site};
pub use records::{Record, Records};
pub use rules::{DEPENDS_ON_ADDRESS, for_each_row};
