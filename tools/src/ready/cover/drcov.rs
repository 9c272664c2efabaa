//! The blocks that ran, in the format that disassemblers' coverage plug-ins read.

use std::io::{self, Write};

use regraft::names::printable;

use crate::ready::Profiles;

const PAGE: u64 = 4096;

pub fn write(out: &mut impl Write, profiles: &Profiles) -> io::Result<()> {
    writeln!(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: regraft")?;
    writeln!(out, "Module Table: version 2, count {}", profiles.components.len())?;
    writeln!(out, "Columns: id, base, end, entry, checksum, timestamp, path")?;
    let mut records = Vec::new();
    for (component, id) in profiles.components.iter().zip(0..=u16::MAX) {
        let (base, end) =
            (component.span.start.0 / PAGE * PAGE, component.span.end.0.wrapping_add(PAGE - 1) / PAGE * PAGE);
        let (path, none) = (printable(&component.path), 0);
        writeln!(out, "{id:>3}, {base:#018x}, {end:#018x}, {none:#018x}, {none:#010x}, {none:#010x}, {path}")?;
        for block in component.blocks().filter(|block| block.count.get() != 0) {
            // A record's size has 16 bits.
            for done in (0..block.size).step_by(u16::MAX.into()) {
                let offset = (block.address.0.wrapping_sub(base) as u32).wrapping_add(done);
                let size = (block.size - done).min(u16::MAX.into()) as u16;
                records.push(u64::from(offset) | u64::from(size) << 32 | u64::from(id) << 48);
            }
        }
    }
    writeln!(out, "BB Table: {} bbs", records.len())?;
    records.iter().try_for_each(|record| out.write_all(&record.to_le_bytes()))
}
