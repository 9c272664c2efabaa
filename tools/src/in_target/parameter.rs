//! The types that a probe's parameters can have. Each arrives as one word.

/// A type that a probe can take.
///
/// These are the [`Word`]s, `f32`, `f64`, `&str`, and `&mut` a word, through which the probe changes the original.
#[diagnostic::on_unimplemented(
    message = "a probe cannot take a `{Self}`",
    note = "it can take integers, `bool`, pointers, `SiteId`, floats, `&str`, and `&mut` an integer or a pointer"
)]
pub trait Parameter: Sized + sealed::Sealed {
    #[doc(hidden)]
    const IS_FLOAT: bool = false;

    /// # Safety
    /// The word must come from a value that supplies this type.
    #[doc(hidden)]
    unsafe fn from_word(word: u64) -> Self;
}

/// An integer, a `bool`, a pointer or a [`SiteId`](crate::SiteId): what fits in a general register.
pub trait Word: Parameter + Copy + 'static {
    #[doc(hidden)]
    fn to_word(self) -> u64;
}

mod sealed {
    pub trait Sealed {}
}

/// A type with a way back to a word is a [`Word`] too.
macro_rules! parameter {
    ($([$($generics:tt)*] $type:ty, $(is_float = $float:literal,)? |$word:ident| $from:expr $(, |$value:ident| $to:expr)?;)*) => {$(
        impl<$($generics)*> sealed::Sealed for $type {}

        impl<$($generics)*> Parameter for $type {
            $(const IS_FLOAT: bool = $float;)?

            #[inline(always)]
            unsafe fn from_word($word: u64) -> Self {
                $from
            }
        }
        parameter!(@word [$($generics)*] $type $(, |$value| $to)?);
    )*};
    (@word [$($generics:tt)*] $type:ty) => {};
    (@word [$($generics:tt)*] $type:ty, |$value:ident| $to:expr) => {
        impl<$($generics)*> Word for $type {
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $value = self;
                $to
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => { parameter!($([] $type, |word| word as $type, |value| value as u64;)*); };
}

integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

parameter! {
    [] bool, |word| word as u8 != 0, |value| value.into();
    [] super::SiteId, |word| Self(word as u32), |value| value.0.into();
    [] f32, is_float = true, |word| Self::from_bits(word as u32);
    [] f64, is_float = true, |word| Self::from_bits(word);
    [T: 'static] *const T, |word| word as Self, |value| value as u64;
    [T: 'static] *mut T, |word| word as Self, |value| value as u64;
    // SAFETY: the word is the address of a whole register's copy or stack slot, which is little-endian.
    [T: Word] &mut T, |word| unsafe { &mut *(word as *mut T) };
    // SAFETY: the word is the address of a length, which that many bytes of UTF-8 follow.
    [] &str, |word| unsafe {
        let length = word as *const usize;
        &*(std::ptr::slice_from_raw_parts(length.add(1).cast::<u8>(), *length) as *const str)
    };
}

/// The argument registers of a call that a replacement takes over, as its stub saved them.
#[doc(hidden)]
#[repr(C)]
pub struct Saved {
    words: [u64; regraft_writer::glue::SAVED_ARGUMENTS],
    floats: [u64; regraft_writer::glue::SAVED_ARGUMENTS],
}

/// The integers and the floats that have not been taken yet.
#[doc(hidden)]
pub struct Arguments([*const u64; 2]);

impl Saved {
    #[inline(always)]
    pub fn arguments(&self) -> Arguments {
        Arguments([(&raw const self.words).cast(), (&raw const self.floats).cast()])
    }
}

impl Arguments {
    #[inline(always)]
    pub fn take<P: Parameter + Copy>(&mut self) -> P {
        let [words, floats] = &mut self.0;
        let next = if P::IS_FLOAT { floats } else { words };
        // SAFETY: the attribute takes at most six values. Whoever replaces a procedure vouches for their types.
        unsafe {
            *next = next.add(1);
            P::from_word(*next.sub(1))
        }
    }
}
