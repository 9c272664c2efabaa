//! The language-specific data of GCC's, Clang's and Rust's personality routines.

use gimli::DwEhPe;
use gimli::constants as dw;
use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, ExceptionTable, Pointer, Span, Width};
use rustc_hash::FxHashSet;

use super::fields::{Fields, fixed_width};
use crate::image::Image;
use crate::limits::STEP;
use crate::metadata::unwind::{Record, Site};

const MOST_TYPES: u64 = 1 << 16;
/// How many call sites are paid for together.
const SITES_AT_ONCE: usize = 64;

/// Where the type table ends, and how its entries are written.
type Types = Option<(Address, DwEhPe)>;

/// The first part of a table, which says where exceptions land.
pub struct CallSites<'a> {
    /// Sorted and apart.
    pub sites: Vec<Site>,
    actions: &'a [u8],
    types: Types,
}

struct Header<'a> {
    /// What the offsets of landing pads count from.
    pad_base: Address,
    types: Types,
    site_encoding: DwEhPe,
    sites: Fields<'a>,
    actions: Fields<'a>,
}

impl<'a> Header<'a> {
    fn read(image: &'a Image, record: &Record, address: Address) -> Option<Self> {
        let mut fields = Fields::new(address, image.bytes_at(address));
        let pad_base = read_pad_base(image, record, &mut fields)?;
        let encoding = fields.encoding()?;
        let types = if encoding.is_absent() { None } else { Some((fields.unsigned()?, encoding)) };
        let types: Types = types.map(|(distance, encoding)| (fields.address() + distance, encoding));
        let (site_encoding, length) = (fields.encoding()?, fields.number()?);
        Some(Self { pad_base, types, site_encoding, sites: fields.split(length)?, actions: fields })
    }
}

pub(super) fn read_pad_base(image: &Image, record: &Record, fields: &mut Fields<'_>) -> Option<Address> {
    let encoding = fields.encoding()?;
    if encoding.is_absent() {
        return Some(record.code.start);
    }
    let place = fields.address();
    let base = match encoding.application() {
        dw::DW_EH_PE_funcrel => record.code.start + fields.value(encoding)?,
        dw::DW_EH_PE_absptr if image.is_position_independent => fields.value(encoding).and(image.pointer_at(place))?,
        // BOLT gives 0, and then whole addresses.
        _ => fields.pointer(encoding)?.map_or(Address(0), |pointer| pointer.address),
    };
    if encoding.is_indirect() { image.pointer_at(base) } else { Some(base) }
}

impl<'a> CallSites<'a> {
    pub fn read(image: &'a Image, record: &Record, address: Address) -> Option<Self> {
        let header = Header::read(image, record, address)?;
        let (mut listed, encoding) = (header.sites, header.site_encoding);
        // LLVM gives the parts of a function one list of actions, and each part's sites are said to reach that far.
        // They really end at the next part's header, which is alike, and may be aligned.
        let first_byte = image.bytes_at(address).first();
        let is_part_at = |rest: &Fields<'_>, next: Address| {
            let (padding, after) = rest.0.split_at(rest.0.len().min((next - rest.address()) as usize));
            after.first() == first_byte
                && padding.iter().all(|&byte| byte == 0)
                && Header::read(image, record, next).is_some_and(|other| {
                    (other.actions.address(), other.types) == (header.actions.address(), header.types)
                })
        };
        let is_next_part =
            |rest: &Fields<'_>| is_part_at(rest, rest.address()) || is_part_at(rest, rest.address().align_up(4));
        let mut sites: Vec<Site> = Vec::new();
        while !listed.is_empty() && !is_next_part(&listed) {
            if sites.len() % SITES_AT_ONCE == SITES_AT_ONCE - 1 {
                image.work.spend(STEP * SITES_AT_ONCE).ok()?;
            }
            let code = Span::sized(record.code.start + listed.value(encoding)?, listed.value(encoding)?);
            let landing_pad =
                Some(listed.value(encoding)?).filter(|&offset| offset != 0).map(|offset| header.pad_base + offset);
            if code.end > record.code.end
                || code.start < sites.last().map_or(record.code.start, |last| last.code.end)
                || landing_pad.is_some_and(|pad| !record.code.contains(pad) && !image.is_code(pad))
            {
                return None;
            }
            sites.push(Site { code, landing_pad, action: listed.number()? });
        }
        Some(Self { sites, actions: header.actions.0, types: header.types })
    }

    /// The rest of the table. Nothing states the sizes of its parts, so they are found by following every action.
    pub fn actions(&self, image: &Image) -> Option<ExceptionTable> {
        let (actions, types) = (self.actions, self.types);
        let specifications = types.map_or(&[][..], |(end, _)| image.bytes_at(end));
        let (mut actions_size, mut specifications_size, mut type_count) = (0, 0, 0);
        let mut seen = FxHashSet::default();
        for site in &self.sites {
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
        let types_size = size_of::<Pointer>() * type_count.min(MOST_TYPES) as usize;
        image.work.spend(actions_size + specifications_size + types_size).ok()?;
        let read_type = |number: u64| {
            let (end, encoding) = types.filter(|_| type_count <= MOST_TYPES)?;
            let width = fixed_width(encoding)?;
            let address = end.offset(-((number * width.bytes()) as i64));
            if encoding.application() == dw::DW_EH_PE_absptr && image.is_position_independent {
                // Only the old entry is relocated, so a copy must go through it.
                let is_usable =
                    image.format().has_relocated_type_tables && width == Width::W64 && !encoding.is_indirect();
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
}
