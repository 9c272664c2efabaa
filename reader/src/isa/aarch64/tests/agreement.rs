//! Every word of real libraries, and random words, decoded by us and by objdump.

use std::collections::BTreeMap;
use std::path::Path;

use regraft_ir::{Address, Architecture, Effects, Flow, Operand, Operation, Register, RegisterSet, Test, Width};

use super::model::{Line, number, value};
use super::{START, binutils};
use crate::isa::aarch64::{Aarch64Decoder, Word, effects};
use crate::isa::{Class, Decoder};

/// Instructions whose text does not tell their effects. `classes` has a table of them.
const OPAQUE: &str = "hint sys sysl svc brk hlt udf dmb dsb isb sb clrex cfinv xaflag axflag smstart smstop";

/// Instructions that may be taken to touch everything.
const EXOTIC: &str = "hint sys sysl msr mrs ld64b st64b* ldgm stgm stzgm tstart ttest tcommit";

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Compiler,
    Chance,
}

type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

#[test]
fn every_word_of_libc_agrees_with_objdump() {
    check_library("libc.so.6", "libc6-arm64-cross");
}

#[test]
fn every_word_of_the_cxx_library_agrees_with_objdump() {
    check_library("libstdc++.so.6", "libstdc++6-arm64-cross");
}

#[test]
fn random_words_agree_with_objdump() {
    // Uniform words seldom reach the sparse groups, so most are drawn from one of those: (fixed bits, their values).
    let groups = [
        (0, 0),
        (0, 0),
        (0x1e00_0000, 0x0400_0000), // SVE
        (0xfe20_0000, 0x0420_0000), // SVE counts and permutations
        (0xff00_0000, 0x2500_0000), // SVE predicates
        (0xff36_0210, 0x2510_0000),
        (0x3f00_0000, 0x0800_0000), // Exclusive and ordered accesses
        (0x3b00_0000, 0x1900_0000), // Tags, copying and setting
        (0xbe00_0000, 0x0c00_0000), // Structures
        (0x1e00_0000, 0x1a00_0000), // Data processing in registers
        (0x7ffe_8000, 0x5ac0_0000),
        (0x7f00_0000, 0x1e00_0000), // Floating point
        (0x7f20_fc00, 0x1e20_0000),
        (0x8e00_0000, 0x0e00_0000), // Advanced SIMD
        (0xffc0_0000, 0xd500_0000), // System instructions
        (0xfe1f_f000, 0xd61f_0000), // Branches through registers
    ];
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let words = groups.iter().cycle().take(300_000).map(|&(mask, pattern): &(u32, u32)| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 32) as u32 & !mask | pattern
    });
    check(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>(), Origin::Chance);
}

fn check_library(name: &str, package: &str) {
    let path = Path::new("/usr/aarch64-linux-gnu/lib").join(name);
    assert!(path.exists(), "{} is missing; install {package}", path.display());
    check(&binutils::code_of(&path), Origin::Compiler);
}

fn check(code: &[u8], origin: Origin) {
    let mut decoder = Aarch64Decoder::new(START, code);
    let (mut compared, mut faults) = (0, BTreeMap::new());
    let lines = binutils::disassemble(code);
    for (index, (text, bytes)) in lines.iter().zip(code.as_chunks().0).enumerate() {
        let (address, word, line) = (START + 4 * index as u64, u32::from_le_bytes(*bytes), Line::parse(text));
        // objdump 2.40 takes some words of SVE2.1 for `psel`.
        let verdict = if line.is(".inst") || line.is("psel") && word & 0x10 != 0 {
            check_unknown(&mut decoder, address)
        } else {
            compared += 1;
            check_word(&mut decoder, address, word, &line, origin)
        };
        if let Err(fault) = verdict {
            faults.entry((line.mnemonic, word >> 24 & 0x1f)).or_insert_with(|| format!("{word:08x} {text}: {fault}\n"));
        }
    }
    assert!(faults.is_empty(), "the first fault of each kind:\n{}", faults.into_values().collect::<String>());
    assert!(compared > 100_000, "only {compared} words were compared");
}

fn check_unknown(decoder: &mut Aarch64Decoder, address: Address) -> Verdict {
    let operation = decoder.operation(address);
    require!(operation == Operation::Native, "lifted to {operation:?}");
    require!(!decoder.disassemble(address).is_empty(), "has no text");
    Ok(())
}

