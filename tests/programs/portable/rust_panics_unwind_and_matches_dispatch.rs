// Rust's matches have no bounds checks, and its panics have a personality routine of their own.
//@ build: rustc -Copt-level=2
//@ build: rustc -Copt-level=0 -Crelocation-model=static
//@ build: rustc -Copt-level=3 -Ctarget-feature=+crt-static
//@ entered: evaluate=60 checked=12
//@ moved: evaluate checked
use std::hint::black_box;
use std::{panic, thread};

#[derive(Clone, Copy)]
pub enum Operation {
    Add(u32),
    Divide(u32),
    Rotate,
    Check,
    Print,
}

struct Noisy(u32);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {} while panicking: {}", self.0, thread::panicking());
    }
}

#[unsafe(no_mangle)] // SAFETY: no other symbol has this name.
#[inline(never)]
pub fn checked(value: u32) -> u32 {
    let _noisy = Noisy(value);
    [1, 2, 3][value as usize % 5]
}

#[unsafe(no_mangle)] // SAFETY: no other symbol has this name.
#[inline(never)]
pub fn evaluate(operation: Operation, value: u32) -> u32 {
    match operation {
        Operation::Add(amount) => value.wrapping_add(amount),
        Operation::Divide(divisor) => value / divisor,
        Operation::Rotate => value.rotate_left(7),
        Operation::Check => checked(value) + 1,
        Operation::Print => format!("{value:#x}").len() as u32,
    }
}

fn main() {
    use Operation::*;
    panic::set_hook(Box::new(|_| println!("panic")));
    let work = || {
        for value in 0..12 {
            for operation in [Add(3), Divide(value % 3), Rotate, Check, Print] {
                println!("{:?}", panic::catch_unwind(|| evaluate(black_box(operation), value)).ok());
            }
        }
    };
    thread::spawn(work).join().unwrap();
}
