//! Statics that both a tool and its probes use.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Word;

/// Declares a static that probes write and [`Results::read`](crate::Results::read) reads. It starts as zero.
///
/// All threads, processes and runs share it, and it survives a crash. Its type is a [`Counter`](crate::Counter), a
/// [`Maximum`](crate::Maximum), a [`Flag`](crate::Flag), or an array of those.
///
/// ```
/// use regraft::prelude::*;
///
/// regraft::shared!(static SIZES: [Counter; 64]);
///
/// #[regraft::probe]
/// fn on_malloc(size: usize) {
///     SIZES[size.max(1).ilog2() as usize].add(1);
/// }
/// ```
#[macro_export]
macro_rules! shared {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty);+ $(;)?) => {$(
        $(#[$attribute])*
        $visibility const $name: $crate::Shared<$type> = {
            const NAME: &str = concat!(module_path!(), "::", stringify!($name));
            $crate::__describe!(static STORAGE: $type = <$type as $crate::Shareable>::ZERO, SHARED, NAME);
            $crate::Shared::new(NAME, &STORAGE.value)
        };
    )+};
}

/// Declares a [`Word`](crate::Word) that the tool [sets](crate::Program::set) and its probes read.
///
/// ```
/// regraft::setting!(static LIMIT: usize);
///
/// #[regraft::probe]
/// fn cap(size: &mut usize) {
///     *size = LIMIT.get().min(*size);
/// }
/// ```
#[macro_export]
macro_rules! setting {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty);+ $(;)?) => {$(
        $(#[$attribute])*
        $visibility const $name: $crate::Setting<$type> = {
            use ::core::sync::atomic::AtomicU64;
            const NAME: &str = concat!(module_path!(), "::", stringify!($name));
            $crate::__describe!(static STORAGE: AtomicU64 = AtomicU64::new(0), SETTING, NAME);
            $crate::Setting::new(NAME, &STORAGE.value)
        };
    )+};
}

/// What [`shared!`](crate::shared) declares. It dereferences to its value.
#[derive(Debug)]
pub struct Shared<T: 'static> {
    pub(crate) name: &'static str,
    value: &'static T,
}

impl<T> Shared<T> {
    #[doc(hidden)]
    pub const fn new(name: &'static str, value: &'static T) -> Self {
        Self { name, value }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

/// What [`setting!`](crate::setting) declares.
#[derive(Clone, Copy, Debug)]
pub struct Setting<T> {
    pub(crate) name: &'static str,
    word: &'static AtomicU64,
    value: PhantomData<T>,
}

impl<T: Word> Setting<T> {
    #[doc(hidden)]
    pub const fn new(name: &'static str, word: &'static AtomicU64) -> Self {
        Self { name, word, value: PhantomData }
    }

    /// In a probe, what the tool set, or else zero.
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: any word is a valid `Word`.
        unsafe { T::from_word(self.word.load(Relaxed)) }
    }
}

/// A type for a [`shared!`](crate::shared) static: one whose copies, from several components or folders, add up.
pub trait Shareable: Sync + sealed::Sealed + 'static {
    /// What [`Results::read`](crate::Results::read) gives: a number, a `bool`, or a `Vec` for an array.
    type Value;

    #[doc(hidden)]
    const ZERO: Self;

    /// Each of `copies` has the size of this type.
    #[doc(hidden)]
    fn total(copies: &[&[u8]]) -> Self::Value;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! cells {
    ($($(#[$doc:meta])* $name:ident -> $value:ty, |$words:ident| $total:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        #[repr(transparent)]
        pub struct $name(AtomicU64);

        impl sealed::Sealed for $name {}

        impl Shareable for $name {
            type Value = $value;

            const ZERO: Self = Self(AtomicU64::new(0));

            fn total(copies: &[&[u8]]) -> $value {
                let $words = copies.iter().filter_map(|copy| Some(u64::from_le_bytes(*copy.first_chunk()?)));
                $total
            }
        }
    )*};
}

cells! {
    /// A sum.
    Counter -> u64, |words| words.fold(0, u64::wrapping_add);
    /// The largest value so far.
    Maximum -> u64, |words| words.max().unwrap_or(0);
    /// Whether something has happened.
    Flag -> bool, |words| words.max().is_some_and(|word| word != 0);
}

impl Counter {
    /// Adds atomically, and wraps.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// In a probe, the sum so far in this component.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Maximum {
    /// Keeps the value if it is the largest so far.
    #[inline(always)]
    pub fn offer(&self, value: u64) {
        if value > self.0.load(Relaxed) {
            self.0.fetch_max(value, Relaxed);
        }
    }
}

impl Flag {
    /// Sets it.
    #[inline(always)]
    pub fn set(&self) {
        self.0.store(1, Relaxed);
    }
}

impl<T: Shareable, const N: usize> sealed::Sealed for [T; N] {}

impl<T: Shareable, const N: usize> Shareable for [T; N] {
    type Value = Vec<T::Value>;

    const ZERO: Self = [const { T::ZERO }; N];

    fn total(copies: &[&[u8]]) -> Self::Value {
        let part = |index| Vec::from_iter(copies.iter().map(|copy| &copy[index * size_of::<T>()..][..size_of::<T>()]));
        (0..N).map(|index| T::total(&part(index))).collect()
    }
}
