//! How often a component's procedures and blocks ran, with their source lines.
//!
//! [`count_blocks`](crate::Program::count_blocks) records a [`Profile`]. A tool that measures in another way can
//! [make one](Profile::new) from its results, to add it to others or take it from them.
//!
//! ```no_run
//! for profile in regraft::Results::open("regraft.data")?.into_profiles() {
//!     let hottest = profile.procedures.iter().max_by_key(|procedure| procedure.instructions_run());
//!     println!("{}: {:?}", profile.path, hottest.map(|procedure| procedure.name()));
//! }
//! # Ok::<(), regraft::Error>(())
//! ```

pub use super::lines::{BlockFunction, BlockLines, Function, LineRun};

use std::borrow::Cow;
use std::iter::zip;
use std::ops::Range;

use regraft_ir::{Address, Architecture};

use super::framing::Heading;
use super::results::ComponentResults;
use crate::text::names::procedure_name;

/// How often something ran. An unfinished run can leave a derived count just below zero, so a count keeps its sign
/// through sums, and loses it only when it is [read](Self::get).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count(pub(super) i64);

/// What one build of a component ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The file that the component was read from.
    pub path: String,
    pub(crate) architecture: Architecture,
    /// Its [`file_hash`](crate::Component::file_hash).
    pub file_hash: u64,
    /// Its [`span`](crate::Component::span), or an empty range if that was not recorded.
    pub span: Range<Address>,
    /// Whether it says only what ran, so that every count is 0 or 1.
    pub is_coverage: bool,
    /// The source lines of its blocks, if they are known.
    pub lines: BlockLines,
    /// How many threads could not get counters.
    pub lost_threads: Count,
    /// How many events were lost for lack of room.
    pub dropped_events: u64,
    /// The procedures that were chosen, in address order.
    pub procedures: Vec<ProcedureProfile>,
}

/// A procedure's part of a [`Profile`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcedureProfile {
    /// Its symbol as the file spells it, if it has one.
    pub symbol: Option<Box<str>>,
    /// Its other symbols.
    pub aliases: Vec<Box<str>>,
    /// Its address in the original file.
    pub address: Address,
    /// Why it was left alone, if it was. Then it has no counts.
    pub skipped: Option<String>,
    /// How often it was called or jumped to.
    pub entries: Count,
    /// Its blocks, in address order.
    pub blocks: Vec<BlockProfile>,
    /// The conditional branches whose two ways were recorded.
    pub branches: Vec<BranchProfile>,
}

/// A block's part of a [`Profile`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockProfile {
    /// Its address in the original file.
    pub address: Address,
    /// How many bytes it took there.
    pub size: u32,
    /// How many instructions it has, or 0 if that was not recorded.
    pub instructions: u32,
    /// How often it ran.
    pub count: Count,
}

/// Which ways a conditional branch went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BranchProfile {
    /// The address of the block that it ends.
    pub block: Address,
    /// How often it was not taken, and how often it was.
    pub ways: [Count; 2],
}

impl From<u64> for Count {
    fn from(count: u64) -> Self {
        Self(count.try_into().unwrap_or(i64::MAX))
    }
}

impl Count {
    /// Its value, which is never negative.
    #[inline]
    pub fn get(self) -> u64 {
        self.0.max(0) as u64
    }

    pub(super) fn add(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }

    fn unite(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }

    fn subtract(&mut self, other: Self) {
        self.0 = self.0.saturating_sub(other.0.max(0));
    }
}

impl BlockProfile {
    /// Its count times its number of instructions.
    #[inline]
    pub fn instructions_run(&self) -> u128 {
        u128::from(self.count.get()) * u128::from(self.instructions)
    }
}

impl ProcedureProfile {
    /// It has no aliases or counts.
    pub(crate) fn of(procedure: &regraft_ir::Procedure) -> Self {
        let skipped = procedure.obstacle.as_ref().map(ToString::to_string);
        Self { symbol: procedure.symbol.clone(), address: procedure.address, skipped, ..Self::default() }
    }

    /// Its demangled name, or `sub_` and its address if it has no symbol.
    pub fn name(&self) -> Cow<'_, str> {
        procedure_name(self.symbol.as_deref(), self.address)
    }

    /// How many instructions its blocks ran.
    pub fn instructions_run(&self) -> u128 {
        self.blocks.iter().map(BlockProfile::instructions_run).sum()
    }

    /// The count of the block that starts at an address.
    pub fn count_at(&self, address: Address) -> Option<u64> {
        let index = self.blocks.binary_search_by_key(&address, |block| block.address).ok()?;
        Some(self.blocks[index].count.get())
    }

    /// One build can be cut into different blocks, when only one rewrite had its debug file.
    fn has_blocks_of(&self, other: &Self) -> bool {
        let place = |block: &BlockProfile| (block.address, block.size);
        self.blocks.iter().map(place).eq(other.blocks.iter().map(place))
    }

    fn combine(&mut self, other: &Self, operation: fn(&mut Count, Count)) {
        operation(&mut self.entries, other.entries);
        zip(&mut self.blocks, &other.blocks).for_each(|(ours, theirs)| operation(&mut ours.count, theirs.count));
        // Only a rewrite that had source lines knows branches.
        if self.branches.len() != other.branches.len() {
            self.branches.clear();
        }
        for (ours, theirs) in zip(&mut self.branches, &other.branches) {
            zip(&mut ours.ways, theirs.ways).for_each(|(ours, theirs)| operation(ours, theirs));
        }
    }
}

