//! One output loads whatever the kernel's page size.

use regraft_tests::claims;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;

use super::compile;

claims![output_loads_with_every_page_size: ["gcc -O2", "gcc -O2 -static -s", "clang-19 -O2 -no-pie -fuse-ld=lld"]];

const PAGES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

fn output_loads_with_every_page_size(folder: &Folder, compiler: &str) {
    compile(folder, compiler, "subjects/page_size.c", &[]);
    let run = |program, page: u64| Cpu::CortexA53.emulator(folder).args(["-p", &page.to_string(), program]).text();
    for page in PAGES {
        assert_eq!(run("./program", page), format!("{page}\n"));
    }
    for tool in ["rewrite", "count"] {
        folder.run(&format!("regraft {tool} program -o output")).succeed();
        assert_laid_out_for(folder, PAGES[2]);
        for page in PAGES {
            assert_eq!(run("./output", page), format!("{page}\n"), "after {tool}");
        }
    }
    let most = folder.report().procedures().filter_map(|procedure| procedure.count).max();
    assert_eq!(most, Some(PAGES.len() as u64 * 100_000));
}

/// QEMU copies what it cannot map, and so forgives layouts that a kernel would refuse.
fn assert_laid_out_for(folder: &Folder, page: u64) {
    let elf = folder.elf("output");
    let loads: Vec<_> = elf.loads().collect();
    for load in &loads {
        assert!(load.alignment >= page && load.memory.start % page == load.file.start % page, "{load:x?}");
    }
    for pair in loads.windows(2) {
        assert!(pair[0].memory.end.next_multiple_of(page) <= pair[1].memory.start, "a page is shared: {pair:x?}");
    }
}
