//! Core files that claim far more than they hold.

use object::elf;
use regraft_tests::claims;
use regraft_tests::folder::Folder;
use serde_json::Value;

use super::words;
use crate::bad_input::limited;

claims![
    too_many_threads_are_refused,
    notes_that_overlap_are_refused,
    too_large_a_note_of_regrafts_is_passed_over,
    a_core_that_unpacks_too_far_is_refused,
    a_mapping_is_searched_only_as_far_as_its_file_goes,
    threads_that_share_an_endless_stack_are_cut_short,
    a_heap_costs_only_what_was_saved_of_it,
];

const HUGE: u64 = 1 << 46;

/// An x86-64 core as the kernel writes it.
#[derive(Default)]
struct Core {
    notes: Vec<u8>,
    /// The address, size and saved bytes of each.
    segments: Vec<(u64, u64, Vec<u8>)>,
    more_note_headers: usize,
}

impl Core {
    /// The stack and frame pointers of each are `stack`, and so is its program counter.
    fn with_threads(count: u64, stack: u64) -> Self {
        let (mut this, mut status) = (Self::default(), [0; 42]);
        for register in [4, 16, 19] {
            status[14 + register] = stack;
        }
        for id in 1..=count {
            status[4] = id;
            this.note(b"CORE\0\0\0\0", elf::NT_PRSTATUS.0, &words(&status));
        }
        this
    }

    fn note(&mut self, name: &[u8; 8], kind: u32, contents: &[u8]) {
        let name_size = name.iter().position(|&byte| byte == 0).unwrap() as u32 + 1;
        self.notes.extend([name_size, contents.len() as u32, kind].map(u32::to_le_bytes).concat());
        self.notes.extend([name, contents].concat());
        self.notes.resize(self.notes.len().next_multiple_of(4), 0);
    }

    fn map_file(&mut self, start: u64, size: u64, path: &str) {
        let contents = [&words(&[1, 4096, start, start + size, 0]), path.as_bytes(), &[0]].concat();
        self.note(b"CORE\0\0\0\0", elf::NT_FILE.0, &contents);
    }

    fn bytes(&self) -> Vec<u8> {
        const READ_WRITE_AND_RUN: u64 = 7 << 32;
        let count = (1 + self.more_note_headers + self.segments.len()) as u64;
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0".to_vec();
        file.extend(words(&[0, 64, 0, 56 << 48 | 64 << 32, count]));
        let (mut offset, size) = (64 + 56 * count, self.notes.len() as u64);
        file.extend(words(&[elf::PT_NOTE.0.into(), offset, 0, 0, size, 0, 4]).repeat(1 + self.more_note_headers));
        offset += size;
        for &(address, size, ref saved) in &self.segments {
            let kind = u64::from(elf::PT_LOAD.0) | READ_WRITE_AND_RUN;
            file.extend(words(&[kind, offset, address, 0, saved.len() as u64, size, 1]));
            offset += saved.len() as u64;
        }
        file.extend(&self.notes);
        self.segments.iter().for_each(|(.., saved)| file.extend(saved));
        file
    }
}

#[track_caller]
fn answer(folder: &Folder, core: &Core, command: &str) -> Value {
    folder.write("core", core.bytes());
    let outcome = limited(folder, &format!("{command} core --format json"));
    assert!(outcome.status.success(), "{outcome}");
    serde_json::from_slice(&outcome.stdout).unwrap()
}

#[track_caller]
fn assert_refused(folder: &Folder, bytes: Vec<u8>, cause: &str) {
    folder.write("core", bytes);
    limited(folder, "threads core").assert_refused(1, &["core", cause]);
}

fn too_many_threads_are_refused(folder: &Folder) {
    assert_refused(folder, Core::with_threads((1 << 17) + 1, 0).bytes(), "131,072 threads");
}

fn notes_that_overlap_are_refused(folder: &Folder) {
    assert_refused(folder, Core { more_note_headers: 60_000, ..Core::with_threads(1000, 0) }.bytes(), "notes overlap");
}

fn too_large_a_note_of_regrafts_is_passed_over(folder: &Folder) {
    let mut core = Core::with_threads(1, 0);
    core.note(b"REGRAFT\0", 0, &vec![0; (64 << 20) + 4]);
    folder.write("core", core.bytes());
    let outcome = limited(folder, "scan core --text needle");
    assert!(outcome.status.success() && outcome.stderr.contains("more than 64 MiB"), "{outcome}");
}

/// A zstd frame of the core as it is, and then of blocks that each repeat one zero.
fn a_core_that_unpacks_too_far_is_refused(folder: &Folder) {
    const START: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    const ZEROS: [u8; 4] = [2, 0, 0x10, 0];
    let core = Core::with_threads(1, 0).bytes();
    let header = (core.len() << 3).to_le_bytes();
    assert_refused(folder, [&START, &header[..3], &core, &ZEROS.repeat(1 << 16)].concat(), "zstd -d");
}

fn a_mapping_is_searched_only_as_far_as_its_file_goes(folder: &Folder) {
    folder.write("mapped", "a needle");
    let mut core = Core::with_threads(1, 0);
    core.map_file(0x1000, HUGE, folder.path("mapped").to_str().unwrap());
    assert_eq!(answer(folder, &core, "scan --text needle")["matches"][0]["address"], "0x1002");
}

/// Each frame pointer leads to the next, and each frame returns to just after a call.
fn threads_that_share_an_endless_stack_are_cut_short(folder: &Folder) {
    const STACK: u64 = 0x10_0000;
    let frames = (1..=2048).flat_map(|frame| [STACK + 16 * frame, STACK - 8]);
    let memory = [b"\xff\xd0".repeat(2048), words(&Vec::from_iter(frames))].concat();
    let mut core = Core::with_threads(20_000, STACK);
    core.segments.push((STACK - 4096, memory.len() as u64, memory));
    folder.write("core", core.bytes());
    let outcome = limited(folder, "threads core");
    assert!(outcome.status.success() && outcome.text().contains("threads with one stack"), "{outcome}");
}

/// It has one block, of which only the first page was ever used.
fn a_heap_costs_only_what_was_saved_of_it(folder: &Folder) {
    const ARENA: u64 = 0x1000;
    const HEAP: u64 = 0x10_0000;
    let page = |start: &[u64]| [words(start), vec![0; 4096 - 8 * start.len()]].concat();
    let empty_bins = (0..127).flat_map(|bin| [ARENA + 96 + 16 * bin; 2]);
    let arena = [0; 12].into_iter().chain([HEAP + HUGE, 0]).chain(empty_bins).chain([0, 0, ARENA, 0, 1, HUGE + 4096]);
    let mut core = Core::with_threads(1, 0);
    core.map_file(ARENA, 4096, "/gone/libc.so.6");
    core.segments.push((ARENA, 4096, page(&Vec::from_iter(arena))));
    core.segments.extend([(HEAP, HUGE, page(&[0, HUGE | 1])), (HEAP + HUGE, 4096, page(&[0, 4096 | 1]))]);
    assert_eq!(answer(folder, &core, "leaks")["leaks"][0]["size"], HUGE - 8);
}
