//! The few system calls that a probe's own machinery makes. Each becomes an import, with a stub to bind it to.

use regraft_ir::abi::linux::{self, Call};
use regraft_ir::{Architecture, Body, Target};

use crate::codegen::{Builder, Convention};

/// None has more than three arguments, or data that differs between instruction sets.
const CALLS: [(&str, Call); 4] = [
    ("kernel.write", linux::WRITE),
    ("kernel.sigaltstack", linux::SIGALTSTACK),
    ("kernel.gettid", linux::GETTID),
    ("kernel.arch_prctl", linux::ARCH_PRCTL),
];

fn number(call: Call, architecture: Architecture) -> Option<i64> {
    Some(call.number(architecture)).filter(|&number| number >= 0)
}

pub fn name(architecture: Architecture, wanted: i64) -> Option<&'static str> {
    CALLS.iter().find(|&&(_, call)| number(call, architecture) == Some(wanted)).map(|&(name, _)| name)
}

/// The procedure that an import stands for, if that is a system call. It leaves the call to `wrapper`, if there is one.
pub fn system_call_stub(name: &str, architecture: Architecture, wrapper: Option<Target>) -> Option<Body> {
    let &(_, call) = CALLS.iter().find(|call| call.0 == name)?;
    // A probe's stub saves only what the probe's own code and a system call change.
    let calls = linux::system_calls(architecture);
    let code = Builder::new(Convention::clobbering(architecture, calls.clobbers | calls.number), 3);
    let [first, second, third] = [0, 1, 2].map(|index| code.parameter(index));
    code.mark_as_branch_target();
    match number(call, architecture) {
        Some(number) => code.return_value(code.system_call(number, &[&first, &second, &third], wrapper)),
        // `arch_prctl` is only ever asked to store the thread pointer.
        None => {
            second.at(0).store(code.thread());
            code.return_value(0);
        }
    }
    Some(code.finish())
}
