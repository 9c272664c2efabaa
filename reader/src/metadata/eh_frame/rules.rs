//! The interpreter of call frame instructions.

use gimli::constants as dw;
use gimli::{DwCfa, DwEhPe, Encoding, EndianSlice, Expression, Format, LittleEndian, Operation};
use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, Architecture, Cfa, Column, Row, Rule};

use super::entries::Cie;
use super::fields::Fields;
use crate::isa;
use crate::metadata::unwind::Problem;

pub const DAMAGED: Problem = "a rule cannot be read";
pub const DEPENDS_ON_ADDRESS: Problem = "a rule depends on the code's address";
pub const EXPRESSION_ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
const MOST_RULES: usize = 128;
const MOST_REMEMBERED: usize = 1024;

/// The DWARF expressions that rows refer to by index.
pub type Expressions = Vec<Box<[u8]>>;

/// The instructions that describe one stretch of code.
pub struct Program<'a> {
    pub architecture: Architecture,
    pub cie: &'a Cie,
    /// Where the code starts.
    pub start: Address,
    /// The CIE's, then the FDE's.
    pub instructions: [Fields<'a>; 2],
}

impl Program<'_> {
    /// Visits each row with the address from which it holds. Rules that would be wrong in a moved copy are an error.
    pub fn movable_rows(&self, visit: &mut dyn FnMut(Address, &Row)) -> Result<Expressions, Problem> {
        self.run(true, Address(u64::MAX), visit).map(|(_, expressions)| expressions)
    }

    pub fn row_at(&self, address: Address) -> Result<(Row, Expressions), Problem> {
        self.run(false, address, &mut |_, _| {})
    }

    /// Ends with the row that holds at `last`.
    fn run(
        &self,
        must_move: bool,
        last: Address,
        visit: &mut dyn FnMut(Address, &Row),
    ) -> Result<(Row, Expressions), Problem> {
        let mut row = Row::at_entry(self.architecture);
        row.rules.clear();
        let mut machine = Machine {
            isa: isa::of(self.architecture),
            cie: self.cie,
            must_move,
            initial: row.clone(),
            row,
            last_offset_rule: (Column(0), 0),
            remembered: Vec::new(),
            expressions: Vec::new(),
            problem: DAMAGED,
        };
        let mut address = self.start;
        for (mut fields, is_cie) in self.instructions.into_iter().zip([true, false]) {
            while let Some(opcode) = fields.byte() {
                let next = if DwCfa(opcode) == dw::DW_CFA_set_loc && !must_move {
                    fields.pointer(DwEhPe(self.cie.code_encoding)).flatten().map(|pointer| pointer.address)
                } else {
                    let advance = machine.step(opcode, &mut fields).ok_or(machine.problem)?;
                    if advance == 0 {
                        continue;
                    }
                    advance.checked_mul(self.cie.code_factor).and_then(|it| address.0.checked_add(it)).map(Address)
                };
                visit(address, &machine.row);
                address = next.ok_or(DAMAGED)?;
                if address > last {
                    return Ok((machine.row, machine.expressions));
                }
            }
            if is_cie {
                machine.initial = machine.row.clone();
            }
        }
        visit(address, &machine.row);
        Ok((machine.row, machine.expressions))
    }
}

struct Machine<'a> {
    isa: &'static isa::InstructionSet,
    cie: &'a Cie,
    must_move: bool,
    row: Row,
    initial: Row,
    /// The register and offset that the frame address last had, which an expression hides but does not erase.
    last_offset_rule: (Column, i32),
    remembered: Vec<Row>,
    expressions: Expressions,
    problem: Problem,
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
            dw::DW_CFA_AARCH64_negate_ra_state if self.isa.unsigned_address_bits.is_some() => {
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
        factored.checked_mul(self.cie.data_factor)?.try_into().ok()
    }

    fn expression(&mut self, cursor: &mut Cursor<'_>) -> Option<u32> {
        let bytes = cursor.bytes()?;
        let program_counter = self.isa.program_counter_column;
        let mut operations = Expression(EndianSlice::new(bytes, LittleEndian)).operations(EXPRESSION_ENCODING);
        while self.must_move
            && let Some(operation) = operations.next().ok()?
        {
            if matches!(operation, Operation::RegisterOffset { register, .. } if register.0 == program_counter) {
                self.problem = DEPENDS_ON_ADDRESS;
                return None;
            }
        }
        self.expressions.push(bytes.into());
        Some(self.expressions.len() as u32 - 1)
    }
}
