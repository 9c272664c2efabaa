//! `.eh_frame` and the exception tables that it points to. One parser and one interpreter of call frame information
//! serve both rewriting and stack walks.
//!
//! gimli supplies the constants and reads expressions. Its own parser and interpreter do not suffice: they reject
//! AArch64's `B` and `G` augmentations, and an offset rule that follows an expression, both of which unwinders accept.
//! Nor do they say where relative fields are, which a writer must know to copy the table.

pub mod entries;
mod exceptions;
pub mod fields;
mod frames;
pub mod rules;
mod table;

use regraft_ir::{Address, Obstacle, Row, Span};

pub use exceptions::CallSites;
pub use table::read;

use super::frames::Frames;
use super::unwind::{LandingPads, Problem, Record, UnwindFormat};
use crate::discover::{Outline, record_for};
use crate::image::Image;
use entries::Cie;
use fields::Fields;
use rules::{Expressions, Program};

#[derive(Default)]
pub struct EhFrame {
    /// Sorted by address.
    cies: Vec<Cie>,
}

impl EhFrame {
    fn cie(&self, record: &Record) -> &Cie {
        &self.cies[record.cie as usize]
    }

    /// Visits each row with the address from which it holds. An error says why the rules would be wrong once moved.
    fn for_each_row(
        &self,
        image: &Image,
        record: &Record,
        visit: &mut dyn FnMut(Address, &Row),
    ) -> Result<Expressions, Problem> {
        let (cie, architecture) = (self.cie(record), image.architecture);
        if cie.return_column != architecture.return_address_column().0.into() {
            return Err("an unusual return address column");
        }
        let spans = [cie.instructions, record.instructions];
        image.work.spend((spans[0].size() + spans[1].size()) as usize).map_err(|_| rules::DAMAGED)?;
        let instructions = spans.map(|span| Fields::within(span, image.bytes_at(span.start)));
        Program { architecture, cie, start: record.code.start, instructions }.movable_rows(visit)
    }
}

impl UnwindFormat for EhFrame {
    fn landing_pads(&self, image: &Image, span: Span) -> LandingPads {
        let mut pads = LandingPads::default();
        let Some(record) = record_for(image, span.start) else { return pads };
        if self.cie(record).is_signal_frame {
            return LandingPads { obstacle: Some(Obstacle::SignalReturn), ..pads };
        }
        pads.obstacle = self.for_each_row(image, record, &mut |_, _| {}).err().map(Obstacle::Unwind);
        let Some(address) = record.exceptions else { return pads };
        let table = CallSites::read(image, record, address);
        if table.as_ref().is_none_or(|table| table.actions(image).is_none()) {
            pads.obstacle.get_or_insert(Obstacle::Unwind("its exception table cannot be read"));
        }
        LandingPads { are_unknown: table.is_none(), sites: table.map(|table| table.sites).unwrap_or_default(), ..pads }
    }

    fn may_land_outside(&self, image: &Image, span: Span) -> bool {
        let table = record_for(image, span.start).and_then(|it| Some(CallSites::read(image, it, it.exceptions?)));
        table.is_some_and(|table| {
            table.is_none_or(|it| it.sites.iter().filter_map(|site| site.landing_pad).any(|pad| !span.contains(pad)))
        })
    }

    fn landing_pad_base(&self, image: &Image, record: &Record) -> Option<Address> {
        let address = record.exceptions?;
        exceptions::read_pad_base(image, record, &mut Fields::new(address, image.bytes_at(address)))
    }

    fn has_finally(&self, _: &Image, _: Span) -> bool {
        false
    }

    fn row_at(&self, image: &Image, record: &Record, address: Address) -> Option<Row> {
        let mut found = None;
        _ = self.for_each_row(image, record, &mut |start, row| {
            if start <= address {
                found = Some(row.clone());
            }
        });
        found
    }

    fn frames(&self, image: &Image, outline: &Outline) -> Frames {
        frames::of(self, image, outline).unwrap_or_else(|| Frames::undescribed(outline.span.start))
    }

    /// The GNU linkers give all stubs one rule, which tells them apart by their addresses.
    fn describes_stubs(&self, image: &Image, record: &Record) -> bool {
        self.for_each_row(image, record, &mut |_, _| {}) == Err(rules::DEPENDS_ON_ADDRESS)
    }
}
