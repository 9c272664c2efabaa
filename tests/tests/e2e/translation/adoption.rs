//! Translated code in a program or a process of its new architecture, through the API.

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::{claims, product};

use super::{DIRECTIONS, Direction, FROM_AARCH64};

claims![a_program_adopts_a_foreign_routine: DIRECTIONS, a_process_adopts_a_foreign_routine];

const GREETINGS: &str = "two 1 2.000\nzero 2 3.000\n";

/// Builds `program`, and gives the command that replaces its routine, without a target.
fn adopt(folder: &Folder, direction: Direction, libraries: &[&str]) -> Run {
    let donor = format!("{} -O2 -DDONOR -fstack-protector-all -shared -fPIC", direction.source.tool("gcc"));
    folder.compiler(&donor, "translation/greeting.c", "donor.so").succeed();
    let compiler = format!("{} -O2", direction.target.tool("gcc"));
    folder.compiler(&compiler, "translation/greeting.c", "program").args(libraries).succeed();
    Run::new(&product::example("adopt"), folder.root())
        .args("--library donor.so --with greet --instead-of greet".split(' '))
}

fn a_program_adopts_a_foreign_routine(folder: &Folder, direction: Direction) {
    adopt(folder, direction, &[]).args(["program", "-o", "changed"]).succeed();
    assert_eq!(direction.target.run(folder, "changed").text(), GREETINGS);
}

fn a_process_adopts_a_foreign_routine(folder: &Folder) {
    assert_eq!(adopt(folder, FROM_AARCH64, &["-Wl,--no-as-needed", "-lm"]).args(["--", "./program"]).text(), GREETINGS);
}
