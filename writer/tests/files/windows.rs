//! Writing a component into an empty PE file, and listing the code and the unwind codes that this adds.

use libtest_mimic::Failed;
use object::pe::{self, ImageNtHeaders64, ImageSectionHeader};
use object::read::pe::PeFile64;
use object::{LittleEndian as LE, Object, ObjectSection, pod};
use regraft_ir::stored::block_map::BlockMap;
use regraft_ir::{Address, Change, Component, Format, OperatingSystem};

use crate::disassemble::disassemble;

const PAGE: u32 = 0x1000;
const IMAGE_SIZE: u32 = 0x10000;
const REGISTERS: [&str; 16] =
    ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

/// A program with one section, whose addresses are its offsets.
fn empty_program() -> Vec<u8> {
    const DIRECTORIES: usize = 16 * size_of::<pe::ImageDataDirectory>();
    let mut file = vec![0; IMAGE_SIZE as usize];
    file[..2].copy_from_slice(b"MZ");
    file[0x3c] = 0x40;
    let (headers, rest) = pod::from_bytes_mut::<ImageNtHeaders64>(&mut file[0x40..]).unwrap();
    headers.signature.set(LE, pe::IMAGE_NT_SIGNATURE);
    headers.file_header.number_of_sections.set(LE, 1);
    headers.file_header.size_of_optional_header.set(LE, (size_of_val(&headers.optional_header) + DIRECTORIES) as u16);
    let optional = &mut headers.optional_header;
    optional.magic.set(LE, pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC);
    optional.number_of_rva_and_sizes.set(LE, 16);
    [optional.section_alignment, optional.file_alignment, optional.size_of_headers] = [object::U32::new(LE, PAGE); 3];
    let (section, _) = pod::from_bytes_mut::<ImageSectionHeader>(&mut rest[DIRECTORIES..]).unwrap();
    [section.virtual_address, section.pointer_to_raw_data] = [object::U32::new(LE, PAGE); 2];
    [section.virtual_size, section.size_of_raw_data] = [object::U32::new(LE, IMAGE_SIZE - PAGE); 2];
    file
}

/// Moves every procedure, and lists the new code, and then each entry of `.pdata`.
pub fn listing(component: &mut Component) -> Result<String, Failed> {
    (component.os, component.format) = (OperatingSystem::Windows, Format::Pe);
    component.procedures.values_mut().iter_mut().for_each(|procedure| procedure.change = Change::Moved);
    let bytes = regraft_writer::write(component, &empty_program())?.into_bytes();
    let file = PeFile64::parse(&*bytes)?;
    let section = |name| file.section_by_name(name).and_then(|it| it.data().ok()).ok_or("a new section is missing");
    let map = BlockMap::decode(section(".rgconst")?)?;
    let mut text = disassemble(component.architecture, Address(IMAGE_SIZE.into()), section(".rgtext")?, &map);

    let table = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION).ok_or("it has no unwind table")?;
    let (words, _) = table.data(&*bytes, &file.section_table())?.as_chunks();
    for entry in words.as_chunks::<3>().0 {
        let [start, end, information] = entry.map(u32::from_le_bytes);
        let information = file.section_table().pe_data_at(&*bytes, information).ok_or("an entry leads nowhere")?;
        text += &format!("unwind {start:#x}..{end:#x}{}", unwind_codes(information));
    }
    Ok(text)
}

/// The steps of a prologue, last first, each with the offset at which it is done.
fn unwind_codes(information: &[u8]) -> String {
    const CHAINED: u8 = 4 << 3;
    let mut text = if information[0] & CHAINED == 0 { "\n" } else { ", chained\n" }.to_owned();
    let mut slots = information[4..].as_chunks().0[..information[2].into()].iter();
    while let Some(&[offset, code]) = slots.next() {
        let (detail, mut operand) = (usize::from(code >> 4), || u32::from(u16::from_le_bytes(*slots.next().unwrap())));
        let step = match (code & 15, detail) {
            (0, _) => format!("push {}", REGISTERS[detail]),
            (1, 0) => format!("allocate {}", 8 * operand()),
            (2, _) => format!("allocate {}", 8 * detail + 8),
            (3, _) => format!("set {}", REGISTERS[usize::from(information[3] & 15)]),
            (4, _) => format!("save {} at {}", REGISTERS[detail], 8 * operand()),
            (8, _) => format!("save xmm{detail} at {}", 16 * operand()),
            _ => panic!("the unwind code {code:#x} is not decoded"),
        };
        text += &format!("  +{offset}  {step}\n");
    }
    text
}
