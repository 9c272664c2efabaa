//! Names, numbers and documents, as people and other programs read them.

pub mod dot;
pub mod json;
pub mod names;
pub mod numbers;

/// Implements `Debug` or `Display` with one expression, which gets the value and the formatter.
macro_rules! formats {
    ($trait:ident for $type:ty, |$value:pat_param, $out:ident| $body:expr) => {
        impl std::fmt::$trait for $type {
            fn fmt(&self, $out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $value = self;
                $body
            }
        }
    };
}
pub(crate) use formats;
