//! What `inspect` shows, in each format.

use regraft_tests::document::BlockKind::{Code, Data};
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, sources};

claims![
    json_tells_code_from_data,
    json_gives_the_reason_for_a_skip,
    text_shows_the_chosen_procedure_and_its_instructions,
    dot_has_every_edge,
    blocks_of_a_stock_program_lie_in_its_code_and_do_not_overlap,
    the_summary_of_a_rewrite_is_the_inspection_without_blocks: ["rewrite", "count"],
    the_summary_in_text_mentions_skips,
];

fn compile_shapes(folder: &Folder) {
    folder.compiler("gcc", "subjects/shapes.S", "program").arg(sources::program("parts/exercise.c")).succeed();
}

fn json_tells_code_from_data(folder: &Folder) {
    compile_shapes(folder);
    let document = folder.run("regraft inspect program").json();
    assert_eq!((document.kind.as_str(), document.component("program").architecture.as_str()), ("inspect", "x86-64"));
    let start = folder.elf("program").address_of("with_data");
    let procedure = document.procedure("with_data");
    let blocks: Vec<_> = procedure.blocks.iter().map(|block| (block.kind, block.address, block.size)).collect();
    assert_eq!(blocks, [(Code, start, 12), (Data, start + 12, 16), (Code, start + 28, 5)]);
    assert_eq!((procedure.address, procedure.count), (start, None));
}

fn json_gives_the_reason_for_a_skip(folder: &Folder) {
    compile_shapes(folder);
    let document = folder.run("regraft inspect program").json();
    let reason = &document.procedure("undecodable").skipped;
    assert!(reason.as_ref().is_some_and(|reason| reason.contains("instruction")), "{reason:?}");
    assert_eq!(document.procedure("diamond").skipped, None);
}

fn text_shows_the_chosen_procedure_and_its_instructions(folder: &Folder) {
    compile_shapes(folder);
    let text = folder.run("regraft inspect program --only diamond").text();
    let address = format!("{:x}", folder.elf("program").address_of("diamond"));
    assert!(text.contains("diamond") && text.contains(&address) && !text.contains("with_data"), "{text}");
    assert!(text.contains("1001") || text.contains("0x3e9"), "{text}");
}

fn dot_has_every_edge(folder: &Folder) {
    compile_shapes(folder);
    let graph = folder.run("regraft inspect program --only diamond --format dot").text();
    let layout = folder.run("dot -Tplain").input(graph).text();
    let lines_of = |kind| layout.lines().filter(|line| line.starts_with(kind)).count();
    assert_eq!((lines_of("node "), lines_of("edge ")), (4, 4), "{layout}");
}

fn blocks_of_a_stock_program_lie_in_its_code_and_do_not_overlap(folder: &Folder) {
    folder.copy(installed("lua5.4"), "lua");
    let (document, elf) = (folder.run("regraft inspect lua").json(), folder.elf("lua"));
    let mut blocks: Vec<_> = (document.procedures().flat_map(|procedure| &procedure.blocks))
        .filter(|block| block.kind == Code)
        .map(|block| block.address..block.address + block.size)
        .collect();
    blocks.sort_by_key(|block| block.start);
    assert_eq!(blocks.windows(2).find(|pair| pair[0].end > pair[1].start), None);
    let code = &elf.loads().find(|load| load.flags & libc::PF_X != 0).unwrap().memory;
    assert!(code.start <= blocks[0].start && blocks[blocks.len() - 1].end <= code.end);
    let found: u64 = blocks.iter().map(|block| block.end - block.start).sum();
    assert!(found * 10 > (code.end - code.start) * 9, "blocks hold only {found} bytes of {code:x?}");
}

fn the_summary_of_a_rewrite_is_the_inspection_without_blocks(folder: &Folder, tool: &str) {
    compile_shapes(folder);
    let summary = folder.run(&format!("regraft {tool} program -o out")).json();
    assert_eq!(summary.kind, "rewrite");
    assert_eq!(summary.names(), folder.run("regraft inspect program").json().names());
    assert!(summary.procedures().all(|procedure| procedure.blocks.is_empty()));
    assert!(summary.procedure("undecodable").skipped.is_some());
}

fn the_summary_in_text_mentions_skips(folder: &Folder) {
    compile_shapes(folder);
    let outcome = folder.run("regraft rewrite program -o out").succeed();
    assert!(outcome.stdout.is_empty(), "{outcome}");
    assert!(["moved", "skipped", "instruction"].iter().all(|word| outcome.stderr.contains(word)), "{outcome}");
}
