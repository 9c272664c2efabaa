//! The counts of procedures and blocks, and their sums and differences over several files.

use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Address, Architecture, Span};

use super::lines::BlockLines;
use crate::engine::selection::Choosable;
use crate::ready::trace::Times;
use crate::store::count_description::{Description, Record};
use crate::text::names::{printable, procedure_name};
use crate::{ComponentResults, Procedure};

/// The tool that recorded something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Count,
    /// Every count is 0 or 1.
    Cover,
    /// There are no blocks.
    Trace,
}

/// Stays signed through sums, since an unfinished run can leave a derived count just below zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count(i64);

impl From<u64> for Count {
    fn from(count: u64) -> Self {
        Self(count.try_into().unwrap_or(i64::MAX))
    }
}

impl Count {
    pub fn get(self) -> u64 {
        self.0.max(0) as u64
    }

    fn add(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }

    pub fn unite(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }

    fn subtract(&mut self, other: Self) {
        self.0 = self.0.saturating_sub(other.0.max(0));
    }
}

#[derive(Debug)]
pub struct BlockCount {
    pub address: Address,
    pub size: u32,
    pub instructions: u32,
    pub count: Count,
}

#[derive(Debug)]
pub struct Branch {
    pub block: Address,
    /// Running on, and being taken.
    pub ways: [Count; 2],
}

#[derive(Debug, Default)]
pub struct ProcedureCounts {
    pub symbol: Option<Box<str>>,
    pub aliases: Vec<Box<str>>,
    pub address: Address,
    pub skipped: Option<String>,
    pub entries: Count,
    pub blocks: Vec<BlockCount>,
    pub branches: Vec<Branch>,
    pub times: Option<Times>,
}

#[derive(Debug)]
pub struct ComponentCounts {
    pub kind: Kind,
    pub path: String,
    pub architecture: Architecture,
    pub build: u64,
    pub image: Span,
    pub lines: BlockLines,
    pub lost_threads: Count,
    pub dropped_events: u64,
    /// In address order.
    pub procedures: Vec<ProcedureCounts>,
}

/// One component for each build and tool.
#[derive(Debug, Default)]
pub struct Profile {
    pub components: Vec<ComponentCounts>,
}

impl BlockCount {
    pub fn instructions_run(&self) -> u128 {
        u128::from(self.count.get()) * u128::from(self.instructions)
    }
}

impl ProcedureCounts {
    /// Stores what [`head`](Self::head) reads.
    pub fn put_head(bytes: &mut Vec<u8>, procedure: Procedure<'_>) {
        let symbols = procedure.symbols();
        bytes.put_unsigned(symbols.len() as u64);
        symbols.iter().for_each(|symbol| bytes.put_bytes(symbol.as_bytes()));
        bytes.put_unsigned(procedure.address().unwrap_or_default().0);
        bytes.put_bytes(procedure.obstacle().unwrap_or_default().as_bytes());
    }

    /// A procedure's names, address and obstacle, with no counts yet.
    pub fn head(cursor: &mut Cursor<'_>) -> Option<Self> {
        let mut symbols = super::list(cursor, |cursor| cursor.text().map(Box::from))?.into_iter();
        let (symbol, aliases, address) = (symbols.next(), symbols.collect(), Address(cursor.unsigned()?));
        let skipped = Some(cursor.text()?).filter(|reason| !reason.is_empty()).map(str::to_owned);
        Some(Self { symbol, aliases, address, skipped, ..Self::default() })
    }

    fn derive(record: Record, counters: &mut impl Iterator<Item = i64>) -> Option<Self> {
        let Record { symbol, aliases, address, network } = record;
        let mut this = Self { symbol, aliases, address, ..Self::default() };
        match network {
            Err(reason) => this.skipped = Some(reason),
            Ok(network) => {
                let mut flows = network.solve(counters)?.into_iter().map(Count);
                this.entries = flows.next()?;
                this.blocks.extend(network.blocks.iter().zip(flows).map(|(block, count)| BlockCount {
                    address: block.address,
                    size: block.size,
                    instructions: block.instructions,
                    count,
                }));
                this.join_copies(Count::add);
            }
        }
        Some(this)
    }

    pub fn instructions_run(&self) -> u128 {
        self.blocks.iter().map(BlockCount::instructions_run).sum()
    }

