//! A trace as the events of Chrome's JSON format, for Perfetto.

use std::io::{self, Write};

use regraft::names::json_string;

use super::{Step, Trace};

pub fn write(out: &mut impl Write, trace: &Trace) -> io::Result<()> {
    let names: Vec<_> = trace.names().iter().map(|name| json_string(name)).collect();
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut separator = "";
    for thread in &trace.threads {
        let ids = format!(r#""pid":{},"tid":{}"#, thread.process, thread.thread);
        trace.walk(thread, |Step { is_call, procedure, nanoseconds, words, .. }| {
            let (phase, name) = (if is_call { 'B' } else { 'E' }, &names[procedure as usize]);
            let (whole, rest) = (nanoseconds / 1000, nanoseconds % 1000);
            writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
            write!(out, r#"{{"name":{name},"ph":"{phase}","ts":{whole}.{rest:03},{ids}"#)?;
            for (index, word) in words.iter().enumerate() {
                out.write_all(if index == 0 { br#","args":{"# } else { b"," })?;
                match is_call {
                    true => write!(out, r#""argument {index}":"{word:#x}""#)?,
                    false => write!(out, r#""result":"{word:#x}""#)?,
                }
            }
            out.write_all(if words.is_empty() { b"}" } else { b"}}" })
        })?;
    }
    writeln!(out, "\n]}}")
}
