//! The places in the new code that Windows' Control Flow Guard must allow indirect transfers to.

use regraft_ir::{Address, Id};

use super::{CodeMap, Lowered, Records, Table};
use crate::error::{Encoded, Result};

/// What may lead to a place. Each has a table of its own in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Pointer,
    LongJump,
    /// An exception handler resumes there.
    Continuation,
}

pub type Guard = Records<Vec<(Transfer, u32)>>;

impl Table for Guard {
    type Written = Vec<(Transfer, Address)>;

    fn describe(&self, &Lowered { id, body, code, is_pointed_at, .. }: &Lowered<'_>) -> Encoded {
        let mut places = Vec::from_iter(code.noted_returns.iter().map(|&offset| (Transfer::LongJump, offset)));
        places.extend(is_pointed_at.then(|| (Transfer::Pointer, code.labels[body.entries[0].index()])));
        if let Some(handler) = body.unwind.as_ref().and_then(|unwind| unwind.handler.as_ref()) {
            places.extend(handler.landing_pads.iter().map(|pad| (Transfer::Continuation, code.labels[pad.index()])));
        }
        self.set(id, places);
        Ok(())
    }

    fn write(self, map: &CodeMap<'_>, _: Address) -> Result<Self::Written> {
        let all =
            self.placed(map).flat_map(|(new, places)| places.iter().map(|&(it, at)| (it, new.span.start + at.into())));
        Ok(all.collect())
    }
}
