//! Any unwind and exception tables, of ELF or PE, are refused or moved with their code without a panic.

#![cfg_attr(fuzzing, no_main)]

use regraft_fuzz::{focus, program};

const TABLES: [&str; 6] = [".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".pdata", ".xdata", ".rdata"];

regraft_fuzz::target!(program::check, |bytes| focus::sections(bytes, |name| TABLES.contains(&name)));
