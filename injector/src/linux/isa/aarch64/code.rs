//! The AArch64 code that we write into processes, and the few sequences that we recognise there.

use crate::ProcessAddress;
use crate::linux::isa::STUB_ENTRY;
use crate::linux::isa::assembly::assemble;
use crate::linux::launch::loader;
use crate::linux::patch::gate;
use crate::linux::trace::stub_area::SCRATCH_SIZE;

const BTI_C: u32 = 0xd503_245f;
const RET: u32 = 0xd65f_03c0;
/// `b` and `bl`, whose distances are known only at run time.
const JUMP: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;

fn branch(opcode: u32, from: ProcessAddress, to: ProcessAddress) -> Vec<u8> {
    (opcode | ((to - from) >> 2) as u32 & 0x3ff_ffff).to_le_bytes().to_vec()
}

assemble!(fn jump_through_next_word = ["ldr x16, 99f", "br x16"]);
assemble!(fn room_for_call = ["nop"]);

assemble! {
    /// Makes the system calls that the stack lists, each as its number, six arguments and a gap.
    pub fn script_runner = [
        "ldp x8, x0, [sp], 16", "ldp x1, x2, [sp], 16", "ldp x3, x4, [sp], 16", "ldr x5, [sp], 16", "svc 0", "b 98b",
    ]
}

assemble! {
    /// Makes a `clone` whose child exits. The parent reaps it with the system call of the stub that follows.
    pub fn clone_and_reap = [
        "svc 0", "cbnz x0, 2f",
        "mov x8, {exit}", "svc 0",
        // The clone has left x1 and x3 zero.
        "2: mov x2, {all}", "mov x8, {wait4}", "b 98b + {stub}",
    ], exit = libc::SYS_exit, wait4 = libc::SYS_wait4, all = libc::__WALL, stub = SCRATCH_SIZE + STUB_ENTRY,
}

assemble! {
    /// A procedure that raises the loader hook's signal in its own thread, even if that is blocked. The word after it
    /// is the call's last argument. It changes no register, since its callers may know that the procedure which it
    /// replaces changes none.
    pub fn raising_procedure = [
        "stp x0, x1, [sp, -16]!", "stp x2, x3, [sp, -16]!", "stp x5, x8, [sp, -16]!",
        // The old mask takes the place of this set.
        "mov x0, {set}", "str x0, [sp, -16]!",
        "mov x0, {unblock}", "mov x1, sp", "mov x2, sp", "mov x3, 8", "mov x8, {set_mask}", "svc 0",
        "mov x8, {gettid}", "svc 0",
        "mov x1, {signal}", "ldr x5, 99f", "mov x8, {tkill}", "svc 0",
        "mov x0, {replace}", "mov x1, sp", "mov x8, {set_mask}", "svc 0",
        "add sp, sp, 16", "ldp x5, x8, [sp], 16", "ldp x2, x3, [sp], 16", "ldp x0, x1, [sp], 16", "ret",
    ], signal = loader::SIGNAL, set = 1 << (loader::SIGNAL - 1), unblock = libc::SIG_UNBLOCK, replace = libc::SIG_SETMASK,
    set_mask = libc::SYS_rt_sigprocmask, gettid = libc::SYS_gettid, tkill = libc::SYS_tkill,
}

assemble! {
    /// The procedure of a [`gate`]. The word after it is the address of the shared page. It changes only x16 and x17,
    /// as any call may.
    pub fn loader_gate = [
        "stp x0, x1, [sp, -16]!", "ldr x16, 99f",
        // Take a ticket.
        "1: ldxr w0, [x16, {arrived}]", "add w0, w0, 1", "stlxr w1, w0, [x16, {arrived}]", "cbnz w1, 1b",
        "mov w1, {most_spins}",
        "2: ldr w17, [x16, {served}]", "sub w17, w17, w0", "tbz w17, 31, 4f",
        "ldrb w17, [x16, {is_open}]", "cbnz w17, 4f",
        "isb", "ldr w17, [x16, {silence}]", "add w17, w17, 1", "str w17, [x16, {silence}]",
        "tbnz w17, {too_long}, 3f",
        "sub w1, w1, 1", "cbnz w1, 2b",
        // Give up, for all later calls too.
        "3: mov w17, {open}", "strb w17, [x16, {is_open}]",
        "4: isb", "ldp x0, x1, [sp], 16", "ret",
    ], arrived = gate::ARRIVED, served = gate::SERVED, is_open = gate::IS_OPEN, open = gate::OPEN,
    silence = gate::SILENCE, too_long = gate::SILENCE_BIT, most_spins = gate::MOST_SPINS,
}

assemble! {
    /// Calls `execve` with the three words after it, and exits with 126 if that fails.
    pub fn execute = [
        "ldr x0, 99f", "ldr x1, 99f + 8", "ldr x2, 99f + 16", "mov x8, {execve}", "svc 0",
        "mov x0, 126", "mov x8, {exit}", "svc 0",
    ], execve = libc::SYS_execve, exit = libc::SYS_exit_group,
}

/// We write no code for 32-bit Arm.
pub fn execute_32_bit(_: [u64; 3]) -> Option<Vec<u8>> {
    None
}

/// For the start of a procedure of the vDSO.
pub fn jump_to(target: ProcessAddress) -> Vec<u8> {
    [jump_through_next_word(), &target.0.to_le_bytes()].concat()
}

/// Code for `at` that goes to `onward`, and what to write over its start so that it calls `callee` first.
pub fn detour(at: ProcessAddress, callee: ProcessAddress, onward: ProcessAddress) -> (Vec<u8>, Vec<u8>) {
    ([room_for_call(), &jump_to(onward)].concat(), branch(CALL, at, callee))
}

/// Where to write which bytes, so that a procedure which only returns goes to `to` instead.
pub fn jump_over_empty_procedure(
    code: &[u8],
    at: ProcessAddress,
    to: ProcessAddress,
) -> Option<(ProcessAddress, Vec<u8>)> {
    let body = code.strip_prefix(&BTI_C.to_le_bytes()).unwrap_or(code);
    let place = at + (code.len() - body.len()) as u64;
    body.starts_with(&RET.to_le_bytes()).then(|| (place, branch(JUMP, place, to)))
}

/// For code that only jumps through an entry of a table: the word that points at the table, and the entry's offset.
pub fn jump_through_table(code: &[u8], at: ProcessAddress) -> Option<(ProcessAddress, u64)> {
    let body = code.strip_prefix(&BTI_C.to_le_bytes()).unwrap_or(code);
    let [page, table, entry] = body.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
    let load_offset = |word: u32| (word >> 22 == 0x3e5).then_some(u64::from(word >> 10 & 0xfff) * 8);
    let pages = i64::from(((page >> 5 << 2 | page >> 29 & 3) << 11) as i32 >> 11);
    let base = (at + (code.len() - body.len()) as u64).align_down(4096).offset(pages << 12);
    (page & 0x9f00_0000 == 0x9000_0000).then_some((base + load_offset(table)?, load_offset(entry)?))
}
