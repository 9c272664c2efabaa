//! The kernel's code in a resumed process, which has remembered where that was.

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM, STT_FUNC};
use object::read::elf::{FileHeader, Sym};

use crate::error::{Result, failure};
use crate::linux::isa;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::{Mapping, ProcessAddress, Protection};

/// The vDSO and the pages of data that it reads, which must keep their distances.
pub fn parts<'a>(mappings: impl IntoIterator<Item = &'a Mapping>) -> Vec<Mapping> {
    mappings.into_iter().filter(|it| it.name.starts_with(b"[vdso") || it.name.starts_with(b"[vvar")).cloned().collect()
}

/// Moves them together, to a place that is free.
pub fn move_to(placeholder: &CopyThread, parts: &mut [Mapping], place: ProcessAddress) -> Result<()> {
    let Some(first) = parts.first().map(|part| part.start) else { return Ok(()) };
    for part in parts {
        let (size, start) = (part.size(), place + (part.start - first));
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        placeholder.call(libc::SYS_mremap, &[part.start.0, size, size, flags, start.0])?;
        (part.start, part.end) = (start, start + size);
    }
    Ok(())
}

/// Makes calls to the `old` parts, whose code is `image`, work with this kernel's.
pub fn restore(placeholder: &CopyThread, ours: &mut [Mapping], old: &[Mapping], image: &[u8]) -> Result<()> {
    let code = |parts: &[Mapping]| parts.iter().find(|part| part.name == b"[vdso]").cloned();
    let Some(old_code) = code(old) else { return Ok(()) };
    let our_code = code(ours).ok_or_else(|| failure!(Other, "this kernel has no vDSO"))?;
    let our_image = placeholder.memory().bytes(our_code.start, our_code.size())?;
    let shape = |parts: &[Mapping]| parts.iter().map(|it| (it.start - parts[0].start, it.size())).collect::<Vec<_>>();
    if our_image == image && shape(ours) == shape(old) {
        return move_to(placeholder, ours, old[0].start);
    }
    // With its data zero, a thread that is in the old code asks the kernel instead.
    for part in old {
        let protection = if *part == old_code { Protection::CODE } else { Protection::READ };
        placeholder.map(part.start, part.size(), protection, libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE, None)?;
    }
    let (mut image, our_entries) = (image.to_vec(), entries(&our_image).unwrap_or_default());
    let damaged = || failure!(Other, "its vDSO is damaged");
    for (name, offset) in entries(&image).filter(|_| image.len() as u64 == old_code.size()).ok_or_else(damaged)? {
        // The return from a signal handler is too short for a jump, and needs none.
        let new = our_entries.iter().find(|(other, _)| *other == name && !name.ends_with(b"sigreturn"));
        if let Some(jump) = new.map(|(_, offset)| isa::jump_to(our_code.start + *offset)) {
            let place = image.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..jump.len()));
            place.ok_or_else(damaged)?.copy_from_slice(&jump);
        }
    }
    placeholder.memory().write(old_code.start, &image)
}

/// The name and the offset of each procedure.
fn entries(image: &[u8]) -> Option<Vec<(Vec<u8>, u64)>> {
    let symbols =
        FileHeader64::<LE>::parse(image).ok()?.sections(LE, image).ok()?.symbols(LE, image, SHT_DYNSYM).ok()?;
    let procedures = symbols.iter().filter(|symbol| symbol.st_type() == STT_FUNC || symbol.st_size(LE) != 0);
    procedures.map(|symbol| Some((symbols.symbol_name(LE, symbol).ok()?.to_vec(), symbol.st_value(LE)))).collect()
}
