//! A core file is refused, or read and searched without a panic.

#![cfg_attr(fuzzing, no_main)]

use regraft::internal::check_core;

regraft_fuzz::target!(check_core);
