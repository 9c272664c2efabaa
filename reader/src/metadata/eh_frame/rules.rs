//! Running a record's call frame instructions to get its rows.

use gimli::constants as dw;
use gimli::{DwCfa, Encoding, EndianSlice, Expression, Format, LittleEndian, Operation};
use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, Architecture, Cfa, Column, Row, Rule, Span};

use super::records::{Common, Record};
use crate::image::Image;

const DAMAGED: &str = "a rule cannot be read";
pub const DEPENDS_ON_ADDRESS: &str = "a rule depends on the code's address";
const MOST_RULES: usize = 128;
const MOST_REMEMBERED: usize = 1024;

/// Visits each row with the address from which it holds, in rising order, and returns the expressions that they use.
/// An error says why the rules would not be right for a moved copy.
pub fn for_each_row(
    image: &Image,
    record: &Record,
    mut visit: impl FnMut(Address, &Row),
) -> Result<Vec<Box<[u8]>>, &'static str> {
    let common = image.unwind.common(record);
    let architecture = image.architecture;
    if common.return_column != architecture.return_address_column().0.into() {
        return Err("an unusual return address column");
    }
    let size = common.instructions.size() + record.instructions.size();
    image.work.spend(size as usize).map_err(|_| DAMAGED)?;
    let mut row = Row::at_entry(architecture);
    row.rules.clear();
    let mut machine = Machine {
        architecture,
        common,
        initial: row.clone(),
        row,
        last_offset_rule: (Column(0), 0),
        remembered: Vec::new(),
        expressions: Vec::new(),
        problem: DAMAGED,
    };
    let mut address = record.code.start;
    for (span, is_common) in [(common.instructions, true), (record.instructions, false)] {
        let mut cursor = Cursor(bytes_of(image, span));
        while let Some(opcode) = cursor.byte() {
            let advance = machine.step(opcode, &mut cursor).ok_or(machine.problem)?;
            if advance != 0 {
                visit(address, &machine.row);
                let bytes = advance.checked_mul(common.code_factor).and_then(|bytes| address.0.checked_add(bytes));
                address = Address(bytes.ok_or(DAMAGED)?);
            }
        }
        if is_common {
            machine.initial = machine.row.clone();
        }
    }
    visit(address, &machine.row);
    Ok(machine.expressions)
}

fn bytes_of(image: &Image, span: Span) -> &[u8] {
    image.bytes_at(span.start).get(..span.size() as usize).unwrap_or_default()
}

struct Machine<'a> {
    architecture: Architecture,
    common: &'a Common,
    row: Row,
    initial: Row,
    /// The register and offset that the frame address last had, which an expression hides but does not erase.
    last_offset_rule: (Column, i32),
    remembered: Vec<Row>,
    expressions: Vec<Box<[u8]>>,
    problem: &'static str,
}

