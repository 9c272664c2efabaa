//! Copies of jump tables, whose entries lead to the new blocks.

use regraft_ir::{Address, Extension, JumpTable};

use super::{Addresses, Fragment, Placed};
use crate::error::{Result, WriteError};

pub fn copy(addresses: &mut Addresses<'_>, fragments: &[Fragment], constants: &mut Placed) -> Result<()> {
    let component = addresses.component;
    for fragment in fragments {
        for table in component.procedures[fragment.procedure].body().tables.values() {
            let width = table.format.extension.from;
            addresses.tables[fragment.procedure].push(constants.align(width.bytes()));
            for target in &table.targets {
                let address = target.map_or(Some(Address(0)), |target| addresses.resolve(fragment, target));
                let entry = address.and_then(|address| entry(table, address));
                let entry = entry.ok_or(WriteError::OutOfReach("a jump table's target"))?;
                constants.bytes.extend(&entry.to_le_bytes()[..width.bytes() as usize]);
            }
            // A later rewrite knows where the copy ends by an entry that leads nowhere.
            let nowhere = Extension::sign(width).apply(1 << (width.bits() - 1));
            constants.bytes.extend(&nowhere.to_le_bytes()[..width.bytes() as usize]);
        }
    }
    Ok(())
}

fn entry(table: &JumpTable, target: Address) -> Option<u64> {
    let format = table.format;
    let base = table.anchor.map(|(_, anchor)| anchor).or(format.base).unwrap_or_default();
    let entry = (target.relative_to(base) >> format.shift) as u64;
    (base + (format.extension.apply(entry) << format.shift) == target).then_some(entry)
}
