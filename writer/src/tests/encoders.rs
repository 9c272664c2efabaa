//! Every instruction of Debian's C and C++ libraries that has a neutral operation is encoded from that operation.
//! The result must be the same bytes, or the same instruction to objdump, which shares no code with us.

use std::collections::BTreeMap;
use std::path::Path;

use regraft_ir::{Architecture, BinaryOperator, Flags, Operation};
use regraft_tests::architecture::Architecture as Rig;
use regraft_tests::packages::{arm64, installed};

use super::{in_scratch_folder, read};
use crate::isa::Machine;

/// Each encoding is disassembled at the start of this many bytes.
const SLOT: usize = 48;
const PAGE: u64 = 4096;

#[test]
fn aarch64_libc_is_encoded_as_it_was() {
    check(&arm64("libc.so.6"));
}

#[test]
fn the_aarch64_cxx_library_is_encoded_as_it_was() {
    check(&arm64("libstdc++.so.6"));
}

#[test]
fn x86_64_libc_is_encoded_as_it_was() {
    check(installed("libc.so.6"));
}

#[test]
fn the_x86_64_cxx_library_is_encoded_as_it_was() {
    check(installed("libstdc++.so.6"));
}

fn check(library: &Path) {
    let component = read(library).component;
    let (architecture, machine) = (component.architecture, crate::isa::machine(component.architecture));
    let (mut compared, mut differing) = (0, BTreeMap::new());
    for procedure in component.procedures.values().iter().filter(|procedure| procedure.obstacle.is_none()) {
        let (body, source) = (procedure.body(), procedure.source().unwrap());
        for &id in body.code_blocks().flat_map(|block| body.instructions(block)) {
            let (span, operation) = (body.original_bytes(id).unwrap(), procedure.operation(id));
            if !matches!(operation, Operation::Native | Operation::Link) && !needs_bmi2(architecture, &operation) {
                let old = &source.bytes(span.start)[..span.size() as usize];
                let new = crate::in_place::encode(&component, procedure, id, (operation, procedure.body().target(id)))
                    .unwrap_or_else(|| panic!("{operation:?}, at {}, has no encoding", span.start));
                compared += 1;
                if new != old {
                    differing.insert((old.to_vec(), new), span.start.0);
                }
            }
        }
    }
    assert!(compared > 100_000, "only {compared} instructions were compared");

    let old = disassemble(architecture, machine, differing.keys().map(|(old, _)| old));
    let new = disassemble(architecture, machine, differing.keys().map(|(_, new)| new));
    let mut faults = BTreeMap::new();
    for (index, ((old, new), &address)) in old.iter().zip(&new).zip(differing.values()).enumerate() {
        let [before, after] = [old, new].map(|text| meaning(text, (SLOT * index) as u64, address));
        if before != after {
            let mnemonics = [old, new].map(|text| text.split(' ').next());
            faults.entry(mnemonics).or_insert_with(|| format!("{address:#x}: `{old}` became `{new}`\n"));
        }
    }
    assert!(faults.is_empty(), "the first fault of each kind:\n{}", faults.into_values().collect::<String>());
}

/// The encoder keeps to what every x86-64 processor has, so it refuses a shift that leaves the flags.
fn needs_bmi2(architecture: Architecture, operation: &Operation) -> bool {
    architecture == Architecture::X86_64
        && matches!(operation, Operation::Binary { operator: BinaryOperator::Shift(_), flags: Flags::Keep, .. })
}

/// One spelling for texts that neutral operations do not tell apart. The code is for `address`, and was read at `slot`.
fn meaning(text: &str, slot: u64, address: u64) -> String {
    let hexadecimal =
        |word: &str| u64::from_str_radix(word.trim_start_matches("#").trim_start_matches("0x"), 16).unwrap();
    let moved =
        |word, grain| hexadecimal(word).wrapping_sub(slot / grain * grain).wrapping_add(address / grain * grain);
    let is_hint = |word: &&str| ["data16", "rex.W", "cs", "notrack", "bnd", "addr32", "repz"].contains(word);
    let words: Vec<_> = text.split([' ', ',', ';']).filter(|word| !word.is_empty()).skip_while(is_hint).collect();
    match words[..] {
        ["adr", to, place] => format!("{to} = {:#x}", moved(place, 1)),
        ["adrp", to, page] => format!("{to} = {:#x}", moved(page, PAGE)),
        ["adrp", to, page, "add", sum, base, rest] if sum == to && base == to => {
            format!("{to} = {:#x}", moved(page, PAGE) + hexadecimal(rest))
        }
        ["swpal", value, to, place] => format!(
            "stp x11 x12 [sp #-16]! str x13 [sp #-16]! add x11 {} #0x0 ldaxr x12 [x11] stlxr w13 {value} [x11] \
             cbnz w13 {:#x} dmb ish mov {to} x12 ldr x13 [sp] #16 ldp x11 x12 [sp] #16",
            place.trim_matches(['[', ']']),
            slot + 12,
        ),
        ["ubfx", to, from, "#0", bits] => {
            format!("and {to} {from} #{:#x}", (1u64 << bits[1..].parse::<u32>().unwrap()) - 1)
        }
        ["brk" | "udf" | "ud2" | "hlt" | "int3", ..] => "trap".to_owned(),
        ["bti", _] => "bti".to_owned(),
        ["nop", ..] | ["xchg", "ax", "ax"] => "nop".to_owned(),
        ["mov", to, value] if to.starts_with('r') && value.starts_with("0x") && hexadecimal(value) >> 32 == 0 => {
            let number = to[1..].trim_end_matches('d');
            if number.parse::<u8>().is_ok() {
                format!("mov r{number}d {value}")
            } else {
                format!("mov e{} {value}", &to[1..])
            }
        }
        ["cdqe"] => "movsxd rax eax".to_owned(),
        ["cwde"] => "movsx eax ax".to_owned(),
        ["shl" | "shr" | "sar" | "ror", .., "1"] => format!("{} 0x1", words[..words.len() - 1].join(" ")),
        // objdump's comment has the address that is meant.
        _ => words.into_iter().filter(|word| !word.starts_with("[rip")).collect::<Vec<_>>().join(" "),
    }
}

/// The text of each encoding, with `; ` between its instructions.
fn disassemble<'a>(
    architecture: Architecture,
    machine: &dyn Machine,
    encodings: impl Iterator<Item = &'a Vec<u8>>,
) -> Vec<String> {
    let (mut code, mut sizes) = (Vec::new(), Vec::new());
    for encoding in encodings {
        sizes.push(encoding.len());
        code.extend(encoding);
        assert!(encoding.len() <= SLOT, "{encoding:x?}");
        machine.fill(&mut code, SLOT - encoding.len());
    }
    let objdump = match architecture {
        Architecture::X86_64 => Rig::X86_64.tool("objdump -mi386:x86-64 -Mintel"),
        Architecture::Aarch64 => Rig::AARCH64.tool("objdump -maarch64"),
    };
    let mut texts = vec![Vec::new(); sizes.len()];
    in_scratch_folder(|folder| {
        folder.write("code", &code);
        let listing = folder.run(&format!("{objdump} -Dz -bbinary --no-show-raw-insn code")).text();
        for (address, text) in listing.lines().filter_map(|line| line.split_once(":\t")) {
            let address = usize::from_str_radix(address.trim(), 16).unwrap();
            if address % SLOT < sizes[address / SLOT] {
                let words = text.split_whitespace().take_while(|&word| word != "//");
                texts[address / SLOT].push(words.collect::<Vec<_>>().join(" "));
            }
        }
    });
    texts.iter().map(|lines| lines.join("; ")).collect()
}
