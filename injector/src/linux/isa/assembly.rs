//! Machine code that is written as assembly, and copied into other processes.

/// Defines a function that gives the bytes of some assembly, which must be independent of its position.
///
/// The label `98` is its start. `99` is its end, where the caller may append words for the code to load. The bytes are
/// read-only data, and never run in this process.
macro_rules! assemble {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident = [$($line:expr),* $(,)?] $(, $key:ident = $value:expr)* $(,)?) => {
        std::arch::global_asm!(
            ".pushsection .rodata.regraft_code, \"a\"",
            ".balign 8",
            concat!(".globl ", assemble!(@symbol $name)),
            concat!(".hidden ", assemble!(@symbol $name)),
            concat!(assemble!(@symbol $name), ": .quad 99f - 98f"),
            "98:", $($line,)* "99:",
            ".popsection",
            $($key = const $value,)*
        );

        $(#[$doc])*
        $visibility fn $name() -> &'static [u8] {
            unsafe extern "C" {
                #[link_name = assemble!(@symbol $name)]
                static SIZE: u64;
            }
            // SAFETY: the assembly above puts that many constant bytes right after the word.
            unsafe { std::slice::from_raw_parts((&raw const SIZE).add(1).cast(), SIZE as usize) }
        }
    };
    // One program may link two versions of this crate.
    (@symbol $name:ident) => {
        concat!("regraft_", env!("CARGO_PKG_VERSION_MINOR"), "_", env!("CARGO_PKG_VERSION_PATCH"), "_", stringify!($name))
    };
}
pub(super) use assemble;
