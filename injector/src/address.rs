//! Addresses in a running process.

use std::fmt;
use std::ops::{Add, Sub};

use regraft_ir::Address;
use serde::{Deserialize, Serialize};

/// An address in a running process. Arithmetic on it wraps.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProcessAddress(pub u64);

impl ProcessAddress {
    /// Where an address of a file is, in a component that is loaded with this bias.
    #[doc(hidden)]
    pub fn of(address: Address, bias: u64) -> Self {
        Self(address.0.wrapping_add(bias))
    }

    #[doc(hidden)]
    pub fn in_file(self, bias: u64) -> Address {
        Address(self.0.wrapping_sub(bias))
    }

    /// The address this many bytes higher, or lower.
    pub fn offset(self, distance: i64) -> Self {
        Self(self.0.wrapping_add_signed(distance))
    }

    #[doc(hidden)]
    pub fn align_down(self, alignment: u64) -> Self {
        Self(self.0 & !(alignment - 1))
    }

    #[doc(hidden)]
    pub fn align_up(self, alignment: u64) -> Self {
        (self + (alignment - 1)).align_down(alignment)
    }
}

impl Add<u64> for ProcessAddress {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for ProcessAddress {
    type Output = u64;

    fn sub(self, other: Self) -> u64 {
        self.0.wrapping_sub(other.0)
    }
}

impl fmt::Display for ProcessAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::LowerHex for ProcessAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl fmt::Debug for ProcessAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
