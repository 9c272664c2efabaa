//! Putting like blocks together, by their size and by what they seem to hold.

use std::fmt;

use regraft_injector::ProcessAddress;
use regraft_injector::reflect::Backing;
use regraft_ir::Address;
use regraft_reader::stack::CodeFile;
use regraft_reader::{FileBytes, ReadOptions};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::marking::Fate;
use super::{Leak, read_words};
use crate::process::reflect::Snapshot;
use crate::text::names::demangle;

const PREVIEW_SIZE: u64 = 48;
/// Each look-up reads the process, which may be far away.
const MOST_LOOK_UPS: usize = 4096;

/// The blocks in use that have one size and one kind of contents.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockGroup {
    /// The bytes that each can hold.
    pub size: u64,
    /// What they seem to hold.
    pub contents: Contents,
    /// How many there are.
    pub count: u64,
    /// How many of them are lost.
    pub lost: u64,
    /// One of them, which is lost if any is.
    pub example: ProcessAddress,
}

/// What a block seems to hold, by its first bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Contents {
    /// A C++ object of this class, by its vtable.
    Object(String),
    /// Text. This is the start of the group's example.
    Text(String),
    /// Anything else.
    Data,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(class) => f.write_str(class),
            Self::Text(start) => write!(f, "text, such as {start:?}"),
            Self::Data => f.write_str("data"),
        }
    }
}

pub fn group(snapshot: &Snapshot, blocks: &Blocks, fates: &[Fate]) -> (Vec<BlockGroup>, Vec<Leak>) {
    let mut classes = Classes { snapshot, known: FxHashMap::default(), files: FxHashMap::default() };
    let mut places = FxHashMap::default();
    let (mut groups, mut leaks): (Vec<BlockGroup>, Vec<Leak>) = Default::default();
    for (block, &fate) in blocks.list.iter().zip(fates).filter(|(block, _)| !block.is_free) {
        let (address, word) = (ProcessAddress(block.address), block.first_word);
        let (class, is_text) = (classes.of(word), starts_text(word));
        // Objects are told apart by their vtables.
        let place = *places.entry((block.size, class.map(|_| word), is_text)).or_insert_with(|| {
            let other = if is_text { Contents::Text(String::new()) } else { Contents::Data };
            let contents = class.map_or(other, |class| Contents::Object(class.to_owned()));
            groups.push(BlockGroup { size: block.size, contents, count: 0, lost: 0, example: address });
            groups.len() as u32 - 1
        });
        let group = &mut groups[place as usize];
        group.count += 1;
        if fate != Fate::Reached {
            group.example = if group.lost == 0 { address } else { group.example };
            group.lost += 1;
            leaks.push(Leak { address, size: block.size, group: place, is_indirect: fate == Fate::LostIndirectly });
        }
    }
    add_previews(snapshot, &mut groups);
    (sorted(groups, &mut leaks), leaks)
}

fn sorted(groups: Vec<BlockGroup>, leaks: &mut [Leak]) -> Vec<BlockGroup> {
    let mut numbered: Vec<_> = groups.into_iter().enumerate().collect();
    numbered.sort_by_cached_key(|(_, it)| u64::MAX - it.count * it.size);
    numbered.sort_by_cached_key(|(_, it)| u64::MAX - it.lost * it.size);
    let mut new_places = vec![0; numbered.len()];
    (0..).zip(&numbered).for_each(|(new, (old, _))| new_places[*old] = new);
    leaks.iter_mut().for_each(|leak| leak.group = new_places[leak.group as usize]);
    numbered.into_iter().map(|(_, group)| group).collect()
}

