//! A counter file is refused or read, and one that can be read holds only zeros after a reset.

#![cfg_attr(fuzzing, no_main)]

use std::io::Cursor;

use regraft::internal::{CounterFile, Description, seal};
use regraft_ir::counter_file::Header;
use regraft_ir::varint::Put;

fn read_and_reset(mut bytes: Vec<u8>) -> Option<()> {
    CounterFile::open(Cursor::new(&bytes)).ok()?.counts().ok()?;
    CounterFile::open(Cursor::new(&mut bytes)).unwrap().reset().unwrap();
    let counts = CounterFile::open(Cursor::new(&bytes)).unwrap().counts().unwrap();
    assert!(
        counts.procedures.iter().all(|procedure| procedure.entries.get() == 0 && procedure.instructions_run() == 0)
    );
    Some(())
}

regraft_fuzz::target!(check);

fn check(content: &[u8]) {
    read_and_reset(content.to_vec());
    // No fuzzer guesses a checksum, so the bytes also serve as the records, and the counts, of a sound file.
    let mut description = Vec::new();
    description.put_bytes(b"count");
    description.put_unsigned(1);
    description.put_bytes(b"input");
    description.put_bytes(b"x86-64");
    let description = seal([&description, &[0; 8][..], content].concat());
    let Ok(decoded) = Description::decode(&description) else { return };
    let header = Header::new(decoded.architecture, decoded.counters() as u64, description.len() as u64);
    let mut file = [header.encode(), description].concat();
    file.resize(header.slot_offset(1) as usize, 0);
    file.extend(content.repeat(4));
    read_and_reset(file);
}
