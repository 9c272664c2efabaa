//! The addresses and widths that probes get are those that Valgrind and QEMU see.

use std::collections::{BTreeMap, BTreeSet};

use regraft::Program;
use regraft_tests::claims;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;

use super::example;

claims![
    every_access_has_the_address_and_width_that_valgrind_sees,
    an_aarch64_access_has_the_bounds_at_which_qemu_faults
];

/// For each instruction, the bytes that it touches, and whether it writes them.
type Touched = BTreeMap<u64, BTreeSet<(u64, bool)>>;

fn note(touched: &mut Touched, instruction: u64, (reads, writes): (bool, bool), address: u64, width: u64) {
    let kinds = [reads.then_some(false), writes.then_some(true)].into_iter().flatten();
    let bytes = kinds.flat_map(|kind| (address..address + width).map(move |byte| (byte, kind)));
    touched.entry(instruction).or_default().extend(bytes);
}

fn seen_by_valgrind(folder: &Folder) -> Touched {
    let trace = folder.run("valgrind --tool=lackey --trace-mem=yes --vex-iropt-level=0 ./program").succeed().stderr;
    let (mut touched, mut instruction) = (Touched::new(), 0);
    for (kind, place) in trace.lines().filter_map(|line| line.trim().split_once(' ')).filter(|it| it.0.len() == 1) {
        let (address, width) = place.trim().split_once(',').unwrap();
        let address = u64::from_str_radix(address, 16).unwrap();
        match kind {
            "I" => instruction = address,
            _ => note(&mut touched, instruction, (kind != "S", kind != "L"), address, width.parse().unwrap()),
        }
    }
    touched
}

fn every_access_has_the_address_and_width_that_valgrind_sees(folder: &Folder) {
    folder.compile("gcc -no-pie", "subjects/accesses.S");
    example(folder, "scenarios --do accesses --of touch program -o changed").succeed();
    folder.run("./changed").succeed();
    let mut ours = Touched::new();
    for line in example(folder, "scenarios report").text().lines().filter_map(|line| line.strip_prefix("touch ")) {
        let [instruction, kind, address, width] = serde_json::from_str::<[u64; 4]>(line).unwrap();
        note(&mut ours, instruction, (kind & 1 != 0, kind & 2 != 0), address, width);
    }
    assert!(ours.len() >= 25, "{ours:?}");
    let (theirs, program) = (seen_by_valgrind(folder), Program::open(folder.path("program")).unwrap());
    for instruction in program.procedure("touch").unwrap().instructions() {
        let [ours, theirs] =
            [&ours, &theirs].map(|all| all.get(&instruction.address().unwrap().0).cloned().unwrap_or_default());
        // Valgrind takes only the byte with the bit, where the processor takes the whole element.
        let is_bit_test = format!("{instruction:?}").contains("bt");
        let agree = if is_bit_test { !theirs.is_empty() && theirs.is_subset(&ours) } else { ours == theirs };
        assert!(agree, "{instruction:?}: {ours:x?} against {theirs:x?}");
    }
}

fn an_aarch64_access_has_the_bounds_at_which_qemu_faults(folder: &Folder) {
    folder.compile("aarch64-linux-gnu-gcc -O1 -march=armv8.4-a", "subjects/accesses_aarch64.c");
    example(folder, "scenarios --do accesses --of touch program -o changed").succeed();
    let expected = Cpu::Max.emulator(folder).args(["./program", "measure"]).text();
    Cpu::Max.emulator(folder).arg("./changed").succeed();
    let report = example(folder, "scenarios report").text();
    let events = report.lines().filter_map(|line| serde_json::from_str::<[u64; 4]>(line.strip_prefix("touch ")?).ok());
    let ours = Vec::from_iter(events.map(|[_, kind, address, width]| format!("{address} {width} {}", kind / 2)));
    assert!(ours.len() >= 35, "{report}");
    assert_eq!(ours, Vec::from_iter(expected.lines()));
}
