//! Each instruction's neutral meaning, against the real instruction on random operands.

use std::fmt::Write;

use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, sources};

use super::{DIRECTIONS, Direction};

claims![instructions_keep_their_results_and_flags: DIRECTIONS];

/// Each condition in the names of both instruction sets, with the flags that it reads.
const CONDITIONS: [(&str, &str, &str); 16] = [
    ("e", "eq", "z"),
    ("ne", "ne", "z"),
    ("b", "lo", "c"),
    ("ae", "hs", "c"),
    ("s", "mi", "s"),
    ("ns", "pl", "s"),
    ("o", "vs", "o"),
    ("no", "vc", "o"),
    ("be", "ls", "cz"),
    ("a", "hi", "cz"),
    ("l", "lt", "so"),
    ("ge", "ge", "so"),
    ("le", "le", "zso"),
    ("g", "gt", "zso"),
    ("p", "", "p"),
    ("np", "", "p"),
];

/// Moves between the registers and `struct state` of `instructions.c`.
const X86_64: [&str; 2] = [
    "mov r11, rdi; mov rax, [r11+48]; cmp rax, [r11+56]; mov rax, [r11]; mov rcx, [r11+8]; mov rdx, [r11+16]
     mov r8, [r11+24]; mov rsi, [r11+32]; mov rdi, [r11+40]
     movups xmm0, [r11+64]; movups xmm1, [r11+80]; movups xmm2, [r11+96]",
    "mov [r11], rax; mov [r11+8], rcx; mov [r11+16], rdx; mov [r11+24], r8; mov [r11+32], rsi; mov [r11+40], rdi
     movups [r11+64], xmm0; movups [r11+80], xmm1; movups [r11+96], xmm2",
];
const AARCH64: [&str; 2] = [
    "mov x9, x0; ldp x0, x1, [x9, 48]; cmp x0, x1; ldp x0, x1, [x9]; ldp x2, x3, [x9, 16]; ldp x4, x5, [x9, 32]
     ldp q0, q1, [x9, 64]; ldr q2, [x9, 96]",
    "stp x0, x1, [x9]; stp x2, x3, [x9, 16]; stp x4, x5, [x9, 32]; stp q0, q1, [x9, 64]; str q2, [x9, 96]",
];

fn instructions_keep_their_results_and_flags(folder: &Folder, direction: Direction) {
    let source = direction.source;
    let list = sources::program(&format!("translation/{}.instructions", source.name()));
    let list = std::fs::read_to_string(list).expect("the list exists");
    let is_x86 = matches!(source, Architecture::X86_64);
    let mut assembly = String::from(if is_x86 { ".intel_syntax noprefix\n" } else { ".arch armv8.5-a\n" });
    let (mut declarations, mut table) = (String::new(), String::new());
    let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for (number, case) in lines.flat_map(choices).enumerate() {
        let (text, notes) = case.split_once('|').unwrap_or((&case, "czsop"));
        let text = text.trim().replace("\\,", ",").replace('<', "{").replace('>', "}");
        let float_bits = notes.split_whitespace().find_map(|note| note.strip_prefix('f')).unwrap_or("0");
        assembly += &procedure(is_x86, &format!("case{number}"), &text, notes);
        writeln!(declarations, "void case{number}(struct state *);").unwrap();
        writeln!(table, "{{case{number}, {float_bits}, \"{text}\"}},").unwrap();
    }
    folder.write("cases.S", assembly + ".section .note.GNU-stack, \"\", %progbits\n");
    folder.write("cases.h", format!("{declarations}static const struct instruction cases[] = {{{table}{{0}}}};"));
    folder.run(&format!("{} -shared cases.S -o libcases.so", source.tool("gcc"))).succeed();
    direction.translate(folder, "libcases.so").args(["--only", "case*", "--assume-scalars"]).succeed();
    direction.assert_same_results(folder, "instructions.c", "", "libcases.so");
}

fn procedure(is_x86: bool, name: &str, text: &str, defined_flags: &str) -> String {
    let [load, store] = if is_x86 { X86_64 } else { AARCH64 };
    let mut assembly = format!(".globl {name}\n.type {name}, %function\n{name}:\n{load}\n{text}\n{store}\n");
    for (&(x86_64, aarch64, flags), offset) in CONDITIONS.iter().zip(112..) {
        match flags.chars().all(|flag| defined_flags.contains(flag)) {
            true if is_x86 => writeln!(assembly, "set{x86_64} [r11+{offset}]").unwrap(),
            true if !aarch64.is_empty() => writeln!(assembly, "cset w0, {aarch64}; strb w0, [x9, {offset}]").unwrap(),
            _ => {}
        }
    }
    assembly + &format!("ret\n.size {name}, . - {name}\n")
}

/// Every way of choosing within a line's braces.
fn choices(line: &str) -> Vec<String> {
    let Some((before, (options, after))) = line.split_once('{').and_then(|(a, rest)| Some((a, rest.split_once('}')?)))
    else {
        return vec![line.to_owned()];
    };
    let options = options.replace("\\,", "\0");
    options.split(',').flat_map(|option| choices(&format!("{before}{}{after}", option.replace('\0', ",")))).collect()
}
