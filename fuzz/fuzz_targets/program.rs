//! Any bytes are either refused, or read, lifted, counted and written without a panic.

#![cfg_attr(fuzzing, no_main)]

use std::path::Path;

use regraft_ir::{Change, Origin};
use regraft_reader::{Input, ReadOptions};
use regraft_writer::CounterStore;

regraft_fuzz::target!(check);

fn check(bytes: &[u8]) {
    let read = regraft_reader::read_bytes(Path::new("input"), bytes.to_vec(), &ReadOptions::default());
    let Ok(Input { mut component, bytes, .. }) = read else { return };
    let all: Vec<_> = component.procedures.ids().collect();
    for procedure in component.procedures.values_mut() {
        if procedure.origin == Origin::Original && procedure.obstacle.is_none() {
            procedure.change = Change::Moved;
        }
    }
    regraft_writer::settle(&mut component, &bytes);
    // `inspect` lifts and prints those with obstacles too.
    for &id in &all {
        std::hint::black_box(regraft_ir::text::Printer::new(&component, id, &str::to_owned).to_string());
    }
    while regraft::internal::leave_uncountable(&mut component, &all, regraft::internal::Start::AtEntries) {
        regraft_writer::settle(&mut component, &bytes);
    }
    let counted = regraft::internal::instrument(
        &mut component,
        &all,
        0,
        regraft::internal::Start::AtEntries,
        &Default::default(),
    );
    let (file_name, counters, description) = ("input.counts".to_owned(), counted.counters, counted.description);
    let store = CounterStore { file_name, folder: None, counters, description, force_atomic: false, log_size: 0 };
    regraft_writer::add_counters(&mut component, store);
    if let Ok(output) = regraft_writer::write(&component, &bytes) {
        std::hint::black_box(output.into_bytes());
    }
}