    /// Makes one of the neighbouring blocks that are copies of the same original.
    pub fn join_copies(&mut self, join: fn(&mut Count, Count)) {
        self.blocks.dedup_by(|copy, first| {
            copy.address == first.address && {
                join(&mut first.count, copy.count);
                true
            }
        });
    }

    /// The count of the block that starts at an address.
    pub fn count_at(&self, address: Address) -> Option<u64> {
        let index = self.blocks.binary_search_by_key(&address, |block| block.address).ok()?;
        Some(self.blocks[index].count.get())
    }

    /// One build can be cut into different blocks, when only one rewrite had its debug file.
    fn has_blocks_of(&self, other: &Self) -> bool {
        let place = |block: &BlockCount| (block.address, block.size);
        self.blocks.iter().map(place).eq(other.blocks.iter().map(place))
    }

    fn combine(&mut self, other: &Self, operation: fn(&mut Count, Count)) {
        operation(&mut self.entries, other.entries);
        self.blocks.iter_mut().zip(&other.blocks).for_each(|(ours, theirs)| operation(&mut ours.count, theirs.count));
        // Only a rewrite that had source lines knows branches.
        if self.branches.len() == other.branches.len() {
            let ours = self.branches.iter_mut().flat_map(|branch| &mut branch.ways);
            ours.zip(other.branches.iter().flat_map(|branch| branch.ways))
                .for_each(|(ours, theirs)| operation(ours, theirs));
        } else {
            self.branches.clear();
        }
    }
}

impl Choosable for ProcedureCounts {
    fn symbols(&self) -> (Option<&str>, &[Box<str>]) {
        (self.symbol.as_deref(), &self.aliases)
    }

    fn address(&self) -> Address {
        self.address
    }

    fn holds(&self, address: Address) -> bool {
        self.blocks.iter().any(|block| Span::sized(block.address, block.size.into()).contains(address))
    }
}

impl ComponentCounts {
    /// `None` if the description does not determine the counts.
    pub fn derive(description: Description, lost_threads: i64, counters: &[i64]) -> Option<Self> {
        let Description { path, architecture, build, image, lines, procedures, .. } = description;
        let counters = &mut counters.iter().copied();
        let procedures =
            procedures.into_iter().map(|record| ProcedureCounts::derive(record, counters)).collect::<Option<_>>()?;
        let this = Self::new(Kind::Count, path, architecture, build, procedures);
        Self { image, lines, lost_threads: Count(lost_threads), ..this }.if_plausible()
    }

    /// `None` if it has far more code than any image can hold.
    pub fn if_plausible(self) -> Option<Self> {
        (self.blocks().map(|block| u64::from(block.size)).sum::<u64>() < 1 << 32).then_some(self)
    }

    pub fn of_results(kind: Kind, results: &ComponentResults, procedures: Vec<ProcedureCounts>) -> Self {
        let path = results.path().to_string_lossy().into_owned();
        Self::new(kind, path, results.architecture().to_ir(), results.file_hash(), procedures)
    }

    fn new(
        kind: Kind,
        path: String,
        architecture: Architecture,
        build: u64,
        mut procedures: Vec<ProcedureCounts>,
    ) -> Self {
        procedures.sort_by_key(|procedure| procedure.address);
        let (image, lines, lost_threads, dropped_events) = Default::default();
        Self { kind, path, architecture, build, image, lines, lost_threads, dropped_events, procedures }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &BlockCount> {
        self.procedures.iter().flat_map(|procedure| &procedure.blocks)
    }

    /// The procedure at an address, if it was not skipped.
    pub fn procedure_at(&self, address: Address) -> Option<&ProcedureCounts> {
        let first = self.procedures.partition_point(|procedure| procedure.address < address);
        self.procedures.get(first).filter(|procedure| procedure.address == address && procedure.skipped.is_none())
    }

    fn procedures_at(&mut self, address: Address) -> impl Iterator<Item = &mut ProcedureCounts> {
        let first = self.procedures.partition_point(|procedure| procedure.address < address);
        self.procedures[first..].iter_mut().take_while(move |procedure| procedure.address == address)
    }

    fn add(&mut self, other: Self) {
        self.lost_threads.add(other.lost_threads);
        self.dropped_events = self.dropped_events.saturating_add(other.dropped_events);
        self.lines.merge(other.lines);
        let add = if self.kind == Kind::Cover { Count::unite } else { Count::add };
        let mut new = Vec::new();
        for theirs in other.procedures {
            let is_same = |ours: &ProcedureCounts| {
                ours.skipped.is_some() || theirs.skipped.is_some() || ours.has_blocks_of(&theirs)
            };
            let same = self.procedures_at(theirs.address).find(|ours| is_same(ours));
            match same {
                Some(ours) if ours.skipped.is_some() => *ours = theirs,
                Some(ours) => ours.combine(&theirs, add),
                None => new.push(theirs),
            }
        }
        self.procedures.extend(new);
        self.procedures.sort_by_key(|procedure| procedure.address);
    }
}

impl Profile {
    pub fn procedures(&self) -> impl Iterator<Item = (&ComponentCounts, &ProcedureCounts)> {
        self.components.iter().flat_map(|component| component.procedures.iter().map(move |it| (component, it)))
    }

