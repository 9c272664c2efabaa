//! Debian's arm64 Lua, linked for a machine whose branches reach so little that it needs islands of veneers.

use regraft_ir::Change;
use regraft_tests::architecture::Architecture;
use regraft_tests::packages::arm64;
use regraft_tests::workloads;

use super::{in_scratch_folder, read};
use crate::isa::aarch64::Aarch64;

#[test]
fn new_code_may_outgrow_a_branch_from_the_old() {
    check(384 << 10);
}

#[test]
fn all_new_code_may_be_out_of_reach_of_the_old() {
    check(128 << 10);
}

fn check(reach: u64) {
    let (mut input, machine) = (read(&arm64("lua5.4")), Aarch64 { reach });
    let component = &mut input.component;
    for procedure in component.procedures.values_mut().iter_mut().filter(|procedure| procedure.obstacle.is_none()) {
        procedure.change = Change::Moved;
    }
    let start = crate::format::of(component).latest_start(component, &input.bytes).unwrap();
    crate::entries::file::skip_unpatchable(component, &machine, start);
    assert!(component.moved().count() * 10 > component.procedures.len() * 9, "too little was moved");
    let output = crate::format::elf::write(component, &input.bytes, &machine).unwrap().into_bytes();

    in_scratch_folder(|folder| {
        folder.copy(arm64("lua5.4"), "old");
        folder.write_program("new", &output);
        let arguments = workloads::brief("lua5.4", folder);
        let run = |program| Architecture::AARCH64.run(folder, program).args(&arguments);
        run("new").attempt().assert_same_as(&run("old").succeed());

        let listing = folder.run(&Architecture::AARCH64.tool("objdump -d --no-show-raw-insn new")).text();
        let tails = listing.matches("ldr\tx16, [sp], #16").count();
        assert!(tails > 50, "there are only {tails} veneers");
        let number = |text: &str| u64::from_str_radix(text.trim(), 16).unwrap();
        let start = input.bytes.len() as u64;
        for line in listing.lines() {
            if let [address, "b" | "bl", target] = line.split('\t').collect::<Vec<_>>()[..] {
                let (from, to) = (number(address.trim_end_matches(':')), number(target.split(' ').next().unwrap()));
                // The old code was linked for the real machine.
                assert!(from.max(to) < start || from.abs_diff(to) <= reach, "out of reach: {line}");
            }
        }
    });
}
