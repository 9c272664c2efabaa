//! The stub of a borrowed thread on AArch64, and the kernel's signal frames.

use super::registers::{SCALABLE_HEADER, scalable_registers};
use crate::ProcessAddress;
use crate::error::Result;
use crate::linux::isa::assembly::assemble;
use crate::linux::isa::{Job, Registers, SYSTEM_CALL, SignalFrame, Stub, SystemCall, VECTOR_SETS, word_at};
use crate::linux::trace::Tracee;

/// Where a stub's job starts.
pub const STUB_ENTRY: u64 = 0;
/// Offsets in a signal frame.
const FRAME_LINK: usize = 136;
const FRAME_STACK_FLAGS: usize = 152;
const FRAME_MASK: usize = 168;
const FRAME_REGISTERS: usize = 312;
const FRAME_VECTORS: usize = 592;
/// The room for the vector registers' records, and the one that ends them.
const FRAME_RECORDS_SIZE: usize = 4096;
/// The magic number and the size that start the vector registers' record.
const VECTORS_HEADER: u64 = 0x4650_8001 | 528 << 32;

assemble!(fn call_job = ["blr x16", "mov x5, x0", "mov x1, 0", "mov x8, {munmap}", "svc 0"], munmap = libc::SYS_munmap);
assemble! {
    /// Adds a count of bytes to the result in the frame.
    fn transfer_job = [
        "svc 0", "tbnz x0, 63, 99f", "ldr x9, [sp, {result}]", "add x9, x9, x0", "str x9, [sp, {result}]",
    ], result = FRAME_REGISTERS,
}
assemble!(fn return_from_frame = ["mov x8, {sigreturn}", "svc 0"], sigreturn = libc::SYS_rt_sigreturn);

/// No jump reaches everywhere without a register, so the stub returns from a signal frame that is made for it,
/// below `top`.
pub fn stub(thread: Tracee, original: &Registers, signal_mask: u64, job: Job, top: ProcessAddress) -> Result<Stub> {
    const SCALABLE_MAGIC: u64 = 0x5356_4501;
    let job = match job {
        Job::SystemCall => SYSTEM_CALL,
        Job::Transfer => transfer_job(),
        Job::Call => call_job(),
    };
    let mut frame = vec![0; FRAME_VECTORS + 528];
    let mut put = |offset: usize, bytes: &[u8]| frame[offset..][..bytes.len()].copy_from_slice(bytes);
    // The kernel ignores an invalid alternate stack, and so keeps the thread's.
    put(FRAME_STACK_FLAGS, &0x7fu32.to_ne_bytes());
    put(FRAME_MASK, &signal_mask.to_ne_bytes());
    let libc::user_regs_struct { regs, sp, pc, pstate } = original.0;
    put(FRAME_REGISTERS, &regs.into_iter().chain([sp, pc, pstate]).flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
    let vectors = thread.register_set(libc::NT_PRFPREG)?;
    put(FRAME_VECTORS, &VECTORS_HEADER.to_ne_bytes());
    put(FRAME_VECTORS + 8, &vectors[512..520]);
    put(FRAME_VECTORS + 16, &vectors[..512]);
    if let Some((length, registers)) = scalable_registers(thread, VECTOR_SETS[0]) {
        let size = (SCALABLE_HEADER + registers.len()).next_multiple_of(16);
        frame.extend([SCALABLE_MAGIC | (size as u64) << 32, length.into()].into_iter().flat_map(u64::to_ne_bytes));
        frame.extend(registers);
    }
    // An empty record ends them.
    frame.resize(frame.len().next_multiple_of(16) + 16, 0);
    let stack_pointer = top.offset(-(frame.len() as i64)).align_down(16);
    Ok(Stub { code: [job, return_from_frame()].concat(), stack: frame, stack_pointer })
}

/// The call with which a stub puts its thread back.
pub const LAST_CALL_OF_STUB: SystemCall = SystemCall { number: libc::SYS_rt_sigreturn, arguments: [0; 6] };

/// The word that says where a stub goes on.
pub fn return_slot(stub: &Stub, _code: ProcessAddress) -> ProcessAddress {
    stub.stack_pointer + SIGNAL_FRAME.program_counter as u64
}

pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    phase: 0,
    signature: (FRAME_VECTORS, VECTORS_HEADER),
    alternate_stack: FRAME_STACK_FLAGS - 8,
    program_counter: FRAME_REGISTERS + 8 * 32,
    stack_pointer: FRAME_REGISTERS + 8 * 31,
};

/// Whether `bytes` start with a frame. Above it is a frame record that repeats x29 and x30, which a copy would lack.
pub fn is_signal_frame(bytes: &[u8], _: ProcessAddress) -> bool {
    let has_record = |rest: &[u8]| rest.chunks_exact(16).any(|pair| pair == &bytes[FRAME_REGISTERS + 8 * 29..][..16]);
    word_at(bytes, FRAME_VECTORS) == Some(VECTORS_HEADER)
        && word_at(bytes, FRAME_LINK) == Some(0)
        && bytes.get(FRAME_VECTORS + FRAME_RECORDS_SIZE..).is_some_and(has_record)
}
