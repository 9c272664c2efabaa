//! What keeps a running copy from the world.
//!
//! Its descriptors and shared memory are its own. Namespaces hide other processes, the network and System V objects.
//! A filter lets through only the system calls that can then reach nothing, and a supervisor answers the rest.

pub mod filter;
pub mod namespaces;
pub mod notifications;
pub mod proc_folder;
