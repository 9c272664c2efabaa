//! The COFF symbol table, which MinGW's linkers leave in a file.

use object::LittleEndian as LE;
use object::pe;
use object::read::coff::{CoffHeader, Symbol as _};
use regraft_ir::{Address, Span};

use super::Headers;
use crate::Cause;
use crate::image::{Image, Symbol, SymbolKind};
use crate::limits::{self, Budget};

/// Longer names are cut.
pub const LONGEST_NAME: usize = 4 << 10;

pub fn text(name: &[u8]) -> Box<str> {
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into()
}

pub fn add_coff(
    image: &mut Image,
    headers: &Headers<'_>,
    names: &Budget,
    warnings: &mut Vec<String>,
) -> Result<(), Cause> {
    let mut note_damage = |error| warnings.push(format!("its symbol table is damaged, so names are missing ({error})"));
    let table = headers.nt.file_header.symbols(headers.file).map_err(&mut note_damage).unwrap_or_default();
    limits::SYMBOLS.check(table.len())?;
    for (_, symbol) in table.iter() {
        let number = usize::try_from(symbol.section_number().0).unwrap_or(0);
        let Ok(section) = headers.sections.section(object::SectionIndex(number)) else { continue };
        let start = Address(section.virtual_address.get(LE).into()) + symbol.value().into();
        let is_local = symbol.storage_class() != pe::IMAGE_SYM_CLASS_EXTERNAL;
        let kind = match symbol.derived_type() {
            pe::IMAGE_SYM_DTYPE_FUNCTION => SymbolKind::Code,
            _ => SymbolKind::Untyped,
        };
        let Ok(name) = symbol.name(table.strings()).map_err(&mut note_damage) else { break };
        names.spend(name.len())?;
        // Each object file also leaves the names of its sections.
        if image.is_executable(start) && !matches!(name, [] | [b'.', ..]) {
            image.symbols.push(Symbol { name: text(name), span: Span::sized(start, 0), kind, is_local });
        }
    }
    Ok(())
}
