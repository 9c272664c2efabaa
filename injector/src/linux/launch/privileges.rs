//! Set-uid programs. The kernel gives a traced process no privileges that its tracer lacks, so such a program is let
//! go and started again, before its first instruction.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::error::{Result, failure};
use crate::linux::isa;
use crate::linux::memory::bytes_of;
use crate::linux::process::{Process, Status};
use crate::linux::trace::{CallView, Tracee};
use crate::{Pid, ProcessAddress};

/// Whether a process that has just started a program lacks an id or the capabilities that its file grants. If we may
/// not read the file, the kernel hides which one it is, so it may.
pub fn were_withheld(pid: Pid) -> bool {
    let path = format!("/proc/{pid}/exe");
    let Some(status) = Status::of(pid).ok().filter(|status| status.number("NoNewPrivs") != Some(1)) else {
        return false;
    };
    let file = match fs::metadata(&path) {
        Ok(file) => file,
        Err(error) => return error.kind() == io::ErrorKind::PermissionDenied,
    };
    let lacks = |bits: u32, key, id: u32| {
        let effective = status.text(key).and_then(|ids| ids.split_whitespace().nth(1)?.parse::<u32>().ok());
        file.mode() & bits == bits && effective.is_some_and(|effective| effective != id)
    };
    let is_lacking = lacks(libc::S_ISUID, "Uid", file.uid())
        || lacks(libc::S_ISGID | libc::S_IXGRP, "Gid", file.gid())
        || (status.bits("CapPrm") == 0 && file_capabilities(&path) & status.bits("CapBnd") != 0);
    is_lacking && statvfs(&*path).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))
}

/// The permitted ones. The attribute has a version, and then the permitted and the inheritable set in two halves.
fn file_capabilities(path: &str) -> u64 {
    let (Ok(path), mut words) = (CString::new(path), [0u32; 6]) else { return 0 };
    // SAFETY: both names end with a zero, and the call writes no more than the size that it is given.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), words.as_mut_ptr().cast(), 24) };
    u64::from(u32::from_le(words[3])) << 32 | u64::from(u32::from_le(words[1]))
}

/// Has a process that has stopped after its `execve` make that again when it goes on. Its stack has all the arguments.
pub fn start_again(thread: Tracee) -> Result<()> {
    let lost = || failure!(Changed, "no name leads to its program");
    let (process, size) = (Process::open(thread.0)?, if thread.registers().is_ok() { 8 } else { 4 });
    let (memory, (place, _)) = (process.memory()?, CallView::of(thread.0).and_then(|it| it.read()).ok_or_else(lost)?);
    let stack = place.stack_pointer.0;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let slot = |index: u64| stack + size * index;
    let word = |index| memory.bytes(ProcessAddress(slot(index)), size).map(|bytes| number(&bytes));
    let text = |address| {
        let mut bytes = [0; libc::PATH_MAX as usize];
        memory.read_some(ProcessAddress(address), &mut bytes);
        bytes.split(|&byte| byte == 0).next().unwrap_or_default().to_vec()
    };
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    let is_program = |path: &[u8]| {
        let base = process.path(if path.starts_with(b"/") { "root" } else { "cwd" });
        identity(base.join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)))) == identity(process.path("exe"))
    };
    let vector = Vec::from_iter(process.read("auxv")?.chunks(size as usize).map(number));
    let mut name = vector.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_EXECFN).ok_or_else(lost)?[1];
    let (path, count, mut first) = (text(name), word(0)?, 1);
    let is_descriptor = path.starts_with(b"/dev/fd/") || path.starts_with(b"/proc/self/");
    if is_descriptor || !is_program(&path) {
        // The kernel has put a script's interpreters before its name, and will again. A descriptor may be closed by now.
        match (2..=count).find(|&index| !is_descriptor && word(index).is_ok_and(|word| text(word) == path)) {
            Some(script) => first = script,
            None => {
                let own = fs::read_link(process.path("exe"))?;
                let own = Some(own.as_os_str().as_bytes()).filter(|own| is_program(own)).ok_or_else(lost)?;
                name = stack - own.len() as u64 - 1;
                memory.write(ProcessAddress(name), &[own, &[0]].concat())?;
            }
        }
    }
    let arguments = [name, slot(first), slot(count + 2)];
    let code = match size {
        8 => [isa::execute(), &bytes_of(&arguments)].concat(),
        _ => isa::execute_32_bit(arguments).ok_or_else(|| failure!(Other, "it is a 32-bit program"))?,
    };
    memory.write(place.program_counter, &code)
}