fn is_text(byte: u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

/// Six printable bytes that end in 0x55 or 0x56 are more likely a pointer into the heap.
fn starts_text(word: u64) -> bool {
    let bytes = word.to_le_bytes();
    let length = bytes.iter().take_while(|&&byte| is_text(byte)).count();
    length == 8 || length >= 4 && bytes[length] == 0 && !(length == 6 && matches!(bytes[5], 0x55 | 0x56))
}

fn add_previews(snapshot: &Snapshot, groups: &mut [BlockGroup]) {
    let mut texts = Vec::from_iter(groups.iter_mut().filter(|group| matches!(group.contents, Contents::Text(_))));
    let parts = Vec::from_iter(texts.iter().map(|it| it.example..it.example + it.size.min(PREVIEW_SIZE)));
    let mut texts = texts.iter_mut().peekable();
    _ = snapshot.each_piece(&parts, &mut |address, bytes| {
        if let Some(group) = texts.next_if(|group| group.example == address) {
            group.contents =
                Contents::Text(bytes.iter().copied().take_while(|&it| is_text(it)).map(char::from).collect());
        }
        Ok(())
    });
}

/// The names of classes, by the addresses of their vtables.
struct Classes<'a> {
    snapshot: &'a Snapshot,
    known: FxHashMap<u64, Option<String>>,
    /// Each component that was asked for its symbols, with where it is loaded.
    files: FxHashMap<Vec<u8>, Option<(CodeFile, u64)>>,
}

impl Classes<'_> {
    fn of(&mut self, table: u64) -> Option<&str> {
        let region = self.snapshot.state().region_at(ProcessAddress(table)).filter(|_| table.is_multiple_of(8))?;
        if region.mapping.inode == 0 || region.mapping.protection.write || region.backing == Backing::Device {
            return None;
        }
        if !self.known.contains_key(&table) && self.known.len() < MOST_LOOK_UPS {
            let name = self.by_type_information(table).or_else(|| self.by_symbol(table, &region.mapping.name));
            self.known.insert(table, name);
        }
        self.known.get(&table)?.as_deref()
    }

    /// The word before a vtable leads to the class's mangled name, even in a stripped program.
    fn by_type_information(&self, table: u64) -> Option<String> {
        let [0, information] = read_words(self.snapshot, table.checked_sub(16)?)? else { return None };
        let [_, name] = read_words(self.snapshot, information)?;
        let room = self.snapshot.state().region_at(ProcessAddress(name))?.mapping.end.0 - name;
        let bytes = self.snapshot.read(ProcessAddress(name), room.min(1024) as usize).ok()?;
        let name = str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()?;
        class_of(&format!("_ZTV{}", name.trim_start_matches('*')))
    }

    /// For a program without type information, if the same file is on this machine.
    fn by_symbol(&mut self, table: u64, path: &[u8]) -> Option<String> {
        let snapshot = self.snapshot;
        let (file, bias) = self.files.entry(path.to_vec()).or_insert_with(|| code_file(snapshot, path)).as_ref()?;
        class_of(&file.symbol_at(Address(table.wrapping_sub(*bias)))?.symbol)
    }
}

/// Gives its bias too.
fn code_file(snapshot: &Snapshot, path: &[u8]) -> Option<(CodeFile, u64)> {
    let first = &snapshot.state().regions.iter().find(|it| it.mapping.name == path && it.mapping.offset == 0)?.mapping;
    let header = snapshot.read(first.start, 4096).ok()?;
    let loaded = CodeFile::outline(&header).filter(|outline| !outline.build_id.is_empty())?;
    let bytes = FileBytes::open(first.path()).ok()?;
    CodeFile::outline(&bytes).filter(|outline| outline.build_id == loaded.build_id)?;
    let bias = first.start.0.wrapping_sub(loaded.span.start.0);
    Some((CodeFile::read(first.path(), bytes, &ReadOptions::default())?, bias))
}

fn class_of(symbol: &str) -> Option<String> {
    let name = demangle(symbol);
    let braced = name.strip_prefix("{vtable(").and_then(|rest| rest.strip_suffix(")}"));
    braced.or_else(|| name.strip_prefix("vtable for ")).map(str::to_owned)
}
