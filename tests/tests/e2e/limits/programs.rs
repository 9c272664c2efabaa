//! Programs whose tables are too large, or point at the same things again and again.

use std::fmt::Write;

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};
use regraft::Program;
use regraft_tests::folder::Folder;
use regraft_tests::pe::Pe;
use regraft_tests::{claims, elf};

use super::{lengthen, overwrite, words};
use crate::bad_input::limited;

claims![
    a_program_past_a_limit_is_refused: ["8 GiB", "1,024 segments", "1,048,576 sections", "8,388,608 symbols", "share"],
    a_program_needs_numbers_left_for_new_sections,
    symbols_that_share_a_long_name_are_refused: [".symtab", ".dynsym"],
    coff_symbols_that_share_a_long_name_are_refused,
    code_that_takes_quadratic_work_is_refused: ["calls", "unwind record", "jump table"],
    a_procedure_with_too_many_table_edges_is_skipped,
    a_procedure_with_too_many_unwind_rules_is_skipped: ["128 .cfi_offset rule, -8", "1024 .cfi_remember_state"],
    too_long_a_name_is_cut,
    lines_that_unpack_too_far_are_left_out,
    an_empty_debug_section_may_lie_outside_the_file,
    a_procedure_that_starts_with_no_instruction_has_an_entry,
];

/// The offsets of a section header's fields.
const OFFSET: u64 = 24;
const SIZE: u64 = 32;

fn assemble(folder: &Folder, flags: &str, code: &str) {
    folder.write("program.s", format!(".intel_syntax noprefix\n.globl _start\n_start:\n{code}"));
    folder.run(&format!("gcc -nostdlib {flags} program.s -o program")).succeed();
}

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).fold(String::new(), |mut all, index| {
        _ = writeln!(all, "{}", line(index));
        all
    })
}

/// Where a section's header is, and where its contents are.
fn section(folder: &Folder, name: &str) -> (u64, (u64, u64)) {
    let bytes = folder.read("program");
    let file = ElfFile64::<LE>::parse(&*bytes).unwrap();
    let section = file.section_by_name(name).unwrap();
    (file.elf_header().e_shoff.get(LE) + 64 * section.index().0 as u64, section.file_range().unwrap())
}

#[track_caller]
fn assert_refused(folder: &Folder, cause: &str) {
    limited(folder, "count program -o out").assert_refused(1, &["program", cause]);
}

fn a_program_past_a_limit_is_refused(folder: &Folder, limit: &str) {
    folder.compile("gcc", "subjects/ticks.c");
    let (first_header, length) = (section(folder, ".interp").0 - 64, 256 << 20);
    let change = |offset, bytes: &[u8]| overwrite(folder, "program", offset, bytes);
    match limit {
        "8 GiB" => {}
        "1,024 segments" => change(56, &1025u16.to_le_bytes()),
        // With none in the file's header, the first section's has their number.
        "1,048,576 sections" => {
            change(60, &[0, 0]);
            change(first_header + SIZE, &words(&[(1 << 20) + 1]));
        }
        "8,388,608 symbols" => change(section(folder, ".symtab").0 + SIZE, &words(&[24 * ((1 << 23) + 1)])),
        _ => (1..9).for_each(|index| change(first_header + 64 * index + OFFSET, &words(&[0, length]))),
    }
    lengthen(folder, "program", if limit == "8 GiB" { (8 << 30) + 1 } else { length });
    assert_refused(folder, limit);
}

fn a_program_needs_numbers_left_for_new_sections(folder: &Folder) {
    const MOST: u16 = 65_264;
    folder.compile("gcc", "subjects/ticks.c");
    // The headers end the file, so zeros after them are unused ones.
    lengthen(folder, "program", section(folder, ".interp").0 + 64 * u64::from(MOST));
    overwrite(folder, "program", 60, &MOST.to_le_bytes());
    folder.run("regraft count program -o counted").succeed();
    folder.assert_same_behaviour("./program", "./counted");
    overwrite(folder, "program", 60, &(MOST + 1).to_le_bytes());
    assert_refused(folder, "more than 65264 sections");
}

/// Thousands of procedures, and one more whose name takes a megabyte.
fn many_names() -> String {
    let procedure = |name: &str| format!(".globl {name}\n{name}: ret");
    procedure(&"x".repeat(1 << 20)) + "\n" + &repeated(5000, |index| procedure(&format!("f{index}")))
}

fn symbols_that_share_a_long_name_are_refused(folder: &Folder, table: &str) {
    assemble(folder, "-shared", &many_names());
    let (mut bytes, (start, size)) = (folder.read("program"), section(folder, table).1);
    let strings = section(folder, if table == ".symtab" { ".strtab" } else { ".dynstr" }).1.0 as usize;
    let long = bytes[strings..].windows(4).position(|text| text == b"xxxx").unwrap() as u32;
    for symbol in bytes[start as usize..][..size as usize].chunks_mut(24) {
        symbol[..4].copy_from_slice(&long.to_le_bytes());
    }
    folder.write("program", if table == ".symtab" { bytes } else { elf::without_section_headers(&bytes) });
    assert_refused(folder, "its names add up");
}