impl Machine<'_> {
    /// Runs one instruction, and returns how far it advances the address.
    fn step(&mut self, opcode: u8, cursor: &mut Cursor<'_>) -> Option<u64> {
        if let Cfa::Offset(column, offset) = self.row.cfa {
            self.last_offset_rule = (column, offset);
        }
        let (low, opcode) = (opcode & 0x3f, DwCfa(if opcode >= 0x40 { opcode & 0xc0 } else { opcode }));
        match opcode {
            dw::DW_CFA_nop => {}
            dw::DW_CFA_advance_loc => return Some(low.into()),
            dw::DW_CFA_advance_loc1 => return cursor.byte().map(u64::from),
            dw::DW_CFA_advance_loc2 => return cursor.array().map(|bytes| u16::from_le_bytes(bytes).into()),
            dw::DW_CFA_advance_loc4 => return cursor.array().map(|bytes| u32::from_le_bytes(bytes).into()),
            dw::DW_CFA_def_cfa => self.row.cfa = Cfa::Offset(Column(cursor.number()?), cursor.number()?),
            dw::DW_CFA_def_cfa_sf => {
                self.row.cfa = Cfa::Offset(Column(cursor.number()?), self.scaled(cursor.signed()?)?)
            }
            dw::DW_CFA_def_cfa_register => {
                self.row.cfa = Cfa::Offset(Column(cursor.number()?), self.last_offset_rule.1)
            }
            dw::DW_CFA_def_cfa_offset => self.row.cfa = Cfa::Offset(self.last_offset_rule.0, cursor.number()?),
            dw::DW_CFA_def_cfa_offset_sf => {
                self.row.cfa = Cfa::Offset(self.last_offset_rule.0, self.scaled(cursor.signed()?)?)
            }
            dw::DW_CFA_def_cfa_expression => self.row.cfa = Cfa::Expression(self.expression(cursor)?),
            dw::DW_CFA_remember_state if self.remembered.len() < MOST_REMEMBERED => {
                self.remembered.push(self.row.clone())
            }
            dw::DW_CFA_restore_state => {
                self.row = Row { argument_bytes: self.row.argument_bytes, ..self.remembered.pop()? }
            }
            dw::DW_CFA_GNU_args_size => self.row.argument_bytes = cursor.number()?,
            dw::DW_CFA_AARCH64_negate_ra_state if self.architecture == Architecture::Aarch64 => {
                self.row.return_address_is_signed ^= true;
            }
            _ => {
                let is_short = matches!(opcode, dw::DW_CFA_offset | dw::DW_CFA_restore);
                let column = Column(if is_short { low.into() } else { cursor.number()? });
                let rule = self.rule(opcode, column, cursor)?;
                self.row.set(column, rule);
            }
        }
        (self.row.rules.len() <= MOST_RULES).then_some(0)
    }

    fn rule(&mut self, opcode: DwCfa, column: Column, cursor: &mut Cursor<'_>) -> Option<Option<Rule>> {
        Some(Some(match opcode {
            dw::DW_CFA_restore | dw::DW_CFA_restore_extended => return Some(self.initial.rule(column)),
            dw::DW_CFA_offset | dw::DW_CFA_offset_extended => Rule::SavedAt(self.scaled(cursor.number()?)?),
            dw::DW_CFA_offset_extended_sf => Rule::SavedAt(self.scaled(cursor.signed()?)?),
            dw::DW_CFA_GNU_negative_offset_extended => Rule::SavedAt(self.scaled(-cursor.number::<i64>()?)?),
            dw::DW_CFA_val_offset => Rule::Value(self.scaled(cursor.number()?)?),
            dw::DW_CFA_val_offset_sf => Rule::Value(self.scaled(cursor.signed()?)?),
            dw::DW_CFA_undefined => Rule::Undefined,
            dw::DW_CFA_same_value => Rule::Same,
            dw::DW_CFA_register => Rule::In(Column(cursor.number()?)),
            dw::DW_CFA_expression => Rule::SavedAtExpression(self.expression(cursor)?),
            dw::DW_CFA_val_expression => Rule::ValueExpression(self.expression(cursor)?),
            _ => return None,
        }))
    }

    fn scaled(&self, factored: i64) -> Option<i32> {
        factored.checked_mul(self.common.data_factor)?.try_into().ok()
    }

    fn expression(&mut self, cursor: &mut Cursor<'_>) -> Option<u32> {
        let bytes = cursor.bytes()?;
        let program_counter = match self.architecture {
            Architecture::X86_64 => 16,
            Architecture::Aarch64 => 32,
        };
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut operations = Expression(EndianSlice::new(bytes, LittleEndian)).operations(encoding);
        while let Some(operation) = operations.next().ok()? {
            if matches!(operation, Operation::RegisterOffset { register, .. } if register.0 == program_counter) {
                self.problem = DEPENDS_ON_ADDRESS;
                return None;
            }
        }
        self.expressions.push(bytes.into());
        Some(self.expressions.len() as u32 - 1)
    }
}
