//! The rules of the layout that Rust's visibility cannot hold. `docs/architecture.md` explains them.
//!
//! Each rule reads the tokens of the product's files, so comments and strings mean nothing to it, and the arguments of
//! macros do. Unit tests are exempt. Each rule also has a test which shows what it rejects and what it allows.

mod axes;
mod direction;
mod printing;
mod source;
