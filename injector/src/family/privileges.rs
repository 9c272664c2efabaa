//! Set-uid programs. The kernel gives a traced process no privileges that its tracer lacks, so such a program is let
//! go and started again, before its first instruction.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::ProcessAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Pid, Process, Status};
use crate::trace::Stopped;

/// Whether a process that has just started a program lacks an id or the capabilities that its file grants.
pub fn were_withheld(pid: Pid) -> bool {
    let path = format!("/proc/{pid}/exe");
    let (Ok(file), Ok(status)) = (fs::metadata(&path), Status::of(pid)) else { return false };
    let lacks = |bits: u32, key, id: u32| {
        let effective = status.text(key).and_then(|ids| ids.split_whitespace().nth(1)?.parse::<u32>().ok());
        file.mode() & bits == bits && effective.is_some_and(|effective| effective != id)
    };
    let is_lacking = lacks(libc::S_ISUID, "Uid", file.uid())
        || lacks(libc::S_ISGID | libc::S_IXGRP, "Gid", file.gid())
        || (status.bits("CapPrm") == 0 && file_capabilities(&path) & status.bits("CapBnd") != 0);
    is_lacking
        && status.number("NoNewPrivs") != Some(1)
        && statvfs(&*path).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))
}

/// The permitted ones. The attribute has a version, and then the permitted and the inheritable set in two halves.
fn file_capabilities(path: &str) -> u64 {
    let (Ok(path), mut words) = (CString::new(path), [0u32; 6]) else { return 0 };
    // SAFETY: both names end with a zero, and the call writes no more than the size that it is given.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), words.as_mut_ptr().cast(), 24) };
    u64::from(u32::from_le(words[3])) << 32 | u64::from(u32::from_le(words[1]))
}

/// Has a process make its `execve` again when it goes on. Its stack has all the arguments.
pub fn start_again(thread: &Stopped) -> Result<()> {
    let process = Process::open(thread.tracee.0)?;
    let (memory, stack) = (process.memory()?, thread.registers.stack_pointer());
    let name = ProcessAddress(process.auxiliary(libc::AT_EXECFN)?.unwrap_or(0));
    let mut bytes = [0; libc::PATH_MAX as usize];
    memory.read_some(name, &mut bytes);
    let path = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    let base = process.path(if path.starts_with(b"/") { "root" } else { "cwd" });
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
    // The name may be that of a script, or of a descriptor that has been closed.
    let relative = OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path));
    if identity(base.join(relative))? != identity(process.path("exe"))? {
        return Err(Error::new(ErrorKind::Changed, "its name no longer leads to its program"));
    }
    let (arguments, environment) = (stack + 8, stack + 8 * (memory.word(stack)? + 2));
    memory.write(thread.registers.program_counter(), &execute([name.0, arguments.0, environment.0]))
}

/// Code that calls `execve`, and exits with 126 if that fails.
#[cfg(target_arch = "x86_64")]
fn execute(arguments: [u64; 3]) -> Vec<u8> {
    // mov rdi; mov rsi; mov rdx
    let load = |(opcode, value): (u8, u64)| [0x48, opcode].into_iter().chain(value.to_le_bytes());
    let calls = [
        0xb8, 59, 0, 0, 0, 0x0f, 0x05, // mov eax, execve; syscall
        0xbf, 126, 0, 0, 0, 0xb8, 231, 0, 0, 0, 0x0f, 0x05, // mov edi, 126; mov eax, exit_group; syscall
    ];
    [0xbf, 0xbe, 0xba].into_iter().zip(arguments).flat_map(load).chain(calls).collect()
}

#[cfg(target_arch = "aarch64")]
fn execute(arguments: [u64; 3]) -> Vec<u8> {
    let words: [u32; 8] = [
        0x5800_0100, // ldr x0, the first argument
        0x5800_0121, // ldr x1, the second
        0x5800_0142, // ldr x2, the third
        0xd280_1ba8, // mov x8, execve
        0xd400_0001, // svc 0
        0xd280_0fc0, // mov x0, 126
        0xd280_0bc8, // mov x8, exit_group
        0xd400_0001, // svc 0
    ];
    words.into_iter().flat_map(u32::to_le_bytes).chain(arguments.into_iter().flat_map(u64::to_le_bytes)).collect()
}
