//! Decoding a record once for all the processes that have it. Theirs differ only in the bias.

use std::ops::Deref;
use std::sync::{Mutex, PoisonError};

use regraft_ir::patch::Patch;

/// The latest record without its bias, and what it says.
static LATEST: Mutex<Option<(Vec<u8>, Patch)>> = Mutex::new(None);

/// It becomes the latest when it is dropped.
pub struct Decoded {
    rest: Vec<u8>,
    patch: Patch,
}

impl Decoded {
    /// `None` if the record is damaged.
    pub fn of(record: &[u8]) -> Option<Self> {
        let (bias, rest) = Patch::split_bias(record)?;
        Some(match replace_latest(None).filter(|(other, _)| other == rest) {
            Some((rest, patch)) => Self { rest, patch: Patch { bias, ..patch } },
            None => Self { rest: rest.to_vec(), patch: Patch::decode(record)? },
        })
    }

    /// Frees the latest, which may take tens of megabytes.
    pub fn forget() {
        replace_latest(None);
    }
}

fn replace_latest(new: Option<(Vec<u8>, Patch)>) -> Option<(Vec<u8>, Patch)> {
    std::mem::replace(&mut LATEST.lock().unwrap_or_else(PoisonError::into_inner), new)
}

impl Deref for Decoded {
    type Target = Patch;

    fn deref(&self) -> &Patch {
        &self.patch
    }
}

impl Drop for Decoded {
    fn drop(&mut self) {
        replace_latest(Some((std::mem::take(&mut self.rest), std::mem::take(&mut self.patch))));
    }
}
