//! Lists, times, sizes and signals in running text.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::text::names::printable;

const LONGEST_LIST: usize = 8;

/// Writes one line, which no name from a target can break out of.
macro_rules! line {
    ($out:expr, $($format:tt)*) => {
        $crate::process::diagnose::view::words::write_line($out, format_args!($($format)*))
    };
}
pub(super) use line;

pub fn write_line(out: &mut fmt::Formatter<'_>, text: fmt::Arguments<'_>) -> fmt::Result {
    writeln!(out, "{}", printable(&text.to_string()))
}

/// "1, 2 and 3". A long one ends with how many more there are.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    joined(&mut items.into_iter().map(|item| item.to_string()))
}

fn joined(items: &mut dyn Iterator<Item = String>) -> String {
    let mut shown = Vec::from_iter(items.take(LONGEST_LIST + 1));
    if let rest @ 1.. = items.count() {
        shown[LONGEST_LIST] = format!("{} more", rest + 1);
    }
    match shown.split_last() {
        Some((last, first @ [_, ..])) => format!("{} and {last}", first.join(", ")),
        _ => shown.concat(),
    }
}

/// "thread 7" or "threads 7 and 8".
pub fn threads(tids: &[u32]) -> String {
    format!("thread{} {}", if tids.len() == 1 { "" } else { "s" }, list(tids))
}

pub fn time(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..120 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..0x400 => format!("{bytes} bytes"),
        0x400..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_as_english() {
        let lists = [0, 1, 2, 3, 10].map(|count| list(1..=count));
        assert_eq!(lists, ["", "1", "1 and 2", "1, 2 and 3", "1, 2, 3, 4, 5, 6, 7, 8 and 2 more"]);
    }
}
