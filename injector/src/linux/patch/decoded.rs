//! Decoding a record once for all the processes that have it. Theirs differ only in the bias.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};

use regraft_ir::stored::patch::Patch;

use super::pages::Rewrites;
use crate::linux::threading;

/// The latest record without its bias, what it says, and what it has made of pages.
type Latest = Option<(Vec<u8>, Patch, Rewrites)>;

/// When dropped it replaces the cached record, unless that is larger: a small patch must not evict a program's.
pub struct Decoded {
    rest: Vec<u8>,
    patch: Patch,
    pub(super) rewrites: RefCell<Rewrites>,
}

impl Decoded {
    /// `None` if the record is damaged.
    pub fn of(record: &[u8]) -> Option<Self> {
        let (bias, rest) = Patch::split_bias(record)?;
        let known = latest().take_if(|(other, ..)| other == rest);
        Some(match known {
            Some((rest, patch, rewrites)) => Self { rest, patch: Patch { bias, ..patch }, rewrites: rewrites.into() },
            None => Self { rest: rest.to_vec(), patch: Patch::decode(record)?, rewrites: RefCell::default() },
        })
    }

    /// Frees the latest, which may take tens of megabytes.
    pub fn forget() {
        *latest() = None;
    }
}

fn latest() -> MutexGuard<'static, Latest> {
    static LATEST: Mutex<Latest> = Mutex::new(None);
    threading::lock(&LATEST)
}

impl Deref for Decoded {
    type Target = Patch;

    fn deref(&self) -> &Patch {
        &self.patch
    }
}

impl Drop for Decoded {
    fn drop(&mut self) {
        let mut latest = latest();
        if latest.as_ref().is_none_or(|(other, ..)| other.len() <= self.rest.len()) {
            *latest = Some((std::mem::take(&mut self.rest), std::mem::take(&mut self.patch), self.rewrites.take()));
        }
    }
}
