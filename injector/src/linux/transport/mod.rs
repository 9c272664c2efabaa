//! Carrying the [protocol](crate::wire) between a client and a server, over a command's pipes or a socket.

mod link;
mod server;
mod stream;

pub use link::Link;
pub use server::serve;
