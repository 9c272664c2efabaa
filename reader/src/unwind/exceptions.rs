//! The language-specific data of GCC's, Clang's and Rust's personality routines.

use gimli::DwEhPe;
use gimli::constants as dw;
use regraft_ir::varint::Cursor;
use regraft_ir::{Address, ExceptionTable, Platform, Pointer, Span, Width};
use rustc_hash::FxHashSet;

use super::Record;
use super::fields::{Fields, fixed_width};
use crate::image::Image;
use crate::limits::STEP;

const MOST_TYPES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub code: Span,
    pub landing_pad: Option<Address>,
    pub action: u32,
}

pub struct ExceptionSites {
    /// Sorted and apart.
    pub sites: Vec<Site>,
    pub table: ExceptionTable,
}

/// Where the type table ends, and how its entries are written.
type Types = Option<(Address, DwEhPe)>;

impl ExceptionSites {
    pub fn read(image: &Image, record: &Record, address: Address) -> Option<Self> {
        let mut fields = Fields::new(address, image.bytes_at(address));
        let encoding = fields.encoding()?;
        let pad_base = if encoding.is_absent() { record.code.start } else { fields.pointer(encoding)??.address };
        let encoding = fields.encoding()?;
        let types = if encoding.is_absent() { None } else { Some((fields.unsigned()?, encoding)) };
        let types: Types = types.map(|(distance, encoding)| (fields.address() + distance, encoding));
        let (encoding, length) = (fields.encoding()?, fields.number()?);
        let mut listed = fields.split(length)?;
        image.work.spend(length).ok()?;

        let mut sites: Vec<Site> = Vec::new();
        while !listed.is_empty() {
            let code = Span::sized(record.code.start + listed.value(encoding)?, listed.value(encoding)?);
            let landing_pad =
                Some(listed.value(encoding)?).filter(|&offset| offset != 0).map(|offset| pad_base + offset);
            if code.end > record.code.end || code.start < sites.last().map_or(record.code.start, |last| last.code.end) {
                return None;
            }
            sites.push(Site { code, landing_pad, action: listed.number()? });
        }
        let table = read_actions(image, fields.0, types, &sites)?;
        Some(Self { sites, table })
    }
}

/// Nothing states the sizes of the remaining tables, so they are found by following every action that is used.
fn read_actions(image: &Image, actions: &[u8], types: Types, sites: &[Site]) -> Option<ExceptionTable> {
    let specifications = types.map_or(&[][..], |(end, _)| image.bytes_at(end));
    let (mut actions_size, mut specifications_size, mut type_count) = (0, 0, 0);
    let mut seen = FxHashSet::default();
    for site in sites {
        let mut next = (site.action as usize).checked_sub(1);
        while let Some(offset) = next.filter(|&offset| seen.insert(offset)) {
            image.work.spend(STEP).ok()?;
            let mut cursor = Cursor(actions.get(offset..)?);
            let filter = cursor.signed()?;
            let link = actions.len() - cursor.0.len();
            next = match cursor.signed()? {
                0 => None,
                distance => Some(link.checked_add_signed(distance as isize)?),
            };
            actions_size = actions_size.max(actions.len() - cursor.0.len());
            if filter >= 0 {
                type_count = type_count.max(filter as u64);
            } else if types.is_some() {
                let mut list = Cursor(specifications.get(!filter as usize..)?);
                while let number @ 1.. = list.unsigned()? {
                    image.work.spend(1).ok()?;
                    type_count = type_count.max(number);
                }
                specifications_size = specifications_size.max(specifications.len() - list.0.len());
            }
        }
    }
    // The copies stay in memory.
    image
        .work
        .spend(actions_size + specifications_size + size_of::<Pointer>() * type_count.min(MOST_TYPES) as usize)
        .ok()?;
    let read_type = |number: u64| {
        let (end, encoding) = types.filter(|_| type_count <= MOST_TYPES)?;
        let width = fixed_width(encoding)?;
        let address = end.offset(-((number * width.bytes()) as i64));
        if encoding.application() == dw::DW_EH_PE_absptr && image.is_position_independent {
            // Only the old entry is relocated, so a copy must go through it. Clang writes these for MinGW.
            let is_usable = image.platform == Platform::Windows && width == Width::W64 && !encoding.is_indirect();
            let is_null = image.read(address, width).filter(|_| is_usable)? == 0;
            return Some((!is_null).then_some(Pointer { address, is_indirect: true }));
        }
        Fields::new(address, image.bytes_at(address)).pointer(encoding)
    };
    Some(ExceptionTable {
        actions: actions[..actions_size].to_vec(),
        types: (1..=type_count).map(read_type).collect::<Option<_>>()?,
        specifications: specifications[..specifications_size].to_vec(),
    })
}
