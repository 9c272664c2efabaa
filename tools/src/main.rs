//! The `regraft` program. Its commands and the ready tools are kept out of the library, so that a user's tool need not
//! compile them.

mod commands;
mod ready;

fn main() -> std::process::ExitCode {
    commands::main_with(std::env::args_os())
}
