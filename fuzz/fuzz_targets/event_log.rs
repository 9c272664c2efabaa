//! Any bytes are read as an event log, whose times never go back.

#![cfg_attr(fuzzing, no_main)]

use std::os::unix::fs::FileExt;

use regraft::internal::Log;
use regraft_ir::event_log::{GRAIN, USED};

regraft_fuzz::target!(check);

fn check(chunks: &[u8]) {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&u64::MAX.to_le_bytes(), USED).unwrap();
    file.write_all_at(chunks, GRAIN).unwrap();
    for thread in Log::read(file, std::iter::once(0..1 << 30)).unwrap().threads {
        assert!(thread.events().map(|event| event.unwrap().nanoseconds).is_sorted());
    }
}
