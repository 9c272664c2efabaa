//! Making way for descendants that trace each other, such as `strace`, or LeakSanitizer when its program ends.
//!
//! A thread has only one tracer. So we stop at each system call of a program that may want to be one, and let go of
//! the threads that it is about to ask for. No other program pays for this.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use object::LittleEndian as LE;
use object::elf::{DT_NEEDED, FileHeader64, SHT_DYNSYM, SHT_SYMTAB};
use object::read::ReadCache;
use object::read::elf::{Dyn, FileHeader, SectionHeader};

use super::{Following, loader};
use crate::Pid;
use crate::linux::process::{self, is_alive};
use crate::linux::trace::{Stop, Stopping, Tracee, current_call};
use crate::requests::Reason;

/// The libraries with LeakSanitizer in them.
const SANITIZERS: [&[u8]; 5] = [b"libasan.", b"liblsan.", b"libhwasan.", b"libclang_rt.asan", b"libclang_rt.hwasan"];
const SYMBOLS: [&[u8]; 2] = [b"ptrace", b"__lsan_do_leak_check"];

/// A thread that waits at the start of a call until we have let go of others.
struct Claim {
    caller: Tracee,
    /// `None` for all of its own process.
    thread: Option<Pid>,
}

#[derive(Default)]
pub struct Debuggers {
    /// Whether each thread's program may trace, and the same by the program's device, inode and time of change.
    threads: HashMap<Pid, bool>,
    programs: HashMap<[i64; 4], bool>,
    claims: Vec<Claim>,
    /// Each is let go at its next stop.
    leaving: HashSet<Pid>,
}

impl Debuggers {
    pub fn resume(&mut self, thread: Tracee, signal: i32) {
        let programs = &mut self.programs;
        let is_watched = *self.threads.entry(thread.0).or_insert_with(|| may_trace(thread.0, programs));
        // A thread that cannot be resumed has been killed, and its end is reported next.
        _ = if is_watched { thread.resume_until_system_call(signal) } else { thread.resume(signal) };
    }

    /// Sees every stop first, and says whether it has dealt with it.
    pub fn takes(&mut self, thread: Tracee, stop: Stop, following: &Following) -> bool {
        if matches!(stop, Stop::Ended(_) | Stop::Event(libc::PTRACE_EVENT_EXEC)) {
            self.threads.remove(&thread.0);
        }
        let is_taken = match stop {
            _ if self.leaving.remove(&thread.0) => self.let_go(thread, stop),
            Stop::SystemCall => self.note_claim(thread, following),
            _ => false,
        };
        self.grant_claims();
        is_taken
    }

    fn let_go(&mut self, thread: Tracee, stop: Stop) -> bool {
        let signal = match stop {
            Stop::Ended(_) => return false,
            Stop::Signal(signal) if loader::moment(thread, signal).is_none() => signal,
            _ => 0,
        };
        self.threads.remove(&thread.0);
        _ = Stopping::in_call(thread, None).hide_interruption();
        _ = thread.detach(signal);
        true
    }

    fn note_claim(&mut self, caller: Tracee, following: &Following) -> bool {
        let Some(call) = current_call(caller.0) else { return false };
        let [first, second, ..] = call.arguments;
        let thread = match call.number {
            // We would not see what such a child does.
            libc::SYS_clone if first & libc::CLONE_UNTRACED as u64 != 0 => None,
            libc::SYS_ptrace if first == libc::PTRACE_TRACEME as u64 => Some(caller.0),
            libc::SYS_ptrace if [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE].contains(&(first as _)) => {
                Some(second as Pid)
            }
            _ => return false,
        };
        match thread {
            Some(thread) if !is_ours(thread) => return false,
            Some(thread) => following.give_up_on(thread, Reason::Traced),
            None => {}
        }
        // Consume the stop, or it would be reported again and again while the caller waits.
        caller.reap();
        self.claims.push(Claim { caller, thread });
        true
    }

    fn grant_claims(&mut self) {
        let callers: Vec<_> = self.claims.iter().map(|claim| claim.caller.0).collect();
        for Claim { caller, thread } in std::mem::take(&mut self.claims) {
            let siblings = || process::numbers_in(&format!("/proc/{}/task", caller.0)).unwrap_or_default();
            let mut wanted = thread.map_or_else(siblings, |thread| vec![thread]);
            wanted.retain(|&other| !callers.contains(&other) && is_ours(other));
            if !wanted.is_empty() {
                wanted.retain(|&other| self.leaving.insert(other));
                wanted.into_iter().for_each(|other| _ = Tracee(other).interrupt());
                self.claims.push(Claim { caller, thread });
            } else if thread.is_none_or(|thread| thread == caller.0) {
                self.threads.remove(&caller.0);
                _ = caller.detach(0);
            } else {
                self.resume(caller, 0);
            }
        }
    }
}

/// Whether the calling thread traces it, and it can still stop.
fn is_ours(thread: Pid) -> bool {
    Tracee(thread).is_ours() && is_alive(thread)
}

fn may_trace(thread: Pid, programs: &mut HashMap<[i64; 4], bool>) -> bool {
    let Ok(file) = File::open(format!("/proc/{thread}/exe")) else { return false };
    let Ok(metadata) = file.metadata() else { return false };
    let key = [metadata.dev() as i64, metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()];
    let preloads_sanitizer = |variable: &[u8]| variable.starts_with(b"LD_PRELOAD=") && names_sanitizer(variable);
    *programs.entry(key).or_insert_with(|| has_tracer(&ReadCache::new(file)).unwrap_or(false))
        || fs::read(format!("/proc/{thread}/environ")).is_ok_and(|all| all.split(|&it| it == 0).any(preloads_sanitizer))
}

fn names_sanitizer(text: &[u8]) -> bool {
    SANITIZERS.iter().any(|name| memchr::memmem::find(text, name).is_some())
}

/// Whether a program needs a sanitizer's library, or has one of [`SYMBOLS`].
fn has_tracer(file: &ReadCache<File>) -> object::Result<bool> {
    let sections = FileHeader64::<LE>::parse(file)?.sections(LE, file)?;
    if let Some((entries, link)) = sections.dynamic(LE, file)? {
        let names = sections.strings(LE, file, link)?;
        let mut needed = entries.iter().filter(|entry| entry.d_tag(LE) == DT_NEEDED);
        if needed.any(|entry| entry.string(LE, names).is_ok_and(names_sanitizer)) {
            return Ok(true);
        }
    }
    for table in sections.iter().filter(|it| [SHT_DYNSYM, SHT_SYMTAB].contains(&it.sh_type.get(LE))) {
        let names = sections.section(table.link(LE))?.data(LE, file)?;
        // A name may be the end of a longer one, to save room.
        if SYMBOLS.iter().any(|name| memchr::memmem::find(names, &[name, &b"\0"[..]].concat()).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}
