//! The few system calls that a probe's own machinery makes. Each becomes an import, with a stub to bind it to.

use regraft_ir::{Architecture, Body, Builder, Memory, Operation, Target};

/// Each with its numbers on x86-64 and on AArch64. None has more than three arguments, or data that differs.
const CALLS: [(&str, i64, Option<i64>); 4] = [
    ("kernel.write", 1, Some(64)),
    ("kernel.sigaltstack", 131, Some(132)),
    ("kernel.gettid", 186, Some(178)),
    ("kernel.arch_prctl", 158, None),
];

fn number(&(_, x86_64, aarch64): &(&str, i64, Option<i64>), architecture: Architecture) -> Option<i64> {
    if architecture == Architecture::X86_64 { Some(x86_64) } else { aarch64 }
}

pub fn name(architecture: Architecture, wanted: i64) -> Option<&'static str> {
    CALLS.iter().find(|call| number(call, architecture) == Some(wanted)).map(|&(name, ..)| name)
}

/// The procedure that an import stands for, if that is a system call. It leaves the call to `maker`, if there is one.
pub fn system_call_stub(name: &str, architecture: Architecture, maker: Option<Target>) -> Option<Body> {
    let (convention, mut code) = (architecture.convention(), Builder::new(architecture));
    code.emit(Operation::BranchTarget, None);
    match number(CALLS.iter().find(|call| call.0 == name)?, architecture) {
        Some(number) => {
            code.copy(regraft_ir::abi::linux::system_calls(architecture).number, number);
            if maker.is_some() {
                code.emit(Operation::Jump, maker);
                return Some(code.finish());
            }
            code.emit(Operation::SystemCall, None);
        }
        // It is only ever asked to store the thread pointer.
        None => {
            code.emit(Operation::ThreadIdentity(convention.results[0]), None);
            code.copy(Memory::at(convention.arguments[1], 0), convention.results[0]);
            code.copy(convention.results[0], 0);
        }
    }
    code.emit(Operation::Return, None);
    Some(code.finish())
}
