//! Scenarios with probes in Rust. Most are for `subjects/arithmetic.c`.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use regraft::code::{EdgeKind, Flow};
use regraft::prelude::*;
use regraft::{Result, emit};

use crate::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("values", values),
    ("core", core),
    ("panic", panic),
    ("everywhere", everywhere),
    ("edges", edges),
    ("lifetime", lifetime),
    ("visits", |program| program.procedure("visit")?.add_call(At::Entry, on_visit, (Argument(0),))),
    ("thread-local", |program| program.procedure("price")?.add_call(At::Entry, uses_thread_local, ())),
    ("inverted-thread-local", |program| program.procedure("price")?.add_call(At::Entry, inverts_thread_local, ())),
    ("scalable", scalable),
    ("sandboxed", sandboxed),
    ("c-library", |program| program.procedure("price")?.add_call(At::Entry, uses_c_library, ())),
    ("blocks", blocks),
    ("flag-visit", |program| program.procedure("visit")?.add_flag(At::Entry).map(drop)),
    ("small", |program| program.procedure("hot")?.add_call(At::Entry, tally, (0, Argument(0)))),
];

regraft::shared!(pub static TALLY: [Counter; 4]);

#[regraft::probe]
fn tally(index: u8, amount: u64) {
    TALLY[usize::from(index) % 4].add(amount);
}

#[regraft::probe]
#[allow(clippy::too_many_arguments)]
fn on_eight(first: &mut i64, b: u64, c: u64, seventh: u64, eighth: u64, ninth: &mut i64, name: &str, site: SiteId) {
    emit([b + c, seventh, eighth, name.len() as u64, name.as_bytes()[0].into(), site.0.into()]);
    (*first, *ninth) = (*first + 1, *ninth + 1);
}

#[regraft::probe]
fn on_float(value: f64, factor: f64) {
    emit([(value * factor) as u64]);
}

#[regraft::probe]
fn negate(result: &mut i64) {
    *result = -*result;
}

#[regraft::probe]
fn on_call(target: usize, slot: *const u8) {
    // Both are in the program's image, wherever that is.
    TALLY[1].add(u64::from(target.abs_diff(slot.addr()) < 1 << 24));
}

/// Calls back into the program, which calls the probed procedure again.
#[regraft::probe]
fn on_visit(callback: *const ()) {
    TALLY[2].add(1);
    // SAFETY: the program passes a function of this type, or null.
    unsafe { std::mem::transmute::<*const (), Option<extern "C" fn() -> i64>>(callback) }.map(|callback| callback());
}

#[regraft::replacement]
fn scaled_twice(scale: impl Fn(f64, i64) -> f64, value: f64, times: i64) -> f64 {
    scale(scale(value, times), times)
}

fn blocks(program: &Program) -> Result<()> {
    program.count_blocks();
    Ok(())
}

fn values(program: &Program) -> Result<()> {
    let arguments = (Argument(0), Argument(1), Argument(2), Argument(6), Argument(7), Argument(8), "eight", ThisSite);
    program.procedure("eight")?.add_call(At::Entry, on_eight, arguments)?;
    let scale = program.procedure("scale")?;
    scale.replace_with(scaled_twice)?;
    scale.add_call(At::Entry, on_float, (FloatArgument(0), 10.0))?;
    program.procedure("discount")?.add_call(At::Return, negate, (ReturnValue,))?;
    let branch = program.procedure("fill")?.loops()[0].header().terminator().expect("the loop is one block");
    branch.add_call(At::Before, tally, (0, BranchTaken))?;
    let jump =
        program.procedure("quote")?.instructions().find(|it| it.flow() == Flow::Jump).expect("it has a tail call");
    jump.add_call(At::Before, on_call, (BranchTarget, program.main_component().data(".data")?))?;
    program.procedure("visit")?.add_call(At::Entry, on_visit, (Argument(0),))
}

struct Text([u8; 64], usize);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.get_mut(self.1..self.1 + text.len()).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.1 += text.len();
        Ok(())
    }
}

static NAMES: [&str; 4] = ["zero", "one", "two", "three"];
static STEPS: [fn(u64) -> u64; 2] = [|value| value + 7, |value| value * 7];
static SEEN: AtomicU64 = AtomicU64::new(100);

#[inline(never)]
fn choose(value: u64) -> u64 {
    match value {
        0 => black_box(value) + 11,
        1 => black_box(value) * 13,
        2 => black_box(value) ^ 17,
        3 => black_box(value) << 5,
        4 => black_box(value) - 2,
        5 => black_box(value) / 2,
        _ => 0,
    }
}

