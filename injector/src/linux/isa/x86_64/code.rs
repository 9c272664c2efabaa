//! The x86-64 code that we write into processes, and the few sequences that we recognise there.

use crate::ProcessAddress;
use crate::linux::isa::STUB_ENTRY;
use crate::linux::isa::assembly::assemble;
use crate::linux::launch::loader;
use crate::linux::patch::gate;
use crate::linux::trace::stub_area::SCRATCH_SIZE;

/// `endbr64`.
const BRANCH_TARGET: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// The opcodes of the few instructions that hold a value which is known only at run time.
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const PUSH: u8 = 0x68;
const LOAD: u8 = 0xb8;

fn instruction(opcode: u8, operand: u32) -> Vec<u8> {
    [&[opcode][..], &operand.to_le_bytes()].concat()
}

fn branch(opcode: u8, from: ProcessAddress, to: ProcessAddress) -> Vec<u8> {
    instruction(opcode, (to - (from + 5)) as u32)
}

pub(super) fn push(value: u32) -> Vec<u8> {
    instruction(PUSH, value)
}

/// `mov` of a whole word, to a register by its number in the encoding.
pub(super) fn load(register: u8, value: u64) -> Vec<u8> {
    [&[0x48 | register >> 3, LOAD | register & 7][..], &value.to_le_bytes()].concat()
}

assemble!(pub(super) fn jump_through_next_word = ["jmp [rip + 99f]"]);
assemble!(fn jump_through_rax = ["jmp rax"]);
assemble!(fn room_for_call = [".nops 5"]);

assemble! {
    /// Makes the system calls that the stack lists, each as its number and six arguments.
    pub fn script_runner = ["pop rax", "pop rdi", "pop rsi", "pop rdx", "pop r10", "pop r8", "pop r9", "syscall", "jmp 98b"]
}

assemble! {
    /// Makes a `clone` whose child exits. The parent reaps it with the system call of the stub that follows.
    pub fn clone_and_reap = [
        "syscall",
        "xor edi, edi", "test eax, eax", "jnz 2f",
        "mov al, {exit}", "syscall",
        "2: mov edi, eax", "xor esi, esi", "mov edx, {all}", "xor r10d, r10d", "mov eax, {wait4}",
        "jmp 98b + {stub}",
    ], exit = libc::SYS_exit, wait4 = libc::SYS_wait4, all = libc::__WALL, stub = SCRATCH_SIZE + STUB_ENTRY,
}

assemble! {
    /// A procedure that raises the loader hook's signal in its own thread, even if that is blocked. The word after it
    /// is the call's last argument. It changes no register but the flags, since its callers may know that the
    /// procedure which it replaces changes none.
    pub fn raising_procedure = [
        "push rax", "push rcx", "push rdx", "push rsi", "push rdi", "push r9", "push r10", "push r11",
        // The old mask takes the place of this set.
        "push {set}", "mov r10d, 8",
        "mov edi, {unblock}", "mov rsi, rsp", "mov rdx, rsp", "mov eax, {set_mask}", "syscall",
        "mov eax, {gettid}", "syscall",
        "mov edi, eax", "mov esi, {signal}", "mov r9, [rip + 99f]", "mov eax, {tkill}", "syscall",
        "mov edi, {replace}", "mov rsi, rsp", "mov eax, {set_mask}", "syscall",
        "pop rax", "pop r11", "pop r10", "pop r9", "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop rax", "ret",
    ], signal = loader::SIGNAL, set = 1 << (loader::SIGNAL - 1), unblock = libc::SIG_UNBLOCK, replace = libc::SIG_SETMASK,
    set_mask = libc::SYS_rt_sigprocmask, gettid = libc::SYS_gettid, tkill = libc::SYS_tkill,
}

