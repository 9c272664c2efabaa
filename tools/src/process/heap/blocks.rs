//! The blocks of a heap, and which of them holds an address.

use std::ops::Range;

/// One index entry covers at most sixteen blocks.
const GRANULE: u64 = 512;

#[derive(Clone, Copy)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    pub first_word: u64,
    /// It is on a list of free blocks that look as if they were in use.
    pub is_free: bool,
}

#[derive(Default)]
pub struct Blocks {
    /// In the order of their addresses, and apart.
    pub list: Vec<Block>,
    runs: Vec<Run>,
    /// From the lowest block to the end of the highest.
    bounds: Range<u64>,
}

/// Blocks that lie close together.
struct Run {
    addresses: Range<u64>,
    first: usize,
    /// For each granule, the first block that ends in or after it. A run of one block has none.
    index: Vec<u32>,
}

impl Blocks {
    pub fn new(mut list: Vec<Block>) -> Self {
        const WIDEST: u64 = 1 << 20;
        list.sort_by_key(|block| block.address);
        list.dedup_by(|block, before| block.address < before.address + before.size);
        let (mut runs, mut first) = (Vec::new(), 0);
        for blocks in list.chunk_by(|one, next| next.address + next.size - one.address < WIDEST) {
            let (start, mut index) = (blocks[0].address, Vec::new());
            for (number, block) in (0..).zip(blocks).filter(|_| blocks.len() > 1) {
                index.resize((block.address + block.size - start).div_ceil(GRANULE) as usize, number);
            }
            let last = blocks[blocks.len() - 1];
            runs.push(Run { addresses: start..last.address + last.size, first, index });
            first += blocks.len();
        }
        let bounds =
            runs.first().zip(runs.last()).map_or(0..0, |(first, last)| first.addresses.start..last.addresses.end);
        Self { list, runs, bounds }
    }

    #[inline]
    pub fn holding(&self, address: u64) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let run = &self.runs[self.runs.partition_point(|run| run.addresses.end <= address)];
        let granule = address.checked_sub(run.addresses.start)? / GRANULE;
        let from = run.first + run.index.get(granule as usize).map_or(0, |&number| number as usize);
        let index = from + self.list[from..].iter().position(|block| address < block.address + block.size)?;
        (self.list[index].address <= address).then_some(index)
    }

    pub fn starting_at(&self, address: u64) -> Option<usize> {
        self.holding(address).filter(|&index| self.list[index].address == address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_agrees_with_a_plain_search() {
        let (mut random, mut next) = (fastrand::Rng::with_seed(6), 4096);
        let mut length = |unit: u64| unit << [0, 0, 0, 1, 3, 8, 17][random.usize(..7)];
        let mut block = || {
            let (address, size) = (next + length(8), length(24));
            next = address + size;
            Block { address, size, first_word: 0, is_free: false }
        };
        let blocks = Blocks::new((0..500).map(|_| block()).collect());
        for block in &blocks.list {
            for address in
                [block.address - 1, block.address, block.address + block.size - 1, block.address + block.size]
            {
                let plain = blocks.list.iter().position(|it| (it.address..it.address + it.size).contains(&address));
                assert_eq!(blocks.holding(address), plain, "{address:#x}");
            }
        }
    }
}
