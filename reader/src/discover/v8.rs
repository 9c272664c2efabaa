//! Where V8's built-ins may be.
//!
//! They fill one stretch that no unwind record describes. Since V8 may copy it elsewhere, nothing in it calls other
//! code directly. Without symbols, only the size of such a stretch tells.

use regraft_ir::{Address, Span};

use super::{Discovery, Outline};
use crate::discover::runtimes;
use crate::spans::merged;

const SMALLEST_BLOB: u64 = 256 << 10;
/// Some ten times the real size. No call within the blob goes further.
const LARGEST_BLOB: u64 = 32 << 20;

pub fn blobs(discovery: &Discovery<'_>) -> Vec<Span> {
    let image = discovery.known.image;
    let named = image.symbols.iter().filter(|symbol| runtimes::is_v8_builtin(&symbol.name));
    let named = merged(named.map(|symbol| Span::sized(symbol.span.start, 1)).collect());
    let is_named = |gap: Span| {
        named.get(named.partition_point(|name| name.start < gap.start)).is_some_and(|name| name.start < gap.end)
    };
    let mut blobs = Vec::new();
    for &code in &image.code {
        let records = &image.unwind.records;
        let records = records[records.partition_point(|record| record.code.end <= code.start)..].iter();
        blobs.extend(gaps(code, records.map(|record| record.code)).filter(|&gap| is_named(gap) || is_large(gap)));
    }
    if blobs.is_empty() || (named.is_empty() && !runtimes::has_v8(image)) {
        return Vec::new();
    }
    // Chromium has hardly any unwind records.
    let split = |gap: Span| {
        let first = discovery.known.limits.partition_point(|limit| limit.start < gap.start);
        let outlines = discovery.outlines[first..].iter().flatten().take_while(move |it| it.span.start < gap.end);
        gaps(gap, outlines.filter(|outline| calls_out(discovery, outline)).map(|outline| outline.span))
    };
    blobs.into_iter().flat_map(split).filter(|&gap| is_named(gap) || is_large(gap)).collect()
}

fn is_large(gap: Span) -> bool {
    gap.size() >= SMALLEST_BLOB
}

/// The parts of `whole` around some spans, which are sorted.
fn gaps(whole: Span, spans: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    let spans = spans.take_while(move |span| span.start < whole.end).chain([Span::new(whole.end, whole.end)]);
    spans.scan(whole.start, |start, span| {
        let gap = Span::new(*start, span.start.max(*start));
        *start = span.end.max(*start);
        Some(gap)
    })
}

/// Whether a procedure calls what no built-in could.
fn calls_out(discovery: &Discovery<'_>, outline: &Outline) -> bool {
    let known = &discovery.known;
    let is_far = |to: Address| to.0.abs_diff(outline.entry.0) > LARGEST_BLOB && known.is_entry(to);
    !outline.may_be_junk
        && outline.calls.iter().any(|&(to, _)| known.image.import_with_stub(to).is_some() || is_far(to))
}
