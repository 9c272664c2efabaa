//! From the IR to bytes. Internal to `regraft`: any release may change it.
