//! Searching a snapshot's memory.

use memchr::memmem::Finder;
use regraft_injector::ProcessAddress;
use regraft_injector::reflect::Backing;

use super::Snapshot;
use crate::error::{Error, Result, ensure};

/// A place where some bytes were found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// Of their first byte.
    pub address: ProcessAddress,
    /// The mapped file's path, a word such as `[heap]`, or nothing.
    pub mapping: String,
}

impl Snapshot {
    /// Finds the first `limit` places that hold these bytes, in the order of their addresses. They may overlap.
    ///
    /// Mapped files are searched too, but not pages that the process has never used.
    pub fn scan(&self, needle: &[u8], limit: usize) -> Result<Vec<Match>> {
        ensure!(!needle.is_empty(), Invalid, "there is nothing to search for");
        let mut parts = Vec::new();
        for region in &self.state().regions {
            let (start, is_file) =
                (region.mapping.start, region.backing == Backing::File && region.mapping.protection.read);
            match is_file.then(|| self.size_in_file(region)).flatten() {
                Some(size) => parts.push(start..start + size),
                None => parts.extend_from_slice(&region.saved),
            }
        }
        let mut search = Search::new(needle, limit);
        let outcome = self.each_piece(&parts, &mut |address, piece| {
            search.feed(address, piece);
            if search.is_full() { Err(Error::invalid("enough was found")) } else { Ok(()) }
        });
        if !search.is_full() {
            outcome?;
        }
        let name = |address| self.state().region_at(address).map(|it| it.mapping.path().display().to_string());
        Ok(search.found.iter().map(|&address| Match { address, mapping: name(address).unwrap_or_default() }).collect())
    }
}

struct Search<'a> {
    finder: Finder<'a>,
    limit: usize,
    found: Vec<ProcessAddress>,
    /// The last bytes before `next`, which are too few for a match.
    tail: Vec<u8>,
    next: ProcessAddress,
}

impl<'a> Search<'a> {
    fn new(needle: &'a [u8], limit: usize) -> Self {
        Self { finder: Finder::new(needle), limit, found: Vec::new(), tail: Vec::new(), next: ProcessAddress(0) }
    }

    fn is_full(&self) -> bool {
        self.found.len() >= self.limit
    }

    fn feed(&mut self, address: ProcessAddress, piece: &[u8]) {
        let (overlap, mut seam) = (self.finder.needle().len() - 1, std::mem::take(&mut self.tail));
        if address != self.next {
            seam.clear();
        }
        let start = address.offset(-(seam.len() as i64));
        seam.extend(&piece[..piece.len().min(overlap)]);
        self.find(start, &seam);
        self.find(address, piece);
        let last = if piece.len() >= overlap { piece } else { &seam };
        (self.tail, self.next) = (last[last.len().saturating_sub(overlap)..].to_vec(), address + piece.len() as u64);
    }

    fn find(&mut self, address: ProcessAddress, bytes: &[u8]) {
        let mut from = 0;
        while let Some(offset) = self.finder.find(&bytes[from..]).filter(|_| !self.is_full()) {
            self.found.push(address + (from + offset) as u64);
            from += offset + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_matches_do_not_depend_on_how_memory_is_cut_into_pieces() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let [memory, needle] =
                [200, random.usize(1..7)].map(|size| (0..size).map(|_| random.u8(..2)).collect::<Vec<_>>());
            let (mut search, mut offset) = (Search::new(&needle, usize::MAX), 0);
            for piece in memory.chunks(random.usize(1..12)) {
                search.feed(ProcessAddress(offset), piece);
                offset += piece.len() as u64;
            }
            let places = (0..).zip(memory.windows(needle.len())).filter(|(_, bytes)| *bytes == needle);
            assert_eq!(search.found, places.map(|(place, _)| ProcessAddress(place)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn no_match_spans_a_gap() {
        let mut search = Search::new(b"ab", 9);
        search.feed(ProcessAddress(0), b"xa");
        search.feed(ProcessAddress(3), b"bab");
        assert_eq!(search.found, [ProcessAddress(4)]);
    }
}
