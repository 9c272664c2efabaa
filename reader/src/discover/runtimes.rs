//! Language run-time systems that know their code by its address.

use memchr::memmem;
use regraft_ir::{Address, Span};

use super::{Discovery, Outline};
use crate::Cause;
use crate::image::Image;
use crate::spans::merged;

/// Go's garbage collector and its growing stacks look up every return address in tables of their own.
pub fn refuse_unsupported(image: &Image) -> Result<(), Cause> {
    const BUILD_INFORMATION: &[u8] = b"\xff Go buildinf:";
    let has_section =
        image.sections.iter().any(|(name, _)| name.ends_with(".gopclntab") || name.starts_with(".go.build"));
    // Without such sections, the build information is still 16-byte aligned in writable data.
    let has_marker = (image.sections.is_empty() || !image.format().keeps_section_names)
        && image.segments.iter().filter(|segment| segment.is_writable).any(|segment| {
            memmem::find_iter(&image.bytes[segment.file.clone()], BUILD_INFORMATION)
                .any(|offset| (segment.span.start + offset as u64).0.is_multiple_of(16))
        });
    if has_section || has_marker { Err(Cause::Runtime("a Go")) } else { Ok(()) }
}

/// Whether V8 is linked in. Its built-ins are one blob without unwind records, which it searches by return address
/// and may copy elsewhere.
pub fn has_v8(image: &Image) -> bool {
    // The name of a built-in, which V8 keeps for its profiler even when the file is stripped. It is put together here
    // so that regraft's own executable does not contain it.
    image.has_constant_text(&["InterpreterEntry", "Trampoline"].concat())
}

/// Whether a symbol names one of V8's built-ins, or the blob that holds them.
pub fn is_v8_builtin(symbol: &str) -> bool {
    symbol.starts_with("Builtins_") || symbol.starts_with("v8_Default_embedded_blob")
}

/// Whether the program was linked with `-pg`. Its profiler drops every sample and every caller outside the old code.
pub fn is_profiled(image: &Image) -> bool {
    const STARTERS: [&str; 2] = ["__monstartup", "monstartup"];
    const HOOKS: [&str; 3] = ["mcount", "_mcount", "__fentry__"];

    // The start-up file of `-pg` uses the first name. gdb has the second for a command, and no hooks.
    if image.imports_any(&STARTERS[..1]) || (image.imports_any(&STARTERS) && image.imports_any(&HOOKS)) {
        return true;
    }
    // A static program has the profiler, and its variable's name, only if it uses them. The name is put together
    // here so that regraft's own executable does not contain it.
    let is_static = image.system().has_static_programs && image.entry.is_some() && !image.is_dynamic_program;

    is_static
        && !image.exports.iter().any(|export| STARTERS.contains(&&*export.name))
        && image.has_constant_text(&["GMON_OUT", "_PREFIX"].concat())
}

/// The symbols at the two ends of code that a FIPS module hashes when it starts.
pub const HASHED_RANGES: [(&str, &str); 2] =
    [("BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"), ("FIPS_text_start", "FIPS_text_end")];

const SMALLEST_BLOB: u64 = 256 << 10;
/// Some ten times the real size. No call within the blob goes further.
const LARGEST_BLOB: u64 = 32 << 20;

/// Where V8's built-ins may be.
///
/// They fill one stretch that no unwind record describes. Since V8 may copy it elsewhere, nothing in it calls other
/// code directly. Without symbols, only the size of such a stretch tells.
pub(super) fn v8_blobs(discovery: &Discovery<'_>) -> Vec<Span> {
    let image = discovery.known.image;
    let named = image.symbols.iter().filter(|symbol| is_v8_builtin(&symbol.name));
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
    if blobs.is_empty() || (named.is_empty() && !has_v8(image)) {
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
