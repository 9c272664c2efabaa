//! From bytes to the IR. Internal to `regraft`: any release may change it.

pub mod decode;
