//! The text of `regraft threads`.

use std::fmt::{self, Display, Formatter};

use super::words::{self, line, list};
use crate::process::diagnose::survey::grouped;
use crate::process::diagnose::{Frame, ProcessState, Survey, Thread, ThreadState};
use crate::text::names::signal_name;
use crate::text::numbers::quantity;

/// So many threads of a group are described one by one, and so many descriptors of a wait.
const MOST_DESCRIBED: usize = 4;
const MOST_DESCRIPTORS: usize = 12;
/// A deeper stack is shown by its two ends.
const MOST_FRAMES: usize = 64;

impl Display for Survey {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for (index, process) in self.processes.iter().enumerate() {
            if index != 0 {
                writeln!(out)?;
            }
            line!(out, "Process {} ({}): {}", process.pid, process.name, process.command)?;
            write_groups(out, self, &self.threads_of(Some(process.pid)))?;
            write_process(out, process)?;
        }
        let names: Vec<&str> = self.kernel_modules.iter().map(|module| &*module.name).collect();
        write_section(out, "Kernel modules", names.chunks(8).map(|names| names.join(" ")).collect())?;
        write_gaps(out, &self.gaps)
    }
}

pub fn write_gaps(out: &mut Formatter<'_>, gaps: &[String]) -> fmt::Result {
    gaps.iter().try_for_each(|gap| writeln!(out).and_then(|()| line!(out, "Missing: {gap}")))
}

/// Each group follows an empty line.
pub fn write_groups(out: &mut Formatter<'_>, survey: &Survey, threads: &[&Thread]) -> fmt::Result {
    for group in grouped(threads) {
        writeln!(out)?;
        if group.len() > 1 {
            line!(out, "{} with one stack", quantity(group.len(), "thread"))?;
        }
        let (described, rest) =
            group.split_at(if out.alternate() { group.len() } else { MOST_DESCRIBED.min(group.len()) });
        described.iter().try_for_each(|thread| write_thread(out, survey, thread))?;
        if !rest.is_empty() {
            line!(out, "and {}", words::threads(&rest.iter().map(|thread| thread.tid).collect::<Vec<_>>()))?;
        }
        write_stack(out, &group[0].stack)?;
        if !group[0].kernel_stack.is_empty() {
            line!(out, "    kernel: {}", group[0].kernel_stack.join(" < "))?;
        }
        let mut gaps = Vec::from_iter(group.iter().map(|thread| &thread.gaps[..])).concat();
        gaps.sort_unstable();
        gaps.dedup();
        gaps.into_iter().try_for_each(|gap| line!(out, "    missing: {gap}"))?;
    }
    Ok(())
}

fn write_thread(out: &mut Formatter<'_>, survey: &Survey, thread: &Thread) -> fmt::Result {
    let state = match (thread.signal, thread.state) {
        (Some(signal), _) => &format!("killed by {}", signal_name(signal)),
        (_, ThreadState::Running) => "running",
        (_, ThreadState::Sleeping) => "sleeping",
        (_, ThreadState::Uninterruptible) => "in an uninterruptible wait",
        (_, ThreadState::Stopped) => "stopped",
        (_, ThreadState::Ended) => "ended",
    };
    let since = thread.waiting_time.map(|time| format!(" for {}", words::time(time))).unwrap_or_default();
    let errno = thread.errno.filter(|&errno| errno != 0).map(std::io::Error::from_raw_os_error);
    let errno = errno.map(|errno| format!("; errno: {errno}")).unwrap_or_default();
    let [user, kernel] = [thread.user_time, thread.kernel_time].map(words::time);
    line!(out, "Thread {} ({}): {state}{since}; {user} user, {kernel} kernel{errno}", thread.tid, thread.name)?;
    if let Some(wait) = &thread.wait {
        line!(out, "  {}", wait.description)?;
        let files = survey.process(thread.pid).map_or(&[][..], |process| &process.files).iter();
        let awaited = files.filter(|file| wait.descriptors.len() > 1 && wait.descriptors.contains(&file.descriptor));
        awaited.take(MOST_DESCRIPTORS).try_for_each(|it| line!(out, "  {:>4}  {}", it.descriptor, it.description))?;
    }
    if let Some(name) = &thread.syscall {
        let arguments: Vec<String> = thread.arguments.iter().map(|argument| format!("{argument:#x}")).collect();
        line!(out, "  in {name}({})", arguments.join(", "))?;
    }
    for row in thread.registers.chunks(4).take(if out.alternate() { usize::MAX } else { 0 }) {
        line!(out, "{}", row.iter().map(|(name, value)| format!("  {name:>8} {value:016x}")).collect::<String>())?;
    }
    Ok(())
}

pub fn write_stack(out: &mut Formatter<'_>, stack: &[Frame]) -> fmt::Result {
    let hidden = if out.alternate() { 0..0 } else { MOST_FRAMES / 2..stack.len().saturating_sub(MOST_FRAMES / 2) };
    for (index, frame) in stack.iter().enumerate() {
        if !hidden.contains(&index) {
            line!(out, "    #{index:<2} {:#014x} {}", frame.address, place(frame))?;
        } else if index == hidden.start {
            line!(out, "    ... {}", quantity(hidden.len(), "more frame"))?;
        }
    }
    Ok(())
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn place(frame: &Frame) -> String {
    let mut text = frame.procedure.clone().unwrap_or_else(|| "?".to_owned());
    if let (Some(file), Some(line)) = (&frame.file, frame.line) {
        text += &format!(" at {}:{line}", base_name(file));
    }
    text.extend(frame.component.as_deref().map(|path| format!(" in {}", base_name(path))));
    let marks = [(frame.is_inlined, " (inlined)"), (frame.is_guessed, " (guessed)")];
    text.extend(marks.into_iter().filter_map(|(is_so, mark)| is_so.then_some(mark)));
    text
}

fn write_process(out: &mut Formatter<'_>, process: &ProcessState) -> fmt::Result {
    let files = process.files.iter().map(|file| {
        let (read, write) = (if file.is_readable { 'r' } else { '-' }, if file.is_writable { 'w' } else { '-' });
        format!("{:>3} {read}{write} {}", file.descriptor, file.description)
    });
    write_section(out, "Open files", files.collect())?;
    let locks = process.locks.iter().map(|lock| {
        let holders = lock.tid.map(|tid| format!("thread {tid}")).into_iter();
        let holder = list(holders.chain(lock.descriptor.map(|number| format!("descriptor {number}"))));
        format!("{}, by {holder}", lock.description)
    });
    write_section(out, "Locks held", locks.collect())?;
    let components = process.components.iter().map(|component| {
        format!("{:#014x} {:<40} {}", component.address, component.build_id.as_deref().unwrap_or("-"), component.path)
    });
    write_section(out, "Components", components.collect())?;
    write_gaps(out, &process.gaps)
}

/// Nothing, if there are no lines.
pub fn write_section(out: &mut Formatter<'_>, heading: &str, lines: Vec<String>) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(out, "\n{heading}")?;
    }
    lines.iter().try_for_each(|text| line!(out, "  {text}"))
}
