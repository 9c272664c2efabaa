//! Machine code as text, by decoders that share nothing with the writer's tables.

use iced_x86::{DecoderOptions, Formatter, IntelFormatter};
use regraft_ir::stored::block_map::BlockMap;
use regraft_ir::{Address, Architecture};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

/// A run of equal instructions takes one line, and zeros at the end take none.
pub fn disassemble(architecture: Architecture, start: Address, bytes: &[u8], map: &BlockMap) -> String {
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let (mut lines, mut offset) = (Vec::new(), 0);
    while offset < end {
        let address = start + offset as u64;
        let (text, size) = match architecture {
            Architecture::X86_64 => x86_64(address, &bytes[offset..]),
            Architecture::Aarch64 => (aarch64(address, &bytes[offset..]), 4),
        };
        let starting = map.procedures.iter().find(|procedure| procedure.new.start == address);
        lines.push((starting.and_then(|procedure| procedure.symbol.as_deref()), address, text));
        offset += size;
    }
    let mut listing = String::new();
    for run in lines.chunk_by(|before, after| before.2 == after.2 && after.0.is_none()) {
        let (symbol, address, text) = &run[0];
        listing.extend(symbol.map(|symbol| format!("{symbol}:\n")));
        let count = if run.len() > 1 { format!(" ({} times)", run.len()) } else { String::new() };
        listing += &format!("  {address}  {text}{count}\n");
    }
    listing
}

fn x86_64(address: Address, bytes: &[u8]) -> (String, usize) {
    let instruction = iced_x86::Decoder::with_ip(64, bytes, address.0, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_space_after_operand_separator(true);
    formatter.format(&instruction, &mut text);
    (text, instruction.len())
}

fn aarch64(address: Address, bytes: &[u8]) -> String {
    let decoded = InstDecoder::default().decode(&mut U8Reader::new(bytes));
    let text = decoded.map_or_else(|_| format!("{:02x?}", &bytes[..4]), |instruction| instruction.to_string());
    // The decoder shows a distance, such as `$-0x10`.
    let Some((before, distance)) = text.split_once('$') else { return text };
    let from = if text.starts_with("adrp") { Address(address.0 & !0xfff) } else { address };
    format!("{before}{}", from.offset(i64::from_str_radix(&distance.replace("0x", ""), 16).unwrap()))
}
