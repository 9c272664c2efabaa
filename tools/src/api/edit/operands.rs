//! An operation's operands, by number.

use regraft_ir::{Operand, Operation, Width};

pub fn width_of(operation: &Operation) -> Option<Width> {
    use Operation::{AddressOf, Binary, Compare, Extend, Move, Select, Unary};
    match *operation {
        Move { width, .. } | Extend { width, .. } | AddressOf { width, .. } | Binary { width, .. } => Some(width),
        Unary { width, .. } | Compare { width, .. } | Select { width, .. } => Some(width),
        _ => None,
    }
}

/// Shows `visit` each operand, the destination first. `None` if it makes one of a kind that cannot stand there.
pub fn visit(operation: &mut Operation, mut visit: impl FnMut(&mut Operand)) -> Option<()> {
    macro_rules! only {
        ($kind:ident $field:ident) => {{
            let mut operand = Operand::$kind(*$field);
            visit(&mut operand);
            let Operand::$kind(new) = operand else { return None };
            *$field = new;
        }};
    }
    use Operation::{AddressOf, Binary, Compare, Extend, IndirectCall, IndirectJump, Move, Pop, Push, Select, Unary};
    match operation {
        Push(only) | Pop(only) | IndirectJump(only) | IndirectCall(only) => visit(only),
        Move { to, from, .. } | Unary { to, from, .. } | Compare { left: to, right: from, .. } => {
            [to, from].into_iter().for_each(visit);
        }
        Binary { to, left, right, .. } | Select { to, then: left, otherwise: right, .. } => {
            [to, left, right].into_iter().for_each(visit);
        }
        Extend { to, from, .. } => {
            only!(Register to);
            visit(from);
        }
        AddressOf { to: register, of: memory, .. } | Operation::Exchange { register, memory } => {
            only!(Register register);
            only!(Memory memory);
        }
        _ => {}
    }
    Some(())
}
