//! A report on a heap, as text and as JSON.

use std::io::{self, Write};

use regraft::ProcessAddress;
use regraft::heap::{BlockGroup, Contents, Growth, HeapReport, Leak};
use regraft::names::printable;
use serde::{Serialize, Serializer};

use crate::text::json;
use crate::text::numbers::{grouped, quantity};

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
    let searched = if report.damage.is_empty() && report.is_complete { "in use" } else { "that could be searched" };
    let lost = if report.leaks.is_empty() && !(report.is_complete && report.damage.is_empty()) {
        "Part of the heap could not be searched. None is lost".to_owned()
    } else if report.leaks.is_empty() {
        "No block of glibc's malloc is lost".to_owned()
    } else {
        format!("Lost: {}", total(|it| it.lost))
    };
    writeln!(out, "{lost}, of {} {searched}.", total(|it| it.count))?;
    writeln!(out, "Other memory, where no leak can be seen: {}.", quantity(report.other_bytes as usize, "byte"))?;
    table(out, report.groups.iter().map(|group| (group, group.lost)))?;
    let Some(growth) = growth else { return Ok(()) };
    writeln!(
        out,
        "\n{}",
        if growth.groups.is_empty() { "No group of blocks has grown." } else { "Growth, lost or not:" }
    )?;
    table(out, growth.groups.iter().map(|group| (group, group.count.max(group.lost))))?;
    let heading = if growth.memory.is_empty() {
        "No memory outside the heap has grown."
    } else {
        "Bytes of growth outside the heap:"
    };
    writeln!(out, "\n{heading}")?;
    let mut memory = growth.memory.iter().take(MOST_ROWS);
    memory.try_for_each(|(name, bytes)| writeln!(out, "{:>15}  {}", grouped(*bytes), printable(name)))?;
    writeln!(
        out,
        "\n{}",
        if growth.descriptors.is_empty() { "No more descriptors are open." } else { "More descriptors are open:" }
    )?;
    let mut descriptors = growth.descriptors.iter().take(MOST_ROWS);
    descriptors.try_for_each(|(target, count)| writeln!(out, "{:>15}  {}", grouped(*count), printable(target)))
}

fn table<'a>(out: &mut impl Write, rows: impl Iterator<Item = (&'a BlockGroup, u64)>) -> io::Result<()> {
    let rows: Vec<_> = rows.filter(|&(_, count)| count > 0).collect();
    if !rows.is_empty() {
        writeln!(out, "\n{:>15} {:>11} {:>13}  {:16}  CONTENTS", "BYTES", "BLOCKS", "EACH", "EXAMPLE")?;
    }
    for &(group, count) in rows.iter().take(MOST_ROWS) {
        let [bytes, count, size] = [count * group.size, count, group.size].map(grouped);
        writeln!(
            out,
            "{bytes:>15} {count:>11} {size:>13}  {:16}  {}",
            group.example.to_string(),
            printable(&group.contents.to_string())
        )?;
    }
    match rows.len().saturating_sub(MOST_ROWS) {
        0 => Ok(()),
        rest => writeln!(out, "and {}; --format json has all", quantity(rest, "smaller group")),
    }
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(serialize_with = "leaks")]
    leaks: &'a [Leak],
    groups: Vec<Group<'a>>,
    damage: Vec<Damage<'a>>,
    complete: bool,
    warnings: &'a [String],
    other_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    growth: Option<Change<'a>>,
}

#[derive(Serialize)]
struct Block {
    #[serde(serialize_with = "address")]
    address: ProcessAddress,
    size: u64,
    group: u32,
    indirect: bool,
}

#[derive(Serialize)]
struct Group<'a> {
    size: u64,
    count: u64,
    lost: u64,
    class: Option<&'a str>,
    text: Option<&'a str>,
    #[serde(serialize_with = "address")]
    example: ProcessAddress,
}

#[derive(Serialize)]
struct Damage<'a> {
    #[serde(serialize_with = "address")]
    address: ProcessAddress,
    description: &'a str,
}

#[derive(Serialize)]
struct Change<'a> {
    groups: Vec<Group<'a>>,
    descriptors: Vec<Descriptors<'a>>,
    memory: Vec<Memory<'a>>,
    other_bytes: u64,
}

#[derive(Serialize)]
struct Memory<'a> {
    name: &'a str,
    bytes: u64,
}

#[derive(Serialize)]
struct Descriptors<'a> {
    target: &'a str,
    count: u64,
}

fn address<S: Serializer>(address: &ProcessAddress, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

/// There may be many millions.
fn leaks<S: Serializer>(leaks: &&[Leak], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(leaks.iter().map(|it| Block {
        address: it.address,
        size: it.size,
        group: it.group,
        indirect: it.is_indirect,
    }))
}

fn group(group: &BlockGroup) -> Group<'_> {
    let (class, text) = match &group.contents {
        Contents::Object(class) => (Some(class.as_str()), None),
        Contents::Text(start) => (None, Some(start.as_str())),
        _ => (None, None),
    };
    Group { size: group.size, count: group.count, lost: group.lost, class, text, example: group.example }
}

pub fn write_json(out: &mut impl Write, report: &HeapReport, growth: Option<&Growth>) -> io::Result<()> {
    let document = Document {
        leaks: &report.leaks,
        groups: report.groups.iter().map(group).collect(),
        damage: report.damage.iter().map(|it| Damage { address: it.address, description: &it.description }).collect(),
        complete: report.is_complete,
        warnings: &report.warnings,
        other_bytes: report.other_bytes,
        growth: growth.map(|growth| Change {
            groups: growth.groups.iter().map(group).collect(),
            descriptors: growth
                .descriptors
                .iter()
                .map(|(target, count)| Descriptors { target, count: *count })
                .collect(),
            memory: growth.memory.iter().map(|(name, bytes)| Memory { name, bytes: *bytes }).collect(),
            other_bytes: growth.other_bytes,
        }),
    };
    json::write_fields(out, "leaks", &document)
}