fn check_word(decoder: &mut Aarch64Decoder, address: Address, word: u32, line: &Line, origin: Origin) -> Verdict {
    let (decoded, effects) = decoder.decode_with_effects(address).ok_or("rejected")?;
    require!(decoder.decode(address) == Some(decoded), "the two paths differ");
    require!(*effects == effects::of(Word(word)), "the cache gives {effects:?}");
    require!(decoded.flow == line.flow() && decoded.reference == line.reference(), "{decoded:?}");
    require!(origin == Origin::Chance || decoded.class != Class::Unlikely, "a compiler's word is unlikely");
    let continues = line.is("stx* stlx* cpym* cpye* cpyfm* cpyfe* setm* sete* setgm* setge*");
    let starts = line.is("ldx* ldax* clrex cpyp* cpyfp* setp* setgp*");
    let monitor = [effects.reads, effects.overwrites].map(|set| set.contains(Register::MONITOR));
    require!(monitor == [continues, starts || continues], "the monitor is read and overwritten: {monitor:?}");
    require!(!decoder.disassemble(address).is_empty(), "has no text");

    // objdump shows an unallocated system instruction as a move of a register named `s0_...`.
    if *effects == Effects::UNKNOWN {
        let is_exotic = decoded.class == Class::Unlikely || line.is(EXOTIC);
        require!(origin == Origin::Chance && is_exotic, "no known effects");
    } else if !line.is(OPAQUE) && !line.operands.iter().any(|operand| operand.starts_with("s0_")) {
        check_effects(&effects, line, word, origin)?;
    }
    match decoder.operation(address) {
        Operation::Native => Ok(()),
        operation => {
            require!(Flow::of(&operation) == decoded.flow, "lifted to {operation:?}");
            let implied = Effects::of(&operation, Architecture::Aarch64);
            let reads = if line.is("mrs") { implied.reads | Register::OTHER } else { implied.reads };
            require!(Effects { reads, ..implied } == *effects, "{operation:?} but {effects:?}");
            require!(has_operands_of(&operation, line), "lifted to {operation:?}");
            Ok(())
        }
    }
}

fn check_effects(ours: &Effects, line: &Line, word: u32, origin: Origin) -> Verdict {
    let (ours, theirs) = (Effects { overwrites: ours.overwrites - Register::MONITOR, ..*ours }, line.effects());
    let is_sound = (theirs.reads - ours.reads).is_empty()
        && (theirs.writes - ours.writes).is_empty()
        && (ours.overwrites - theirs.overwrites).is_empty()
        && (ours.overwrites - ours.writes).is_empty()
        && ours.reads_memory >= theirs.reads_memory
        && ours.writes_memory >= theirs.writes_memory;
    require!(is_sound, "unsound: {ours:?}, not {theirs:?}");

    let is_sme = word & 0x9e00_0000 == 0x8000_0000;
    let is_sve_access = word & 0x9e00_0000 == 0x8400_0000;
    if origin == Origin::Compiler || !is_sme && !is_sve_access {
        let scalar = RegisterSet::GENERAL | RegisterSet::FLAGS;
        let essence = |it: &Effects| {
            ([it.reads, it.writes, it.overwrites - it.reads].map(|set| set & scalar), it.reads_memory, it.writes_memory)
        };
        require!(essence(&ours) == essence(&theirs), "inexact: {ours:?}, not {theirs:?}");
    }
    Ok(())
}

/// Checks the widths, constants, shifts and addresses that effects do not show.
fn has_operands_of(operation: &Operation, line: &Line) -> bool {
    let operands = &line.operands[..];
    let width = if operands.first().is_some_and(|first| first.starts_with('w')) { Width::W32 } else { Width::W64 };
    let last = || value(&operands[2..], width).unwrap();
    if let Some(memory) = line.memory().filter(|_| !matches!(operation, Operation::Exchange { .. })) {
        let sizes = [('b', Width::W8), ('h', Width::W16), ('w', Width::W32)];
        let size = sizes.iter().find(|(suffix, _)| line.mnemonic.ends_with(*suffix)).map_or(width, |&(_, size)| size);
        let has_size = match *operation {
            Operation::Extend { width: ours, extension, .. } => {
                (ours, extension.from, extension.signed) == (width, size, line.is("ldrs* ldurs*"))
            }
            Operation::Move { width: ours, .. } => ours == size,
            _ => false,
        };
        return has_size && operation.accessed_memory() == Some(memory);
    }
    match *operation {
        Operation::Binary { width: ours, .. } if line.is("ubfm sbfm extr madd") => ours == width,
        Operation::Binary { width: ours, left, right, .. } | Operation::Compare { width: ours, left, right, .. } => {
            (ours, Some(left), right) == (width, value(&operands[1..2], width), last())
        }
        Operation::Move { from, .. } if line.is("movz") => Some(from) == value(&operands[1..], width),
        Operation::Move { from: Operand::Immediate(ours), .. } if line.is("movn") => {
            Some(Operand::Immediate(!ours)) == value(&operands[1..], width)
        }
        Operation::Move { from, .. } | Operation::Unary { from, .. } if line.is("orr orn sub subs") => from == last(),
        Operation::Branch(Test::Zero { width: ours, is_zero, .. }) => (ours, is_zero) == (width, line.is("cbz")),
        Operation::Branch(Test::Bit { bit, is_set, .. }) => {
            (Some(bit.into()), is_set) == (number(operands[1]), line.is("tbnz"))
        }
        _ => true,
    }
}
