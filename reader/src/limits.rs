//! What a file may cost. `docs/limits.md` states these.
//!
//! Many entries of one table can point to the same long entry of another, so that a small file takes quadratic time or
//! memory. Such work is paid for from a [`Budget`] that grows with the file.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::Cause;

pub const FILE_SIZE: Limit = Limit { most: 8 << 30, excess: "it has more than 8 GiB" };
/// Displacements have 32 bits, so new code could not reach across more.
pub const IMAGE_SIZE: Limit = Limit { most: (1 << 31) - 1, excess: "it spans 2 GiB of memory or more" };
pub const SEGMENTS: Limit = Limit { most: 1 << 10, excess: "it has more than 1,024 segments" };
pub const SECTIONS: Limit = Limit { most: 1 << 20, excess: "it has more than 1,048,576 sections" };
pub const SYMBOLS: Limit = Limit { most: 1 << 23, excess: "a table has more than 8,388,608 symbols" };

/// The work of following an instruction, reading a table's entry or passing over a procedure. Walking an edge, or
/// reading a byte of unwind information, takes 1.
pub const STEP: usize = 4;

pub struct Limit {
    most: u64,
    excess: &'static str,
}

impl Limit {
    pub fn check(&self, amount: impl TryInto<u64>) -> Result<(), Cause> {
        let fits = amount.try_into().is_ok_and(|amount| amount <= self.most);
        fits.then_some(()).ok_or(Cause::TooLarge(self.excess))
    }
}

/// Once it has run out, the whole file is refused. So no result depends on the order in which threads spend it.
#[derive(Default)]
pub struct Budget {
    left: AtomicI64,
    excess: &'static str,
}

impl Budget {
    /// For finding the code of an image that has this many bytes of a file.
    pub fn of_work(loaded: usize) -> Self {
        let excess = "its code and tables take far more work to follow than those of any program of its size";
        // A larger program has more procedures, and also needs more rounds over them.
        let mebibytes = loaded as i64 >> 20;
        Self { left: AtomicI64::new((128 + 16 * mebibytes + mebibytes * mebibytes) << 20), excess }
    }

    /// For the bytes of the names that a file's tables refer to.
    pub fn of_names(file: &[u8]) -> Self {
        let excess = "its names add up to far more than its own size";
        Self { left: AtomicI64::new((64 << 20) + 2 * file.len() as i64), excess }
    }

    pub fn spend(&self, amount: usize) -> Result<(), Cause> {
        let amount = amount.min(1 << 40) as i64;
        if self.left.fetch_sub(amount, Relaxed) >= amount { Ok(()) } else { Err(Cause::Implausible(self.excess)) }
    }

    /// Pays for the name at an offset of a string table.
    pub fn spend_on_name(&self, strings: &[u8], offset: u32) -> Result<(), Cause> {
        let rest = strings.get(offset as usize..).unwrap_or_default();
        self.spend(memchr::memchr(0, rest).unwrap_or(rest.len()))
    }

    pub fn check(&self) -> Result<(), Cause> {
        self.spend(0)
    }

    /// Makes all further work free, unless it has run out. Lifting only repeats what has been paid for, and cannot fail.
    pub fn close(&self) -> Result<(), Cause> {
        self.check().map(|()| self.left.store(i64::MAX, Relaxed))
    }
}
