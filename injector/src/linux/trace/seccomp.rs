//! Whether a thread's system call filters would let it make the calls that we need.

use libc::sock_filter;

use super::{Tracee, inherited_filters};
use crate::Pid;
use crate::error::{Error, Result, failure};
use crate::linux::isa::{AUDIT_ARCHITECTURE, SystemCall};
use crate::linux::process::Status;

/// The filters that apply while we have the thread.
#[derive(Default)]
pub struct Filters {
    programs: Vec<Vec<sock_filter>>,
    /// They cannot be read, but we run under them too.
    are_ours: bool,
    /// The tracing option that suspends them, if it is in force.
    pub options: i32,
}

pub fn has_filter(thread: Pid) -> bool {
    Status::of(thread).is_ok_and(|status| status.number("Seccomp").unwrap_or(0) != 0)
}

/// Whether a thread has a filter that regraft does not run under itself.
pub fn has_foreign_filter(thread: Pid) -> bool {
    has_filter(thread) && !Status::of(thread).is_ok_and(|status| inherited_filters::are_ours(thread, status))
}

impl Filters {
    /// With `overrides`, they are suspended if we may do that, and else taken to allow everything.
    pub fn of(thread: Tracee, overrides: bool) -> Result<Self> {
        let theirs = Status::of(thread.0)?;
        if theirs.number("Seccomp").unwrap_or(0) == 0 {
            return Ok(Self::default());
        }
        if overrides {
            let options = libc::PTRACE_O_SUSPEND_SECCOMP;
            return Ok(Self { options: thread.set_options(options).map_or(0, |()| options), ..Self::default() });
        }
        if theirs.number("Seccomp") == Some(libc::SECCOMP_MODE_STRICT.into()) {
            return Err(refusal("its strict seccomp mode would kill it"));
        }
        let filters: Result<Vec<_>> = (0..).map_while(|index| thread.seccomp_filter(index).transpose()).collect();
        filters.map(|programs| Self { programs, ..Self::default() }).or_else(|_| {
            if inherited_filters::are_ours(thread.0, theirs) {
                return Ok(Self { are_ours: true, ..Self::default() });
            } else if crate::linux::reflect::is_copy(thread.0) {
                return Ok(Self::default());
            }
            Err(failure!(
                Denied,
                "it has a seccomp filter that might kill it, and that only root (CAP_SYS_ADMIN) can read; run regraft \
                as root, or pass --override-seccomp if the filter allows memfd_create, mmap, munmap and close"
            ))
        })
    }

    pub fn check(&self, call: &SystemCall, program_counter: u64) -> Result<()> {
        if self.are_ours && !inherited_filters::spare(call) {
            let name = call.name();
            return Err(refusal(&format!("its seccomp filter, which is also regraft's, would kill it at {name}")));
        }
        let halves =
            [program_counter].into_iter().chain(call.arguments).flat_map(|word| [word as u32, (word >> 32) as u32]);
        let data: Vec<u32> = [call.number as u32, AUDIT_ARCHITECTURE].into_iter().chain(halves).collect();
        for filter in &self.programs {
            match verdict(filter, &data).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL) {
                Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => {}
                Some(libc::SECCOMP_RET_ERRNO) => {
                    return Err(refusal(&format!("its seccomp filter forbids {}", call.name())));
                }
                _ => return Err(refusal(&format!("its seccomp filter would kill it at {}", call.name()))),
            }
        }
        Ok(())
    }
}

fn refusal(cause: &str) -> Error {
    let cure = "allow that in the filter, or run regraft as root with --override-seccomp";
    failure!(Denied, "{cause}; {cure}")
}

/// Runs a classic BPF program, whose jumps only go forward. `None` if it does what no filter may.
fn verdict(filter: &[sock_filter], data: &[u32]) -> Option<u32> {
    use libc::*;
    let (mut a, mut x, mut scratch, mut at) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(at)?;
        let (class, mode, operator) = (u32::from(code) & 7, u32::from(code) & 0xe0, u32::from(code) & 0xf0);
        let operand = if u32::from(code) & BPF_X != 0 { x } else { k };
        at += 1;
        match class {
            BPF_LD | BPF_LDX => {
                *(if class == BPF_LD { &mut a } else { &mut x }) = match mode {
                    BPF_IMM => k,
                    BPF_ABS => *data.get(k as usize / 4)?,
                    BPF_MEM => *scratch.get(k as usize)?,
                    _ => size_of_val(data) as u32,
                }
            }
            BPF_ST | BPF_STX => *scratch.get_mut(k as usize)? = if class == BPF_ST { a } else { x },
            BPF_ALU => {
                a = match operator {
                    BPF_ADD => a.wrapping_add(operand),
                    BPF_SUB => a.wrapping_sub(operand),
                    BPF_MUL => a.wrapping_mul(operand),
                    BPF_DIV => a.checked_div(operand)?,
                    BPF_OR => a | operand,
                    BPF_AND => a & operand,
                    BPF_XOR => a ^ operand,
                    BPF_LSH => a.wrapping_shl(operand),
                    BPF_RSH => a.wrapping_shr(operand),
                    BPF_NEG => a.wrapping_neg(),
                    _ => return None,
                }
            }
            BPF_JMP if operator == BPF_JA => at += k as usize,
            BPF_JMP => {
                let holds = match operator {
                    BPF_JEQ => a == operand,
                    BPF_JGT => a > operand,
                    BPF_JGE => a >= operand,
                    _ => a & operand != 0,
                };
                at += usize::from(if holds { jt } else { jf });
            }
            BPF_RET => return Some(if code & 0x10 != 0 { a } else { k }),
            _ if code & 0x80 == 0 => x = a,
            _ => a = x,
        }
    }
}
