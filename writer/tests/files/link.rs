//! Writing a component into an empty ELF file, and listing the code that this adds.

use std::os::unix::fs::FileExt;

use libtest_mimic::Failed;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, pod};
use regraft_ir::stored::block_map::{self, BlockMap};
use regraft_ir::{Address, Builder, Change, Component, Contents, Counters, Data, Operation, Procedure, Sharing, Span};

use crate::disassemble::disassemble;

/// The size of the input. Its addresses are its offsets, and so are the output's.
const IMAGE_SIZE: u64 = 0x10000;

/// Gives the component counters, with a procedure that only returns in place of the runtime.
pub fn add_counters(component: &mut Component, options: &[&str]) -> Result<(), Failed> {
    let (sharing, uses_lse) = match options {
        ["per-thread"] => (Sharing::PerThread, false),
        ["atomic"] => (Sharing::Atomic, false),
        ["atomic", "lse"] => (Sharing::Atomic, true),
        _ => return Err("counters are `per-thread`, `atomic` or `atomic lse`".into()),
    };
    let [counters, start, end] = [("counters", 4096), ("code_start", 0), ("code_end", 0)].map(|(name, size)| {
        component.data.push(Data { name: name.into(), contents: Contents::Zeroed(size), alignment: 4096 })
    });
    let mut code = Builder::new(component.architecture);
    code.emit(Operation::Return, None);
    let attach = component.procedures.push(Procedure::added("attach", code.finish()));
    let (first, owner, code_bounds) = ((counters, 8), (counters, 0), [start, end]);
    component.changes.counters =
        Some(Counters { sharing, uses_lse, first, owner, attach, attach_again: attach, code_bounds });
    Ok(())
}

/// A program with one segment, which ends in `zeroed` bytes that are not in the file.
fn empty_program(zeroed: u64) -> Vec<u8> {
    let mut file = vec![0; IMAGE_SIZE as usize];
    file[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let (header, rest) = pod::from_bytes_mut::<FileHeader64<LE>>(&mut file).unwrap();
    header.e_type.set(LE, elf::ET_DYN);
    header.e_phoff.set(LE, size_of::<FileHeader64<LE>>() as u64);
    header.e_phentsize.set(LE, size_of::<ProgramHeader64<LE>>() as u16);
    header.e_phnum.set(LE, 1);
    let (segment, _) = pod::from_bytes_mut::<ProgramHeader64<LE>>(rest).unwrap();
    segment.p_type.set(LE, elf::PT_LOAD);
    segment.p_filesz.set(LE, IMAGE_SIZE);
    segment.p_memsz.set(LE, IMAGE_SIZE + zeroed);
    file
}

/// Moves every procedure that can be moved, and lists the jumps in the old code, and then the new code.
pub fn listing(component: &mut Component, zeroed: u64) -> Result<String, Failed> {
    let (input, mut text) = (empty_program(zeroed), String::new());
    for procedure in component.procedures.values_mut().iter_mut().filter(|procedure| procedure.obstacle.is_none()) {
        procedure.change = Change::Moved;
    }
    regraft_writer::skip_unpatchable(component, &input);
    for procedure in component.procedures.values() {
        text.extend(procedure.obstacle.as_ref().map(|it| format!("{} stays: {it}\n", procedure.raw_name())));
    }
    if component.moved().next().is_none() {
        return Ok(text);
    }
    // A file keeps the gap before distant code as a hole.
    let mut file = tempfile::tempfile()?;
    match regraft_writer::write(component, &input) {
        Ok(output) => output.write_to(&mut file)?,
        Err(error) => return Ok(format!("{text}error: {error}\n")),
    }
    let read = |offset, size: u64| {
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    };
    let old = read(0, IMAGE_SIZE)?;
    let header = FileHeader64::<LE>::parse(&*old)?;
    let table = read(header.e_phoff(LE), u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE)))?;
    let segments = pod::slice_from_all_bytes::<ProgramHeader64<LE>>(&table).unwrap().iter();
    let mut added = segments.filter(|it| it.p_type(LE) == elf::PT_LOAD).skip(1);
    let (code, read_only) = added.next().zip(added.next()).ok_or("the output lacks its new segments")?;
    let constants = read(read_only.p_offset(LE), read_only.p_filesz(LE))?;
    let start = constants.windows(block_map::MAGIC.len()).position(|bytes| bytes == block_map::MAGIC);
    let map = BlockMap::decode(&constants[start.ok_or("the output lacks its block map")?..])?;

    let mut jumps: Vec<Span> = map.jumps.iter().map(|&(span, _)| span).filter(|it| it.end.0 <= IMAGE_SIZE).collect();
    jumps.sort();
    text.extend((!jumps.is_empty()).then_some("old code:\n"));
    for Span { start, end } in jumps {
        text += &disassemble(component.architecture, start, &old[start.0 as usize..end.0 as usize], &map);
    }
    let bytes = read(code.p_offset(LE), code.p_filesz(LE))?;
    Ok(text + "new code:\n" + &disassemble(component.architecture, Address(code.p_vaddr(LE)), &bytes, &map))
}
