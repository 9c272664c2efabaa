//! How the text form spells numbers, extensions and operators.

use std::fmt;

use crate::{BinaryOperator, Comparison, Extension, Flags, Shift, Width};

pub fn magnitude(value: i64) -> String {
    match value.unsigned_abs() {
        small @ ..256 => small.to_string(),
        large => format!("{large:#x}"),
    }
}

pub fn extended(extension: Extension, value: &str, shift: u8) -> String {
    let widened = match extension {
        Extension { from: Width::W64, .. } => value.to_owned(),
        Extension { from, signed } => format!("{}{}({value})", if signed { 's' } else { 'u' }, from.bits()),
    };
    if shift == 0 { widened } else { format!("{widened}*{}", 1u64.wrapping_shl(shift.into())) }
}

pub fn shift_name(shift: Shift) -> &'static str {
    match shift {
        Shift::Left => "shift_left",
        Shift::Right => "shift_right",
        Shift::ArithmeticRight => "shift_right_signed",
        Shift::RotateRight => "rotate_right",
    }
}

pub fn flags_note(flags: Flags) -> &'static str {
    match flags {
        Flags::Keep => "",
        Flags::Set => " !flags",
        Flags::SetExceptCarry => " !flags-carry",
        Flags::Clobber => " !clobber",
    }
}

/// The name of an enum's variant, as `not_equal` for `NotEqual`.
pub fn snake_case(variant: impl fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

pub fn binary_name(operator: BinaryOperator) -> String {
    match operator {
        BinaryOperator::Shift(shift) => shift_name(shift).to_owned(),
        other => snake_case(other),
    }
}

pub fn comparison_name(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Subtract => "compare",
        Comparison::Add => "compare_negated",
        Comparison::And => "test",
    }
}
