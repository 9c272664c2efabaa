//! A report on a heap, as text and as JSON.

use std::io::{self, Write};

use regraft::heap::{BlockGroup, Contents, Growth, HeapReport, Leak};
use regraft::internal::json::{self, Displayed, List, object};
use regraft::names::printable;
use regraft::numbers::{grouped, quantity};
use serde::Serialize;

const MOST_ROWS: usize = 30;

pub fn write_text(out: &mut impl Write, report: &HeapReport, growth: Option<&Growth>) -> io::Result<()> {
    for damage in &report.damage {
        writeln!(out, "The heap is damaged at the block {}: {}.", damage.address, damage.description)?;
    }
    let total = |count: fn(&BlockGroup) -> u64| {
        let (blocks, bytes) =
            report.groups.iter().fold((0, 0), |(blocks, bytes), it| (blocks + count(it), bytes + count(it) * it.size));
        format!("{} in {}", quantity(bytes as usize, "byte"), quantity(blocks as usize, "block"))
    };
    let is_whole = report.damage.is_empty() && report.is_complete;
    let searched = if is_whole { "in use" } else { "that could be searched" };
    let lost = match report.leaks[..] {
        [] if is_whole => "No block of glibc's malloc is lost".to_owned(),
        [] => "Part of the heap could not be searched. None is lost".to_owned(),
        _ => format!("Lost: {}", total(|it| it.lost)),
    };
    writeln!(out, "{lost}, of {} {searched}.", total(|it| it.count))?;
    writeln!(out, "Other memory, where no leak can be seen: {}.", quantity(report.other_bytes as usize, "byte"))?;
    table(out, report.groups.iter().map(|group| (group, group.lost)))?;
    let Some(growth) = growth else { return Ok(()) };
    let heading = if growth.groups.is_empty() { "No group of blocks has grown." } else { "Growth, lost or not:" };
    writeln!(out, "\n{heading}")?;
    table(out, growth.groups.iter().map(|group| (group, group.count.max(group.lost))))?;
    amounts(out, &growth.memory, "Bytes of growth outside the heap:", "No memory outside the heap has grown.")?;
    amounts(out, &growth.descriptors, "More descriptors are open:", "No more descriptors are open.")
}

fn amounts(out: &mut impl Write, rows: &[(String, u64)], heading: &str, if_empty: &str) -> io::Result<()> {
    writeln!(out, "\n{}", if rows.is_empty() { if_empty } else { heading })?;
    let mut rows = rows.iter().take(MOST_ROWS);
    rows.try_for_each(|(name, amount)| writeln!(out, "{:>15}  {}", grouped(*amount), printable(name)))
}

fn table<'a>(out: &mut impl Write, rows: impl Iterator<Item = (&'a BlockGroup, u64)>) -> io::Result<()> {
    let rows: Vec<_> = rows.filter(|&(_, count)| count > 0).collect();
    if !rows.is_empty() {
        writeln!(out, "\n{:>15} {:>11} {:>13}  {:16}  CONTENTS", "BYTES", "BLOCKS", "EACH", "EXAMPLE")?;
    }
    for &(group, count) in rows.iter().take(MOST_ROWS) {
        let [bytes, count, size] = [count * group.size, count, group.size].map(grouped);
        let (example, contents) = (group.example.to_string(), printable(&group.contents.to_string()));
        writeln!(out, "{bytes:>15} {count:>11} {size:>13}  {example:16}  {contents}")?;
    }
    match rows.len().saturating_sub(MOST_ROWS) {
        0 => Ok(()),
        rest => writeln!(out, "and {}; --format json has all", quantity(rest, "smaller group")),
    }
}

fn leak(leak: &Leak) -> impl Serialize + use<> {
    object! { address: Displayed(leak.address), size: leak.size, group: leak.group, indirect: leak.is_indirect }
}

fn group(group: &BlockGroup) -> impl Serialize {
    object! {
        size: group.size,
        count: group.count,
        lost: group.lost,
        class: if let Contents::Object(class) = &group.contents { Some(class) } else { None },
        text: if let Contents::Text(start) = &group.contents { Some(start) } else { None },
        example: Displayed(group.example),
    }
}

pub fn write_json(out: &mut impl Write, report: &HeapReport, growth: Option<&Growth>) -> io::Result<()> {
    let damage =
        report.damage.iter().map(|it| object! { address: Displayed(it.address), description: &it.description });
    let document = object! {
        leaks: List(report.leaks.iter().map(leak)),
        groups: List(report.groups.iter().map(group)),
        damage: List(damage),
        complete: report.is_complete,
        warnings: &report.warnings,
        other_bytes: report.other_bytes,
        growth => growth.map(|growth| object! {
            groups: List(growth.groups.iter().map(group)),
            descriptors: List(growth.descriptors.iter().map(|(to, count)| object! { target: to, count: count })),
            memory: List(growth.memory.iter().map(|(name, bytes)| object! { name: name, bytes: bytes })),
            other_bytes: growth.other_bytes,
        }),
    };
    json::write_fields(out, "leaks", &document)
}