    /// A component's path, and its build too if the path alone is ambiguous. It is fit for a terminal.
    pub fn title(&self, component: &ComponentCounts) -> String {
        match self.components.iter().any(|other| other.path == component.path && other.build != component.build) {
            false => printable(&component.path),
            true => format!("{}, build {:08x}", printable(&component.path), component.build >> 32),
        }
    }

    /// A procedure's name, and its component's title if there are several.
    pub fn label(&self, component: &ComponentCounts, procedure: &ProcedureCounts) -> String {
        let name = printable(&procedure_name(procedure.symbol.as_deref(), procedure.address));
        if self.components.len() > 1 { format!("{name}  [{}]", self.title(component)) } else { name }
    }

    pub fn split_off(&mut self, kind: Kind) -> Self {
        Self { components: self.components.extract_if(.., |component| component.kind == kind).collect() }
    }

    fn counterpart(&mut self, counts: &ComponentCounts) -> Option<&mut ComponentCounts> {
        self.components.iter_mut().find(|ours| (ours.kind, ours.build) == (counts.kind, counts.build))
    }

    pub fn add(&mut self, counts: ComponentCounts) {
        match self.counterpart(&counts) {
            Some(ours) => ours.add(counts),
            None => self.components.push(counts),
        }
    }

    /// Takes counts away, and says whether they are of a build that is here.
    pub fn subtract(&mut self, counts: &ComponentCounts) -> bool {
        let Some(component) = self.counterpart(counts) else { return false };
        for theirs in &counts.procedures {
            if let Some(ours) = component.procedures_at(theirs.address).find(|ours| ours.has_blocks_of(theirs)) {
                ours.combine(theirs, Count::subtract);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Procedures of one block, by address and count. Those without a count were skipped.
    fn component(build: u64, procedures: &[(u64, Option<i64>)]) -> ComponentCounts {
        let procedure = |&(address, count): &(u64, Option<i64>)| {
            let (address, count) = (Address(address), count.map(Count));
            ProcedureCounts {
                address,
                skipped: count.is_none().then(|| "no room".to_owned()),
                entries: count.unwrap_or_default(),
                blocks: count
                    .map(|count| BlockCount { address, size: 4, instructions: 1, count })
                    .into_iter()
                    .collect(),
                ..ProcedureCounts::default()
            }
        };
        let procedures = procedures.iter().map(procedure).collect();
        ComponentCounts::new(Kind::Count, "program".into(), Architecture::X86_64, build, procedures)
    }

    fn block_counts(profile: &Profile) -> Vec<Vec<u64>> {
        let counts = |component: &ComponentCounts| {
            component.procedures.iter().flat_map(|procedure| &procedure.blocks).map(|block| block.count.get()).collect()
        };
        profile.components.iter().map(counts).collect()
    }

    #[test]
    fn one_build_adds_up_whatever_was_chosen_and_others_stay_apart() {
        let mut profile = Profile::default();
        profile.add(component(1, &[(0x20, Some(2)), (0x30, None), (0x40, Some(4))]));
        profile.add(component(2, &[(0x20, Some(100))]));
        profile.add(component(1, &[(0x10, Some(1)), (0x20, Some(10)), (0x30, Some(3)), (0x40, None)]));
        assert_eq!(block_counts(&profile), [vec![1, 12, 3, 4], vec![100]]);
    }

    #[test]
    fn a_difference_is_never_negative() {
        let mut profile = Profile::default();
        profile.add(component(1, &[(0x10, Some(5)), (0x20, Some(5))]));
        assert!(profile.subtract(&component(1, &[(0x10, Some(2)), (0x20, Some(9))])));
        assert!(!profile.subtract(&component(2, &[(0x10, Some(2))])));
        assert_eq!(block_counts(&profile), [[3, 0]]);
    }
}
