//! Unwind rows as call frame instructions: each row is written as its difference from the one before.

use std::borrow::Cow;

use gimli::DwCfa;
use gimli::constants as dw;
use regraft_ir::stored::varint::Put;
use regraft_ir::{Architecture, Body, Cfa, Column, Row, Rule, Unwind};

use crate::assembler::UnwindState;

/// With a factor of one byte, every offset can be written.
pub const DATA_FACTOR: i64 = -1;

/// The instructions that every FDE starts from.
pub fn initial(architecture: Architecture) -> Vec<u8> {
    let row = Row::at_entry(architecture);
    let mut writer = Writer { bytes: Vec::new(), expressions: &[] };
    writer.cfa(None, row.cfa);
    row.rules.iter().for_each(|&(column, rule)| writer.rule(column, Some(rule)));
    writer.bytes
}

pub fn of_code(body: &Body, unwind: &Unwind, frames: &[(u32, UnwindState)]) -> Vec<u8> {
    let stack_pointer = body.architecture.column(body.architecture.convention().stack_pointer);
    let first = Row::at_entry(body.architecture);
    let mut writer = Writer { bytes: Vec::new(), expressions: &unwind.expressions };
    let (mut written, mut cfa, mut address) = (Cow::Borrowed(&first), first.cfa, 0);
    let link = body.architecture.return_address_column();
    for (index, &(offset, state)) in frames.iter().enumerate() {
        let mut row = Cow::Borrowed(&*unwind.rows[body.frames[state.frame].row as usize]);
        if let Some(copy) = state.link_copy.filter(|_| matches!(row.rule(link), None | Some(Rule::Same))) {
            row.to_mut().set(link, Some(Rule::In(body.architecture.column(copy))));
        }
        let shifted = match row.cfa {
            Cfa::Offset(column, distance) if column == stack_pointer => {
                Cfa::Offset(column, distance.wrapping_add(state.stack_shift))
            }
            other => other,
        };
        if let Cfa::Offset(column, distance) = shifted
            && state.is_link_on_stack
            && column == stack_pointer
            && matches!(row.rule(link), None | Some(Rule::Same))
        {
            row.to_mut().set(link, Some(Rule::SavedAt(distance.wrapping_neg())));
        }
        let is_empty = frames.get(index + 1).is_some_and(|&(next, _)| next == offset);
        if is_empty || (shifted == cfa && (std::ptr::eq(&*row, &*written) || row == written)) {
            continue;
        }
        writer.advance(offset - std::mem::replace(&mut address, offset));
        if shifted != cfa {
            writer.cfa(Some(std::mem::replace(&mut cfa, shifted)), shifted);
        }
        writer.changes(&written, &row);
        written = row;
    }
    writer.bytes
}

struct Writer<'a> {
    bytes: Vec<u8>,
    expressions: &'a [Box<[u8]>],
}

impl Writer<'_> {
    fn put(&mut self, opcode: DwCfa, operands: &[u64]) {
        self.bytes.push(opcode.0);
        operands.iter().for_each(|&operand| self.bytes.put_unsigned(operand));
    }

    fn put_offset(&mut self, opcode: DwCfa, column: Column, offset: i32) {
        self.put(opcode, &[column.0.into()]);
        self.bytes.put_signed(i64::from(offset) / DATA_FACTOR);
    }

    fn put_expression(&mut self, opcode: DwCfa, operands: &[u64], expression: u32) {
        self.put(opcode, operands);
        self.bytes.put_bytes(&self.expressions[expression as usize]);
    }

    fn advance(&mut self, bytes: u32) {
        let (opcode, size) = match bytes {
            0 => return,
            1..0x40 => (dw::DW_CFA_advance_loc.0 | bytes as u8, 0),
            0x40..0x100 => (dw::DW_CFA_advance_loc1.0, 1),
            0x100..0x1_0000 => (dw::DW_CFA_advance_loc2.0, 2),
            0x1_0000.. => (dw::DW_CFA_advance_loc4.0, 4),
        };
        self.bytes.push(opcode);
        self.bytes.extend(&bytes.to_le_bytes()[..size]);
    }

    fn cfa(&mut self, old: Option<Cfa>, new: Cfa) {
        match (old, new) {
            (_, Cfa::Expression(expression)) => self.put_expression(dw::DW_CFA_def_cfa_expression, &[], expression),
            (_, Cfa::Offset(column, offset @ ..0)) => self.put_offset(dw::DW_CFA_def_cfa_sf, column, offset),
            (Some(Cfa::Offset(before, _)), Cfa::Offset(column, offset)) if before == column => {
                self.put(dw::DW_CFA_def_cfa_offset, &[offset as u64]);
            }
            (_, Cfa::Offset(column, offset)) => self.put(dw::DW_CFA_def_cfa, &[column.0.into(), offset as u64]),
        }
    }

    fn changes(&mut self, old: &Row, new: &Row) {
        if old.rules != new.rules {
            for &(column, _) in old.rules.iter().filter(|&&(column, _)| new.rule(column).is_none()) {
                self.rule(column, None);
            }
            for &(column, rule) in new.rules.iter().filter(|&&(column, rule)| old.rule(column) != Some(rule)) {
                self.rule(column, Some(rule));
            }
        }
        if old.argument_bytes != new.argument_bytes {
            self.put(dw::DW_CFA_GNU_args_size, &[new.argument_bytes.into()]);
        }
        if old.return_address_is_signed != new.return_address_is_signed {
            self.put(dw::DW_CFA_AARCH64_negate_ra_state, &[]);
        }
    }

    fn rule(&mut self, column: Column, rule: Option<Rule>) {
        let number = u64::from(column.0);
        let short = |opcode: DwCfa| DwCfa(opcode.0 | number as u8);
        match rule {
            None if number < 0x40 => self.put(short(dw::DW_CFA_restore), &[]),
            None => self.put(dw::DW_CFA_restore_extended, &[number]),
            Some(Rule::SavedAt(offset @ ..=0)) if number < 0x40 => {
                self.put(short(dw::DW_CFA_offset), &[offset.unsigned_abs().into()])
            }
            Some(Rule::SavedAt(offset)) => self.put_offset(dw::DW_CFA_offset_extended_sf, column, offset),
            Some(Rule::Value(offset)) => self.put_offset(dw::DW_CFA_val_offset_sf, column, offset),
            Some(Rule::Undefined) => self.put(dw::DW_CFA_undefined, &[number]),
            Some(Rule::Same) => self.put(dw::DW_CFA_same_value, &[number]),
            Some(Rule::In(other)) => self.put(dw::DW_CFA_register, &[number, other.0.into()]),
            Some(Rule::SavedAtExpression(expression)) => {
                self.put_expression(dw::DW_CFA_expression, &[number], expression)
            }
            Some(Rule::ValueExpression(expression)) => {
                self.put_expression(dw::DW_CFA_val_expression, &[number], expression)
            }
        }
    }
}
