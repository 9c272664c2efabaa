//! The ready tools, each with its reports. They use only the public API, so a user could have written them.

pub mod count;
pub mod cover;
mod heads;
pub mod optimize;
mod profiles;
mod recorded;
mod table;
pub mod trace;

pub use profiles::{Profiles, TextOptions};
pub use recorded::Recorded;
