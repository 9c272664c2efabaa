//! The highest value that a table's index can have.

use regraft_ir::{Address, BinaryOperator, Comparison, Condition, Operand, Operation, RegisterSet, Shift, Test, Width};

use super::reached::{Predecessor, Reached};
use super::slice::Opaque;
use crate::isa::Decoder;

const MOST_STEPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub highest: u64,
    /// It comes from a comparison, so the table is probably just this long. A mask or a width says much less.
    pub is_checked: bool,
    /// The index comes from a subtraction or a sign extension, and nothing checks it.
    pub may_be_negative: bool,
}

impl Bound {
    pub fn unchecked(highest: u64) -> Self {
        Self { highest, is_checked: false, may_be_negative: false }
    }
}

/// What is known on one path back from the table's load.
#[derive(Clone, Copy)]
struct Path {
    /// Where the index is, and how much of that is used.
    index: Operand,
    width: Width,
    /// The most that masks and widths allow.
    highest: u64,
    may_be_negative: bool,
    /// A branch was passed that held the next comparison to this.
    condition: Option<Condition>,
    /// Something else that a comparison has bounded, of which the index may turn out to be a copy.
    compared: Option<(Operand, Width, u64)>,
}

impl Path {
    fn give_up(self) -> Bound {
        Bound { highest: self.highest.min(self.width.mask()), is_checked: false, may_be_negative: self.may_be_negative }
    }
}

pub fn of(index: Opaque, reached: &Reached, decoder: &mut dyn Decoder) -> Bound {
    let width =
        if index.extension.signed && index.extension.from < Width::W32 { Width::W64 } else { index.extension.from };
    let (place, may_be_negative) = (index.register.into(), index.extension.signed);
    let start = Path { index: place, width, highest: u64::MAX, may_be_negative, condition: None, compared: None };
    let mut pending: Vec<(Address, Path)> = vec![(index.at, start)];
    let mut bound = Bound { highest: 0, is_checked: true, may_be_negative: false };
    let mut include = |other: Bound| {
        bound.highest = bound.highest.max(other.highest);
        bound.is_checked &= other.is_checked;
        bound.may_be_negative |= other.may_be_negative;
    };
    let mut steps = 0;
    while let Some((at, path)) = pending.pop() {
        let predecessors = reached.predecessors(at);
        steps += predecessors.len();
        if reached.is_root(at) || predecessors.is_empty() || steps > MOST_STEPS {
            include(path.give_up());
            continue;
        }
        for before in predecessors {
            match step_back(path, before, decoder) {
                Ok(path) => pending.push((before.address, path)),
                Err(found) => include(found),
            }
        }
    }
    bound
}

/// The path before one more instruction, or else where it ends.
fn step_back(mut path: Path, before: Predecessor, decoder: &mut dyn Decoder) -> Result<Path, Bound> {
    let (decoded, effects) = decoder.decode_with_effects(before.address).ok_or(path.give_up())?;
    let operation = decoder.operation(before.address);
    if decoded.flow.is_call() {
        return Err(path.give_up());
    }
    if let Operation::Branch(Test::Flags(condition)) = operation {
        let held = if before.is_taken { condition } else { condition.negated() };
        if matches!(held, Condition::Below | Condition::BelowOrEqual) {
            path.condition = Some(held);
        }
    }
    let is_changed = |operand: Operand| {
        operand.registers().intersects(effects.writes)
            || (effects.writes_memory && matches!(operand, Operand::Memory(_)))
    };
    path.compared.take_if(|(operand, ..)| is_changed(*operand));
    if effects.writes.intersects(RegisterSet::FLAGS)
        && let Some(condition) = path.condition.take()
        && let Operation::Compare { comparison: Comparison::Subtract, width, left, right: Operand::Immediate(limit) } =
            operation
        && let Some(highest) = (limit as u64 & width.mask()).checked_sub((condition == Condition::Below).into())
    {
        path.compared = Some((left, width, highest));
    }
    if is_changed(path.index) {
        match operation {
            Operation::Move { width, to, from } if to == path.index && (width >= Width::W32 || width >= path.width) => {
                (path.index, path.width) = (from, path.width.min(width));
            }
            Operation::Extend { width, to, from, extension }
                if path.index == to.into()
                    && width >= Width::W32
                    && (!extension.signed || extension.from == Width::W32) =>
            {
                path.may_be_negative |= extension.signed;
                (path.index, path.width) = (from, path.width.min(extension.from));
            }
            Operation::Binary { operator, width, to, right: Operand::Immediate(constant), .. }
                if to == path.index && (width >= Width::W32 || width >= path.width) =>
            {
                path.may_be_negative = matches!(operator, BinaryOperator::Add | BinaryOperator::Subtract);
                path.highest = match operator {
                    BinaryOperator::And => constant as u64 & width.mask(),
                    BinaryOperator::Shift(Shift::Right) if (0..width.bits().into()).contains(&constant) => {
                        width.mask() >> constant
                    }
                    _ => u64::MAX,
                };
                return Err(path.give_up());
            }
            Operation::Extend { extension, .. } => {
                return Err(Path { may_be_negative: extension.signed, ..path }.give_up());
            }
            _ => return Err(path.give_up()),
        }
    }
    // A 32-bit comparison bounds a whole register, as the compiler knew its upper half to be clear. Two operands
    // relative to their own instructions look alike without being the same.
    let bounds_index = |&(operand, width, _): &(Operand, Width, u64)| {
        operand == path.index && width >= path.width.min(Width::W32) && operand != regraft_ir::Memory::TARGET.into()
    };
    let Some((.., highest)) = path.compared.filter(bounds_index) else { return Ok(path) };
    Err(Bound { highest, is_checked: true, may_be_negative: false })
}
