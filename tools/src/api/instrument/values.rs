//! What can be passed to a probe, or recorded in an event.
//!
//! | Value | For a parameter of type | Where |
//! |---|---|---|
//! | An integer, a `bool`, a float or a `&str` | The same | Anywhere |
//! | [`Argument`], [`FloatArgument`] | A [`Word`] or `&mut` one; a float | At an entry, or before a call |
//! | [`ReturnValue`] | A word, `&mut` one, or a float | At a return, or after a call |
//! | A [`Register`] | A word, `&mut` one, or a float | Anywhere |
//! | [`StackPointer`], [`ThisSite`], a [`Data`] block's address | A word | Anywhere |
//! | [`ReturnAddress`] | A word | At an entry or an exit |
//! | [`BranchTarget`], [`BranchTaken`] | A word; a `bool` | Before a jump, a branch, a call or a return |
//! | [`Access::address`](crate::Access::address), [`Access::width`](crate::Access::width) | A word | Before its instruction |

use regraft_ir::Value;

use crate::api::code::Register;
use crate::api::{Component, Data, Instruction, Target};
use crate::engine::probes::Source;
use crate::error::Result;
use crate::in_target::{SiteId, Word};

/// The integer or pointer argument with this number, from 0. Floats are not counted, except on Windows.
#[derive(Clone, Copy, Debug)]
pub struct Argument(pub usize);

/// The floating-point argument with this number, from 0. On Linux, it must be passed in a register.
#[derive(Clone, Copy, Debug)]
pub struct FloatArgument(pub usize);

/// What a procedure returns.
#[derive(Clone, Copy, Debug)]
pub struct ReturnValue;

/// Where a procedure will return to. In a rewritten file that may be in new code.
#[derive(Clone, Copy, Debug)]
pub struct ReturnAddress;

/// The program's stack pointer. It is the same at a procedure's entry and at its exits.
#[derive(Clone, Copy, Debug)]
pub struct StackPointer;

/// Where a jump, a branch, a call or a return leads, as an address in the running process.
#[derive(Clone, Copy, Debug)]
pub struct BranchTarget;

/// Whether a branch is about to be taken. Any other transfer always is.
#[derive(Clone, Copy, Debug)]
pub struct BranchTaken;

/// An id for the place where the probe is put, which [`ComponentResults::site`](crate::ComponentResults::site) knows.
#[derive(Clone, Copy, Debug)]
pub struct ThisSite;

/// The address or the width of a memory [`Access`](crate::Access).
#[derive(Clone, Copy, Debug)]
pub struct AccessValue<'p> {
    pub(crate) instruction: Instruction<'p>,
    pub(crate) value: Value,
}

/// A value that can be passed for a parameter of type `P`. The [module](self) lists them all, and the trait is sealed.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be passed for a parameter of type `{P}`")]
pub trait Supplies<'p, P> {
    #[doc(hidden)]
    fn source(self, component: Component<'p>) -> Result<Source>;
}

macro_rules! supplies {
    ($([$($generics:tt)*] $value:ty => $parameter:ty, |$this:pat_param| $source:expr;)*) => {$(
        impl<'p, $($generics)*> Supplies<'p, $parameter> for $value {
            fn source(self, _: Component<'p>) -> Result<Source> {
                let $this = self;
                Ok($source)
            }
        }
    )*};
}

macro_rules! constants {
    ($($type:ty),*) => { supplies!($([] $type => $type, |value| Source::Constant(value.to_word());)*); };
}

constants!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, bool, SiteId);

macro_rules! variables {
    ($([$($generics:tt)*] $type:ty),*) => { supplies! {$(
        [$($generics)*] Argument => &'static mut $type, |it| Source::Variable(Source::Argument(it.0).into());
        [$($generics)*] ReturnValue => &'static mut $type, |_| Source::Variable(Source::ReturnValue.into());
        [$($generics)*] Register => &'static mut $type, |it| Source::Variable(Source::Register(it.to_ir()).into());
    )*}};
}

