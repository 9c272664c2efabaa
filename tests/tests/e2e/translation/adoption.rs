//! Translated code in a program or a process of its new architecture, through the API.

use object::{Object, ObjectSection};
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::{claims, product};

use super::{DIRECTIONS, Direction, FROM_AARCH64, FROM_X86_64};

claims![a_program_adopts_a_foreign_routine: DIRECTIONS, a_process_adopts_a_foreign_routine, the_addend_of_a_slot_is_ignored];

const GREETINGS: &str = "two 1 2.000\nzero 2 3.000\n";

/// Builds `program`, and gives the command that replaces its routine, without a target.
fn adopt(folder: &Folder, direction: Direction, libraries: &[&str]) -> Run {
    let donor = format!("{} -O2 -DDONOR -fstack-protector-all -shared -fPIC", direction.source.tool("gcc"));
    folder.compiler(&donor, "translation/greeting.c", "donor.so").succeed();
    let compiler = format!("{} -O2", direction.target.tool("gcc"));
    folder.compiler(&compiler, "translation/greeting.c", "program").args(libraries).succeed();
    Run::new(&product::example("adopt"), folder.root())
        .args("--library donor.so --with greet --instead-of greet --assume-scalars".split(' '))
}

fn a_program_adopts_a_foreign_routine(folder: &Folder, direction: Direction) {
    adopt(folder, direction, &[]).args(["program", "-o", "changed"]).succeed();
    assert_eq!(direction.target.run(folder, "changed").text(), GREETINGS);
}

fn a_process_adopts_a_foreign_routine(folder: &Folder) {
    assert_eq!(adopt(folder, FROM_AARCH64, &["-Wl,--no-as-needed", "-lm"]).args(["--", "./program"]).text(), GREETINGS);
}

/// `ld -z mark-plt` keeps the address of the slot's stub there.
fn the_addend_of_a_slot_is_ignored(folder: &Folder) {
    let adoption = adopt(folder, FROM_X86_64, &[]);
    let mut donor = folder.read("donor.so");
    let file = object::File::parse(&*donor).unwrap();
    let (start, size) = file.section_by_name(".rela.plt").unwrap().file_range().unwrap();
    let stubs = file.section_by_name(".plt").unwrap().address();
    for (relocation, number) in donor[start as usize..][..size as usize].chunks_mut(24).zip(1..) {
        relocation[16..].copy_from_slice(&u64::to_le_bytes(stubs + 16 * number));
    }
    folder.write("donor.so", donor);
    adoption.args(["program", "-o", "changed"]).succeed();
    assert_eq!(FROM_X86_64.target.run(folder, "changed").text(), GREETINGS);
}
