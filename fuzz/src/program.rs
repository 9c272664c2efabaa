//! All that is done to a program or a library.

use std::hint::black_box;
use std::path::Path;

use regraft::internal::{Start, instrument, leave_uncountable};
use regraft_ir::{Address, Change, Component, Origin, Span};
use regraft_reader::stack::{CodeFile, Registers, StackMemory};
use regraft_reader::{FileBytes, Input, Lines, ReadOptions};
use regraft_writer::{CounterStore, Home};

/// The bytes are refused, or read, lifted, printed, counted and written. So are their lines, types and stack frames.
pub fn check(bytes: &[u8]) {
    check_at(Path::new("input"), bytes);
}

/// As if the bytes were the file at `path`, beside which there may be a PDB.
pub fn check_at(path: &Path, bytes: &[u8]) {
    let read = regraft_reader::read_bytes(path, bytes.to_vec(), &ReadOptions::default());
    let Ok(Input { component, bytes, .. }) = read else { return };
    let entries: Vec<_> = component.procedures.values().iter().map(|procedure| procedure.address).collect();
    if let Some(lines) = Lines::of(path, &bytes, &ReadOptions::default()) {
        read_debug_information(&lines, &entries);
    }
    if let Some(file) = CodeFile::read(path, bytes.clone(), &ReadOptions::default()) {
        for &entry in &entries {
            let mut registers = Registers::few(component.architecture, entry.0, 1 << 40);
            black_box((file.symbol_at(entry), file.step(entry + 8, &mut registers, &Ones)));
        }
    }
    count(component, &bytes);
}

fn read_debug_information(lines: &Lines, entries: &[Address]) {
    black_box(lines.signatures());
    let table = lines.table([Span::new(Address(0), Address(u32::MAX.into()))]);
    entries.iter().for_each(|&entry| _ = black_box(table.frames_at(entry)));
}

fn count(mut component: Component, bytes: &FileBytes) {
    let all: Vec<_> = component.procedures.ids().collect();
    for procedure in component.procedures.values_mut() {
        if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
            procedure.change = Change::Moved;
        }
    }
    regraft_writer::skip_unpatchable(&mut component, bytes);
    // `inspect` lifts and prints those with obstacles too.
    for &id in &all {
        black_box(regraft_ir::text::Printer::new(&component, id, &str::to_owned).to_string());
    }
    while leave_uncountable(&mut component, &all, Start::AtEntries) {
        regraft_writer::skip_unpatchable(&mut component, bytes);
    }
    let counted = instrument(&mut component, &all, ("fuzz", 0), Start::AtEntries, &Default::default());
    let (file_name, counters, description) = ("input.counts".to_owned(), counted.counters, counted.description);
    let store =
        CounterStore { file_name, home: Home::Folder(None), counters, description, force_atomic: false, log_size: 0 };
    regraft_writer::add_counters(&mut component, store);
    black_box(regraft_writer::write(&component, bytes).map(|output| output.into_bytes()).ok());
}

/// A stack that has a 1 in every byte.
struct Ones;

impl StackMemory for Ones {
    fn read(&self, _: u64, bytes: &mut [u8]) -> bool {
        bytes.fill(1);
        true
    }

    fn is_code(&self, _: u64) -> bool {
        true
    }
}
