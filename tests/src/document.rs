//! The JSON that `inspect`, `report`, `rewrite` and `count` print.

use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A whole document.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Document {
    version: u32,
    /// The kind of command that printed it.
    pub kind: String,
    /// The programs and libraries that it describes.
    pub components: Vec<Component>,
}

/// A program or library.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Component {
    /// Its file.
    pub path: PathBuf,
    /// Its instruction set.
    pub architecture: String,
    /// In a report, the tool that recorded it.
    pub tool: Option<String>,
    /// How many events of a trace found no room.
    pub dropped_events: Option<u64>,
    /// The chosen procedures.
    pub procedures: Vec<Procedure>,
}

/// A procedure.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Procedure {
    /// Its demangled name, or `sub_` and its address.
    pub name: String,
    /// Its entry in the original file.
    #[serde(deserialize_with = "address")]
    pub address: u64,
    /// Who wrote it.
    pub origin: Origin,
    /// Why it was left alone.
    pub skipped: Option<String>,
    /// How often it was entered.
    pub count: Option<u64>,
    /// In a trace, its time with that of its callees.
    pub total_nanoseconds: Option<u64>,
    /// The same without.
    pub self_nanoseconds: Option<u64>,
    /// Its blocks, in address order.
    #[serde(default)]
    pub blocks: Vec<Block>,
}

/// Where a procedure came from.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The first input had it.
    Original,
    /// regraft added it.
    Added,
}

/// A block.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Block {
    /// Its start in the original file.
    #[serde(deserialize_with = "address")]
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
    /// What it holds.
    pub kind: BlockKind,
    /// How often it ran.
    pub count: Option<u64>,
}

/// What a block holds.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum BlockKind {
    /// Instructions.
    Code,
    /// Anything else.
    Data,
}

fn address<'de, D: Deserializer<'de>>(source: D) -> Result<u64, D::Error> {
    let text = String::deserialize(source)?;
    let number = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.ok_or_else(|| D::Error::custom(format!("{text:?} is not an address")))
}

impl Document {
    /// Parses a document, and checks what holds for every one.
    #[track_caller]
    pub fn parse(json: &[u8]) -> Self {
        let document: Self = serde_json::from_slice(json).expect("the JSON has the documented shape");
        assert_eq!(document.version, 1);
        document.procedures().for_each(Procedure::assert_well_formed);
        document
    }

    /// The procedures of all components.
    pub fn procedures(&self) -> impl Iterator<Item = &Procedure> {
        self.components.iter().flat_map(|component| &component.procedures)
    }

    /// The one component with this base name.
    #[track_caller]
    pub fn component(&self, name: &str) -> &Component {
        let found: Vec<_> = self.components.iter().filter(|component| component.path.ends_with(name)).collect();
        assert!(found.len() == 1, "{} components are called {name}", found.len());
        found[0]
    }

    /// The one procedure with this name.
    #[track_caller]
    pub fn procedure(&self, name: &str) -> &Procedure {
        let found: Vec<_> = self.procedures().filter(|procedure| procedure.name == name).collect();
        assert!(found.len() == 1, "{} procedures are called {name}", found.len());
        found[0]
    }

    /// How often the one procedure with this name was entered.
    #[track_caller]
    pub fn entries(&self, name: &str) -> u64 {
        let procedure = self.procedure(name);
        assert!(procedure.count.is_some(), "{name} has no count; skipped: {:?}", procedure.skipped);
        procedure.count.unwrap_or_default()
    }

    /// The sorted names of the original procedures.
    pub fn names(&self) -> Vec<&str> {
        let original = self.procedures().filter(|procedure| procedure.origin == Origin::Original);
        let mut names: Vec<_> = original.map(|procedure| procedure.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// How many blocks ran at least once.
    pub fn executed_blocks(&self) -> usize {
        self.procedures().flat_map(|procedure| &procedure.blocks).filter(|block| block.count > Some(0)).count()
    }
}

impl Component {
    /// The original procedure that starts at `address`.
    pub fn procedure_at(&self, address: u64) -> Option<&Procedure> {
        self.procedures.iter().find(|found| found.address == address && found.origin == Origin::Original)
    }
}

impl Procedure {
    fn assert_well_formed(&self) {
        let name = &self.name;
        assert!(self.blocks.is_sorted_by_key(|block| block.address), "the blocks of {name} are out of order");
        let mut counts = self.blocks.iter().map(|block| block.count).chain([self.count]).flatten();
        match &self.skipped {
            Some(reason) => {
                assert!(!reason.is_empty(), "{name} is skipped without a reason");
                assert!(counts.next().is_none(), "{name} is skipped, yet it has counts");
            }
            None => assert!(counts.all(|count| count < 1 << 62), "a count of {name} went below zero"),
        }
    }
}
