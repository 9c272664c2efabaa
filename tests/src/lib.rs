//! The harness of regraft's end-to-end tests and benchmark. It drives the built binary from
//! outside, as a user would. Whatever finds a fault panics, and [`claim`] reports that.

pub mod architecture;
pub mod claim;
pub mod document;
pub mod elf;
pub mod emulator;
pub mod folder;
pub mod hazard;
pub mod live;
pub mod oracle;
pub mod packages;
pub mod pe;
pub mod process;
pub mod product;
pub mod release;
pub mod scene;
pub mod sources;
pub mod ssh;
pub mod stress;
pub mod virtual_machine;
pub mod wine;
pub mod workloads;
