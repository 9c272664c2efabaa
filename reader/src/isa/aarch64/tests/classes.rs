//! Classes, words that are no instruction, and the effects that an instruction's text does not show.

use regraft_ir::{Address, Architecture, Effects, Flow, Operation, RegisterSet};

use super::START;
use super::binutils::assemble;
use crate::isa::aarch64::Aarch64Decoder;
use crate::isa::{Class, Decoder};

#[test]
fn instructions_have_their_flow_and_class() {
    use Class::*;
    let table = [
        ("nop", Flow::Next, Filler),
        (".inst 0", Flow::Trap, TrapFiller),
        ("udf #7", Flow::Trap, Unlikely),
        ("brk #1000", Flow::Trap, Ordinary),
        ("hlt #0", Flow::Trap, Unlikely),
        ("svc #0", Flow::SystemCall, Ordinary),
        ("bti c", Flow::Next, BranchTarget),
        ("bti j", Flow::Next, BranchTarget),
        ("bti jc", Flow::Next, BranchTarget),
        ("paciasp", Flow::Next, Ordinary),
        ("pacibsp", Flow::Next, Ordinary),
        ("retab", Flow::Return, Ordinary),
        ("braa x1, sp", Flow::IndirectJump, Ordinary),
        ("blrabz x1", Flow::IndirectCall, Ordinary),
        ("adr x0, .", Flow::Next, TakesAddress),
        ("adrp x0, .", Flow::Next, TakesPage),
        ("msr tpidr_el0, x0", Flow::Next, ManagesThreads),
        ("mrs x0, tpidr_el0", Flow::Next, Ordinary),
        ("mrs x0, midr_el1", Flow::Next, Ordinary),
        ("dc zva, x0", Flow::Next, Ordinary),
        ("mrs x0, sctlr_el1", Flow::Next, Unlikely),
        ("msr daifset, #2", Flow::Next, Unlikely),
        ("tlbi vmalle1", Flow::Next, Unlikely),
        ("hvc #0", Flow::Next, Unlikely),
        ("eret", Flow::Next, Unlikely),
        ("hint #39 // pacm", Flow::Next, Unmovable),
        (".inst 0xdac1a3fe // paciasppc", Flow::Next, Unmovable),
        (".inst 0xf380003f // autiasppc", Flow::Next, Unmovable),
        (".inst 0x5500003f // retaasppc", Flow::Return, Unmovable),
        (".inst 0xf4010040 // cbgt", Flow::Branch, Unmovable),
    ];
    let code = assemble(table.map(|row| row.0));
    let mut decoder = Aarch64Decoder::new(START, &code);
    for (index, (text, flow, class)) in (0..).zip(table) {
        let decoded = decoder.decode(START + 4 * index).unwrap();
        assert_eq!((decoded.flow, decoded.class), (flow, class), "{text}");
    }
}

#[test]
fn implicit_operands_are_among_the_effects() {
    let table = [
        ("svc #0", "x0 x1 x2 x3 x4 x5 x8", "x0"),
        ("nop", "", ""),
        ("bti c", "", ""),
        ("dmb ish", "", ""),
        ("paciasp", "x30 sp", "x30"),
        ("autibsp", "x30 sp", "x30"),
        ("paciaz", "x30", "x30"),
        ("xpaclri", "x30", "x30"),
        ("autia1716", "x16 x17", "x17"),
        ("hint #40 // chkfeat", "x16", "x16"),
        ("cfinv", "carry", "carry"),
        ("axflag", "carry zero sign overflow", "carry zero sign overflow"),
        ("mrs x3, nzcv", "carry zero sign overflow", "x3"),
        ("msr nzcv, x3", "x3", "carry zero sign overflow parity half_carry"),
        ("mrs x3, rndr", "other", "x3 carry zero sign overflow parity half_carry"),
        ("msr fpcr, x3", "x3", "other"),
        ("dc zva, x3", "x3 other", "other"),
        ("fadd d0, d1, d2", "v1 v2 other", "v0 other"),
    ];
    let names = |set: RegisterSet| set.iter().map(|it| Architecture::Aarch64.register_name(it)).collect::<Vec<_>>();
    let code = assemble(table.map(|row| row.0));
    let mut decoder = Aarch64Decoder::new(START, &code);
    for (index, (text, reads, writes)) in (0..).zip(table) {
        let (_, effects) = decoder.decode_with_effects(START + 4 * index).unwrap();
        assert_eq!([names(effects.reads).join(" "), names(effects.writes).join(" ")], [reads, writes], "{text}");
    }
}

#[test]
fn only_whole_aligned_words_of_allocated_groups_decode() {
    let words = [0xd503_201f_u32, 0xd503_201f, 0x0001_0000, 0x0200_0000, 0x0600_0000, 0xd503_201f];
    let code: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let mut decoder = Aarch64Decoder::new(START, &code[..code.len() - 1]);
    let decodable: Vec<_> = (-8..32).filter(|&offset| decoder.decode(START.offset(offset)).is_some()).collect();
    assert_eq!(decodable, [0, 4]);
    assert_eq!(decoder.decode_with_effects(Address(u64::MAX - 3)), None);
    assert_eq!(decoder.operation(START + 1), Operation::Native);
}

#[test]
fn words_that_yaxpeax_rejects_are_native_and_shown_as_numbers() {
    let code = assemble(["cntb x3", "stgp x0, x1, [x2]", ".inst 0xe9000000", "add x0, x1, #2"]);
    let mut decoder = Aarch64Decoder::new(START, &code);
    let addresses = [0, 4, 8, 12].map(|offset| START + offset);
    let texts = [".inst 0x0420e3e3", ".inst 0x69000440", ".inst 0xe9000000", "add x0, x1, #0x2"];
    assert_eq!(addresses.map(|address| decoder.disassemble(address)), texts);
    assert!(addresses[..3].iter().all(|&address| decoder.operation(address) == Operation::Native));
    assert_eq!(decoder.decode_with_effects(addresses[2]).unwrap().1, Effects::UNKNOWN.intern());
}
