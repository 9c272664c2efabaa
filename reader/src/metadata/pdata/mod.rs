//! `.pdata`, and the unwind information and exception tables that it points to.
//!
//! A function may have several *parts*, each with an entry of its own that is chained to the first. Parts that touch
//! are one procedure. One that lies apart is a procedure of its own, as the cold parts of ELF functions are.

mod codes;
mod compact;
mod epilogue;
mod frames;
mod handlers;
mod tables;

use regraft_ir::{Address, BlockId, Id, Obstacle, Row, Span};
use rustc_hash::FxHashMap;

use self::codes::Information;
use self::handlers::Kind;
use self::tables::{Handling, Tables};
use super::unwind::{Frames, LandingPads, Problem, Record, UnwindFormat};
use crate::discover::Outline;
use crate::image::{Image, Symbol, SymbolKind, sort_symbols};
use crate::limits::Budget;
use crate::{Cause, parallel};

struct Part {
    code: Span,
    information: Address,
    /// Where its function's first part starts.
    function: Address,
    /// That part's handler, and the handler's data.
    handler: Option<(Address, Address)>,
}

pub struct Pdata {
    /// Sorted and apart.
    parts: Vec<Part>,
    /// By handler. One that is missing is unknown.
    kinds: FxHashMap<Address, Kind>,
    /// Sorted.
    long_jump_returns: Vec<Address>,
}

pub fn add(image: &mut Image, directory: Span, long_jump_returns: Vec<Address>, names: &Budget) -> Result<(), Cause> {
    let parts = parts(image, directory)?;
    let unwinding = Pdata { kinds: handlers::identify(image, &parts), parts, long_jump_returns };

    let (mut records, mut cold_parts) = (Vec::new(), Vec::new());
    let continues = |before: &Part, part: &Part| before.code.end == part.code.start && before.function == part.function;
    for parts in unwinding.parts.chunk_by(continues) {
        let (first, code) = (&parts[0], Span::new(parts[0].code.start, parts[parts.len() - 1].code.end));
        records.push(Record { code, exceptions: first.handler.map(|(_, data)| data), ..Record::default() });
        if let Some(symbol) = (first.function != code.start).then(|| name_cold_part(image, first)).flatten() {
            names.spend(symbol.name.len())?;
            cold_parts.push(symbol);
        }
    }
    let called = parallel::gather(records.len(), &|index, called| {
        if records[index].exceptions.is_some()
            && let Ok(Some(handling)) = unwinding.handling(image, records[index].code, &mut |_| BlockId::new(0))
        {
            called.extend(handling.called);
        }
    });

    image.called_by_loader.extend(called);
    image.called_by_loader.extend(unwinding.parts.iter().filter_map(|part| Some(part.handler?.0)));
    if !cold_parts.is_empty() {
        image.symbols.extend(cold_parts);
        sort_symbols(&mut image.symbols);
    }
    (image.unwind.records, image.unwind.format) = (records, Box::new(unwinding));
    Ok(())
}

fn parts(image: &Image, directory: Span) -> Result<Vec<Part>, Cause> {
    let table = image.bytes_at(directory.start).get(..directory.size() as usize);
    let table = table.ok_or(Cause::damaged("its unwind table (.pdata) lies outside the file", directory.start))?;
    let part = |entry: &[u8; 12]| {
        let (code, information) = codes::entry(entry);
        let (function, handler) = match Information::chain(image, code.start, information) {
            Ok(chain) => chain.last().map(|first| (first.start, first.handler))?,
            Err(_) => (code.start, None),
        };
        (!code.is_empty() && image.is_code(code.start)).then_some(Part { code, information, function, handler })
    };
    let entries = table.as_chunks().0;
    let parts = parallel::gather(entries.len(), &|index, parts| parts.extend(part(&entries[index])));
    if let Some([_, part]) = parts.array_windows().find(|[before, after]| before.code.end > after.code.start) {
        let problem = "the entries of its unwind table (.pdata) overlap or are out of order";
        return Err(Cause::damaged(problem, part.code.start));
    }
    Ok(parts)
}

fn name_cold_part(image: &Image, part: &Part) -> Option<Symbol> {
    let function = image.symbols_at(part.function).next()?;
    let (name, span) = (format!("{}.cold", function.name).into(), Span::sized(part.code.start, 0));
    Some(Symbol { name, span, kind: SymbolKind::Untyped, is_local: true })
}

impl Pdata {
    fn parts_in(&self, span: Span) -> &[Part] {
        let parts = &self.parts[self.parts.partition_point(|part| part.code.end <= span.start)..];
        &parts[..parts.partition_point(|part| part.code.start < span.end)]
    }

    /// The places in a procedure where its handler may resume it.
    fn resumptions(&self, image: &Image, span: Span) -> Result<LandingPads, Problem> {
        for part in self.parts_in(span) {
            codes::for_each_row(image, part, |_, _| {})?;
        }
        let mut pads = Vec::new();
        let handling = self.handling(image, span, &mut |pad| {
            pads.push(pad);
            BlockId::new(0)
        })?;
        pads.extend(handling.iter().flat_map(|handling| &handling.sites).filter_map(|site| site.landing_pad));
        let is_inside = pads.iter().all(|&pad| span.contains(pad));
        let has_finally = handling.is_some_and(|handling| handling.has_finally);
        is_inside
            .then_some(LandingPads { entries: pads, has_finally, ..LandingPads::default() })
            .ok_or("a landing pad is in another procedure")
    }

    /// `block_at` is asked for each landing pad that the handler's data names.
    fn handling(
        &self,
        image: &Image,
        span: Span,
        block_at: &mut dyn FnMut(Address) -> BlockId,
    ) -> Result<Option<Handling>, Problem> {
        let parts = self.parts_in(span);
        let Some(first) = parts.iter().position(|part| part.handler.is_some()) else { return Ok(None) };
        let parts = &parts[first..][..parts[first..].iter().take_while(|part| part.handler.is_some()).count()];
        let Some((handler, data)) = parts[0].handler else { return Ok(None) };
        let kind = *self.kinds.get(&handler).ok_or("its exception handler is unknown")?;
        Tables::new(image, parts, block_at).read(kind, data).map(Some).ok_or("its exception table cannot be moved")
    }
}

impl UnwindFormat for Pdata {
    fn landing_pads(&self, image: &Image, span: Span) -> LandingPads {
        let refused = |problem| LandingPads { obstacle: Some(Obstacle::Unwind(problem)), ..LandingPads::default() };
        self.resumptions(image, span).unwrap_or_else(refused)
    }

    fn may_land_outside(&self, image: &Image, span: Span) -> bool {
        self.resumptions(image, span).is_err()
    }

    /// The rules of an epilogue are in its instructions, and not in the table.
    fn row_at(&self, _: &Image, _: &Record, _: Address) -> Option<Row> {
        None
    }

    fn frames(&self, image: &Image, outline: &Outline) -> Frames {
        self.frames_of(image, outline)
    }

    fn describes_stubs(&self, _: &Image, _: &Record) -> bool {
        false
    }
}