#[regraft::probe]
fn with_core(quantity: usize) {
    let mut text = Text([0; 64], 0);
    write!(text, "{}:{quantity:04}:{:.2}", NAMES[quantity], quantity as f64 / 2.0).expect("it fits");
    let is_right = [&b"one:0001:0.50"[..], b"three:0003:1.50"].contains(&&text.0[..text.1]);
    let mut sorted = black_box([9, quantity as u64, 2]);
    sorted.sort_unstable();
    let (step, seen) = (STEPS[quantity / 2](5), SEEN.fetch_add(1, Ordering::Relaxed));
    emit([is_right.into(), sorted[1], choose(quantity as u64), step, seen]);
}

fn core(program: &Program) -> Result<()> {
    program.procedure("price")?.add_call(At::Entry, with_core, (Argument(0),))
}

#[inline(never)]
fn descend(depth: u64, index: usize) -> u64 {
    if depth == 0 { NAMES[index].len() as u64 } else { black_box(descend(depth - 1, index)) + depth }
}

#[regraft::probe]
fn fragile(quantity: usize) {
    TALLY[0].add(1);
    TALLY[1].add(descend(3, 5 - quantity));
}

#[regraft::replacement]
fn fragile_discount(_: impl Fn(i64) -> i64, quantity: i64) -> i64 {
    assert!(quantity < 5, "{quantity} is too many");
    0
}

fn panic(program: &Program) -> Result<()> {
    program.procedure("price")?.add_call(At::Entry, fragile, (Argument(0),))?;
    program.procedure("eight")?.add_call(At::Entry, tally, (2, 1))?;
    program.procedure("discount")?.replace_with(fragile_discount)
}

/// Uses many registers, the flags, vector registers and inexact arithmetic.
#[regraft::probe]
fn messy(seed: u64) {
    let [a, b, c, d, e, f] = black_box([seed; 6]).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    black_box(
        ((a ^ b) as f64 + 1.0) / 3.0 + black_box([c as f32, d as f32, e as f32, f as f32]).iter().sum::<f32>() as f64,
    );
    TALLY[3].add(1);
}

fn everywhere(program: &Program) -> Result<()> {
    let mut instructions = program.blocks().flat_map(Block::instructions);
    instructions.try_for_each(|instruction| instruction.add_call(At::Before, messy, (StackPointer,)))
}

/// For `subjects/edges.cpp`.
fn edges(program: &Program) -> Result<()> {
    for (name, kind, index) in [("choose", EdgeKind::Table, 0), ("survive", EdgeKind::Exception, 1)] {
        for edge in program.procedure(name)?.blocks().flat_map(Block::edges).filter(|edge| edge.kind() == kind) {
            edge.add_counter(At::Before)?;
            edge.add_call(At::Before, tally, (index, 1))?;
        }
    }
    Ok(())
}

#[regraft::probe]
fn mark(number: u64) {
    emit([number]);
}

fn lifetime(program: &Program) -> Result<()> {
    program.main_component().add_call(At::Entry, mark, (1,))?;
    program.procedure("noted")?.add_call(At::Entry, mark, (2,))?;
    program.main_component().add_call(At::Exit, mark, (3,))
}

thread_local!(static DEPTH: Cell<u64> = const { Cell::new(0) });

#[regraft::probe]
fn uses_thread_local() {
    DEPTH.set(black_box(DEPTH.get()).wrapping_add(1));
}

#[regraft::probe]
fn uses_c_library() {
    black_box(std::process::id());
}

/// Reads as the guard reads the thread pointer, but a word beside it.
#[regraft::probe]
fn inverts_thread_local() {
    let word: u64;
    // SAFETY: every thread has that word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {0}, fs:[-8]", "not {0}", out(reg) word);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {1}, tpidr_el0", "mvn {0}, {1}", "ldr {0}, [{1}]", out(reg) word, out(reg) _);
    }
    TALLY[0].add(word);
}

/// It uses no vector register, but its panic makes a system call.
#[regraft::probe]
fn doomed() {
    assert!(black_box(false));
}

/// For `subjects/scalable.S`.
fn scalable(program: &Program) -> Result<()> {
    program.procedure("with_vectors")?.add_call(At::Entry, messy, (StackPointer,))?;
    program.procedure("with_panic")?.add_call(At::Entry, doomed, ())
}

/// For `subjects/sandboxed_work.c`.
fn sandboxed(program: &Program) -> Result<()> {
    program.procedure("work")?.add_call(At::Entry, messy, (StackPointer,))?;
    program.procedure("work")?.add_call(At::Entry, doomed, ())
}
