//! The `regraft` program. Its commands are kept out of the library, so that a user's tool need not compile them.

mod commands;

fn main() -> std::process::ExitCode {
    commands::main_with(std::env::args_os())
}
