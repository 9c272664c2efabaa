//! `regraft scan`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use regraft::internal::json::{self, Displayed, List, object};
use regraft::internal::queries;
use regraft::names::printable;
use regraft::numbers::grouped;
use regraft::reflect::{Match, Snapshot};

use super::dump::Subject;
use super::{Format, Phases, console, status};

/// The bytes that are shown after a match, beside its own.
const CONTEXT: usize = 32;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("needle").required(true))]
pub struct Arguments {
    /// Search for this text
    #[arg(long, group = "needle", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Search for these bytes, such as 'de ad be ef'
    #[arg(long, group = "needle", value_name = "HEX", value_parser = hexadecimal)]
    bytes: Option<Box<[u8]>>,
    /// Stop after this many matches
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// A line for each match, or JSON
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Exit with 3 if there is a match
    #[arg(long)]
    fail_on_finding: bool,
    #[command(flatten)]
    subject: Subject,
}

fn hexadecimal(text: &str) -> Result<Box<[u8]>, String> {
    let digits: Option<Vec<u32>> =
        text.chars().filter(|letter| *letter != ' ').map(|letter| letter.to_digit(16)).collect();
    match digits.as_deref().map(<[u32]>::as_chunks) {
        Some((pairs @ [_, ..], [])) => Ok(pairs.iter().map(|[high, low]| (high * 16 + low) as u8).collect()),
        _ => Err("expected pairs of hexadecimal digits".into()),
    }
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<ExitCode> {
    let needle = arguments.text.as_deref().map(str::as_bytes).or(arguments.bytes.as_deref()).unwrap_or_default();
    let (snapshot, limit) = (phases.run("copy", || arguments.subject.snapshot())?, arguments.limit as usize);
    let mut matches = phases.run("scan", || snapshot.scan(needle, limit + 1))?;
    let is_cut_short = matches.len() > limit;
    matches.truncate(limit);
    let status = status::of_search(arguments.fail_on_finding && !matches.is_empty());
    let count = format!("{} match{}", grouped(matches.len() as u64), if matches.len() == 1 { "" } else { "es" });
    match arguments.format {
        Format::Text => {
            let previews = previews(&snapshot, &matches, needle.len().min(CONTEXT) + CONTEXT);
            let line = |(it, preview): (&Match, _)| format!("{}  {preview}  {}", it.address, printable(&it.mapping));
            console::results(|out| matches.iter().zip(previews).try_for_each(|it| writeln!(out, "{}", line(it))))?;
        }
        Format::Json => {
            let entries = matches.iter().map(|it| object! { address: Displayed(it.address), mapping: &it.mapping });
            let document = object! { matches: List(entries), cut_short: is_cut_short };
            console::results(|out| json::write_fields(out, "scan", &document))?;
        }
    }
    console::note(&if is_cut_short { format!("the first {count}; --limit shows more") } else { count });
    Ok(status)
}

/// The bytes at each match as text, all read at once. None goes past its page.
fn previews(snapshot: &Snapshot, matches: &[Match], size: usize) -> Vec<String> {
    let places = matches.iter().map(|it| it.address);
    let parts: Vec<_> = places.map(|start| start..(start + size as u64).min((start + 1).align_up(4096))).collect();
    let letter = |byte: u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' };
    let text = |bytes: Vec<u8>| format!("{:size$}", String::from_iter(bytes.into_iter().map(letter)));
    let mut texts = Vec::from_iter(queries::read_parts(snapshot, &parts).into_iter().map(text));
    texts.resize(parts.len(), String::new());
    texts
}
