//! Giving a thread a new chunk.
//!
//! Blocking signals would take a system call, so a handler may come here in the middle. The chunk is put in the entry
//! only if that has not changed meanwhile, so a thread's chunks lie in the order in which it fills them.

use regraft_ir::BinaryOperator::{Add, And, Or, Subtract};
use regraft_ir::Condition::{Above, AboveOrEqual, Equal, NotEqual};
use regraft_ir::stored::event_log::{GRAIN, LARGEST_CHUNK, USED, chunk};
use regraft_ir::{Memory, Operation, ProcedureId, Register, Target};

use super::{entry, identity, mapping, native};
use crate::runtime::routine::{LEFT, RIGHT, Registers, Routine};
use crate::runtime::wiped;

fn field(chunk: Register, offset: u64) -> Memory {
    Memory::at(chunk, offset as i64)
}

pub fn build(code: &mut Routine<'_>, read_clocks: Option<ProcedureId>) {
    code.keeping_registers(|code| {
        let Registers { file: old, a: entry, b: id, c: size, d: chunk, t, .. } = code.registers;
        let convention = code.plan.architecture.convention();
        let [is_full, done] = std::array::from_fn(|_| code.label());
        code.copy(entry, convention.arguments[3]);
        code.copy(old, Memory::at(entry, entry::CHUNK));
        identity::identify(code);
        follow_on(code);
        code.push(chunk);
        code.push(id);
        let with_values = code.frame();
        allocate(code, is_full);
        code.pop(id);
        code.pop(t);
        start(code);
        for reading in read_clocks.iter().flat_map(|&it| [(it, chunk::FIRST_READING), (it, chunk::LAST_READING)]) {
            code.offset(convention.arguments[2], chunk, reading.1 as i64);
            code.emit(Operation::Call, Some(Target::Procedure(reading.0, 0)));
        }
        code.copy(field(chunk, chunk::SIZE), size);
        publish(code);
        code.jump(done);

        code.set_frame(with_values);
        code.bind(is_full);
        code.pop(t);
        code.pop(t);
        code.copy(Memory::at(entry, entry::IS_FULL), entry);
        code.copy(Memory::at(entry, entry::LONGEST_PAUSE), 0);
        code.bind(done);
    });
}

/// Leaves the new chunk's size in `c`, and in `d` the place of the thread's first chunk, or 0 if this is that.
fn follow_on(code: &mut Routine<'_>) {
    let Registers { file: old, b: id, c: size, d: first, result: last, t, u, .. } = code.registers;
    let plan = code.plan;
    let [has_last, done] = std::array::from_fn(|_| code.label());
    code.copy(size, GRAIN as i64);
    code.copy(first, 0);
    code.copy(last, old);
    code.jump_if(last, NotEqual, 0, has_last);
    // The first thread of a static program has another entry until its thread pointer is set.
    code.address_of(t, plan.wiped(0));
    code.copy(u, Memory::at(t, wiped::PROCESS));
    code.jump_if(id, NotEqual, u, done);
    code.copy(last, Memory::at(t, wiped::LEADERS_CHUNK));
    code.jump_if(last, Equal, 0, done);
    code.bind(has_last);
    code.copy(u, last);
    code.update(last, And, -(GRAIN as i64));
    code.copy(t, field(last, chunk::THREAD));
    code.jump_if(t, NotEqual, id, done);
    code.copy(first, field(last, chunk::FIRST_CHUNK));
    code.update(u, Subtract, last);
    code.update(u, LEFT, i64::from(GRAIN.ilog2()) + 1);
    code.copy(size, LARGEST_CHUNK as i64);
    code.lower_to(size, u);
    code.bind(done);
}

/// Leaves the chunk's address in `d`, and its offset in `u`. It changes `b`.
fn allocate(code: &mut Routine<'_>, is_full: regraft_ir::BlockId) {
    let Registers { b: spare, c: size, d: end, t, u, .. } = code.registers;
    mapping::address(code, spare, is_full);
    mapping::limit(code, t);
    code.offset(t, t, -(GRAIN as i64));
    code.offset(spare, spare, USED as i64);
    code.copy(end, Memory::at(spare, 0));
    code.jump_if(end, AboveOrEqual, t, is_full);
    code.copy(end, size);
    native::fetch_add(code, end, spare);
    // Another thread may have lowered it meanwhile, to unmap the rest.
    mapping::limit(code, t);
    code.offset(t, t, -(GRAIN as i64));
    code.jump_if(end, AboveOrEqual, t, is_full);
    code.update(end, And, -(GRAIN as i64));
    code.update(end, Add, size);
    code.jump_if(end, Above, t, is_full);
    code.offset(end, end, GRAIN as i64);

    let [unmapped, mapped] = std::array::from_fn(|_| code.label());
    code.push(end);
    let with_offset = code.frame();
    mapping::locate(code, end, spare, unmapped);
    code.pop(u);
    code.jump(mapped);
    code.set_frame(with_offset);
    code.bind(unmapped);
    code.pop(u);
    code.jump(is_full);
    code.bind(mapped);
    code.update(end, Subtract, size);
    code.update(u, Subtract, size);
}

/// Fills in whose chunk it is. `t` is the place of the thread's first chunk, and `u` that of this one.
fn start(code: &mut Routine<'_>) {
    let Registers { b: id, d: chunk, t, u, .. } = code.registers;
    let (process, goes_on) = (code.plan.wiped(wiped::PROCESS), code.label());
    code.jump_if(t, NotEqual, 0, goes_on);
    code.copy(t, u);
    code.bind(goes_on);
    code.copy(field(chunk, chunk::FIRST_CHUNK), t);
    code.copy(field(chunk, chunk::THREAD), id);
    code.address_of(t, process);
    code.copy(t, Memory::at(t, 0));
    code.copy(field(chunk, chunk::PROCESS), t);
}

fn publish(code: &mut Routine<'_>) {
    let Registers { file: old, a: entry, b: id, c: size, d: chunk, t, u, .. } = code.registers;
    let (variables, done) = (code.plan.wiped(0), code.label());
    code.update(size, RIGHT, i64::from(GRAIN.ilog2()));
    code.update(chunk, Or, size);
    native::compare_exchange(code, entry, old, chunk);
    // No stack pointer is near this, so the chunk starts with a mark.
    code.copy(t, i64::MIN);
    code.copy(Memory::at(entry, entry::LOWEST_STACK), t);
    code.address_of(t, variables);
    code.copy(u, Memory::at(t, wiped::PROCESS));
    code.jump_if(id, NotEqual, u, done);
    code.copy(Memory::at(t, wiped::LEADERS_CHUNK), chunk);
    code.bind(done);
}
