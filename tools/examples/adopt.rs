//! Replaces a procedure with one from a library of the other instruction set.
//!
//! `adopt ./program -o new --library libz.so.1 --with crc32 --instead-of slow_crc32 --assume-scalars`

use regraft::prelude::*;

fn main() -> ExitCode {
    Tool::new(|program| {
        let library = Program::open(program.option::<String>("library")?)?;
        let routine = library.procedure(&program.option::<String>("with")?)?;
        let old = program.procedure(&program.option::<String>("instead-of")?)?;
        if program.has_option("assume-scalars") {
            routine.component().assume_scalars();
        }
        routine.set_architecture(old.architecture()?);
        old.redirect(old.component().adopt(&[routine])?[0])?;
        Ok(())
    })
    .option("library", "FILE", "The library to take the routine from")
    .option("with", "NAME", "The routine's name")
    .option("instead-of", "NAME", "The procedure to replace")
    .switch("assume-scalars", "What has no signature passes only integers, pointers and floats")
    .main()
}