impl Profile {
    /// A profile of the component that some results are of, with no span or lines yet. `None` if the blocks add up to
    /// 4 GiB, as only damaged data can.
    pub fn new(results: &ComponentResults, procedures: Vec<ProcedureProfile>) -> Option<Self> {
        let profile = Self::of(results.heading(), procedures)?;
        Some(Self { dropped_events: results.dropped_events(), ..profile })
    }

    pub(super) fn of(heading: &Heading, mut procedures: Vec<ProcedureProfile>) -> Option<Self> {
        let (path, architecture, file_hash) = (heading.path.clone(), heading.architecture, heading.build);
        procedures.sort_by_cached_key(|procedure| procedure.address.0);
        let (span, is_coverage, lines, lost_threads, dropped_events) = Default::default();
        let this =
            Self { path, architecture, file_hash, span, is_coverage, lines, lost_threads, dropped_events, procedures };
        (this.blocks().map(|block| u64::from(block.size)).sum::<u64>() < 1 << 32).then_some(this)
    }

    /// The blocks of all its procedures.
    pub fn blocks(&self) -> impl Iterator<Item = &BlockProfile> {
        self.procedures.iter().flat_map(|procedure| &procedure.blocks)
    }

    /// The procedure that starts at an address, if it was not skipped.
    pub fn procedure_at(&self, address: Address) -> Option<&ProcedureProfile> {
        let first = self.procedures.partition_point(|procedure| procedure.address < address);
        self.procedures.get(first).filter(|procedure| procedure.address == address && procedure.skipped.is_none())
    }

    /// Says how many procedures were skipped and why: an indented line for each kind of reason, fit for a terminal.
    pub fn skipped_summary(&self) -> Vec<String> {
        super::skipped::lines(&self.procedures)
    }

    fn procedures_at(&mut self, address: Address) -> impl Iterator<Item = &mut ProcedureProfile> {
        let first = self.procedures.partition_point(|procedure| procedure.address < address);
        self.procedures[first..].iter_mut().take_while(move |procedure| procedure.address == address)
    }

    /// Whether both list the same procedures and blocks.
    pub(super) fn has_code_of(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&ProcedureProfile, &ProcedureProfile)| {
            (a.address, &a.symbol, &a.skipped) == (b.address, &b.symbol, &b.skipped) && a.has_blocks_of(b)
        };
        self.procedures.len() == other.procedures.len() && zip(&self.procedures, &other.procedures).all(is_same)
    }

    /// Adds another profile of the same build, which may have other procedures chosen. Coverage stays 0 or 1.
    pub fn merge(&mut self, other: Self) {
        self.lost_threads.add(other.lost_threads);
        self.dropped_events = self.dropped_events.saturating_add(other.dropped_events);
        self.lines.merge(other.lines);
        let add = if self.is_coverage { Count::unite } else { Count::add };
        let mut new = Vec::new();
        for theirs in other.procedures {
            let is_same = |ours: &ProcedureProfile| {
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
        self.procedures.sort_by_cached_key(|procedure| procedure.address.0);
    }

    /// Takes away the counts of another profile of the same build.
    pub fn subtract(&mut self, other: &Self) {
        for theirs in &other.procedures {
            if let Some(ours) = self.procedures_at(theirs.address).find(|ours| ours.has_blocks_of(theirs)) {
                ours.combine(theirs, Count::subtract);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Procedures of one block, by address and count. Those without a count were skipped.
    fn profile(procedures: &[(u64, Option<i64>)]) -> Profile {
        let procedure = |&(address, count): &(u64, Option<i64>)| {
            let (address, count) = (Address(address), count.map(Count));
            ProcedureProfile {
                address,
                skipped: count.is_none().then(|| "no room".to_owned()),
                entries: count.unwrap_or_default(),
                blocks: count
                    .map(|count| BlockProfile { address, size: 4, instructions: 1, count })
                    .into_iter()
                    .collect(),
                ..ProcedureProfile::default()
            }
        };
        let procedures = procedures.iter().map(procedure).collect();
        let component = regraft_ir::Component::new("program".into(), Architecture::X86_64);
        Profile::of(&Heading::of(&component, "count", 1), procedures).unwrap()
    }

    fn block_counts(profile: &Profile) -> Vec<u64> {
        profile.blocks().map(|block| block.count.get()).collect()
    }

    #[test]
    fn one_build_adds_up_whatever_was_chosen() {
        let mut sum = profile(&[(0x20, Some(2)), (0x30, None), (0x40, Some(4))]);
        sum.merge(profile(&[(0x10, Some(1)), (0x20, Some(10)), (0x30, Some(3)), (0x40, None)]));
        assert_eq!(block_counts(&sum), [1, 12, 3, 4]);
    }

    #[test]
    fn a_difference_is_never_negative() {
        let mut rest = profile(&[(0x10, Some(5)), (0x20, Some(5))]);
        rest.subtract(&profile(&[(0x10, Some(2)), (0x20, Some(9))]));
        assert_eq!(block_counts(&rest), [3, 0]);
    }
}