assemble! {
    /// The procedure of a [`gate`]. The word after it is the address of the shared page. It changes no register, since
    /// the loader's compiler knew that the procedure which it replaces changes none.
    pub fn loader_gate = [
        "pushfq", "push rax", "push rcx", "push rdx", "mov rdx, [rip + 99f]",
        // Take a ticket.
        "mov eax, 1", "lock xadd [rdx + {arrived}], eax", "mov ecx, {most_spins}",
        "2: cmp [rdx + {served}], eax", "ja 4f",
        "cmp byte ptr [rdx + {is_open}], 0", "jne 4f",
        "pause", "lock inc dword ptr [rdx + {silence}]",
        "cmp byte ptr [rdx + {silence} + 3], {too_long}", "jae 3f",
        "dec ecx", "jnz 2b",
        // Give up, for all later calls too.
        "3: mov byte ptr [rdx + {is_open}], {open}",
        "4: pop rdx", "pop rcx", "pop rax", "popfq", "ret",
    ], arrived = gate::ARRIVED, served = gate::SERVED, is_open = gate::IS_OPEN, open = gate::OPEN,
    silence = gate::SILENCE, too_long = 1 << (gate::SILENCE_BIT - 24), most_spins = gate::MOST_SPINS,
}

assemble! {
    /// Calls `execve` with the three words after it, and exits with 126 if that fails.
    pub fn execute = [
        "mov rdi, [rip + 99f]", "mov rsi, [rip + 99f + 8]", "mov rdx, [rip + 99f + 16]", "mov eax, {execve}", "syscall",
        "mov edi, 126", "mov eax, {exit}", "syscall",
    ], execve = libc::SYS_execve, exit = libc::SYS_exit_group,
}

// These have the same bytes in 32-bit code, whose calls have other numbers.
assemble!(fn execve_and_exit_32_bit = ["mov eax, 11", "int 0x80", "mov ebx, 126", "mov eax, 252", "int 0x80"]);

/// The like of [`execute`] for a 32-bit process, with its arguments.
pub fn execute_32_bit(arguments: [u64; 3]) -> Option<Vec<u8>> {
    const EBX_ECX_EDX: [u8; 3] = [3, 1, 2];
    let loads = [0, 1, 2].map(|index| instruction(LOAD | EBX_ECX_EDX[index], arguments[index] as u32));
    Some([&loads.concat(), execve_and_exit_32_bit()].concat())
}

/// For the start of a procedure of the vDSO.
pub fn jump_to(target: ProcessAddress) -> Vec<u8> {
    [&load(0, target.0), jump_through_rax()].concat()
}

/// Code for `at` that goes to `onward`, and what to write over its start so that it calls `callee` first.
pub fn detour(at: ProcessAddress, callee: ProcessAddress, onward: ProcessAddress) -> (Vec<u8>, Vec<u8>) {
    ([room_for_call(), jump_through_next_word(), &onward.0.to_le_bytes()].concat(), branch(CALL, at, callee))
}

/// Where to write which bytes, so that a procedure which only returns goes to `to` instead.
pub fn jump_over_empty_procedure(
    code: &[u8],
    at: ProcessAddress,
    to: ProcessAddress,
) -> Option<(ProcessAddress, Vec<u8>)> {
    let body = code.strip_prefix(&BRANCH_TARGET).unwrap_or(code);
    let is_padded = matches!(
        body,
        [0xc3, 0x66, 0x66 | 0x2e | 0x0f, ..] | [0xc3, 0x0f, 0x1f, 0x40..=0xff, ..] | [0xc3, 0xcc, 0xcc, 0xcc, 0xcc, ..]
    );
    let place = at + (code.len() - body.len()) as u64;
    is_padded.then(|| (place, branch(JUMP, place, to)))
}

/// For code that only jumps through an entry of a table: the word that points at the table, and the entry's offset.
pub fn jump_through_table(code: &[u8], at: ProcessAddress) -> Option<(ProcessAddress, u64)> {
    let body = code.strip_prefix(&BRANCH_TARGET).unwrap_or(code);
    // mov rax, [rip + table]; jmp [rax + offset]
    let &[0x48, 0x8b, 0x05, a, b, c, d, 0xff, 0xa0, e, f, g, h, ..] = body else { return None };
    let next = at + (code.len() - body.len() + 7) as u64;
    Some((next.offset(i32::from_le_bytes([a, b, c, d]).into()), u32::from_le_bytes([e, f, g, h]).into()))
}
