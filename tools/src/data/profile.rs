//! The counts of procedures and blocks, and their sums and differences over several files.

use regraft_ir::{Address, Architecture, Span};

use crate::count::description::{Description, Record};
use crate::selection::Choosable;

/// Stays signed through sums, since an unfinished run can leave a derived count just below zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count(i64);

impl Count {
    pub fn get(self) -> u64 {
        self.0.max(0) as u64
    }

    fn add(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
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
pub struct ProcedureCounts {
    pub symbol: Option<Box<str>>,
    pub aliases: Vec<Box<str>>,
    pub address: Address,
    pub skipped: Option<String>,
    pub entries: Count,
    pub blocks: Vec<BlockCount>,
}

#[derive(Debug)]
pub struct ComponentCounts {
    pub path: String,
    pub architecture: Architecture,
    pub build: u64,
    pub lost_threads: Count,
    /// In address order.
    pub procedures: Vec<ProcedureCounts>,
}

/// One component for each build.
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
    fn derive(record: Record, counters: &mut impl Iterator<Item = i64>) -> Option<Self> {
        let Record { symbol, aliases, address, network } = record;
        let mut this = Self { symbol, aliases, address, skipped: None, entries: Count(0), blocks: Vec::new() };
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
            }
        }
        Some(this)
    }

    pub fn instructions_run(&self) -> u128 {
        self.blocks.iter().map(BlockCount::instructions_run).sum()
    }

    /// One build can be cut into different blocks, when only one rewrite had its debug file.
    fn has_blocks_of(&self, other: &Self) -> bool {
        let place = |block: &BlockCount| (block.address, block.size);
        self.blocks.iter().map(place).eq(other.blocks.iter().map(place))
    }

    fn combine(&mut self, other: &Self, operation: fn(&mut Count, Count)) {
        operation(&mut self.entries, other.entries);
        self.blocks.iter_mut().zip(&other.blocks).for_each(|(ours, theirs)| operation(&mut ours.count, theirs.count));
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
        let Description { path, architecture, build, procedures } = description;
        let counters = &mut counters.iter().copied();
        let mut procedures: Vec<_> =
            procedures.into_iter().map(|record| ProcedureCounts::derive(record, counters)).collect::<Option<_>>()?;
        procedures.sort_by_key(|procedure| procedure.address);
        Some(Self { path, architecture, build, lost_threads: Count(lost_threads), procedures })
    }

    fn procedures_at(&mut self, address: Address) -> impl Iterator<Item = &mut ProcedureCounts> {
        let first = self.procedures.partition_point(|procedure| procedure.address < address);
        self.procedures[first..].iter_mut().take_while(move |procedure| procedure.address == address)
    }

    fn add(&mut self, other: Self) {
        self.lost_threads.add(other.lost_threads);
        let mut new = Vec::new();
        for theirs in other.procedures {
            let is_same = |ours: &ProcedureCounts| {
                ours.skipped.is_some() || theirs.skipped.is_some() || ours.has_blocks_of(&theirs)
            };
            let same = self.procedures_at(theirs.address).find(|ours| is_same(ours));
            match same {
                Some(ours) if ours.skipped.is_some() => *ours = theirs,
                Some(ours) => ours.combine(&theirs, Count::add),
                None => new.push(theirs),
            }
        }
        self.procedures.extend(new);
        self.procedures.sort_by_key(|procedure| procedure.address);
    }
}

impl Profile {
    pub fn add(&mut self, counts: ComponentCounts) {
        match self.components.iter_mut().find(|ours| ours.build == counts.build) {
            Some(ours) => ours.add(counts),
            None => self.components.push(counts),
        }
    }

    /// Takes counts away, and says whether they are of a build that is here.
    pub fn subtract(&mut self, counts: &ComponentCounts) -> bool {
        let Some(component) = self.components.iter_mut().find(|ours| ours.build == counts.build) else { return false };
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
                symbol: None,
                aliases: Vec::new(),
                address,
                skipped: count.is_none().then(|| "no room".to_owned()),
                entries: count.unwrap_or_default(),
                blocks: count
                    .map(|count| BlockCount { address, size: 4, instructions: 1, count })
                    .into_iter()
                    .collect(),
            }
        };
        let (architecture, procedures) = (Architecture::X86_64, procedures.iter().map(procedure).collect());
        ComponentCounts { path: "program".into(), architecture, build, lost_threads: Count(0), procedures }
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
