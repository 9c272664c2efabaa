//! Between Windows' calling convention and System V's, which all carried code follows.

use regraft_ir::{
    Architecture, Body, Builder, Cfa, Column, Extension, Memory, OperatingSystem, Operation, ProcedureId, Register,
    Rule, Target, Width,
};

use super::VectorWidth::Xmm;
use super::vectors::{move_vector, on_stack};
use crate::codegen::{self, Convention};

const X86_64: Architecture = Architecture::X86_64;
const STACK: Register = Register::general(4);
/// Windows' callees keep these vector registers, and System V's do not.
const KEPT_VECTORS: std::ops::Range<u8> = 6..16;
const FIRST_VECTOR_COLUMN: u16 = 17;

const STORE_FLOAT: &[u8] = &[0x66, 0x0f, 0xd6];
const LOAD_FLOAT: &[u8] = &[0xf3, 0x0f, 0x7e];

fn move_stack(code: &mut Builder, down: i64) {
    code.update(STACK, regraft_ir::BinaryOperator::Add, -down);
    code.change_row(|row| {
        if let Cfa::Offset(_, depth) = &mut row.cfa {
            *depth += down as i32;
        }
    });
}

/// Copies the arguments between the registers that a platform has for them and consecutive words of the stack.
/// `floats` says of each argument whether it is one.
fn transfer(code: &mut Builder, os: OperatingSystem, floats: &[bool], first_word: i64, is_store: bool) {
    let registers = os.convention(X86_64).arguments;
    for (index, &is_float) in floats.iter().enumerate().take(registers.len()) {
        // Windows numbers the arguments together, and System V each kind apart.
        let number =
            floats[..index].iter().filter(|&&other| os == OperatingSystem::Windows || other == is_float).count();
        let word = Memory::at(STACK, first_word + 8 * index as i64);
        match (is_float, is_store) {
            (true, _) => {
                on_stack(code, if is_store { STORE_FLOAT } else { LOAD_FLOAT }, number as u8, word.displacement)
            }
            (false, true) => code.copy(word, registers[number]),
            (false, false) => code.copy(registers[number], word),
        }
    }
}

/// Takes a Windows call to a System V `callee`. It saves all that Windows' caller may count on, so an exception that
/// passes needs to find nothing in the frames below.
pub fn from_windows(floats: &[bool], callee: Target) -> Body {
    let saved = OperatingSystem::Windows.convention(X86_64).preserved;
    let (pushed, room) = (8 + 8 * saved.len() as i64, 8 + 16 * KEPT_VECTORS.len() as i64);
    let vectors = || KEPT_VECTORS.zip((0..).step_by(16));
    let mut code = Builder::new(X86_64);
    code.emit(Operation::BranchTarget, None);
    transfer(&mut code, OperatingSystem::Windows, floats, 8, true);
    saved.iter().for_each(|&register| code.save(register));
    let before_vectors = code.frame();
    move_stack(&mut code, room);
    vectors().for_each(|(vector, offset)| move_vector(&mut code, Xmm, vector, offset, true));
    code.change_row(|row| {
        for (vector, offset) in vectors() {
            let column = Column(FIRST_VECTOR_COLUMN + u16::from(vector));
            row.set(column, Some(Rule::SavedAt((offset - pushed - room) as i32)));
        }
    });
    transfer(&mut code, OperatingSystem::Linux, floats, pushed + room, false);
    code.emit(Operation::Call, Some(callee));
    vectors().for_each(|(vector, offset)| move_vector(&mut code, Xmm, vector, offset, false));
    code.update(STACK, regraft_ir::BinaryOperator::Add, room);
    code.set_frame(before_vectors);
    saved.iter().rev().for_each(|&register| code.restore(register));
    code.emit(Operation::Return, None);
    code.finish()
}

/// Takes a System V call, with at most six arguments, to a Windows `callee`.
pub fn to_windows(floats: &[bool], callee: Target) -> Body {
    const ROOM: i64 = 6 * 8 + 8;
    let mut code = Builder::new(X86_64);
    code.emit(Operation::BranchTarget, None);
    move_stack(&mut code, ROOM);
    transfer(&mut code, OperatingSystem::Linux, floats, 0, true);
    transfer(&mut code, OperatingSystem::Windows, floats, 0, false);
    code.emit(Operation::Call, Some(callee));
    move_stack(&mut code, -ROOM);
    code.emit(Operation::Return, None);
    code.finish()
}

/// A DLL's entry point, which calls `on_load` before the old one, or `on_unload` after it. Those two change nothing.
pub fn library_entry(old: Option<Target>, [on_load, on_unload]: [ProcedureId; 2]) -> Body {
    const UNLOADING: i64 = 0;
    const LOADING: i64 = 1;
    let windows = Convention::of(OperatingSystem::Windows, X86_64);
    let code = codegen::Builder::new(windows, 3);
    let [module, reason, reserved] = [0, 1, 2].map(|index| code.parameter(index));
    let reason = reason.extend(Extension::zero(Width::W32));
    code.when(reason.equals(LOADING), || code.call(Convention::keeping_all(X86_64), on_load, &[]));
    let call_old = |old| code.call_system(windows, code.place(old).address(), &[&module, &reason, &reserved]);
    let result = old.map_or(code.word(1), call_old);
    code.when(reason.equals(UNLOADING), || code.call(Convention::keeping_all(X86_64), on_unload, &[]));
    code.return_value(result);
    code.finish()
}
