//! Two threads wait for each of two locks that a sleeping thread holds. What the locks guard looks like the rest of
//! one of glibc's mutexes.

use std::sync::Mutex;

static LOCKS: [Mutex<[u32; 3]>; 2] = [Mutex::new([5, 1, 0]), Mutex::new([5, 1, 0])];

fn main() {
    let _held = LOCKS.each_ref().map(Mutex::lock);
    for index in 0..4 {
        std::thread::spawn(move || drop(LOCKS[index % 2].lock()));
    }
    std::fs::write("ready", "").unwrap();
    std::thread::sleep(std::time::Duration::from_secs(300));
}
