//! Virtual addresses as a component's file states them, before any load bias.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

/// An address as a component's file states it, wherever a process has loaded that.
///
/// Arithmetic wraps, as the processor's does: addresses come from untrusted files.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    /// The address this many bytes higher, or lower.
    #[inline]
    pub fn offset(self, distance: i64) -> Self {
        Self(self.0.wrapping_add_signed(distance))
    }

    /// The signed distance from `origin` to here.
    #[inline]
    pub fn relative_to(self, origin: Self) -> i64 {
        (self - origin) as i64
    }

    #[doc(hidden)]
    #[inline]
    pub fn align_up(self, alignment: u64) -> Self {
        Self(self.0.wrapping_add(alignment - 1) & !(alignment - 1))
    }
}

impl Add<u64> for Address {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl AddAssign<u64> for Address {
    #[inline]
    fn add_assign(&mut self, bytes: u64) {
        *self = *self + bytes;
    }
}

impl Sub for Address {
    type Output = u64;

    #[inline]
    fn sub(self, other: Self) -> u64 {
        self.0.wrapping_sub(other.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::LowerHex for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The addresses from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: Address,
    pub end: Address,
}

impl Span {
    #[inline]
    pub fn new(start: Address, end: Address) -> Self {
        Self { start, end }
    }

    #[inline]
    pub fn sized(start: Address, size: u64) -> Self {
        Self { start, end: Address(start.0.saturating_add(size)) }
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    #[inline]
    pub fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The index of the item that holds `address`, among items whose spans are sorted and apart.
    #[inline]
    pub fn search<T>(items: &[T], address: Address, span: impl Fn(&T) -> Self) -> Option<usize> {
        let index = items.partition_point(|item| span(item).start <= address).checked_sub(1)?;
        span(&items[index]).contains(address).then_some(index)
    }
}
