//! What a `.results` file says about itself, so that a report needs no binary. `docs/formats.md` has the layout.

use regraft_ir::Address;
use regraft_ir::stored::varint::{Cursor, Put};

use crate::store::framing::{self, DescriptionError, Heading, list, seal};
use crate::store::profile::ProcedureProfile;

const VERSION: u64 = 1;
const HAS_ADDRESS: u64 = 4;
const HAS_DESTINATION: u64 = 8;
/// No slot is larger, in bytes.
const LARGEST: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    Counter,
    Flag,
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteRecord {
    pub kind: SiteKind,
    /// Its place among the sites of its kind.
    pub number: u32,
    pub procedure: u32,
    pub address: Option<Address>,
    pub destination: Option<Address>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct StaticRecord {
    pub name: String,
    /// In bytes from the first counter.
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Description {
    pub heading: Heading,
    /// They have no counts.
    pub procedures: Vec<ProcedureProfile>,
    pub sites: Vec<SiteRecord>,
    pub statics: Vec<StaticRecord>,
    pub note: Vec<u8>,
}

impl Description {
    pub fn sites_of(&self, kind: SiteKind) -> usize {
        self.sites.iter().filter(|site| site.kind == kind).count()
    }

    /// How many words of a slot the counters, the flags after them, and the statics take.
    pub fn words(&self) -> u64 {
        let sites = 8 * self.sites_of(SiteKind::Counter) + self.sites_of(SiteKind::Flag);
        self.statics.iter().map(|it| it.offset + it.size).fold(sites as u64, u64::max).div_ceil(8)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.heading.encode(VERSION);
        bytes.put_unsigned(self.procedures.len() as u64);
        for procedure in &self.procedures {
            bytes.put_bytes(procedure.symbol.as_deref().unwrap_or_default().as_bytes());
            bytes.put_unsigned(procedure.address.0);
            bytes.put_bytes(procedure.skipped.as_deref().unwrap_or_default().as_bytes());
        }
        bytes.put_unsigned(self.sites.len() as u64);
        let (mut procedure, mut address) = (0, Address(0));
        for site in &self.sites {
            let has = |address: Option<Address>, bit| address.map_or(0, |_| bit);
            let flags = has(site.address, HAS_ADDRESS) | has(site.destination, HAS_DESTINATION);
            bytes.put_unsigned(site.kind as u64 | flags);
            bytes.put_signed(i64::from(site.procedure) - std::mem::replace(&mut procedure, site.procedure.into()));
            for next in site.address.into_iter().chain(site.destination) {
                bytes.put_signed(next.relative_to(std::mem::replace(&mut address, next)));
            }
        }
        bytes.put_unsigned(self.statics.len() as u64);
        for record in &self.statics {
            bytes.put_bytes(record.name.as_bytes());
            bytes.put_unsigned(record.offset);
            bytes.put_unsigned(record.size);
        }
        bytes.put_bytes(&self.note);
        seal(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DescriptionError> {
        framing::decode(bytes, VERSION, Self::decode_rest)
    }

    fn decode_rest<'a>(heading: Heading, _version: u64, cursor: &mut Cursor<'a>) -> Option<Self> {
        let optional = |text: &'a str| Some(text).filter(|text| !text.is_empty());
        let procedures = list(cursor, |cursor| {
            let (symbol, address) = (optional(cursor.text()?).map(Box::from), Address(cursor.unsigned()?));
            let skipped = optional(cursor.text()?).map(str::to_owned);
            Some(ProcedureProfile { symbol, address, skipped, ..ProcedureProfile::default() })
        })?;
        let (mut procedure, mut last, mut totals) = (0u32, Address(0), [0; 2]);
        let sites = list(cursor, |cursor| {
            let head = cursor.unsigned()?;
            let kind = *[SiteKind::Counter, SiteKind::Flag, SiteKind::Call].get(head as usize & 3)?;
            let number = totals.get_mut(kind as usize).map_or(0, |total| std::mem::replace(total, *total + 1));
            procedure = procedure.checked_add_signed(cursor.signed()?.try_into().ok()?)?;
            procedures.get(procedure as usize)?;
            let mut address = |bit: u64| {
                if head & bit != 0 {
                    last = last.offset(cursor.signed()?);
                }
                Some((head & bit != 0).then_some(last))
            };
            let (address, destination) = (address(HAS_ADDRESS)?, address(HAS_DESTINATION)?);
            Some(SiteRecord { kind, number, procedure, address, destination })
        })?;
        let statics = list(cursor, |cursor| {
            let (name, offset, size) = (cursor.text()?.to_owned(), cursor.unsigned()?, cursor.unsigned()?);
            (offset.max(size) < LARGEST).then_some(StaticRecord { name, offset, size })
        })?;
        Some(Self { heading, procedures, sites, statics, note: cursor.bytes()?.to_vec() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Description {
        let site = |kind, number, address: u64| SiteRecord {
            kind,
            number,
            procedure: 0,
            address: (address != 0).then_some(Address(address)),
            destination: (kind == SiteKind::Flag).then_some(Address(8)),
        };
        Description {
            heading: Heading {
                tool: "tool".into(),
                path: "/bin/sh".into(),
                architecture: regraft_ir::Architecture::Aarch64,
                build: 7,
            },
            procedures: vec![ProcedureProfile {
                address: Address(64),
                skipped: Some("why".into()),
                ..Default::default()
            }],
            sites: vec![site(SiteKind::Counter, 0, 64), site(SiteKind::Flag, 0, 0), site(SiteKind::Counter, 1, 32)],
            statics: vec![StaticRecord { name: "TOTAL".into(), offset: 64, size: 8 }],
            note: vec![1, 2],
        }
    }

    #[test]
    fn a_description_comes_back() {
        assert_eq!(Description::decode(&sample().encode()), Ok(sample()));
        assert_eq!(sample().words(), 9);
    }

    #[test]
    fn a_description_that_is_cut_short_is_refused_even_with_a_right_checksum() {
        let whole = sample().encode();
        for length in 0..whole.len() - 8 {
            let error = Description::decode(&seal(whole[..length].to_vec())).unwrap_err();
            assert!(matches!(error, DescriptionError::Damaged { offset: Some(offset) } if offset <= length));
        }
    }
}