variables!([] u8, [] u16, [] u32, [] u64, [] usize, [] i8, [] i16, [] i32, [] i64, [] isize, [T] *const T, [T] *mut T);

supplies! {
    [] f32 => f32, |value| Source::Constant(value.to_bits().into());
    [] f64 => f64, |value| Source::Constant(value.to_bits());
    [] &str => &'static str, |text| Source::Text(text.to_owned());
    [] String => &'static str, |text| Source::Text(text);
    [P: Word] Argument => P, |Argument(number)| Source::Argument(number);
    [] FloatArgument => f32, |FloatArgument(number)| Source::FloatArgument(number);
    [] FloatArgument => f64, |FloatArgument(number)| Source::FloatArgument(number);
    [] FloatArgument => u64, |FloatArgument(number)| Source::FloatArgument(number);
    [P: Word] ReturnValue => P, |_| Source::ReturnValue;
    [] ReturnValue => f32, |_| Source::FloatReturnValue;
    [] ReturnValue => f64, |_| Source::FloatReturnValue;
    [P: Word] Register => P, |register| Source::Register(register.to_ir());
    [] Register => f32, |register| Source::Register(register.to_ir());
    [] Register => f64, |register| Source::Register(register.to_ir());
    [P: Word] ReturnAddress => P, |_| Source::ReturnAddress;
    [P: Word] StackPointer => P, |_| Source::StackPointer;
    [P: Word] BranchTarget => P, |_| Source::BranchTarget;
    [P: Word] BranchTaken => P, |_| Source::BranchTaken;
    [P: Word] ThisSite => P, |_| Source::Site;
    [P: Word] AccessValue<'p> => P, |access| Source::Before(access.instruction.id, access.value);
}

impl<'p, P: Word> Supplies<'p, P> for Data<'p> {
    fn source(self, component: Component<'p>) -> Result<Source> {
        Target::from(self).to_ir(component, None).map(Source::Address)
    }
}

/// A tuple with a value for each of the parameters `P`. The trait is sealed.
#[diagnostic::on_unimplemented(message = "the values `{Self}` do not suit a probe that takes `{P}`")]
pub trait Values<'p, P> {
    #[doc(hidden)]
    fn sources(self, component: Component<'p>) -> Result<Vec<Source>>;
}

/// The words of an event: a tuple of values, or a `Vec` of values of one kind. The trait is sealed.
pub trait EventValues<'p> {
    #[doc(hidden)]
    fn sources(self, component: Component<'p>) -> Result<Vec<Source>>;
}

impl<'p, V: Supplies<'p, u64>> EventValues<'p> for Vec<V> {
    fn sources(self, component: Component<'p>) -> Result<Vec<Source>> {
        self.into_iter().map(|value| value.source(component)).collect()
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $first_parameter:ident $($rest:ident)*) => {
        tuples!(@one $first $first_parameter $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($value:ident $parameter:ident)*) => {
        #[allow(non_snake_case, unused_variables)]
        impl<'p, $($parameter, $value: Supplies<'p, $parameter>),*> Values<'p, ($($parameter,)*)> for ($($value,)*) {
            fn sources(self, component: Component<'p>) -> Result<Vec<Source>> {
                let ($($value,)*) = self;
                Ok(vec![$($value.source(component)?),*])
            }
        }

        #[allow(non_snake_case, unused_variables)]
        impl<'p, $($value: Supplies<'p, u64>),*> EventValues<'p> for ($($value,)*) {
            fn sources(self, component: Component<'p>) -> Result<Vec<Source>> {
                let ($($value,)*) = self;
                Ok(vec![$($value.source(component)?),*])
            }
        }
    };
}

tuples!(V0 P0 V1 P1 V2 P2 V3 P3 V4 P4 V5 P5 V6 P6 V7 P7 V8 P8 V9 P9 V10 P10 V11 P11);
