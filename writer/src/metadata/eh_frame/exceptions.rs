//! The exception table of one fragment.

use gimli::constants as dw;
use regraft_ir::stored::varint::Put;
use regraft_ir::{Address, Body, ExceptionTable, Id};

use super::pointer_encoding;
use crate::assembler::Assembled;

pub struct Exceptions {
    pub bytes: Vec<u8>,
    /// The 32-bit fields that are to hold the distance to a type.
    pub types: Vec<(usize, Address)>,
}

impl Exceptions {
    /// Its offsets count from `origin`, which is before every landing pad.
    pub fn new(body: &Body, table: &ExceptionTable, code: &Assembled, origin: u32) -> Self {
        let mut sites: Vec<_> =
            code.frames.iter().map(|&(offset, state)| (offset, body.frames[state.frame].call_site)).collect();
        sites.dedup_by_key(|&mut (_, site)| site);
        let ends = sites.iter().skip(1).map(|&(offset, _)| offset).chain([code.bytes.len() as u32]);
        let mut listed = Vec::new();
        for (&(start, site), end) in sites.iter().zip(ends) {
            let (start, end) = (start.saturating_sub(origin), end.saturating_sub(origin));
            let Some(site) = site.filter(|_| start < end) else { continue };
            let landing_pad = site.landing_pad.map_or(0, |block| code.labels[block.index()] - origin);
            let numbers = [start, end - start, landing_pad, site.action];
            numbers.into_iter().for_each(|number| listed.put_unsigned(number.into()));
        }
        let mut tables = vec![dw::DW_EH_PE_uleb128.0];
        tables.put_bytes(&listed);
        tables.extend(&table.actions);

        let mut bytes = vec![dw::DW_EH_PE_omit.0];
        if table.types.is_empty() && table.specifications.is_empty() {
            bytes.push(dw::DW_EH_PE_omit.0);
        } else {
            bytes.push(pointer_encoding(table.types.iter().flatten().any(|pointer| pointer.is_indirect)));
            bytes.put_unsigned((tables.len() + 4 * table.types.len()) as u64);
        }
        bytes.extend(tables);
        let mut types = Vec::new();
        for pointer in table.types.iter().rev() {
            types.extend(pointer.map(|pointer| (bytes.len(), pointer.address)));
            bytes.extend([0; 4]);
        }
        bytes.extend(&table.specifications);
        Self { bytes, types }
    }
}
