//! Public enums that mirror the IR's, with the conversions both ways.
//!
//! The reader and the writer match the IR's enums exhaustively, and need variants that tools should not see. So the
//! public ones are separate. No conversion has a wildcard: a new variant has to be mirrored, or listed after `except`.

/// Variants and fields are named as in the IR, and a tuple's fields get names too. With `except`, `from_ir` gives an
/// `Option`.
macro_rules! mirror {
    (@from_ir $ir:ident) => {
        pub(crate) fn from_ir(ir: regraft_ir::$ir) -> Self {
            Self::try_from_ir(ir).expect("every variant is mirrored")
        }
    };
    (@from_ir $ir:ident $internal:pat) => {
        pub(crate) fn from_ir(ir: regraft_ir::$ir) -> Option<Self> {
            Self::try_from_ir(ir)
        }
    };
    ($($(#[$attribute:meta])* pub enum $name:ident = $ir:ident {$(
        $(#[$doc:meta])* $variant:ident
        $(($($item:ident: $item_type:ty),*))?
        $({ $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })?,
    )*} $(except { $internal:pat })?)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant $(($($item_type),*))? $({ $($(#[$field_doc])* $field: $type,)* })?,)*
        }

        #[allow(dead_code, reason = "some are converted one way only")]
        impl $name {
            mirror!(@from_ir $ir $($internal)?);

            fn try_from_ir(ir: regraft_ir::$ir) -> Option<Self> {
                Some(match ir {
                    $(regraft_ir::$ir::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                        $(($(Option::<$item_type>::from(<$item_type>::from_ir($item))?),*))?
                        $({ $($field: Option::<$type>::from(<$type>::from_ir($field))?),* })?,)*
                    $($internal => return None,)?
                })
            }

            pub(crate) fn to_ir(self) -> regraft_ir::$ir {
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => regraft_ir::$ir::$variant
                        $(($($item.to_ir()),*))? $({ $($field: $field.to_ir()),* })?,)*
                }
            }
        }
    )*};
}
pub(super) use mirror;

/// A field's type that is the same on both sides.
pub trait Plain: Sized {
    fn from_ir(value: Self) -> Self {
        value
    }

    fn to_ir(self) -> Self {
        self
    }
}

impl Plain for bool {}
impl Plain for u8 {}
impl Plain for i64 {}
