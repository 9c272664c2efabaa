//! Sets of spans: joining them, and finding an address among many in nearly constant time.

use regraft_ir::{Address, Span};

/// Sorts spans, and joins those that touch.
pub fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// Spans that are sorted by their starts.
#[derive(Default)]
pub struct SpanIndex {
    spans: Vec<Span>,
    /// For each stretch of `1 << shift` bytes from the first start on, how many spans start before it.
    before: Vec<u32>,
    shift: u32,
}

impl SpanIndex {
    pub fn new(spans: Vec<Span>) -> Self {
        let Some((first, last)) = spans.first().zip(spans.last()) else { return Self::default() };
        let shift = ((last.start - first.start) / spans.len() as u64).max(1).ilog2();
        let mut before = Vec::new();
        for (span, index) in spans.iter().zip(0..) {
            before.resize(((span.start - first.start) >> shift) as usize + 1, index);
        }
        Self { spans, before, shift }
    }

    /// How many start at or before `address`.
    #[inline]
    pub fn count_up_to(&self, address: Address) -> usize {
        let Some(first) = self.spans.first().filter(|first| first.start <= address) else { return 0 };
        let stretch = ((address - first.start) >> self.shift) as usize;
        let before = |stretch: usize| self.before.get(stretch).map_or(self.spans.len(), |&count| count as usize);
        let (low, high) = (before(stretch), before(stretch.saturating_add(1)));
        low + self.spans[low..high].partition_point(|span| span.start <= address)
    }

    /// The last one that starts at or before `address`, if it holds it.
    #[inline]
    pub fn find(&self, address: Address) -> Option<usize> {
        self.count_up_to(address).checked_sub(1).filter(|&index| self.spans[index].contains(address))
    }
}

impl std::ops::Deref for SpanIndex {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        &self.spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_binary_search_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 0..60 {
            let highest = random.choice([20, 5000, u64::MAX]).unwrap();
            let mut starts = Vec::from_iter((0..count).map(|_| random.u64(..=highest)));
            starts.sort_unstable();
            let spans = Vec::from_iter(starts.iter().map(|&start| Span::sized(Address(start), 3)));
            let index = SpanIndex::new(spans.clone());
            let near = starts.iter().flat_map(|&start| (-1..5).map(move |distance| Address(start).offset(distance)));
            for address in near.chain([Address(0), Address(u64::MAX)]) {
                assert_eq!(index.find(address), Span::search(&spans, address, |&span| span));
            }
        }
    }
}
