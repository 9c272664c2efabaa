//! Deadlocks on two locks that do not name their owners.

use std::sync::{Barrier, Mutex};

static ACCOUNTS: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0)];
static BOTH_HOLD: Barrier = Barrier::new(2);

#[inline(never)]
fn transfer(from: usize) {
    let _own = ACCOUNTS[from].lock();
    BOTH_HOLD.wait();
    let _other = ACCOUNTS[1 - from].lock();
}

fn main() {
    std::thread::spawn(|| transfer(1));
    transfer(0);
}