fn coff_symbols_that_share_a_long_name_are_refused(folder: &Folder) {
    folder.write("program.s", many_names());
    folder.run("x86_64-w64-mingw32-gcc-win32 -nostdlib program.s -o program.exe").succeed();
    let mut file = Pe::parse(folder.read("program.exe"));
    let header = file.headers().file_header;
    let (start, count) = (header.pointer_to_symbol_table.get(LE) as usize, header.number_of_symbols.get(LE) as usize);
    let (symbols, strings) = file.bytes[start..].split_at_mut(18 * count);
    let long = strings.windows(4).position(|text| text == b"xxxx").unwrap() as u64;
    symbols.chunks_mut(18).for_each(|symbol| symbol[..8].copy_from_slice(&words(&[long << 32])));
    folder.write("program", file.bytes);
    assert_refused(folder, "its names add up");
}

fn code_that_takes_quadratic_work_is_refused(folder: &Folder, shared: &str) {
    let named = |index| format!(".type f{index}, @function\nf{index}:");
    let code = match shared {
        // Each procedure is found only through the one before it.
        "calls" => repeated(100_000, |_| "call 1f\nret\n1:".into()),
        "unwind record" => {
            let rules = ".rept 20000\n.cfi_escape 0x10, 3, 10, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0x06\n.endr";
            format!(".cfi_startproc\n{rules}\n{}.cfi_endproc", repeated(20_000, |index| named(index) + " ret"))
        }
        _ => {
            let switch = |index| named(index) + " cmp eax, 60000\nja 1f\nmov eax, eax\njmp [table + 8 * rax]\n1: ret";
            repeated(20_000, switch) + ".section .rodata\ntable: .rept 60001\n.quad 0\n.endr"
        }
    };
    assemble(folder, "-static", &(code + "\n"));
    assert_refused(folder, "far more work");
}

fn a_procedure_with_too_many_table_edges_is_skipped(folder: &Folder) {
    let handlers = repeated(30_000, |index| format!(".L{index}: movzx eax, word ptr [rdi]\njmp [table + 8 * rax]"));
    let table = repeated(30_000, |index| format!(".quad .L{index}"));
    assemble(
        folder,
        "-static",
        &format!("{handlers}.type _start, @function\n.size _start, . - _start\n.section .rodata\ntable:\n{table}"),
    );
    let outcome = limited(folder, "count program -o out");
    assert!(outcome.status.success() && outcome.stderr.contains("unknown targets (_start)"), "{outcome}");
}

fn a_procedure_with_too_many_unwind_rules_is_skipped(folder: &Folder, case: &str) {
    let (most, directive) = case.split_once(' ').unwrap();
    let most: usize = most.parse().unwrap();
    for count in [most - 1, most + 1] {
        let rules = repeated(count, |index| directive.replace("rule", &(100 + index).to_string()));
        assemble(folder, "-static", &format!(".cfi_startproc\n{rules}mov eax, 1\nret\n.cfi_endproc\n"));
        let outcome = limited(folder, "rewrite program -o out");
        assert!(outcome.status.success() && outcome.stderr.contains("unwind") == (count > most), "{outcome}");
    }
}

fn too_long_a_name_is_cut(folder: &Folder) {
    assemble(folder, "-static", &format!("ret\n.type {0}, @function\n{0}: ret\n", "x".repeat(1 << 20)));
    assert!(folder.run("regraft inspect program").json().names().contains(&&*"x".repeat(16 << 10)));
}

fn lines_that_unpack_too_far_are_left_out(folder: &Folder) {
    folder.compile("gcc -g", "subjects/ticks.c");
    for (mebibytes, has_lines) in [(8, true), (72, false)] {
        folder.run("objcopy --dump-section .debug_str=strings program").succeed();
        lengthen(folder, "strings", mebibytes << 20);
        folder.run("objcopy --update-section .debug_str=strings program large").succeed();
        folder.run("objcopy --compress-debug-sections large").succeed();
        let program = Program::open(folder.path("large")).unwrap();
        let mut instructions = program.procedure("tick").unwrap().instructions();
        assert_eq!(instructions.any(|instruction| instruction.source_line().is_some()), has_lines);
    }
}

fn a_procedure_that_starts_with_no_instruction_has_an_entry(folder: &Folder) {
    assemble(folder, "-static", ".byte 0xff, 0xff\nret\n");
    let program = Program::open(folder.path("program")).unwrap();
    let procedure = program.procedures().next().unwrap();
    assert!(procedure.obstacle().is_some());
    assert_eq!(procedure.entry().instructions().len(), 0);
    assert!(procedure.loops().is_empty() && procedure.entry().successors().is_empty());
}

fn an_empty_debug_section_may_lie_outside_the_file(folder: &Folder) {
    folder.compile("gcc -g", "subjects/ticks.c");
    overwrite(folder, "program", section(folder, ".debug_str").0 + OFFSET, &words(&[1 << 43, 0]));
    folder.run("regraft count program -o counted").succeed();
    folder.assert_same_behaviour("./program", "./counted");
}
