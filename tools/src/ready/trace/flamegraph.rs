//! A call tree as an SVG that needs no other file. A frame is as wide as its time, and stands on its caller.

use std::borrow::Cow;
use std::io::{self, Write};

use regraft::names::printable;
use regraft::numbers::{duration, quantity};
use xxhash_rust::xxh3::xxh3_64;

use super::{CallTree, Times, Trace};

const WIDTH: usize = 1200;
const ROW: usize = 17;
const HEADING: usize = 32;
/// Narrower frames are left out. This one would be a quarter of a pixel.
const NARROWEST: u64 = 4 * WIDTH as u64;
/// Browsers slow down with more rows or frames.
const MOST_ROWS: usize = 500;
const MOST_FRAMES: usize = 100_000;

const STYLE: &str = "text { font: 12px monospace; fill: #222; pointer-events: none } \
                     .frame { cursor: pointer } .frame rect { stroke: white } .frame:hover rect { stroke: #222 }";

struct Bar<'a> {
    name: &'a str,
    row: usize,
    start: u64,
    times: Times,
}

pub fn write(out: &mut impl Write, trace: &Trace, tree: &CallTree) -> io::Result<()> {
    let names = trace.names();
    let frames = frames(&names, tree);
    let total = tree.total().max(1) as f64;
    let height = HEADING + ROW * frames.iter().map(|frame| frame.row + 1).max().unwrap_or(0);
    let titles: Vec<_> = trace.profiles.components.iter().map(|component| trace.profiles.title(component)).collect();
    writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">"#)?;
    writeln!(out, r#"<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#)?;
    let heading = format!("{}: {}", escaped(&titles.join(", ")), duration(tree.total()));
    writeln!(out, r#"<text x="4" y="20" style="font-size: 15px">{heading}</text>"#)?;
    for Bar { name, row, start, times } in frames {
        let [x, width] = [start, times.total].map(|time| 100.0 * time as f64 / total);
        let (y, colour, name) = (height - ROW * (row + 1), colour(name), escaped(name));
        let (time, own, calls) = (duration(times.total), duration(times.own), quantity(times.calls as usize, "call"));
        // An inner `svg` cuts its text off, at any width that the script gives it.
        write!(out, r#"<svg class="frame" x="{x:.4}%" y="{y}" width="{width:.4}%" height="{ROW}">"#)?;
        write!(out, "<title>{name}: {time} ({width:.1}%), {own} of it its own, in {calls}</title>")?;
        writeln!(out, r#"<rect width="100%" height="100%" fill="{colour}"/><text x="4" y="12.5">{name}</text></svg>"#)?;
    }
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flamegraph.js"))
}

fn frames<'a>(names: &'a [Cow<'_, str>], tree: &CallTree) -> Vec<Bar<'a>> {
    let calls = tree.procedures.iter().map(|times| times.calls).sum();
    let all = Bar { name: "all", row: 0, start: 0, times: Times { calls, total: tree.total(), own: 0 } };
    // Where the next frame of each row starts.
    let mut starts = vec![0];
    let nodes = tree.walk(tree.total() / NARROWEST, |node| &names[node.procedure as usize]);
    let placed = nodes.filter(|&(depth, _)| depth < MOST_ROWS).map(|(depth, node)| {
        let start: u64 = starts[depth];
        starts.truncate(depth);
        starts.extend([start.saturating_add(node.times.total), start]);
        Bar { name: &names[node.procedure as usize], row: depth + 1, start, times: node.times }
    });
    [all].into_iter().chain(placed.take(MOST_FRAMES)).collect()
}

/// A warm colour that is the same wherever the name appears.
fn colour(name: &str) -> String {
    let [hue, light, ..] = xxh3_64(name.as_bytes()).to_le_bytes().map(u32::from);
    format!("hsl({}, 90%, {}%)", 8 + hue % 44, 60 + light % 14)
}

fn escaped(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
