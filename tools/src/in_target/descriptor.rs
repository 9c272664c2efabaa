//! How a tool's executable lists its probes and their statics. The list is a section, so it survives stripping.

/// A probe, a replacement, or a function that stands in for an import.
pub const ROUTINE: u64 = 0;
/// A static that lives in the store.
pub const SHARED: u64 = 1;
/// A word that the tool sets.
pub const SETTING: u64 = 2;
/// A static of which each process has its own, zeroed.
pub const PRIVATE: u64 = 3;
/// Shared if there is a store anyway, and else private.
pub const NOTICE: u64 = 4;

pub(crate) const SECTION: &str = "regraft_probes";
pub(crate) const MARGIN: u64 = 64;

#[repr(C)]
pub struct Descriptor {
    pub kind: u64,
    pub name: *const u8,
    pub name_length: usize,
    pub address: *const (),
    /// A routine's fingerprint, or the size of a static's value.
    pub size: u64,
}

// SAFETY: nothing changes a descriptor, or the name that it points at.
unsafe impl Sync for Descriptor {}

/// A static on pages of its own, so that even an address's page tells which static is meant. The margins do the same
/// for an address just outside the value.
#[repr(C, align(4096))]
pub struct Storage<T> {
    before: [u8; MARGIN as usize],
    pub value: T,
    after: [u8; MARGIN as usize],
}

impl<T> Storage<T> {
    pub const fn new(value: T) -> Self {
        Self { before: [0; _], value, after: [0; _] }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __describe {
    ($kind:ident, $name:expr, $address:expr, $size:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = "regraft_probes")]
            static DESCRIPTOR: $crate::internal::descriptor::Descriptor = $crate::internal::descriptor::Descriptor {
                kind: $crate::internal::descriptor::$kind,
                name: $name.as_ptr(),
                name_length: $name.len(),
                address: $address,
                size: $size,
            };
        };
    };
    (static $storage:ident: $type:ty = $zero:expr, $kind:ident, $name:expr) => {
        static $storage: $crate::internal::descriptor::Storage<$type> =
            $crate::internal::descriptor::Storage::new($zero);
        $crate::__describe!($kind, $name, (&raw const $storage).cast(), size_of::<$type>() as u64);
    };
}
