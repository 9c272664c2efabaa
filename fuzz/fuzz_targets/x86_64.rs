//! Any bytes as x86-64 code are lifted, written and translated without a panic.

#![cfg_attr(fuzzing, no_main)]

regraft_fuzz::target!(|code| regraft_fuzz::code::check(regraft::Architecture::X86_64, code));
